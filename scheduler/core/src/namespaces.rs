//! The pauses and quotas of namespaces, and the pause of the whole cluster.

use quoron_common::time::Millis;
use quoron_proto::{
    api::{self, Quota},
    store::{self, Pause},
};

use crate::{Rejection, State, history_key, limits, model::Job};

/// The name under which the cluster's own pauses are kept.
const CLUSTER: &str = "";

pub(crate) fn is_paused(pauses: &[Pause]) -> bool {
    pauses.last().is_some_and(|pause| pause.until == 0)
}

pub(crate) fn set_paused(pauses: &mut Vec<Pause>, paused: bool, now: Millis) {
    match (is_paused(pauses), pauses.last_mut()) {
        (true, Some(pause)) if !paused => pause.until = now,
        (false, _) if paused => pauses.push(Pause { since: now, until: 0 }),
        _ => {}
    }
}

/// What an instance takes of the quota `bytes`.
pub(crate) fn quota_bytes(params: &str, key: &str) -> u64 {
    (params.len() + key.len()) as u64
}

impl State {
    pub fn get_namespace(&self, name: &str) -> api::Namespace {
        let paused = is_paused(self.namespace_pauses(name));
        api::Namespace { name: name.to_owned(), paused, quota: Some(self.quota(name)), usage: Some(self.usage(name)) }
    }

    pub fn is_cluster_paused(&self) -> bool {
        is_paused(self.namespace_pauses(CLUSTER))
    }

    /// Every pause that may cover a due time of the job.
    pub(crate) fn pauses<'a>(&'a self, job: &'a Job) -> impl Iterator<Item = &'a Pause> {
        job.pauses.iter().chain(self.namespace_pauses(job.definition.namespace())).chain(self.namespace_pauses(CLUSTER))
    }

    /// What is paused, if a pause holds the job now.
    pub(crate) fn pause_over(&self, job: &Job) -> Option<&'static str> {
        let scopes = [
            ("the job", &*job.pauses),
            ("the namespace", self.namespace_pauses(job.definition.namespace())),
            ("the cluster", self.namespace_pauses(CLUSTER)),
        ];
        scopes.into_iter().find(|(_, pauses)| is_paused(pauses)).map(|(scope, _)| scope)
    }

    /// Refuses what would take the namespace past a quota.
    pub(crate) fn check_quota(&self, name: &str, more: Quota) -> Result<(), Rejection> {
        let (quota, usage) = (self.quota(name), self.usage(name));
        let measures = [
            ("instances that wait or run", more.instances, usage.instances, quota.instances),
            ("delayed instances", more.delayed, usage.delayed, quota.delayed),
            ("bytes of parameters and keys", more.bytes, usage.bytes, quota.bytes),
            ("jobs", more.jobs, usage.jobs, quota.jobs),
        ];
        match measures.into_iter().find(|(_, more, used, quota)| *more > 0 && used + more > *quota) {
            None => Ok(()),
            Some((what, more, used, quota)) => Err(Rejection::Exhausted(format!(
                "the namespace {name:?} holds {used} {what}, so {more} more would pass its quota of {quota}"
            ))),
        }
    }

    pub(crate) fn update_namespace(&mut self, update: store::UpdateNamespace) -> api::Namespace {
        let (name, now) = (update.name, self.now());
        let record = self
            .namespaces
            .entry(name.clone())
            .or_insert_with(|| store::Namespace { name: name.clone(), ..Default::default() });
        record.quota = Some(overlay(record.quota.unwrap_or_default(), update.quota));
        if let Some(paused) = update.paused {
            set_paused(&mut record.pauses, paused, now);
            record.pauses.drain(..record.pauses.len().saturating_sub(limits::NAMESPACE_PAUSES));
        }
        if update.paused == Some(false) {
            let stalled: Vec<u64> = self.index.stalled.iter().map(|(_, uid)| *uid).collect();
            stalled.into_iter().for_each(|uid| self.review_job(uid));
        }
        self.get_namespace(&name)
    }

    fn namespace_pauses(&self, name: &str) -> &[Pause] {
        self.namespaces.get(name).map_or(&[], |namespace| &namespace.pauses)
    }

    fn quota(&self, name: &str) -> Quota {
        overlay(limits::DEFAULT_QUOTA, self.namespaces.get(name).and_then(|namespace| namespace.quota))
    }

    fn usage(&self, name: &str) -> Quota {
        self.index.usage.get(&history_key(name, "")).copied().unwrap_or_default()
    }
}

/// `base`, but for the fields of `changes` that are not zero.
fn overlay(base: Quota, changes: Option<Quota>) -> Quota {
    let (changes, pick) = (changes.unwrap_or_default(), |base, change| if change == 0 { base } else { change });
    Quota {
        instances: pick(base.instances, changes.instances),
        delayed: pick(base.delayed, changes.delayed),
        bytes: pick(base.bytes, changes.bytes),
        jobs: pick(base.jobs, changes.jobs),
    }
}
