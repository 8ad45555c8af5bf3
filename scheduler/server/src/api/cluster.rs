//! `ClusterService`.

use futures::{StreamExt, future::join_all, stream::BoxStream};
use openraft::async_runtime::WatchReceiver;
use quoron_common::client::root_cause;
use quoron_core::Invalid;
use quoron_proto::api::{self, cluster_service_server::ClusterService, node::Role};
use tokio_stream::wrappers::WatchStream;
use tonic::{Request, Response, Status};

use super::{Api, to_status};
use crate::raft::{Route, hand_over, show_id};

#[tonic::async_trait]
impl ClusterService for Api {
    type WatchLeadershipStream = BoxStream<'static, Result<api::Leadership, Status>>;

    async fn get_cluster_status(
        &self,
        _: Request<api::GetClusterStatusRequest>,
    ) -> Result<Response<api::ClusterStatus>, Status> {
        let membership = self.0.raft.server_metrics().borrow_watched().membership_config.clone();
        let mut members: Vec<_> = membership.nodes().map(|(id, node)| (node.addr.clone(), *id)).collect();
        if members.is_empty() {
            members.extend(self.0.config.peers.iter().map(|address| (address.to_string(), 0)));
        }
        members.sort();
        let mut nodes = join_all(members.into_iter().map(|(address, id)| self.ask_node(address, id))).await;
        let term = nodes.iter().map(|(term, _)| *term).max().unwrap_or(0);
        let furthest = nodes.iter().map(|(_, node)| node.applied_index).max().unwrap_or(0);
        let mut reachable = 0;
        for (_, node) in nodes.iter_mut().filter(|(_, node)| node.role() != Role::Unreachable) {
            node.lag = furthest - node.applied_index;
            reachable += 1;
        }
        // A leader that is cut off, or has been replaced, still says that it leads.
        let leader = nodes
            .iter()
            .find(|(its_term, node)| node.role() == Role::Leader && *its_term == term && reachable * 2 > nodes.len());
        Ok(Response::new(api::ClusterStatus {
            leader: leader.map(|(_, node)| node.address.clone()).unwrap_or_default(),
            nodes: nodes.into_iter().map(|(_, node)| node).collect(),
            cluster_id: show_id(self.0.directory.cluster_id()),
            term,
            paused: self.0.state.read().await.is_cluster_paused(),
        }))
    }

    async fn transfer_leadership(
        &self,
        request: Request<api::TransferLeadershipRequest>,
    ) -> Result<Response<api::TransferLeadershipResponse>, Status> {
        let to = request.get_ref().to.parse().map_err(|error| to_status(Invalid::new("to", error)))?;
        let leader = hand_over(&self.0, Some(to)).await?;
        Ok(Response::new(api::TransferLeadershipResponse { leader: leader.to_string() }))
    }

    async fn watch_leadership(
        &self,
        _: Request<api::WatchLeadershipRequest>,
    ) -> Result<Response<Self::WatchLeadershipStream>, Status> {
        let to_message = |route: Route| {
            let leader = route.leader.map(|address| address.to_string()).unwrap_or_default();
            Ok(api::Leadership { term: route.term, leader, is_leader: route.is_local })
        };
        Ok(Response::new(WatchStream::new(self.0.route.subscribe()).map(to_message).boxed()))
    }
}

impl Api {
    /// A member's term and its own account of itself. `id` is zero before the cluster is founded.
    async fn ask_node(&self, address: String, id: u64) -> (u64, api::Node) {
        let error = match self.0.peers.identify(&address).await {
            Ok(answer) if id == 0 || answer.node == id => return (answer.term, answer.status.unwrap_or_default()),
            Ok(answer) => format!("another node, {}, answers there", show_id(answer.node)),
            Err(status) => root_cause(&status),
        };
        (0, api::Node { id: show_id(id), address, role: Role::Unreachable.into(), error, ..Default::default() })
    }
}
