//! The API's clients, over any channel and with one token.

use quoron_proto::api::{
    auth_service_client::AuthServiceClient, channel_service_client::ChannelServiceClient,
    cluster_service_client::ClusterServiceClient, executor_service_client::ExecutorServiceClient,
    instance_service_client::InstanceServiceClient, job_service_client::JobServiceClient,
    namespace_service_client::NamespaceServiceClient,
};
use tonic::{
    body::Body,
    client::Grpc,
    codegen::{Service, http},
    service::interceptor::InterceptedService,
};
use tower::BoxError;

use crate::credentials::{Bearer, Secret};

/// Replies may repeat a whole request with additions, so they get more room than requests do.
const MAX_REPLY_BYTES: usize = 16 * crate::MAX_MESSAGE_BYTES;

#[derive(Clone)]
pub struct Services<C> {
    transport: InterceptedService<C, Bearer>,
}

impl<C> Services<C>
where
    C: Service<http::Request<Body>, Response = http::Response<Body>, Error: Into<BoxError>> + Clone,
{
    pub fn new(channel: C, token: &Secret) -> Self {
        Self { transport: InterceptedService::new(channel, Bearer::new(token)) }
    }

    /// For a method that is known only by its descriptor.
    pub fn untyped(&self) -> Grpc<InterceptedService<C, Bearer>> {
        Grpc::new(self.transport.clone()).max_decoding_message_size(MAX_REPLY_BYTES)
    }

    pub fn jobs(&self) -> JobServiceClient<InterceptedService<C, Bearer>> {
        JobServiceClient::new(self.transport.clone()).max_decoding_message_size(MAX_REPLY_BYTES)
    }

    pub fn instances(&self) -> InstanceServiceClient<InterceptedService<C, Bearer>> {
        InstanceServiceClient::new(self.transport.clone()).max_decoding_message_size(MAX_REPLY_BYTES)
    }

    pub fn executors(&self) -> ExecutorServiceClient<InterceptedService<C, Bearer>> {
        ExecutorServiceClient::new(self.transport.clone()).max_decoding_message_size(MAX_REPLY_BYTES)
    }

    pub fn namespaces(&self) -> NamespaceServiceClient<InterceptedService<C, Bearer>> {
        NamespaceServiceClient::new(self.transport.clone())
    }

    pub fn auth(&self) -> AuthServiceClient<InterceptedService<C, Bearer>> {
        AuthServiceClient::new(self.transport.clone())
    }

    pub fn channels(&self) -> ChannelServiceClient<InterceptedService<C, Bearer>> {
        ChannelServiceClient::new(self.transport.clone())
    }

    pub fn cluster(&self) -> ClusterServiceClient<InterceptedService<C, Bearer>> {
        ClusterServiceClient::new(self.transport.clone())
    }
}
