//! Turning a backlog into instances, one at a time as the job has room, or into missed spans.
//!
//! A backlog is a stretch of time, so an outage of any length costs no memory.

use quoron_common::time::{MINUTE, Millis};
use quoron_proto::{api::instance::Kind, store};

use super::ledger::paused_until;
use crate::{Rejection, State, definition::GroupId, model::Job};

impl State {
    pub(super) fn draw(&mut self, draw: store::Draw, planned_at: u64) -> Result<(), Rejection> {
        let result = self.take_from_backlog(draw, planned_at);
        // Also after a rejection, or the planner would be asked for the same draw for ever.
        self.review_backlog(draw.job);
        result
    }

    fn take_from_backlog(&mut self, draw: store::Draw, planned_at: u64) -> Result<(), Rejection> {
        let job = self.planned_job(draw.job, planned_at)?;
        let head = job.backlog.first().filter(|head| head.next == draw.due).ok_or(Rejection::Stale)?;
        match draw.miss {
            Some(miss) if miss.last <= head.until => {
                let store::Miss { last, count, reason } = miss;
                let span = store::Span {
                    timing: head.timing.clone(),
                    first: draw.due,
                    last,
                    count,
                    reason,
                    following: draw.next,
                };
                self.record_miss(draw.job, span);
            }
            None if job.unstarted == 0 && !self.is_stalled(job) && !self.must_miss(job, head) => {
                let instance =
                    store::Instance { kind: Kind::Scheduled.into(), scheduled: draw.due, ..Default::default() };
                self.create_instance(draw.job, instance);
            }
            _ => return Err(Rejection::Stale),
        }
        self.edit_job(draw.job, |job| match job.backlog.first_mut() {
            Some(head) if (1..=head.until).contains(&draw.next) => head.next = draw.next,
            _ => {
                job.backlog.remove(0);
                job.backlog.shrink_to_fit();
            }
        });
        Ok(())
    }

    /// Works out when the planner must next look at a job's backlog. Call it when that may have changed.
    pub(super) fn review_backlog(&mut self, uid: u64) {
        let Some(job) = self.jobs.get(uid) else { return };
        let now = self.now();
        let (wake, stalled) = match job.backlog.first() {
            None => (0, false),
            Some(head) => {
                let stalled = self.is_stalled(job);
                let wake = if head.abandoned
                    || paused_until(&job.pauses, head.next).is_some()
                    || (job.unstarted == 0 && !stalled)
                {
                    // A job that already waits for the planner keeps its place.
                    Some(job.backlog_wake).filter(|wake| (1..now).contains(wake)).unwrap_or(now)
                } else {
                    next_minute(head.next + job.definition.policy.max_wait)
                };
                (wake, stalled)
            }
        };
        if (wake, stalled) != (job.backlog_wake, job.stalled) {
            self.edit_job(uid, |job| (job.backlog_wake, job.stalled) = (wake, stalled));
        }
    }

    pub(super) fn review_stalled(&mut self, group: GroupId) {
        let stalled: Vec<u64> = self.index.stalled.range((group, 0)..=(group, u64::MAX)).map(|(_, uid)| *uid).collect();
        stalled.into_iter().for_each(|uid| self.review_backlog(uid));
    }

    fn is_stalled(&self, job: &Job) -> bool {
        job.is_paused() || !self.is_served(&job.definition.policy)
    }

    fn must_miss(&self, job: &Job, head: &store::Stretch) -> bool {
        missed_through(job, head, self.now()).is_some()
    }
}

/// If the first due time of a backlog must not run: why, and up to when that holds for those after it too.
pub fn missed_through(job: &Job, head: &store::Stretch, now: Millis) -> Option<(store::span::Reason, Millis)> {
    use store::span::Reason;

    if let Some(end) = paused_until(&job.pauses, head.next) {
        return Some((Reason::Paused, end.min(head.until)));
    }
    let (reason, through) = if head.abandoned {
        (Reason::Deleted, head.until)
    } else {
        (Reason::TooLate, now - job.definition.policy.max_wait - 1)
    };
    let next_pause = job.pauses.iter().map(|pause| pause.since).filter(|since| *since >= head.next);
    (head.next <= through).then(|| (reason, next_pause.fold(through.min(head.until), Millis::min)))
}

/// A backlog that cannot move is trimmed once a minute, however often the job is due.
fn next_minute(time: Millis) -> Millis {
    (time / MINUTE + 1) * MINUTE
}
