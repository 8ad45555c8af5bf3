//! Consensus: openraft's settings, its transport, and who leads.

mod belonging;
mod leadership;
pub mod members;
mod network;
mod service;
mod survey;
pub mod wire;

use std::{fmt, sync::Arc, time::Duration};

use bytes::Bytes;
use openraft::SnapshotPolicy;

pub use self::{
    belonging::keep_belonging,
    leadership::{Route, follow_leadership, hand_over},
    network::{Lane, Peers, peer_token},
    service::PeerHandler,
    survey::Survey,
};
use crate::{Config, node::Node, storage::Machine};

openraft::declare_raft_types!(pub Types: D = EncodedBatch, R = quoron_core::Effects);

pub type Raft = openraft::Raft<Types, Machine>;
pub type Entry = openraft::alias::EntryOf<Types>;
pub type Payload = <Types as openraft::RaftTypeConfig>::Payload;
pub type LogId = openraft::alias::LogIdOf<Types>;
pub type Vote = openraft::alias::VoteOf<Types>;
pub type Membership = <Types as openraft::RaftTypeConfig>::Membership;
pub type SnapshotMeta = openraft::alias::SnapshotMetaOf<Types>;
pub type Snapshot = openraft::alias::SnapshotOf<Types, std::fs::File>;

/// A batch is encoded once, and the log and the network then pass the same bytes along.
#[derive(Clone)]
pub struct EncodedBatch(pub Bytes);

impl fmt::Display for EncodedBatch {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "a batch of {} bytes", self.0.len())
    }
}

impl fmt::Debug for EncodedBatch {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

pub fn settings(config: &Config) -> anyhow::Result<Arc<openraft::Config>> {
    let settings = openraft::Config {
        heartbeat_interval: 60,
        // A follower campaigns between max+min and 2*max after it last heard from the leader: 420 to 520 ms.
        election_timeout_min: 160,
        election_timeout_max: 260,
        heartbeat_min_interval: Some(40),
        enable_pre_vote: Some(true),
        // A former leader that restarts would otherwise campaign at once, against its successor.
        enable_leader_restore: Some(false),
        // A follower whose disk has cut its log short gets the entries again, instead of never catching up.
        allow_log_reversion: Some(true),
        broadcast_submitted_on_append: Some(true),
        // The policy counts entries, which differ in size ten-thousandfold. `take_snapshots` counts bytes.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: config.kept_entries,
        // It includes copying the history. Keepalive pings find a dead peer long before.
        install_snapshot_timeout: 3_600_000,
        backoff: Some("25ms 50ms 100ms ...200ms".to_owned()),
        ..Default::default()
    };
    Ok(Arc::new(settings.validate()?))
}

const END_OF_EDITS: Duration = Duration::from_secs(1);

pub async fn take_snapshots(node: Arc<Node>) -> anyhow::Result<()> {
    let wanted = &node.snapshot_wanted;
    loop {
        let edits_are_over = async {
            wanted.after_these_edits.notified().await;
            while tokio::time::timeout(END_OF_EDITS, wanted.after_these_edits.notified()).await.is_ok() {}
        };
        tokio::select! {
            () = wanted.now.notified() => {}
            () = edits_are_over => {}
        }
        node.raft.trigger().snapshot().await?;
    }
}
