//! The replicated state, and the only ways to change a record in it.

use std::collections::BTreeMap;

use quoron_common::{or_default, time::Millis};
use quoron_proto::store;

use crate::{
    Effects, InstanceId, Rejection,
    definition::{Definitions, Policy, path_of},
    index::{Index, InstanceMarks, JobMarks, Vacancy},
    model::{Executor, Instance, Job},
    table::Table,
};

/// Live state only: an instance leaves for the history in the step that ends it.
#[derive(Default)]
pub struct State {
    pub(crate) counters: store::Counters,
    pub(crate) jobs: Table<Job>,
    pub(crate) instances: Table<Instance>,
    pub(crate) executors: BTreeMap<u64, Executor>,
    pub(crate) index: Index,
    pub(crate) definitions: Definitions,
    /// Of the batch that is being applied.
    pub(crate) effects: Effects,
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
        let timers = [&self.index.fires, &self.index.draws, &self.index.timers];
        timers.into_iter().filter_map(|timers| Some(timers.first()?.0)).chain(unfinished).min()
    }

    pub(crate) fn job_named(&self, namespace: &str, name: &str) -> Option<&Job> {
        self.jobs.get(*self.index.job_paths.get(&*path_of(namespace, name))?)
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
            None => (self.index.lanes.of_job(job.uid).filter(|key| key.scheduled == id.scheduled))
                .find_map(|key| self.instances.get(key.serial).filter(is_it)),
        }
    }

    /// Whether a ready executor could run the job, busy or not.
    pub(crate) fn is_served(&self, policy: &Policy) -> bool {
        let members = self.index.groups.get(policy.group).into_iter().flat_map(|group| &group.members);
        members
            .filter_map(|uid| self.executors.get(uid))
            .any(|member| member.is_ready() && member.offers(&policy.needs))
    }

    pub(crate) fn insert_job(&mut self, job: Job) {
        self.index.job_paths.insert(job.definition.path.clone(), job.uid);
        self.index.move_job(JobMarks::default(), JobMarks::of(&job));
        self.jobs.insert(job.uid, job);
    }

    pub(crate) fn edit_job<R>(&mut self, uid: u64, change: impl FnOnce(&mut Job) -> R) -> Option<R> {
        let job = self.jobs.get_mut(uid)?;
        let before = JobMarks::of(job);
        let result = change(job);
        self.index.move_job(before, JobMarks::of(job));
        Some(result)
    }

    pub(crate) fn insert_instance(&mut self, instance: Instance) {
        self.index.move_instance(&instance, InstanceMarks::default(), InstanceMarks::of(&instance));
        self.instances.insert(instance.serial, instance);
    }

    pub(crate) fn edit_instance<R>(
        &mut self,
        serial: u64,
        change: impl FnOnce(&mut Instance, &mut store::Counters) -> R,
    ) -> Option<R> {
        let instance = self.instances.get_mut(serial)?;
        let before = InstanceMarks::of(instance);
        let result = change(instance, &mut self.counters);
        self.index.move_instance(instance, before, InstanceMarks::of(instance));
        Some(result)
    }

    pub(crate) fn remove_instance(&mut self, serial: u64) -> Option<Box<Instance>> {
        let instance = self.instances.remove(serial)?;
        self.index.move_instance(&instance, InstanceMarks::of(&instance), InstanceMarks::default());
        Some(instance)
    }

    pub(crate) fn insert_executor(&mut self, executor: Executor) {
        self.index.add_executor(&executor);
        self.executors.insert(executor.uid, executor);
    }

    /// For any change but that of its id or group. The executor's stream is woken to look at it.
    pub(crate) fn edit_executor<R>(&mut self, uid: u64, change: impl FnOnce(&mut Executor) -> R) -> Option<R> {
        let executor = self.executors.get_mut(&uid)?;
        let before = Vacancy::of(executor);
        let result = change(executor);
        self.index.groups.move_vacancy(executor.group, before, Vacancy::of(executor));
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
