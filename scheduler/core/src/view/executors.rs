//! Executors, for users and for the leader's leases.

use quoron_common::time::{format_utc, to_timestamp};
use quoron_proto::{
    api::{self, executor::State as ExecutorState},
    store,
};

use super::PathRange;
use crate::{State, executor::Executor};

impl State {
    /// In order of id, from the one after `after`.
    pub fn list_executors(&self, namespace: &str, after: &str) -> impl Iterator<Item = api::Executor> {
        self.executors_in(namespace, after).map(Executor::view)
    }

    pub(crate) fn executors_in(&self, namespace: &str, after: &str) -> impl Iterator<Item = &Executor> {
        let range = PathRange::new(namespace, "", after);
        let paths = self.index.executor_paths.range::<str, _>(range.bounds());
        paths.filter_map(|(_, uid)| self.executors.get(uid))
    }

    /// Each executor's uid, id and health.
    pub fn executor_health(&self) -> impl Iterator<Item = (u64, &str, &store::Health)> {
        self.executors.values().map(|executor| (executor.uid, &*executor.registration.id, &executor.health))
    }

    /// The uid of the executor to ask for an attempt's output. One of another group may have taken over its id.
    pub fn output_source(&self, namespace: &str, job: &str, attempt: &api::Attempt) -> Option<u64> {
        let group = self.job_named(namespace, job).map(|job| job.definition.policy.group);
        let may_have_run_it =
            |it: &&Executor| Some(it.group) == group || it.attempts.contains_key(&attempt.fencing_token);
        let executor = self.executor_named(namespace, &attempt.executor).filter(may_have_run_it)?;
        executor.registration.serves_output.then_some(executor.uid)
    }
}

impl Executor {
    /// With why it is not ready.
    pub(super) fn standing(&self) -> (ExecutorState, String) {
        if self.health.unreachable {
            (
                ExecutorState::Unreachable,
                "its stream is closed or silent; it is deregistered when its lease ends".to_owned(),
            )
        } else if self.health.draining {
            (ExecutorState::Draining, "it is finishing its attempts before it leaves".to_owned())
        } else if self.drained {
            (ExecutorState::Draining, "an operator has drained it".to_owned())
        } else if !self.health.unhealthy.is_empty() {
            (ExecutorState::Unhealthy, self.health.unhealthy.clone())
        } else if self.set_aside_until != 0 {
            let until = format_utc(self.set_aside_until);
            (
                ExecutorState::SetAside,
                format!(
                    "{} attempts in a row failed, of jobs that succeed elsewhere; it is tried again at {until}",
                    self.failures
                ),
            )
        } else {
            (ExecutorState::Ready, String::new())
        }
    }

    pub(crate) fn view(&self) -> api::Executor {
        let (state, reason) = self.standing();
        let api::Register {
            id,
            namespace,
            group,
            slots,
            handlers,
            runs_commands,
            forwards,
            http_hosts,
            labels,
            capacity,
            ..
        } = self.registration.clone();
        api::Executor {
            id,
            namespace,
            group,
            state: state.into(),
            reason,
            slots,
            running: self.attempts.len() as u32,
            handlers,
            runs_commands,
            register_time: to_timestamp(self.registered),
            forwards,
            http_hosts,
            labels,
            capacity,
            reserved: Some(self.reserved.to_resources()),
        }
    }
}
