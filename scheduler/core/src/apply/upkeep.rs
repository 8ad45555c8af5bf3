//! What a job needs done that no command asks for, and when.

use quoron_common::time::Millis;
use quoron_proto::store::instance::Cause;

use super::gate::Closed;
use crate::{State, index::in_group, limits, model::Job};

impl State {
    /// Sets the job's timers from how it stands now. Call it after anything that may have changed that.
    pub(crate) fn review_job(&mut self, uid: u64) {
        self.end_starvation(uid);
        let Some(job) = self.jobs.get(uid) else { return };
        let policy = &job.definition.policy;
        let is_paused = self.pause_over(job).is_some();
        let gate = self.next_to_release(uid).map(|instance| self.gate(instance));

        let is_between_runs = job.cursor == 0 && job.scheduled == 0 && job.backlog.is_empty() && !job.is_deleted();
        let delayed_due = policy.delay.filter(|_| is_between_runs).and_then(|delay| delay.due_after(self.now()));
        let cursor = delayed_due.filter(|_| !is_paused).unwrap_or(job.cursor);
        let waits_for_resume = is_paused && (gate.is_some() || delayed_due.is_some());
        let stalled = waits_for_resume || (!job.backlog.is_empty() && (is_paused || !self.is_served(policy)));
        let release = match gate {
            Some(Ok(_)) => Some(self.now()),
            Some(Err(Closed::Rate(time))) => Some(time),
            _ => None,
        };
        let cancel = (job.cancel_through() != 0).then_some(self.now());
        let forget = job.missed.first().map(|span| span.last + limits::MEMORY);
        let upkeep =
            [release, cancel, forget, self.next_feed(job), purge_time(job)].into_iter().flatten().min().unwrap_or(0);

        let marks = (cursor, self.backlog_wake(job), stalled, upkeep);
        if marks != (job.cursor, job.backlog_wake, job.stalled, job.upkeep) {
            self.edit_job(uid, |job| (job.cursor, job.backlog_wake, job.stalled, job.upkeep) = marks);
        }
    }

    /// For the start and the end of each run. Most jobs have nothing that waits for those.
    pub(super) fn review_if_needed(&mut self, uid: u64) {
        let is_plain = |job: &Job| {
            job.backlog.is_empty() && job.extras.is_none() && job.definition.policy.delay.is_none() && !job.is_deleted()
        };
        if !self.jobs.get(uid).is_some_and(is_plain) || self.index.held.has_any(uid) {
            self.review_job(uid);
        }
    }

    /// Looks again at the jobs that lacked an executor, in the groups that have gained one.
    pub(super) fn review_reinforced(&mut self) {
        for group in std::mem::take(&mut self.effects.reinforced) {
            let stalled: Vec<u64> = in_group(&self.index.stalled, group).collect();
            stalled.into_iter().for_each(|uid| self.review_job(uid));
        }
    }

    /// Returns how many instances it has dealt with.
    pub(super) fn upkeep(&mut self, uid: u64) -> usize {
        let steps = self.cancel_after_deletion(uid) + self.feed_orders(uid) + self.release_held(uid);
        let now = self.now();
        let is_purged = self.jobs.get(uid).and_then(purge_time).is_some_and(|time| time <= now);
        while self
            .jobs
            .get(uid)
            .and_then(|job| job.missed.first())
            .is_some_and(|span| is_purged || span.last + limits::MEMORY <= now)
        {
            self.archive_oldest_span(uid);
        }
        if is_purged {
            self.remove_job(uid)
        } else {
            self.review_job(uid)
        }
        steps
    }

    fn cancel_after_deletion(&mut self, uid: u64) -> usize {
        let through = self.jobs.get(uid).map_or(0, Job::cancel_through);
        if through == 0 {
            return 0;
        }
        // From the back, so that ending one does not let the next go.
        let doomed =
            self.live_instances(uid, 0..=Millis::MAX).rev().filter(|it| it.serial <= through && !it.is_stopping());
        let doomed: Vec<u64> = doomed.take(limits::STEPS_IN_A_TURN).map(|instance| instance.serial).collect();
        doomed.iter().for_each(|serial| self.stop_instance(*serial, Cause::JobDeleted));
        if doomed.len() < limits::STEPS_IN_A_TURN {
            self.edit_job(uid, |job| job.extras_mut().cancel_through = 0);
        }
        doomed.len()
    }

    /// Once an executor is back, it is settled which due times were late for want of one.
    fn end_starvation(&mut self, uid: u64) {
        let has_ended =
            |job: &Job| job.backlog.iter().any(|stretch| stretch.starved) && self.is_served(&job.definition.policy);
        if self.jobs.get(uid).is_some_and(has_ended) {
            let late = self.now() - limits::MISSED_AFTER;
            self.edit_job(uid, |job| {
                for stretch in job.backlog.iter_mut().filter(|stretch| stretch.starved) {
                    (stretch.starved, stretch.missed_before) = (false, late);
                }
            });
        }
    }
}

fn purge_time(job: &Job) -> Option<Millis> {
    (job.is_deleted() && job.live == 0 && job.backlog.is_empty() && job.orders().is_empty())
        .then_some(job.deleted + limits::MEMORY)
}
