//! The commands for calls that change jobs, and the finishing of their replies.

use prost_reflect::DynamicMessage;
use quoron_common::{schedule::Schedule, time};
use quoron_core::{Invalid, Rejection, limits, spec};
use quoron_proto::{
    api,
    store::{self, command::Action, put_jobs::Mode},
};
use tonic::Status;

use super::{Api, calls::job_name, to_status};

const FIRE_TIMES_SHOWN: usize = 3;

pub fn put_one(mode: Mode, job: api::Job) -> Result<Action, Status> {
    let jobs = vec![spec::check_job(job).map_err(to_status)?];
    Ok(Action::PutJobs(store::PutJobs { mode: mode.into(), jobs, ..Default::default() }))
}

pub fn put_many(request: api::ApplyJobsRequest) -> Result<store::PutJobs, Invalid> {
    if request.jobs.len() + request.deletions.len() + request.groups.len() + request.channels.len()
        > limits::JOBS_IN_ONE_APPLY
    {
        return Err(Invalid::new("jobs", format!("one call takes at most {}", limits::JOBS_IN_ONE_APPLY)));
    }
    let deletion = |job: api::Job| store::DeleteJob { job: job_name(job.namespace, job.name), version: job.version };
    Ok(store::PutJobs {
        mode: Mode::Unspecified.into(),
        jobs: spec::check_each("jobs", request.jobs, spec::check_job)?,
        deletions: request.deletions.into_iter().map(deletion).collect(),
        groups: spec::check_each("groups", request.groups, spec::check_group)?,
        channels: spec::check_each("channels", request.channels, spec::check_channel)?,
    })
}

impl Api {
    pub(super) async fn prepare_update(&self, request: &api::UpdateJobRequest) -> Result<Action, Status> {
        let changes = request.job.clone().unwrap_or_default();
        let current = self.0.read().await?.get_job(&changes.namespace, &changes.name).map_err(to_status)?;
        if changes.version != 0 && changes.version != current.version {
            return Err(to_status(Rejection::VersionConflict {
                job: current.name,
                expected: changes.version,
                actual: current.version,
            }));
        }
        let paths = request.update_mask.as_ref().map_or(&[][..], |mask| &mask.paths);
        put_one(
            Mode::Update,
            api::Job { version: current.version, ..merge(&current, &changes, paths).map_err(to_status)? },
        )
    }

    pub(super) async fn prepare_restore(&self, request: &api::RestoreJobRequest) -> Result<Action, Status> {
        put_one(
            Mode::Restore,
            self.0.read().await?.get_deleted_job(&request.namespace, &request.name).map_err(to_status)?,
        )
    }
}

pub fn only_job(mut response: api::ApplyJobsResponse) -> api::Job {
    with_fire_times(response.results.pop().and_then(|result| result.job).unwrap_or_default())
}

/// The state machine knows the next due time. Those after it need zone data. A dry run's job has no uid, and no time.
pub fn with_fire_times(mut job: api::Job) -> api::Job {
    let (timing, is_previewed) = (spec::timing_of(&job), job.uid == 0 && !job.paused());
    if let Some(times) = job.status.as_mut().map(|status| &mut status.next_fire_times)
        && (is_previewed || !times.is_empty())
        && let Ok(schedule) = Schedule::new(&timing)
    {
        let after = if is_previewed { time::now() } else { time::from_timestamp(times.last().copied()) };
        times.extend(schedule.times_after(after).take(FIRE_TIMES_SHOWN - times.len()).filter_map(time::to_timestamp));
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
