//! The state as a sequence of stored records, and back.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use prost::Message;
use quoron_proto::{
    api::{self, attempt::Outcome, instance::State as InstanceState},
    store::{self, snapshot_item::Item},
};

use crate::{
    Definition, Effects, State,
    definition::path_of,
    executor::Executor,
    index::Timer,
    model::{Defined, Instance, Job, is_running},
    policy::GroupId,
    table::Table,
};

/// A frozen view of the state. Taking one copies little, and reading it needs no lock.
pub struct Snapshot {
    counters: store::Counters,
    /// Whatever there are few of.
    settings: Vec<Item>,
    joins: Table<store::Join>,
    undispatched: store::Undispatched,
    jobs: Table<Job>,
    instances: Table<Instance>,
}

impl State {
    pub fn snapshot(&self) -> Snapshot {
        let executors = self.executors.values().map(|executor| Item::Executor(executor.to_record()));
        let namespaces = self.namespaces.values().cloned().map(Item::Namespace);
        let tokens = self.tokens.iter().map(|(digest, token)| {
            Item::Token(store::Token { token: Some((**token).clone()), digest: digest.clone().into() })
        });
        let channels = self.channels.values().map(|channel| Item::Channel(Box::new(channel.clone())));
        let cluster = [Item::Cluster(self.cluster.clone())].into_iter().chain(tokens).chain(channels);
        let groups = self.group_limits.values().cloned().map(Item::Group);
        let activity = self.activity.values().cloned().map(Item::Activity);
        Snapshot {
            counters: self.counters,
            settings: cluster.chain(executors).chain(namespaces).chain(groups).chain(activity).collect(),
            joins: self.joins.clone(),
            undispatched: store::Undispatched {
                groups: self.index.groups.dirty.iter().flat_map(|group| group.0).collect(),
            },
            jobs: self.jobs.clone(),
            instances: self.instances.clone(),
        }
    }

    /// Whether two states hold the same records and the same indexes.
    pub fn is_equal_to(&self, other: &Self) -> bool {
        let holdings = |executor: &Executor| (executor.attempts.clone(), executor.stopping.clone(), executor.reserved);
        self.snapshot().items().eq(other.snapshot().items())
            && self.index == other.index
            && self.executors.values().map(holdings).eq(other.executors.values().map(holdings))
    }
}

impl Snapshot {
    pub fn now(&self) -> quoron_common::time::Millis {
        self.counters.now
    }

    pub fn archived(&self) -> u64 {
        self.counters.archived
    }

    pub fn items(&self) -> impl Iterator<Item = store::SnapshotItem> {
        let jobs = self.jobs.iter().map(|job| (&job.definition, Item::Job(job.record.clone())));
        let instances = self.instances.iter().map(|it| (&it.definition, Item::Instance(it.record.clone())));
        let mut written = HashSet::new();
        let defined = jobs.chain(instances).flat_map(move |(definition, item)| {
            let is_new = written.insert(definition.record.id);
            is_new.then(|| Item::Definition(definition.record.clone())).into_iter().chain([item])
        });
        let joins = self.joins.iter().cloned().map(Item::Join);
        let items = [Item::Counters(self.counters)]
            .into_iter()
            .chain(self.settings.iter().cloned())
            .chain(defined)
            .chain(joins);
        items
            .chain([Item::Undispatched(self.undispatched.clone())])
            .map(|item| store::SnapshotItem { item: Some(item) })
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the snapshot is inconsistent: {0}")]
pub struct CorruptSnapshot(&'static str);

/// Builds a state from the items of a [`Snapshot`], in their order.
#[derive(Default)]
pub struct Restorer {
    state: State,
    definitions: HashMap<u64, Arc<Definition>>,
}

impl Restorer {
    pub fn push(&mut self, item: store::SnapshotItem) -> Result<(), CorruptSnapshot> {
        match item.item.ok_or(CorruptSnapshot("an item is of an unknown kind"))? {
            Item::Counters(counters) => self.state.counters = counters,
            Item::Cluster(cluster) => self.state.cluster = cluster,
            Item::Token(token) => self.state.insert_token(token),
            Item::Channel(channel) => {
                let spec = channel.spec.as_ref().ok_or(CorruptSnapshot("a channel is empty"))?;
                self.state.channels.insert(path_of(&spec.namespace, &spec.name), *channel);
            }
            Item::Executor(record) => self.state.insert_executor(Executor::new(record)),
            Item::Undispatched(it) => {
                self.state.index.groups.dirty = it.groups.as_chunks().0.iter().copied().map(GroupId).collect()
            }
            Item::Join(join) => self.state.insert_join(join),
            Item::Namespace(record) => drop(self.state.namespaces.insert(record.name.clone(), record)),
            Item::Activity(activity) => drop(self.state.activity.insert(activity.namespace, activity)),
            Item::Group(group) => self.state.limit_group(group),
            Item::Definition(record) => {
                let job = api::Job::decode(&*record.spec).map_err(|_| CorruptSnapshot("a job cannot be read"))?;
                self.definitions.insert(record.id, self.state.definitions.build(record, &job));
            }
            Item::Job(mut record) => {
                let stretches = record.backlog.iter_mut().map(|stretch| &mut stretch.timing);
                for timing in stretches.chain(record.missed.iter_mut().map(|span| &mut span.timing)) {
                    *timing = self.state.definitions.timing(timing);
                }
                let job = self.define(record.definition, record)?;
                self.state.insert_job(job);
            }
            Item::Instance(record) => {
                let instance = self.define(record.definition, record)?;
                self.index_attempts(&instance)?;
                self.state.insert_instance(instance);
            }
        }
        Ok(())
    }

    pub fn finish(mut self) -> State {
        self.state.effects = Effects::default();
        self.state
    }

    fn define<R>(&self, id: u64, record: R) -> Result<Defined<R>, CorruptSnapshot> {
        let definition = self.definitions.get(&id).ok_or(CorruptSnapshot("a definition is missing"))?.clone();
        Ok(Defined { record, definition })
    }

    fn index_attempts(&mut self, instance: &Instance) -> Result<(), CorruptSnapshot> {
        for (place, attempt) in instance.latest_attempts() {
            let shard = &instance.shards[place.shard as usize];
            self.state.index.move_timer(Timer::Shard(place), 0, shard.wake);
            if is_running(attempt) {
                let held = self.state.edit_executor(attempt.executor, |executor| {
                    executor.hold(attempt.token, place, instance.job, instance.definition.policy.needs.resources);
                    executor.stopping.extend(attempt.stopping.then_some(attempt.token));
                });
                held.ok_or(CorruptSnapshot("an attempt's executor is missing"))?;
            } else if attempt.outcome() == Outcome::Lost && shard.state() == InstanceState::Waiting {
                self.state.index.orphans.insert(attempt.token, place);
            }
        }
        Ok(())
    }
}
