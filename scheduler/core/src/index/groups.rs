//! Each group's executors, and the instances that wait for them.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use quoron_common::time::Millis;

use super::swap;
use crate::{
    executor::Executor,
    model::Instance,
    policy::{GroupId, PoolId},
};

/// A group exists while it has a member or a queue.
#[derive(Default, Debug, PartialEq)]
pub struct Groups {
    groups: BTreeMap<GroupId, Group>,
    /// Groups in which a dispatch may now succeed. It is part of the snapshot: replicas must look at the same ones.
    pub dirty: BTreeSet<GroupId>,
}

#[derive(Default, Debug, PartialEq)]
pub struct Group {
    pub members: BTreeSet<u64>,
    /// The attempts that they hold.
    pub running: usize,
    /// The ready members that have a free slot, least loaded first.
    pub vacancies: BTreeSet<Vacancy>,
    /// One queue for each pool, so that work that nobody can take does not hold up the rest.
    pub queues: BTreeMap<PoolId, BTreeSet<QueueKey>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct QueueKey {
    background: bool,
    priority: Reverse<i32>,
    turn: u64,
    pub serial: u64,
}

impl QueueKey {
    pub fn of(instance: &Instance) -> Self {
        let priority = Reverse(instance.definition.policy.priority);
        Self { background: instance.gives_way(), priority, turn: instance.turn, serial: instance.serial }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Vacancy {
    /// The share of its slots that is taken, as a fixed-point fraction.
    load: u64,
    last_token: u64,
    pub executor: u64,
}

/// An executor's marks.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Load {
    running: usize,
    vacancy: Option<Vacancy>,
    /// Shards may be waiting for this very executor, and go elsewhere once it is not ready.
    is_ready: bool,
    pub(super) set_aside_until: Millis,
}

impl Load {
    pub fn of(executor: &Executor) -> Self {
        let (taken, slots) = (executor.attempts.len() as u64, u64::from(executor.registration.slots));
        let vacancy =
            || Vacancy { load: (taken << 32) / slots, last_token: executor.last_token, executor: executor.uid };
        Self {
            is_ready: executor.is_ready(),
            set_aside_until: executor.set_aside_until,
            running: executor.attempts.len(),
            vacancy: (executor.is_ready() && taken < slots).then(vacancy),
        }
    }
}

impl Groups {
    pub fn get(&self, id: GroupId) -> Option<&Group> {
        self.groups.get(&id)
    }

    pub(super) fn join(&mut self, executor: &Executor) {
        self.edit(executor.group, |group| {
            group.members.insert(executor.uid);
        });
    }

    pub(super) fn leave(&mut self, executor: &Executor) {
        self.edit(executor.group, |group| {
            group.members.remove(&executor.uid);
        });
    }

    pub fn iter(&self) -> impl Iterator<Item = &Group> {
        self.groups.values()
    }

    pub(super) fn move_load(&mut self, id: GroupId, before: Load, after: Load) {
        if before != after {
            self.edit(id, |group| {
                group.running = group.running + after.running - before.running;
                swap(&mut group.vacancies, before.vacancy, after.vacancy);
            });
        }
    }

    pub(super) fn move_in_queue(
        &mut self,
        id: GroupId,
        before: Option<(PoolId, QueueKey)>,
        after: Option<(PoolId, QueueKey)>,
    ) {
        // Also if it keeps its place: another of its shards may now be waiting.
        if before.is_some() || after.is_some() {
            self.edit(id, |group| {
                if let Some((pool, key)) = after {
                    group.queues.entry(pool).or_default().insert(key);
                }
                if let Some((pool, key)) = before.filter(|_| before != after)
                    && let Some(queue) = group.queues.get_mut(&pool)
                    && queue.remove(&key)
                    && queue.is_empty()
                {
                    group.queues.remove(&pool);
                }
            });
        }
    }

    fn edit(&mut self, id: GroupId, change: impl FnOnce(&mut Group)) {
        let group = self.groups.entry(id).or_default();
        change(group);
        if !group.queues.is_empty() && !group.vacancies.is_empty() {
            self.dirty.insert(id);
        } else if group.queues.is_empty() && group.members.is_empty() {
            self.groups.remove(&id);
        }
    }
}
