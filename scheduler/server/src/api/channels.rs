//! `ChannelService`.

use quoron_common::credentials::unique_id;
use quoron_core::channels::status_of;
use quoron_proto::{
    api::{self, channel_service_server::ChannelService},
    store::{JobName, command::Action},
};
use tonic::{Request, Response, Status};

use super::{Api, calls::identify, scope::admit, to_status};
use crate::notify;

#[tonic::async_trait]
impl ChannelService for Api {
    async fn list_channels(
        &self,
        request: Request<api::ListChannelsRequest>,
    ) -> Result<Response<api::ListChannelsResponse>, Status> {
        let request = admit(request)?;
        let channels = self.0.read().await?.list_channels(&request.namespace).collect();
        Ok(Response::new(api::ListChannelsResponse { channels }))
    }

    async fn test_channel(
        &self,
        request: Request<api::TestChannelRequest>,
    ) -> Result<Response<api::ChannelStatus>, Status> {
        let (call, api::TestChannelRequest { name, namespace }) = identify(request, |_| "")?;
        let channel = self.0.read().await?.find_channel(&JobName { namespace, name }).map_err(to_status)?.clone();
        let (status, spec) = (status_of(&channel), channel.spec.unwrap_or_default());
        self.note(call, format!("channel {}", spec.name)).await?;
        let message = api::Notification {
            id: format!("test/{}", unique_id()),
            namespace: spec.namespace.clone(),
            channel: spec.name.clone(),
            text: format!("Quoron, {}: a test of the channel {}", spec.namespace, spec.name),
            ..Default::default()
        };
        let refused =
            |cause| to_status(quoron_core::Rejection::Precondition(format!("the message was not delivered: {cause}")));
        notify::send(&self.0, &spec, &message).await.map(|()| Response::new(status)).map_err(refused)
    }

    async fn delete_channel(
        &self,
        request: Request<api::DeleteChannelRequest>,
    ) -> Result<Response<api::ChannelStatus>, Status> {
        let (call, api::DeleteChannelRequest { name, namespace, .. }) =
            identify(request, |request| &request.request_id)?;
        self.commit(call, Action::DeleteChannel(JobName { namespace, name })).await.map(Response::new)
    }
}
