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
    model::Place,
    policy::{GroupId, PoolId},
    prefetch,
    state::next,
};

impl State {
    pub(super) fn dispatch(&mut self) {
        let mut budget = limits::STEPS_IN_A_BATCH;
        // A step marks its group again if there may be more to do.
        while budget > 0
            && let Some(group) = self.index.groups.dirty.pop_first()
        {
            self.dispatch_group(group, &mut budget);
        }
    }

    /// Serves the group's queues as one, and passes over a queue once nobody can take its head.
    fn dispatch_group(&mut self, id: GroupId, budget: &mut usize) {
        let Some(group) = self.index.groups.get(id).filter(|group| !group.vacancies.is_empty()) else { return };
        let mut heads: BinaryHeap<_> = group.queues.keys().filter_map(|pool| self.queue_head(id, *pool)).collect();
        let mut steps = 0;
        while *budget > 0
            && !self.is_group_full(id)
            && let Some(head @ Reverse((QueueKey { serial, .. }, pool))) = heads.pop()
        {
            if steps % prefetch::RUNS == 0 {
                let queue = self.index.groups.get(id).and_then(|group| group.queues.get(&pool));
                self.prefetch_instances(queue.into_iter().flatten().map(|key| key.serial));
            }
            steps += 1;
            // A step before may have moved it to another pool.
            let Some(instance) = self.instances.get(serial).filter(|_| self.queue_head(id, pool) == Some(head)) else {
                continue;
            };
            let Some((executor, shard)) = self.choose_executor(instance) else { continue };
            let (uid, was_released) = (instance.job, instance.stage() == Stage::Released);
            if (1..=self.now()).contains(&instance.wake) {
                // Its timer is among those that did not fit in this batch.
                self.wake_instance(serial);
            } else if self.gate(instance).is_err() || (!was_released && self.index.held.has_one_before(instance)) {
                self.edit_instance(serial, |instance, _| instance.set_stage(Stage::Held));
            } else if instance.needs_spreading() {
                self.spread(serial);
            } else {
                self.start_attempt(Place { serial, shard }, executor);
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

    fn start_attempt(&mut self, place: Place, uid: u64) -> Option<()> {
        let (token, now) = (next(&mut self.counters.token), self.now());
        let (executor, instance) = (self.executors.get(&uid)?, self.instances.get(place.serial)?);
        let policy = &instance.definition.policy;
        let share = if policy.finish_within == 0 { 0 } else { executor.at_once(&policy.needs) };
        let executor_id = executor.registration.id.clone();
        let has_sibling = executor.registration.is_gateway
            && self.jobs.get(instance.job)?.running > 0
            && executor.attempts.values().rev().any(|held| held.job == instance.job);
        let attempt = store::Attempt {
            token,
            executor: uid,
            executor_id,
            started: now,
            share,
            has_sibling,
            ..Default::default()
        };
        let (job_uid, timeout, deadline, route) = (instance.job, policy.timeout, policy.deadline, policy.route);
        let job = self.jobs.get_mut(job_uid)?;
        job.count_start(policy.start_interval, now);
        if instance.started == 0 && instance.is_scheduled() {
            job.unstarted -= 1;
            self.effects.lateness.push((policy.namespace_key, now - instance.scheduled - instance.definition.jitter));
        }

        let replaced = self.edit_instance(place.serial, |instance, counters| {
            if instance.started == 0 {
                (instance.started, instance.wake) = (now, if deadline == 0 { 0 } else { now + deadline });
                instance.set_state(InstanceState::Running);
            }
            match instance.again.iter().rposition(|shard| *shard == place.shard) {
                Some(position) => drop(instance.again.remove(position)),
                None => push_exactly(&mut instance.shards, store::Shard { index: place.shard, ..Default::default() }),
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
        self.note_use(job_uid, route, uid, token);
        self.give_attempt(uid, token, place)
    }

    pub(super) fn give_attempt(&mut self, uid: u64, token: u64, place: Place) -> Option<()> {
        let instance = self.instances.get(place.serial)?;
        let (job, needs) = (instance.job, instance.definition.policy.needs.resources);
        self.edit_executor(uid, |executor| executor.hold(token, place, job, needs))
    }
}

/// Most instances have one shard and one attempt, and a `Vec` would start with room for four.
fn push_exactly<T>(items: &mut Vec<T>, item: T) {
    if items.is_empty() {
        items.reserve_exact(1);
    }
    items.push(item);
}
