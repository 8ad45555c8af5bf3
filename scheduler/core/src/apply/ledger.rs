//! A job's account of its due times.
//!
//! Each due time is in exactly one place: at or after the cursor, in the backlog, in a missed span, or in an
//! instance. Every step here moves due times from one of these to another.

use quoron_common::time::{END_OF_TIME, Millis};
use quoron_proto::{
    api::job::Missed,
    store::{Pause, Span, Stretch, span::Reason},
};

use crate::{Archived, State, limits, model::Job, namespaces};

/// What becomes of the first due time of a backlog.
#[derive(PartialEq)]
pub enum Fate {
    Run,
    /// So it does of those after it, up to `through`; or, with `but_latest`, of all but the last of them.
    Missed {
        reason: Reason,
        through: Millis,
        but_latest: bool,
    },
}

impl Job {
    pub(super) fn give_backlog_up(&mut self, reason: Reason) {
        self.backlog
            .iter_mut()
            .filter(|stretch| stretch.given_up == 0)
            .for_each(|stretch| stretch.set_given_up(reason));
    }

    pub(super) fn set_paused(&mut self, paused: bool, now: Millis) {
        let record = &mut self.record;
        namespaces::set_paused(&mut record.pauses, paused, now);
        let covers_nothing = |pause: &Pause| {
            let in_backlog = |stretch: &Stretch| stretch.next <= pause.until && pause.since < stretch.until;
            pause.until != 0 && !(1..=pause.until).contains(&record.cursor) && !record.backlog.iter().any(in_backlog)
        };
        record.pauses.retain(|pause| !covers_nothing(pause));
    }
}

impl State {
    /// Sets the job's cursor to `next`. The due times up to `time` that it passes join the backlog.
    pub(super) fn defer_through(&mut self, uid: u64, time: Millis, next: Millis) {
        let Some(job) = self.jobs.get(uid) else { return };
        let (first, late) = (job.cursor, self.now() - limits::MISSED_AFTER);
        let stretch = (1..=time).contains(&first).then(|| Stretch {
            timing: job.definition.timing.clone(),
            next: first,
            until: time,
            following: next,
            given_up: Reason::Unspecified.into(),
            starved: !self.is_served(&job.definition.policy),
            missed_before: if first < late { late } else { 0 },
        });
        self.edit_job(uid, |job| {
            job.cursor = next;
            let is_full = job.backlog.len() >= limits::BACKLOG_PARTS;
            match (stretch, job.backlog.last_mut()) {
                (Some(new), Some(tail)) if continues(tail, &new) && (is_full || is_as_late(tail, &new)) => {
                    (tail.until, tail.following) = (new.until, new.following);
                }
                (stretch, _) => job.backlog.extend(stretch),
            }
        });
    }

    /// The end of the pause that covers a due time, if one does.
    pub(super) fn paused_until(&self, job: &Job, due: Millis) -> Option<Millis> {
        let end = |pause: &Pause| if pause.until == 0 { END_OF_TIME } else { pause.until };
        self.pauses(job).filter(|pause| pause.since < due).map(end).filter(|end| due <= *end).max()
    }

    /// `next` is the due time after the first of `head`, or zero.
    pub(crate) fn fate(&self, job: &Job, head: &Stretch, next: Millis, now: Millis) -> Fate {
        if let Some(end) = self.paused_until(job, head.next) {
            return Fate::Missed { reason: Reason::Paused, through: end.min(head.until), but_latest: false };
        }
        let policy = &job.definition.policy;
        let next_pause = self.pauses(job).map(|pause| pause.since).filter(|since| *since >= head.next);
        let end = next_pause.fold(head.until, Millis::min);
        let late = (if head.starved { now - limits::MISSED_AFTER } else { head.missed_before } - 1).min(end);
        let (reason, through, but_latest) = match policy.missed {
            _ if head.given_up != 0 => (head.given_up(), end, false),
            Missed::Skip if head.next <= late => (Reason::NoLeaderOrExecutor, late, false),
            Missed::Latest if (1..=late).contains(&next) => (Reason::NoLeaderOrExecutor, late, true),
            _ => (Reason::TooLate, end.min(now - policy.max_wait - job.definition.jitter - 1), false),
        };
        if head.next <= through { Fate::Missed { reason, through, but_latest } } else { Fate::Run }
    }

    /// Records missed due times, as part of a neighbouring span if it has the same schedule and reason.
    pub(super) fn record_miss(&mut self, uid: u64, span: Span) {
        self.notice_miss(uid, &span);
        let Some(job) = self.jobs.get(uid) else { return };
        self.effects.missed.push((job.definition.clone(), span.reason(), span.count));
        let spans = self.edit_job(uid, |job| {
            let position = job.missed.partition_point(|earlier| earlier.first <= span.first);
            job.missed.insert(position, span);
            join_with_next(&mut job.missed, position);
            if position > 0 {
                join_with_next(&mut job.missed, position - 1);
            }
            job.missed.len()
        });
        if spans > Some(limits::SPANS_IN_MEMORY) {
            self.archive_oldest_span(uid);
        }
    }

    pub(super) fn archive_oldest_span(&mut self, uid: u64) {
        let take = |job: &mut Job| {
            (!job.missed.is_empty()).then(|| Archived::Span(job.definition.clone(), Box::new(job.missed.remove(0))))
        };
        if let Some(oldest) = self.edit_job(uid, take).flatten() {
            self.archive(oldest);
        }
    }
}

fn continues(tail: &Stretch, new: &Stretch) -> bool {
    tail.following == new.next && tail.timing == new.timing && tail.given_up == 0
}

/// Whether the `missed` rule would judge the two alike as one stretch.
fn is_as_late(tail: &Stretch, new: &Stretch) -> bool {
    tail.starved == new.starved && (new.starved || new.missed_before == 0)
}

fn join_with_next(spans: &mut Vec<Span>, position: usize) {
    if let [span, next, ..] = &mut spans[position..]
        && (span.following, span.reason, span.replayed, &span.timing)
            == (next.first, next.reason, next.replayed, &next.timing)
    {
        (span.last, span.following, span.count) = (next.last, next.following, span.count + next.count);
        spans.remove(position + 1);
    }
}
