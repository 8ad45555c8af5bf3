//! How an attempt ends, and what becomes of its shard.

use std::collections::BTreeMap;

use quoron_common::{OUTPUT_BYTES, fail_for_outputs, time::Millis};
use quoron_proto::{
    api::{self, attempt::Outcome, instance::State as InstanceState},
    store::{self, instance::Stage},
};

use super::instances::stopped_state;
use crate::{
    State, limits,
    model::{Instance, Place, is_running},
    params, prefetch,
};

/// What a shard does after an attempt.
#[derive(Clone, Copy, PartialEq)]
enum Next {
    End(InstanceState),
    /// Its executor was lost.
    Move,
    RetryAfter(Millis),
}

impl State {
    /// A result counts only if its attempt is current and the reporting executor's own. Others are repeats or stale.
    pub(super) fn report(&mut self, report: store::Report) {
        let reports = report.reports.unwrap_or_default();
        for progress in reports.progress {
            self.note_progress(report.executor, progress);
        }
        let mut results = reports.results.into_iter();
        while let Some(executor) = self.executors.get(&report.executor).filter(|_| results.len() > 0) {
            let held = results.as_slice().iter().take(prefetch::RUNS).filter_map(|it| executor.attempts.get(&it.token));
            self.prefetch_instances(held.map(|held| held.place.serial));
            for result in results.by_ref().take(prefetch::RUNS) {
                self.end_attempt(report.executor, result);
            }
        }
    }

    fn note_progress(&mut self, executor: u64, progress: api::AttemptProgress) -> Option<()> {
        let place = self.executors.get(&executor)?.attempts.get(&progress.token)?.place;
        self.edit_instance(place.serial, |instance, _| {
            let extras = instance.shards[place.shard as usize].extras.get_or_insert_default();
            if !progress.checkpoint.is_empty() {
                extras.checkpoint = progress.checkpoint;
            }
            if progress.total != 0 {
                (extras.done, extras.total) = (progress.done.min(progress.total), progress.total);
            }
        })
    }

    pub(super) fn lose_attempt(&mut self, executor: u64, token: u64, why: &str) {
        let result =
            api::AttemptResult { token, outcome: Outcome::Lost.into(), message: why.to_owned(), ..Default::default() };
        self.end_attempt(executor, result);
    }

    pub(super) fn end_attempt(&mut self, executor: u64, result: api::AttemptResult) -> Option<()> {
        let (token, now) = (result.token, self.now());
        let place = self.executors.get(&executor)?.attempts.get(&token)?.place;
        let (uid, needs, has_timeout, (outcome, next)) =
            self.edit_instance(place.serial, |instance, counters| {
                let (outcome, next) = instance.record_result(place, result, now)?;
                match next {
                    Next::End(state) => instance.settle(place.shard, state),
                    Next::Move | Next::RetryAfter(_) => {
                        instance.shards[place.shard as usize].set_state(InstanceState::Waiting)
                    }
                }
                if next == Next::Move {
                    instance.run_again(place, counters);
                }
                let policy = &instance.definition.policy;
                Some((instance.job, policy.needs.resources, policy.timeout != 0, (outcome, next)))
            })??;
        self.edit_executor(executor, |executor| executor.release(token, needs, outcome));
        let job = self.jobs.get_mut(uid)?;
        job.running -= 1;
        if job.tells_against(executor, outcome) {
            self.count_failure(executor, uid);
        }
        if has_timeout {
            self.set_shard_timer(place, 0);
        }
        match next {
            Next::End(_) => self.end_if_settled(place.serial),
            Next::Move => drop(self.index.orphans.insert(token, place)),
            Next::RetryAfter(wait) => self.set_shard_timer(place, now + wait),
        }
        if !matches!(next, Next::End(_)) {
            self.fail_if_stranded(place);
        }
        self.review_if_needed(uid);
        Some(())
    }

    /// The shard's timer has rung: its attempt has timed out, or its wait for a retry is over.
    pub(super) fn wake_shard(&mut self, place: Place) {
        self.set_shard_timer(place, 0);
        let timed_out = self.edit_instance(place.serial, |instance, counters| {
            let attempt = instance.latest_attempt(place)?;
            if !is_running(attempt) {
                instance.run_again(place, counters);
                return None;
            }
            attempt.stopping = true;
            Some((attempt.executor, attempt.token))
        });
        if let Some((executor, token)) = timed_out.flatten() {
            self.edit_executor(executor, |executor| executor.stopping.insert(token));
        }
    }

    /// For an attempt that never reached its executor: its timeout must not run out before it has begun.
    pub(super) fn restart_clock(&mut self, place: Place) {
        let restarted = self.edit_instance(place.serial, |instance, counters| {
            let timeout =
                Some(instance.definition.policy.timeout).filter(|timeout| *timeout != 0 && !instance.is_stopping())?;
            let attempt = instance.latest_attempt(place)?;
            (attempt.started, attempt.stopping) = (counters.now, false);
            Some((attempt.executor, attempt.token, counters.now + timeout))
        });
        if let Some((executor, token, wake)) = restarted.flatten() {
            self.edit_executor(executor, |executor| executor.stopping.remove(&token));
            self.set_shard_timer(place, wake);
        }
    }

    /// Gives a lost attempt back to the executor that turns out still to have it, unless it has been replaced.
    pub(super) fn adopt_orphan(&mut self, uid: u64, token: u64) -> Option<()> {
        let place = *self.index.orphans.get(&token)?;
        let (id, group) =
            self.executors.get(&uid).map(|executor| (executor.registration.id.clone(), executor.group))?;
        let (job, wake) = self.edit_instance(place.serial, |instance, _| {
            let (in_group, timeout) = (instance.definition.policy.group == group, instance.definition.policy.timeout);
            let attempt = instance.latest_attempt(place).filter(|attempt| in_group && attempt.executor_id == id)?;
            (attempt.executor, attempt.outcome, attempt.ended, attempt.outlived_its_gateway) = (uid, 0, 0, false);
            attempt.message.clear();
            let wake = if timeout == 0 { 0 } else { attempt.started + timeout };
            instance.shards[place.shard as usize].set_state(InstanceState::Running);
            instance.stop_waiting(place.shard);
            Some((instance.job, wake))
        })??;
        self.index.orphans.remove(&token);
        self.give_attempt(uid, token, place);
        self.set_shard_timer(place, wake);
        self.jobs.get_mut(job)?.running += 1;
        self.review_if_needed(job);
        Some(())
    }
}

impl Instance {
    pub(super) fn latest_attempt(&mut self, place: Place) -> Option<&mut store::Attempt> {
        self.shards.get_mut(place.shard as usize)?.attempts.last_mut()
    }

    fn run_again(&mut self, place: Place, counters: &mut store::Counters) {
        self.again.push(place.shard);
        if self.stage() == Stage::Started {
            self.enqueue(counters);
        }
    }

    fn record_result(&mut self, place: Place, mut result: api::AttemptResult, now: Millis) -> Option<(Outcome, Next)> {
        if result.outcome() == Outcome::Succeeded && !self.add_outputs(std::mem::take(&mut result.outputs)) {
            fail_for_outputs(&mut result, &format!("outputs: those of all shards are over {} KiB", OUTPUT_BYTES >> 10));
        }
        self.keep_within_budget(&mut result);
        let is_stopping = self.is_stopping();
        let attempt = self.latest_attempt(place)?;
        let outcome = match result.outcome() {
            Outcome::Succeeded => Outcome::Succeeded,
            _ if attempt.stopping && !is_stopping => Outcome::TimedOut,
            // Nobody asked, so the executor gave the work up.
            Outcome::Stopped if !is_stopping => Outcome::Lost,
            Outcome::Unspecified => Outcome::Failed,
            outcome => outcome,
        };
        attempt.set_outcome(outcome);
        attempt.output_bytes = result.output_bytes;
        (attempt.ended, attempt.message, attempt.output_tail) = (now, result.message, result.output_tail.into());

        let (policy, attempts) = (&self.definition.policy, &self.shards[place.shard as usize].attempts);
        let losses = attempts.iter().filter(|attempt| attempt.outcome() == Outcome::Lost).count();
        let failed = if outcome == Outcome::TimedOut { InstanceState::TimedOut } else { InstanceState::Failed };
        let next = match outcome {
            Outcome::Succeeded => Next::End(InstanceState::Succeeded),
            _ if is_stopping => Next::End(stopped_state(self)),
            Outcome::Lost if losses <= policy.retries_after_loss => Next::Move,
            Outcome::Lost => Next::End(failed),
            _ => policy.retry.wait_after(attempts.len() - losses).map_or(Next::End(failed), Next::RetryAfter),
        };
        Some((outcome, next))
    }

    pub(super) fn settle(&mut self, shard: u32, state: InstanceState) {
        let shard = &mut self.record.shards[shard as usize];
        shard.set_state(state);
        if state == InstanceState::Succeeded {
            shard.extras = None;
        }
        self.settled += 1;
    }

    /// Very many shards must not fill the nodes' memory with their output, which their executors still have.
    fn keep_within_budget(&mut self, result: &mut api::AttemptResult) {
        let bytes = (result.output_tail.len() + result.message.len()) as u64;
        if self.shard_total > 1 && bytes > 0 {
            let kept = &mut self.extras.get_or_insert_default().kept_bytes;
            if *kept + bytes <= limits::KEPT_BYTES * if result.outcome() == Outcome::Succeeded { 1 } else { 2 } {
                *kept += bytes;
            } else {
                result.output_tail = Vec::new();
                result.message =
                    result.message[..result.message.floor_char_boundary(limits::SHORT_MESSAGE_BYTES)].to_owned();
            }
        }
    }

    /// False if there is no room for them.
    fn add_outputs(&mut self, outputs: BTreeMap<String, String>) -> bool {
        if outputs.is_empty() {
            return true;
        }
        let earlier = self.extras.iter().flat_map(|extras| params::unpack(&extras.outputs));
        let packed = params::pack(earlier.chain(outputs).collect::<BTreeMap<_, _>>());
        let fits = packed.len() <= OUTPUT_BYTES;
        if fits {
            self.extras.get_or_insert_default().outputs = packed;
        }
        fits
    }
}
