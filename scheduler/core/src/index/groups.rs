//! Each group's executors, and the instances that wait for them.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use super::swap;
use crate::{
    model::{Executor, Instance},
    policy::{GroupId, Policy, PoolId},
};

/// A group exists while it has a member or a queue.
#[derive(Default, Debug)]
pub struct Groups {
    groups: BTreeMap<GroupId, Group>,
    /// Groups in which a dispatch may now succeed. It can only hold too many, which costs a look and changes nothing.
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
        Self { background: instance.background, priority, turn: instance.turn, serial: instance.serial }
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
}

impl Load {
    pub fn of(executor: &Executor) -> Self {
        let (taken, slots) = (executor.attempts.len() as u64, u64::from(executor.registration.slots));
        let vacancy =
            || Vacancy { load: (taken << 32) / slots, last_token: executor.last_token, executor: executor.uid };
        Self { running: executor.attempts.len(), vacancy: (executor.is_ready() && taken < slots).then(vacancy) }
    }
}

impl PartialEq for Groups {
    fn eq(&self, other: &Self) -> bool {
        self.groups == other.groups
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
        self.move_load(executor.group, Load::default(), Load::of(executor));
    }

    pub(super) fn leave(&mut self, executor: &Executor) {
        self.move_load(executor.group, Load::of(executor), Load::default());
        self.edit(executor.group, |group| {
            group.members.remove(&executor.uid);
        });
    }

    pub fn move_load(&mut self, id: GroupId, before: Load, after: Load) {
        if before != after {
            self.edit(id, |group| {
                group.running = group.running + after.running - before.running;
                swap(&mut group.vacancies, before.vacancy, after.vacancy);
            });
        }
    }

    pub(super) fn move_in_queue(&mut self, policy: &Policy, before: Option<QueueKey>, after: Option<QueueKey>) {
        if before != after {
            self.edit(policy.group, |group| {
                let queue = group.queues.entry(policy.pool).or_default();
                swap(queue, before, after);
                if queue.is_empty() {
                    group.queues.remove(&policy.pool);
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
