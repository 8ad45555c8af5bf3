//! The life of an instance of any kind: made, stopped, and ended.

use quoron_common::time::Millis;
use quoron_proto::{
    api::instance::{Kind, State as InstanceState},
    store::{
        self,
        instance::{Cause, Stage},
    },
};

use crate::{
    Archived, State,
    definition::digest,
    is_failure, limits,
    model::{Instance, is_running},
    state::next,
    view::reasons::ended_reason,
};

impl State {
    /// Makes an instance of the job's current definition, and returns its serial.
    ///
    /// `record` has the kind, the scheduled time and whatever else is particular to it. With a cause, it ends at once.
    pub(super) fn create_instance(&mut self, uid: u64, mut record: store::Instance) -> u64 {
        let (serial, now) = (next(&mut self.counters.instance), self.now());
        let Some(job) = self.jobs.get_mut(uid) else { return serial };
        let definition = job.definition.clone();
        let cause = record.cause();
        record = store::Instance {
            serial,
            job: uid,
            definition: definition.record.id,
            job_version: definition.record.job_version,
            state: InstanceState::Waiting.into(),
            created: if record.created == 0 { now } else { record.created },
            shard_total: if record.shard_total == 0 { definition.policy.shards } else { record.shard_total },
            lane: if record.key.is_empty() { 0 } else { digest([&*record.key])[0] },
            cause: Cause::Unspecified.into(),
            ..record
        };
        if let Some(range) = definition.policy.range {
            record.extras.get_or_insert_default().range.get_or_insert(range);
        }
        let mut instance = Instance { record, definition };
        job.live += 1;
        if instance.is_scheduled() {
            job.scheduled += 1;
            job.unstarted += 1;
        } else if instance.is_ordered() {
            job.extras_mut().ordered += 1;
        }
        let is_alone = job.live == 1;
        let cause = if cause == Cause::Unspecified && instance.expiry() <= now { Cause::WaitedTooLong } else { cause };
        if instance.earliest_start() <= now && cause == Cause::Unspecified {
            instance.wake = instance.expiry();
            self.arrive(instance, is_alone);
        } else {
            instance.wake = instance.earliest_start();
            instance.set_stage(Stage::Delayed);
            self.insert_instance(instance);
            if cause != Cause::Unspecified {
                self.stop_instance(serial, cause);
            }
        }
        serial
    }

    /// The instance's own timer has rung.
    pub(super) fn wake_instance(&mut self, serial: u64) {
        let Some(instance) = self.instances.get(serial) else { return };
        if instance.started != 0 {
            self.stop_instance(serial, Cause::Deadline);
        } else if instance.expiry() <= self.now() {
            self.stop_instance(serial, Cause::WaitedTooLong);
        } else if let Some(mut instance) = self.remove_instance(serial) {
            instance.wake = instance.expiry();
            self.arrive(*instance, false);
        }
    }

    /// Gives up the shards that wait, and asks executors to stop those that run. The instance ends when they have.
    pub(super) fn stop_instance(&mut self, serial: u64, cause: Cause) {
        let Some(instance) = self.instances.get(serial).filter(|instance| !instance.is_stopping()) else { return };
        let uid = instance.job;
        let latest = instance.latest_attempts();
        let attempts: Vec<_> =
            latest.map(|(place, attempt)| (place, attempt.executor, attempt.token, is_running(attempt))).collect();
        for (place, executor, token, running) in attempts {
            self.set_shard_timer(place, 0);
            if running {
                self.edit_executor(executor, |executor| executor.stopping.insert(token));
            } else {
                self.index.orphans.remove(&token);
            }
        }
        self.edit_instance(serial, |instance, _| {
            instance.set_cause(cause);
            instance.wake = 0;
            instance.again.clear();
            if instance.started != 0 {
                instance.set_stage(Stage::Started);
            }
            let (mut running, stopped) = (0, stopped_state(instance));
            for shard in &mut instance.shards {
                if let Some(attempt) = shard.attempts.last_mut().filter(|attempt| is_running(attempt)) {
                    attempt.stopping = true;
                    running += 1;
                } else if shard.state() == InstanceState::Waiting {
                    shard.set_state(stopped);
                }
            }
            instance.settled = instance.shard_total - running;
        });
        self.end_if_settled(serial);
        self.review_if_needed(uid);
    }

    /// Once every shard has a final state, moves the instance to the history and lets the next one go.
    pub(super) fn end_if_settled(&mut self, serial: u64) {
        if self.instances.get(serial).is_none_or(|instance| instance.settled < instance.shard_total) {
            return;
        }
        let Some(mut instance) = self.remove_instance(serial) else { return };
        let (uid, lane, state) = (instance.job, instance.lane, final_state(&instance));
        instance.set_state(state);
        instance.ended = self.now();
        (instance.stage, instance.turn, instance.wake, instance.settled, instance.lane) = (0, 0, 0, 0, 0);

        let Some(job) = self.jobs.get_mut(uid) else { return };
        let (conditions, was_failing) = (job.conditions(), job.is_failing);
        job.note_outcome(state);
        job.live -= 1;
        (job.last_state, job.last_ended) = (instance.state, instance.ended);
        if state == InstanceState::Succeeded {
            job.last_succeeded = instance.ended;
        }
        if instance.is_scheduled() {
            job.scheduled -= 1;
            job.unstarted -= u32::from(instance.started == 0);
        }
        if state == InstanceState::Succeeded
            && instance.definition.policy.finish_within != 0
            && instance.kind() != Kind::Retry
        {
            job.extras_mut().pace = Some(instance.pace(instance.ended));
        }
        if state != InstanceState::Succeeded || job.extras.is_some() {
            let extras = job.extras_mut();
            extras.ordered -= u32::from(instance.is_ordered());
            extras.last_reason =
                if state == InstanceState::Succeeded { String::new() } else { ended_reason(&instance) };
            if state == InstanceState::Expired && instance.is_scheduled() {
                extras.expired.drain(..(extras.expired.len() + 1).saturating_sub(limits::EXPIRED_TO_REPLAY));
                extras.expired.push(instance.scheduled);
            }
            job.extras.take_if(|extras| **extras == store::JobExtras::default());
        }
        self.index.move_conditions(job, conditions, job.conditions());
        if job.live > 0 {
            self.let_next_go(uid, lane);
        }
        self.notice_ending(&instance, was_failing);
        self.note_ending(&instance);
        self.effects.ended.push((instance.definition.namespace_key(), is_failure(state)));
        self.archive(Archived::Instance(instance));
    }
}

impl Instance {
    fn earliest_start(&self) -> Millis {
        self.scheduled + if self.is_scheduled() { self.definition.jitter } else { 0 }
    }

    /// The first moment at which it is too late to start. For work that was asked for, it counts from the request.
    fn expiry(&self) -> Millis {
        let from = if self.is_scheduled() { self.earliest_start() } else { self.scheduled.max(self.created) };
        from + self.definition.policy.max_wait + 1
    }
}

/// The state that its cause gives a stopped instance and its unfinished shards.
pub(super) fn stopped_state(instance: &Instance) -> InstanceState {
    match instance.cause() {
        Cause::Unspecified | Cause::OutcomeUnknown => InstanceState::Failed,
        Cause::Replaced if instance.started != 0 => InstanceState::Cancelled,
        Cause::Cancelled | Cause::JobDeleted => InstanceState::Cancelled,
        Cause::Overlap | Cause::Coalesced | Cause::Replaced | Cause::Skipped => InstanceState::Skipped,
        Cause::WaitedTooLong => InstanceState::Expired,
        Cause::Deadline => InstanceState::TimedOut,
    }
}

/// Work that was done before a stop reached it counts as done.
fn final_state(instance: &Instance) -> InstanceState {
    match instance.shards.iter().map(store::Shard::state).find(|state| *state != InstanceState::Succeeded) {
        None if instance.shards.len() == instance.shard_total as usize => InstanceState::Succeeded,
        Some(failure) if !instance.is_stopping() => failure,
        _ => stopped_state(instance),
    }
}
