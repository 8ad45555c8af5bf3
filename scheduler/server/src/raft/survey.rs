//! Nodes asking each other who and how they are. Joining, the clock guards and the cluster's status all go by it.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::join_all;
use openraft::{ServerState, async_runtime::WatchReceiver};
use quoron_common::time;
use quoron_core::{cluster::show_id, limits};
use quoron_proto::{
    api::{self, node::Role},
    peer::IdentifyResponse,
};
use tonic::Status;

use super::{LogId, Membership, wire::Wire};
use crate::node::Node;

/// What answered at each address.
#[derive(Default)]
pub struct Survey(pub BTreeMap<String, Result<IdentifyResponse, Status>>);

impl Survey {
    pub fn answers(&self) -> impl Iterator<Item = (&String, &IdentifyResponse)> + Clone {
        self.0.iter().filter_map(|(address, answer)| Some((address, answer.as_ref().ok()?)))
    }

    pub fn of_node(&self, id: u64) -> Option<&IdentifyResponse> {
        self.answers().map(|(_, answer)| answer).find(|answer| answer.node == id)
    }

    /// One that is cut off still says that it leads, so a majority of its voters must have answered too.
    pub fn leader_of(&self, cluster: u64) -> Option<&IdentifyResponse> {
        let members = self.answers().map(|(_, answer)| answer).filter(|answer| answer.cluster == cluster);
        let term = members.clone().map(|answer| answer.term).max()?;
        members.into_iter().find(|answer| {
            let has_quorum =
                answer.members.iter().flat_map(|it| &it.configs).all(|voters| self.has_majority(&voters.nodes));
            answer.term == term && has_quorum && answer.status.as_ref().is_some_and(|it| it.role() == Role::Leader)
        })
    }

    /// Whether more than half of these nodes have answered.
    pub fn has_majority(&self, voters: &[u64]) -> bool {
        voters.iter().filter(|id| self.of_node(**id).is_some()).count() * 2 > voters.len()
    }
}

impl Node {
    pub fn members(&self) -> Membership {
        self.raft.server_metrics().borrow_watched().membership_config.membership().clone()
    }

    /// Whether this node leads with a quorum, or else has just heard from one that says it leads.
    pub fn has_leader(&self) -> bool {
        if self.route.borrow().is_local {
            return self.leading.borrow().is_some();
        }
        self.last_survey.borrow().leader_of(self.directory.cluster_id()).is_some()
    }

    pub fn note_caller(&self, address: &str) {
        let mut callers = self.callers.lock();
        if !address.is_empty() && callers.len() < limits::MEMBERS {
            callers.insert(address.to_owned());
        }
    }

    /// Asks every member, every node of `--peers`, and every caller.
    pub async fn survey(&self, with_disk: bool) -> Survey {
        let members = self.members();
        let others = members.nodes().filter(|(id, _)| **id != self.directory.node_id());
        let mut addresses: BTreeSet<String> = others
            .map(|(_, member)| member.addr.clone())
            .chain(self.config.peers.iter().map(ToString::to_string))
            .collect();
        addresses.extend(self.callers.lock().iter().cloned());
        let answers = join_all(addresses.iter().map(|address| self.ask(address, with_disk))).await;
        let survey = Survey(addresses.into_iter().zip(answers).collect());
        self.clock.forget_all_but(|id| members.get_node(&id).is_some() || survey.of_node(id).is_some());
        self.callers.lock().retain(|address| {
            survey.0.get(address).is_none_or(|answer| answer.as_ref().is_ok_and(|it| it.cluster != 0))
        });
        let has_moved = |(address, answer): &(&String, &IdentifyResponse)| {
            let recorded =
                members.get_node(&answer.node).map(|member| &member.addr).filter(|recorded| recorded != address);
            recorded
                .is_some_and(|recorded| !matches!(survey.0.get(recorded), Some(Ok(there)) if there.node == answer.node))
        };
        *self.peers.moved.lock() =
            survey.answers().filter(has_moved).map(|(address, it)| (it.node, address.clone())).collect();
        survey
    }

    pub async fn ask(&self, address: &str, with_disk: bool) -> Result<IdentifyResponse, Status> {
        let cluster = self.directory.cluster_id();
        // Until then it dials itself, to see that its address is its own.
        if cluster != 0 && address == self.config.advertise.to_string() {
            return self.identify(with_disk).await;
        }
        let asked = time::monotonic();
        let answer = self.peers.identify(address, with_disk).await?;
        if answer.settings.as_ref().is_some_and(|settings| settings.predecessors.contains(&cluster)) {
            self.directory.faults.raise(format!(
                "its cluster has been restored or recovered as the cluster {}, at {address}; empty it to join that",
                show_id(answer.cluster)
            ));
        }
        if cluster == 0 || [0, cluster].contains(&answer.cluster) {
            self.clock.note(&answer, asked);
        }
        Ok(answer)
    }

    /// This node's account of itself.
    pub async fn identify(&self, with_disk: bool) -> Result<IdentifyResponse, Status> {
        let metrics = self.raft.metrics().borrow_watched().clone();
        let index = |id: Option<LogId>| id.map_or(0, |id| id.index);
        let role = match metrics.state {
            ServerState::Leader => Role::Leader,
            ServerState::Follower => Role::Follower,
            ServerState::Candidate => Role::Candidate,
            ServerState::Learner => Role::Learner,
            ServerState::Shutdown => Role::Unreachable,
        };
        let directory = std::sync::Arc::clone(&self.directory);
        let (disk_used_bytes, disk_free_bytes) =
            if with_disk { crate::api::off_thread(move || directory.usage()).await?? } else { (0, 0) };
        let status = api::Node {
            id: show_id(self.directory.node_id()),
            address: self.config.advertise.to_string(),
            role: role.into(),
            applied_index: index(metrics.last_applied),
            snapshot_index: index(metrics.snapshot),
            purged_index: index(metrics.purged),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            max_cluster_version: self.config.max_cluster_version,
            disk_used_bytes,
            disk_free_bytes,
            ..Default::default()
        };
        let leader = self.route.borrow().leader.as_ref().map(ToString::to_string).unwrap_or_default();
        let settings = Some(self.settings.borrow().clone());
        Ok(IdentifyResponse {
            node: self.directory.node_id(),
            cluster: self.directory.cluster_id(),
            peers: self.config.peers.iter().map(ToString::to_string).collect(),
            status: Some(status),
            term: metrics.current_term,
            clock: time::now(),
            steady_clock: self.clock.steady().unwrap_or(0),
            settings,
            members: Some(metrics.membership_config.membership().to_wire()),
            leader,
            last_log_index: metrics.last_log_index.unwrap_or(0),
        })
    }
}
