//! The live instances of each job, in the order in which the overlap rule lets them go.

use std::collections::BTreeSet;

use quoron_common::time::Millis;
use quoron_proto::store::instance::Stage;

use crate::model::Instance;

#[derive(Default, Debug, PartialEq)]
pub struct Lanes(pub(super) BTreeSet<LaneKey>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LaneKey {
    job: u64,
    /// Instances that have been let go come first.
    pub behind: bool,
    pub scheduled: Millis,
    pub serial: u64,
}

impl LaneKey {
    pub fn of(instance: &Instance) -> Self {
        let behind = instance.stage() == Stage::Behind;
        Self { job: instance.job, behind, scheduled: instance.scheduled, serial: instance.serial }
    }
}

impl Lanes {
    pub fn of_job(&self, job: u64) -> impl Iterator<Item = &LaneKey> {
        let start = LaneKey { job, behind: false, scheduled: Millis::MIN, serial: 0 };
        self.0.range(start..).take_while(move |key| key.job == job)
    }
}
