//! How each namespace's runs have gone, by the minute and by the hour. It is replicated, so an election loses none of it.

use quoron_common::time::{self, HOUR, MINUTE, Millis};
use quoron_proto::{
    api,
    store::{Activity, Period},
};

use crate::{State, conditions::is_intended};

/// The length of a period, and how many are kept.
#[derive(Clone, Copy)]
struct Scale(Millis, i64);

const MINUTES: Scale = Scale(MINUTE, 60);
const HOURS: Scale = Scale(HOUR, 24);

impl Scale {
    /// Oldest first.
    fn starts(self, now: Millis) -> impl Iterator<Item = Millis> {
        (1 - self.1..=0).map(move |step| (now / self.0 + step) * self.0)
    }

    fn add(self, periods: &mut Vec<Period>, now: Millis, more: Period) {
        let start = now / self.0 * self.0;
        match periods.last_mut().filter(|period| period.start == start) {
            Some(period) => {
                period.ended += more.ended;
                period.failed += more.failed;
                period.missed += more.missed;
                period.worst_lateness = period.worst_lateness.max(more.worst_lateness);
            }
            None => {
                periods.retain(|period| period.start > start - self.0 * self.1);
                periods.push(Period { start, ..more });
            }
        }
    }

    fn view(self, periods: &[Period], now: Millis) -> Vec<api::Period> {
        let view = |start| {
            let Period { ended, failed, missed, worst_lateness, .. } =
                periods.iter().find(|period| period.start == start).copied().unwrap_or_default();
            let (start_time, worst_lateness) = (time::to_timestamp(start), time::to_duration(worst_lateness));
            api::Period { start_time, ended, failed, missed, worst_lateness }
        };
        self.starts(now).map(view).collect()
    }
}

impl State {
    /// Counts the effects of the batch that is being applied.
    pub(crate) fn record_activity(&mut self) {
        let (now, effects, none) = (self.now(), &self.effects, Period::default());
        let starts = effects.lateness.chunk_by(|a, b| a.0 == b.0).map(|alike| {
            (alike[0].0, Period { worst_lateness: alike.iter().map(|(_, late)| *late).max().unwrap_or(0), ..none })
        });
        let endings = effects.ended.chunk_by(|a, b| a == b).map(|alike| {
            let ((namespace, has_failed), ended) = (alike[0], alike.len() as u64);
            (namespace, Period { ended, failed: if has_failed { ended } else { 0 }, ..none })
        });
        let misses = effects.missed.iter().filter(|(_, reason, _)| !is_intended(*reason));
        let misses = misses.map(|(job, _, count)| (job.namespace_key(), Period { missed: *count, ..none }));
        for (namespace, more) in starts.chain(endings).chain(misses) {
            let activity =
                self.activity.entry(namespace).or_insert_with(|| Activity { namespace, ..Activity::default() });
            MINUTES.add(&mut activity.minutes, now, more);
            HOURS.add(&mut activity.hours, now, more);
        }
    }

    /// The minutes, and the hours.
    pub(crate) fn periods(&self, namespace: u64, now: Millis) -> (Vec<api::Period>, Vec<api::Period>) {
        let activity = self.activity.get(&namespace).cloned().unwrap_or_default();
        (MINUTES.view(&activity.minutes, now), HOURS.view(&activity.hours, now))
    }
}
