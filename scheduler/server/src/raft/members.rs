//! The leader's side of membership. Each step follows from the replicated state, so any leader takes the next.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use openraft::{BasicNode, ChangeMembers, Precondition, async_runtime::WatchReceiver};
use quoron_common::client::root_cause;
use quoron_core::{cluster::show_id, limits};
use quoron_proto::{peer, store::command::Action};
use tonic::Status;

use super::{Membership, Survey, hand_over};
use crate::{leader::lost_leadership, node::Node};

const INTERVAL: Duration = Duration::from_millis(200);

/// The members as they were seen. A change is refused if they have changed since.
struct Seen<'a> {
    node: &'a Node,
    members: Membership,
    log_id: Option<super::LogId>,
}

impl<'a> Seen<'a> {
    fn by(node: &'a Node) -> Self {
        let stored = Arc::clone(&node.raft.server_metrics().borrow_watched().membership_config);
        Self { node, members: stored.membership().clone(), log_id: *stored.log_id() }
    }

    async fn change(&self, change: ChangeMembers<u64, BasicNode>) -> Result<(), Status> {
        let unchanged = Precondition::LastMembershipLogId { last_membership_log_id: self.log_id };
        let changed = self.node.raft.change_membership_if(change, false, [unchanged]).await;
        changed.map(drop).map_err(|_| Status::unavailable("the members are changing just now"))
    }
}

/// Takes a node in as a learner, or notes that a member has moved.
pub async fn admit(node: &Node, request: peer::JoinRequest) -> Result<peer::JoinResponse, Status> {
    let (seen, peer::JoinRequest { node: id, address }) = (Seen::by(node), request);
    if node.leading.borrow().is_none() {
        return Err(lost_leadership());
    }
    let (settings, known) = (node.settings.borrow().clone(), seen.members.get_node(&id));
    let removed = known.is_none() && settings.removed_nodes.contains(&id);
    if removed || known.is_some_and(|member| member.addr == address) {
        return Ok(peer::JoinResponse { removed });
    }
    let refuse = |cause: String| Status::failed_precondition(cause);
    let answer = node.ask(&address, false).await;
    let answer = answer.map_err(|status| refuse(format!("it cannot reach {address}: {}", root_cause(&status))))?;
    if answer.node != id || ![0, node.directory.cluster_id()].contains(&answer.cluster) {
        return Err(refuse(format!("another node answers at {address}")));
    }
    if answer.status.is_none_or(|status| status.max_cluster_version < settings.version) {
        return Err(refuse(format!("the cluster is at version {}; use a newer release", settings.version)));
    }
    let entry = BTreeMap::from([(id, BasicNode::new(&address))]);
    match known {
        Some(old)
            if id != node.directory.node_id() && node.ask(&old.addr, false).await.is_ok_and(|it| it.node == id) =>
        {
            return Err(refuse(format!("a node with the same data directory answers at {}", old.addr)));
        }
        Some(_) => seen.change(ChangeMembers::SetNodes(entry)).await?,
        None if seen.members.nodes().filter(|(_, it)| it.addr != address).count() >= limits::MEMBERS => {
            return Err(refuse(format!("a cluster has at most {} nodes", limits::MEMBERS)));
        }
        None => seen.change(ChangeMembers::AddNodes(entry)).await?,
    }
    tracing::info!(%address, id = %show_id(id), "a node has joined, or moved");
    Ok(peer::JoinResponse::default())
}

/// Refuses a removal that would leave the cluster unable to commit.
pub async fn check_removal(node: &Node, id: u64) -> Result<(), Status> {
    let left: Vec<u64> = node.members().voter_ids().filter(|voter| *voter != id).collect();
    match left.is_empty() {
        true => Err(Status::failed_precondition("it is the only voting node")),
        false if node.survey(false).await.has_majority(&left) => Ok(()),
        false => {
            Err(Status::failed_precondition("too few of the other nodes answer; remove those that are down first"))
        }
    }
}

/// The command that raises the cluster version, if every member now knows a higher one.
pub fn version_rise(node: &Node, survey: &Survey) -> Option<Action> {
    let known = |id: &u64| Some(survey.of_node(*id)?.status.as_ref()?.max_cluster_version);
    let by_all = node.members().nodes().map(|(id, _)| known(id)).min()??;
    (by_all > node.settings.borrow().version).then_some(Action::RaiseVersion(by_all))
}

pub async fn tend_members(node: Arc<Node>) -> anyhow::Result<()> {
    loop {
        let leading = node.leading().await?;
        // A learner has caught up once it holds what the log held a moment ago.
        let goal = node.raft.metrics().borrow_watched().last_log_index;
        tokio::time::sleep(INTERVAL).await;
        let tend = async {
            let rise = version_rise(&node, &node.last_survey.borrow());
            if let Some(rise) = rise {
                let _ = leading.propose(rise.into()).await?;
            }
            step(Seen::by(&node), goal).await
        };
        let result = tokio::select! {
            result = tend => result,
            () = leading.ended() => Ok(()),
        };
        if let Err(status) = result {
            tracing::debug!("a change of members must wait: {}", status.message());
        }
    }
}

async fn step(seen: Seen<'_>, goal: Option<u64>) -> Result<(), Status> {
    let Seen { node, members, .. } = &seen;
    if let [_, .., last] = &**members.get_joint_config() {
        return seen.change(ChangeMembers::ReplaceAllVoters(last.clone())).await;
    }
    let is_voter = |id: u64| members.voter_ids().any(|voter| voter == id);
    let removed = node.settings.borrow().removed_nodes.clone();
    let is_caught_up = |id: &u64| {
        let metrics = node.raft.metrics();
        let matched = metrics.borrow_watched().replication.as_ref().and_then(|progress| *progress.get(id)?);
        matched.map(|matched| matched.index) >= goal
    };
    for (&id, BasicNode { addr: address }) in members.nodes() {
        let is_removed = removed.contains(&id) && check_removal(node, id).await.is_ok();
        if is_removed && id == node.directory.node_id() {
            return hand_over(node, None).await.map(drop);
        } else if is_removed && is_voter(id) {
            return seen.change(ChangeMembers::RemoveVoters([id].into())).await;
        } else if is_voter(id) {
            continue;
        }
        let answering = node.ask(address, false).await.ok().map(|answer| answer.node);
        if is_removed || answering.is_some_and(|other| other != id) {
            return seen.change(ChangeMembers::RemoveNodes([id].into())).await;
        } else if answering.is_some() && is_caught_up(&id) {
            // It takes the place of a voter that its address used to reach.
            let others =
                members.voter_ids().filter(|voter| members.get_node(voter).is_some_and(|it| it.addr != *address));
            seen.change(ChangeMembers::ReplaceAllVoters(others.chain([id]).collect())).await?;
            tracing::info!(%address, id = %show_id(id), "a node has caught up, and now votes");
            return Ok(());
        }
    }
    Ok(())
}
