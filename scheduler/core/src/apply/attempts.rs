//! How an attempt ends, and what becomes of its shard.

use quoron_proto::{
    api::{self, attempt::Outcome, instance::State as InstanceState},
    store::{
        self,
        instance::{Cause, Stage},
    },
};

use super::instances::state_for;
use crate::{State, limits};

impl State {
    /// A result counts only if its attempt is current and the reporting executor's own. Others are repeats or stale.
    pub(super) fn report(&mut self, report: store::Report) {
        for result in report.reports.unwrap_or_default().results {
            self.end_attempt(report.executor, result);
        }
    }

    pub(super) fn lose_attempt(&mut self, executor: u64, token: u64, why: &str) {
        let result =
            api::AttemptResult { token, outcome: Outcome::Lost.into(), message: why.to_owned(), ..Default::default() };
        self.end_attempt(executor, result);
    }

    fn end_attempt(&mut self, executor: u64, result: api::AttemptResult) -> Option<()> {
        let token = result.token;
        let place = self.edit_executor(executor, |executor| {
            executor.stopping.remove(&token);
            executor.attempts.remove(&token)
        })??;
        let runs_again = self.edit_instance(place.serial, |instance, counters| {
            let cause = instance.cause();
            let outcome = match result.outcome() {
                Outcome::Unspecified => Outcome::Failed,
                // Nobody asked, so the executor gave the work up.
                Outcome::Stopped if cause == Cause::Unspecified => Outcome::Lost,
                outcome => outcome,
            };
            let shard = instance.shards.get_mut(place.shard)?;
            let attempt = shard.attempts.last_mut()?;
            attempt.set_outcome(outcome);
            (attempt.ended, attempt.message, attempt.output_tail) =
                (counters.now, result.message, result.output_tail.into());

            let losses = shard.attempts.iter().filter(|attempt| attempt.outcome() == Outcome::Lost).count();
            let runs_again =
                cause == Cause::Unspecified && outcome == Outcome::Lost && losses <= limits::RETRIES_AFTER_LOSS;
            if runs_again {
                shard.set_state(InstanceState::Waiting);
                instance.again.push(place.shard as u32);
                if instance.stage() == Stage::Started {
                    instance.enqueue(counters);
                }
            } else {
                shard.set_state(if outcome == Outcome::Succeeded {
                    InstanceState::Succeeded
                } else {
                    state_for(cause)
                });
                instance.settled += 1;
            }
            Some(runs_again)
        })??;
        if runs_again {
            self.index.orphans.insert(token, place);
        } else {
            self.end_if_settled(place.serial);
        }
        Some(())
    }

    /// Gives a lost attempt back to the executor that turns out still to have it, unless it has been replaced.
    pub(super) fn adopt_orphan(&mut self, executor: u64, token: u64) -> Option<()> {
        let place = *self.index.orphans.get(&token)?;
        let id = self.executors.get(&executor)?.registration.id.clone();
        let group = self.executors.get(&executor)?.group;
        self.edit_instance(place.serial, |instance, _| {
            let in_group = instance.definition.policy.group == group;
            let shard = instance.shards.get_mut(place.shard)?;
            let attempt = shard.attempts.last_mut().filter(|attempt| in_group && attempt.executor_id == id)?;
            (attempt.executor, attempt.outcome, attempt.ended) = (executor, 0, 0);
            attempt.message.clear();
            shard.set_state(InstanceState::Running);
            instance.again.retain(|position| *position as usize != place.shard);
            if !instance.has_waiting_shard() {
                instance.set_stage(Stage::Started);
            }
            Some(())
        })??;
        self.index.orphans.remove(&token);
        self.edit_executor(executor, |executor| executor.attempts.insert(token, place));
        Some(())
    }
}
