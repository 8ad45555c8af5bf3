//! The lease that exclusive attempts run under.
//!
//! The executor counts it from when it sent a heartbeat, and the leader from when that arrived. So the executor's
//! ends first, however late the answer comes.

use quoron_common::{
    LEASE,
    time::{self, Millis, SECOND},
};
use tokio::sync::watch;

/// Covers the time to kill, and clocks that run at slightly different rates.
const MARGIN: Millis = SECOND;
/// What an attempt gets of its `kill_grace` when the lease is running out.
const MAX_GRACE: Millis = 3 * SECOND;

/// The [monotonic](time::monotonic) time by which every exclusive attempt must be dead.
#[derive(Clone, Default)]
pub struct Lease(watch::Sender<Millis>);

impl Lease {
    /// For a heartbeat. It is the time, so nothing need be remembered about it.
    pub fn request() -> u64 {
        time::monotonic() as u64
    }

    pub fn renew(&self, request: u64) {
        let end = (request as Millis).min(time::monotonic()) + LEASE - MARGIN;
        self.0.send_modify(|known| *known = end.max(*known));
    }

    pub fn ends(&self) -> watch::Receiver<Millis> {
        self.0.subscribe()
    }

    /// Whether an attempt may start now.
    pub fn is_fresh(&self) -> bool {
        *self.0.borrow() - time::monotonic() > MAX_GRACE + SECOND
    }

    pub async fn fresh(&self) {
        let mut ends = self.ends();
        while !self.is_fresh() && ends.changed().await.is_ok() {}
    }

    /// Resolves when an attempt with this grace must be asked to stop. Returns the time at which it must be dead.
    pub async fn running_out(&self, grace: Millis) -> Millis {
        loop {
            let end = *self.0.borrow();
            match end - grace.min(MAX_GRACE) - time::monotonic() {
                ..=0 => return end,
                // In short steps, because timers stand still through a suspend.
                left => tokio::time::sleep(time::to_std(left.min(SECOND))).await,
            }
        }
    }
}
