//! Executors coming, coming back, and going.

use quoron_proto::{
    api,
    store::{self, reply},
};

use crate::{Rejection, State, definition::path_of, model::Executor, state::next};

impl State {
    /// Runs for each new stream, and squares what the executor holds with what the cluster thinks it holds.
    pub(super) fn register(&mut self, mut register: api::Register) -> Result<reply::Result, Rejection> {
        let (held, last_token) = (std::mem::take(&mut register.held_tokens), std::mem::take(&mut register.last_token));
        register.cluster_id.clear();
        let known = self.index.executor_paths.get(&path_of(&register.namespace, &register.id));
        let known = known.and_then(|uid| self.executors.get(uid));
        let mut record = known.map(Executor::to_record).unwrap_or_default();
        if record.replaced_incarnation == register.incarnation {
            return Err(Rejection::AlreadyExists(replaced_message(&register.id)));
        }
        if let Some(known) = known {
            let restarted = known.registration.incarnation != register.incarnation;
            let regrouped = known.registration.group != register.group;
            if restarted {
                record.replaced_incarnation = known.registration.incarnation.clone();
            }
            // What follows `last_token` never reached this incarnation, and is sent again.
            let is_gone =
                |token: &u64| regrouped || ((restarted || *token <= last_token) && held.binary_search(token).is_err());
            let gone: Vec<u64> = known.attempts.keys().copied().filter(is_gone).collect();
            let undelivered = known
                .attempts
                .iter()
                .filter(|(token, _)| !restarted && **token > last_token && held.binary_search(token).is_err());
            let undelivered: Vec<_> = undelivered.map(|(_, place)| *place).collect();
            undelivered.into_iter().for_each(|place| self.restart_clock(place));
            for token in gone {
                self.lose_attempt(record.uid, token, "the executor came back without it");
            }
        } else {
            record.uid = next(&mut self.counters.executor);
        }

        let uid = record.uid;
        let health = Some(store::Health { draining: register.draining, ..Default::default() });
        register.draining = false;
        let mut executor =
            Executor::new(store::Executor { registration: Some(register), registered: self.now(), health, ..record });
        if let Some(earlier) = self.remove_executor(uid) {
            (executor.attempts, executor.stopping) = (earlier.attempts, earlier.stopping);
        }
        self.effects.reinforced.insert(executor.group);
        self.insert_executor(executor);

        let mut stale_tokens = held;
        stale_tokens.retain(|token| {
            let is_current = self.executors.get(&uid).is_some_and(|executor| executor.attempts.contains_key(token));
            !is_current && self.adopt_orphan(uid, *token).is_none()
        });
        Ok(reply::Result::Registered(store::Registered { executor: uid, stale_tokens }))
    }

    pub(super) fn set_health(&mut self, set: store::SetHealth) -> Result<(), Rejection> {
        let reinforced = self.edit_executor(set.executor, |executor| {
            executor.health = set.health.unwrap_or_default();
            executor.is_ready().then_some(executor.group)
        });
        self.effects.reinforced.extend(reinforced.ok_or(Rejection::Stale)?);
        Ok(())
    }

    pub(super) fn deregister(&mut self, uid: u64) -> Result<(), Rejection> {
        let held: Vec<u64> = self.executors.get(&uid).ok_or(Rejection::Stale)?.attempts.keys().copied().collect();
        for token in held {
            self.lose_attempt(uid, token, "the executor's lease ended");
        }
        self.remove_executor(uid);
        Ok(())
    }
}

pub fn replaced_message(id: &str) -> String {
    format!("another process has registered as the executor {id:?}; give each executor an id of its own")
}
