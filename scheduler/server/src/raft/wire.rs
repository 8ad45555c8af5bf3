//! openraft's types to and from their protobuf forms, for the log, the snapshot and the network.

use std::{collections::BTreeMap, io};

use openraft::{
    BasicNode, EntryPayload,
    raft::{AppendEntriesRequest, AppendError, AppendResult, ConflictHint},
};
use quoron_proto::{
    peer,
    store::{self, payload::Content},
};

use super::{EncodedBatch, Entry, LogId, Membership, Payload, Types, Vote};

pub trait Wire: Sized {
    type Message: prost::Message + Default;

    fn to_wire(&self) -> Self::Message;
    fn from_wire(message: Self::Message) -> io::Result<Self>;

    fn optional(message: Option<Self::Message>) -> io::Result<Option<Self>> {
        message.map(Self::from_wire).transpose()
    }

    fn required(message: Option<Self::Message>) -> io::Result<Self> {
        Self::from_wire(message.unwrap_or_default())
    }
}

impl Wire for LogId {
    type Message = store::LogId;

    fn to_wire(&self) -> store::LogId {
        store::LogId { term: self.leader_id.term, leader: self.leader_id.node_id, index: self.index }
    }

    fn from_wire(id: store::LogId) -> io::Result<Self> {
        Ok(Self::new(Vote::new(id.term, id.leader).leader_id, id.index))
    }
}

impl Wire for Vote {
    type Message = store::Vote;

    fn to_wire(&self) -> store::Vote {
        store::Vote { term: self.leader_id.term, node: self.leader_id.node_id, committed: self.committed }
    }

    fn from_wire(vote: store::Vote) -> io::Result<Self> {
        Ok(Self { committed: vote.committed, ..Self::new(vote.term, vote.node) })
    }
}

impl Wire for Membership {
    type Message = store::Membership;

    fn to_wire(&self) -> store::Membership {
        let configs = self.get_joint_config().iter();
        store::Membership {
            configs: configs.map(|voters| store::Voters { nodes: voters.iter().copied().collect() }).collect(),
            addresses: self.nodes().map(|(id, node)| (*id, node.addr.clone())).collect(),
        }
    }

    fn from_wire(membership: store::Membership) -> io::Result<Self> {
        let configs = membership.configs.into_iter().map(|voters| voters.nodes.into_iter().collect()).collect();
        let nodes: BTreeMap<_, _> =
            membership.addresses.into_iter().map(|(id, addr)| (id, BasicNode { addr })).collect();
        Self::new(configs, nodes).map_err(io::Error::other)
    }
}

impl Wire for Payload {
    type Message = store::Payload;

    fn to_wire(&self) -> store::Payload {
        let content = match self {
            EntryPayload::Blank => None,
            EntryPayload::Normal(batch) => Some(Content::Batch(batch.0.clone())),
            EntryPayload::Membership(membership) => Some(Content::Membership(membership.to_wire())),
        };
        store::Payload { content }
    }

    fn from_wire(payload: store::Payload) -> io::Result<Self> {
        Ok(match payload.content {
            None => Self::Blank,
            Some(Content::Batch(batch)) => Self::Normal(EncodedBatch(batch)),
            Some(Content::Membership(membership)) => Self::Membership(Membership::from_wire(membership)?),
        })
    }
}

impl Wire for AppendEntriesRequest<Types> {
    type Message = peer::AppendRequest;

    fn to_wire(&self) -> peer::AppendRequest {
        let entry =
            |entry: &Entry| peer::Entry { id: Some(entry.log_id.to_wire()), payload: Some(entry.payload.to_wire()) };
        peer::AppendRequest {
            vote: Some(self.vote.to_wire()),
            previous: self.prev_log_id.as_ref().map(Wire::to_wire),
            entries: self.entries.iter().map(entry).collect(),
            committed: self.leader_commit.as_ref().map(Wire::to_wire),
        }
    }

    fn from_wire(request: peer::AppendRequest) -> io::Result<Self> {
        let entry = |entry: peer::Entry| {
            Ok(Entry { log_id: Wire::required(entry.id)?, payload: Wire::required(entry.payload)? })
        };
        Ok(Self {
            vote: Wire::required(request.vote)?,
            prev_log_id: Wire::optional(request.previous)?,
            entries: request.entries.into_iter().map(entry).collect::<io::Result<_>>()?,
            leader_commit: Wire::optional(request.committed)?,
        })
    }
}

impl Wire for AppendResult<Types> {
    type Message = peer::AppendResponse;

    fn to_wire(&self) -> peer::AppendResponse {
        let mut response = peer::AppendResponse::default();
        match self {
            Ok(matched) => response.matched = matched.as_ref().map(Wire::to_wire),
            Err(AppendError::HigherVote(vote)) => response.higher_vote = Some(vote.to_wire()),
            Err(AppendError::Conflict { log_id, hint }) => {
                response.conflict = Some(log_id.to_wire());
                response.conflict_hints = hint.iter().flat_map(|hint| &hint.log_ids).map(Wire::to_wire).collect();
            }
        }
        response
    }

    fn from_wire(response: peer::AppendResponse) -> io::Result<Self> {
        Ok(if let Some(vote) = Wire::optional(response.higher_vote)? {
            Err(AppendError::HigherVote(vote))
        } else if let Some(log_id) = Wire::optional(response.conflict)? {
            let hints: Vec<_> = response.conflict_hints.into_iter().map(Wire::from_wire).collect::<io::Result<_>>()?;
            Err(AppendError::Conflict { log_id, hint: (!hints.is_empty()).then(|| ConflictHint::new(hints)) })
        } else {
            Ok(Wire::optional(response.matched)?)
        })
    }
}
