//! The replicated state, and the only ways to change a record in it.

use std::{collections::BTreeMap, ops::RangeInclusive, sync::Arc};

use quoron_common::{or_default, time::Millis};
use quoron_proto::{api, store};

use crate::{
    Definition, Effects, InstanceId, Rejection,
    access::Tokens,
    definition::{Definitions, path_of},
    executor::Executor,
    index::{Index, InstanceMarks, JobMarks, Load, Timer},
    limits,
    model::{Instance, Job, Place},
    orders::has_time,
    policy::{GroupId, Policy},
    table::Table,
};

/// Live state only: an instance leaves for the history in the step that ends it.
#[derive(Default)]
pub struct State {
    pub(crate) counters: store::Counters,
    pub(crate) cluster: store::Cluster,
    pub(crate) tokens: Arc<Tokens>,
    /// By `namespace/name`.
    pub(crate) channels: BTreeMap<String, store::Channel>,
    pub(crate) jobs: Table<Job>,
    pub(crate) instances: Table<Instance>,
    pub(crate) executors: BTreeMap<u64, Executor>,
    pub(crate) joins: Table<store::Join>,
    /// Only those with settings.
    pub(crate) namespaces: BTreeMap<String, store::Namespace>,
    pub(crate) group_limits: BTreeMap<GroupId, api::Group>,
    /// By the history key of the namespace.
    pub(crate) activity: BTreeMap<u64, store::Activity>,
    pub(crate) index: Index,
    pub(crate) definitions: Definitions,
    /// Of the batch that is being applied.
    pub(crate) effects: Effects,
    /// While a batch is being applied, the first serial that it gives out.
    pub(crate) first_new: Option<u64>,
}

/// Takes the next value of a counter.
pub(crate) fn next(counter: &mut u64) -> u64 {
    *counter += 1;
    *counter
}

impl State {
    /// The latest time that a leader has stated.
    pub fn now(&self) -> Millis {
        self.counters.now
    }

    /// The position of the last record that left for the history.
    pub fn archived(&self) -> u64 {
        self.counters.archived
    }

    /// When the leader must next commit a batch, even if nobody calls.
    pub fn next_wake(&self) -> Option<Millis> {
        let unfinished = (!self.index.groups.dirty.is_empty()).then_some(self.now());
        let planned = [&self.index.fires, &self.index.draws].map(|timers| timers.first().map(|(time, _)| *time));
        let rung = self.index.timers.first().map(|(time, _)| *time);
        planned.into_iter().chain([rung, unfinished]).flatten().min()
    }

    /// The next due time, if so many jobs share it that it gets a [head start](limits::HEAD_START).
    pub fn next_burst(&self) -> Option<Millis> {
        let mut times = self.index.fires.iter().map(|(time, _)| *time);
        times.next().filter(|first| times.nth(limits::BURST - 2) == Some(*first))
    }

    /// Whether the next batch should only fire. Starts are what users wait for, and results cost as much again.
    pub fn is_bursting(&self, now: Millis) -> bool {
        self.next_burst().is_some_and(|due| due <= self.now() && now < due + limits::BURST_FIRST)
    }

    pub(crate) fn job_named(&self, namespace: &str, name: &str) -> Option<&Job> {
        self.jobs.get(self.index.job_paths.get(&*path_of(namespace, name))?.0)
    }

    /// A job that is not deleted.
    pub(crate) fn find_job(&self, namespace: &str, name: &str) -> Result<&Job, Rejection> {
        let job = self.job_named(namespace, name).filter(|job| !job.is_deleted());
        job.ok_or_else(|| Rejection::not_found("job", or_default(namespace), name))
    }

    pub(crate) fn find_instance(&self, namespace: &str, id: InstanceId) -> Option<&Instance> {
        let job = self.job_named(namespace, id.job)?;
        let is_it = |instance: &&Instance| instance.job == job.uid && InstanceId::of(id.job, instance) == id;
        match id.serial {
            Some(serial) => self.instances.get(serial).filter(is_it),
            None => self.live_instances(job.uid, id.scheduled..=id.scheduled).find(is_it),
        }
    }

    /// In order of scheduled time.
    pub(crate) fn live_instances(
        &self,
        job: u64,
        scheduled: RangeInclusive<Millis>,
    ) -> impl DoubleEndedIterator<Item = &Instance> {
        let (from, to) = scheduled.into_inner();
        let keys = self.index.live.range((job, from, 0)..=(job, to.max(from), u64::MAX));
        keys.filter_map(|(_, _, serial)| self.instances.get(*serial))
    }

    /// Whether a run of the job for this time is live, or on its way.
    pub(crate) fn is_pending(&self, job: &Job, time: Millis) -> bool {
        (1..=time).contains(&job.cursor)
            || job.backlog.iter().any(|stretch| (stretch.next..=stretch.until).contains(&time))
            || self.is_requested(job, time, |_| true)
    }

    /// Whether a run of the job for this time is live, or part of a replay or a backfill that `counts`.
    pub(crate) fn is_requested(&self, job: &Job, time: Millis, counts: impl Fn(&store::Order) -> bool) -> bool {
        job.orders().iter().any(|order| counts(order) && has_time(&order.times, time))
            || self.live_instances(job.uid, time..=time).next().is_some()
    }

    /// The jobs that run after this one.
    pub(crate) fn children(&self, parent: &Definition) -> impl Iterator<Item = &Job> {
        let keys = self.index.children.range((parent.history_key, 0)..=(parent.history_key, u64::MAX));
        // The key is only a digest of the names.
        keys.filter_map(|(_, uid)| self.jobs.get(*uid)).filter(move |child| {
            child.definition.namespace() == parent.namespace()
                && child.definition.policy.after.iter().any(|name| name == parent.name())
        })
    }

    pub(crate) fn executor_named(&self, namespace: &str, id: &str) -> Option<&Executor> {
        self.executors.get(self.index.executor_paths.get(&path_of(namespace, id))?)
    }

    pub(crate) fn members(&self, group: GroupId) -> impl Iterator<Item = &Executor> + Clone {
        self.index
            .groups
            .get(group)
            .into_iter()
            .flat_map(|group| &group.members)
            .filter_map(|uid| self.executors.get(uid))
    }

    /// The ready executors that could run the job, busy or not.
    pub(crate) fn able_executors(&self, policy: &Policy) -> impl Iterator<Item = &Executor> + Clone {
        self.members(policy.group).filter(|member| member.is_ready() && member.offers(&policy.needs))
    }

    pub(crate) fn is_served(&self, policy: &Policy) -> bool {
        self.able_executors(policy).next().is_some()
    }

    pub(crate) fn insert_job(&mut self, job: Job) {
        self.index.add_job(&job);
        self.jobs.insert(job.uid, job);
    }

    pub(crate) fn remove_job(&mut self, uid: u64) {
        if let Some(job) = self.jobs.remove(uid) {
            self.index.remove_job(&job);
            if !self.index.usage.contains_key(&job.definition.namespace_key()) {
                self.activity.remove(&job.definition.namespace_key());
            }
        }
    }

    pub(crate) fn edit_job<R>(&mut self, uid: u64, change: impl FnOnce(&mut Job) -> R) -> Option<R> {
        let job = self.jobs.get_mut(uid)?;
        let before = JobMarks::of(job);
        let result = change(job);
        self.index.move_job(job, before, JobMarks::of(job));
        Some(result)
    }

    pub(crate) fn insert_instance(&mut self, instance: Instance) {
        self.index.move_instance(&instance, InstanceMarks::default(), InstanceMarks::of(&instance, self.first_new));
        self.effects.changed.push(instance.serial);
        self.instances.insert(instance.serial, instance);
    }

    pub(crate) fn edit_instance<R>(
        &mut self,
        serial: u64,
        change: impl FnOnce(&mut Instance, &mut store::Counters) -> R,
    ) -> Option<R> {
        let instance = self.instances.get_mut(serial)?;
        let before = InstanceMarks::of(instance, self.first_new);
        let result = change(instance, &mut self.counters);
        self.index.move_instance(instance, before, InstanceMarks::of(instance, self.first_new));
        self.effects.changed.push(serial);
        Some(result)
    }

    pub(crate) fn finish_new_instances(&mut self) {
        let serials = self.first_new.take().into_iter().flat_map(|first| first..=self.counters.instance);
        for instance in serials.filter_map(|serial| self.instances.get(serial)) {
            debug_assert!(!(1..=self.counters.now).contains(&instance.wake), "its timer should have rung");
            self.index.add_late_marks(instance);
        }
    }

    /// A shard's timer is not among its instance's marks, because an instance may have very many shards.
    pub(crate) fn set_shard_timer(&mut self, place: Place, time: Millis) {
        if let Some(shard) = self.instances.get_mut(place.serial).and_then(|it| it.shards.get_mut(place.shard as usize))
        {
            self.index.move_timer(Timer::Shard(place), std::mem::replace(&mut shard.wake, time), time);
        }
    }

    pub(crate) fn insert_join(&mut self, join: store::Join) {
        self.index.mark_join(&join, true);
        self.joins.insert(join.id, join);
    }

    pub(crate) fn remove_join(&mut self, id: u64) -> Option<store::Join> {
        self.joins.remove(id).map(|join| *join).inspect(|join| self.index.mark_join(join, false))
    }

    pub(crate) fn remove_instance(&mut self, serial: u64) -> Option<Box<Instance>> {
        let instance = self.instances.remove(serial)?;
        self.index.move_instance(&instance, InstanceMarks::of(&instance, self.first_new), InstanceMarks::default());
        Some(instance)
    }

    pub(crate) fn insert_executor(&mut self, executor: Executor) {
        self.index.add_executor(&executor);
        self.executors.insert(executor.uid, executor);
    }

    /// For any change but that of its id or group. The executor's stream is woken to look at it.
    pub(crate) fn edit_executor<R>(&mut self, uid: u64, change: impl FnOnce(&mut Executor) -> R) -> Option<R> {
        let executor = self.executors.get_mut(&uid)?;
        let before = Load::of(executor);
        let result = change(executor);
        self.index.move_executor(executor, before, Load::of(executor));
        self.effects.woken.insert(uid);
        Some(result)
    }

    pub(crate) fn remove_executor(&mut self, uid: u64) -> Option<Executor> {
        let executor = self.executors.remove(&uid)?;
        self.index.remove_executor(&executor);
        self.effects.woken.insert(uid);
        Some(executor)
    }
}
