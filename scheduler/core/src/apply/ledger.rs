//! A job's account of its due times.
//!
//! Each due time is in exactly one place: at or after the cursor, in the backlog, in a missed span, or in an
//! instance. Every step here moves due times from one of these to another.

use quoron_common::time::{END_OF_TIME, Millis};
use quoron_proto::store::{Pause, Span, Stretch};

use crate::{Archived, State, limits, model::Job};

/// The end of the pause that covers a due time, if one does.
pub fn paused_until<'a>(pauses: impl IntoIterator<Item = &'a Pause>, due: Millis) -> Option<Millis> {
    let end = |pause: &Pause| if pause.until == 0 { END_OF_TIME } else { pause.until };
    pauses.into_iter().filter(|pause| pause.since < due).map(end).filter(|end| due <= *end).max()
}

impl Job {
    /// Sets the cursor to `next`. Due times up to `time` that it passes join the backlog.
    pub(super) fn move_cursor_past(&mut self, time: Millis, next: Millis) {
        let (first, timing) = (self.cursor, &self.definition.timing);
        if first != 0 && first <= time {
            match self.record.backlog.last_mut() {
                Some(tail) if tail.following == first && tail.timing == *timing && !tail.abandoned => {
                    (tail.until, tail.following) = (time, next);
                }
                _ => {
                    let stretch =
                        Stretch { timing: timing.clone(), next: first, until: time, following: next, abandoned: false };
                    self.record.backlog.push(stretch);
                }
            }
        }
        self.cursor = next;
    }

    pub(super) fn set_paused(&mut self, paused: bool, now: Millis) {
        match (self.is_paused(), self.pauses.last_mut()) {
            (true, Some(pause)) if !paused => pause.until = now,
            (false, _) if paused => self.pauses.push(Pause { since: now, until: 0 }),
            _ => {}
        }
        let store = &mut self.record;
        let covers_nothing = |pause: &Pause| {
            let in_backlog = |stretch: &Stretch| stretch.next <= pause.until && pause.since < stretch.until;
            pause.until != 0 && !(1..=pause.until).contains(&store.cursor) && !store.backlog.iter().any(in_backlog)
        };
        store.pauses.retain(|pause| !covers_nothing(pause));
    }
}

impl State {
    /// Records missed due times, as part of a neighbouring span if it has the same schedule and reason.
    pub(super) fn record_miss(&mut self, uid: u64, span: Span) {
        let Some(job) = self.jobs.get_mut(uid) else { return };
        let position = job.missed.partition_point(|earlier| earlier.first <= span.first);
        job.missed.insert(position, span);
        join_with_next(&mut job.missed, position);
        if position > 0 {
            join_with_next(&mut job.missed, position - 1);
        }
        if job.missed.len() > limits::SPANS_IN_MEMORY {
            let oldest = Archived::Span(job.definition.clone(), Box::new(job.missed.remove(0)));
            self.archive(oldest);
        }
    }
}

fn join_with_next(spans: &mut Vec<Span>, position: usize) {
    if let [span, next, ..] = &mut spans[position..]
        && (span.following, span.reason, &span.timing) == (next.first, next.reason, &next.timing)
    {
        (span.last, span.following, span.count) = (next.last, next.following, span.count + next.count);
        spans.remove(position + 1);
    }
}
