//! `JobService`.

use quoron_common::{
    or_default,
    trace::{self, Span, SpanKind},
};
use quoron_core::{InstanceId, State, access, limits, scheduled_time, spec};
use quoron_proto::{
    api::{self, job_service_server::JobService},
    store::{self, command::Action, put_jobs::Mode},
};
use tonic::{Request, Response, Status};

use super::{
    Api,
    calls::{identify, job_name},
    job_edits::{add_fire_times, only_job, put_one, with_fire_times},
    off_thread,
    paging::{Page, page_size},
    scope::{admit, token_of},
    to_status,
};

const JOBS_IN_A_LOOK: usize = 4096;

#[tonic::async_trait]
impl JobService for Api {
    async fn create_job(&self, request: Request<api::CreateJobRequest>) -> Result<Response<api::Job>, Status> {
        let (call, request) = identify(request, |request| &request.request_id)?;
        let job = api::Job { version: 0, ..request.job.unwrap_or_default() };
        self.commit(call, put_one(Mode::Create, job)?).await.map(only_job).map(Response::new)
    }

    async fn get_job(&self, request: Request<api::GetJobRequest>) -> Result<Response<api::Job>, Status> {
        let request = admit(request)?;
        let get = if request.show_deleted { State::get_any_job } else { State::get_job };
        let job = get(&*self.0.read().await?, &request.namespace, &request.name).map_err(to_status)?;
        Ok(Response::new(with_fire_times(job)))
    }

    async fn list_jobs(
        &self,
        request: Request<api::ListJobsRequest>,
    ) -> Result<Response<api::ListJobsResponse>, Status> {
        let mut request = admit(request)?;
        spec::check_enum::<api::job_status::Condition>("condition", request.condition).map_err(to_status)?;
        spec::check_within("search", request.search.len(), 0..=limits::KEY_BYTES).map_err(to_status)?;
        let (mut page, mut state) = (Page::new(page_size(request.page_size)), self.0.read().await?);
        // A long search lets apply have the state now and then.
        loop {
            let looked_at =
                state.search_jobs(&request).take(JOBS_IN_A_LOOK).try_fold((0, ""), |(count, _), (name, job)| {
                    job.is_none_or(|job| page.add(name.to_owned(), job)).then_some((count + 1, name))
                });
            let Some((JOBS_IN_A_LOOK, last)) = looked_at else { break };
            request.page_token = last.to_owned();
            drop(state);
            tokio::task::yield_now().await;
            state = self.0.state.read().await;
        }
        let (jobs, next_page_token) = page.finish();
        Ok(Response::new(api::ListJobsResponse { jobs, next_page_token }))
    }

    async fn update_job(&self, request: Request<api::UpdateJobRequest>) -> Result<Response<api::Job>, Status> {
        let (call, request) = identify(request, |request| &request.request_id)?;
        self.read_then_commit(call, || self.prepare_update(&request)).await.map(only_job).map(Response::new)
    }

    async fn delete_job(&self, request: Request<api::DeleteJobRequest>) -> Result<Response<api::Job>, Status> {
        let (call, request) = identify(request, |request| &request.request_id)?;
        let deletions =
            vec![store::DeleteJob { job: job_name(request.namespace, request.name), version: request.version }];
        let put = store::PutJobs { mode: Mode::Update.into(), deletions, ..Default::default() };
        self.commit(call, Action::PutJobs(put)).await.map(only_job).map(Response::new)
    }

    async fn restore_job(&self, request: Request<api::RestoreJobRequest>) -> Result<Response<api::Job>, Status> {
        let (call, request) = identify(request, |request| &request.request_id)?;
        self.read_then_commit(call, || self.prepare_restore(&request)).await.map(only_job).map(Response::new)
    }

    async fn pause_job(&self, request: Request<api::PauseJobRequest>) -> Result<Response<api::Job>, Status> {
        let (call, request) = identify(request, |request| &request.request_id)?;
        let pause = store::PauseJob { job: job_name(request.namespace, request.name), paused: true };
        self.commit(call, Action::PauseJob(pause)).await.map(Response::new)
    }

    async fn resume_job(&self, request: Request<api::ResumeJobRequest>) -> Result<Response<api::Job>, Status> {
        let (call, request) = identify(request, |request| &request.request_id)?;
        let resume = store::PauseJob { job: job_name(request.namespace, request.name), paused: false };
        self.commit(call, Action::PauseJob(resume)).await.map(with_fire_times).map(Response::new)
    }

    async fn apply_jobs(
        &self,
        request: Request<api::ApplyJobsRequest>,
    ) -> Result<Response<api::ApplyJobsResponse>, Status> {
        access::check_apply(&*token_of(&request)?, request.get_ref()).map_err(to_status)?;
        let (call, request) = identify(request, |request| &request.request_id)?;
        let api::ApplyJobsRequest { validate_only, omit_results, .. } = request;
        let put = off_thread(|| spec::check_apply(request)).await?.map_err(to_status)?;
        let mut response = match (validate_only, omit_results) {
            (true, true) => self.0.read().await?.check_edits(&put).map(|_| Default::default()).map_err(to_status)?,
            (true, false) => self.0.read().await?.preview(&put).map_err(to_status)?,
            (false, true) => {
                self.commit(call, Action::PutJobs(put)).await.map(|_: api::ApplyJobsResponse| Default::default())?
            }
            (false, false) => self.commit(call, Action::PutJobs(put)).await?,
        };
        off_thread(|| {
            add_fire_times(response.results.iter_mut().filter_map(|result| result.job.as_mut()));
            Response::new(response)
        })
        .await
    }

    async fn list_groups(
        &self,
        request: Request<api::ListGroupsRequest>,
    ) -> Result<Response<api::ListGroupsResponse>, Status> {
        let request = admit(request)?;
        let groups = self.0.read().await?.list_groups(or_default(&request.namespace));
        Ok(Response::new(api::ListGroupsResponse { groups }))
    }

    async fn trigger_job(
        &self,
        request: Request<api::TriggerJobRequest>,
    ) -> Result<Response<api::TriggerJobResponse>, Status> {
        let (traceparent, span) = trace_trigger(&request, &request.get_ref().name);
        let (call, request) = identify(request, |request| &request.request_id)?;
        let api::TriggerJobRequest { name, namespace, params, key, delay, at, force, range, .. } = request;
        let runs = vec![spec::check_trigger(api::Trigger { params, key, delay, at, range }).map_err(to_status)?];
        let trigger = store::Trigger { job: job_name(namespace, name), runs, forced: force, single: true, traceparent };
        let instance = Some(self.commit(call, Action::Trigger(trigger)).await.inspect_err(fail(span))?);
        Ok(Response::new(api::TriggerJobResponse { instance }))
    }

    async fn batch_trigger_job(
        &self,
        request: Request<api::BatchTriggerJobRequest>,
    ) -> Result<Response<api::BatchTriggerJobResponse>, Status> {
        let (traceparent, span) = trace_trigger(&request, &request.get_ref().name);
        let (call, request) = identify(request, |request| &request.request_id)?;
        let runs = spec::check_triggers(request.triggers).map_err(to_status)?;
        let times: Vec<_> =
            runs.iter().map(|run| store::Run { delay: run.delay, at: run.at, ..Default::default() }).collect();
        let trigger = store::Trigger {
            job: job_name(request.namespace, request.name.clone()),
            runs,
            traceparent,
            ..Default::default()
        };
        // The reply is kept for a day, so it holds what the ids are made from and not the ids.
        let made: store::Triggered = self.commit(call, Action::Trigger(trigger)).await.inspect_err(fail(span))?;
        let id = |(run, serial)| {
            InstanceId { job: &request.name, scheduled: scheduled_time(run, made.time), serial: Some(serial) }
                .to_string()
        };
        Ok(Response::new(api::BatchTriggerJobResponse {
            instance_ids: times.iter().zip(made.first_serial..).map(id).collect(),
        }))
    }

    async fn list_missed_spans(
        &self,
        request: Request<api::ListMissedSpansRequest>,
    ) -> Result<Response<api::ListMissedSpansResponse>, Status> {
        self.missed_spans(admit(request)?).await.map(Response::new)
    }

    async fn replay_job(&self, request: Request<api::ReplayJobRequest>) -> Result<Response<api::RunsMade>, Status> {
        let (call, request) = identify(request, |request| &request.request_id)?;
        self.read_then_commit(call, || self.prepare_replay(&request)).await.map(Response::new)
    }

    async fn backfill_job(&self, request: Request<api::BackfillJobRequest>) -> Result<Response<api::RunsMade>, Status> {
        let (call, request) = identify(request, |request| &request.request_id)?;
        self.read_then_commit(call, || self.prepare_backfill(&request)).await.map(Response::new)
    }

    async fn cancel_backfill(
        &self,
        request: Request<api::CancelBackfillRequest>,
    ) -> Result<Response<api::RunsMade>, Status> {
        let (call, request) = identify(request, |request| &request.request_id)?;
        let job = store::JobName { namespace: request.namespace, name: request.name };
        self.commit(call, Action::CancelBackfill(job)).await.map(Response::new)
    }
}

/// The context that the trigger's attempts go on from, and this call's own span.
fn trace_trigger<M>(request: &Request<M>, job: &str) -> (String, Option<Span>) {
    let given = request.metadata().get(trace::HEADER).and_then(|value| value.to_str().ok());
    let mut traceparent = trace::normalize(given.unwrap_or_default());
    let name = format!("trigger {}", &job[..job.floor_char_boundary(limits::NAME_BYTES)]);
    let span = Span::start(&name, SpanKind::Producer, &mut traceparent);
    (traceparent, span)
}

fn fail(span: Option<Span>) -> impl FnOnce(&Status) {
    |status| span.into_iter().for_each(|mut span| span.fail(status.message().to_owned()))
}
