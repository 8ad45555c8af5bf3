//! Instances with one shard on each executor.
//!
//! Without a range, a shard is about its executor, and runs there or fails. With one, it is about its part of the
//! range, and moves when its executor cannot run it.

use quoron_proto::{api::instance::State as InstanceState, store};

use crate::{
    State,
    executor::Executor,
    index::in_group,
    limits,
    model::{Instance, Place, range_of},
    policy::GroupId,
};

impl Instance {
    pub(crate) fn needs_spreading(&self) -> bool {
        self.definition.policy.is_broadcast && self.shards.is_empty()
    }
}

fn pinned_to(shard: &store::Shard) -> Option<&str> {
    shard.extras.as_ref().map(|extras| &*extras.pinned_to).filter(|id| !id.is_empty())
}

impl State {
    /// Gives the instance a shard for each executor that could run it now.
    pub(super) fn spread(&mut self, serial: u64) {
        let Some(instance) = self.instances.get(serial) else { return };
        let able = self.able_executors(&instance.definition.policy).take(limits::SHARDS as usize);
        let mut ids: Vec<String> = able.map(|executor| executor.registration.id.clone()).collect();
        ids.sort();
        self.edit_instance(serial, |instance, _| {
            instance.shard_total = ids.len() as u32;
            instance.again = (0..instance.shard_total).rev().collect();
            let shard = |(pinned_to, index)| store::Shard {
                index,
                state: InstanceState::Waiting.into(),
                extras: Some(Box::new(store::ShardExtras { pinned_to, ..Default::default() })),
                ..Default::default()
            };
            instance.shards = ids.into_iter().zip(0..).map(shard).collect();
        });
    }

    pub(super) fn choose_for_broadcast(&self, instance: &Instance) -> Option<(u64, u32)> {
        let needs = &instance.definition.policy.needs;
        // A retry of an instance from before the job was a broadcast has shards that never started, and no pins.
        let unstarted = (instance.shards.len() as u32..instance.shard_total).take(1);
        instance.again.iter().rev().copied().chain(unstarted).find_map(|position| {
            let shard = instance.shards.get(position as usize);
            let own = shard.and_then(|shard| self.own_executor(instance, shard)).filter(|own| own.is_ready());
            let last_try = shard.and_then(|shard| shard.attempts.last()).map(|attempt| &*attempt.executor_id);
            let may_move = range_of(instance).is_some() || shard.and_then(pinned_to).is_none();
            let executor = match own {
                Some(own) if !may_move || last_try.is_none() => Some(own).filter(|own| own.has_room(needs)),
                _ if may_move => self.route(instance, last_try),
                _ => None,
            };
            Some((executor?.uid, position))
        })
    }

    /// Fails the waiting shards of the group's broadcasts that cannot move, and whose executors have left.
    pub(super) fn fail_stranded_shards(&mut self, group: GroupId) {
        for serial in in_group(&self.index.broadcasts, group).collect::<Vec<_>>() {
            let shards = self.instances.get(serial).map_or(0, |instance| instance.shards.len() as u32);
            (0..shards).for_each(|shard| self.fail_if_stranded(Place { serial, shard }));
        }
    }

    pub(super) fn fail_if_stranded(&mut self, place: Place) {
        let Some(instance) = self.instances.get(place.serial).filter(|it| range_of(it).is_none()) else { return };
        let is_stranded = |shard: &&store::Shard| {
            instance.definition.policy.is_broadcast
                && shard.state() == InstanceState::Waiting
                && pinned_to(shard).is_some()
                && self.own_executor(instance, shard).is_none()
        };
        let Some(shard) = instance.shards.get(place.shard as usize).filter(is_stranded) else { return };
        let uid = instance.job;
        shard.attempts.last().and_then(|attempt| self.index.orphans.remove(&attempt.token));
        self.set_shard_timer(place, 0);
        self.edit_instance(place.serial, |instance, _| {
            instance.settle(place.shard, InstanceState::Failed);
            instance.stop_waiting(place.shard);
        });
        self.end_if_settled(place.serial);
        self.review_if_needed(uid);
    }

    /// The executor that a shard is meant for, if it is still there and could run it.
    fn own_executor(&self, instance: &Instance, shard: &store::Shard) -> Option<&Executor> {
        let policy = &instance.definition.policy;
        self.executor_named(&policy.namespace, pinned_to(shard)?)
            .filter(|own| own.group == policy.group && own.offers(&policy.needs))
    }
}
