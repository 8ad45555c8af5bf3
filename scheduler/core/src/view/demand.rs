//! How many executors a group needs for its jobs to meet `finish_within`.

use std::collections::BTreeMap;

use quoron_common::{
    range,
    time::{MINUTE, Millis},
};
use quoron_proto::{
    api::{self, instance::State as InstanceState},
    store::{Pace, instance::Stage},
};

use super::progress::progress_of;
use crate::{
    State,
    model::{Instance, Job},
};

/// Demand rises this long before a due time, which is enough to start machines.
const LEAD_TIME: Millis = 10 * MINUTE;
/// The part of `finish_within` that is planned for. The rest is for uneven shards and for failures.
const PLANNED_PART: f64 = 0.85;
/// The pace of a running instance counts in full once it is this far on. Until then the past counts too.
const TRUSTED_FRACTION: f64 = 0.1;
/// Of a job that has more, the earliest are looked at.
const INSTANCES_OF_A_JOB: usize = 1000;

impl State {
    /// For each group that has a job with `finish_within`, in order of name. With no namespace, for all of them.
    pub fn demand(&self, namespace: Option<&str>, now: Millis) -> Vec<api::GroupDemand> {
        let mut groups = BTreeMap::new();
        for job in self.index.paced.iter().filter_map(|(_, uid)| self.jobs.get(*uid)) {
            let policy = &job.definition.policy;
            if namespace.is_none_or(|namespace| namespace == policy.namespace) {
                *groups.entry((&policy.namespace, &policy.group_name, policy.group)).or_insert(0.0) +=
                    self.executors_for(job, now);
            }
        }
        let view = |((namespace, group, id), needed): ((&String, &String, _), f64)| api::GroupDemand {
            group: group.clone(),
            namespace: namespace.clone(),
            ready_executors: self.members(id).filter(|member| member.is_ready()).count() as u32,
            // Whatever else the group runs or has waiting needs one at least.
            desired_executors: (needed.ceil() as u32)
                .max(self.index.groups.get(id).is_some_and(|it| it.running > 0 || !it.queues.is_empty()).into()),
        };
        groups.into_iter().map(view).collect()
    }

    fn executors_for(&self, job: &Job, now: Millis) -> f64 {
        let policy = &job.definition.policy;
        let past = job.extras.as_ref().and_then(|extras| extras.pace);
        let live = self.live_instances(job.uid, 0..=now + LEAD_TIME).take(INSTANCES_OF_A_JOB);
        // One that is behind another needs the same executors afterwards, not more of them.
        let current: f64 = live
            .filter(|it| !it.background && it.stage() != Stage::Behind)
            .map(|it| it.executors_needed(past, now))
            .sum();
        if self.pause_over(job).is_some() || !self.is_due_soon(job, now) {
            return current;
        }
        // A range that comes with the trigger is not known yet, and is taken to be as it was.
        let units = policy.range.filter(|_| policy.after.is_empty()).map(range::length);
        let shards = if policy.is_broadcast { past.map_or(1, |past| past.shards) } else { policy.shards };
        current.max(executors(predict(past, units), policy.finish_within as f64 * PLANNED_PART, shards))
    }

    fn is_due_soon(&self, job: &Job, now: Millis) -> bool {
        let policy = &job.definition.policy;
        let mut parents = policy.after.iter().filter_map(|parent| self.job_named(&policy.namespace, parent));
        let is_near = |job: &Job| (1..=now + LEAD_TIME).contains(&job.cursor) || !job.backlog.is_empty();
        is_near(job) || parents.any(|parent| parent.running > 0 || is_near(parent))
    }
}

impl Instance {
    fn executors_needed(&self, past: Option<Pace>, now: Millis) -> f64 {
        let (pace, progress) = (self.pace(now), progress_of(self, now));
        let predicted = predict(past, Some(pace.units).filter(|units| *units != 0));
        let measured = (progress.fraction > 0.0).then(|| pace.work as f64 / progress.fraction);
        let whole = match (predicted, measured) {
            (Some(predicted), Some(measured)) => {
                predicted + (measured - predicted) * (progress.fraction / TRUSTED_FRACTION).min(1.0)
            }
            (predicted, measured) => predicted.or(measured).unwrap_or(0.0),
        };
        let window = self.definition.policy.finish_within as f64;
        let began = if self.is_scheduled() { self.scheduled } else { self.scheduled.max(self.created) };
        let elapsed = (now - began).max(0) as f64;
        // An instance that is late anyway asks for a bounded sprint.
        let time_left = (window * PLANNED_PART - elapsed).max(window * (1.0 - PLANNED_PART));
        let is_spread = self.state() == InstanceState::Running || !self.definition.policy.is_broadcast;
        let shards = if is_spread { progress.waiting + progress.running } else { past.map_or(1, |past| past.shards) };
        executors(Some(whole * (1.0 - progress.fraction)), time_left, shards)
    }
}

/// The work of an instance over `units` of range, in microseconds of one executor.
fn predict(past: Option<Pace>, units: Option<u64>) -> Option<f64> {
    past.map(|past| {
        past.work as f64 * units.filter(|_| past.units != 0).map_or(1.0, |units| units as f64 / past.units as f64)
    })
}

/// Some, even if nothing is known yet; and no more than there are shards to give them.
fn executors(work: Option<f64>, millis: f64, shards: u32) -> f64 {
    (work.unwrap_or(0.0) / 1000.0 / millis).min(shards.into()).max(f64::MIN_POSITIVE)
}
