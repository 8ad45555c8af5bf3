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
///
/// An edit may change the executors that a job needs. Instances for other executors have a line of their own, so
/// that those that nobody can run do not hold up the rest.
#[derive(Default, Debug, PartialEq)]
pub struct Held(pub(super) BTreeSet<(Line, HeldKey)>);

/// A job, and a digest of the group and the pool that it needs.
pub type Line = (u64, u64);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct HeldKey {
    /// Those that are let go but have not started come first.
    still_held: bool,
    unforced: bool,
    background: bool,
    turn: u64,
    pub serial: u64,
}

impl HeldKey {
    pub fn of(instance: &Instance) -> (Line, Self) {
        let policy = &instance.definition.policy;
        let key = Self {
            still_held: instance.stage() != Stage::Released,
            unforced: !instance.forced,
            background: instance.gives_way(),
            turn: instance.turn,
            serial: instance.serial,
        };
        ((instance.job, policy.group.0[0] ^ policy.pool.0[0]), key)
    }
}

impl Held {
    fn starting_at(&self, line: Line) -> impl Iterator<Item = &(Line, HeldKey)> {
        self.0.range((line, HeldKey::default())..).take_while(move |((job, _), _)| *job == line.0)
    }

    pub fn has_any(&self, job: u64) -> bool {
        self.starting_at((job, 0)).next().is_some()
    }

    /// The serials of the line whose turn it is. A line has no turn while some that it let go have not started, or
    /// every held instance would go back and forth whenever the group has no free slot.
    pub fn to_release(&self, job: u64) -> impl Iterator<Item = u64> {
        let heads = std::iter::successors(self.starting_at((job, 0)).next(), |((_, needs), _)| {
            self.starting_at((job, needs.checked_add(1)?)).next()
        });
        let head = heads.filter(|(_, key)| key.still_held).min_by_key(|(_, key)| key);
        let line = head.into_iter().flat_map(|head| self.0.range(head..).take_while(|(line, _)| *line == head.0));
        line.map(|(_, key)| key.serial)
    }

    /// Whether an instance that has just reached the head of the queue would pass one that was held before it.
    pub fn has_one_before(&self, instance: &Instance) -> bool {
        let own = HeldKey::of(instance);
        self.0
            .range((own.0, HeldKey { still_held: true, ..HeldKey::default() })..)
            .next()
            .is_some_and(|first| *first < own)
    }
}
