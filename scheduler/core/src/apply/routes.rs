//! Which executor gets a shard.

use std::collections::BTreeMap;

use quoron_proto::{api::job::Route, store};

use crate::{State, executor::Executor, model::Instance, policy::PoolId};

/// Keys are hashed to this many buckets, and buckets to executors, so that waiting keys need few queues.
const HASH_BUCKETS: u64 = 1024;

impl Instance {
    /// The queue in which it waits. A route that waits for certain executors must hold up nobody who could go elsewhere.
    pub(crate) fn pool(&self) -> PoolId {
        let policy = &self.definition.policy;
        let route = policy.route as u64;
        match policy.route {
            _ if policy.is_broadcast => policy.pool.narrowed(u64::MAX, self.serial),
            Route::First | Route::Last | Route::ConsistentHash if self.last_try().is_some() => {
                policy.pool.narrowed(u64::MAX, self.serial)
            }
            Route::First | Route::Last => policy.pool.narrowed(route, 0),
            Route::ConsistentHash => policy.pool.narrowed(route, self.hash_bucket()),
            Route::Busyover => policy.pool.narrowed(route, self.job),
            _ => policy.pool,
        }
    }

    fn hash_bucket(&self) -> u64 {
        mix(if self.key.is_empty() { self.definition.history_key } else { self.lane }, self.next_shard() as u64)
            % HASH_BUCKETS
    }

    /// The id of the executor that last tried the shard that starts next.
    fn last_try(&self) -> Option<&str> {
        Some(&self.shards.get(self.next_shard())?.attempts.last()?.executor_id)
    }
}

impl State {
    /// An executor with room for a waiting shard of the instance, and that shard's position.
    pub(crate) fn choose_executor(&self, instance: &Instance) -> Option<(u64, u32)> {
        if instance.definition.policy.is_broadcast && !instance.needs_spreading() {
            return self.choose_for_broadcast(instance);
        }
        let executor = self.route(instance, instance.last_try())?;
        Some((executor.uid, instance.next_shard() as u32))
    }

    /// By the job's route, and not `avoided` if another will do.
    pub(super) fn route<'a>(&'a self, instance: &'a Instance, avoided: Option<&str>) -> Option<&'a Executor> {
        let needs = &instance.definition.policy.needs;
        let other =
            avoided.and_then(|avoided| self.route_among(instance, |executor| executor.registration.id != avoided));
        other.or_else(|| self.route_among(instance, |_| true)).filter(|executor| executor.has_room(needs))
    }

    /// A route that waits for its executor may give one that has no room.
    fn route_among<'a>(
        &'a self,
        instance: &'a Instance,
        is_wanted: impl Fn(&Executor) -> bool + Copy,
    ) -> Option<&'a Executor> {
        let policy = &instance.definition.policy;
        let able = self.able_executors(policy).filter(|executor| is_wanted(executor));
        let vacancies = self.index.groups.get(policy.group)?.vacancies.iter();
        // Least loaded first.
        let mut vacant = (vacancies.filter_map(|vacancy| self.executors.get(&vacancy.executor))).filter(|executor| {
            executor.offers(&policy.needs) && executor.has_room(&policy.needs) && is_wanted(executor)
        });
        let by_id = |executor: &&'a Executor| &executor.registration.id;
        let no_uses = BTreeMap::new();
        let uses =
            || self.jobs.get(instance.job).and_then(|job| job.extras.as_ref()).map_or(&no_uses, |extras| &extras.uses);
        match policy.route {
            Route::LeastLoaded | Route::Unspecified => vacant.next(),
            Route::First => able.min_by_key(by_id),
            Route::Last => able.max_by_key(by_id),
            Route::Failover => vacant.min_by_key(by_id),
            Route::Busyover => vacant
                .filter(|executor| executor.attempts.values().all(|held| held.job != instance.job))
                .min_by_key(by_id),
            // When an executor comes or goes, only the buckets that it wins or had won move.
            Route::ConsistentHash => able.max_by_key(|executor| mix(executor.hash, instance.hash_bucket())),
            Route::Random => vacant.max_by_key(|executor| mix(executor.hash, self.counters.token)),
            Route::RoundRobin => {
                let last =
                    uses().iter().max_by_key(|(_, used)| used.last_token).and_then(|(uid, _)| self.executors.get(uid));
                vacant
                    .min_by_key(|executor| (last.is_some_and(|last| by_id(executor) <= by_id(&last)), by_id(executor)))
            }
            Route::LeastFrequentlyUsed => {
                let uses = uses();
                vacant.min_by_key(|executor| (uses.get(&executor.uid).map(|used| used.count), by_id(executor)))
            }
            Route::LeastRecentlyUsed => {
                let uses = uses();
                vacant.min_by_key(|executor| (uses.get(&executor.uid).map(|used| used.last_token), by_id(executor)))
            }
        }
    }

    pub(super) fn note_use(&mut self, job: u64, route: Route, executor: u64, token: u64) {
        let goes_by_the_past =
            matches!(route, Route::RoundRobin | Route::LeastFrequentlyUsed | Route::LeastRecentlyUsed);
        let Some(job) = goes_by_the_past.then(|| self.jobs.get_mut(job)).flatten() else { return };
        let uses = &mut job.extras_mut().uses;
        if !uses.contains_key(&executor) {
            uses.retain(|uid, _| self.executors.contains_key(uid));
            // A newcomer starts level with the least used, or it would get everything until it had caught up.
            let count = uses.values().map(|used| used.count - 1).min().unwrap_or(0);
            uses.insert(executor, store::Use { count, last_token: 0 });
        }
        uses.entry(executor).and_modify(|used| *used = store::Use { count: used.count + 1, last_token: token });
    }
}

/// SplitMix64's finaliser. It is part of the replicated rules, so it cannot be a library's, which may change.
fn mix(a: u64, b: u64) -> u64 {
    let mut mixed = a ^ b.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    mixed = (mixed ^ (mixed >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    mixed ^ (mixed >> 31)
}
