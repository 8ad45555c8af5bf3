//! Executors coming, coming back, and going.

use quoron_proto::{
    api,
    store::{self, reply},
};

use crate::{Rejection, State, executor::Executor, state::next};

impl State {
    /// Runs for each new stream, and squares what the executor holds with what the cluster thinks it holds.
    pub(super) fn register(&mut self, mut register: api::Register) -> Result<reply::Result, Rejection> {
        let (held, last_token) = (std::mem::take(&mut register.held_tokens), std::mem::take(&mut register.last_token));
        register.cluster_id.clear();
        let heartbeat = register.heartbeat.take().unwrap_or_default();
        let known = self.executor_named(&register.namespace, &register.id);
        let mut record = known.map(Executor::to_record).unwrap_or_default();
        if record.replaced_incarnation == register.incarnation {
            return Err(Rejection::AlreadyExists(replaced_message(&register.id)));
        }
        self.check_gateway(&register)?;
        let is_new_process = known.map_or(last_token == 0, |it| it.registration.incarnation != register.incarnation);
        let inherits = register.is_gateway && is_new_process && known.is_none_or(|it| it.registration.is_gateway);
        let adopts_all = inherits && known.is_none();
        if inherits {
            record.inherited_through = self.counters.token;
        }
        if let Some(known) = known {
            let restarted = known.registration.incarnation != register.incarnation;
            let regrouped = known.registration.group != register.group;
            if restarted {
                record.replaced_incarnation = known.registration.incarnation.clone();
                // A restart is how an operator mends one that fails everything.
                (record.failures, record.set_aside_until, record.times_set_aside) = (0, 0, 0);
            }
            // What follows `last_token` never reached this incarnation, and is sent again.
            let is_gone = |token: &u64| {
                regrouped || (((restarted && !inherits) || *token <= last_token) && held.binary_search(token).is_err())
            };
            let gone: Vec<u64> = known.attempts.keys().copied().filter(is_gone).collect();
            self.check_takeover(known, &register, &gone)?;
            let undelivered = known
                .attempts
                .iter()
                .filter(|(token, _)| !restarted && **token > last_token && held.binary_search(token).is_err());
            let undelivered: Vec<_> = undelivered.map(|(_, held)| held.place).collect();
            undelivered.into_iter().for_each(|place| self.restart_clock(place));
            for token in gone {
                self.lose_attempt(record.uid, token, "the executor came back without it");
            }
        } else {
            record.uid = next(&mut self.counters.executor);
        }

        let uid = record.uid;
        let health =
            Some(store::Health { unreachable: false, draining: heartbeat.draining, unhealthy: heartbeat.unhealthy });
        let mut executor =
            Executor::new(store::Executor { registration: Some(register), registered: self.now(), health, ..record });
        let mut left = None;
        if let Some(earlier) = self.remove_executor(uid) {
            left = Some(earlier.group);
            (executor.attempts, executor.stopping, executor.reserved) =
                (earlier.attempts, earlier.stopping, earlier.reserved);
        }
        self.effects.reinforced.insert(executor.group);
        self.insert_executor(executor);
        // It may have come back in another group, or without a handler.
        left.into_iter().for_each(|group| self.fail_stranded_shards(group));

        if adopts_all {
            self.adopt_all_orphans(uid);
        }
        let mut stale_tokens = held;
        stale_tokens.retain(|token| {
            let is_current = self.executors.get(&uid).is_some_and(|executor| executor.attempts.contains_key(token));
            !is_current && self.adopt_orphan(uid, *token).is_none()
        });
        Ok(reply::Result::Registered(store::Registered { executor: uid, stale_tokens }))
    }

    /// A takeover that is refused succeeds once the lease of the earlier process has ended.
    fn check_takeover(&self, known: &Executor, new: &api::Register, gone: &[u64]) -> Result<(), Rejection> {
        let old = &known.registration;
        let is_exclusive = |token: &u64| {
            let instance = known.attempts.get(token).and_then(|held| self.instances.get(held.place.serial));
            instance.is_some_and(|instance| instance.definition.policy.needs.exclusive)
        };
        let cause = if old.token_name != new.token_name {
            "is registered with another token"
        } else if may_run_beside(old, new) && gone.iter().any(is_exclusive) {
            "holds an exclusive attempt in another process"
        } else {
            return Ok(());
        };
        Err(Rejection::Precondition(format!("the executor {:?} {cause}, until its lease ends", new.id)))
    }

    pub(super) fn set_health(&mut self, set: store::SetHealth) -> Result<(), Rejection> {
        let reinforced = self.edit_executor(set.executor, |executor| {
            executor.health = set.health.unwrap_or_default();
            executor.is_ready().then_some(executor.group)
        });
        self.effects.reinforced.extend(reinforced.ok_or(Rejection::Stale)?);
        Ok(())
    }

    pub(super) fn deregister(&mut self, deregister: &store::Deregister) -> Result<(), Rejection> {
        let (uid, incarnation) = (deregister.executor, &deregister.incarnation);
        let known =
            self.executors.get(&uid).filter(|it| incarnation.is_empty() || it.registration.incarnation == *incarnation);
        let known = known.ok_or(Rejection::Stale)?;
        let (is_gateway, held) = (known.registration.is_gateway, Vec::from_iter(known.attempts.keys().copied()));
        for token in held {
            self.lose_attempt(uid, token, "the executor's lease ended");
            if is_gateway {
                self.keep_for_its_gateway(token);
            }
        }
        let group = self.remove_executor(uid).ok_or(Rejection::Stale)?.group;
        self.fail_stranded_shards(group);
        Ok(())
    }

    pub(super) fn drain(&mut self, drain: &api::DrainExecutorRequest) -> Result<reply::Result, Rejection> {
        let missing = || Rejection::not_found("executor", quoron_common::or_default(&drain.namespace), &drain.id);
        let (uid, group) =
            self.executor_named(&drain.namespace, &drain.id).map(|it| (it.uid, it.group)).ok_or_else(missing)?;
        self.effects.reinforced.insert(group);
        let view = self.edit_executor(uid, |executor| {
            executor.drained = !drain.undo;
            executor.view()
        });
        Ok(reply::Result::Executor(Box::new(view.ok_or_else(missing)?)))
    }
}

/// Whether the earlier process may be alive. It is not if the new one holds the lock that it held.
pub(super) fn may_run_beside(old: &api::Register, new: &api::Register) -> bool {
    old.incarnation != new.incarnation && (new.lock_id.is_empty() || new.lock_id != old.lock_id)
}

pub fn replaced_message(id: &str) -> String {
    format!("another process has registered as the executor {id:?}; give each executor an id of its own")
}
