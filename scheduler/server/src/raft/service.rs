//! Answering other nodes.

use std::{io, sync::Arc};

use futures::{StreamExt, stream::BoxStream};
use openraft::raft::{AppendEntriesRequest, TransferLeaderRequest, VoteRequest};
use quoron_proto::peer::{
    self,
    peer_service_server::{PeerService, PeerServiceServer},
};
use tokio::io::AsyncWriteExt;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use super::{
    Lane, Snapshot, Vote, members,
    network::{MAX_PEER_MESSAGE_BYTES, TARGET_HEADER},
    wire::Wire,
};
use crate::{api::off_thread, node::Node, storage::snapshot_file};

pub struct PeerHandler(Arc<Node>);

impl PeerHandler {
    pub fn service(node: Arc<Node>) -> PeerServiceServer<Self> {
        PeerServiceServer::new(Self(node)).max_decoding_message_size(MAX_PEER_MESSAGE_BYTES)
    }

    /// Refuses a call that is meant for another node or cluster. An empty node joins the cluster that knows its id.
    fn accept<T>(&self, request: Request<T>) -> Result<T, Status> {
        let target = request.metadata().get(TARGET_HEADER).and_then(|value| value.to_str().ok()?.split_once('-'));
        let target = target.and_then(|(cluster, node)| Some((cluster.parse().ok()?, node.parse::<u64>().ok()?)));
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
        while let Some(response) = parts.message().await? {
            history.store_copy(response.part.unwrap_or_default()).await?;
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

    async fn identify(
        &self,
        request: Request<peer::IdentifyRequest>,
    ) -> Result<Response<peer::IdentifyResponse>, Status> {
        self.0.note_caller(&request.get_ref().member);
        self.0.identify(request.get_ref().with_disk).await.map(Response::new)
    }

    async fn join(&self, request: Request<peer::JoinRequest>) -> Result<Response<peer::JoinResponse>, Status> {
        members::admit(&self.0, request.into_inner()).await.map(Response::new)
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
        let raise = |error: &io::Error| self.0.directory.faults.raise(format!("cannot store a snapshot: {error}"));
        let mut file = tokio::fs::File::from_std(tempfile::tempfile_in(self.0.directory.path()).inspect_err(raise)?);
        while let Some(message) = messages.message().await? {
            file.write_all(&message.chunk).await.inspect_err(raise)?;
        }
        file.flush().await.inspect_err(raise)?;
        let file = file.into_std().await;
        // A bad file is refused here: once Raft has it, a failure stops the node.
        let (header, file) = off_thread(|| snapshot_file::verified(file)).await??;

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
        Ok(Response::new(
            ReceiverStream::new(parts).map(|part| Ok(peer::CopyHistoryResponse { part: Some(part?) })).boxed(),
        ))
    }
}
