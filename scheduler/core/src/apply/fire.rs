//! Moving a job's cursor over its due times.

use quoron_common::time::Millis;
use quoron_proto::{
    api::{instance::Kind, job::Missed},
    store::{self, span::Reason},
};

use crate::{Rejection, State, limits, model::Job, prefetch};

impl State {
    /// Fires each job that the plan still holds for. It is a rejection if there are none.
    pub(super) fn fire(&mut self, fire: &store::Fire, planned_at: u64) -> Result<(), Rejection> {
        let mut result = Err(Rejection::Stale);
        for uids in fire.jobs.chunks(prefetch::RUNS) {
            self.prefetch_jobs(uids);
            result =
                uids.iter().fold(result, |result, uid| result.or(self.fire_job(*uid, fire.due, fire.next, planned_at)));
        }
        result
    }

    fn fire_job(&mut self, uid: u64, due: Millis, next: Millis, planned_at: u64) -> Result<(), Rejection> {
        let mut job = self.job_at_cursor(uid, due, planned_at)?;
        if job.running > 0 && self.paused_until(job, due).is_none() {
            self.notice_overrun(uid, due);
            job = self.job_at_cursor(uid, due, planned_at)?;
        }
        if self.paused_until(job, due).is_some() {
            let (timing, reason) = (job.definition.timing.clone(), Reason::Paused.into());
            self.edit_job(uid, |job| job.cursor = next);
            self.record_miss(
                uid,
                store::Span { timing, first: due, last: due, count: 1, reason, following: next, replayed: false },
            );
        } else if self.fires_at_once(job, due) {
            self.edit_job(uid, |job| job.cursor = next);
            self.create_scheduled(uid, due);
            return Ok(());
        } else {
            self.defer_through(uid, due, next);
        }
        self.review_job(uid);
        Ok(())
    }

    /// Otherwise the due time joins the backlog.
    fn fires_at_once(&self, job: &Job, due: Millis) -> bool {
        let policy = &job.definition.policy;
        let is_idle = job.backlog.is_empty() && job.unstarted == 0;
        if self.now() - due > limits::MISSED_AFTER.min(policy.max_wait) || job.unstarted >= limits::UNSTARTED {
            false
        } else if policy.missed == Missed::All && is_idle {
            // Even with no executor, so that users see one instance that says what it waits for.
            true
        } else if !self.is_served(policy) {
            false
        } else if policy.keeps_every_instance() {
            is_idle
        } else {
            // It meets the overlap rule now. But if that would let it go, it must not pass the backlog.
            job.backlog.is_empty() || !self.has_room_to_catch_up(job)
        }
    }

    pub(super) fn create_scheduled(&mut self, uid: u64, due: Millis) {
        self.create_instance(
            uid,
            store::Instance { kind: Kind::Scheduled.into(), scheduled: due, ..Default::default() },
        );
    }

    pub(super) fn defer(&mut self, defer: store::Defer, planned_at: u64) -> Result<(), Rejection> {
        self.job_at_cursor(defer.job, defer.cursor, planned_at)?;
        let now = self.now();
        // The plan may be older than the batch; what has come due since then stays ahead of the cursor.
        let until = if defer.next == 0 { now } else { now.min(defer.next - 1) };
        self.defer_through(defer.job, until, defer.next);
        self.review_job(defer.job);
        Ok(())
    }

    /// The check that keeps a due time from firing twice: only the one under the cursor may.
    fn job_at_cursor(&self, uid: u64, due: Millis, planned_at: u64) -> Result<&Job, Rejection> {
        let job = self.planned_job(uid, planned_at)?;
        if due != 0 && job.cursor == due && due <= self.now() { Ok(job) } else { Err(Rejection::Stale) }
    }

    /// The job, unless it has been redefined since the planner saw it.
    pub(super) fn planned_job(&self, uid: u64, planned_at: u64) -> Result<&Job, Rejection> {
        self.jobs.get(uid).filter(|job| job.record.definition <= planned_at).ok_or(Rejection::Stale)
    }
}
