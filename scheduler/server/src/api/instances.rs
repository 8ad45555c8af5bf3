//! `InstanceService`. An instance is in the state while it is live, and in the history after that.

use std::{collections::BTreeMap, sync::Arc};

use quoron_common::or_default;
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
    calls::{identify, job_name},
    paging::{page_size, parse_token, take_page},
    scope::admit,
    streams::Stream,
    to_status,
};

#[tonic::async_trait]
impl InstanceService for Api {
    type WatchInstancesStream = Stream<api::WatchInstancesResponse>;
    type ReadOutputStream = Stream<api::ReadOutputResponse>;

    async fn get_instance(&self, request: Request<api::GetInstanceRequest>) -> Result<Response<api::Instance>, Status> {
        let request = admit(request)?;
        self.find_instance(or_default(&request.namespace), &request.id, request.first_shard).await.map(Response::new)
    }

    async fn list_instances(
        &self,
        request: Request<api::ListInstancesRequest>,
    ) -> Result<Response<api::ListInstancesResponse>, Status> {
        let size = page_size(request.get_ref().page_size);
        let query = to_query(admit(request)?, size + 1)?;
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
                let state = self.find_instance(namespace, id, 0).await?.state().as_str_name();
                Err(to_status(Rejection::Precondition(format!("the instance {id:?} has already ended as {state}"))))
            }
            reply => reply.map(Response::new),
        }
    }

    async fn retry_instance(
        &self,
        request: Request<api::RetryInstanceRequest>,
    ) -> Result<Response<api::RetryInstanceResponse>, Status> {
        let (call, request) = identify(request, |request| &request.request_id)?;
        let instance: api::Instance = self.read_then_commit(call, || self.prepare_retry(&request)).await?;
        let passed_over = instance.progress.unwrap_or_default().succeeded;
        Ok(Response::new(api::RetryInstanceResponse {
            made: instance.shard_total - passed_over,
            passed_over,
            instance: Some(instance),
        }))
    }

    async fn read_output(
        &self,
        request: Request<api::ReadOutputRequest>,
    ) -> Result<Response<Self::ReadOutputStream>, Status> {
        super::output::open(self.clone(), admit(request)?).await.map(Response::new)
    }

    async fn watch_instances(
        &self,
        request: Request<api::WatchInstancesRequest>,
    ) -> Result<Response<Self::WatchInstancesStream>, Status> {
        super::watch::open(Arc::clone(&self.0), admit(request)?).await.map(Response::new)
    }
}

enum Found<'a> {
    Live(Box<api::Instance>),
    /// With its job's name.
    Ended(&'a str, Box<store::Instance>),
}

impl Api {
    async fn look_up<'a>(&self, namespace: &str, text: &'a str, first_shard: u32) -> Result<Found<'a>, Status> {
        let missing = || to_status(Rejection::not_found("instance", namespace, text));
        let id = InstanceId::parse(text).filter(|id| !id.job.is_empty()).ok_or_else(missing)?;
        if let Some(live) = self.0.read().await?.get_instance(namespace, id, first_shard) {
            return Ok(Found::Live(Box::new(live)));
        }
        Ok(Found::Ended(id.job, Box::new(self.0.history.instance(namespace, id).await?.ok_or_else(missing)?)))
    }

    pub(super) async fn find_instance(
        &self,
        namespace: &str,
        id: &str,
        first_shard: u32,
    ) -> Result<api::Instance, Status> {
        Ok(match self.look_up(namespace, id, first_shard).await? {
            Found::Live(instance) => *instance,
            Found::Ended(job, instance) => view::ended_instance(namespace, job, &instance, first_shard),
        })
    }

    async fn prepare_retry(&self, request: &api::RetryInstanceRequest) -> Result<Action, Status> {
        let namespace = or_default(&request.namespace);
        let Found::Ended(job, mut instance) = self.look_up(namespace, &request.id, u32::MAX).await? else {
            return Err(to_status(Rejection::Precondition(format!("the instance {:?} has not ended yet", request.id))));
        };
        instance.shards.iter_mut().for_each(|shard| shard.attempts.clear());
        Ok(Action::Retry(store::Retry {
            job: job_name(namespace.to_owned(), job.to_owned()),
            instance: Some(*instance),
        }))
    }
}

fn to_query(request: api::ListInstancesRequest, limit: usize) -> Result<InstanceQuery, Status> {
    let states = request.states.iter().map(|state| spec::check_enum("states", *state));
    let mut states = states.collect::<Result<Vec<_>, _>>().map_err(to_status)?;
    if states.is_empty() {
        states.extend((1..).map_while(|state| InstanceState::try_from(state).ok()));
    }
    let (from, to) = spec::check_range(request.from_time, request.to_time).map_err(to_status)?;
    let end = Position { scheduled: to, serial: u64::MAX };
    let resumed = parse_token(&request.page_token)?.map(|(scheduled, serial)| Position { scheduled, serial });
    Ok(InstanceQuery {
        namespace: or_default(&request.namespace).to_owned(),
        job: request.job,
        states,
        from,
        below: resumed.map_or(end, |resumed| resumed.min(end)),
        limit,
    })
}
