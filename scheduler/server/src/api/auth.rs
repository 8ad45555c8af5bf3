//! Who is calling, and whether its token lets it.

use std::{collections::HashMap, sync::Arc, time::Duration};

use http::HeaderMap;
use openraft::async_runtime::WatchReceiver;
use parking_lot::Mutex;
use quoron_common::{credentials::Secret, time};
use quoron_core::access::{self, ALL};
use quoron_proto::api::{self, node::Role as NodeRole, token::Role};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use tonic::Status;

use super::{methods::Access, to_status};
use crate::{node::Node, raft::peer_token};

/// Begins the secret of each token that the cluster makes.
pub const SECRET_PREFIX: &str = "quoron_";
/// Open streams of one token on one node: those that executors keep, and all others.
const EXECUTOR_STREAMS: usize = 50_000;
const OTHER_STREAMS: usize = 1000;
const TIME_TO_CATCH_UP: Duration = Duration::from_secs(2);

/// The router puts it in each request's extensions.
#[derive(Clone)]
pub struct Caller {
    pub token: Arc<api::Token>,
    /// Set for a token that the cluster has made, which can be revoked.
    digest: Option<[u8; 32]>,
}

pub struct Authenticator {
    node: Arc<Node>,
    /// Digests are compared, so that the time taken says nothing of a secret, not even its length.
    given: Vec<([u8; 32], Arc<api::Token>)>,
    peer: [u8; 32],
    metrics: Option<[u8; 32]>,
    open_streams: Mutex<HashMap<StreamOwner, usize>>,
}

/// A token's name, and whether the streams are an executor's.
type StreamOwner = (String, bool);

pub fn digest_of(secret: &str) -> [u8; 32] {
    Sha256::digest(secret).into()
}

pub fn bearer(headers: &HeaderMap) -> Result<&str, Status> {
    let header = headers.get(http::header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let secret = header.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, secret)| secret.trim());
    secret
        .ok_or_else(|| Status::unauthenticated("the call has no token; send the header `authorization: Bearer TOKEN`"))
}

impl Authenticator {
    pub fn new(node: Arc<Node>) -> Self {
        let entry = |secret: &Secret, name: &str, role: Role| {
            let all = || vec![ALL.to_owned()];
            let token = api::Token {
                name: name.into(),
                role: role.into(),
                namespaces: all(),
                groups: all(),
                ..Default::default()
            };
            (digest_of(secret.expose()), Arc::new(token))
        };
        let config = &node.config;
        let mut given = vec![entry(&config.root_token, access::ROOT_TOKEN, Role::Admin)];
        given.extend(config.executor_token.iter().map(|secret| entry(secret, access::EXECUTOR_TOKEN, Role::Executor)));
        Self {
            given,
            peer: digest_of(peer_token(&config.cluster_secret).expose()),
            metrics: config.metrics_token.as_ref().map(|secret| digest_of(secret.expose())),
            open_streams: Mutex::default(),
            node,
        }
    }

    /// `None` for a call that needs no token, and for a peer or a scraper.
    pub async fn check(&self, headers: &HeaderMap, needed: Access) -> Result<Option<Caller>, Status> {
        let (role, is_for_cluster) = match needed {
            Access::Open => return Ok(None),
            Access::Peer if bool::from(self.peer.ct_eq(&digest_of(bearer(headers)?))) => return Ok(None),
            Access::Peer => return Err(Status::unauthenticated("the nodes have different cluster secrets")),
            Access::Namespace(role) => (role, false),
            Access::Cluster(role) => (role, true),
            Access::Metrics if bool::from(self.metrics.unwrap_or_default().ct_eq(&digest_of(bearer(headers)?))) => {
                return Ok(None);
            }
            Access::Metrics => (Role::Viewer, true),
        };
        let caller = self.identify(bearer(headers)?).await?;
        access::check_role(&caller.token, role).map_err(to_status)?;
        if is_for_cluster {
            access::check_namespace(&caller.token, ALL).map_err(to_status)?;
        }
        Ok(Some(caller))
    }

    async fn identify(&self, secret: &str) -> Result<Caller, Status> {
        let digest = digest_of(secret);
        if let Some((_, token)) = self.given.iter().find(|(known, _)| known.ct_eq(&digest).into()) {
            return Ok(Caller { token: Arc::clone(token), digest: None });
        }
        let stored = || self.node.tokens.borrow().get(&digest[..]).cloned();
        if stored().is_none() && secret.starts_with(SECRET_PREFIX) {
            let unknown = || Status::unavailable("this node cannot check the token until it hears from a leader");
            tokio::time::timeout(TIME_TO_CATCH_UP, self.catch_up()).await.ok().flatten().ok_or_else(unknown)?;
        }
        let token = stored().ok_or_else(|| Status::unauthenticated("the token is not valid"))?;
        let caller = Caller { token, digest: Some(digest) };
        self.check_still_valid(&caller).map(|()| caller)
    }

    /// A token may be used before this node has applied the entry that made it.
    async fn catch_up(&self) -> Option<()> {
        let leader = self.node.route.borrow().leader.clone()?;
        let answer = self.node.ask(&leader.to_string(), false).await.ok()?;
        answer.status.filter(|status| status.role() == NodeRole::Leader)?;
        let mut metrics = self.node.raft.metrics();
        while metrics.borrow_watched().last_applied.is_none_or(|applied| applied.index < answer.last_log_index) {
            metrics.changed().await.ok()?;
        }
        Some(())
    }

    pub fn check_still_valid(&self, caller: &Caller) -> Result<(), Status> {
        let Some(digest) = caller.digest else { return Ok(()) };
        let (name, expiry) = (&caller.token.name, access::expiry(&caller.token));
        if !self.node.tokens.borrow().contains_key(&digest[..]) {
            Err(Status::unauthenticated(format!("the token {name:?} has been revoked")))
        } else if caller.token.expire_time.is_some() && expiry <= self.node.running_time() {
            Err(Status::unauthenticated(format!("the token {name:?} expired at {}", time::format_utc(expiry))))
        } else {
            Ok(())
        }
    }

    /// Resolves when the caller's token is revoked or expires.
    pub async fn withdrawal(self: Arc<Self>, caller: Caller) -> Status {
        let mut tokens = self.node.tokens.clone();
        loop {
            tokens.mark_unchanged();
            if let Err(status) = self.check_still_valid(&caller) {
                return status;
            }
            // The clock may step meanwhile.
            let wait = time::to_std((access::expiry(&caller.token) - self.node.running_time()).min(time::MINUTE));
            if let Ok(Err(_)) = tokio::time::timeout(wait, tokens.changed()).await {
                return Status::unavailable("the node is stopping");
            }
        }
    }

    /// Callers without a token share the empty name.
    pub fn count_stream(self: &Arc<Self>, token: &str, is_executors: bool) -> Result<OpenStream, Status> {
        let owner = (token.to_owned(), is_executors);
        let (mut streams, limit) =
            (self.open_streams.lock(), if is_executors { EXECUTOR_STREAMS } else { OTHER_STREAMS });
        let open = streams.entry(owner.clone()).or_default();
        if *open == limit {
            return Err(Status::resource_exhausted(format!(
                "the token {:?} already has {limit} open streams",
                owner.0
            )));
        }
        *open += 1;
        Ok(OpenStream(Arc::clone(self), owner))
    }
}

/// Counts until it is dropped.
pub struct OpenStream(Arc<Authenticator>, StreamOwner);

impl Drop for OpenStream {
    fn drop(&mut self) {
        let mut streams = self.0.open_streams.lock();
        if let Some(open @ 2..) = streams.remove(&self.1) {
            streams.insert(std::mem::take(&mut self.1), open - 1);
        }
    }
}
