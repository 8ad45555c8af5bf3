//! What the state knows of the cluster itself: its version, and the nodes and clusters that are no more.

use quoron_proto::{
    api,
    store::{self, reply},
};

use crate::{Rejection, State, limits};

/// The highest cluster version that this release knows.
pub const VERSION: u32 = 2;

/// What a member of an earlier release would apply wrongly, so that it waits for the cluster version.
#[derive(Clone, Copy)]
pub(crate) enum Feature {
    Tokens,
    ExclusiveJobs,
    Channels,
    Gateways,
}

/// A node's or a cluster's id, as users see it.
pub fn show_id(id: u64) -> String {
    if id == 0 { String::new() } else { format!("{id:016x}") }
}

impl State {
    pub fn cluster(&self) -> &store::Cluster {
        &self.cluster
    }

    pub(crate) fn check_feature(&self, feature: Feature) -> Result<(), Rejection> {
        let (needed, what) = match feature {
            Feature::Tokens => (2, "tokens"),
            Feature::ExclusiveJobs => (2, "exclusive jobs"),
            Feature::Channels => (2, "channels"),
            Feature::Gateways => (2, "gateways"),
        };
        if self.cluster.version >= needed {
            return Ok(());
        }
        Err(Rejection::Precondition(format!(
            "{what} need the cluster version {needed}, which comes once every node knows it; see `quoron cluster status`"
        )))
    }

    /// The leader takes the node out of Raft's members when it sees this, so a new leader finishes the removal.
    pub(crate) fn remove_node(&mut self, id: u64) -> reply::Result {
        remember(&mut self.cluster.removed_nodes, id);
        reply::Result::Removed(api::RemoveNodeResponse { id: show_id(id) })
    }
}

pub(crate) fn remember(ids: &mut Vec<u64>, id: u64) {
    ids.retain(|known| *known != id);
    ids.push(id);
    ids.drain(..ids.len().saturating_sub(limits::REMEMBERED_IDS));
}
