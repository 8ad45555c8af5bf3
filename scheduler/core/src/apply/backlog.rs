//! Turning a backlog into instances, one at a time as the job has room, or into missed spans.
//!
//! A backlog is a stretch of time, so an outage of any length costs no memory.

use quoron_common::time::{MINUTE, Millis};
use quoron_proto::{api::job::Missed, store};

use super::ledger::Fate;
use crate::{Rejection, State, model::Job};

impl State {
    pub(super) fn draw(&mut self, draw: store::Draw, planned_at: u64) -> Result<(), Rejection> {
        let result = self.take_from_backlog(draw, planned_at);
        // Also after a rejection, or the planner would be asked for the same draw for ever.
        self.review_job(draw.job);
        result
    }

    fn take_from_backlog(&mut self, draw: store::Draw, planned_at: u64) -> Result<(), Rejection> {
        let job = self.planned_job(draw.job, planned_at)?;
        let head = job.backlog.first().filter(|head| head.next == draw.due).ok_or(Rejection::Stale)?;
        let span = match draw.miss {
            Some(store::Miss { last, count, reason }) if last <= head.until => Some(store::Span {
                timing: head.timing.clone(),
                first: draw.due,
                last,
                count,
                reason,
                following: draw.next,
                replayed: false,
            }),
            None if self.can_catch_up(job) && self.fate(job, head, draw.next, self.now()) == Fate::Run => None,
            _ => return Err(Rejection::Stale),
        };
        self.edit_job(draw.job, |job| match job.backlog.first_mut() {
            Some(head) if (1..=head.until).contains(&draw.next) => head.next = draw.next,
            _ => {
                job.backlog.remove(0);
                job.backlog.shrink_to_fit();
            }
        });
        match span {
            Some(span) => self.record_miss(draw.job, span),
            None => self.create_scheduled(draw.job, draw.due),
        }
        Ok(())
    }

    /// Under an overlap rule that drops instances, each waits for the last to end, so that all of them run.
    pub(super) fn has_room_to_catch_up(&self, job: &Job) -> bool {
        let is_alone = || self.index.lanes.of(job.uid, 0).all(|key| key.background);
        job.unstarted == 0 && (job.definition.policy.keeps_every_instance() || is_alone())
    }

    fn can_catch_up(&self, job: &Job) -> bool {
        self.has_room_to_catch_up(job) && self.pause_over(job).is_none() && self.is_served(&job.definition.policy)
    }

    /// When the planner must next look at a job's backlog. Zero if there is none.
    pub(super) fn backlog_wake(&self, job: &Job) -> Millis {
        let Some(head) = job.backlog.first() else { return 0 };
        let (policy, now) = (&job.definition.policy, self.now());
        let may_be_passed_over = match policy.missed {
            _ if !head.starved && head.next >= head.missed_before => false,
            Missed::Skip => true,
            Missed::Latest => head.next < head.until,
            Missed::All | Missed::Unspecified => false,
        };
        if head.given_up != 0 || self.paused_until(job, head.next).is_some() || self.can_catch_up(job) {
            // A job that already waits for the planner keeps its place.
            Some(job.backlog_wake).filter(|wake| (1..now).contains(wake)).unwrap_or(now)
        } else if may_be_passed_over {
            next_minute(now)
        } else {
            next_minute(head.next + policy.max_wait + job.definition.jitter)
        }
    }
}

/// A backlog that cannot move is trimmed once a minute, however often the job is due.
fn next_minute(time: Millis) -> Millis {
    (time / MINUTE + 1) * MINUTE
}
