//! Setting aside an executor that fails whatever it gets. It fails fast, so it would otherwise draw all the work.

use quoron_proto::api::attempt::Outcome;

use crate::{State, limits, model::Job};

impl Job {
    /// Takes note of an attempt's outcome. True if it points at the executor: the job works elsewhere.
    pub(super) fn tells_against(&mut self, executor: u64, outcome: Outcome) -> bool {
        match outcome {
            Outcome::Succeeded => self.succeeded_on = executor,
            Outcome::Failed if self.succeeded_on == executor => self.succeeded_on = 0,
            _ => {}
        }
        outcome == Outcome::Failed && self.succeeded_on != 0
    }
}

impl State {
    pub(super) fn count_failure(&mut self, uid: u64, job: u64) {
        let has_other = |job: &Job| self.able_executors(&job.definition.policy).any(|other| other.uid != uid);
        let (is_spare, now) = (self.jobs.get(job).is_some_and(has_other), self.now());
        self.edit_executor(uid, |executor| {
            executor.failures = executor.failures.saturating_add(1);
            if is_spare && executor.failures >= limits::FAILURE_STREAK && executor.set_aside_until == 0 {
                let wait = (limits::SET_ASIDE_FIRST << executor.times_set_aside.min(16)).min(limits::SET_ASIDE_LONGEST);
                (executor.set_aside_until, executor.times_set_aside) = (now + wait, executor.times_set_aside + 1);
            }
        });
    }

    /// Its streak stands until it succeeds, so one more failure sets it aside again.
    pub(super) fn let_back(&mut self, uid: u64) {
        let group = self.edit_executor(uid, |executor| {
            executor.set_aside_until = 0;
            executor.group
        });
        self.effects.reinforced.extend(group);
    }
}
