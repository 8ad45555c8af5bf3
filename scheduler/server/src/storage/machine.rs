//! The core's state machine, as openraft drives it. It lives in memory; the snapshot and the log rebuild it.

use std::{
    fs::File,
    io::{self, Seek},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use futures::{Stream, TryStreamExt};
use openraft::{
    EntryPayload, RaftSnapshotBuilder, StoredMembership,
    alias::StoredMembershipOf,
    storage::{EntryResponder, RaftStateMachine},
};
use parking_lot::Mutex;
use prost::Message;
use quoron_core::{Effects, State, access::Tokens};
use quoron_proto::store::{self, command::Action};
use tokio::{
    sync::{Notify, RwLock, broadcast, watch},
    task::spawn_blocking,
};

use super::{DataDir, History, frames::FrameReader, snapshot_file};
use crate::{
    metrics::Metrics,
    raft::{EncodedBatch, LogId, Snapshot, SnapshotMeta, Types},
};

/// What an entry costs to keep and to replay, beyond its bytes.
const ENTRY_OVERHEAD_BYTES: u64 = 200;

#[derive(Clone, Copy)]
pub struct MachineSettings {
    pub snapshot_after_bytes: u64,
    pub max_cluster_version: u32,
}

#[derive(Default)]
pub struct SnapshotWanted {
    pub now: Notify,
    /// Definitions take long to replay, but a snapshot in the midst of a large `apply` would soon be outdated.
    pub after_these_edits: Notify,
}

pub struct Machine {
    pub state: Arc<RwLock<State>>,
    pub snapshot_wanted: Arc<SnapshotWanted>,
    pub changes: broadcast::Sender<Arc<[u64]>>,
    /// These two follow `state`, for calls that must not wait for its lock.
    pub tokens: watch::Sender<Arc<Tokens>>,
    pub cluster: watch::Sender<store::Cluster>,
    pub metrics: Option<Arc<Metrics>>,
    /// How far `state` has come.
    applied: SnapshotMeta,
    history: History,
    saved: Arc<SavedSnapshot>,
    bytes_since_snapshot: u64,
    edit_bytes_since_snapshot: u64,
    settings: MachineSettings,
}

/// The one snapshot on disk.
struct SavedSnapshot {
    directory: Arc<DataDir>,
    /// Held while the file is replaced: a snapshot may be built here while a later one arrives from the leader.
    writing: Mutex<()>,
    current: Mutex<Option<SnapshotMeta>>,
    bytes: AtomicU64,
}

impl SavedSnapshot {
    fn replace(&self, meta: &SnapshotMeta, write: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
        let _turn = self.writing.lock();
        if self.current.lock().as_ref().is_none_or(|current| current.last_log_id <= meta.last_log_id) {
            self.directory.replace(snapshot_file::NAME, |file| {
                write(file)?;
                self.bytes.store(file.stream_position()?, Ordering::Relaxed);
                Ok(())
            })?;
            *self.current.lock() = Some(meta.clone());
        }
        Ok(())
    }

    /// The header comes from the open file, so the two match even if it is replaced meanwhile.
    fn open(&self) -> io::Result<Option<Snapshot>> {
        let mut file = match File::open(self.directory.path().join(snapshot_file::NAME)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            file => file?,
        };
        let meta = snapshot_file::meta_of(snapshot_file::read_header(&mut FrameReader::new(&file))?)?;
        file.rewind()?;
        Ok(Some(Snapshot { meta, snapshot: file }))
    }
}

/// What follows the rise of the cluster version, a node that does not know it would apply wrongly.
pub fn check_version(state: &State, known: u32) -> io::Result<()> {
    match state.cluster().version {
        version if version <= known => Ok(()),
        version => Err(io::Error::other(format!(
            "the cluster is at version {version}, and this node works with up to {known}; use a newer release"
        ))),
    }
}

impl Machine {
    pub fn open(directory: Arc<DataDir>, history: History, settings: MachineSettings) -> io::Result<Self> {
        let saved = SavedSnapshot { directory, writing: Mutex::default(), current: Mutex::default(), bytes: 0.into() };
        let (mut state, mut applied) = (State::default(), SnapshotMeta::default());
        if let Some(Snapshot { meta, snapshot: file }) = saved.open()? {
            saved.bytes.store(file.metadata()?.len(), Ordering::Relaxed);
            *saved.current.lock() = Some(meta.clone());
            (state, applied) = (snapshot_file::read(&file)?, meta);
        }
        check_version(&state, settings.max_cluster_version)?;
        Ok(Self {
            tokens: watch::Sender::new(Arc::clone(state.tokens())),
            cluster: watch::Sender::new(state.cluster().clone()),
            state: Arc::new(RwLock::new(state)),
            snapshot_wanted: Arc::default(),
            changes: broadcast::Sender::new(64),
            metrics: None,
            applied,
            history,
            saved: Arc::new(saved),
            bytes_since_snapshot: 0,
            edit_bytes_since_snapshot: 0,
            settings,
        })
    }

    /// After each change of the state.
    fn review(&self, state: &State) -> io::Result<()> {
        if !Arc::ptr_eq(&self.tokens.borrow(), state.tokens()) {
            self.tokens.send_replace(Arc::clone(state.tokens()));
        }
        if *self.cluster.borrow() != *state.cluster() {
            self.cluster.send_replace(state.cluster().clone());
        }
        check_version(state, self.settings.max_cluster_version)
    }

    /// `is_own` if this node has proposed it.
    async fn apply_batch(&mut self, batch: EncodedBatch, is_own: bool) -> io::Result<Effects> {
        self.bytes_since_snapshot += batch.0.len() as u64 + ENTRY_OVERHEAD_BYTES;
        // A large state is written less often, so that snapshots never cost more than the log that they replace.
        if self.bytes_since_snapshot >= self.settings.snapshot_after_bytes.max(self.saved.bytes.load(Ordering::Relaxed))
        {
            self.bytes_since_snapshot = 0;
            self.snapshot_wanted.now.notify_one();
        }
        let batch = store::Batch::decode(batch.0)?;
        for edit in batch.commands.iter().filter(|command| matches!(command.action, Some(Action::PutJobs(_)))) {
            self.edit_bytes_since_snapshot += edit.encoded_len() as u64;
            if self.edit_bytes_since_snapshot >= self.settings.snapshot_after_bytes {
                self.snapshot_wanted.after_these_edits.notify_one();
            }
        }
        // Reserved first and filled under the lock: a reader that misses an instance in the state then finds it in
        // the history, and no reader waits for the lock while the history is slow.
        let slot = self.history.reserve().await?;
        let mut state = self.state.write().await;
        let mut effects = state.apply(batch);
        self.metrics.iter().filter(|_| is_own).for_each(|metrics| metrics.count(&effects));
        slot.archive(std::mem::take(&mut effects.archived), state.archived(), state.now());
        self.review(&state)?;
        drop(state);
        if self.changes.receiver_count() > 0 && !effects.changed.is_empty() {
            let _ = self.changes.send(effects.changed.as_slice().into());
        }
        self.history.store_receipts(std::mem::take(&mut effects.receipts))?;
        Ok(effects)
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = File;
    type SnapshotBuilder = SnapshotBuilder;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembershipOf<Types>)> {
        Ok((self.applied.last_log_id, self.applied.last_membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        let mut is_first = true;
        while let Some((entry, responder)) = entries.try_next().await? {
            // A long catch-up must leave this thread to heartbeats now and then.
            if !std::mem::take(&mut is_first) {
                tokio::task::yield_now().await;
            }
            let mut effects = Effects::default();
            match entry.payload {
                EntryPayload::Blank => {}
                EntryPayload::Normal(batch) => effects = self.apply_batch(batch, responder.is_some()).await?,
                EntryPayload::Membership(members) => {
                    self.applied.last_membership = StoredMembership::new(Some(entry.log_id), members);
                }
            }
            self.applied.last_log_id = Some(entry.log_id);
            if let Some(responder) = responder {
                responder.send(effects);
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> SnapshotBuilder {
        (self.bytes_since_snapshot, self.edit_bytes_since_snapshot) = (0, 0);
        SnapshotBuilder {
            snapshot: Arc::new(self.state.read().await.snapshot()),
            meta: self.applied.clone(),
            history: self.history.clone(),
            saved: Arc::clone(&self.saved),
        }
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMeta, mut file: File) -> io::Result<()> {
        self.history.sync().await?;
        let (saved, applied) = (Arc::clone(&self.saved), meta.clone());
        let restored = spawn_blocking(move || {
            let state = snapshot_file::read(&file)?;
            file.rewind()?;
            saved.replace(&applied, |copy| io::copy(&mut file, copy).map(drop))?;
            io::Result::Ok(state)
        });
        let restored = restored.await??;
        self.review(&restored)?;
        let replaced = std::mem::replace(&mut *self.state.write().await, restored);
        spawn_blocking(|| drop(replaced));
        (self.applied, self.bytes_since_snapshot) = (meta.clone(), 0);
        tracing::info!(index = meta.last_log_id.map(|id| id.index), "installed a snapshot from the leader");
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        self.saved.open()
    }
}

pub struct SnapshotBuilder {
    snapshot: Arc<quoron_core::Snapshot>,
    meta: SnapshotMeta,
    history: History,
    saved: Arc<SavedSnapshot>,
}

impl RaftSnapshotBuilder<Types> for SnapshotBuilder {
    type SnapshotData = File;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        // The snapshot lets the log be purged, after which nothing could replay what the history has not synced.
        self.history.sync().await?;
        let (snapshot, meta, saved) = (Arc::clone(&self.snapshot), self.meta.clone(), Arc::clone(&self.saved));
        spawn_blocking(move || saved.replace(&meta, |file| snapshot_file::write(file, &meta, &snapshot))).await??;
        self.saved.open()?.ok_or_else(|| io::Error::other("the snapshot file has vanished"))
    }
}
