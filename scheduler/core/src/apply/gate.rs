//! What keeps a job from starting an attempt although a slot is free: a pause, `max_parallel`, or `rate`.
//!
//! An instance that meets a closed gate leaves the group's queue, so that it holds up no other job.

use quoron_common::time::Millis;
use quoron_proto::store::instance::Stage;

use crate::{
    State, limits,
    model::{Instance, Job},
};

/// Starts happen in batches, so a fast job may make up for this many microseconds of starts that a batch was late.
const RATE_SLACK: i64 = 50_000;

pub enum Closed {
    Deleted,
    Paused(&'static str),
    Parallel,
    /// Until this time.
    Rate(Millis),
}

impl State {
    /// How many attempts like this instance's its job may start now.
    pub(crate) fn gate(&self, instance: &Instance) -> Result<usize, Closed> {
        let job =
            self.jobs.get(instance.job).filter(|job| instance.serial > job.cancel_through()).ok_or(Closed::Deleted)?;
        if let Some(scope) = self.pause_over(job).filter(|_| !instance.forced) {
            return Err(Closed::Paused(scope));
        }
        let policy = &instance.definition.policy;
        let free = policy.max_parallel.saturating_sub(job.running) as usize;
        let waited = self.now() * 1000 - next_start(job, policy.start_interval, self.now());
        match policy.start_interval {
            _ if free == 0 => Err(Closed::Parallel),
            0 => Ok(free),
            _ if waited < 0 => Err(Closed::Rate((job.next_start + 999) / 1000)),
            interval => Ok(free.min(1 + (waited / interval) as usize)),
        }
    }

    pub(super) fn next_to_release(&self, uid: u64) -> Option<&Instance> {
        self.instances.get(self.index.held.to_release(uid).next()?)
    }

    pub(super) fn release_held(&mut self, uid: u64) -> usize {
        let allowed = self.next_to_release(uid).and_then(|first| self.gate(first).ok()).unwrap_or(0);
        let released: Vec<u64> = self.index.held.to_release(uid).take(allowed.min(limits::STEPS_IN_A_TURN)).collect();
        for serial in &released {
            self.edit_instance(*serial, |instance, _| instance.set_stage(Stage::Released));
        }
        released.len()
    }
}

impl Job {
    pub(super) fn count_start(&mut self, interval: i64, now: Millis) {
        self.running += 1;
        if interval > 0 {
            self.next_start = next_start(self, interval, now) + interval;
        }
    }
}

/// In microseconds. Time spent idle earns no burst.
fn next_start(job: &Job, interval: i64, now: Millis) -> i64 {
    let is_keeping_pace = interval < RATE_SLACK && now * 1000 - job.next_start < 20 * RATE_SLACK;
    job.next_start.max(now * 1000 - if is_keeping_pace { RATE_SLACK } else { 0 })
}
