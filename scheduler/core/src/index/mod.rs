//! Ordered views of the records, so that no step scans them.
//!
//! A record's entries in the indexes, its *marks*, are a function of the record alone. Every change goes through
//! `State::edit_*`, which swaps the old marks for the new. A restored snapshot therefore has the same indexes as the
//! state that it was taken from, and a new leader has nothing to rebuild.

mod groups;
mod lanes;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use quoron_common::time::Millis;
use quoron_proto::store::instance::Stage;

pub use self::{
    groups::{Groups, QueueKey, Vacancy},
    lanes::{LaneKey, Lanes},
};
use crate::{
    definition::GroupId,
    model::{Executor, Instance, Job, Place},
};

#[derive(Default, Debug, PartialEq)]
pub struct Index {
    /// Job uids by `namespace/name`.
    pub job_paths: BTreeMap<Arc<str>, u64>,
    /// Executor uids by `namespace/id`.
    pub executor_paths: BTreeMap<String, u64>,
    /// Jobs by their cursor.
    pub fires: BTreeSet<(Millis, u64)>,
    /// Jobs by when their backlog needs the planner.
    pub draws: BTreeSet<(Millis, u64)>,
    pub stalled: BTreeSet<(GroupId, u64)>,
    /// Instances by when their timer rings.
    pub timers: BTreeSet<(Millis, u64)>,
    pub lanes: Lanes,
    pub groups: Groups,
    /// Lost attempts that have no replacement yet, by token. Their executor may still come back with them.
    pub orphans: BTreeMap<u64, Place>,
}

#[derive(Clone, Copy, Default)]
pub struct JobMarks {
    fire: Option<(Millis, u64)>,
    draw: Option<(Millis, u64)>,
    stalled: Option<(GroupId, u64)>,
}

impl JobMarks {
    pub fn of(job: &Job) -> Self {
        Self {
            fire: timer(job.cursor, job.uid),
            draw: timer(job.backlog_wake, job.uid),
            stalled: job.stalled.then(|| (job.definition.policy.group, job.uid)),
        }
    }
}

#[derive(Clone, Copy, Default)]
pub struct InstanceMarks {
    timer: Option<(Millis, u64)>,
    lane: Option<LaneKey>,
    queue: Option<QueueKey>,
}

impl InstanceMarks {
    pub fn of(instance: &Instance) -> Self {
        Self {
            timer: timer(instance.wake, instance.serial),
            lane: Some(LaneKey::of(instance)),
            queue: (instance.stage() == Stage::Queued).then(|| QueueKey::of(instance)),
        }
    }
}

impl Index {
    pub fn move_job(&mut self, before: JobMarks, after: JobMarks) {
        swap(&mut self.fires, before.fire, after.fire);
        swap(&mut self.draws, before.draw, after.draw);
        swap(&mut self.stalled, before.stalled, after.stalled);
    }

    pub fn move_instance(&mut self, instance: &Instance, before: InstanceMarks, after: InstanceMarks) {
        swap(&mut self.timers, before.timer, after.timer);
        swap(&mut self.lanes.0, before.lane, after.lane);
        self.groups.move_in_queue(&instance.definition.policy, before.queue, after.queue);
    }

    pub fn add_executor(&mut self, executor: &Executor) {
        self.executor_paths.insert(executor_path(executor), executor.uid);
        self.groups.join(executor);
    }

    pub fn remove_executor(&mut self, executor: &Executor) {
        self.executor_paths.remove(&executor_path(executor));
        self.groups.leave(executor);
    }
}

fn executor_path(executor: &Executor) -> String {
    crate::definition::path_of(&executor.registration.namespace, &executor.registration.id)
}

fn timer(time: Millis, id: u64) -> Option<(Millis, u64)> {
    (time != 0).then_some((time, id))
}

fn swap<K: Ord>(set: &mut BTreeSet<K>, before: Option<K>, after: Option<K>) {
    if before != after {
        if let Some(before) = before {
            set.remove(&before);
        }
        set.extend(after);
    }
}
