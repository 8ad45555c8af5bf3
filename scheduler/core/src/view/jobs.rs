//! Jobs and their missed spans.

use prost::Message;
use quoron_common::{schedule, time::to_timestamp};
use quoron_proto::{
    api,
    store::{self, span::Reason},
};

use super::PathRange;
use crate::{
    Rejection, State,
    definition::{Needs, Policy},
    model::Job,
};

impl State {
    pub fn get_job(&self, namespace: &str, name: &str) -> Result<api::Job, Rejection> {
        self.find_job(namespace, name).map(|job| self.job_view(job))
    }

    /// In order of name, from the one after `after`.
    pub fn list_jobs(&self, namespace: &str, prefix: &str, after: &str) -> impl Iterator<Item = api::Job> {
        self.jobs_in(PathRange::new(namespace, prefix, after))
            .filter(|job| !job.is_deleted())
            .map(|job| self.job_view(job))
    }

    /// The spans in memory of one job, oldest first.
    pub fn missed_spans(&self, namespace: &str, name: &str) -> Result<Vec<api::MissedSpan>, Rejection> {
        let job = self.job_named(namespace, name).ok_or_else(|| Rejection::not_found("job", namespace, name))?;
        Ok(job.missed.iter().map(|span| missed_span(namespace, name, span)).collect())
    }

    /// The names of the jobs that have missed spans, in order, from the one after `after`.
    pub fn jobs_with_misses(&self, namespace: &str, after: &str) -> impl Iterator<Item = &str> {
        let jobs = self.jobs_in(PathRange::new(namespace, "", after));
        jobs.filter(|job| !job.missed.is_empty()).map(|job| job.definition.name())
    }

    fn jobs_in(&self, range: PathRange) -> impl Iterator<Item = &Job> {
        let paths = self.index.job_paths.range::<str, _>(range.bounds());
        paths.take_while(move |(path, _)| range.contains(path)).filter_map(|(_, uid)| self.jobs.get(*uid))
    }

    /// Of the coming due times it gives only the first, because the others need zone data.
    pub(crate) fn job_view(&self, job: &Job) -> api::Job {
        let policy = &job.definition.policy;
        let status = api::JobStatus {
            next_fire_times: to_timestamp(job.cursor).filter(|_| !job.is_paused()).into_iter().collect(),
            live_instances: job.live,
            backlog_time: job.backlog.first().and_then(|head| to_timestamp(head.next)),
            last_state: job.last_state,
            last_end_time: to_timestamp(job.last_ended),
            notice: if job.is_deleted() {
                "it is deleted".to_owned()
            } else if job.is_paused() {
                "it is paused; its due times are recorded as missed".to_owned()
            } else if !self.is_served(policy) {
                no_executor(policy)
            } else if job.cursor == 0 && job.last_ended == 0 && job.live == 0 && is_scheduled(job) {
                "its schedule has no due time in the future".to_owned()
            } else {
                String::new()
            },
            create_time: to_timestamp(job.created),
            update_time: to_timestamp(job.updated),
            delete_time: to_timestamp(job.deleted),
        };
        api::Job {
            paused: job.is_paused().then_some(true),
            uid: job.uid,
            version: job.version,
            status: Some(status),
            ..job.definition.spec()
        }
    }
}

fn is_scheduled(job: &Job) -> bool {
    let timing = store::Timing::decode(&*job.definition.timing).unwrap_or_default();
    !timing.cron.is_empty() || timing.every != 0 || timing.at != 0
}

pub(super) fn no_executor(policy: &Policy) -> String {
    let ability = match &policy.needs {
        Needs::Commands => "runs commands".to_owned(),
        Needs::Handler(handler) => format!("has the handler {handler:?}"),
    };
    format!("no ready executor in the group {:?} {ability}", policy.group_name)
}

pub fn missed_span(namespace: &str, job: &str, span: &store::Span) -> api::MissedSpan {
    let reason = match span.reason() {
        Reason::Paused => "the job was paused",
        Reason::TooLate | Reason::Unspecified => "they could not start within max_wait",
        Reason::Deleted => "the job was deleted before they could start",
    };
    api::MissedSpan {
        job: job.to_owned(),
        namespace: namespace.to_owned(),
        schedule: schedule::describe(&store::Timing::decode(&*span.timing).unwrap_or_default()),
        from_time: to_timestamp(span.first),
        to_time: to_timestamp(span.last),
        count: span.count,
        reason: reason.to_owned(),
    }
}
