//! `InstanceService`. An instance is in the state while it is live, and in the history after that.

use std::collections::BTreeMap;

use quoron_common::{or_default, time::END_OF_TIME};
use quoron_core::{
    InstanceId, Rejection, spec,
    view::{self, InstanceQuery, Position},
};
use quoron_proto::{
    api::{self, instance::State as InstanceState, instance_service_server::InstanceService},
    store::{self, command::Action},
};
use tonic::{Code, Request, Response, Status};

use super::{
    Api,
    calls::identify,
    paging::{page_size, parse_token, take_page},
    to_status,
};

#[tonic::async_trait]
impl InstanceService for Api {
    async fn get_instance(&self, request: Request<api::GetInstanceRequest>) -> Result<Response<api::Instance>, Status> {
        let request = request.into_inner();
        self.find_instance(or_default(&request.namespace), &request.id).await.map(Response::new)
    }

    async fn list_instances(
        &self,
        request: Request<api::ListInstancesRequest>,
    ) -> Result<Response<api::ListInstancesResponse>, Status> {
        let size = page_size(request.get_ref().page_size);
        let query = to_query(request.into_inner(), size + 1)?;
        let live = self.0.read().await?.list_instances(&query);
        // One that ends between the two reads is in both, and the later account wins.
        let found: BTreeMap<_, _> = live.into_iter().chain(self.0.history.instances(query).await?).collect();
        let keyed = found.into_iter().rev().map(|(at, instance)| (format!("{}:{}", at.scheduled, at.serial), instance));
        let (instances, next_page_token) = take_page(keyed, size);
        Ok(Response::new(api::ListInstancesResponse { instances, next_page_token }))
    }

    async fn cancel_instance(
        &self,
        request: Request<api::CancelInstanceRequest>,
    ) -> Result<Response<api::Instance>, Status> {
        let (call, request) = identify(request, |request| &request.request_id)?;
        let (namespace, id) = (or_default(&request.namespace), &request.id);
        match self.commit(call, Action::Cancel(store::Cancel { namespace: namespace.to_owned(), id: id.clone() })).await
        {
            Err(status) if status.code() == Code::NotFound => {
                let state = self.find_instance(namespace, id).await?.state().as_str_name();
                Err(to_status(Rejection::Precondition(format!("the instance {id:?} has already ended as {state}"))))
            }
            reply => reply.map(Response::new),
        }
    }
}

impl Api {
    async fn find_instance(&self, namespace: &str, text: &str) -> Result<api::Instance, Status> {
        let missing = || to_status(Rejection::not_found("instance", namespace, text));
        let id = InstanceId::parse(text).filter(|id| !id.job.is_empty()).ok_or_else(missing)?;
        if let Some(live) = self.0.read().await?.get_instance(namespace, id) {
            return Ok(live);
        }
        let ended = self.0.history.instance(namespace, id).await?.ok_or_else(missing)?;
        Ok(view::ended_instance(namespace, id.job, &ended))
    }
}

fn to_query(request: api::ListInstancesRequest, limit: usize) -> Result<InstanceQuery, Status> {
    let states = request.states.iter().map(|state| spec::check_enum("states", *state));
    let mut states = states.collect::<Result<Vec<_>, _>>().map_err(to_status)?;
    if states.is_empty() {
        states.extend((1..).map_while(|state| InstanceState::try_from(state).ok()));
    }
    let to = spec::check_time("to_time", request.to_time).map_err(to_status)?;
    let end = Position { scheduled: if to == 0 { END_OF_TIME } else { to }, serial: u64::MAX };
    let resumed = parse_token(&request.page_token)?.map(|(scheduled, serial)| Position { scheduled, serial });
    Ok(InstanceQuery {
        namespace: or_default(&request.namespace).to_owned(),
        job: request.job,
        states,
        from: spec::check_time("from_time", request.from_time).map_err(to_status)?,
        below: resumed.map_or(end, |resumed| resumed.min(end)),
        limit,
    })
}
