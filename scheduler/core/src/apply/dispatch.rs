//! Matching waiting shards to free slots.

use std::{cmp::Reverse, collections::BinaryHeap};

use quoron_proto::{
    api::instance::State as InstanceState,
    store::{self, instance::Stage},
};

use crate::{
    State,
    definition::{GroupId, PoolId},
    index::QueueKey,
    limits,
    model::Place,
    state::next,
};

impl State {
    pub(super) fn dispatch(&mut self) {
        let mut budget = limits::STEPS_IN_A_BATCH;
        while let Some(&group) = self.index.groups.dirty.first() {
            self.dispatch_group(group, &mut budget);
            if budget == 0 {
                return;
            }
            self.index.groups.dirty.remove(&group);
        }
    }

    /// Serves the group's queues as one, and passes over a queue once nobody can take its head.
    fn dispatch_group(&mut self, id: GroupId, budget: &mut usize) {
        let Some(group) = self.index.groups.get(id).filter(|group| !group.vacancies.is_empty()) else { return };
        let mut heads: BinaryHeap<_> = group.queues.keys().filter_map(|pool| self.queue_head(id, *pool)).collect();
        while *budget > 0
            && let Some(Reverse((key, pool))) = heads.pop()
        {
            if let Some(executor) = self.choose_executor(key.serial) {
                self.start_attempt(key.serial, executor);
                *budget -= 1;
                heads.extend(self.queue_head(id, pool));
            }
        }
    }

    fn queue_head(&self, group: GroupId, pool: PoolId) -> Option<Reverse<(QueueKey, PoolId)>> {
        Some(Reverse((*self.index.groups.get(group)?.queues.get(&pool)?.first()?, pool)))
    }

    /// The least loaded executor that can take the instance.
    fn choose_executor(&self, serial: u64) -> Option<u64> {
        let policy = &self.instances.get(serial)?.definition.policy;
        let mut vacant = self.index.groups.get(policy.group)?.vacancies.iter().map(|vacancy| vacancy.executor);
        vacant.find(|uid| self.executors.get(uid).is_some_and(|executor| executor.offers(&policy.needs)))
    }

    fn start_attempt(&mut self, serial: u64, executor: u64) -> Option<()> {
        let (token, now) = (next(&mut self.counters.token), self.now());
        let executor_id = self.executors.get(&executor)?.registration.id.clone();
        let attempt = store::Attempt { token, executor, executor_id, started: now, ..Default::default() };
        let (shard, replaced, freed_job) = self.edit_instance(serial, |instance, counters| {
            let freed_job = instance.holds_up_backlog().then_some(instance.job);
            if instance.started == 0 {
                (instance.started, instance.wake) = (now, 0);
                instance.set_state(InstanceState::Running);
            }
            let position = instance.again.pop().map_or(instance.shards.len(), |position| position as usize);
            if position == instance.shards.len() {
                push_exactly(&mut instance.shards, store::Shard { index: position as u32, ..Default::default() });
            }
            let shard = &mut instance.shards[position];
            let replaced = shard.attempts.last().map(|attempt| attempt.token);
            shard.set_state(InstanceState::Running);
            push_exactly(&mut shard.attempts, attempt);
            if instance.has_waiting_shard() {
                instance.enqueue(counters)
            } else {
                instance.set_stage(Stage::Started)
            }
            (position, replaced, freed_job)
        })?;
        if let Some(replaced) = replaced {
            self.index.orphans.remove(&replaced);
        }
        self.edit_executor(executor, |executor| {
            executor.last_token = token;
            executor.attempts.insert(token, Place { serial, shard });
        });
        let job = self.jobs.get_mut(freed_job?)?;
        job.unstarted -= 1;
        if !job.backlog.is_empty() {
            self.review_backlog(freed_job?);
        }
        Some(())
    }
}

/// Most instances have one shard and one attempt, and a `Vec` would start with room for four.
fn push_exactly<T>(items: &mut Vec<T>, item: T) {
    if items.is_empty() {
        items.reserve_exact(1);
    }
    items.push(item);
}
