//! `JobService`.

use prost_reflect::DynamicMessage;
use quoron_common::{
    or_default,
    schedule::Schedule,
    time::{self, END_OF_TIME, Millis},
};
use quoron_core::{
    Invalid, limits, spec,
    view::{InstanceQuery, Position},
};
use quoron_proto::{
    api::{self, job_service_server::JobService},
    store::{self, command::Action, put_jobs::Mode},
};
use tonic::{Code, Request, Response, Status};

use super::{
    Api,
    calls::identify,
    paging::{page_size, parse_token, take_page},
    to_status,
};

const FIRE_TIMES_SHOWN: usize = 3;
/// How often an update without a version is redone because another came between its read and its write.
const UPDATE_TRIES: usize = 16;

#[tonic::async_trait]
impl JobService for Api {
    async fn create_job(&self, request: Request<api::CreateJobRequest>) -> Result<Response<api::Job>, Status> {
        let (call, request) = identify(request, |request| &request.request_id)?;
        let job = api::Job { version: 0, ..request.job.unwrap_or_default() };
        only_job(self.commit(call, put_one(Mode::Create, job)?).await?)
    }

    async fn get_job(&self, request: Request<api::GetJobRequest>) -> Result<Response<api::Job>, Status> {
        let request = request.into_inner();
        let job = self.0.read().await?.get_job(&request.namespace, &request.name).map_err(to_status)?;
        Ok(Response::new(with_fire_times(job)))
    }

    async fn list_jobs(
        &self,
        request: Request<api::ListJobsRequest>,
    ) -> Result<Response<api::ListJobsResponse>, Status> {
        let request = request.into_inner();
        let state = self.0.read().await?;
        let jobs = state.list_jobs(&request.namespace, &request.name_prefix, &request.page_token);
        let (jobs, next_page_token) = take_page(jobs.map(|job| (job.name.clone(), job)), page_size(request.page_size));
        Ok(Response::new(api::ListJobsResponse { jobs, next_page_token }))
    }

    async fn update_job(&self, request: Request<api::UpdateJobRequest>) -> Result<Response<api::Job>, Status> {
        let (call, request) = identify(request, |request| &request.request_id)?;
        if let Some(reply) = self.first_reply(&call).await? {
            return only_job(reply);
        }
        let (changes, paths) = (request.job.unwrap_or_default(), request.update_mask.unwrap_or_default().paths);
        let mut tries_left = if changes.version == 0 { UPDATE_TRIES } else { 1 };
        loop {
            let current = self.0.read().await?.get_job(&changes.namespace, &changes.name).map_err(to_status)?;
            let version = if changes.version == 0 { current.version } else { changes.version };
            let job = api::Job { version, ..merge(&current, &changes, &paths).map_err(to_status)? };
            tries_left -= 1;
            match self.commit(call.clone(), put_one(Mode::Update, job)?).await {
                Err(status) if status.code() == Code::Aborted && tries_left > 0 => {}
                reply => return only_job(reply?),
            }
        }
    }

    async fn delete_job(&self, request: Request<api::DeleteJobRequest>) -> Result<Response<api::Job>, Status> {
        let (call, request) = identify(request, |request| &request.request_id)?;
        let delete = store::DeleteJob { job: job_name(request.namespace, request.name), version: request.version };
        self.commit(call, Action::DeleteJob(delete)).await.map(Response::new)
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
        let (call, request) = identify(request, |request| &request.request_id)?;
        if request.jobs.len() > limits::JOBS_IN_ONE_APPLY {
            return Err(to_status(Invalid::new(
                "jobs",
                format!("one call takes at most {}", limits::JOBS_IN_ONE_APPLY),
            )));
        }
        let check = |(index, job)| {
            spec::check_job(job)
                .map_err(|invalid| to_status(Invalid { field: format!("jobs[{index}].{}", invalid.field), ..invalid }))
        };
        let jobs =
            off_thread(move || request.jobs.into_iter().enumerate().map(check).collect::<Result<_, _>>()).await??;
        let put = store::PutJobs { mode: Mode::Unspecified.into(), jobs };
        let mut response: api::ApplyJobsResponse = self.commit(call, Action::PutJobs(put)).await?;
        off_thread(|| {
            response.results.iter_mut().for_each(|result| result.job = result.job.take().map(with_fire_times));
            Response::new(response)
        })
        .await
    }

    async fn trigger_job(
        &self,
        request: Request<api::TriggerJobRequest>,
    ) -> Result<Response<api::TriggerJobResponse>, Status> {
        let (call, request) = identify(request, |request| &request.request_id)?;
        spec::check_params(&request.params).map_err(to_status)?;
        let trigger = store::Trigger {
            job: job_name(request.namespace, request.name),
            params: spec::to_param_list(request.params),
        };
        Ok(Response::new(api::TriggerJobResponse {
            instance: Some(self.commit(call, Action::Trigger(trigger)).await?),
        }))
    }

    async fn list_missed_spans(
        &self,
        request: Request<api::ListMissedSpansRequest>,
    ) -> Result<Response<api::ListMissedSpansResponse>, Status> {
        let request = request.into_inner();
        let (namespace, size) = (or_default(&request.namespace), page_size(request.page_size));
        let (resumed_job, before): (String, Millis) = parse_token(&request.page_token)?.unwrap_or_default();
        let mut jobs = vec![request.job.clone()];
        if request.job.is_empty() {
            let state = self.0.read().await?;
            let later = state.jobs_with_misses(namespace, &resumed_job).take(size + 1).map(str::to_owned);
            jobs = [resumed_job.clone()].into_iter().filter(|job| !job.is_empty()).chain(later).collect();
        } else {
            drop(self.0.read().await?);
        }
        let mut spans = Vec::new();
        for job in jobs {
            let before = if job == resumed_job { before } else { END_OF_TIME };
            spans.extend(self.spans_before(namespace, job, before, size + 1 - spans.len()).await?);
            if spans.len() > size {
                break;
            }
        }
        let keyed =
            spans.into_iter().map(|span| (format!("{}:{}", span.job, time::from_timestamp(span.from_time)), span));
        let (spans, next_page_token) = take_page(keyed, size);
        Ok(Response::new(api::ListMissedSpansResponse { spans, next_page_token }))
    }
}

impl Api {
    /// Latest first, from memory and then from the history.
    async fn spans_before(
        &self,
        namespace: &str,
        job: String,
        before: Millis,
        limit: usize,
    ) -> Result<Vec<api::MissedSpan>, Status> {
        let mut spans = self.0.state.read().await.missed_spans(namespace, &job).map_err(to_status)?;
        let below = Position { scheduled: before, serial: 0 };
        let query = InstanceQuery { namespace: namespace.to_owned(), job, states: Vec::new(), from: 0, below, limit };
        spans.extend(self.0.history.spans(query).await?);
        spans.retain(|span| time::from_timestamp(span.from_time) < before);
        spans.sort_by_key(|span| -time::from_timestamp(span.from_time));
        spans.dedup_by_key(|span| span.from_time);
        spans.truncate(limit);
        Ok(spans)
    }
}

/// For work that takes milliseconds, which the threads that carry heartbeats cannot spare.
async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, Status> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Status::internal(error.to_string()))
}

fn job_name(namespace: String, name: String) -> Option<store::JobName> {
    Some(store::JobName { namespace, name })
}

fn put_one(mode: Mode, job: api::Job) -> Result<Action, Status> {
    Ok(Action::PutJobs(store::PutJobs { mode: mode.into(), jobs: vec![spec::check_job(job).map_err(to_status)?] }))
}

fn only_job(mut response: api::ApplyJobsResponse) -> Result<Response<api::Job>, Status> {
    Ok(Response::new(with_fire_times(response.results.pop().and_then(|result| result.job).unwrap_or_default())))
}

/// The state machine knows the next due time. Those after it need zone data.
fn with_fire_times(mut job: api::Job) -> api::Job {
    let timing = spec::timing_of(&job);
    if let Some(times) = job.status.as_mut().map(|status| &mut status.next_fire_times)
        && let Some(first) = times.first().copied()
        && let Ok(schedule) = Schedule::new(&timing)
    {
        let later = schedule.times_after(time::from_timestamp(Some(first))).take(FIRE_TIMES_SHOWN - 1);
        times.extend(later.filter_map(time::to_timestamp));
    }
    job
}

/// Lays the fields of `changes` that a field mask names over `current`.
fn merge(current: &api::Job, changes: &api::Job, paths: &[String]) -> Result<api::Job, Invalid> {
    if paths.iter().any(|path| path == "*") {
        return Ok(changes.clone());
    }
    let descriptor = quoron_proto::descriptor_of::<api::Job>();
    let (mut job, source): (DynamicMessage, _) = (quoron_proto::to_dynamic(current), quoron_proto::to_dynamic(changes));
    let named = |path: &String| {
        descriptor
            .get_field_by_name(path)
            .ok_or_else(|| Invalid::new("update_mask", format!("a job has no top-level field {path:?}")))
    };
    let mut fields = paths.iter().map(named).collect::<Result<Vec<_>, _>>()?;
    if paths.is_empty() {
        fields.extend(source.fields().map(|(field, _)| field));
    }
    for field in fields {
        match source.has_field(&field) {
            true => job.set_field(&field, source.get_field(&field).into_owned()),
            false => job.clear_field(&field),
        }
    }
    let mut job: api::Job = job.transcode_to().map_err(|error| Invalid::new("job", error))?;
    (job.name, job.namespace) = (current.name.clone(), current.namespace.clone());
    // Unset would mean "leave as it is", but a mask that names it asks for it to be cleared.
    job.paused = job.paused.or(Some(false));
    Ok(job)
}
