//! Who leads, and handing that over.

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use openraft::{ServerState, async_runtime::WatchReceiver};
use quoron_common::client::Address;
use quoron_core::clock::TOLERANCE;
use tonic::Status;

use crate::{leader::lost_leadership, node::Node, storage::DataDir};

/// Where calls must go, as far as this node knows.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Route {
    pub term: u64,
    pub leader: Option<Address>,
    pub is_local: bool,
}

/// Keeps `node.route` current. Returns only when Raft has stopped.
pub async fn follow_leadership(node: Arc<Node>) -> anyhow::Result<()> {
    let mut metrics = node.raft.server_metrics();
    loop {
        let route = {
            let metrics = metrics.borrow_watched();
            let is_local = metrics.state == ServerState::Leader;
            let leader = metrics.current_leader.filter(|leader| is_local || *leader != metrics.id);
            let leader = leader.and_then(|id| metrics.membership_config.get_node(&id)?.addr.parse().ok());
            Route { term: metrics.vote.leader_id.term, leader, is_local }
        };
        if *node.route.borrow() != route {
            if let Some(leader) = &route.leader {
                tracing::info!(term = route.term, %leader, "a leader is elected");
            }
            node.route.send_replace(route);
        }
        if metrics.changed().await.is_err() {
            let stopped = node.raft.metrics().borrow_watched().running_state.clone();
            stopped.with_context(|| DataDir::unusable(node.directory.path()))?;
            anyhow::bail!("Raft has stopped");
        }
    }
}

/// Makes `to` the leader, or else the follower that is best placed for it. Returns the new leader.
pub async fn hand_over(node: &Node, to: Option<Address>) -> Result<Address, Status> {
    let metrics = node.raft.metrics().borrow_watched().clone();
    let (progress, heartbeats) = metrics.replication.zip(metrics.heartbeat).ok_or_else(lost_leadership)?;
    let members = &metrics.membership_config;
    let target = match &to {
        Some(to) => members.voter_ids().find(|id| members.get_node(id).is_some_and(|node| node.addr == to.to_string())),
        None => {
            let removed = node.settings.borrow().removed_nodes.clone();
            let is_fit = |id: &u64| {
                !removed.contains(id) && node.clock_offset(*id).is_none_or(|offset| offset.abs() <= TOLERANCE)
            };
            let others = members.voter_ids().filter(|id| *id != metrics.id);
            others.max_by_key(|id| (is_fit(id), progress.get(id), heartbeats.get(id)))
        }
    };
    let target = target.ok_or_else(|| Status::failed_precondition("there is no such voting member to hand over to"))?;
    if target == metrics.id {
        return Ok(node.config.advertise.clone());
    }
    // A transfer stops all writes until it ends, so it must not be aimed at a node that is down.
    let address = members.get_node(&target).map(|member| &*member.addr).unwrap_or_default();
    if !node.ask(address, false).await.is_ok_and(|answer| answer.node == target) {
        return Err(Status::failed_precondition(format!("{address} does not answer")));
    }

    let mut route = node.route.subscribe();
    node.raft.trigger().transfer_leader(target).await.map_err(|_| lost_leadership())?;
    let elected = route.wait_for(|route| route.term > metrics.current_term && route.leader.is_some());
    let leader =
        tokio::time::timeout(Duration::from_secs(2), elected).await.ok().and_then(|route| route.ok()?.leader.clone());
    leader.ok_or_else(|| Status::aborted(format!("{address} was not elected in time")))
}
