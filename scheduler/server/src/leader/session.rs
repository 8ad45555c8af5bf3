//! One executor's stream, on the leader.

use std::{sync::Arc, time::Duration};

use futures::FutureExt;
use parking_lot::Mutex;
use prost::Message;
use quoron_core::pulse::Pulse;
use quoron_core::{Rejection, access, cluster::show_id, spec, view::Outbox};
use quoron_proto::{
    api::{self, work_request},
    store::{self, command::Action, reply},
};
use tokio::sync::{mpsc, oneshot, watch};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, Streaming};

use super::{Leading, leases::OutputRequest, lost_leadership};
use crate::{api::to_status, node::Node};

/// Results are gathered into one command up to this size.
const REPORT_BYTES: usize = 64 << 10;
const TIME_TO_REGISTER: Duration = Duration::from_secs(10);

type Responses = mpsc::Sender<Result<api::WorkResponse, Status>>;

/// Returns at once, because some clients send nothing until they have the response's headers.
pub fn open_session(
    node: Arc<Node>,
    leading: Leading,
    token: Arc<api::Token>,
    requests: Streaming<api::WorkRequest>,
) -> ReceiverStream<Result<api::WorkResponse, Status>> {
    let (responses, stream) = mpsc::channel(2);
    tokio::spawn(async move {
        if let Err(status) = serve(&node, leading, &token, requests, &responses).await {
            let _ = tokio::time::timeout(TIME_TO_REGISTER, responses.send(Err(status))).await;
        }
    });
    ReceiverStream::new(stream)
}

async fn serve(
    node: &Node,
    leading: Leading,
    token: &api::Token,
    mut requests: Streaming<api::WorkRequest>,
    responses: &Responses,
) -> Result<(), Status> {
    let first = tokio::time::timeout(TIME_TO_REGISTER, requests.message()).await.unwrap_or(Ok(None))?;
    let Some(work_request::Message::Register(register)) = first.and_then(|request| request.message) else {
        return Err(Status::invalid_argument("the first message of the stream must be `register`"));
    };
    let mut register = spec::check_registration(register).map_err(to_status)?;
    access::check_executor(token, &register).map_err(to_status)?;
    register.token_name.clone_from(&token.name);
    let cluster_id = show_id(node.directory.cluster_id());
    if register.cluster_id != cluster_id {
        (register.last_token, register.held_tokens) = (0, Vec::new());
    }
    // Those who stand by ask again and again, which must cost no commit.
    node.state.read().await.check_gateway(&register).map_err(to_status)?;
    let reply = leading.propose(Action::Register(Box::new(register.clone())).into()).await?.map_err(to_status)?;
    let Some(reply::Result::Registered(registered)) = reply.result else { return Err(lost_leadership()) };
    let (ask_for_output, output_requests) = mpsc::channel(1);
    let (pulse, wake) =
        leading.leases.lock().attach(registered.executor, ask_for_output).ok_or_else(lost_leadership)?;
    tracing::debug!(executor = register.id, group = register.group, "an executor has connected");

    let session =
        Session { node, leading, executor: registered.executor, pulse, responses, awaited_output: Mutex::default() };
    let welcome = Some(api::Welcome { cluster_id });
    let converse = async {
        session.send(api::WorkResponse { welcome, stop_tokens: registered.stale_tokens, ..Default::default() }).await?;
        tokio::select! {
            result = session.listen(requests) => result,
            Err(status) = session.relay(output_requests) => Err(status),
            result = session.assign(Outbox::new(registered.executor, &register), wake.clone(), &register.incarnation) => result,
        }
    };
    let result = converse.await;
    // New work stops at once, without waiting for missed heartbeats.
    session.pulse.lock().closed = true;
    session.leading.leases_changed.notify_one();
    result
}

fn lease_ended() -> Status {
    Status::unavailable("the executor's lease has ended")
}

struct Session<'a> {
    node: &'a Node,
    leading: Leading,
    executor: u64,
    pulse: Arc<Mutex<Pulse>>,
    responses: &'a Responses,
    /// The number of the one request for output that is out, and who waits for it.
    awaited_output: Mutex<Option<(u64, oneshot::Sender<api::OutputChunk>)>>,
}

impl Session<'_> {
    async fn send(&self, response: api::WorkResponse) -> Result<(), Status> {
        self.responses.send(Ok(response)).await.map_err(|_| Status::cancelled("the executor has closed the stream"))
    }

    /// Takes heartbeats and results. Whatever arrives during one commit goes into the next.
    async fn listen(&self, mut requests: Streaming<api::WorkRequest>) -> Result<(), Status> {
        while let Some(first) = requests.message().await? {
            let mut response = api::WorkResponse::default();
            let (mut reports, mut bytes) = (api::Reports::default(), 0);
            let mut next = Some(first);
            while let Some(request) = next {
                bytes += request.encoded_len() + 1;
                match request.message {
                    Some(work_request::Message::Heartbeat(heartbeat)) => {
                        response.renewed_lease = response.renewed_lease.max(heartbeat.lease_request);
                        self.note(heartbeat)?;
                        response.heartbeat = true;
                    }
                    Some(work_request::Message::Reports(more)) => {
                        reports.results.extend(more.results);
                        reports.progress.extend(more.progress);
                    }
                    Some(work_request::Message::Output(chunk)) => {
                        if let Some((_, reply)) =
                            self.awaited_output.lock().take_if(|(request, _)| *request == chunk.request)
                        {
                            let _ = reply.send(chunk);
                        }
                    }
                    Some(work_request::Message::Register(_)) => {
                        return Err(Status::invalid_argument("a stream registers only once"));
                    }
                    None => {}
                }
                next =
                    if bytes < REPORT_BYTES { requests.message().now_or_never().transpose()?.flatten() } else { None };
            }
            if !reports.results.is_empty() || !reports.progress.is_empty() {
                self.pulse.lock().silent_ticks = 0;
                spec::check_reports(&mut reports);
                response.acknowledged_tokens = reports.results.iter().map(|result| result.token).collect();
                let report = store::Report { executor: self.executor, reports: Some(reports) };
                self.leading.propose(Action::Report(report).into()).await?.map_err(to_status)?;
            }
            if response.renewed_lease != 0 {
                // Another leader may have counted this executor's silence since long before the heartbeat came.
                drop(self.node.read().await?);
            }
            if response.heartbeat || !response.acknowledged_tokens.is_empty() {
                self.send(response).await?;
            }
        }
        Ok(())
    }

    fn note(&self, heartbeat: api::Heartbeat) -> Result<(), Status> {
        let (heartbeat, mut pulse) = (spec::check_heartbeat(heartbeat), self.pulse.lock());
        if pulse.expired {
            return Err(lease_ended());
        }
        let earlier = std::mem::replace(&mut *pulse, Pulse { heartbeat: Some(heartbeat.clone()), ..Pulse::default() });
        if earlier.heartbeat.unwrap_or_default() != heartbeat {
            self.leading.leases_changed.notify_one();
        }
        Ok(())
    }

    /// Passes requests for output on, one at a time, so that readers cannot crowd out the executor's work.
    async fn relay(&self, mut requests: mpsc::Receiver<OutputRequest>) -> Result<(), Status> {
        let mut request = 0;
        while let Some(OutputRequest { wanted, mut reply }) = requests.recv().await {
            request += 1;
            let (answer, answered) = oneshot::channel();
            *self.awaited_output.lock() = Some((request, answer));
            self.send(api::WorkResponse {
                read_output: Some(api::ReadOutput { request, ..wanted }),
                ..Default::default()
            })
            .await?;
            tokio::select! {
                Ok(chunk) = answered => drop(reply.send(chunk)),
                () = reply.closed() => {}
            }
        }
        Ok(())
    }

    /// Sends what the committed state holds for the executor, whenever that changes.
    async fn assign(&self, mut outbox: Outbox, mut wake: watch::Receiver<()>, incarnation: &str) -> Result<(), Status> {
        loop {
            wake.mark_unchanged();
            let state = self.node.state.read().await;
            let (response, committed_at) = (outbox.take(&state), state.now());
            drop(state);
            let response = response.map_err(|rejection| match rejection {
                Rejection::Stale => lease_ended(),
                rejection => to_status(rejection),
            })?;
            if wake.has_changed().is_err() {
                return Err(lost_leadership());
            }
            let may_have_more = !response.assignments.is_empty();
            if response.goodbye {
                let deregister = Action::Deregister(store::Deregister {
                    executor: self.executor,
                    incarnation: incarnation.to_owned(),
                });
                self.leading.propose(deregister.into()).await?.map_err(to_status)?;
                return self.send(response).await;
            }
            if may_have_more || !response.stop_tokens.is_empty() {
                // What was committed with a head start must not begin before its time.
                if let Some(wait) = self.node.until_soon(committed_at) {
                    tokio::time::sleep(wait).await;
                }
                self.send(response).await?;
            }
            if !may_have_more {
                // If the lease is gone, the next turn of the loop finds out why.
                let _ = wake.changed().await;
            }
        }
    }
}
