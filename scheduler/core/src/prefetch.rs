//! Asks the processor for records a little before they are used. It changes no result.
//!
//! A run waits for memory longer than it computes. The records of a few dozen runs are fetched side by side in about
//! the time that one takes, so each step here asks for one level of pointers of them all.

use crate::{Archived, Definition, State, model::Instance};

/// Their records together fit in the first cache.
pub(crate) const RUNS: usize = 24;
const LINE_BYTES: usize = 64;
/// Of a longer value, the processor finds the rest by itself.
const MOST_BYTES: usize = 320;

fn fetch<T: ?Sized>(value: &T) {
    let (start, bytes) = (std::ptr::from_ref(value).cast::<u8>(), size_of_val(value).min(MOST_BYTES));
    for offset in (0..bytes + start.addr() % LINE_BYTES).step_by(LINE_BYTES) {
        branches::prefetch_read_data::<_, 0>(start.wrapping_add(offset));
    }
}

fn few<T>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut few = Vec::with_capacity(RUNS);
    few.extend(items.take(RUNS));
    few
}

/// The same items. `fetch` sees each few of them before they come out.
pub fn ahead<T>(items: impl IntoIterator<Item = T>, fetch: impl Fn(&[T])) -> impl Iterator<Item = T> {
    let mut items = items.into_iter();
    let next_few = move || Some(few(&mut items)).filter(|few| !few.is_empty());
    std::iter::from_fn(next_few).inspect(move |few| fetch(few)).flatten()
}

pub fn archived(records: &[Archived]) {
    let instances = records.iter().filter_map(|it| if let Archived::Instance(it) = it { Some(&**it) } else { None });
    instances_with(&few(instances), |instance| fetch(&*instance.definition.path));
}

/// `more` may read an instance and its definition.
fn instances_with(instances: &[&Instance], more: impl Fn(&Instance)) {
    instances.iter().for_each(|instance| fetch(*instance));
    for instance in instances {
        fetch::<Definition>(&instance.definition);
        fetch(&*instance.shards);
    }
    for instance in instances {
        instance.shards.iter().take(1).for_each(|shard| fetch(&*shard.attempts));
        more(instance);
    }
}

impl State {
    pub(crate) fn prefetch_jobs(&self, uids: &[u64]) {
        let jobs = few(uids.iter().filter_map(|uid| self.jobs.get(*uid)).inspect(|job| fetch(*job)));
        jobs.iter().for_each(|job| fetch::<Definition>(&job.definition));
    }

    /// With their jobs.
    pub(crate) fn prefetch_instances(&self, serials: impl Iterator<Item = u64>) {
        let instances = few(serials.filter_map(|serial| self.instances.get(serial)));
        instances_with(&instances, |instance| self.jobs.get(instance.job).into_iter().for_each(fetch));
    }

    pub(crate) fn prefetch_assignments(&self, serials: impl Iterator<Item = u64>) {
        let instances = few(serials.filter_map(|serial| self.instances.get(serial)));
        instances_with(&instances, |instance| fetch(&*instance.definition.record.spec));
    }
}
