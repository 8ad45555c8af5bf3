//! What the parts of a node share.

use std::{collections::BTreeSet, sync::Arc};

use anyhow::{Context, anyhow};
use openraft::ReadPolicy;
use parking_lot::Mutex;
use quoron_core::{State, access::Tokens};
use quoron_proto::store;
use tokio::sync::{RwLock, RwLockReadGuard, broadcast, watch};
use tonic::Status;

use crate::{
    Config,
    clock::Clock,
    leader::{Leading, lost_leadership},
    metrics::Metrics,
    raft::{self, Peers, Raft, Route, Survey},
    storage::{self, DataDir, History, MachineSettings, Retention, SnapshotWanted},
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
    pub snapshot_wanted: Arc<SnapshotWanted>,
    /// For each entry, the serials of the instances that it changed.
    pub changes: broadcast::Sender<Arc<[u64]>>,
    pub tokens: watch::Receiver<Arc<Tokens>>,
    pub settings: watch::Receiver<store::Cluster>,
    pub clock: Clock,
    pub metrics: Arc<Metrics>,
    pub last_survey: watch::Sender<Arc<Survey>>,
    /// The addresses of the members of any cluster that have asked for this node, for as long as they answer.
    pub callers: Mutex<BTreeSet<String>>,
    /// What keeps it from being a member of a working cluster. Empty if nothing does.
    pub obstacle: watch::Sender<String>,
}

impl Node {
    pub async fn open(config: Config) -> anyhow::Result<Arc<Self>> {
        let unusable = || DataDir::unusable(&config.data_dir);
        let directory = Arc::new(DataDir::open(&config.data_dir).with_context(unusable)?);
        if config.rejoin && directory.is_removed() {
            tracing::warn!("this node had been removed from its cluster, so it starts empty");
            directory.start_afresh().with_context(unusable)?;
        }
        if directory.is_in_succession() {
            return Err(anyhow!("a restore or a recovery of it was cut short; do that again").context(unusable()));
        }
        let retention = Retention { age: config.history_age, bytes: config.history_bytes };
        let Config { snapshot_after_bytes, max_cluster_version, .. } = config;
        let (log, history, mut machine) =
            storage::open(&directory, retention, MachineSettings { snapshot_after_bytes, max_cluster_version })?;
        let metrics = Arc::<Metrics>::default();
        machine.metrics = Some(Arc::clone(&metrics));
        let log = log.timed_by(metrics.sync_seconds.clone());
        let peers = Peers::new(&config, Arc::clone(&directory))?;
        let node = Arc::new(Self {
            state: Arc::clone(&machine.state),
            snapshot_wanted: Arc::clone(&machine.snapshot_wanted),
            changes: machine.changes.clone(),
            tokens: machine.tokens.subscribe(),
            settings: machine.cluster.subscribe(),
            raft: Raft::new(directory.node_id(), raft::settings(&config)?, peers.clone(), log, machine)
                .await
                .with_context(unusable)?,
            config,
            directory,
            history,
            peers,
            route: watch::Sender::default(),
            leading: watch::Sender::default(),
            clock: Clock::default(),
            metrics,
            last_survey: watch::Sender::default(),
            callers: Mutex::default(),
            obstacle: watch::Sender::default(),
        });
        // Raft's metrics start out empty, which would pass for an empty disk.
        let members = node.raft.with_raft_state(|state| *state.membership_state.effective().log_id()).await?;
        node.raft.wait(None).metrics(|metrics| *metrics.membership_config.log_id() >= members, "members").await?;
        Ok(node)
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
