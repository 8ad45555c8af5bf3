//! The cluster's status, as one node can find it out without a leader.

use quoron_common::{client::root_cause, time};
use quoron_core::{clock::TOLERANCE, cluster::show_id};
use quoron_proto::api::{self, node::Role};

use crate::{node::Node, raft::Survey};

/// With less than this left on its disk, a node is warned of.
const LOW_DISK_BYTES: u64 = 512 << 20;

pub async fn cluster_status(node: &Node) -> api::ClusterStatus {
    let (survey, members) = (node.survey(true).await, node.members());
    let mut known: Vec<_> = members.nodes().map(|(id, member)| (member.addr.clone(), *id)).collect();
    if known.is_empty() {
        known.extend(node.config.peers.iter().map(|address| (address.to_string(), 0)));
    }
    known.sort();
    let mut nodes: Vec<_> = known.into_iter().map(|(address, id)| account_of(node, &survey, address, id)).collect();
    let term = nodes.iter().map(|(term, _)| *term).max().unwrap_or(0);
    let furthest = nodes.iter().map(|(_, it)| it.applied_index).max().unwrap_or(0);

    let mut warnings = Vec::from_iter(node.clock_warning().await);
    warnings.extend(Some(node.obstacle.borrow().clone()).filter(|obstacle| !obstacle.is_empty()));
    for (_, it) in nodes.iter_mut().filter(|(_, it)| it.role() != Role::Unreachable) {
        it.lag = furthest - it.applied_index;
        if time::from_duration(it.clock_offset).abs() > TOLERANCE {
            warnings.push(format!("the clock of {} differs from the majority's, so it does not lead", it.address));
        }
        if it.disk_free_bytes < LOW_DISK_BYTES {
            warnings.push(format!("the disk of {} is nearly full; the node stops when it is", it.address));
        }
    }
    let leader = survey.leader_of(node.directory.cluster_id()).and_then(|leader| leader.status.as_ref());
    let cluster_version = node.settings.borrow().version;
    api::ClusterStatus {
        leader: leader.map(|it| it.address.clone()).unwrap_or_default(),
        nodes: nodes.into_iter().map(|(_, it)| it).collect(),
        cluster_id: show_id(node.directory.cluster_id()),
        term,
        paused: node.state.read().await.is_cluster_paused(),
        cluster_version,
        warnings,
    }
}

/// A member's term and its own account of itself. `id` is zero while the asking node is in no cluster.
fn account_of(node: &Node, survey: &Survey, address: String, id: u64) -> (u64, api::Node) {
    let error = match (survey.of_node(id), survey.0.get(&address)) {
        (None, Some(Ok(other))) if id != 0 => format!("another node, {}, answers there", show_id(other.node)),
        (Some(answer), _) | (None, Some(Ok(answer))) => {
            let clock_offset = node.clock_offset(answer.node).map(|offset| prost_types::Duration {
                seconds: offset / time::SECOND,
                nanos: (offset % time::SECOND * 1_000_000) as i32,
            });
            return (answer.term, api::Node { clock_offset, ..answer.status.clone().unwrap_or_default() });
        }
        (None, Some(Err(status))) => root_cause(status),
        (None, None) => "it has only just joined".to_owned(),
    };
    (0, api::Node { id: show_id(id), address, role: Role::Unreachable.into(), error, ..Default::default() })
}
