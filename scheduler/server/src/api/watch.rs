//! The watch stream.
//!
//! Endings are read from the history, so a position there is all that a client needs to resume, on any node. Live
//! states are read from the state as it is by then, so a slow client costs no queue.

use std::{sync::Arc, time::Duration};

use prost::Message;
use quoron_common::or_default;
use quoron_core::{Invalid, cluster::show_id};
use quoron_proto::api;
use tokio::sync::broadcast::{self, error::TryRecvError};
use tonic::Status;

use super::{
    streams::{Responses, Stream, while_leading},
    to_status,
};
use crate::node::Node;

/// How many records one turn looks at.
const RECORDS_IN_A_TURN: usize = 2000;
const MESSAGE_BYTES: usize = 1 << 20;
/// Lets changes gather, so that a watcher costs little however busy the cluster is.
const PAUSE: Duration = Duration::from_millis(5);

pub async fn open(
    node: Arc<Node>,
    request: api::WatchInstancesRequest,
) -> Result<Stream<api::WatchInstancesResponse>, Status> {
    let leading = node.leading().await?;
    let changes = node.changes.subscribe();
    let (cluster, newest) = (show_id(node.directory.cluster_id()), node.read().await?.archived());
    let resumed = request.resume_token.strip_prefix(&cluster).and_then(|rest| rest.strip_prefix(':')?.parse().ok());
    let position =
        if request.resume_token.is_empty() { Some(newest) } else { resumed.filter(|position| *position <= newest) };
    let position =
        position.ok_or_else(|| to_status(Invalid::new("resume_token", "it did not come from this cluster")))?;

    let (namespace, job) = (or_default(&request.namespace).to_owned(), request.job);
    Ok(while_leading(leading, async move |responses| {
        Watcher { node, namespace, job, cluster, position, responses }.run(changes).await
    }))
}

struct Watcher {
    node: Arc<Node>,
    namespace: String,
    job: String,
    cluster: String,
    /// In the history.
    position: u64,
    responses: Responses<api::WatchInstancesResponse>,
}

impl Watcher {
    async fn run(&mut self, mut changes: broadcast::Receiver<Arc<[u64]>>) -> Result<(), Status> {
        self.send(Vec::new()).await?;
        // `None` once changes may have been missed.
        let mut changed: Option<Vec<u64>> = None;
        loop {
            self.send_endings().await?;
            match changed {
                Some(serials) => self.send_live(&serials).await?,
                None => self.send_all_live().await?,
            }
            changed = changes.recv().await.ok().map(|serials| serials.to_vec());
            tokio::time::sleep(PAUSE).await;
            loop {
                match changes.try_recv() {
                    Ok(more) => changed.iter_mut().for_each(|serials| serials.extend_from_slice(&more)),
                    Err(TryRecvError::Lagged(_)) => changed = None,
                    Err(_) => break,
                }
            }
            if let Some(serials) = &mut changed {
                serials.sort_unstable();
                serials.dedup();
            }
        }
    }

    async fn send_endings(&mut self) -> Result<(), Status> {
        let newest = self.node.state.read().await.archived();
        while self.position < newest {
            let read = self.node.history.endings(
                self.position,
                RECORDS_IN_A_TURN as u64,
                self.namespace.clone(),
                self.job.clone(),
            );
            let gone = || {
                Status::out_of_range(
                    "the history no longer reaches back to the resume token; list the instances, and watch anew",
                )
            };
            let (ended, reached) = read.await?.filter(|(_, reached)| *reached > self.position).ok_or_else(gone)?;
            // An empty message now and then keeps the token of a quiet job from growing old.
            let is_milestone = reached / 100_000 != self.position / 100_000;
            self.position = reached;
            if !ended.is_empty() || is_milestone {
                self.send(ended).await?;
            }
        }
        Ok(())
    }

    async fn send_all_live(&self) -> Result<(), Status> {
        let mut after = 0;
        loop {
            let serials: Vec<u64> = self.node.state.read().await.live_serials(after).take(RECORDS_IN_A_TURN).collect();
            self.send_live(&serials).await?;
            let Some(last) = serials.get(RECORDS_IN_A_TURN - 1) else { return Ok(()) };
            after = *last;
        }
    }

    async fn send_live(&self, serials: &[u64]) -> Result<(), Status> {
        let mut serials = serials.iter();
        while serials.len() > 0 {
            let (state, mut bytes) = (self.node.state.read().await, 0);
            let mut live = Vec::new();
            for serial in serials.by_ref().take(RECORDS_IN_A_TURN) {
                live.extend(
                    state.live_summary(*serial, &self.namespace, &self.job).inspect(|it| bytes += it.encoded_len()),
                );
                if bytes > MESSAGE_BYTES {
                    break;
                }
            }
            drop(state);
            if !live.is_empty() {
                self.send(live).await?;
            }
        }
        Ok(())
    }

    async fn send(&self, instances: Vec<api::Instance>) -> Result<(), Status> {
        let response =
            api::WatchInstancesResponse { instances, resume_token: format!("{}:{}", self.cluster, self.position) };
        self.responses.send(response).await
    }
}
