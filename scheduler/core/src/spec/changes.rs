//! Calls that change jobs.

use quoron_proto::{api, store};

use super::{check_channel, check_count, check_each, check_group, check_job};
use crate::{Invalid, Rejection, edits::check_version, limits};

pub fn check_apply(request: api::ApplyJobsRequest) -> Result<store::PutJobs, Invalid> {
    let api::ApplyJobsRequest { jobs, deletions, groups, channels, .. } = request;
    check_count("jobs", jobs.len() + deletions.len() + groups.len() + channels.len(), limits::JOBS_IN_ONE_APPLY)?;
    let deletion = |api::Job { namespace, name, version, .. }| store::DeleteJob {
        job: Some(store::JobName { namespace, name }),
        version,
    };
    Ok(store::PutJobs {
        mode: store::put_jobs::Mode::Unspecified.into(),
        jobs: check_each("jobs", jobs, check_job)?,
        deletions: deletions.into_iter().map(deletion).collect(),
        groups: check_each("groups", groups, check_group)?,
        channels: check_each("channels", channels, check_channel)?,
    })
}

/// Lays the fields of `changes` that a field mask names over `current`.
pub fn merge(current: &api::Job, changes: &api::Job, paths: &[String]) -> Result<api::Job, Rejection> {
    check_version(&current.name, changes.version, current.version)?;
    if paths.iter().any(|path| path == "*") {
        return Ok(api::Job { version: current.version, ..changes.clone() });
    }
    let descriptor = quoron_proto::descriptor_of::<api::Job>();
    let (mut job, source) = (quoron_proto::to_dynamic(current), quoron_proto::to_dynamic(changes));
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
    (job.name, job.namespace, job.version) = (current.name.clone(), current.namespace.clone(), current.version);
    // Unset would mean "leave as it is", but a mask that names it asks for it to be cleared.
    job.paused = job.paused.or(Some(false));
    Ok(job)
}
