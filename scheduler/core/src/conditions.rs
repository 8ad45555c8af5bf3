//! What sets a job apart from one that runs as usual.

use quoron_common::time::DAY;
use quoron_proto::{
    api::{instance::State as InstanceState, job_status::Condition},
    store::{Span, span::Reason},
};

use crate::model::Job;

const ALL: [Condition; 5] =
    [Condition::Failing, Condition::Late, Condition::Missed, Condition::Paused, Condition::Deleted];
const STATE_BITS: u32 = 4;

/// One flag for each of [`ALL`].
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Conditions([bool; 5]);

impl Conditions {
    pub fn iter(self) -> impl Iterator<Item = Condition> {
        ALL.into_iter().zip(self.0).filter_map(|(condition, holds)| holds.then_some(condition))
    }
}

pub const FAILURES: [InstanceState; 3] = [InstanceState::Failed, InstanceState::TimedOut, InstanceState::Expired];

pub fn is_failure(state: InstanceState) -> bool {
    FAILURES.contains(&state)
}

/// Whether somebody asked for these due times not to run.
pub fn is_intended(reason: Reason) -> bool {
    matches!(reason, Reason::Paused | Reason::Deleted)
}

impl Job {
    pub(crate) fn conditions(&self) -> Conditions {
        Conditions(if self.is_deleted() {
            [false, false, false, false, true]
        } else {
            [self.is_failing, !self.backlog.is_empty(), self.troubling_span().is_some(), self.is_paused(), false]
        })
    }

    /// A span that nobody means to replay must not look like trouble for a month.
    pub(crate) fn troubling_span(&self) -> Option<&Span> {
        let mut recent = self.missed.iter().rev().take_while(|span| self.last_succeeded < span.last + DAY);
        recent.find(|span| !is_intended(span.reason())).filter(|span| !span.replayed)
    }

    pub(crate) fn note_outcome(&mut self, state: InstanceState) {
        self.recent_states = self.recent_states << STATE_BITS | state as u64;
        self.is_failing = is_failure(state) || (self.is_failing && state != InstanceState::Succeeded);
    }

    /// Latest first.
    pub(crate) fn recent_states(&self) -> impl Iterator<Item = i32> {
        let states = std::iter::successors(Some(self.recent_states), |states| Some(states >> STATE_BITS));
        states.take_while(|states| *states != 0).map(|states| (states % (1 << STATE_BITS)) as i32)
    }
}
