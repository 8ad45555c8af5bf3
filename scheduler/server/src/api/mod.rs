//! The gRPC edge: the layers, in one place, and the public services. They hold no scheduling rule.

mod auth;
mod backup;
mod bodies;
mod calls;
mod channels;
mod cluster;
mod errors;
mod executors;
mod health;
mod instances;
mod job_edits;
mod jobs;
mod listener;
mod methods;
mod missed;
mod namespaces;
mod output;
mod paging;
mod router;
mod scope;
mod status;
mod streams;
mod tokens;
mod watch;

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, TryFutureExt};
use quoron_common::MAX_MESSAGE_BYTES;
use quoron_proto::api::{
    auth_service_server::AuthServiceServer, channel_service_server::ChannelServiceServer,
    cluster_service_server::ClusterServiceServer, executor_service_server::ExecutorServiceServer,
    instance_service_server::InstanceServiceServer, job_service_server::JobServiceServer,
    namespace_service_server::NamespaceServiceServer,
};
use tonic::{body::Body, transport::Server};
use tonic_health::ServingStatus;
use tower::{Service, ServiceExt, util::BoxCloneSyncService};

use self::{
    auth::Authenticator,
    router::{Router, is_grpc},
};
pub use self::{errors::to_status, listener::Listener};
use crate::{metrics, node::Node, raft::PeerHandler};

/// Of the services that need no token.
const OPEN_MESSAGE_BYTES: usize = 4 << 10;

/// Implements every public service.
#[derive(Clone)]
struct Api(Arc<Node>);

/// For work that takes milliseconds, which the threads that carry heartbeats cannot spare.
pub async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, tonic::Status> {
    tokio::task::spawn_blocking(work).await.map_err(|error| tonic::Status::internal(error.to_string()))
}

pub async fn serve(node: Arc<Node>, listener: Listener) -> anyhow::Result<()> {
    let api = Api(Arc::clone(&node));
    let (reporter, health) = tonic_health::server::health_reporter();
    // It starts out as SERVING.
    reporter.set_service_status("", ServingStatus::NotServing).await;
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(quoron_proto::API_DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let services = metrics::routes(Arc::clone(&node))
        .add_service(JobServiceServer::new(api.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES))
        .add_service(InstanceServiceServer::new(api.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES))
        .add_service(ExecutorServiceServer::new(api.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES))
        .add_service(NamespaceServiceServer::new(api.clone()))
        .add_service(AuthServiceServer::new(api.clone()))
        .add_service(ChannelServiceServer::new(api.clone()))
        .add_service(ClusterServiceServer::new(api))
        .add_service(PeerHandler::service(Arc::clone(&node)))
        .add_service(health.max_decoding_message_size(OPEN_MESSAGE_BYTES))
        .add_service(reflection().build_v1()?.max_decoding_message_size(OPEN_MESSAGE_BYTES))
        .add_service(reflection().build_v1alpha()?.max_decoding_message_size(OPEN_MESSAGE_BYTES))
        .prepare();
    let router = Router::new(Arc::clone(&node), Arc::new(Authenticator::new(Arc::clone(&node))), services);
    let web = quoron_console::routes(BoxCloneSyncService::new(router.clone()), &node.config.cluster_secret);
    let either = tower::service_fn(move |request: http::Request<Body>| {
        match is_grpc(request.headers()) || request.uri().path() == metrics::PATH {
            true => router.clone().call(request).left_future(),
            false => web.clone().oneshot(request).map_ok(|response| response.map(Body::new)).right_future(),
        }
    });
    let server = Server::builder()
        .accept_http1(true)
        .http2_keepalive_interval(Some(Duration::from_secs(10)))
        .http2_keepalive_timeout(Some(Duration::from_secs(10)))
        // A node passes all of its executors' streams to the leader on one connection.
        .max_concurrent_streams(100_000)
        .serve_with_incoming(either, listener.connections());
    tokio::select! {
        result = server => Ok(result?),
        result = health::report(&node, reporter) => result,
    }
}
