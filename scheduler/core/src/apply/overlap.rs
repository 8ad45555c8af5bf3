//! The overlap rule: what an instance does when its time has come and earlier ones of its key are live.

use quoron_proto::{
    api::{instance::Kind, job::Overlap},
    store::instance::{Cause, Stage},
};

use crate::{State, model::Instance, state::next};

impl State {
    /// Takes in an instance that is not yet in the indexes. `is_alone` spares the common case a search.
    pub(super) fn arrive(&mut self, mut instance: Instance, is_alone: bool) {
        let (serial, job, lane) = (instance.serial, instance.job, instance.lane);
        let overlap = match instance.definition.policy.overlap {
            _ if is_alone || instance.parallel => Overlap::Allow,
            Overlap::Allow => Overlap::Allow,
            // Work on the past waits for its turn, and drops nothing.
            _ if instance.background || instance.kind() == Kind::Replay => Overlap::Queue,
            overlap => overlap,
        };
        instance.turn = next(&mut self.counters.turn);
        instance.set_stage(if overlap == Overlap::Allow { Stage::Queued } else { Stage::Behind });
        if overlap == Overlap::Allow {
            return self.insert_instance(instance);
        }

        // A backfill costs on-time work a wait at most.
        let earlier = || {
            self.index
                .lanes
                .of(job, lane)
                .filter(|key| !key.background)
                .filter_map(|key| self.instances.get(key.serial))
        };
        let (dropped, cause): (Vec<&Instance>, _) = match overlap {
            Overlap::Skip if earlier().next().is_some() => (vec![&instance], Cause::Overlap),
            Overlap::Coalesce => (earlier().filter(|earlier| earlier.started == 0).collect(), Cause::Coalesced),
            Overlap::Replace => (earlier().collect(), Cause::Replaced),
            _ => (Vec::new(), Cause::Unspecified),
        };
        let inherited = dropped
            .first()
            .filter(|first| first.started == 0 && first.stage() != Stage::Behind)
            .map(|first| first.turn);
        let dropped: Vec<u64> = dropped.iter().map(|instance| instance.serial).collect();
        let is_on_time = !instance.background;
        self.insert_instance(instance);
        if is_on_time {
            self.clear_background(job, lane);
        }
        // From the back, so that ending one does not let the next go.
        dropped.into_iter().rev().for_each(|serial| self.stop_instance(serial, cause));
        self.let_next_go(job, lane);
        // With a new place in the queue each time, a key that is triggered often would never reach a slot.
        if let Some(turn) = inherited {
            self.edit_instance(serial, |instance, _| instance.turn = turn);
        }
    }

    /// A backfill may wait long for a slot, and on-time work must not wait with it. So it steps back, or hurries.
    fn clear_background(&mut self, job: u64, lane: u64) {
        let first = self.index.lanes.of(job, lane).next().copied();
        if let Some(first) = first.filter(|first| first.background && !first.behind) {
            self.edit_instance(first.serial, |instance, _| {
                if instance.started == 0 {
                    instance.set_stage(Stage::Behind);
                    instance.turn = 0;
                } else {
                    instance.awaited = true;
                }
            });
            self.review_if_needed(job);
        }
    }

    pub(super) fn let_next_go(&mut self, job: u64, lane: u64) {
        let first = self.index.lanes.of(job, lane).next().copied();
        if let Some(first) = first.filter(|first| first.behind) {
            self.edit_instance(first.serial, Instance::enqueue);
        }
    }
}
