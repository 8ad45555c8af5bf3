//! Matching waiting shards to free slots.

use std::{cmp::Reverse, collections::BinaryHeap};

use quoron_proto::{
    api::instance::State as InstanceState,
    store::{self, instance::Stage},
};

use crate::{
    State,
    index::QueueKey,
    limits,
    model::{Instance, Place},
    policy::{GroupId, PoolId},
    state::next,
};

impl State {
    pub(super) fn dispatch(&mut self) {
        let mut budget = limits::STEPS_IN_A_BATCH;
        // Each step marks its group again if there may be more to do, also the step that ends the budget.
        while budget > 0
            && let Some(group) = self.index.groups.dirty.pop_first()
        {
            self.dispatch_group(group, &mut budget);
        }
    }

    /// Serves the group's queues as one, and passes over a queue once nobody can take its head.
    ///
    /// It changes nothing unless it has found a slot. That is what makes a needless look at a group harmless.
    fn dispatch_group(&mut self, id: GroupId, budget: &mut usize) {
        let Some(group) = self.index.groups.get(id).filter(|group| !group.vacancies.is_empty()) else { return };
        let mut heads: BinaryHeap<_> = group.queues.keys().filter_map(|pool| self.queue_head(id, *pool)).collect();
        while *budget > 0
            && !self.is_group_full(id)
            && let Some(Reverse((QueueKey { serial, .. }, pool))) = heads.pop()
        {
            let Some(instance) = self.instances.get(serial) else { continue };
            let Some(executor) = self.choose_executor(instance) else { continue };
            let (uid, was_released) = (instance.job, instance.stage() == Stage::Released);
            if (1..=self.now()).contains(&instance.wake) {
                // Its timer is among those that did not fit in this batch.
                self.wake_instance(serial);
            } else if self.gate(instance).is_err() || (!was_released && self.index.held.has_one_before(instance)) {
                self.edit_instance(serial, |instance, _| instance.set_stage(Stage::Held));
            } else {
                self.start_attempt(serial, executor);
            }
            self.review_if_needed(uid);
            *budget -= 1;
            heads.extend(self.queue_head(id, pool));
        }
    }

    pub(crate) fn is_group_full(&self, id: GroupId) -> bool {
        let is_reached = |limit: u32| self.index.groups.get(id).is_some_and(|group| group.running >= limit as usize);
        self.group_limits.get(&id).is_some_and(|group| is_reached(group.max_running))
    }

    fn queue_head(&self, group: GroupId, pool: PoolId) -> Option<Reverse<(QueueKey, PoolId)>> {
        Some(Reverse((*self.index.groups.get(group)?.queues.get(&pool)?.first()?, pool)))
    }

    /// The least loaded executor that can take the instance, and not the one that last tried if there is another.
    fn choose_executor(&self, instance: &Instance) -> Option<u64> {
        let policy = &instance.definition.policy;
        let last_try = instance.shards.get(instance.next_shard()).and_then(|shard| shard.attempts.last());
        let vacant = self
            .index
            .groups
            .get(policy.group)?
            .vacancies
            .iter()
            .filter_map(|vacancy| self.executors.get(&vacancy.executor));
        let mut able = vacant.filter(|executor| executor.offers(&policy.needs));
        let first = able.next()?;
        let has_tried = last_try.is_some_and(|attempt| attempt.executor_id == first.registration.id);
        Some(if has_tried { able.next().unwrap_or(first) } else { first }.uid)
    }

    fn start_attempt(&mut self, serial: u64, executor: u64) -> Option<()> {
        let (token, now) = (next(&mut self.counters.token), self.now());
        let executor_id = self.executors.get(&executor)?.registration.id.clone();
        let attempt = store::Attempt { token, executor, executor_id, started: now, ..Default::default() };
        let instance = self.instances.get(serial)?;
        let (policy, place) = (&instance.definition.policy, Place { serial, shard: instance.next_shard() as u32 });
        let (timeout, deadline) = (policy.timeout, policy.deadline);
        let job = self.jobs.get_mut(instance.job)?;
        job.count_start(policy.start_interval, now);
        job.unstarted -= u32::from(instance.started == 0 && instance.is_scheduled());

        let replaced = self.edit_instance(serial, |instance, counters| {
            if instance.started == 0 {
                (instance.started, instance.wake) = (now, if deadline == 0 { 0 } else { now + deadline });
                instance.set_state(InstanceState::Running);
            }
            if instance.again.pop().is_none() {
                push_exactly(&mut instance.shards, store::Shard { index: place.shard, ..Default::default() });
            }
            let shard = &mut instance.shards[place.shard as usize];
            let replaced = shard.attempts.last().map(|attempt| attempt.token);
            shard.set_state(InstanceState::Running);
            push_exactly(&mut shard.attempts, attempt);
            if instance.has_waiting_shard() {
                instance.enqueue(counters)
            } else {
                instance.set_stage(Stage::Started)
            }
            replaced
        })?;
        if let Some(replaced) = replaced {
            self.index.orphans.remove(&replaced);
        }
        if timeout != 0 {
            self.set_shard_timer(place, now + timeout);
        }
        self.edit_executor(executor, |executor| {
            executor.last_token = token;
            executor.attempts.insert(token, place);
        })
    }
}

/// Most instances have one shard and one attempt, and a `Vec` would start with room for four.
fn push_exactly<T>(items: &mut Vec<T>, item: T) {
    if items.is_empty() {
        items.reserve_exact(1);
    }
    items.push(item);
}
