//! Instances that users ask for one by one: triggers, cancellations and retries.

use quoron_common::{or_default, time::Millis};
use quoron_proto::{
    api::{
        Quota,
        instance::{Kind, State as InstanceState},
    },
    store::{self, instance::Cause, reply},
};

use crate::{Archived, InstanceId, Rejection, State, namespaces::quota_bytes, view};

impl State {
    pub(super) fn trigger(&mut self, trigger: store::Trigger) -> Result<reply::Result, Rejection> {
        let name = trigger.job.unwrap_or_default();
        let (uid, now) = (self.find_job(&name.namespace, &name.name)?.uid, self.now());
        let mut more = Quota::default();
        for run in &trigger.runs {
            *(if scheduled_time(run, now) > now { &mut more.delayed } else { &mut more.instances }) += 1;
            more.bytes += quota_bytes(&run.params, &run.key);
        }
        self.check_quota(or_default(&name.namespace), more)?;

        let first_serial = self.counters.instance + 1;
        for run in trigger.runs {
            let (kind, scheduled, forced) = (Kind::Manual.into(), scheduled_time(&run, now), trigger.forced);
            let extras = (run.range.is_some() || !trigger.traceparent.is_empty()).then(|| {
                Box::new(store::InstanceExtras {
                    range: run.range,
                    traceparent: trigger.traceparent.clone(),
                    ..Default::default()
                })
            });
            self.create_instance(
                uid,
                store::Instance {
                    kind,
                    scheduled,
                    forced,
                    extras,
                    params: run.params,
                    key: run.key,
                    ..Default::default()
                },
            );
        }
        if trigger.single {
            self.instance_reply(first_serial)
        } else {
            Ok(reply::Result::Triggered(store::Triggered { first_serial, time: now }))
        }
    }

    pub(super) fn cancel(&mut self, cancel: &store::Cancel) -> Result<reply::Result, Rejection> {
        let instance = InstanceId::parse(&cancel.id).and_then(|id| self.find_instance(&cancel.namespace, id));
        let missing = || Rejection::not_found("instance", or_default(&cancel.namespace), &cancel.id);
        let serial = instance.ok_or_else(missing)?.serial;
        self.stop_instance(serial, Cause::Cancelled);
        self.instance_reply(serial)
    }

    /// The new instance keeps the shards that succeeded, and the others' idempotency keys.
    pub(super) fn retry(&mut self, retry: store::Retry) -> Result<reply::Result, Rejection> {
        let (name, mut earlier) = (retry.job.unwrap_or_default(), retry.instance.unwrap_or_default());
        let uid = self.find_job(&name.namespace, &name.name)?.uid;
        let retry_of = InstanceId::of(&name.name, &earlier).to_string();
        if earlier.state() == InstanceState::Succeeded {
            return Err(Rejection::Precondition(format!(
                "the instance {retry_of:?} has succeeded; use a backfill or a new run"
            )));
        }
        let bytes = quota_bytes(&earlier.params, &earlier.key);
        self.check_quota(or_default(&name.namespace), Quota { instances: 1, bytes, ..Quota::default() })?;

        let mut again = Vec::new();
        for (shard, position) in
            earlier.shards.iter_mut().zip(0..).filter(|(shard, _)| shard.state() != InstanceState::Succeeded)
        {
            shard.set_state(InstanceState::Waiting);
            again.push(position);
        }
        again.reverse();
        let extras = earlier.extras.unwrap_or_default();
        let origin = if extras.origin.is_empty() { retry_of.clone() } else { extras.origin };
        let record = store::Instance {
            kind: Kind::Retry.into(),
            scheduled: earlier.scheduled,
            params: earlier.params,
            key: earlier.key,
            isolated: earlier.isolated,
            // One that never started has no shards to keep, and is cut as the job now says.
            shard_total: if earlier.shards.is_empty() { 0 } else { earlier.shard_total },
            settled: (earlier.shards.len() - again.len()) as u32,
            shards: earlier.shards,
            again,
            extras: Some(Box::new(store::InstanceExtras {
                outputs: extras.outputs,
                retry_of,
                origin,
                range: extras.range,
                traceparent: extras.traceparent,
                ..Default::default()
            })),
            ..Default::default()
        };
        let serial = self.create_instance(uid, record);
        if let Some(group) = self.instances.get(serial).map(|instance| instance.definition.policy.group) {
            self.fail_stranded_shards(group);
        }
        self.instance_reply(serial)
    }

    /// The instance may have ended in this very command.
    fn instance_reply(&self, serial: u64) -> Result<reply::Result, Rejection> {
        let just_ended = || {
            self.effects.archived.iter().rev().find_map(|archived| match archived {
                Archived::Instance(it) if it.serial == serial => {
                    Some(view::ended_instance(it.definition.namespace(), it.definition.name(), it, 0))
                }
                _ => None,
            })
        };
        let view = self.instances.get(serial).map(|instance| self.instance_view(instance)).or_else(just_ended);
        Ok(reply::Result::Instance(Box::new(view.ok_or(Rejection::Stale)?)))
    }
}

/// The scheduled time of a trigger that is committed at `now`.
pub fn scheduled_time(run: &store::Run, now: Millis) -> Millis {
    run.at.max(now + run.delay)
}
