//! What an executor's stream has yet to send.
//!
//! A stream reads this from the committed state, so nothing is dispatched before it is committed, and resending
//! after a reconnect is the ordinary path.

use std::{
    collections::BTreeSet,
    fmt::{self, Write},
};

use quoron_common::time::to_timestamp;
use quoron_proto::api;

use crate::{
    InstanceId, Rejection, State,
    apply::executors::replaced_message,
    executor::Executor,
    model::{Place, shard_range},
    params, prefetch,
};

/// A message is cut after this much, so that it stays well under gRPC's default limit.
const MESSAGE_BYTES: usize = 1 << 20;
const ASSIGNMENTS_IN_A_MESSAGE: usize = 512;

/// One stream's place in its executor's attempts.
pub struct Outbox {
    executor: u64,
    incarnation: String,
    sent_through: u64,
    stops_sent: BTreeSet<u64>,
}

impl Outbox {
    pub fn new(executor: u64, register: &api::Register) -> Self {
        Self {
            executor,
            incarnation: register.incarnation.clone(),
            sent_through: register.held_tokens.iter().copied().fold(register.last_token, u64::max),
            stops_sent: BTreeSet::new(),
        }
    }

    /// The next message. If it has assignments, more may follow at once.
    pub fn take(&mut self, state: &State) -> Result<api::WorkResponse, Rejection> {
        let executor = state.executors.get(&self.executor).ok_or(Rejection::Stale)?;
        if executor.registration.incarnation != self.incarnation {
            return Err(Rejection::AlreadyExists(replaced_message(&executor.registration.id)));
        }
        let mut response = api::WorkResponse::default();
        let mut bytes = 0;
        let unsent = prefetch::ahead(executor.attempts.range(self.sent_through.saturating_add(1)..), |few| {
            state.prefetch_assignments(few.iter().map(|(_, held)| held.place.serial))
        });
        for (&token, held) in unsent {
            if bytes > MESSAGE_BYTES || response.assignments.len() == ASSIGNMENTS_IN_A_MESSAGE {
                break;
            }
            let (assignment, size) = assignment(state, executor, token, held.place).ok_or(Rejection::Stale)?;
            response.assignments.push(assignment);
            bytes += size;
            self.sent_through = token;
        }
        self.stops_sent.retain(|token| executor.stopping.contains(token));
        let stops = executor.stopping.range(..=self.sent_through).copied();
        response.stop_tokens = stops.filter(|token| self.stops_sent.insert(*token)).collect();
        response.goodbye = executor.health.draining && executor.attempts.is_empty();
        Ok(response)
    }
}

/// Of names with a few numbers. `format!` would grow it several times.
fn text(name_bytes: usize, parts: fmt::Arguments) -> String {
    let mut text = String::with_capacity(name_bytes + 32);
    let _ = text.write_fmt(parts);
    text
}

/// With a bound on the part of its size that users control.
fn assignment(state: &State, executor: &Executor, token: u64, place: Place) -> Option<(api::Assignment, usize)> {
    let instance = state.instances.get(place.serial)?;
    let shard = instance.shards.get(place.shard as usize)?;
    let mut job = instance.definition.spec();
    let size = instance.definition.record.spec.len()
        + 3 * instance.params.len()
        + shard.extras.as_ref().map_or(0, |extras| extras.checkpoint.len());
    job.params.extend(params::unpack(&instance.params));
    let id = text(job.name.len(), format_args!("{}", InstanceId::of(&job.name, instance)));
    let origin =
        instance.extras.as_ref().map(|extras| &extras.origin).filter(|origin| !origin.is_empty()).unwrap_or(&id);
    let assignment = api::Assignment {
        token,
        idempotency_key: text(
            job.namespace.len() + origin.len(),
            format_args!("{}/{}/{origin}/{}", job.namespace, instance.job, shard.index),
        ),
        instance: id,
        job: job.name,
        scheduled_time: to_timestamp(instance.scheduled),
        timezone: job.timezone,
        attempt: shard.attempts.len() as u32,
        shard_index: shard.index,
        shard_total: instance.shard_total,
        params: job.params,
        range: shard_range(instance, shard.index),
        checkpoint: shard.extras.as_ref().map(|extras| extras.checkpoint.clone()).unwrap_or_default(),
        http: job.http,
        key: instance.key.clone(),
        kill_grace: job.kill_grace,
        exclusive: job.exclusive,
        traceparent: instance.extras.as_ref().map(|extras| extras.traceparent.clone()).unwrap_or_default(),
        gateway: shard.attempts.last().filter(|_| executor.registration.is_gateway).map(|attempt| api::GatewayFacts {
            job_uid: instance.job,
            start_time: to_timestamp(attempt.started),
            has_sibling: attempt.has_sibling,
            inherited: token <= executor.inherited_through,
        }),
        handler: job.handler,
        command: job.command,
        argv: job.argv,
        env: job.env,
        workdir: job.workdir,
    };
    Some((assignment, size))
}
