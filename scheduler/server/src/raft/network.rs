//! Calling other nodes.

use std::{collections::HashMap, fs::File, io, sync::Arc};

use futures::{Stream, StreamExt, future::BoxFuture, stream::BoxStream};
use openraft::{
    BasicNode, RaftNetworkFactory,
    errors::{RPCError, ReplicationClosed, StreamingError, Unreachable},
    network::{Backoff, NetBackoff, NetSnapshot, NetStreamAppend, NetTransferLeader, NetVote, RPCOption},
    raft::{
        AppendEntriesRequest, AppendResult, SnapshotResponse, TransferLeaderRequest, TransferLeaderResponse,
        VoteRequest, VoteResponse,
    },
};
use parking_lot::Mutex;
use quoron_common::{
    client::{Address, Transport, is_transient, root_cause},
    credentials::{Bearer, Secret},
    tls::ClientTls,
};
use quoron_proto::peer::{self, peer_service_client::PeerServiceClient};
use sha2::{Digest, Sha256};
use tokio_util::io::ReaderStream;
use tonic::{Request, Status, transport::Channel};

use super::{Snapshot, Types, Vote, wire::Wire};
use crate::{
    Config,
    storage::{DataDir, snapshot_file},
};

/// Names the cluster and the node that a call is meant for, because an address may come to mean another.
pub const TARGET_HEADER: &str = "quoron-target";
/// Above the largest record that the limits allow: an instance with every shard, try and checkpoint that it can have.
pub const MAX_PEER_MESSAGE_BYTES: usize = 512 << 20;

/// Each has a connection of its own, so that bulk traffic cannot delay a heartbeat.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Lane {
    Heartbeat,
    Replication,
    Snapshot,
    Forwarding,
}

/// What a peer shows in place of the cluster secret itself.
pub fn peer_token(secret: &Secret) -> Secret {
    let digest = Sha256::new().chain_update("quoron peer\n").chain_update(secret.expose()).finalize();
    hex::encode(digest).parse().expect("hexadecimal digits are a valid secret")
}

#[derive(Clone)]
pub struct Peers {
    channels: Arc<Mutex<HashMap<(Address, Lane), Channel>>>,
    bearer: Bearer,
    directory: Arc<DataDir>,
    own_address: Address,
    /// Members that answer elsewhere than the log says. Raft may need them to commit that they have moved.
    pub moved: Arc<Mutex<HashMap<u64, String>>>,
    tls: ClientTls,
}

impl Peers {
    pub fn new(config: &Config, directory: Arc<DataDir>) -> io::Result<Self> {
        let bearer = Bearer::new(&peer_token(&config.cluster_secret));
        Ok(Self {
            channels: Arc::default(),
            bearer,
            directory,
            own_address: config.advertise.clone(),
            moved: Arc::default(),
            tls: config.tls.client()?,
        })
    }

    pub fn channel(&self, address: &Address, lane: Lane) -> Channel {
        self.channels.lock().entry((address.clone(), lane)).or_insert_with(|| address.channel(&self.tls)).clone()
    }

    pub fn client(&self, address: &str, lane: Lane) -> Result<PeerServiceClient<Transport>, Status> {
        let address =
            address.parse().map_err(|error| Status::internal(format!("a member's address is bad: {error}")))?;
        let transport = Transport::new(self.channel(&address, lane), self.bearer.clone());
        Ok(PeerServiceClient::new(transport).max_decoding_message_size(MAX_PEER_MESSAGE_BYTES))
    }

    /// A request that only the node `target` of this cluster accepts.
    pub fn request<T>(&self, target: u64, message: T) -> Request<T> {
        let mut request = Request::new(message);
        let name = format!("{}-{target}", self.directory.cluster_id());
        request.metadata_mut().insert(TARGET_HEADER, name.parse().expect("digits are a valid header"));
        request
    }

    pub async fn identify(&self, address: &str, with_disk: bool) -> Result<peer::IdentifyResponse, Status> {
        let mut client = self.client(address, Lane::Heartbeat)?;
        let member = if self.directory.cluster_id() == 0 { String::new() } else { self.own_address.to_string() };
        let reply = tokio::time::timeout(
            std::time::Duration::from_secs(1),
            client.identify(peer::IdentifyRequest { with_disk, member }),
        )
        .await;
        Ok(reply.map_err(|_| Status::unavailable("no answer within a second"))??.into_inner())
    }

    fn link(&self, target: u64, node: &BasicNode, lane: Lane) -> Link {
        Link { peers: self.clone(), target, address: node.addr.clone(), lane }
    }
}

impl RaftNetworkFactory<Types> for Peers {
    type Network = Link;

    async fn new_client(&mut self, target: u64, node: &BasicNode) -> Link {
        self.link(target, node, Lane::Replication)
    }

    async fn new_heartbeat_client(&mut self, target: u64, node: &BasicNode) -> Link {
        self.link(target, node, Lane::Heartbeat)
    }

    async fn new_snapshot_client(&mut self, target: u64, node: &BasicNode) -> Link {
        self.link(target, node, Lane::Snapshot)
    }
}

/// No call has a timeout of its own, which would reset its stream. The channel's keepalive fails them all together.
pub struct Link {
    peers: Peers,
    target: u64,
    address: String,
    lane: Lane,
}

impl Link {
    fn client(&self) -> Result<PeerServiceClient<Transport>, Status> {
        self.peers.client(&self.address(), self.lane)
    }

    fn address(&self) -> String {
        self.peers.moved.lock().get(&self.target).unwrap_or(&self.address).clone()
    }

    async fn ask_for_vote(&self, request: VoteRequest<Types>, pre_vote: bool) -> Result<VoteResponse<Types>, Status> {
        let request = peer::VoteRequest {
            vote: Some(request.vote.to_wire()),
            last: request.last_log_id.as_ref().map(Wire::to_wire),
            transferred_from: request.leadership_transfer_from.as_ref().map(Wire::to_wire),
            pre_vote,
        };
        let response = self.client()?.vote(self.peers.request(self.target, request)).await?.into_inner();
        Ok(VoteResponse::new(Vote::required(response.vote)?, Wire::optional(response.last)?, response.granted))
    }

    async fn send_snapshot(&self, vote: Vote, file: File) -> Result<SnapshotResponse<Types>, Status> {
        // Raft tries again and again while a node is down, which must not cost a read of the file each time.
        if self.peers.identify(&self.address(), false).await?.node != self.target {
            return Err(Status::unavailable("another node answers there"));
        }
        let (vote, address) = (Some(vote.to_wire()), self.peers.own_address.to_string());
        let first = peer::InstallSnapshotRequest { vote, address, ..Default::default() };
        // Damage is this node's fault, and would keep the other from ever catching up.
        let file = crate::api::off_thread(|| snapshot_file::verified(file)).await?;
        let raise = |error: &io::Error| self.peers.directory.faults.raise(format!("cannot read the snapshot: {error}"));
        let (_, file) = file.inspect_err(raise)?;
        // After a read error the file arrives short, and its checksum refuses it.
        let chunks = ReaderStream::with_capacity(tokio::fs::File::from_std(file), 256 << 10);
        let chunks = tokio_stream::StreamExt::map_while(chunks, io::Result::ok);
        let messages = chunks.map(|chunk| peer::InstallSnapshotRequest { chunk, ..Default::default() });
        let request = self.peers.request(self.target, futures::stream::iter([first]).chain(messages));
        Ok(SnapshotResponse::new(Wire::required(self.client()?.install_snapshot(request).await?.into_inner().vote)?))
    }
}

fn unreachable<E: From<Unreachable<Types>>>(status: Status) -> E {
    Unreachable::from_string(root_cause(&status)).into()
}

impl NetStreamAppend<Types> for Link {
    fn stream_append<'s, S>(
        &'s mut self,
        input: S,
        _: RPCOption,
    ) -> BoxFuture<'s, Result<BoxStream<'s, Result<AppendResult<Types>, RPCError<Types>>>, RPCError<Types>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        let request = self.peers.request(self.target, input.map(|request| request.to_wire()));
        let client = self.client();
        Box::pin(async move {
            let responses = client.map_err(unreachable::<RPCError<Types>>)?.append(request).await;
            let responses = responses.map_err(unreachable::<RPCError<Types>>)?.into_inner();
            let decode = |response: Result<peer::AppendResponse, Status>| Ok(AppendResult::from_wire(response?)?);
            Ok(responses.map(move |response| decode(response).map_err(unreachable)).boxed())
        })
    }
}

impl NetVote<Types> for Link {
    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ask_for_vote(request, false).await.map_err(unreachable)
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ask_for_vote(request, true).await.map_err(unreachable)
    }
}

impl NetSnapshot<Types> for Link {
    type SnapshotData = File;

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        tokio::select! {
            closed = cancel => Err(closed.into()),
            response = self.send_snapshot(vote, snapshot.snapshot) => response.map_err(|status| {
                // A node that is down is no news, but one that refuses a snapshot will never catch up.
                if !is_transient(&status) {
                    tracing::warn!(node = self.address, "cannot send a snapshot: {}", status.message());
                }
                unreachable(status)
            }),
        }
    }
}

impl NetTransferLeader<Types> for Link {
    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        let request = peer::TransferLeaderRequest {
            from: Some(request.from_leader().to_wire()),
            to: *request.to_node_id(),
            last: request.last_log_id().map(Wire::to_wire),
        };
        let sent = async { self.client()?.transfer_leader(self.peers.request(self.target, request)).await };
        sent.await.map(|_| Ok(())).map_err(unreachable)
    }
}

impl NetBackoff<Types> for Link {
    fn backoff(&self) -> Option<Backoff> {
        None
    }
}
