//! Each namespace's live instances, in order of scheduled time.

use std::collections::BTreeSet;

use quoron_common::time::Millis;
use quoron_proto::store::instance::Stage;

use crate::model::Instance;

#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    Delayed,
    /// A scheduled instance that should have started.
    Due,
    Waiting,
    Running,
}

/// A digest of the namespace and the phase, the scheduled time and the serial.
pub type PhaseKey = (u64, Millis, u64);

#[derive(Default, Debug, PartialEq)]
pub struct Phases(pub(super) BTreeSet<PhaseKey>);

impl Phases {
    pub(super) fn key_of(instance: &Instance) -> PhaseKey {
        let phase = match instance.stage() {
            _ if instance.started != 0 => Phase::Running,
            Stage::Delayed => Phase::Delayed,
            _ if instance.is_scheduled() => Phase::Due,
            _ => Phase::Waiting,
        };
        (instance.definition.namespace_key() ^ phase as u64, instance.scheduled, instance.serial)
    }

    /// The serials from the time `from`, to below a time and a serial.
    pub fn of(
        &self,
        namespace: u64,
        phase: Phase,
        from: Millis,
        below: (Millis, u64),
    ) -> impl DoubleEndedIterator<Item = u64> {
        let (owner, (time, serial)) = (namespace ^ phase as u64, below.max((from, 0)));
        self.0.range((owner, from, 0)..(owner, time, serial)).map(|(.., serial)| *serial)
    }
}
