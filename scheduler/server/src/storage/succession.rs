//! Restore and recovery: both make a data directory the only member of a new cluster, which empty nodes then join.
//!
//! The identity says that one is under way, so no node starts on half of it, and a recovery can be run again.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    path::Path,
    sync::Arc,
};

use anyhow::{Context, ensure};
use openraft::{
    BasicNode, RaftLogReader, RaftSnapshotBuilder, StoredMembership,
    storage::{RaftLogStorage, RaftStateMachine},
};
use quoron_common::{
    LEASE,
    time::{self, Millis},
};
use quoron_core::{Planner, State, cluster};
use quoron_proto::store::{self, Identity};

use super::{DataDir, History, LogStore, Machine, MachineSettings, Retention, backup_file, random_id, snapshot_file};
use crate::raft::{LogId, Membership, SnapshotMeta, wire::Wire};

/// It only sizes the parts of the history. The node prunes them by its own settings once it runs.
const RETENTION: Retention = Retention { age: 30 * time::DAY, bytes: 1 << 30 };

pub struct Succession {
    pub cluster: u64,
    /// What happened after this is unknown.
    pub known_until: Millis,
}

/// `data_dir` must be empty.
pub async fn restore(backup: &Path, data_dir: &Path) -> anyhow::Result<Succession> {
    let unreadable = || format!("cannot read the backup {}", backup.display());
    File::open(backup).and_then(backup_file::verify_backup).with_context(unreadable)?;
    ensure!(!DataDir::is_used(data_dir), "{} already holds a node's data; empty it first", data_dir.display());
    let directory = DataDir::open(data_dir).with_context(|| DataDir::unusable(data_dir))?;
    let began = directory.begin_succession(time::now())?;

    let (header, mut frames) = backup_file::open(File::open(backup)?)?;
    let (state, history) = (snapshot_file::read_state(&mut frames)?, History::open(&directory, RETENTION)?);
    while let Some(part) = frames.read()? {
        history.store_copy(part).await?;
    }
    frames.finish().with_context(unreadable)?;
    let cluster = succeed(&directory, &history, state, header.cluster, began).await?;
    Ok(Succession { cluster, known_until: header.time })
}

/// Takes all that the node's log holds as committed, because any of it may have been acknowledged.
pub async fn recover(data_dir: &Path) -> anyhow::Result<Succession> {
    let is_empty = || format!("{} holds no data of a cluster", data_dir.display());
    ensure!(DataDir::is_used(data_dir), is_empty());
    let directory = Arc::new(DataDir::open(data_dir).with_context(|| DataDir::unusable(data_dir))?);
    ensure!(directory.cluster_id() != 0, is_empty());
    let settings = MachineSettings { snapshot_after_bytes: u64::MAX, max_cluster_version: cluster::VERSION };
    let (mut log, history, mut machine) = super::open(&directory, RETENTION, settings)?;
    replay(&mut log, &mut machine).await?;
    drop(log);
    ensure!(machine.applied_state().await?.0.is_some(), is_empty());
    if !directory.is_in_succession() {
        // It may have copied a leader's history, and not yet have had the snapshot that goes with it.
        let copied = history.last_position().await?;
        machine.state.write().await.skip_history_to(copied);
    }
    machine.get_snapshot_builder().await.build_snapshot().await?;

    let began = directory.begin_succession(time::now())?;
    LogStore::remove(&directory)?;
    let state = std::mem::take(&mut *machine.state.write().await);
    let known_until = state.now();
    Ok(Succession { cluster: succeed(&directory, &history, state, directory.cluster_id(), began).await?, known_until })
}

async fn replay(log: &mut LogStore, machine: &mut Machine) -> anyhow::Result<()> {
    loop {
        let (applied, _) = machine.applied_state().await?;
        let entries = log.limited_get_log_entries(applied.map_or(0, |id| id.index + 1), u64::MAX).await?;
        let purged = log.get_log_state().await?.last_purged_log_id;
        ensure!(purged <= applied, "its snapshot is missing, and its log does not reach back to the start");
        // A snapshot from the leader may have overtaken what the log held.
        if entries.first().is_none_or(|entry| Some(entry.log_id) < applied) {
            return Ok(());
        }
        machine.apply(futures::stream::iter(entries.into_iter().map(|entry| Ok((entry, None))))).await?;
    }
}

/// Returns the new cluster's id.
async fn succeed(
    directory: &DataDir,
    history: &History,
    mut state: State,
    predecessor: u64,
    now: Millis,
) -> anyhow::Result<u64> {
    super::machine::check_version(&state, cluster::VERSION)?;
    let effects = state.apply(Planner::default().plan_succession(&state, now, predecessor));
    history.reserve().await?.archive(effects.archived, state.archived(), state.now());
    history.sync().await?;

    // The node fills its address in when it starts.
    let (node, cluster) = (random_id(), random_id());
    let members = Membership::new(vec![BTreeSet::from([node])], BTreeMap::from([(node, BasicNode::default())]))?;
    let last_log_id = Some(LogId::from_wire(store::LogId { term: 0, leader: node, index: 1 })?);
    let meta = SnapshotMeta { last_log_id, last_membership: StoredMembership::new(last_log_id, members) };
    directory.replace(snapshot_file::NAME, |file| snapshot_file::write(file, &meta, &state.snapshot()))?;
    LogStore::open(directory)?;
    if state.has_exclusive_jobs() {
        // The last leases of the cluster that is gone must have run out.
        tokio::time::sleep(time::until(now + LEASE)).await;
    }
    directory.set_identity(Identity { node, cluster, ..Identity::default() })?;
    Ok(cluster)
}
