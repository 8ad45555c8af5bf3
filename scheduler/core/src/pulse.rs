//! An executor's health, by what the leader has heard from it.
//!
//! Silence is counted in ticks of the leader loop, not in elapsed time, so a leader that was itself stalled does not
//! blame its executors. A new leader starts every count afresh.

use std::time::Duration;

use quoron_common::LEASE;
use quoron_proto::{
    api,
    store::{self, command::Action},
};

pub const TICK: Duration = Duration::from_millis(250);
/// Three missed heartbeats, and a tick to spare for the third.
const TICKS_UNTIL_UNREACHABLE: u32 = 13;
const TICKS_IN_A_LEASE: u32 = LEASE as u32 / TICK.as_millis() as u32;

/// What a stream has heard from its executor.
#[derive(Default)]
pub struct Pulse {
    pub silent_ticks: u32,
    pub closed: bool,
    /// Its deregistration is on its way, so no heartbeat renews its lease.
    pub expired: bool,
    /// `None` until the stream says.
    pub heartbeat: Option<api::Heartbeat>,
}

impl Pulse {
    /// What brings the replicated health, `known`, into line with it.
    pub fn review(&mut self, executor: u64, known: &store::Health) -> Option<Action> {
        self.expired |= self.silent_ticks > TICKS_IN_A_LEASE;
        if self.expired {
            return Some(Action::Deregister(store::Deregister { executor, ..Default::default() }));
        }
        let health = store::Health {
            unreachable: self.closed || self.silent_ticks >= TICKS_UNTIL_UNREACHABLE,
            draining: self.heartbeat.as_ref().map_or(known.draining, |heard| heard.draining),
            unhealthy: self.heartbeat.as_ref().map_or(&known.unhealthy, |heard| &heard.unhealthy).clone(),
        };
        (health != *known).then_some(Action::SetHealth(store::SetHealth { executor, health: Some(health) }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn silence_makes_an_executor_unreachable_and_then_ends_its_lease_for_good() {
        let known = store::Health::default();
        let after = |millis: u128| Pulse { silent_ticks: (millis / TICK.as_millis()) as u32, ..Pulse::default() };
        assert_eq!(after(3000).review(1, &known), None);
        assert!(matches!(after(10_000).review(1, &known), Some(Action::SetHealth(_))));
        let mut pulse = after(10_250);
        for _ in 0..2 {
            assert!(matches!(pulse.review(1, &known), Some(Action::Deregister(_))));
            pulse.silent_ticks = 0;
        }
    }
}
