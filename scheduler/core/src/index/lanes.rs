//! The two orders among the instances of one job: for the overlap rule, and for the job's limits.

use std::collections::BTreeSet;

use quoron_proto::store::instance::Stage;

use crate::model::Instance;

/// The instances of each job and key, in the order in which the overlap rule lets them go.
#[derive(Default, Debug, PartialEq)]
pub struct Lanes(pub(super) BTreeSet<LaneKey>);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct LaneKey {
    job: u64,
    lane: u64,
    /// Instances that have been let go come first.
    pub behind: bool,
    pub background: bool,
    turn: u64,
    pub serial: u64,
}

impl LaneKey {
    pub fn of(instance: &Instance) -> Self {
        let behind = instance.stage() == Stage::Behind;
        let turn = if behind { instance.turn } else { 0 };
        Self {
            job: instance.job,
            lane: instance.lane,
            behind,
            background: instance.background,
            turn,
            serial: instance.serial,
        }
    }
}

impl Lanes {
    pub fn of(&self, job: u64, lane: u64) -> impl Iterator<Item = &LaneKey> {
        self.0
            .range(LaneKey { job, lane, ..LaneKey::default() }..)
            .take_while(move |key| (key.job, key.lane) == (job, lane))
    }
}

/// The instances that a limit or a pause has held, in the order in which they are let go.
#[derive(Default, Debug, PartialEq)]
pub struct Held(pub(super) BTreeSet<HeldKey>);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct HeldKey {
    job: u64,
    /// Those that are let go but have not started come first.
    pub still_held: bool,
    unforced: bool,
    background: bool,
    turn: u64,
    pub serial: u64,
}

impl HeldKey {
    pub fn of(instance: &Instance) -> Self {
        Self {
            job: instance.job,
            still_held: instance.stage() != Stage::Released,
            unforced: !instance.forced,
            background: instance.background,
            turn: instance.turn,
            serial: instance.serial,
        }
    }
}

impl Held {
    pub fn of(&self, job: u64) -> impl Iterator<Item = &HeldKey> {
        self.0.range(HeldKey { job, ..HeldKey::default() }..).take_while(move |key| key.job == job)
    }

    /// Whether an instance that has just reached the head of the queue would pass one that was held before it.
    pub fn has_one_before(&self, instance: &Instance) -> bool {
        let own = HeldKey::of(instance);
        self.0
            .range(HeldKey { job: own.job, still_held: true, ..HeldKey::default() }..)
            .next()
            .is_some_and(|first| *first < own)
    }
}
