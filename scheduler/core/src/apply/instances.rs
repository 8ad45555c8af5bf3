//! The life of an instance: made, let go by the overlap rule, stopped, and ended.

use quoron_common::or_default;
use quoron_proto::{
    api::instance::{Kind, State as InstanceState},
    store::{
        self,
        instance::{Cause, Stage},
        reply,
    },
};

use crate::{
    Archived, InstanceId, Rejection, State,
    model::{Instance, is_running},
    state::next,
    view,
};

impl State {
    pub(super) fn trigger(&mut self, trigger: store::Trigger) -> Result<reply::Result, Rejection> {
        let name = trigger.job.unwrap_or_default();
        let uid = self.find_job(&name.namespace, &name.name)?.uid;
        let (kind, scheduled) = (Kind::Manual.into(), self.now());
        let serial = self
            .create_instance(uid, store::Instance { kind, scheduled, params: trigger.params, ..Default::default() });
        self.instance_reply(serial.ok_or(Rejection::Stale)?)
    }

    pub(super) fn cancel(&mut self, cancel: &store::Cancel) -> Result<reply::Result, Rejection> {
        let instance = InstanceId::parse(&cancel.id).and_then(|id| self.find_instance(&cancel.namespace, id));
        let missing = || Rejection::not_found("instance", or_default(&cancel.namespace), &cancel.id);
        let serial = instance.ok_or_else(missing)?.serial;
        self.stop_instance(serial, Cause::Cancelled);
        self.instance_reply(serial)
    }

    /// Makes an instance of the job's current definition. `record` has the kind, the time and what the trigger gave.
    pub(super) fn create_instance(&mut self, uid: u64, record: store::Instance) -> Option<u64> {
        let job = self.jobs.get_mut(uid)?;
        let definition = job.definition.clone();
        let record = store::Instance {
            serial: next(&mut self.counters.instance),
            job: uid,
            definition: definition.record.id,
            job_version: definition.record.job_version,
            state: InstanceState::Waiting.into(),
            created: self.counters.now,
            stage: Stage::Behind.into(),
            wake: record.scheduled + definition.policy.max_wait + 1,
            shard_total: 1,
            ..record
        };
        let mut instance = Instance { record, definition };
        if job.live == 0 {
            instance.enqueue(&mut self.counters);
        }
        job.live += 1;
        job.unstarted += u32::from(instance.holds_up_backlog());
        let serial = instance.serial;
        self.insert_instance(instance);
        Some(serial)
    }

    /// Gives up the shards that wait, and asks executors to stop those that run. The instance ends when they have.
    pub(super) fn stop_instance(&mut self, serial: u64, cause: Cause) {
        let Some(instance) = self.instances.get(serial).filter(|instance| instance.cause() == Cause::Unspecified)
        else {
            return;
        };
        let latest = instance.latest_attempts();
        let attempts: Vec<_> =
            latest.map(|(_, attempt)| (attempt.executor, attempt.token, is_running(attempt))).collect();
        for (executor, token, running) in attempts {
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
            let mut running = 0;
            for shard in &mut instance.shards {
                if let Some(attempt) = shard.attempts.last_mut().filter(|attempt| is_running(attempt)) {
                    attempt.stopping = true;
                    running += 1;
                } else if shard.state() == InstanceState::Waiting {
                    shard.set_state(state_for(cause));
                }
            }
            instance.settled = instance.shard_total - running;
        });
        self.end_if_settled(serial);
    }

    /// Once every shard has a final state, moves the instance to the history and lets the next one go.
    pub(super) fn end_if_settled(&mut self, serial: u64) {
        if self.instances.get(serial).is_none_or(|instance| instance.settled < instance.shard_total) {
            return;
        }
        let Some(mut instance) = self.remove_instance(serial) else { return };
        let (uid, state, now) = (instance.job, final_state(&instance), self.now());
        let Some(job) = self.jobs.get_mut(uid) else { return };
        job.live -= 1;
        job.unstarted -= u32::from(instance.holds_up_backlog());
        (job.last_state, job.last_ended) = (state.into(), now);
        let (has_more, has_backlog) = (job.live > 0, !job.backlog.is_empty());

        instance.set_state(state);
        instance.ended = now;
        (instance.stage, instance.turn, instance.wake, instance.settled) = (0, 0, 0, 0);
        self.archive(Archived::Instance(instance));
        let first = if has_more { self.index.lanes.of_job(uid).next().copied() } else { None };
        if let Some(first) = first.filter(|first| first.behind) {
            self.edit_instance(first.serial, Instance::enqueue);
        }
        if has_backlog {
            self.review_backlog(uid);
        }
    }

    /// The instance may have ended in this very command.
    fn instance_reply(&self, serial: u64) -> Result<reply::Result, Rejection> {
        let just_ended = || {
            self.effects.archived.iter().rev().find_map(|archived| match archived {
                Archived::Instance(it) if it.serial == serial => {
                    Some(view::ended_instance(it.definition.namespace(), it.definition.name(), it))
                }
                _ => None,
            })
        };
        let view = self.instances.get(serial).map(|instance| self.instance_view(instance)).or_else(just_ended);
        Ok(reply::Result::Instance(Box::new(view.ok_or(Rejection::Stale)?)))
    }
}

impl Instance {
    /// Goes to the back of its group's queue.
    pub(super) fn enqueue(&mut self, counters: &mut store::Counters) {
        self.set_stage(Stage::Queued);
        self.turn = next(&mut counters.turn);
    }
}

pub(super) fn state_for(cause: Cause) -> InstanceState {
    match cause {
        Cause::Unspecified => InstanceState::Failed,
        Cause::Cancelled | Cause::JobDeleted => InstanceState::Cancelled,
        Cause::WaitedTooLong => InstanceState::Expired,
    }
}

/// Work that was done before a stop reached it counts as done.
fn final_state(instance: &Instance) -> InstanceState {
    let succeeded = instance.shards.iter().filter(|shard| shard.state() == InstanceState::Succeeded).count();
    if succeeded == instance.shard_total as usize { InstanceState::Succeeded } else { state_for(instance.cause()) }
}
