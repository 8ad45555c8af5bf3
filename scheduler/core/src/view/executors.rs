//! Executors, for users and for the leader's leases.

use quoron_common::time::to_timestamp;
use quoron_proto::{
    api::{self, executor::State as ExecutorState},
    store,
};

use super::PathRange;
use crate::{State, model::Executor};

impl State {
    /// In order of id, from the one after `after`.
    pub fn list_executors(&self, namespace: &str, after: &str) -> impl Iterator<Item = api::Executor> {
        let range = PathRange::new(namespace, "", after);
        let paths = self.index.executor_paths.range::<str, _>(range.bounds());
        paths.take_while(move |(path, _)| range.contains(path)).filter_map(|(_, uid)| self.executors.get(uid)).map(view)
    }

    /// Each executor's uid, id and health.
    pub fn executor_health(&self) -> impl Iterator<Item = (u64, &str, &store::Health)> {
        self.executors.values().map(|executor| (executor.uid, &*executor.registration.id, &executor.health))
    }
}

fn view(executor: &Executor) -> api::Executor {
    let (state, reason) = if executor.health.unreachable {
        (ExecutorState::Unreachable, "its stream is closed or silent; it is deregistered when its lease ends")
    } else if executor.health.draining {
        (ExecutorState::Draining, "it is finishing its attempts before it leaves")
    } else {
        (ExecutorState::Ready, "")
    };
    let registration = &executor.registration;
    api::Executor {
        id: registration.id.clone(),
        namespace: registration.namespace.clone(),
        group: registration.group.clone(),
        state: state.into(),
        reason: reason.to_owned(),
        slots: registration.slots,
        running: executor.attempts.len() as u32,
        handlers: registration.handlers.clone(),
        runs_commands: registration.runs_commands,
        register_time: to_timestamp(executor.registered),
    }
}
