//! The one layer in front of every service. It checks the token, and takes the call to the leader.
//!
//! It works on HTTP/2 requests, so it needs no code for any one method. A call that meets an election is held and
//! sent again. That is safe because the first node gives it an id, for which the leader keeps a receipt.

use std::{
    convert::Infallible,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use futures::{StreamExt, future::BoxFuture};
use http::{HeaderValue, Request, Response, request::Parts};
use http_body::Frame;
use http_body_util::{BodyExt, BodyStream, Full, LengthLimitError, Limited, StreamBody};
use parking_lot::Mutex;
use quoron_common::{MAX_MESSAGE_BYTES, client::root_cause, credentials::unique_id};
use tokio::sync::watch;
use tonic::{Code, Status, body::Body};
use tower::{Service, ServiceExt};

use super::{
    auth::Authenticator,
    calls::CALL_ID_HEADER,
    errors::to_plain_http,
    methods::{self, Method},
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
        let router = self.clone();
        let content_type = request.headers().get(http::header::CONTENT_TYPE);
        let is_grpc = content_type.is_some_and(|value| value.as_bytes().starts_with(b"application/grpc"));
        Box::pin(async move {
            Ok(router.route(request).await.unwrap_or_else(if is_grpc { Status::into_http } else { to_plain_http }))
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

    async fn route(self, request: Request<Body>) -> Result<Response<Body>, Status> {
        let method = methods::at(request.uri().path());
        self.authenticator.check(request.headers(), method.access)?;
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
        let no_leader =
            || Status::unavailable("the cluster has no leader; a majority of its nodes must be up and in touch");
        tokio::time::timeout(hold, self.reach_leader(&parts, &body, method, is_forwarded))
            .await
            .map_err(|_| no_leader())?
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
        let frames = BodyStream::new(body).take_until(async move { routes.changed().await });
        let frames =
            frames.chain(futures::stream::once(async { Err(lost_leadership()) })).scan(false, |ended, frame| {
                let frame = (!*ended).then(|| frame.or_else(|status| unavailable_trailers(&status)));
                *ended = !matches!(&frame, Some(Ok(frame)) if frame.is_data());
                std::future::ready(frame)
            });
        Some(Response::from_parts(head, Body::new(StreamBody::new(frames))))
    }

    async fn serve_here(&self, request: Request<Body>) -> Response<Body> {
        let Ok(response) = self.services.clone().oneshot(request).await;
        response
    }
}

fn is_unavailable(response: &Response<Body>) -> bool {
    response
        .headers()
        .get(Status::GRPC_STATUS)
        .is_some_and(|code| Code::from_bytes(code.as_bytes()) == Code::Unavailable)
}

fn unavailable_trailers(cause: &Status) -> Result<Frame<Bytes>, Status> {
    let mut trailers = http::HeaderMap::new();
    Status::unavailable(root_cause(cause)).add_header(&mut trailers)?;
    Ok(Frame::trailers(trailers))
}

/// A request's body, for more than one try.
enum Replayable {
    Whole(Bytes),
    /// A stream can be offered again only until somebody starts to read it.
    Unread(Arc<Mutex<Option<Body>>>),
}

impl Replayable {
    async fn new(body: Body, method: Method) -> Result<Self, Status> {
        if method.streams_requests {
            return Ok(Self::Unread(Arc::new(Mutex::new(Some(body)))));
        }
        let frame_header_bytes = 5;
        match Limited::new(body, MAX_MESSAGE_BYTES + frame_header_bytes).collect().await {
            Ok(body) => Ok(Self::Whole(body.to_bytes())),
            Err(error) if error.is::<LengthLimitError>() => {
                Err(Status::out_of_range(format!("the request is larger than {} MiB", MAX_MESSAGE_BYTES >> 20)))
            }
            Err(error) => Err(Status::from_error(error)),
        }
    }

    fn copy(&self) -> Option<Body> {
        match self {
            Self::Whole(bytes) => Some(Body::new(Full::new(bytes.clone()))),
            Self::Unread(shared) => {
                shared.lock().is_some().then(|| Body::new(Offered { shared: Arc::clone(shared), taken: None }))
            }
        }
    }
}

/// Takes the shared body when it is first read.
struct Offered {
    shared: Arc<Mutex<Option<Body>>>,
    taken: Option<Body>,
}

impl http_body::Body for Offered {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let Self { shared, taken } = self.get_mut();
        Pin::new(taken.get_or_insert_with(|| shared.lock().take().unwrap_or_default())).poll_frame(context)
    }
}
