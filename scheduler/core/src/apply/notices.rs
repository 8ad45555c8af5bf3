//! Which events a job's channels are told of.

use std::sync::Arc;

use quoron_common::time::{self, Millis};
use quoron_proto::{
    api::{self, instance::State as InstanceState, job::Overlap, notice::Event},
    store::Span,
};

use crate::{
    InstanceId, State,
    conditions::is_intended,
    definition::path_of,
    limits,
    model::Instance,
    view::{missed_span, reasons::ended_reason},
};

impl State {
    fn is_watched(&self, uid: u64) -> bool {
        self.jobs.get(uid).is_some_and(|job| !job.definition.policy.notify.is_empty())
    }

    pub(super) fn notice_ending(&mut self, instance: &Instance, was_failing: bool) {
        if self.channels.is_empty() || !self.is_watched(instance.job) {
            return;
        }
        let id = InstanceId::of(instance.definition.name(), instance).to_string();
        let (allowed, took) = (instance.definition.policy.finish_within, instance.ended - instance.scheduled);
        // Any other kind may be for a time long past.
        if instance.is_scheduled() && instance.started != 0 && (1..took).contains(&allowed) {
            let reason = format!("it ended {} after its finish_within", time::format_duration(took - allowed));
            self.tell_channels(instance.job, Event::Overrun, 1, &id, &reason);
        }
        let event = match instance.state() {
            InstanceState::Succeeded if was_failing => Event::Recovery,
            InstanceState::Failed => Event::Failure,
            InstanceState::TimedOut => Event::Timeout,
            InstanceState::Expired => Event::Expiry,
            _ => return,
        };
        self.tell_channels(instance.job, event, 1, &id, &ended_reason(instance));
    }

    pub(super) fn notice_miss(&mut self, uid: u64, span: &Span) {
        if !is_intended(span.reason()) && self.is_watched(uid) {
            self.tell_channels(uid, Event::Miss, span.count, "", &missed_span("", "", span).reason);
        }
    }

    pub(super) fn notice_overrun(&mut self, uid: u64, due: Millis) {
        if self.channels.is_empty() || !self.is_watched(uid) {
            return;
        }
        let first = self.index.lanes.of(uid, 0).next().and_then(|key| self.instances.get(key.serial));
        let overrunning =
            first.filter(|it| it.started != 0 && it.is_scheduled() && it.definition.policy.overlap != Overlap::Allow);
        // One that is catching up has started late, and has not run for long.
        if let Some(it) =
            overrunning.filter(|it| it.started - it.scheduled - it.definition.jitter < (due - it.scheduled) / 2)
        {
            let id = InstanceId::of(it.definition.name(), it).to_string();
            self.tell_channels(
                uid,
                Event::Overrun,
                1,
                &id,
                &format!("it was still running at its next due time, {}", time::format_utc(due)),
            );
        }
    }

    fn tell_channels(&mut self, uid: u64, event: Event, count: u64, instance: &str, reason: &str) {
        let Some(job) = self.jobs.get(uid).map(|job| Arc::clone(&job.definition)) else { return };
        let (now, reason) =
            (time::to_timestamp(self.now()), &reason[..reason.floor_char_boundary(limits::NOTICE_REASON_BYTES)]);
        for name in &job.policy.notify {
            let wants_it = |spec: &api::Channel| spec.events.is_empty() || spec.events.contains(&event.into());
            let channel = self.channels.get_mut(&path_of(job.namespace(), name));
            let Some(channel) = channel.filter(|channel| channel.spec.as_ref().is_some_and(wants_it)) else { continue };
            let api::Notification { notices, more, .. } = channel.gathering.get_or_insert_default();
            let position =
                notices.iter().position(|it| it.event() == event && it.job == job.name()).unwrap_or(notices.len());
            if position == limits::NOTICES {
                *more += count;
                continue;
            } else if position == notices.len() {
                notices.push(api::Notice {
                    job: job.name().to_owned(),
                    event: event.into(),
                    first_time: now,
                    ..Default::default()
                });
            }
            let notice = &mut notices[position];
            (notice.count, notice.last_time) = (notice.count + count, now);
            instance.clone_into(&mut notice.instance);
            reason.clone_into(&mut notice.reason);
        }
    }
}
