//! The one layer in front of every service. It checks the token, and takes the call to the leader.
//!
//! It works on HTTP/2 requests, so it needs no code for any one method. A call that meets an election is held and
//! sent again. That is safe because the first node gives it an id, for which the leader keeps a receipt.

use std::{
    convert::Infallible,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use futures::{FutureExt, future::BoxFuture};
use http::{HeaderValue, Request, Response, request::Parts};
use http_body_util::BodyExt;
use quoron_common::credentials::unique_id;
use quoron_proto::api::token::Role;
use tokio::sync::watch;
use tonic::{Code, Status, body::Body};
use tower::{Service, ServiceExt};

use super::{
    auth::{Authenticator, Caller, OpenStream},
    bodies::{self, Replayable},
    calls::CALL_ID_HEADER,
    methods::{self, Access, Method},
};
use crate::{
    leader::lost_leadership,
    node::Node,
    raft::{Lane, Route},
};

/// Marks a call that one node has passed to another, which must not pass it on.
const FORWARDED_HEADER: &str = "quoron-forwarded";
/// How long a call without a deadline waits for a leader.
const DEFAULT_HOLD: Duration = Duration::from_secs(10);
const PAUSE_BETWEEN_TRIES: Duration = Duration::from_millis(25);

const NO_LEADER: &str = "the cluster has no leader; a majority of its nodes must be up and in touch \
    (if their disks are lost, see `quoron cluster recover`)";

#[derive(Clone)]
pub struct Router<S> {
    node: Arc<Node>,
    authenticator: Arc<Authenticator>,
    services: S,
}

impl<S> Service<Request<Body>> for Router<S>
where
    S: Service<Request<Body>, Response = Response<Body>, Error = Infallible, Future: Send>
        + Clone
        + Send
        + Sync
        + 'static,
{
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response<Body>, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let (router, is_grpc) = (self.clone(), is_grpc(request.headers()));
        Box::pin(async move {
            Ok(router.route(request).await.unwrap_or_else(|status| match is_grpc {
                true => status.into_http(),
                false => quoron_console::to_json_error(status).map(Body::new),
            }))
        })
    }
}

impl<S> Router<S>
where
    S: Service<Request<Body>, Response = Response<Body>, Error = Infallible, Future: Send>
        + Clone
        + Send
        + Sync
        + 'static,
{
    pub fn new(node: Arc<Node>, authenticator: Arc<Authenticator>, services: S) -> Self {
        Self { node, authenticator, services }
    }

    async fn route(self, mut request: Request<Body>) -> Result<Response<Body>, Status> {
        let method = methods::at(request.uri().path());
        let Some(caller) = self.authenticator.check(request.headers(), method.access).await? else {
            let counted = method.streams_responses.then(|| self.authenticator.count_stream("", false)).transpose()?;
            return Ok(hold_while_open(self.serve_here(request).await, counted, std::future::pending()));
        };
        request.extensions_mut().insert(caller.clone());
        if !method.streams_responses {
            return self.dispatch(request, method).await;
        }
        let counted =
            self.authenticator.count_stream(&caller.token.name, method.access == Access::Namespace(Role::Executor))?;
        // Shared, or the responses could end for want of requests before they learn the cause.
        let withdrawal = Arc::clone(&self.authenticator).withdrawal(caller).shared();
        // A client that does not read would not be stopped by the end of its responses.
        if method.streams_requests {
            request = request.map(|body| bodies::until(body, withdrawal.clone()));
        }
        Ok(hold_while_open(self.dispatch(request, method).await?, Some(counted), withdrawal))
    }

    async fn dispatch(&self, request: Request<Body>, method: Method) -> Result<Response<Body>, Status> {
        if !method.on_leader {
            return Ok(self.serve_here(request).await);
        }
        let (mut parts, body) = request.into_parts();
        let is_forwarded = parts.headers.insert(FORWARDED_HEADER, HeaderValue::from_static("1")).is_some();
        if !is_forwarded {
            parts.headers.insert(CALL_ID_HEADER, unique_id().parse().expect("hexadecimal digits are a valid header"));
        }
        let body = Replayable::new(body, method).await?;
        // With a deadline, the server's own timeout ends the call.
        let hold = if parts.headers.contains_key("grpc-timeout") { Duration::MAX } else { DEFAULT_HOLD };
        let too_late = || match self.node.has_leader() {
            true => Status::unavailable("the call has not ended within 10 s, and may yet take effect"),
            false => Status::unavailable(NO_LEADER),
        };
        tokio::time::timeout(hold, self.reach_leader(&parts, &body, method, is_forwarded))
            .await
            .map_err(|_| too_late())?
    }

    async fn reach_leader(
        &self,
        parts: &Parts,
        body: &Replayable,
        method: Method,
        is_forwarded: bool,
    ) -> Result<Response<Body>, Status> {
        let mut routes = self.node.route.subscribe();
        loop {
            let route = routes.borrow_and_update().clone();
            if is_forwarded && !route.is_local {
                return Err(lost_leadership());
            }
            let request = Request::from_parts(parts.clone(), body.copy().ok_or_else(lost_leadership)?);
            let response = tokio::select! {
                response = self.try_route(&route, request, method, routes.clone()) => response,
                _ = routes.changed() => continue,
            };
            if let Some(response) = response.filter(|response| !is_unavailable(response)) {
                return Ok(response);
            }
            let _ = tokio::time::timeout(PAUSE_BETWEEN_TRIES, routes.changed()).await;
        }
    }

    async fn try_route(
        &self,
        route: &Route,
        request: Request<Body>,
        method: Method,
        mut routes: watch::Receiver<Route>,
    ) -> Option<Response<Body>> {
        if route.is_local {
            // Only a leader that has applied its log knows of every revocation.
            self.node.leading().await.ok()?;
            if let Err(status) = self.authenticator.check_still_valid(request.extensions().get::<Caller>()?) {
                return Some(status.into_http());
            }
            return Some(self.serve_here(request).await);
        }
        let channel = self.node.peers.channel(route.leader.as_ref()?, Lane::Forwarding);
        let (head, body) = channel.oneshot(request).await.ok()?.into_parts();
        // A status in the headers must end the stream with them, or other gRPC libraries wait for trailers.
        if head.headers.contains_key(Status::GRPC_STATUS) {
            return Some(Response::from_parts(head, Body::empty()));
        }
        if !method.streams_responses {
            return Some(Response::from_parts(head, Body::new(body.collect().await.ok()?)));
        }
        // A frozen leader would never end the stream itself.
        let rerouted = async move {
            let _ = routes.changed().await;
            lost_leadership()
        };
        Some(Response::from_parts(head, bodies::until(body, rerouted)))
    }

    async fn serve_here(&self, request: Request<Body>) -> Response<Body> {
        let Ok(response) = self.services.clone().oneshot(request).await;
        response
    }
}

pub fn is_grpc(headers: &http::HeaderMap) -> bool {
    headers.get(http::header::CONTENT_TYPE).is_some_and(|value| value.as_bytes().starts_with(b"application/grpc"))
}

/// Counts a stream for as long as it is open, and ends it if `ending` resolves.
fn hold_while_open(
    response: Response<Body>,
    counted: Option<OpenStream>,
    ending: impl Future<Output = Status> + Send + 'static,
) -> Response<Body> {
    if counted.is_none() || response.headers().contains_key(Status::GRPC_STATUS) {
        return response;
    }
    response.map(|body| {
        bodies::until(body, async move {
            let _counted = counted;
            ending.await
        })
    })
}

fn is_unavailable(response: &Response<Body>) -> bool {
    response
        .headers()
        .get(Status::GRPC_STATUS)
        .is_some_and(|code| Code::from_bytes(code.as_bytes()) == Code::Unavailable)
}
