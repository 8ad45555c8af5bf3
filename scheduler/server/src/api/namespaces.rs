//! `NamespaceService`.

use quoron_common::or_default;
use quoron_core::{access, spec};
use quoron_proto::{
    api::{self, namespace_service_server::NamespaceService},
    store::{self, command::Action},
};
use tonic::{Request, Response, Status};

use super::{
    Api,
    calls::identify,
    paging::{page_size, take_page},
    scope::{admit, token_of},
    to_status,
};

#[tonic::async_trait]
impl NamespaceService for Api {
    async fn get_namespace(
        &self,
        request: Request<api::GetNamespaceRequest>,
    ) -> Result<Response<api::Namespace>, Status> {
        let request = admit(request)?;
        Ok(Response::new(self.0.read().await?.get_namespace(checked(&request.name)?)))
    }

    async fn list_namespaces(
        &self,
        request: Request<api::ListNamespacesRequest>,
    ) -> Result<Response<api::ListNamespacesResponse>, Status> {
        let (token, request, state) = (token_of(&request)?, request.into_inner(), self.0.read().await?);
        let names = state.namespaces_with_jobs(&request.page_token);
        let keyed = names
            .filter(|name| access::check_namespace(&token, name).is_ok())
            .map(|name| (name, state.summarize(name)));
        let (namespaces, next_page_token) = take_page(keyed, page_size(request.page_size));
        Ok(Response::new(api::ListNamespacesResponse { namespaces, next_page_token }))
    }

    async fn get_overview(&self, request: Request<api::GetOverviewRequest>) -> Result<Response<api::Overview>, Status> {
        let request = admit(request)?;
        Ok(Response::new(self.0.read().await?.overview(checked(&request.namespace)?, self.0.now())))
    }

    async fn update_namespace(
        &self,
        request: Request<api::UpdateNamespaceRequest>,
    ) -> Result<Response<api::Namespace>, Status> {
        access::check_namespace_update(&*token_of(&request)?, request.get_ref()).map_err(to_status)?;
        let (call, request) = identify(request, |request| &request.request_id)?;
        let update = store::UpdateNamespace {
            name: checked(&request.name)?.to_owned(),
            paused: request.paused,
            quota: request.quota,
        };
        self.commit(call, Action::UpdateNamespace(update)).await.map(Response::new)
    }

    async fn set_cluster_paused(
        &self,
        request: Request<api::SetClusterPausedRequest>,
    ) -> Result<Response<api::SetClusterPausedResponse>, Status> {
        let (call, request) = identify(request, |request| &request.request_id)?;
        let update = store::UpdateNamespace { paused: Some(request.paused), ..Default::default() };
        let cluster: api::Namespace = self.commit(call, Action::UpdateNamespace(update)).await?;
        Ok(Response::new(api::SetClusterPausedResponse { paused: cluster.paused }))
    }
}

fn checked(name: &str) -> Result<&str, Status> {
    spec::check_name("name", or_default(name)).map(|()| or_default(name)).map_err(to_status)
}
