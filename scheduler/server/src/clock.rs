//! The node's time: its own clock, checked against those of the other voters by the core's [rules](clock).

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use quoron_common::time::{self, MINUTE, Millis};
use quoron_core::{
    clock::{self, Guard, Reading},
    limits::HEAD_START,
};
use quoron_proto::peer::IdentifyResponse;

use crate::node::Node;

const INTERVAL: Duration = Duration::from_secs(1);
const TURNS_BETWEEN_WARNINGS: u64 = 10;

#[derive(Default)]
pub struct Clock(Mutex<Known>);

#[derive(Default)]
struct Known {
    guard: Guard,
    /// By node. That of a node that is down still counts.
    drifts: HashMap<u64, Millis>,
}

impl Clock {
    /// `asked` is the monotonic time at which the question went out.
    pub fn note(&self, answer: &IdentifyResponse, asked: Millis) {
        let (mut known, took) = (self.0.lock(), time::monotonic() - asked);
        // A slow answer does not say when its clock was read.
        if took <= clock::TOLERANCE {
            let read_at = asked + took / 2;
            known.drifts.insert(answer.node, answer.clock - read_at);
            if answer.steady_clock != 0 {
                known.guard.inherit(answer.steady_clock - read_at);
            }
        }
    }

    /// The time that it would be without a jump.
    pub fn steady(&self) -> Option<Millis> {
        Some(time::monotonic() + self.0.lock().guard.trusted()?)
    }

    pub fn forget_all_but(&self, keep: impl Fn(u64) -> bool) {
        self.0.lock().drifts.retain(|id, _| keep(*id));
    }

    /// The clocks may read this time, or any before it, without that being a jump.
    pub fn accept(&self, time: Millis) {
        self.0.lock().guard.accept(time - time::monotonic());
    }
}

impl Node {
    /// `None` until a majority's clocks are known.
    pub fn read_clock(&self) -> Option<Reading> {
        let (mut known, monotonic) = (self.clock.0.lock(), time::monotonic());
        let (own, majority) = self.drifts(&mut known, monotonic)?;
        Some(known.guard.read(monotonic, own, majority))
    }

    /// The best time that the node has.
    pub fn now(&self) -> Millis {
        self.read_clock().map_or_else(time::now, Reading::time)
    }

    /// How long it is until a time. `None` while time stands still, or is not known.
    pub fn until(&self, time: Millis) -> Option<Duration> {
        match self.read_clock()? {
            Reading::Sound(_) => Some(time::until(time)),
            Reading::Outvoted(now) => Some(time::to_std(time - now)),
            Reading::Held { .. } => None,
        }
    }

    /// The same, if the time is within the head start of a burst.
    pub fn until_soon(&self, time: Millis) -> Option<Duration> {
        self.until(time).filter(|wait| (Duration::from_nanos(1)..=time::to_std(HEAD_START)).contains(wait))
    }

    /// Like `now`, but it does not stand still during a hold.
    pub fn running_time(&self) -> Millis {
        let steady = matches!(self.read_clock(), Some(Reading::Held { .. })).then(|| self.clock.steady());
        steady.flatten().unwrap_or_else(|| self.now())
    }

    /// How far a node's clock is ahead of the majority's.
    pub fn clock_offset(&self, id: u64) -> Option<Millis> {
        let mut known = self.clock.0.lock();
        let (_, majority) = self.drifts(&mut known, time::monotonic())?;
        Some(known.drifts.get(&id)? - majority)
    }

    /// Ends a hold.
    pub fn confirm_clock(&self) {
        self.clock.accept(time::now() - self.clock_offset(self.directory.node_id()).unwrap_or(0));
    }

    /// What is wrong with the cluster's time, if anything is.
    pub async fn clock_warning(&self) -> Option<String> {
        let committed = self.state.read().await.now();
        let rough = |duration: Millis| time::format_duration(duration / MINUTE * MINUTE);
        match self.read_clock()? {
            Reading::Held { jump, .. } => Some(format!(
                "the clocks have jumped {} ahead, so nothing fires; correct them, or run `quoron cluster confirm-clock`",
                rough(jump)
            )),
            reading if committed - reading.time() > MINUTE => Some(format!(
                "the clocks have gone back, so nothing fires until they reach {} again",
                time::format_utc(committed)
            )),
            _ => None,
        }
    }

    /// Its own, and the majority's.
    fn drifts(&self, known: &mut Known, monotonic: Millis) -> Option<(Millis, Millis)> {
        let (own, voters) = (time::now() - monotonic, self.raft.voter_ids().collect::<Vec<_>>());
        known.drifts.insert(self.directory.node_id(), own);
        let drifts = voters.iter().filter_map(|id| known.drifts.get(id).copied()).collect();
        Some((own, clock::majority_drift(drifts, voters.len())?))
    }
}

/// Warns of a wrong time, and prunes the history by a sound one.
pub async fn keep_time(node: Arc<Node>) -> anyhow::Result<()> {
    let mut turns_with_warning = 0;
    loop {
        node.clock.accept(node.state.read().await.now());
        match node.clock_warning().await {
            Some(warning) => {
                if turns_with_warning % TURNS_BETWEEN_WARNINGS == 0 {
                    tracing::error!("{warning}");
                }
                turns_with_warning += 1;
            }
            None => turns_with_warning = 0,
        }
        if let Some(Reading::Sound(now) | Reading::Outvoted(now)) = node.read_clock() {
            node.history.prune(now).await?;
        }
        tokio::time::sleep(INTERVAL).await;
    }
}
