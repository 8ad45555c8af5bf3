//! Ordered views of the records, so that no step scans them.
//!
//! A record's entries in the indexes, its *marks*, are a function of the record alone. Every change goes through
//! `State::edit_*`, which swaps the old marks for the new. A restored snapshot therefore has the same indexes as the
//! state that it was taken from, and a new leader has nothing to rebuild.

mod groups;
mod lanes;
mod phases;
mod sieve;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use quoron_common::time::Millis;
use quoron_proto::{
    api::{Quota, job_status::Condition},
    store::{self, instance::Stage},
};

pub use self::{
    groups::{Groups, Load, QueueKey},
    lanes::{Held, HeldKey, LaneKey, Lanes},
    phases::{Phase, Phases},
    sieve::{Sieve, mentions},
};
use crate::{
    conditions::Conditions,
    definition::{history_key, path_of},
    executor::Executor,
    model::{Instance, Job, Place},
    namespaces::quota_bytes,
    policy::{GroupId, Policy, PoolId},
};

pub type Paths = BTreeMap<Arc<str>, (u64, Sieve)>;

#[derive(Default, Debug, PartialEq)]
pub struct Index {
    /// Job uids by `namespace/name`.
    pub job_paths: Paths,
    /// The same, for those with a condition, by the history key of their namespace.
    pub conditions: BTreeMap<(u64, Condition), Paths>,
    /// Executor uids by `namespace/id`.
    pub executor_paths: BTreeMap<String, u64>,
    /// Jobs by their cursor.
    pub fires: BTreeSet<(Millis, u64)>,
    /// Jobs by when their backlog needs the planner.
    pub draws: BTreeSet<(Millis, u64)>,
    pub stalled: BTreeSet<(GroupId, u64)>,
    /// Jobs with `finish_within`.
    pub paced: BTreeSet<(GroupId, u64)>,
    /// The serials of live broadcasts.
    pub broadcasts: BTreeSet<(GroupId, u64)>,
    /// Jobs by the history key of each of their parents.
    pub children: BTreeSet<(u64, u64)>,
    pub timers: BTreeSet<(Millis, Timer)>,
    /// Every instance, as its job, scheduled time and serial.
    pub live: BTreeSet<(u64, Millis, u64)>,
    pub phases: Phases,
    pub lanes: Lanes,
    pub held: Held,
    pub groups: Groups,
    /// Lost attempts that have no replacement yet, by token. Their executor may still come back with them.
    pub orphans: BTreeMap<u64, Place>,
    /// Join ids by job and scheduled time.
    pub joins: BTreeMap<(u64, Millis), u64>,
    /// Joins that are kept only in case a parent runs again, as their job, `skipped`, expiry and id.
    pub idle_joins: BTreeSet<(u64, bool, Millis, u64)>,
    /// What the other joins hold, by job.
    pub waiting_join_bytes: BTreeMap<u64, usize>,
    /// By the history key of the namespace.
    pub usage: BTreeMap<u64, Quota>,
}

/// What apply must look at when its time comes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timer {
    Instance(u64),
    Shard(Place),
    Join(u64),
    Job(u64),
    Executor(u64),
}

#[derive(Default)]
pub struct JobMarks {
    /// What its sieve is made from: the id of its definition, and whether it has missed spans.
    sieved: Option<(u64, bool)>,
    conditions: Conditions,
    cursor: Millis,
    backlog_wake: Millis,
    upkeep: Millis,
    stalled: Option<(GroupId, u64)>,
    paced: Option<(GroupId, u64)>,
    /// Set if it has parents.
    policy: Option<Arc<Policy>>,
}

impl JobMarks {
    pub fn of(job: &Job) -> Self {
        let policy = &job.definition.policy;
        Self {
            sieved: Some((job.record.definition, !job.missed.is_empty())),
            conditions: job.conditions(),
            cursor: job.cursor,
            backlog_wake: job.backlog_wake,
            upkeep: job.upkeep,
            stalled: job.stalled.then(|| (policy.group, job.uid)),
            paced: (policy.finish_within != 0 && !job.is_deleted()).then(|| (policy.group, job.uid)),
            policy: (!policy.after.is_empty() && !job.is_deleted()).then(|| Arc::clone(policy)),
        }
    }

    fn parents(&self) -> impl Iterator<Item = u64> {
        self.policy.iter().flat_map(|policy| policy.after.iter().map(|parent| history_key(&policy.namespace, parent)))
    }
}

#[derive(Clone, Copy, Default)]
pub struct InstanceMarks {
    wake: Millis,
    live: Option<(u64, Millis, u64)>,
    phase: Option<phases::PhaseKey>,
    lane: Option<LaneKey>,
    held: Option<(lanes::Line, HeldKey)>,
    queue: Option<(PoolId, QueueKey)>,
    usage: Quota,
}

impl InstanceMarks {
    /// Most instances start in the batch that makes them. So one with a serial from `first_new` on gets its timer and
    /// its phase only when the batch ends, by [`Index::add_late_marks`].
    pub fn of(instance: &Instance, first_new: Option<u64>) -> Self {
        let is_new = first_new.is_some_and(|first| instance.serial >= first);
        let stage = instance.stage();
        let is_delayed = stage == Stage::Delayed;
        let bytes = quota_bytes(&instance.params, &instance.key);
        let usage = Quota { instances: u64::from(!is_delayed), delayed: u64::from(is_delayed), bytes, jobs: 0 };
        Self {
            wake: if is_new { 0 } else { instance.wake },
            live: Some((instance.job, instance.scheduled, instance.serial)),
            phase: (!is_new).then(|| Phases::key_of(instance)),
            lane: (!is_delayed && !instance.parallel).then(|| LaneKey::of(instance)),
            held: matches!(stage, Stage::Held | Stage::Released).then(|| HeldKey::of(instance)),
            queue: matches!(stage, Stage::Queued | Stage::Released).then(|| (instance.pool(), QueueKey::of(instance))),
            usage: if instance.is_scheduled() { Quota::default() } else { usage },
        }
    }
}

/// Roughly the memory of a parent's result in a join, without its outputs.
const RESULT_OVERHEAD: usize = 256;
const ONE_JOB: Quota = Quota { instances: 0, delayed: 0, bytes: 0, jobs: 1 };

impl Index {
    pub fn add_job(&mut self, job: &Job) {
        self.move_usage(job.definition.namespace_key(), Quota::default(), ONE_JOB);
        self.move_job(job, JobMarks::default(), JobMarks::of(job));
    }

    pub fn remove_job(&mut self, job: &Job) {
        self.job_paths.remove(&job.definition.path);
        self.move_usage(job.definition.namespace_key(), ONE_JOB, Quota::default());
        self.move_job(job, JobMarks::of(job), JobMarks::default());
    }

    pub fn move_job(&mut self, job: &Job, before: JobMarks, after: JobMarks) {
        let uid = job.uid;
        if before.sieved != after.sieved && after.sieved.is_some() {
            self.job_paths.insert(job.definition.path.clone(), (uid, Sieve::of_job(job)));
        }
        self.move_conditions(job, before.conditions, after.conditions);
        swap(&mut self.fires, timer(before.cursor, uid), timer(after.cursor, uid));
        swap(&mut self.draws, timer(before.backlog_wake, uid), timer(after.backlog_wake, uid));
        swap(&mut self.stalled, before.stalled, after.stalled);
        swap(&mut self.paced, before.paced, after.paced);
        self.move_timer(Timer::Job(uid), before.upkeep, after.upkeep);
        if before.policy != after.policy {
            before.parents().for_each(|parent| swap(&mut self.children, Some((parent, uid)), None));
            self.children.extend(after.parents().map(|parent| (parent, uid)));
        }
    }

    pub fn move_conditions(&mut self, job: &Job, before: Conditions, after: Conditions) {
        if before == after {
            return;
        }
        let (namespace, path) = (job.definition.namespace_key(), &job.definition.path);
        for key in before.iter().map(|condition| (namespace, condition)) {
            if self.conditions.get_mut(&key).is_some_and(|paths| paths.remove(path).is_some() && paths.is_empty()) {
                self.conditions.remove(&key);
            }
        }
        for condition in after.iter() {
            self.conditions.entry((namespace, condition)).or_default().insert(Arc::clone(path), (job.uid, Sieve::OPEN));
        }
    }

    pub fn move_instance(&mut self, instance: &Instance, before: InstanceMarks, after: InstanceMarks) {
        self.move_timer(Timer::Instance(instance.serial), before.wake, after.wake);
        swap(&mut self.live, before.live, after.live);
        swap(&mut self.phases.0, before.phase, after.phase);
        swap(&mut self.lanes.0, before.lane, after.lane);
        swap(&mut self.held.0, before.held, after.held);
        let policy = &instance.definition.policy;
        self.groups.move_in_queue(policy.group, before.queue, after.queue);
        if policy.is_broadcast {
            let key = |_| (policy.group, instance.serial);
            swap(&mut self.broadcasts, before.live.map(key), after.live.map(key));
        }
        self.move_usage(instance.definition.namespace_key(), before.usage, after.usage);
    }

    pub fn add_late_marks(&mut self, instance: &Instance) {
        self.move_timer(Timer::Instance(instance.serial), 0, instance.wake);
        self.phases.0.insert(Phases::key_of(instance));
    }

    pub fn move_timer(&mut self, of: Timer, before: Millis, after: Millis) {
        swap(&mut self.timers, timer(before, of), timer(after, of));
    }

    pub fn mark_join(&mut self, join: &store::Join, is_present: bool) {
        let idle = (!join.pending).then_some((join.job, join.skipped, join.expires, join.id));
        if join.pending {
            let bytes: usize = join.results.iter().map(|result| RESULT_OVERHEAD + result.outputs.len()).sum();
            let total = self.waiting_join_bytes.entry(join.job).or_default();
            *total = if is_present { *total + bytes } else { *total - bytes };
            if *total == 0 {
                self.waiting_join_bytes.remove(&join.job);
            }
        }
        if is_present {
            self.joins.insert((join.job, join.scheduled), join.id);
            self.idle_joins.extend(idle);
            self.move_timer(Timer::Join(join.id), 0, join.expires);
        } else {
            self.joins.remove(&(join.job, join.scheduled));
            swap(&mut self.idle_joins, idle, None);
            self.move_timer(Timer::Join(join.id), join.expires, 0);
        }
    }

    pub fn add_executor(&mut self, executor: &Executor) {
        self.executor_paths.insert(executor_path(executor), executor.uid);
        self.groups.join(executor);
        self.move_executor(executor, Load::default(), Load::of(executor));
    }

    pub fn move_executor(&mut self, executor: &Executor, before: Load, after: Load) {
        self.move_timer(Timer::Executor(executor.uid), before.set_aside_until, after.set_aside_until);
        self.groups.move_load(executor.group, before, after);
    }

    pub fn remove_executor(&mut self, executor: &Executor) {
        self.executor_paths.remove(&executor_path(executor));
        self.move_executor(executor, Load::of(executor), Load::default());
        self.groups.leave(executor);
    }

    fn move_usage(&mut self, namespace: u64, before: Quota, after: Quota) {
        if before != after {
            let usage = self.usage.entry(namespace).or_default();
            usage.instances = usage.instances + after.instances - before.instances;
            usage.delayed = usage.delayed + after.delayed - before.delayed;
            usage.bytes = usage.bytes + after.bytes - before.bytes;
            usage.jobs = usage.jobs + after.jobs - before.jobs;
            if *usage == Quota::default() {
                self.usage.remove(&namespace);
            }
        }
    }
}

pub fn in_group(index: &BTreeSet<(GroupId, u64)>, group: GroupId) -> impl Iterator<Item = u64> {
    index.range((group, 0)..=(group, u64::MAX)).map(|(_, id)| *id)
}

fn executor_path(executor: &Executor) -> String {
    path_of(&executor.registration.namespace, &executor.registration.id)
}

fn timer<T>(time: Millis, of: T) -> Option<(Millis, T)> {
    (time != 0).then_some((time, of))
}

fn swap<K: Ord>(set: &mut BTreeSet<K>, before: Option<K>, after: Option<K>) {
    if before != after {
        if let Some(before) = before {
            set.remove(&before);
        }
        set.extend(after);
    }
}
