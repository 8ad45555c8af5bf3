//! Keeps one stream to the cluster open, for ever.

use std::time::Duration;

use quoron_common::client::{Address, Backoff, Connection, is_transient, root_cause};
use quoron_proto::api::{self, work_request::Message};
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, MissedTickBehavior},
};
use tokio_stream::wrappers::ReceiverStream;
use tonic::Code;

use crate::{
    Error,
    book::Book,
    leadership::{self, Advice},
};

const HEARTBEAT: Duration = Duration::from_secs(1);
/// Counted in heartbeats, not elapsed time, so that an executor that was itself stalled does not blame the stream.
const SILENT_HEARTBEATS: u32 = 3;
/// How long the nodes get to say who leads before the first stream opens.
const FIRST_ADVICE: Duration = Duration::from_millis(100);

/// Whether an executor is in touch with the cluster.
#[derive(Clone, Debug, PartialEq)]
pub enum Status {
    /// With why the last try failed, if there has been one.
    Connecting(Option<String>),
    Connected(Address),
}

pub struct Driver {
    pub identity: api::Register,
    pub book: Book,
    pub status: watch::Sender<Status>,
    /// What the next heartbeat says.
    pub condition: watch::Receiver<api::Heartbeat>,
}

impl Driver {
    pub async fn run(mut self, nodes: &[Connection]) -> Result<(), Error> {
        let (mut advice, _watchers) = leadership::watch(nodes);
        let _ = tokio::time::timeout(FIRST_ADVICE, advice.changed()).await;
        let mut node = advice.borrow_and_update().node;
        let (mut backoff, mut was_ever_connected) = (Backoff::default(), false);
        loop {
            let began = Instant::now();
            let (ending, advised) = tokio::select! {
                ending = self.converse(&nodes[node]) => (ending, None),
                other = advice_other_than(node, &mut advice) => {
                    (Err(tonic::Status::unavailable("another node leads now")), Some(other))
                }
            };
            let Err(status) = ending else { return Ok(()) };
            let was_connected = matches!(*self.status.borrow(), Status::Connected(_));
            was_ever_connected |= was_connected;
            let cause = format!("{}: {}", nodes[node].address, root_cause(&status));
            // Bad settings end the process at its start. Later, a refusal must not cost the work that is running.
            let is_refusal =
                matches!(status.code(), Code::Unauthenticated | Code::PermissionDenied | Code::InvalidArgument);
            if status.code() == Code::AlreadyExists || (is_refusal && !is_transient(&status) && !was_ever_connected) {
                // A gateway's work goes on, under the process that has taken over.
                if !self.identity.is_gateway {
                    self.book.stop_all().await;
                }
                return Err(Error::Refused(cause));
            }
            if self.condition.borrow().draining && self.book.is_empty() && !was_connected {
                return Ok(());
            }
            if !matches!(self.status.send_replace(Status::Connecting(Some(cause.clone()))), Status::Connecting(Some(_)))
            {
                tracing::warn!("not connected, and trying again: {cause}");
            }
            // A node that accepts a stream and closes it at once has not been a success.
            if was_connected && began.elapsed() > HEARTBEAT {
                backoff = Backoff::default();
            }
            node = match advised {
                Some(advised) => advised,
                None => tokio::select! {
                    () = tokio::time::sleep(backoff.next_delay()) => (node + 1) % nodes.len(),
                    Ok(()) = advice.changed() => advice.borrow().node,
                },
            };
        }
    }

    /// Returns `Ok` when the cluster says goodbye.
    async fn converse(&mut self, node: &Connection) -> Result<(), tonic::Status> {
        let silent = || tonic::Status::unavailable("it does not answer");
        let (requests, queue) = mpsc::channel(2);
        let heartbeat = Some(self.condition.borrow_and_update().clone());
        let register = api::Register { heartbeat, ..self.book.register(&self.identity) };
        requests.send(api::WorkRequest { message: Some(Message::Register(register)) }).await.map_err(|_| silent())?;
        let mut service = node.executors();
        let opened = tokio::time::timeout(HEARTBEAT * SILENT_HEARTBEATS, service.work(ReceiverStream::new(queue)));
        let mut responses = opened.await.map_err(|_| silent())??.into_inner();

        let mut heartbeats = tokio::time::interval_at(Instant::now() + HEARTBEAT, HEARTBEAT);
        heartbeats.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut is_welcome, mut heartbeat_due, mut unanswered) = (false, false, 0);
        loop {
            tokio::select! {
                response = responses.message() => {
                    let response = response?.ok_or_else(|| tonic::Status::unavailable("it closed the stream"))?;
                    if response.goodbye {
                        return Ok(());
                    }
                    if response.welcome.is_some() {
                        is_welcome = true;
                        tracing::info!(server = %node.address, id = self.identity.id, "connected");
                        self.status.send_replace(Status::Connected(node.address.clone()));
                    }
                    unanswered = 0;
                    self.book.receive(response);
                    heartbeat_due |= self.book.wants_lease();
                }
                () = self.book.collect() => {}
                // Results wait for the welcome, which says whether this is still the cluster that they belong to.
                Ok(slot) = requests.reserve(), if is_welcome && (heartbeat_due || self.book.has_news()) => {
                    let message = if std::mem::take(&mut heartbeat_due) { self.heartbeat() } else { self.book.take_news() };
                    slot.send(api::WorkRequest { message: Some(message) });
                }
                _ = heartbeats.tick() => {
                    if unanswered == SILENT_HEARTBEATS {
                        return Err(silent());
                    }
                    (heartbeat_due, unanswered) = (true, unanswered + 1);
                }
                Ok(()) = self.condition.changed() => heartbeat_due = true,
            }
        }
    }

    fn heartbeat(&mut self) -> Message {
        Message::Heartbeat(api::Heartbeat {
            lease_request: self.book.lease_request(),
            ..self.condition.borrow().clone()
        })
    }
}

async fn advice_other_than(node: usize, advice: &mut watch::Receiver<Advice>) -> usize {
    while advice.changed().await.is_ok() {
        let advised = advice.borrow().node;
        if advised != node {
            return advised;
        }
    }
    std::future::pending().await
}
