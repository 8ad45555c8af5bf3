//! How a node comes to be in a cluster, and finds out that it no longer is.
//!
//! Only the first of the sorted peers founds one, and only when every peer answers that it is empty and has the same
//! list. The first entry names each node's id, so a node that loses its disk is never mistaken for its former self.
//! Any other node asks the leader to let it in.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::{bail, ensure};
use openraft::BasicNode;
use quoron_common::client::root_cause;
use quoron_core::cluster::show_id;
use quoron_proto::peer::{IdentifyResponse, JoinRequest};
use tonic::Code;

use super::{Lane, Survey};
use crate::{node::Node, storage::random_id};

const INTERVAL: Duration = Duration::from_secs(1);
/// While this node is outside, or a member does not answer.
const SHORT_INTERVAL: Duration = Duration::from_millis(100);
/// An empty node listens for this long before it founds a cluster, in case one is looking for its former self.
const TIME_TO_BE_FOUND: Duration = Duration::from_millis(350);
const PATIENCE_TO_JOIN: Duration = Duration::from_secs(5);

enum Standing {
    Member,
    /// With what keeps it from being a member of a working cluster.
    Waiting(String),
    Removed,
}

/// Returns when an operator has removed the node.
pub async fn keep_belonging(node: Arc<Node>) -> anyhow::Result<()> {
    let mut is_first = true;
    if node.directory.cluster_id() == 0 {
        tokio::time::sleep(TIME_TO_BE_FOUND).await;
    }
    loop {
        let survey = Arc::new(node.survey(false).await);
        if is_first {
            refuse_foreign_peers(&node, &survey)?;
        }
        node.last_survey.send_replace(Arc::clone(&survey));
        let obstacle = match step(&node, &survey).await? {
            Standing::Member => String::new(),
            Standing::Waiting(obstacle) => obstacle,
            Standing::Removed => {
                if node.config.rejoin {
                    node.directory.mark_removed()?;
                }
                let how = if node.config.rejoin { "start it again" } else { "empty its data directory" };
                let news = format!("this node has been removed from its cluster; {how} to let it join anew");
                ensure!(!is_first, news);
                tracing::warn!("{news}");
                return Ok(());
            }
        };
        if node.obstacle.send_replace(obstacle.clone()) != obstacle && !obstacle.is_empty() {
            tracing::info!("not part of a working cluster: {obstacle}");
        }
        is_first = false;
        let is_calm =
            node.directory.cluster_id() != 0 && node.members().nodes().all(|(id, _)| survey.of_node(*id).is_some());
        tokio::time::sleep(if is_calm { INTERVAL } else { SHORT_INTERVAL }).await;
    }
}

/// One foreign node among them is that node's mistake, and must not keep this one from starting.
fn refuse_foreign_peers(node: &Node, survey: &Survey) -> anyhow::Result<()> {
    let (own, settings) = (node.directory.cluster_id(), node.settings.borrow());
    let members = node.members();
    let is_foreign = |address: &String| match survey.0.get(address) {
        _ if members.nodes().any(|(_, member)| member.addr == *address) => false,
        Some(Ok(answer)) => ![0, own].contains(&answer.cluster) && !settings.predecessors.contains(&answer.cluster),
        Some(Err(status)) => status.code() == Code::Unauthenticated,
        None => false,
    };
    let foreign: Vec<_> = node.config.peers.iter().map(ToString::to_string).filter(is_foreign).collect();
    if own != 0 && foreign.len() * 2 >= node.config.peers.len() {
        bail!(
            "this node belongs to the cluster {}, but --peers names nodes of another cluster, or with another secret: {}",
            show_id(own),
            foreign.join(",")
        );
    }
    Ok(())
}

async fn step(node: &Node, survey: &Survey) -> anyhow::Result<Standing> {
    let (id, own, address) = (node.directory.node_id(), node.directory.cluster_id(), node.config.advertise.to_string());
    let is_succeeded =
        |cluster| survey.answers().flat_map(|(_, it)| &it.settings).any(|it| it.predecessors.contains(cluster));
    let address_in = |answer: &IdentifyResponse| answer.members.as_ref()?.addresses.get(&id).cloned();
    let members = survey.answers().filter(|(_, answer)| {
        let has_log = answer.members.as_ref().is_some_and(|members| !members.addresses.is_empty());
        has_log && if own == 0 { !is_succeeded(&answer.cluster) } else { answer.cluster == own }
    });
    let Some((at, latest)) = members.clone().max_by_key(|(_, it)| (it.term, it.last_log_index)) else {
        return found(node, survey).await;
    };
    if let Some((other, _)) = members.clone().find(|(_, answer)| answer.cluster != latest.cluster) {
        return Ok(Standing::Waiting(format!("{at} and {other} belong to different clusters")));
    }
    if has_lost_majority(latest, survey) {
        return Ok(Standing::Waiting(format!(
            "too many nodes of the cluster {} have lost their disks; stop {at}, and run `quoron cluster recover` there",
            show_id(latest.cluster)
        )));
    }
    if address_in(latest).as_ref() == Some(&address) {
        return Ok(Standing::Member);
    }
    // A leader whose address has changed is not where its members say.
    let leads = latest.status.as_ref().is_some_and(|status| status.role() == quoron_proto::api::node::Role::Leader);
    let leader = if leads { at } else { &latest.leader };
    if leader.is_empty() {
        return Ok(Standing::Waiting(format!("{at} belongs to a cluster that has no leader just now")));
    }
    let join = async { node.peers.client(leader, Lane::Heartbeat)?.join(JoinRequest { node: id, address }).await };
    Ok(match tokio::time::timeout(PATIENCE_TO_JOIN, join).await {
        Ok(Ok(reply)) if reply.get_ref().removed => Standing::Removed,
        Ok(Ok(_)) => Standing::Member,
        Ok(Err(status)) => Standing::Waiting(format!("{leader} does not let it join: {}", root_cause(&status))),
        Err(_) => Standing::Waiting(format!("{leader} does not answer")),
    })
}

/// Whether other nodes answer in the place of so many voters that the rest can elect nobody.
fn has_lost_majority(member: &IdentifyResponse, survey: &Survey) -> bool {
    let Some(members) = &member.members else { return false };
    let is_gone = |id: &&u64| {
        let in_its_place = members.addresses.get(*id).and_then(|address| survey.0.get(address));
        survey.of_node(**id).is_none() && in_its_place.is_some_and(Result::is_ok)
    };
    members.configs.iter().any(|voters| voters.nodes.iter().filter(is_gone).count() * 2 >= voters.nodes.len())
}

async fn found(node: &Node, survey: &Survey) -> anyhow::Result<Standing> {
    match roll_call(node, survey) {
        _ if node.raft.is_initialized().await? => Ok(Standing::Waiting("its log has yet to arrive".to_owned())),
        Ok(members) if node.config.peers[0] == node.config.advertise => {
            let cluster = node.directory.join(random_id())?;
            node.raft.initialize(members).await?;
            tracing::info!(cluster = %show_id(cluster), "founded the cluster");
            Ok(Standing::Member)
        }
        Ok(_) => Ok(Standing::Waiting(format!("{} will found it", node.config.peers[0]))),
        Err(obstacle) => Ok(Standing::Waiting(obstacle)),
    }
}

fn roll_call(node: &Node, survey: &Survey) -> Result<BTreeMap<u64, BasicNode>, String> {
    let peers: Vec<String> = node.config.peers.iter().map(ToString::to_string).collect();
    let mut members = BTreeMap::new();
    for (address, answer) in survey.0.iter().filter(|(address, _)| peers.contains(address)) {
        let answer = answer.as_ref().map_err(|status| format!("waiting for {address}: {}", root_cause(status)))?;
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
