//! The things that the state holds: each is its stored record, with what is derived from it.

use std::{
    ops::{Deref, DerefMut},
    sync::Arc,
};

use quoron_common::time::Millis;
use quoron_proto::{
    api::{self, attempt::Outcome},
    store,
};

use crate::definition::Definition;

/// A stored record and the definition that it names.
#[derive(Clone)]
pub struct Defined<R> {
    pub record: R,
    pub definition: Arc<Definition>,
}

pub type Job = Defined<store::Job>;
pub type Instance = Defined<store::Instance>;

impl<R> Deref for Defined<R> {
    type Target = R;

    fn deref(&self) -> &R {
        &self.record
    }
}

impl<R> DerefMut for Defined<R> {
    fn deref_mut(&mut self) -> &mut R {
        &mut self.record
    }
}

impl Job {
    pub(crate) fn is_paused(&self) -> bool {
        crate::namespaces::is_paused(&self.pauses)
    }

    pub(crate) fn is_deleted(&self) -> bool {
        self.deleted != 0
    }

    pub(crate) fn extras_mut(&mut self) -> &mut store::JobExtras {
        self.record.extras.get_or_insert_default()
    }

    pub(crate) fn orders(&self) -> &[store::Order] {
        self.extras.as_ref().map_or(&[], |extras| &extras.orders)
    }

    /// The due times of expired instances that have not been replayed.
    pub(crate) fn expired(&self) -> &[Millis] {
        self.extras.as_ref().map_or(&[], |extras| &extras.expired)
    }

    /// Instances up to this serial belong to a deleted job, and are being cancelled.
    pub(crate) fn cancel_through(&self) -> u64 {
        self.extras.as_ref().map_or(0, |extras| extras.cancel_through)
    }
}

impl Instance {
    pub(crate) fn is_scheduled(&self) -> bool {
        self.kind() == api::instance::Kind::Scheduled
    }

    /// Whether it came from a replay or a backfill.
    pub(crate) fn is_ordered(&self) -> bool {
        matches!(self.kind(), api::instance::Kind::Replay | api::instance::Kind::Backfill)
    }

    pub(crate) fn is_stopping(&self) -> bool {
        self.cause() != store::instance::Cause::Unspecified
    }

    /// Goes to the back of its group's queue.
    pub(crate) fn enqueue(&mut self, counters: &mut store::Counters) {
        self.set_stage(store::instance::Stage::Queued);
        self.turn = crate::state::next(&mut counters.turn);
    }

    /// Takes a shard off those that wait for another attempt.
    pub(crate) fn stop_waiting(&mut self, shard: u32) {
        self.again.retain(|position| *position != shard);
        if !self.has_waiting_shard() {
            self.set_stage(store::instance::Stage::Started);
        }
    }

    /// Whether it goes behind all other work.
    pub(crate) fn gives_way(&self) -> bool {
        self.background && !self.awaited
    }

    /// The shard that starts next, as a position in `shards`.
    pub(crate) fn next_shard(&self) -> usize {
        self.again.last().map_or(self.shards.len(), |position| *position as usize)
    }

    pub(crate) fn has_waiting_shard(&self) -> bool {
        !self.again.is_empty() || self.shards.len() < self.shard_total as usize
    }

    /// The last attempt of each shard, with its place.
    pub(crate) fn latest_attempts(&self) -> impl Iterator<Item = (Place, &store::Attempt)> {
        let shards = (0..).zip(&self.shards);
        shards.filter_map(|(shard, record)| Some((Place { serial: self.serial, shard }, record.attempts.last()?)))
    }
}

pub fn is_running(attempt: &store::Attempt) -> bool {
    attempt.outcome() == Outcome::Unspecified
}

/// A shard of a live instance, by its position in `shards`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub serial: u64,
    pub shard: u32,
}

pub fn range_of(instance: &store::Instance) -> Option<api::Range> {
    instance.extras.as_ref()?.range
}

pub fn shard_range(instance: &store::Instance, index: u32) -> Option<api::Range> {
    range_of(instance).map(|range| quoron_common::range::part(range, index, instance.shard_total))
}
