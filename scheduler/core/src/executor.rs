//! A registered executor: what it offers, and what it holds.

use std::collections::{BTreeMap, BTreeSet};

use quoron_common::{amount::Amount, hosts, time::Millis};
use quoron_proto::{
    api::{self, attempt::Outcome},
    store,
};

use crate::{
    definition::digest,
    model::Place,
    policy::{GroupId, Needs, Work},
};

/// The fields up to `inherited_through` are those of [`store::Executor`]. The rest are derived.
pub struct Executor {
    pub uid: u64,
    pub registration: api::Register,
    pub replaced_incarnation: String,
    pub registered: Millis,
    pub health: store::Health,
    pub last_token: u64,
    pub drained: bool,
    pub failures: u32,
    pub set_aside_until: Millis,
    pub times_set_aside: u32,
    pub inherited_through: u64,
    pub group: GroupId,
    /// A digest of its id.
    pub hash: u64,
    capacity: Amount,
    pub reserved: Amount,
    /// By token.
    pub attempts: BTreeMap<u64, Held>,
    /// The tokens of the attempts that it must stop.
    pub stopping: BTreeSet<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Held {
    pub place: Place,
    pub job: u64,
}

impl Executor {
    pub fn new(record: store::Executor) -> Self {
        let registration = record.registration.unwrap_or_default();
        Self {
            uid: record.uid,
            group: GroupId::new(&registration.namespace, &registration.group),
            hash: digest([&*registration.id])[0],
            capacity: Amount::parse(registration.capacity.as_ref()).unwrap_or_default(),
            registration,
            replaced_incarnation: record.replaced_incarnation,
            registered: record.registered,
            health: record.health.unwrap_or_default(),
            last_token: record.last_token,
            drained: record.drained,
            failures: record.failures,
            set_aside_until: record.set_aside_until,
            times_set_aside: record.times_set_aside,
            inherited_through: record.inherited_through,
            reserved: Amount::default(),
            attempts: BTreeMap::new(),
            stopping: BTreeSet::new(),
        }
    }

    pub fn to_record(&self) -> store::Executor {
        store::Executor {
            uid: self.uid,
            registration: Some(self.registration.clone()),
            replaced_incarnation: self.replaced_incarnation.clone(),
            registered: self.registered,
            health: Some(self.health.clone()),
            last_token: self.last_token,
            drained: self.drained,
            failures: self.failures,
            set_aside_until: self.set_aside_until,
            times_set_aside: self.times_set_aside,
            inherited_through: self.inherited_through,
        }
    }

    pub fn is_ready(&self) -> bool {
        let store::Health { unreachable, draining, unhealthy } = &self.health;
        !unreachable && !draining && unhealthy.is_empty() && !self.drained && self.set_aside_until == 0
    }

    /// Whether it could run such a job if it were idle.
    pub fn offers(&self, needs: &Needs) -> bool {
        let registration = &self.registration;
        let does_the_work = match &needs.work {
            Work::Commands => registration.runs_commands,
            // A frozen sidecar could not end what it has forwarded.
            Work::Handler(handler) => {
                (registration.forwards && !needs.exclusive) || registration.handlers.binary_search(handler).is_ok()
            }
            Work::Http(target) => hosts::allows(&registration.http_hosts, target),
        };
        does_the_work
            && (registration.runs_exclusive || !needs.exclusive)
            && needs.selector.iter().all(|(label, value)| registration.labels.get(label) == Some(value))
            && self.capacity.holds(needs.resources) > 0
    }

    pub fn has_room(&self, needs: &Needs) -> bool {
        self.attempts.len() < self.registration.slots as usize
            && self.capacity.minus(self.reserved).holds(needs.resources) > 0
    }

    /// How many attempts of such a job it can run at once.
    pub fn at_once(&self, needs: &Needs) -> u32 {
        self.capacity.holds(needs.resources).min(self.registration.slots.into()) as u32
    }

    pub fn hold(&mut self, token: u64, place: Place, job: u64, resources: Amount) {
        self.last_token = self.last_token.max(token);
        self.attempts.insert(token, Held { place, job });
        self.reserved = self.reserved.plus(resources);
    }

    pub fn release(&mut self, token: u64, resources: Amount, outcome: Outcome) {
        self.attempts.remove(&token);
        self.stopping.remove(&token);
        self.reserved = self.reserved.minus(resources);
        if outcome == Outcome::Succeeded && self.set_aside_until == 0 {
            (self.failures, self.times_set_aside) = (0, 0);
        }
    }
}
