//! `ClusterService`.

use futures::{StreamExt, stream::BoxStream};
use openraft::async_runtime::WatchReceiver;
use quoron_common::client::Address;
use quoron_core::{Invalid, cluster::show_id};
use quoron_proto::{
    api::{self, cluster_service_server::ClusterService},
    store::command::Action,
};
use tokio_stream::wrappers::WatchStream;
use tonic::{Request, Response, Status};

use super::{Api, calls::identify, status::cluster_status, streams::Stream, to_status};
use crate::{
    leader::lost_leadership,
    raft::{Route, hand_over, members},
};

#[tonic::async_trait]
impl ClusterService for Api {
    type WatchLeadershipStream = BoxStream<'static, Result<api::Leadership, Status>>;
    type BackupStream = Stream<api::BackupResponse>;

    async fn get_cluster_status(
        &self,
        _: Request<api::GetClusterStatusRequest>,
    ) -> Result<Response<api::ClusterStatus>, Status> {
        Ok(Response::new(cluster_status(&self.0).await))
    }

    async fn transfer_leadership(
        &self,
        request: Request<api::TransferLeadershipRequest>,
    ) -> Result<Response<api::TransferLeadershipResponse>, Status> {
        let (call, request) = identify(request, |_| "")?;
        let to: Address = request.to.parse().map_err(|error| to_status(Invalid::new("to", error)))?;
        self.note(call, format!("to {to}")).await?;
        let leader = hand_over(&self.0, Some(to)).await?;
        Ok(Response::new(api::TransferLeadershipResponse { leader: leader.to_string() }))
    }

    async fn watch_leadership(
        &self,
        _: Request<api::WatchLeadershipRequest>,
    ) -> Result<Response<Self::WatchLeadershipStream>, Status> {
        let directory = self.0.directory.clone();
        let to_message = move |route: Route| {
            let leader = route.leader.map(|address| address.to_string()).unwrap_or_default();
            Ok(api::Leadership {
                term: route.term,
                leader,
                is_leader: route.is_local,
                cluster_id: show_id(directory.cluster_id()),
            })
        };
        Ok(Response::new(WatchStream::new(self.0.route.subscribe()).map(to_message).boxed()))
    }

    async fn remove_node(
        &self,
        request: Request<api::RemoveNodeRequest>,
    ) -> Result<Response<api::RemoveNodeResponse>, Status> {
        let (call, request) = identify(request, |request| &request.request_id)?;
        let removed: api::RemoveNodeResponse =
            self.read_then_commit(call, || self.prepare_removal(&request.node)).await?;
        let mut metrics = self.0.raft.server_metrics();
        while self.0.members().nodes().any(|(id, _)| show_id(*id) == removed.id) {
            metrics.changed().await.map_err(|_| lost_leadership())?;
        }
        // This commits the last step too, so the node may be switched off as soon as the call returns.
        self.0.leading().await?.propose(Action::Note(String::new()).into()).await?.map_err(to_status)?;
        Ok(Response::new(removed))
    }

    async fn backup(&self, request: Request<api::BackupRequest>) -> Result<Response<Self::BackupStream>, Status> {
        let (call, request) = identify(request, |_| "")?;
        self.note(call, String::new()).await?;
        super::backup::open(&self.0, request).await.map(Response::new)
    }

    async fn confirm_clock(
        &self,
        request: Request<api::ConfirmClockRequest>,
    ) -> Result<Response<api::ConfirmClockResponse>, Status> {
        let (call, _) = identify(request, |_| "")?;
        self.0.confirm_clock();
        // The other nodes accept the time when they see it committed.
        self.note(call, String::new()).await.map(|()| Response::new(api::ConfirmClockResponse {}))
    }
}

impl Api {
    async fn prepare_removal(&self, name: &str) -> Result<Action, Status> {
        let (members, address) = (self.0.members(), name.parse::<Address>().ok().map(|address| address.to_string()));
        let is_named = |(id, member): &(&u64, &openraft::BasicNode)| {
            show_id(**id).eq_ignore_ascii_case(name) || Some(&member.addr) == address.as_ref()
        };
        match members.nodes().filter(is_named).map(|(id, _)| *id).collect::<Vec<_>>()[..] {
            [id] => members::check_removal(&self.0, id).await.map(|()| Action::RemoveNode(id)),
            [] => Err(to_status(Invalid::new("node", format!("no member has the address or id {name:?}")))),
            _ => Err(to_status(Invalid::new("node", "two members have that address; give the id of one"))),
        }
    }
}
