//! Jobs and their missed spans.

use prost::Message;
use quoron_common::{or_default, schedule, time::to_timestamp};
use quoron_proto::{
    api,
    store::{self, span::Reason},
};

use super::PathRange;
use crate::{
    Rejection, State,
    index::{Paths, Sieve},
    model::Job,
    policy::{Needs, Policy, Work},
};

impl State {
    pub fn get_job(&self, namespace: &str, name: &str) -> Result<api::Job, Rejection> {
        self.find_job(namespace, name).map(|job| self.job_view(job))
    }

    /// Deleted or not.
    pub fn get_any_job(&self, namespace: &str, name: &str) -> Result<api::Job, Rejection> {
        self.get_job(namespace, name).or_else(|missing| self.get_deleted_job(namespace, name).map_err(|_| missing))
    }

    pub fn get_deleted_job(&self, namespace: &str, name: &str) -> Result<api::Job, Rejection> {
        match self.job_named(namespace, name) {
            Some(job) if job.is_deleted() => Ok(self.job_view(job)),
            Some(_) => Err(Rejection::AlreadyExists(format!("the job {name:?} is not deleted"))),
            None => Err(Rejection::not_found("deleted job", or_default(namespace), name)),
        }
    }

    /// The groups that have a limit, in order of name.
    pub fn list_groups(&self, namespace: &str) -> Vec<api::Group> {
        let mut groups: Vec<_> =
            self.group_limits.values().filter(|group| group.namespace == namespace).cloned().collect();
        groups.sort_by(|a, b| a.name.cmp(&b.name));
        groups
    }

    /// The spans in memory of one job, oldest first.
    pub fn missed_spans(&self, namespace: &str, name: &str) -> Result<Vec<api::MissedSpan>, Rejection> {
        let job = self.job_named(namespace, name).ok_or_else(|| Rejection::not_found("job", namespace, name))?;
        Ok(job.missed.iter().map(|span| missed_span(namespace, name, span)).collect())
    }

    /// The names of the jobs that have missed spans, in order, from the one after `after`.
    pub fn jobs_with_misses(&self, namespace: &str, after: &str) -> impl Iterator<Item = &str> {
        let jobs = self.jobs_in(&self.index.job_paths, PathRange::new(namespace, "", after), Sieve::MISSED_SPANS);
        jobs.map(|job| job.definition.name())
    }

    pub(super) fn jobs_in<'a>(
        &'a self,
        paths: &'a Paths,
        range: PathRange,
        wanted: Sieve,
    ) -> impl Iterator<Item = &'a Job> {
        let listed = paths.range::<str, _>(range.bounds()).map(|(_, listed)| listed);
        listed.filter(move |(_, sieve)| sieve.may_hold(wanted)).filter_map(|(uid, _)| self.jobs.get(*uid))
    }

    /// Of the coming due times it gives only the first, because the others need zone data.
    pub(crate) fn job_view(&self, job: &Job) -> api::Job {
        self.job_view_with(job, job.definition.spec())
    }

    /// For a caller that has already decoded the definition.
    pub(crate) fn job_view_with(&self, job: &Job, spec: api::Job) -> api::Job {
        let extras = job.extras.as_deref();
        let status = api::JobStatus {
            next_fire_times: to_timestamp(job.cursor).filter(|_| self.pause_over(job).is_none()).into_iter().collect(),
            live_instances: job.live,
            backlog_time: job.backlog.first().and_then(|head| to_timestamp(head.next)),
            requested_runs: job.orders().iter().map(|order| order.times.len() as u32).sum(),
            expired_runs: job.expired().len() as u32,
            last_state: job.last_state,
            last_reason: extras.map(|extras| extras.last_reason.clone()).unwrap_or_default(),
            last_end_time: to_timestamp(job.last_ended),
            last_success_time: to_timestamp(job.last_succeeded),
            recent_states: job.recent_states().collect(),
            conditions: job.conditions().iter().map(i32::from).collect(),
            missed_span: (job.troubling_span().filter(|_| !job.is_deleted()))
                .map(|span| Box::new(missed_span(job.definition.namespace(), job.definition.name(), span))),
            notice: self.notice(job),
            create_time: to_timestamp(job.created),
            update_time: to_timestamp(job.updated),
            delete_time: to_timestamp(job.deleted),
        };
        api::Job {
            paused: job.is_paused().then_some(true),
            uid: job.uid,
            version: job.version,
            status: Some(Box::new(status)),
            ..spec
        }
    }

    fn notice(&self, job: &Job) -> String {
        let policy = &job.definition.policy;
        if job.is_deleted() {
            "it is deleted".to_owned()
        } else if let Some(paused) = self.pause_over(job) {
            format!("{paused} is paused: nothing starts, and due times are recorded as missed")
        } else if let Some(notice) = self.lack_of_executor(policy) {
            notice
        } else if !job.backlog.is_empty() {
            "it is behind its schedule, and works through its backlog in order".to_owned()
        } else if job.cursor == 0 && job.last_ended == 0 && job.live == 0 && is_scheduled(job) {
            "its schedule has no due time in the future".to_owned()
        } else {
            String::new()
        }
    }

    pub(crate) fn lack_of_executor(&self, policy: &Policy) -> Option<String> {
        if self.is_served(policy) {
            return None;
        }
        let Needs { work, selector, resources, exclusive } = &policy.needs;
        let mut abilities = vec![match work {
            Work::Commands => "runs commands".to_owned(),
            Work::Handler(handler) => format!("has the handler {handler:?}"),
            Work::Http(target) => format!("may call {target}"),
        }];
        abilities.extend(exclusive.then(|| "runs exclusive jobs".to_owned()));
        let api::Resources { cpu, memory } = resources.to_resources();
        abilities.extend(selector.iter().map(|(label, value)| format!("has the label {label}={value}")));
        abilities.extend(
            [(cpu, "cpu"), (memory, "memory")]
                .iter()
                .filter(|(amount, _)| !amount.is_empty())
                .map(|(amount, of)| format!("has {amount} {of}")),
        );
        Some(format!("no ready executor in the group {:?} {}", policy.group_name, abilities.join(" and ")))
    }
}

fn is_scheduled(job: &Job) -> bool {
    let timing = store::Timing::decode(&*job.definition.timing).unwrap_or_default();
    !timing.cron.is_empty() || timing.every != 0 || timing.at != 0 || timing.delay != 0
}

pub fn missed_span(namespace: &str, job: &str, span: &store::Span) -> api::MissedSpan {
    let reason = match span.reason() {
        Reason::Paused => "the job, its namespace or the cluster was paused",
        Reason::TooLate | Reason::Unspecified => "they could not start within max_wait",
        Reason::NoLeaderOrExecutor => {
            "there was no leader or no executor, and the job's `missed` rule passes them over"
        }
        Reason::Deleted => "the job was deleted before they could start",
        Reason::MayHaveRun => "they may have run, after the state that the cluster was restored or recovered from",
    };
    api::MissedSpan {
        job: job.to_owned(),
        namespace: namespace.to_owned(),
        schedule: schedule::describe(&store::Timing::decode(&*span.timing).unwrap_or_default()),
        from_time: to_timestamp(span.first),
        to_time: to_timestamp(span.last),
        count: span.count,
        reason: reason.to_owned(),
        replayed: span.replayed,
        archived: false,
    }
}
