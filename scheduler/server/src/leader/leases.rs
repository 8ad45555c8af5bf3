//! Executors' heartbeats, which stay in the leader's memory. Only a change of health is replicated.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use parking_lot::Mutex;
use quoron_core::{State, pulse::Pulse};
use quoron_proto::{
    api,
    store::{self, command::Action},
};
use tokio::sync::{mpsc, oneshot, watch};

#[derive(Default)]
pub struct Leases(HashMap<u64, Lease>);

struct Lease {
    pulse: Arc<Mutex<Pulse>>,
    /// Wakes the executor's stream. Dropping it ends the stream.
    wake: watch::Sender<()>,
    /// Set while it has a stream.
    output: Option<mpsc::Sender<OutputRequest>>,
}

/// A request for a part of an attempt's output, on its way to the stream of the executor that has it.
pub struct OutputRequest {
    pub wanted: api::ReadOutput,
    pub reply: oneshot::Sender<api::OutputChunk>,
}

impl Lease {
    fn new(pulse: Pulse) -> Self {
        Self { pulse: Arc::new(Mutex::new(pulse)), wake: watch::Sender::new(()), output: None }
    }
}

impl Leases {
    /// For an executor that has just registered. Its earlier stream ends.
    pub fn renew(&mut self, registered: &store::Registered) {
        self.0.insert(registered.executor, Lease::new(Pulse::default()));
    }

    pub fn attach(
        &mut self,
        executor: u64,
        output: mpsc::Sender<OutputRequest>,
    ) -> Option<(Arc<Mutex<Pulse>>, watch::Receiver<()>)> {
        let lease = self.0.get_mut(&executor)?;
        lease.output = Some(output);
        Some((Arc::clone(&lease.pulse), lease.wake.subscribe()))
    }

    pub fn output_requests(&self, executor: u64) -> Option<mpsc::Sender<OutputRequest>> {
        self.0.get(&executor)?.output.clone()
    }

    pub fn wake(&self, executors: &BTreeSet<u64>) {
        executors.iter().filter_map(|executor| self.0.get(executor)).for_each(|lease| lease.wake.send_replace(()));
    }

    pub fn tick(&mut self) {
        self.0.values().for_each(|lease| lease.pulse.lock().silent_ticks += 1);
    }

    pub fn close_all(&mut self) {
        self.0.clear();
    }

    /// The commands that bring the replicated health into line with what the streams have heard.
    pub fn review(&mut self, state: &State) -> Vec<store::Command> {
        let mut actions = Vec::new();
        let mut earlier = std::mem::take(&mut self.0);
        self.0.reserve(earlier.len());
        for (executor, id, known) in state.executor_health() {
            let inherited = || Lease::new(Pulse { closed: known.unreachable, ..Pulse::default() });
            let lease = earlier.remove(&executor).unwrap_or_else(inherited);
            let action = lease.pulse.lock().review(executor, known);
            if matches!(action, Some(Action::Deregister(_))) {
                tracing::warn!(executor = id, "an executor's lease has ended");
            }
            actions.extend(action);
            self.0.insert(executor, lease);
        }
        actions.into_iter().map(store::Command::from).collect()
    }
}
