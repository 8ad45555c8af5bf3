//! Why an instance waits, or ended as it did, in words.

use quoron_common::time::format_utc;
use quoron_proto::{
    api::{attempt::Outcome, instance::State as InstanceState},
    store::{
        self,
        instance::{Cause, Stage},
    },
};

use crate::{
    InstanceId, State,
    apply::gate::Closed,
    model::{Instance, is_running},
};

impl State {
    pub(super) fn live_reason(&self, instance: &Instance) -> String {
        match instance.stage() {
            _ if instance.is_stopping() => format!("stopping: {}", cause_in_words(instance)),
            _ if instance.shard_total > 1 && instance.latest_attempts().any(|(_, attempt)| is_running(attempt)) => {
                format!("running; {} of {} shards have ended", instance.settled, instance.shard_total)
            }
            Stage::Delayed => format!("waiting for its time, {}", format_utc(instance.wake)),
            Stage::Behind => {
                let first = self
                    .index
                    .lanes
                    .of(instance.job, instance.lane)
                    .next()
                    .and_then(|key| self.instances.get(key.serial));
                let id = first.map(|first| InstanceId::of(first.definition.name(), first).to_string());
                format!("waiting for the previous instance, {}", id.unwrap_or_default())
            }
            Stage::Queued | Stage::Released | Stage::Held => self.obstacle(instance),
            Stage::Started | Stage::Unspecified => {
                if let Some((_, attempt)) = instance.latest_attempts().find(|(_, attempt)| is_running(attempt)) {
                    let doing = if attempt.stopping { "stopping after its timeout" } else { "running" };
                    return format!("{doing} on {}", attempt.executor_id);
                }
                let retried = instance.shards.iter().filter(|shard| shard.wake != 0).min_by_key(|shard| shard.wake);
                let words = |shard: &store::Shard| {
                    let (time, tries) = (format_utc(shard.wake), shard.attempts.len());
                    Some(format!(
                        "waiting for a retry at {time}; attempt {tries} {}",
                        failure_in_words(shard.attempts.last()?)
                    ))
                };
                retried.and_then(words).unwrap_or_default()
            }
        }
    }

    fn obstacle(&self, instance: &Instance) -> String {
        let policy = &instance.definition.policy;
        let group = &policy.group_name;
        match self.gate(instance).err() {
            Some(Closed::Deleted) => "stopping: its job was deleted".to_owned(),
            Some(Closed::Paused(scope)) => format!("waiting for {scope} to be resumed"),
            Some(Closed::Parallel) => format!("waiting for a limit: the job's max_parallel of {}", policy.max_parallel),
            Some(Closed::Rate(_)) => "waiting for a limit: the job's rate".to_owned(),
            None => match self.lack_of_executor(policy) {
                Some(lack) => format!("waiting for an executor: {lack}"),
                None if self.is_group_full(policy.group) => {
                    format!("waiting for a limit: the max_running of the group {group:?}")
                }
                // The reply to a trigger is made before its batch is dispatched.
                None if self.choose_executor(instance).is_some() => "about to start".to_owned(),
                None if instance.pool() != policy.pool => {
                    "waiting for a free slot on an executor that its route allows".to_owned()
                }
                None => format!("waiting for a free slot in the group {group:?}"),
            },
        }
    }
}

pub fn ended_reason(instance: &store::Instance) -> String {
    if instance.state() == InstanceState::Succeeded {
        return "completed".to_owned();
    }
    let Some(shard) = instance
        .shards
        .iter()
        .find(|shard| shard.state() == instance.state() && instance.cause() == Cause::Unspecified)
    else {
        return cause_in_words(instance).to_owned();
    };
    let pinned_to = shard.extras.as_ref().map_or("", |extras| &extras.pinned_to);
    let words = match &*shard.attempts {
        [] => format!("was meant for {pinned_to}, which has left"),
        [attempt] => failure_in_words(attempt),
        [.., attempt] => format!("attempt {} {}", shard.attempts.len(), failure_in_words(attempt)),
    };
    let unsuccessful = instance.shards.iter().filter(|shard| shard.state() != InstanceState::Succeeded).count();
    match instance.shard_total {
        1 => words,
        total => format!("{unsuccessful} of {total} shards did not succeed; shard {}: {words}", shard.index),
    }
}

fn failure_in_words(attempt: &store::Attempt) -> String {
    let message = if attempt.message.is_empty() { "no cause was given" } else { &attempt.message };
    match attempt.outcome() {
        Outcome::Lost => format!("lost on {}: {message}", attempt.executor_id),
        Outcome::TimedOut => format!("ran past its timeout on {}", attempt.executor_id),
        _ => format!("failed on {}: {message}", attempt.executor_id),
    }
}

fn cause_in_words(instance: &store::Instance) -> &str {
    match instance.cause() {
        Cause::Unspecified => "",
        Cause::Cancelled => "it was cancelled",
        Cause::JobDeleted => "its job was deleted",
        Cause::WaitedTooLong => "it could not start within max_wait",
        Cause::Overlap => "an earlier instance was still live, and overlap is skip",
        Cause::Coalesced => "a newer instance took its place, as overlap is coalesce",
        Cause::Replaced => "a newer instance replaced it, as overlap is replace",
        Cause::Deadline => "it ran past its deadline",
        Cause::OutcomeUnknown => "outcome unknown: it was live when the cluster was restored or recovered",
        Cause::Skipped => instance.extras.as_ref().map_or("", |extras| &extras.detail),
    }
}
