//! Which time a node goes by, when clocks can be wrong.
//!
//! The cluster's time never goes back, so a clock that is ahead does lasting harm, and one that is behind only delays.
//! A clock is given as its *drift*: what it reads, less this node's monotonic clock. So an old reading of a peer still
//! tells the time, and a step of the node's own clock shows at once.

use quoron_common::time::{MINUTE, Millis, SECOND};

/// Clocks that differ by no more than this agree.
pub const TOLERANCE: Millis = SECOND;
/// A larger step forward waits for an operator.
pub const MAX_JUMP: Millis = 5 * MINUTE;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reading {
    /// The node's own clock, which agrees with the majority's.
    Sound(Millis),
    /// The majority's time. The node's own clock differs, so it should not lead.
    Outvoted(Millis),
    /// The majority's clocks have jumped. Time stands at the last moment before that.
    Held { at: Millis, jump: Millis },
}

impl Reading {
    pub fn time(self) -> Millis {
        match self {
            Self::Sound(time) | Self::Outvoted(time) | Self::Held { at: time, .. } => time,
        }
    }
}

/// The latest drift that a majority of the voters' clocks have reached. `None` if too few are known.
pub fn majority_drift(mut drifts: Vec<Millis>, voters: usize) -> Option<Millis> {
    drifts.sort_unstable_by(|a, b| b.cmp(a));
    drifts.get(voters / 2).copied()
}

#[derive(Default)]
pub struct Guard {
    /// The greatest drift that has been accepted. So undoing a step back is no jump.
    trusted: Option<Millis>,
    /// The last time that was given out before a jump.
    last: Option<Millis>,
}

impl Guard {
    pub fn read(&mut self, monotonic: Millis, own_drift: Millis, majority_drift: Millis) -> Reading {
        let agrees = (own_drift - majority_drift).abs() <= TOLERANCE;
        let drift = if agrees { own_drift } else { majority_drift };
        let trusted = *self.trusted.get_or_insert(drift);
        if drift - trusted > MAX_JUMP {
            return Reading::Held { at: *self.last.get_or_insert(monotonic + trusted), jump: drift - trusted };
        }
        let time = monotonic + drift;
        (self.trusted, self.last) = (Some(trusted.max(drift)), Some(time));
        if agrees { Reading::Sound(time) } else { Reading::Outvoted(time) }
    }

    pub fn trusted(&self) -> Option<Millis> {
        self.trusted
    }

    /// For a time that an operator has confirmed, or that the cluster has committed.
    pub fn accept(&mut self, drift: Millis) {
        self.trusted = self.trusted.map(|trusted| trusted.max(drift));
    }

    /// A node that starts takes over what a peer trusts, because it cannot have seen a jump itself.
    pub fn inherit(&mut self, drift: Millis) {
        self.trusted.get_or_insert(drift);
    }
}

#[cfg(test)]
mod tests {
    use quoron_common::time::DAY;

    use super::{Reading::*, *};

    #[test]
    fn the_majority_has_reached_the_middle_clock_and_of_two_the_earlier() {
        assert_eq!(majority_drift(vec![0, DAY, 5], 3), Some(5));
        assert_eq!(majority_drift(vec![DAY, 0], 3), Some(0));
        assert_eq!(majority_drift(vec![DAY, DAY, 0, 0], 4), Some(0));
        assert_eq!(majority_drift(vec![DAY], 3), None);
    }

    #[test]
    fn a_clock_that_steps_alone_is_outvoted() {
        let mut guard = Guard::default();
        assert_eq!(guard.read(10, 300, 0), Sound(310));
        assert_eq!(guard.read(20, 30 * DAY, 0), Outvoted(20));
        assert_eq!(guard.read(30, -3 * SECOND, 0), Outvoted(30));
    }

    #[test]
    fn a_jump_of_the_majority_holds_time_until_it_is_corrected_or_confirmed() {
        let mut guard = Guard::default();
        assert_eq!(guard.read(10, 0, 0), Sound(10));
        assert_eq!(guard.read(20, DAY, DAY), Held { at: 10, jump: DAY });
        assert_eq!(guard.read(30, 0, DAY), Held { at: 10, jump: DAY });
        assert_eq!(guard.read(40, 0, 0), Sound(40));
        assert_eq!(guard.read(50, MAX_JUMP, MAX_JUMP), Sound(MAX_JUMP + 50));
        assert!(matches!(guard.read(60, DAY, DAY), Held { .. }));
        guard.accept(DAY);
        assert_eq!(guard.read(70, DAY, DAY), Sound(DAY + 70));
    }

    #[test]
    fn undoing_a_step_back_is_no_jump_and_a_new_node_inherits_a_hold() {
        let mut guard = Guard::default();
        for drift in [0, -DAY, 0] {
            assert_eq!(guard.read(10, drift, drift), Sound(10 + drift));
        }
        let mut started = Guard::default();
        started.inherit(0);
        assert_eq!(started.read(10, DAY, DAY), Held { at: 10, jump: DAY });
    }
}
