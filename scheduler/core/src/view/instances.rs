//! Instances.

use std::cmp::Reverse;

use prost::Message;
use quoron_common::time::{Millis, to_timestamp};
use quoron_proto::{
    api::{self, instance::State as InstanceState},
    store,
};

use super::{progress::progress_of, reasons::ended_reason};
use crate::{
    InstanceId, State, history_key,
    index::Phase,
    model::{Instance, range_of, shard_range},
    params,
};

const SHARDS_IN_A_PAGE: usize = 1000;
const PAGE_BYTES: usize = 2 << 20;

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
    pub fn get_instance(&self, namespace: &str, id: InstanceId, first_shard: u32) -> Option<api::Instance> {
        self.find_instance(namespace, id)
            .map(|instance| with_shards(self.instance_summary(instance), instance, first_shard))
    }

    /// The live instances that a query asks for, in list order, without their shards.
    pub fn list_instances(&self, query: &InstanceQuery) -> Vec<(Position, api::Instance)> {
        let is_wanted =
            |instance: &&Instance| query.covers(Position::of(instance)) && query.states.contains(&instance.state());
        let entry = |instance: &Instance| (Position::of(instance), self.instance_summary(instance));
        // A job may have very many that wait, but few that run.
        if !query.job.is_empty() && query.states.contains(&InstanceState::Waiting) {
            let job = self.job_named(&query.namespace, &query.job).map_or(0, |job| job.uid);
            let instances = self.live_instances(job, query.from..=query.below.scheduled).rev();
            return instances.filter(is_wanted).take(query.limit).map(entry).collect();
        }
        let (namespace, below) = (history_key(&query.namespace, ""), (query.below.scheduled, query.below.serial));
        let state_in = |phase| if phase == Phase::Running { InstanceState::Running } else { InstanceState::Waiting };
        let phases = [Phase::Delayed, Phase::Due, Phase::Waiting, Phase::Running];
        let is_owned = |it: &&Instance| {
            it.definition.namespace() == query.namespace && (query.job.is_empty() || it.definition.name() == query.job)
        };
        let latest_in = |phase| {
            let serials = self.index.phases.of(namespace, phase, query.from, below).rev();
            serials.filter_map(|serial| self.instances.get(serial)).filter(is_owned).take(query.limit)
        };
        let mut found: Vec<_> =
            phases.into_iter().filter(|phase| query.states.contains(&state_in(*phase))).flat_map(latest_in).collect();
        found.sort_by_key(|instance| Reverse(Position::of(instance)));
        found.into_iter().take(query.limit).map(entry).collect()
    }

    /// The serials of the live instances after `after`, in order.
    pub fn live_serials(&self, after: u64) -> impl Iterator<Item = u64> {
        self.instances.iter_after(after).map(|instance| instance.serial)
    }

    /// An instance without its shards, if it is live and of this job. An empty `job` stands for any.
    pub fn live_summary(&self, serial: u64, namespace: &str, job: &str) -> Option<api::Instance> {
        let instance = self.instances.get(serial)?;
        let is_wanted =
            instance.definition.namespace() == namespace && (job.is_empty() || instance.definition.name() == job);
        is_wanted.then(|| self.instance_summary(instance))
    }

    pub(crate) fn instance_view(&self, instance: &Instance) -> api::Instance {
        with_shards(self.instance_summary(instance), instance, 0)
    }

    pub(super) fn instance_summary(&self, instance: &Instance) -> api::Instance {
        summary(
            instance.definition.namespace(),
            instance.definition.name(),
            instance,
            self.live_reason(instance),
            self.now(),
        )
    }
}

pub fn ended_instance(namespace: &str, job: &str, instance: &store::Instance, first_shard: u32) -> api::Instance {
    with_shards(ended_summary(namespace, job, instance), instance, first_shard)
}

/// Without its shards.
pub fn ended_summary(namespace: &str, job: &str, instance: &store::Instance) -> api::Instance {
    summary(namespace, job, instance, ended_reason(instance), instance.ended)
}

fn summary(namespace: &str, job: &str, instance: &store::Instance, reason: String, now: Millis) -> api::Instance {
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
        params: params::unpack(&instance.params).collect(),
        key: instance.key.clone(),
        shard_total: instance.shard_total,
        outputs: instance.extras.iter().flat_map(|extras| params::unpack(&extras.outputs)).collect(),
        retry_of: instance.extras.as_ref().map(|extras| extras.retry_of.clone()).unwrap_or_default(),
        range: range_of(instance),
        progress: Some(progress_of(instance, now)),
        shards: Vec::new(),
        next_shard: 0,
    }
}

/// Adds the page of shards that starts at `first`.
fn with_shards(mut view: api::Instance, instance: &store::Instance, first: u32) -> api::Instance {
    let mut bytes = 0;
    for shard in instance.shards.iter().skip(first as usize) {
        if view.shards.len() == SHARDS_IN_A_PAGE || bytes > PAGE_BYTES {
            view.next_shard = shard.index;
            break;
        }
        bytes += shard.encoded_len();
        view.shards.push(shard_view(instance, shard));
    }
    view
}

fn shard_view(instance: &store::Instance, shard: &store::Shard) -> api::Shard {
    let attempt = |(attempt, number): (&store::Attempt, u32)| api::Attempt {
        number,
        executor: attempt.executor_id.clone(),
        fencing_token: attempt.token,
        outcome: attempt.outcome,
        message: attempt.message.clone(),
        output_tail: attempt.output_tail.to_vec(),
        output_bytes: attempt.output_bytes,
        start_time: to_timestamp(attempt.started),
        end_time: to_timestamp(attempt.ended),
    };
    let store::ShardExtras { checkpoint, done, total, .. } = shard.extras.as_deref().cloned().unwrap_or_default();
    let attempts = shard.attempts.iter().zip(1..).map(attempt).collect();
    api::Shard {
        index: shard.index,
        state: shard.state,
        attempts,
        range: shard_range(instance, shard.index),
        checkpoint,
        done,
        total,
    }
}
