//! Instances, with the reason for each one's state in words.

use std::{cmp::Reverse, collections::BinaryHeap};

use quoron_common::time::{Millis, to_timestamp};
use quoron_proto::{
    api::{self, attempt::Outcome, instance::State as InstanceState},
    store::{
        self,
        instance::{Cause, Stage},
    },
};

use super::jobs::no_executor;
use crate::{
    InstanceId, State,
    model::{Instance, is_running},
};

/// Where an instance stands in a list, which runs from the greatest position down.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    pub scheduled: Millis,
    pub serial: u64,
}

impl Position {
    pub fn of(instance: &store::Instance) -> Self {
        Self { scheduled: instance.scheduled, serial: instance.serial }
    }
}

#[derive(Clone, Debug)]
pub struct InstanceQuery {
    pub namespace: String,
    /// Empty means every job.
    pub job: String,
    pub states: Vec<InstanceState>,
    /// The earliest scheduled time.
    pub from: Millis,
    /// Only positions below this.
    pub below: Position,
    pub limit: usize,
}

impl InstanceQuery {
    pub fn covers(&self, position: Position) -> bool {
        position.scheduled >= self.from && position < self.below
    }
}

impl State {
    pub fn get_instance(&self, namespace: &str, id: InstanceId) -> Option<api::Instance> {
        self.find_instance(namespace, id).map(|instance| self.instance_view(instance))
    }

    /// The live instances that a query asks for, in list order, without their shards.
    pub fn list_instances(&self, query: &InstanceQuery) -> Vec<(Position, api::Instance)> {
        let mut greatest = BinaryHeap::new();
        let consider = |instance: &Instance| {
            let position = Position::of(instance);
            if query.covers(position) && query.states.contains(&instance.state()) {
                greatest.push(Reverse(position));
                if greatest.len() > query.limit {
                    greatest.pop();
                }
            }
        };
        if query.job.is_empty() {
            self.instances.iter().filter(|it| it.definition.namespace() == query.namespace).for_each(consider);
        } else if let Some(job) = self.job_named(&query.namespace, &query.job) {
            self.index.lanes.of_job(job.uid).filter_map(|key| self.instances.get(key.serial)).for_each(consider);
        }
        let found = greatest.into_sorted_vec().into_iter().filter_map(|Reverse(at)| self.instances.get(at.serial));
        found.map(|instance| (Position::of(instance), self.instance_summary(instance))).collect()
    }

    pub(crate) fn instance_view(&self, instance: &Instance) -> api::Instance {
        api::Instance { shards: shards(instance), ..self.instance_summary(instance) }
    }

    fn instance_summary(&self, instance: &Instance) -> api::Instance {
        summary(instance.definition.namespace(), instance.definition.name(), instance, self.live_reason(instance))
    }

    fn live_reason(&self, instance: &Instance) -> String {
        let policy = &instance.definition.policy;
        match instance.stage() {
            _ if instance.cause() != Cause::Unspecified => format!("stopping: {}", cause_in_words(instance.cause())),
            Stage::Behind => {
                let first = self.index.lanes.of_job(instance.job).next().and_then(|key| self.instances.get(key.serial));
                let id = first.map(|first| InstanceId::of(first.definition.name(), first).to_string());
                format!("waiting for the previous instance, {}", id.unwrap_or_default())
            }
            Stage::Queued if self.is_served(policy) => {
                format!("waiting for a free slot in the group {:?}", policy.group_name)
            }
            Stage::Queued => format!("waiting for an executor: {}", no_executor(policy)),
            Stage::Started | Stage::Unspecified => {
                let running = instance.latest_attempts().find(|(_, attempt)| is_running(attempt));
                running.map(|(_, attempt)| format!("running on {}", attempt.executor_id)).unwrap_or_default()
            }
        }
    }
}

pub fn ended_instance(namespace: &str, job: &str, instance: &store::Instance) -> api::Instance {
    let failure = instance.shards.iter().find(|shard| shard.state() != InstanceState::Succeeded);
    let reason = match failure.and_then(|shard| shard.attempts.last()) {
        _ if instance.state() == InstanceState::Succeeded => "completed".to_owned(),
        Some(attempt) if instance.cause() == Cause::Unspecified => failure_in_words(attempt),
        _ => cause_in_words(instance.cause()).to_owned(),
    };
    api::Instance { shards: shards(instance), ..summary(namespace, job, instance, reason) }
}

fn failure_in_words(attempt: &store::Attempt) -> String {
    let message = if attempt.message.is_empty() { "no cause was given" } else { &attempt.message };
    match attempt.outcome() {
        Outcome::Lost => format!("lost on {}: {message}", attempt.executor_id),
        _ => format!("failed on {}: {message}", attempt.executor_id),
    }
}

fn cause_in_words(cause: Cause) -> &'static str {
    match cause {
        Cause::Unspecified => "",
        Cause::Cancelled => "it was cancelled",
        Cause::JobDeleted => "its job was deleted",
        Cause::WaitedTooLong => "it could not start within max_wait",
    }
}

fn summary(namespace: &str, job: &str, instance: &store::Instance, reason: String) -> api::Instance {
    api::Instance {
        id: InstanceId::of(job, instance).to_string(),
        job: job.to_owned(),
        namespace: namespace.to_owned(),
        state: instance.state,
        reason,
        kind: instance.kind,
        scheduled_time: to_timestamp(instance.scheduled),
        create_time: to_timestamp(instance.created),
        start_time: to_timestamp(instance.started),
        end_time: to_timestamp(instance.ended),
        job_version: instance.job_version,
        params: instance.params.iter().map(|param| (param.name.clone(), param.value.clone())).collect(),
        shards: Vec::new(),
    }
}

fn shards(instance: &store::Instance) -> Vec<api::Shard> {
    let attempt = |(attempt, number): (&store::Attempt, u32)| api::Attempt {
        number,
        executor: attempt.executor_id.clone(),
        fencing_token: attempt.token,
        outcome: attempt.outcome,
        message: attempt.message.clone(),
        output_tail: attempt.output_tail.to_vec(),
        start_time: to_timestamp(attempt.started),
        end_time: to_timestamp(attempt.ended),
    };
    let shard = |shard: &store::Shard| api::Shard {
        index: shard.index,
        state: shard.state,
        attempts: shard.attempts.iter().zip(1..).map(attempt).collect(),
    };
    instance.shards.iter().map(shard).collect()
}
