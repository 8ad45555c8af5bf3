//! Mutations: each is committed at most once, however often it is sent.

use prost::Message;
use quoron_core::{Invalid, access};
use quoron_proto::{
    api,
    store::{self, command::Action, reply},
};
use sha2::{Digest, Sha256};
use tonic::{Code, Request, Status};

use super::{
    Api,
    scope::{Scoped, admit, token_of},
    to_status,
};
use crate::leader::first_outcome;

/// The id that the router gives a call. It stands in for a request id.
pub const CALL_ID_HEADER: &str = "quoron-call";
const MAX_REQUEST_ID_BYTES: usize = 256;
const TRIES_AGAINST_OTHER_WRITES: usize = 16;

#[derive(Clone)]
pub struct Call {
    /// Tells a repeat of it.
    id: store::Call,
    audit: api::AuditEvent,
}

/// Admits a request that changes something, and returns its body.
pub fn identify<M: Message + Scoped>(
    request: Request<M>,
    request_id: impl Fn(&M) -> &str,
) -> Result<(Call, M), Status> {
    let (actor, given) = (token_of(&request)?.name.clone(), request.metadata().get(CALL_ID_HEADER).cloned());
    let body = admit(request)?;
    let (source, id) = match request_id(&body) {
        "" => ("router", given.as_ref().map(|id| id.as_bytes()).unwrap_or_default()),
        id => ("caller", id.as_bytes()),
    };
    if id.is_empty() || id.len() > MAX_REQUEST_ID_BYTES {
        return Err(to_status(Invalid::new(
            "request_id",
            format!("it must be 1 to {MAX_REQUEST_ID_BYTES} bytes long"),
        )));
    }
    let digest = |kind: &str, bytes: &[u8]| {
        Sha256::new().chain_update(kind).chain_update(bytes).finalize()[..16].to_vec().into()
    };
    let (kind, namespace) = (quoron_proto::name_of::<M>(), body.namespaces().next().unwrap_or(access::ALL).to_owned());
    // Each namespace has its own ids, so that none can use up another's. Outside them, each token has.
    let owner = if namespace == access::ALL { &actor } else { "" };
    let key = digest(&format!("{source} {namespace}/{owner}/"), id);
    let id = store::Call { key, fingerprint: digest(kind, &body.encode_to_vec()) };
    let method = kind.trim_end_matches("Request").to_owned();
    Ok((Call { id, audit: api::AuditEvent { actor, method, namespace, ..Default::default() } }, body))
}

pub fn job_name(namespace: String, name: String) -> Option<store::JobName> {
    Some(store::JobName { namespace, name })
}

/// A kind of result that a command replies with.
pub trait FromReply: Sized {
    fn from_reply(result: reply::Result) -> Option<Self>;
}

macro_rules! from_reply {
    ($($variant:ident => $message:ty),*) => {$(
        impl FromReply for $message {
            fn from_reply(result: reply::Result) -> Option<Self> {
                if let reply::Result::$variant(message) = result { Some(*Box::<Self>::from(message)) } else { None }
            }
        }
    )*};
}

from_reply!(Job => api::Job, Applied => api::ApplyJobsResponse, Instance => api::Instance, Triggered => store::Triggered, Runs => api::RunsMade, Namespace => api::Namespace, Executor => api::Executor, CreatedToken => store::CreateToken, Token => api::Token, Removed => api::RemoveNodeResponse, Channel => api::ChannelStatus, Reported => api::ReportResultsResponse);

pub fn unpack<R: FromReply>(outcome: quoron_core::Outcome) -> Result<R, Status> {
    let result = outcome.map_err(to_status)?.result.and_then(R::from_reply);
    result.ok_or_else(|| Status::internal("the command gave a reply of the wrong kind"))
}

impl Api {
    pub(super) async fn commit<R: FromReply>(&self, call: Call, action: Action) -> Result<R, Status> {
        unpack(self.propose(call, action).await?)
    }

    async fn propose(&self, call: Call, action: Action) -> Result<quoron_core::Outcome, Status> {
        let command = store::Command { call: Some(call.id), audit: Some(Box::new(call.audit)), action: Some(action) };
        self.0.leading().await?.propose(command).await
    }

    /// Puts a call that is no command in the audit trail.
    pub(super) async fn note(&self, call: Call, detail: String) -> Result<(), Status> {
        self.propose(call, Action::Note(detail)).await?.map(drop).map_err(to_status)
    }

    /// For a mutation that reads before it commits. If another write comes in between, it reads again.
    pub(super) async fn read_then_commit<R: FromReply, F>(
        &self,
        call: Call,
        prepare: impl Fn() -> F,
    ) -> Result<R, Status>
    where
        F: Future<Output = Result<Action, Status>>,
    {
        self.0.leading().await?;
        let mut tries = 0;
        loop {
            let prepared = prepare().await;
            // A repeat gets its first reply, whatever there is to read by now.
            if let Some(outcome) = first_outcome(&self.0, &call.id)? {
                return unpack(outcome);
            }
            tries += 1;
            match self.commit(call.clone(), prepared?).await {
                Err(status) if status.code() == Code::Aborted && tries < TRIES_AGAINST_OTHER_WRITES => {}
                reply => return reply,
            }
        }
    }
}
