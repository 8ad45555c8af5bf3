//! How far an instance has come, and at what pace.

use quoron_common::{
    range,
    time::{END_OF_TIME, Millis, to_timestamp},
};
use quoron_proto::{
    api::{self, instance::State as InstanceState},
    store,
};

use crate::model::{Instance, is_running, range_of};

pub fn progress_of(instance: &store::Instance, now: Millis) -> api::Progress {
    let (mut progress, mut is_blamed) = (api::Progress::default(), false);
    // In shards, of those that have run here: one that a retry has taken over cost no time.
    let (mut done, mut earned, mut spent) = (0.0, 0.0, 0);
    for shard in &instance.shards {
        let reported =
            shard.extras.as_ref().filter(|it| it.total != 0).map_or(0.0, |it| it.done as f64 / it.total as f64);
        let (count, part) = match shard.state() {
            InstanceState::Waiting => (&mut progress.waiting, reported),
            InstanceState::Running => (&mut progress.running, reported),
            InstanceState::Succeeded => (&mut progress.succeeded, 1.0),
            _ => (&mut progress.unsuccessful, 1.0),
        };
        *count += 1;
        if progress.unsuccessful == 1 && !is_blamed {
            (progress.first_unsuccessful, is_blamed) = (shard.index, true);
        }
        done += part;
        earned += if shard.attempts.is_empty() { 0.0 } else { part };
        spent += shard.attempts.iter().map(|attempt| duration(attempt, now)).sum::<Millis>();
    }
    let (total, unstarted) =
        (f64::from(instance.shard_total.max(1)), instance.shard_total.saturating_sub(instance.shards.len() as u32));
    *(if instance.ended == 0 { &mut progress.waiting } else { &mut progress.unsuccessful }) += unstarted;
    progress.fraction = if instance.ended == 0 { done / total } else { 1.0 };
    if progress.running > 0 && earned > 0.0 {
        let left = spent as f64 / earned * (total - done) / f64::from(progress.running);
        progress.estimated_end_time = to_timestamp(now + left.min((END_OF_TIME - now) as f64) as Millis);
    }
    progress
}

fn duration(attempt: &store::Attempt, now: Millis) -> Millis {
    (if is_running(attempt) { now } else { attempt.ended }) - attempt.started
}

impl Instance {
    /// What it has cost so far. An attempt costs its share of its executor, so the figure holds at any number of them.
    pub(crate) fn pace(&self, now: Millis) -> store::Pace {
        // The time until a loss is noticed is no work.
        let attempts = self
            .shards
            .iter()
            .flat_map(|shard| &shard.attempts)
            .filter(|it| it.outcome() != api::attempt::Outcome::Lost);
        let work =
            attempts.map(|attempt| duration(attempt, now).max(0) as u64 * 1000 / u64::from(attempt.share.max(1))).sum();
        store::Pace { work, units: range_of(self).map_or(0, range::length), shards: self.shard_total }
    }
}
