//! `ExecutorService`.

use std::sync::Arc;

use quoron_common::or_default;
use quoron_core::spec;
use quoron_proto::{
    api::{self, executor_service_server::ExecutorService},
    store::{self, command::Action},
};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use super::{
    Api,
    calls::{identify, unpack},
    paging::{page_size, take_page},
    scope::{admit, token_of},
    to_status,
};
use crate::leader::open_session;

#[tonic::async_trait]
impl ExecutorService for Api {
    type WorkStream = ReceiverStream<Result<api::WorkResponse, Status>>;

    async fn work(&self, request: Request<Streaming<api::WorkRequest>>) -> Result<Response<Self::WorkStream>, Status> {
        let leading = self.0.leading().await?;
        Ok(Response::new(open_session(Arc::clone(&self.0), leading, token_of(&request)?, request.into_inner())))
    }

    async fn report_results(
        &self,
        request: Request<api::ReportResultsRequest>,
    ) -> Result<Response<api::ReportResultsResponse>, Status> {
        let (token_name, mut request) = (token_of(&request)?.name.clone(), admit(request)?);
        spec::check_results(&mut request.results).map_err(to_status)?;
        let report = Action::GatewayReport(store::GatewayReport { token_name, request: Some(request) });
        unpack(self.0.leading().await?.propose(report.into()).await?).map(Response::new)
    }

    async fn list_executors(
        &self,
        request: Request<api::ListExecutorsRequest>,
    ) -> Result<Response<api::ListExecutorsResponse>, Status> {
        let request = admit(request)?;
        let state = self.0.read().await?;
        let executors = state.list_executors(&request.namespace, &request.page_token);
        let keyed = executors.map(|executor| (executor.id.clone(), executor));
        let (executors, next_page_token) = take_page(keyed, page_size(request.page_size));
        let namespace = or_default(&request.namespace);
        let groups =
            if request.page_token.is_empty() { state.demand(Some(namespace), self.0.now()) } else { Vec::new() };
        Ok(Response::new(api::ListExecutorsResponse { executors, next_page_token, groups }))
    }

    async fn drain_executor(
        &self,
        request: Request<api::DrainExecutorRequest>,
    ) -> Result<Response<api::Executor>, Status> {
        let (call, request) = identify(request, |request| &request.request_id)?;
        self.commit(call, Action::Drain(api::DrainExecutorRequest { request_id: String::new(), ..request }))
            .await
            .map(Response::new)
    }
}
