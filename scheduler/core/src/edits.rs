//! What a set of changes to jobs would do, and whether it may. Apply and a dry run both ask here.

use std::collections::BTreeMap;

use prost::Message;
use quoron_common::or_default;
use quoron_proto::{
    api::{self, applied_job::Change},
    store::{self, put_jobs::Mode},
};

use crate::{
    Invalid, Rejection, State,
    cluster::Feature,
    dependencies, limits,
    model::Job,
    policy::{GroupId, Policy},
};

impl State {
    /// The reply that the changes would get, but for the coming due times.
    pub fn preview(&self, put: &store::PutJobs) -> Result<api::ApplyJobsResponse, Rejection> {
        let specs = self.check_edits(put)?;
        let changed = put.jobs.iter().zip(specs).map(|(put, spec)| {
            let current = self.find_job(&spec.namespace, &spec.name).ok();
            let (change, previous) = self.change_for(put, current);
            let paused = put.paused.unwrap_or(current.is_some_and(Job::is_paused)).then_some(true);
            let notice = self.lack_of_executor(&Policy::new(&spec)).unwrap_or_default();
            let job =
                api::Job { paused, status: Some(Box::new(api::JobStatus { notice, ..Default::default() })), ..spec };
            api::AppliedJob { job: Some(job), change: change.into(), previous }
        });
        let deleted = put.deletions.iter().map(|deletion| self.deletion_result(deletion));
        let groups = put.groups.iter().map(|group| self.group_result(group)).collect();
        let channels = put.channels.iter().map(|channel| self.channel_result(channel)).collect();
        Ok(api::ApplyJobsResponse { results: changed.chain(deleted).collect(), groups, channels })
    }

    /// Returns the jobs, decoded.
    pub fn check_edits(&self, put: &store::PutJobs) -> Result<Vec<api::Job>, Rejection> {
        let decode = |put: &store::PutJob| api::Job::decode(&*put.spec).map_err(|error| Invalid::new("job", error));
        let mut specs = Vec::with_capacity(put.jobs.len());
        put.jobs.iter().try_for_each(|put| decode(put).map(|spec| specs.push(spec)))?;
        if specs.iter().any(|spec| spec.exclusive) {
            self.check_feature(Feature::ExclusiveJobs)?;
        }
        let puts =
            put.jobs.iter().zip(&specs).map(|(put, spec)| (&spec.namespace, &spec.name, put.version, Some(spec)));
        let deletions = put
            .deletions
            .iter()
            .filter_map(|it| it.job.as_ref().map(|job| (&job.namespace, &job.name, it.version, None)));

        let (mut changes, mut new_jobs) = (BTreeMap::new(), BTreeMap::<&str, u64>::new());
        for (namespace, name, version, spec) in puts.chain(deletions) {
            let namespace = or_default(namespace);
            if changes.insert((namespace.to_owned(), name.clone()), spec).is_some() {
                return Err(Invalid::new("name", format!("the job {name:?} is given twice")).into());
            }
            match self.job_named(namespace, name) {
                Some(job) if job.is_deleted() == (put.mode() == Mode::Restore) => {
                    check_existing(job, put.mode(), version, spec.is_some())?
                }
                _ if matches!(put.mode(), Mode::Update | Mode::Restore) || version != 0 => {
                    return Err(Rejection::not_found("job", namespace, name));
                }
                known => *new_jobs.entry(namespace).or_default() += u64::from(known.is_none() && spec.is_some()),
            }
        }
        for (namespace, jobs) in new_jobs {
            self.check_quota(namespace, api::Quota { jobs, ..Default::default() })?;
        }
        dependencies::check(self, &changes)?;
        self.check_room_for_groups(&put.groups)?;
        self.check_channels(&put.channels, &specs)?;
        Ok(specs)
    }

    fn check_room_for_groups(&self, groups: &[api::Group]) -> Result<(), Rejection> {
        let is_new = |it: &&api::Group| {
            it.max_running != 0 && !self.group_limits.contains_key(&GroupId::new(&it.namespace, &it.name))
        };
        let mut counts = BTreeMap::<&str, usize>::new();
        groups.iter().filter(is_new).for_each(|group| *counts.entry(&group.namespace).or_default() += 1);
        for group in self.group_limits.values().take(if counts.is_empty() { 0 } else { usize::MAX }) {
            counts.entry(&group.namespace).and_modify(|count| *count += 1);
        }
        match counts.into_iter().find(|(_, count)| *count > limits::GROUPS) {
            Some((namespace, _)) => Err(Rejection::Exhausted(format!(
                "the namespace {namespace:?} may limit at most {} groups",
                limits::GROUPS
            ))),
            None => Ok(()),
        }
    }

    /// With the job as it was, for an update.
    pub(crate) fn change_for(&self, put: &store::PutJob, known: Option<&Job>) -> (Change, Option<Box<api::Job>>) {
        match known.filter(|job| !job.is_deleted()) {
            None => (Change::Created, None),
            Some(job)
                if job.definition.record.spec == put.spec
                    && put.paused.is_none_or(|paused| paused == job.is_paused()) =>
            {
                (Change::Unchanged, None)
            }
            Some(job) => (Change::Updated, Some(Box::new(self.job_view(job)))),
        }
    }

    pub(crate) fn deletion_result(&self, deletion: &store::DeleteJob) -> api::AppliedJob {
        let store::JobName { namespace, name } = deletion.job.clone().unwrap_or_default();
        let (change, job) = match self.get_job(&namespace, &name) {
            Ok(job) => (Change::Deleted, job),
            Err(_) => (Change::Unchanged, api::Job { namespace, name, ..Default::default() }),
        };
        api::AppliedJob { job: Some(job), change: change.into(), previous: None }
    }

    pub(crate) fn group_result(&self, group: &api::Group) -> api::AppliedGroup {
        let previous = self.group_limits.get(&GroupId::new(&group.namespace, &group.name));
        api::AppliedGroup {
            group: Some(group.clone()),
            previous_max_running: previous.map_or(0, |group| group.max_running),
        }
    }
}

fn check_existing(job: &Job, mode: Mode, expected: u64, is_edit: bool) -> Result<(), Rejection> {
    let name = job.definition.name();
    if mode == Mode::Create {
        return Err(Rejection::AlreadyExists(format!("the job {name:?} already exists; update it instead")));
    }
    check_version(name, expected, job.version)?;
    if is_edit { check_room_to_edit(job) } else { Ok(()) }
}

pub(crate) fn check_version(job: &str, expected: u64, actual: u64) -> Result<(), Rejection> {
    match expected == 0 || expected == actual {
        true => Ok(()),
        false => Err(Rejection::VersionConflict { job: job.to_owned(), expected, actual }),
    }
}

/// While a job has a backlog, each edit or pause adds a part to it.
pub(crate) fn check_room_to_edit(job: &Job) -> Result<(), Rejection> {
    if job.backlog.len() + job.pauses.len() >= 2 * limits::BACKLOG_PARTS {
        let name = job.definition.name();
        return Err(Rejection::Exhausted(format!(
            "the job {name:?} has been changed too often while it has a backlog"
        )));
    }
    Ok(())
}
