//! What the parts of a node share.

use std::sync::Arc;

use anyhow::Context;
use openraft::ReadPolicy;
use quoron_core::State;
use tokio::sync::{Notify, RwLock, RwLockReadGuard, broadcast, watch};
use tonic::Status;

use crate::{
    Config,
    leader::{Leading, lost_leadership},
    raft::{self, Peers, Raft, Route},
    storage::{DataDir, History, LogStore, Machine, Retention},
};

pub struct Node {
    pub config: Config,
    pub directory: Arc<DataDir>,
    pub raft: Raft,
    /// An async lock: a reader that waits for apply must not hold up a thread that Raft's heartbeats need.
    pub state: Arc<RwLock<State>>,
    pub history: History,
    pub peers: Peers,
    pub route: watch::Sender<Route>,
    /// Set while this node leads, from the moment that it has applied its whole log.
    pub leading: watch::Sender<Option<Leading>>,
    pub snapshot_wanted: Arc<Notify>,
    /// For each entry, the serials of the instances that it changed.
    pub changes: broadcast::Sender<Arc<[u64]>>,
}

impl Node {
    pub async fn open(config: Config) -> anyhow::Result<Arc<Self>> {
        let in_directory = || format!("cannot use the data directory {}", config.data_dir.display());
        let directory = Arc::new(DataDir::open(&config.data_dir).with_context(in_directory)?);
        let log = LogStore::open(&directory).context("cannot open the Raft log").with_context(in_directory)?;
        let retention = Retention { age: config.history_age, bytes: config.history_bytes };
        let history =
            History::open(&directory, retention).context("cannot open the history").with_context(in_directory)?;
        let machine = Machine::open(Arc::clone(&directory), history.clone(), config.snapshot_after_bytes)
            .context("cannot read the snapshot")
            .with_context(in_directory)?;
        let (state, snapshot_wanted) = (Arc::clone(&machine.state), Arc::clone(&machine.snapshot_wanted));
        let changes = machine.changes.clone();
        let peers = Peers::new(&config, Arc::clone(&directory));
        let raft = Raft::new(directory.node_id(), raft::settings(&config)?, peers.clone(), log, machine)
            .await
            .with_context(in_directory)?;
        let (route, leading) = Default::default();
        Ok(Arc::new(Self { config, directory, raft, state, history, peers, route, leading, snapshot_wanted, changes }))
    }

    /// Waits until this node leads. The router gives the call up if another node is elected instead.
    pub async fn leading(&self) -> Result<Leading, Status> {
        let leading = self.leading.subscribe().wait_for(Option::is_some).await.map(|leading| leading.clone());
        leading.ok().flatten().ok_or_else(lost_leadership)
    }

    /// The state, with every write that was acknowledged before the call.
    pub async fn read(&self) -> Result<RwLockReadGuard<'_, State>, Status> {
        self.raft.ensure_linearizable(ReadPolicy::ReadIndex).await.map_err(|_| lost_leadership())?;
        Ok(self.state.read().await)
    }
}
