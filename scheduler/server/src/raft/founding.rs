//! How empty nodes become one cluster, and never two.
//!
//! Only the first of the sorted peers founds, and only when every peer answers that it is empty and has the same
//! list. The first entry names each node's id, so a node that loses its disk is never mistaken for its former self.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use openraft::BasicNode;
use quoron_common::client::root_cause;

use super::show_id;
use crate::{node::Node, storage::random_id};

pub async fn found_cluster(node: Arc<Node>) -> anyhow::Result<()> {
    let is_founder = node.config.peers.first() == Some(&node.config.advertise);
    let mut last_obstacle = String::new();
    while !node.raft.is_initialized().await? {
        let obstacle = match roll_call(&node).await {
            Ok(members) if is_founder => {
                let cluster = node.directory.join(random_id())?;
                node.raft.initialize(members).await?;
                tracing::info!(cluster = %show_id(cluster), "founded the cluster");
                break;
            }
            Ok(_) => format!("{} will found it", node.config.peers[0]),
            Err(obstacle) => obstacle,
        };
        if obstacle != last_obstacle && node.directory.cluster_id() == 0 {
            tracing::info!("not yet part of a cluster: {obstacle}");
            last_obstacle = obstacle;
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    Ok(())
}

async fn roll_call(node: &Node) -> Result<BTreeMap<u64, BasicNode>, String> {
    let peers: Vec<String> = node.config.peers.iter().map(ToString::to_string).collect();
    let mut members = BTreeMap::new();
    for address in &peers {
        let answer = node
            .peers
            .identify(address)
            .await
            .map_err(|status| format!("waiting for {address}: {}", root_cause(&status)))?;
        if answer.peers != peers {
            return Err(format!("{address} has other --peers: {}", answer.peers.join(",")));
        }
        // The founder itself may have been stopped between choosing the cluster's id and writing the first entry.
        if answer.cluster != 0 && answer.node != node.directory.node_id() {
            return Err(format!("{address} already belongs to the cluster {}", show_id(answer.cluster)));
        }
        if let Some(twin) = members.insert(answer.node, BasicNode::new(address)) {
            return Err(format!("{address} and {} are the same node", twin.addr));
        }
    }
    Ok(members)
}
