//! Answering other nodes.

use std::{io::Seek, sync::Arc};

use futures::{StreamExt, stream::BoxStream};
use openraft::{
    ServerState,
    async_runtime::WatchReceiver,
    raft::{AppendEntriesRequest, TransferLeaderRequest, VoteRequest},
};
use quoron_proto::{
    api::{self, node::Role},
    peer::{
        self,
        peer_service_server::{PeerService, PeerServiceServer},
    },
};
use tokio::io::AsyncWriteExt;
use tonic::{Request, Response, Status, Streaming};

use super::{
    Lane, LogId, Snapshot, Vote,
    network::{MAX_PEER_MESSAGE_BYTES, TARGET_HEADER},
    show_id,
    wire::Wire,
};
use crate::{node::Node, storage::snapshot_file};

pub struct PeerHandler(Arc<Node>);

impl PeerHandler {
    pub fn service(node: Arc<Node>) -> PeerServiceServer<Self> {
        PeerServiceServer::new(Self(node)).max_decoding_message_size(MAX_PEER_MESSAGE_BYTES)
    }

    /// Refuses a call that is meant for another node or cluster. An empty node joins the cluster that knows its id.
    fn accept<T>(&self, request: Request<T>) -> Result<T, Status> {
        let target = request.metadata().get(TARGET_HEADER).and_then(|value| value.to_str().ok()?.split_once('-'));
        let target = target.and_then(|(cluster, node)| Some((cluster.parse().ok()?, node.parse().ok()?)));
        let directory = &self.0.directory;
        match target {
            Some((cluster, node))
                if cluster != 0 && directory.node_id() == node && directory.join(cluster)? == cluster =>
            {
                Ok(request.into_inner())
            }
            _ => Err(Status::failed_precondition("this is not the node, or not the cluster, that the call is for")),
        }
    }

    /// Fetches what a snapshot leaves out. It resumes, because the history knows how far it has come.
    async fn copy_history(&self, from: u64, address: &str, through: u64) -> Result<(), Status> {
        let Node { peers, history, .. } = &*self.0;
        let request = peer::CopyHistoryRequest { after: history.last_position().await?, through };
        let mut parts =
            peers.client(address, Lane::Snapshot)?.copy_history(peers.request(from, request)).await?.into_inner();
        while let Some(part) = parts.message().await? {
            history.store_copy(part).await?;
        }
        Ok(())
    }
}

fn stopped(error: impl ToString) -> Status {
    Status::unavailable(error.to_string())
}

#[tonic::async_trait]
impl PeerService for PeerHandler {
    type AppendStream = BoxStream<'static, Result<peer::AppendResponse, Status>>;
    type CopyHistoryStream = BoxStream<'static, Result<peer::CopyHistoryResponse, Status>>;

    async fn identify(&self, _: Request<peer::IdentifyRequest>) -> Result<Response<peer::IdentifyResponse>, Status> {
        let Node { raft, directory, config, .. } = &*self.0;
        let metrics = raft.metrics().borrow_watched().clone();
        let index = |id: Option<LogId>| id.map_or(0, |id| id.index);
        let role = match metrics.state {
            ServerState::Leader => Role::Leader,
            ServerState::Follower => Role::Follower,
            ServerState::Candidate => Role::Candidate,
            ServerState::Learner => Role::Learner,
            ServerState::Shutdown => Role::Unreachable,
        };
        let status = api::Node {
            id: show_id(directory.node_id()),
            address: config.advertise.to_string(),
            role: role.into(),
            applied_index: index(metrics.last_applied),
            snapshot_index: index(metrics.snapshot),
            purged_index: index(metrics.purged),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            ..Default::default()
        };
        Ok(Response::new(peer::IdentifyResponse {
            node: directory.node_id(),
            cluster: directory.cluster_id(),
            peers: config.peers.iter().map(ToString::to_string).collect(),
            status: Some(status),
            term: metrics.current_term,
        }))
    }

    async fn append(
        &self,
        request: Request<Streaming<peer::AppendRequest>>,
    ) -> Result<Response<Self::AppendStream>, Status> {
        let decode = |request: Result<_, Status>| AppendEntriesRequest::from_wire(request.ok()?).ok();
        let results = self.0.raft.stream_append(tokio_stream::StreamExt::map_while(self.accept(request)?, decode));
        Ok(Response::new(results.map(|result| result.map(|result| result.to_wire()).map_err(stopped)).boxed()))
    }

    async fn vote(&self, request: Request<peer::VoteRequest>) -> Result<Response<peer::VoteResponse>, Status> {
        let request = self.accept(request)?;
        let vote = VoteRequest {
            vote: Wire::required(request.vote)?,
            last_log_id: Wire::optional(request.last)?,
            leadership_transfer_from: Wire::optional(request.transferred_from)?,
        };
        let response = if request.pre_vote { self.0.raft.pre_vote(vote).await } else { self.0.raft.vote(vote).await };
        let response = response.map_err(stopped)?;
        Ok(Response::new(peer::VoteResponse {
            vote: Some(response.vote.to_wire()),
            last: response.last_log_id.as_ref().map(Wire::to_wire),
            granted: response.vote_granted,
        }))
    }

    async fn transfer_leader(
        &self,
        request: Request<peer::TransferLeaderRequest>,
    ) -> Result<Response<peer::TransferLeaderResponse>, Status> {
        let request = self.accept(request)?;
        let request =
            TransferLeaderRequest::new(Wire::required(request.from)?, request.to, Wire::optional(request.last)?);
        let accepted = self.0.raft.handle_transfer_leader(request).await.map_err(stopped)?;
        accepted.map_err(|refusal| Status::failed_precondition(refusal.to_string()))?;
        Ok(Response::new(peer::TransferLeaderResponse {}))
    }

    async fn install_snapshot(
        &self,
        request: Request<Streaming<peer::InstallSnapshotRequest>>,
    ) -> Result<Response<peer::InstallSnapshotResponse>, Status> {
        let mut messages = self.accept(request)?;
        let first = messages.message().await?.unwrap_or_default();
        let vote = Vote::required(first.vote)?;
        let mut file = tokio::fs::File::from_std(tempfile::tempfile_in(self.0.directory.path())?);
        while let Some(message) = messages.message().await? {
            file.write_all(&message.chunk).await?;
        }
        file.flush().await?;
        let mut file = file.into_std().await;
        // A bad file is refused here: once Raft has it, a failure stops the node.
        let verify = move || {
            file.rewind()?;
            let header = snapshot_file::read(&file, |_| Ok(()))?;
            file.rewind().map(|()| (header, file))
        };
        let (header, file) = tokio::task::spawn_blocking(verify).await.map_err(stopped)??;

        self.copy_history(vote.leader_id.node_id, &first.address, header.archived).await?;
        let snapshot = Snapshot { meta: snapshot_file::meta_of(header)?, snapshot: file };
        let response = self.0.raft.install_full_snapshot(vote, snapshot).await.map_err(stopped)?;
        Ok(Response::new(peer::InstallSnapshotResponse { vote: Some(response.vote.to_wire()) }))
    }

    async fn copy_history(
        &self,
        request: Request<peer::CopyHistoryRequest>,
    ) -> Result<Response<Self::CopyHistoryStream>, Status> {
        let request = self.accept(request)?;
        let parts = self.0.history.copy(request.after, request.through).await?;
        Ok(Response::new(parts.map(|part| Ok(part?)).boxed()))
    }
}
