//! What only the leader does: batching commands into entries, and keeping executors' leases and streams.
//!
//! One batch is in flight at a time, and whatever arrives meanwhile goes into the next. So the planner always reads
//! a state that holds every earlier entry, and batches grow with load by themselves.

mod batcher;
mod leases;
mod session;

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use quoron_core::Outcome;
use quoron_proto::{api, store};
use tokio::sync::{Notify, mpsc, oneshot};
use tonic::Status;

use self::{
    batcher::Batcher,
    leases::{Leases, OutputRequest},
};
pub use self::{batcher::first_outcome, session::open_session};
use crate::node::Node;

/// Callers wait once this many commands do.
const QUEUED_PROPOSALS: usize = 1024;
/// Longer than a lease, so that output is not called gone while its executor is only slow.
const OUTPUT_PATIENCE: Duration = Duration::from_secs(30);

/// A handle on one spell of leadership. When that ends, its proposals fail and its streams close.
#[derive(Clone)]
pub struct Leading {
    proposals: mpsc::Sender<Proposal>,
    leases: Arc<Mutex<Leases>>,
    /// Asks for a review of the leases before the next tick.
    leases_changed: Arc<Notify>,
}

struct Proposal {
    command: store::Command,
    reply: oneshot::Sender<Outcome>,
}

/// The router repeats a call that fails so, on whichever node then leads.
pub fn lost_leadership() -> Status {
    Status::unavailable("the leader has changed or lost its quorum")
}

impl Leading {
    /// Resolves when this spell of leadership is over.
    pub async fn ended(&self) {
        self.proposals.closed().await;
    }

    /// Asks an executor for a part of an attempt's output. `None` if it does not answer.
    pub async fn read_output(&self, executor: u64, wanted: api::ReadOutput) -> Option<api::OutputChunk> {
        let requests = self.leases.lock().output_requests(executor)?;
        let (reply, chunk) = oneshot::channel();
        let asked = async {
            requests.send(OutputRequest { wanted, reply }).await.ok()?;
            chunk.await.ok()
        };
        tokio::time::timeout(OUTPUT_PATIENCE, asked).await.ok()?
    }

    /// Returns once the command is committed and applied. After an error it may yet be.
    pub async fn propose(&self, command: store::Command) -> Result<Outcome, Status> {
        let (reply, outcome) = oneshot::channel();
        self.proposals.send(Proposal { command, reply }).await.map_err(|_| lost_leadership())?;
        outcome.await.map_err(|_| lost_leadership())
    }
}

pub async fn lead_when_elected(node: Arc<Node>) -> anyhow::Result<()> {
    let mut route = node.route.subscribe();
    loop {
        let term = route.wait_for(|route| route.is_local).await?.term;
        let (proposals, queue) = mpsc::channel(QUEUED_PROPOSALS);
        let leading = Leading { proposals, leases: Arc::default(), leases_changed: Arc::default() };
        tokio::select! {
            result = Batcher::run(&node, &leading, queue) => result?,
            _ = route.wait_for(|route| !route.is_local || route.term != term) => {}
        }
        node.leading.send_replace(None);
        leading.leases.lock().close_all();
        // Raft refuses writes during a handover, and says that it leads until the handover ends.
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}
