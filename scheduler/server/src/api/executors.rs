//! `ExecutorService`.

use std::sync::Arc;

use quoron_proto::api::{self, executor_service_server::ExecutorService};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use super::{
    Api,
    paging::{page_size, take_page},
};
use crate::leader::open_session;

#[tonic::async_trait]
impl ExecutorService for Api {
    type WorkStream = ReceiverStream<Result<api::WorkResponse, Status>>;

    async fn work(&self, request: Request<Streaming<api::WorkRequest>>) -> Result<Response<Self::WorkStream>, Status> {
        let leading = self.0.leading().await?;
        Ok(Response::new(open_session(Arc::clone(&self.0), leading, request.into_inner())))
    }

    async fn list_executors(
        &self,
        request: Request<api::ListExecutorsRequest>,
    ) -> Result<Response<api::ListExecutorsResponse>, Status> {
        let request = request.into_inner();
        let state = self.0.read().await?;
        let executors = state.list_executors(&request.namespace, &request.page_token);
        let keyed = executors.map(|executor| (executor.id.clone(), executor));
        let (executors, next_page_token) = take_page(keyed, page_size(request.page_size));
        Ok(Response::new(api::ListExecutorsResponse { executors, next_page_token }))
    }
}
