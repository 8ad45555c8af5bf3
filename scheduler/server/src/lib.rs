//! A Quoron node: Raft, storage, the leader loop and the gRPC services, on one port.

mod api;
mod clock;
mod config;
mod leader;
mod metrics;
mod node;
mod notify;
mod raft;
mod storage;

use std::sync::Arc;

use anyhow::anyhow;
pub use config::Config;
use node::Node;
use quoron_core::cluster::show_id;
pub use storage::{
    backup_file::verify_backup,
    succession::{Succession, recover, restore},
};

/// Runs a node until `stop` resolves, it is removed from its cluster, or its storage fails.
pub async fn run(config: Config, stop: impl Future<Output = ()>) -> anyhow::Result<()> {
    let config = config.checked()?;
    quoron_common::process::allow_many_connections();
    let listener = api::Listener::bind(&config).await?;
    let node = Node::open(config).await?;
    tracing::info!(address = %node.config.advertise, id = %show_id(node.directory.node_id()), "node started");

    let mut duties = tokio::task::JoinSet::new();
    duties.spawn(api::serve(Arc::clone(&node), listener));
    duties.spawn(raft::follow_leadership(Arc::clone(&node)));
    duties.spawn(raft::take_snapshots(Arc::clone(&node)));
    duties.spawn(raft::members::tend_members(Arc::clone(&node)));
    duties.spawn(leader::lead_when_elected(Arc::clone(&node)));
    duties.spawn(clock::keep_time(Arc::clone(&node)));
    duties.spawn(notify::keep_notifying(Arc::clone(&node)));
    let mut stop = std::pin::pin!(stop);
    let failure = async {
        while let Some(duty) = duties.join_next().await {
            duty??;
        }
        anyhow::Ok(())
    };
    let leave = async {
        stop.as_mut().await;
        if node.route.borrow().is_local && node.raft.voter_ids().count() > 1 {
            match raft::hand_over(&node, None).await {
                Ok(leader) => tracing::info!(%leader, "handed leadership over"),
                Err(status) => tracing::warn!("stopping without a handover: {}", status.message()),
            }
        }
    };
    // Every store recovers from a crash, so stopping needs no step beyond the handover.
    tokio::select! {
        biased;
        cause = node.directory.faults.first() => Err(anyhow!(cause).context(storage::DataDir::unusable(node.directory.path()))),
        result = failure => result,
        result = raft::keep_belonging(Arc::clone(&node)) => result,
        () = leave => return Ok(()),
    }?;
    // Whatever supervises it would start it again at once, and so undo the removal.
    if node.config.rejoin {
        duties.shutdown().await;
        stop.await;
    }
    Ok(())
}
