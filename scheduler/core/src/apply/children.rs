//! Jobs that run after others.
//!
//! A job with one parent answers each of its endings. With several, their results gather in a *join*, one for each
//! scheduled time. A join is kept after it is answered, so that a retry of one parent still finds the others'.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use quoron_common::{param_variable, range, time::Millis};
use quoron_proto::{
    api::{
        self, Quota,
        instance::{Kind, State as InstanceState},
        job::On,
    },
    store::{self, Join, ParentResult, instance::Cause},
};

use crate::{
    Definition, InstanceId, State, limits, model::Instance, namespaces::quota_bytes, params, policy::Policy,
    state::next,
};

pub struct Ending {
    parent: Arc<Definition>,
    result: ParentResult,
    kind: Kind,
    key: String,
    background: bool,
    isolated: bool,
}

enum Verdict {
    Wait,
    Fire,
    Skip(String),
}

impl State {
    pub(super) fn note_ending(&mut self, instance: &Instance) {
        // A trigger that was dropped or withdrawn before it started was never a run.
        let was_withdrawn =
            instance.kind() == Kind::Manual && instance.started == 0 && instance.state() != InstanceState::Expired;
        if was_withdrawn || self.children(&instance.definition).next().is_none() {
            return;
        }
        let result = ParentResult {
            job: instance.definition.name().to_owned(),
            instance: InstanceId::of(instance.definition.name(), instance).to_string(),
            state: instance.state,
            scheduled: instance.scheduled,
            outputs: instance.extras.as_ref().map(|extras| extras.outputs.clone()).unwrap_or_default(),
        };
        let (parent, kind, key) = (Arc::clone(&instance.definition), instance.kind(), instance.key.clone());
        self.effects.endings.push_back(Ending {
            parent,
            result,
            kind,
            key,
            background: instance.background,
            isolated: instance.isolated,
        });
    }

    pub(super) fn tell_children(&mut self) {
        for ending in std::mem::take(&mut self.effects.endings) {
            self.effects.endings.push_back(ending);
            self.cascade();
        }
    }

    /// Tells of one ending, and of those of the children that end at once because of it.
    fn cascade(&mut self) {
        // Several paths may lead to a job, and its skips would multiply at each layer below it.
        let mut told = BTreeSet::new();
        while let Some(ending) = self.effects.endings.pop_front() {
            if !told.insert((ending.parent.history_key, ending.result.scheduled, ending.result.state)) {
                continue;
            }
            let children: Vec<_> =
                self.children(&ending.parent).map(|child| (child.uid, Arc::clone(&child.definition.policy))).collect();
            for (uid, policy) in children {
                if policy.after.len() > 1 {
                    self.add_to_join(uid, &policy, &ending);
                } else if !ending.isolated {
                    let results = std::slice::from_ref(&ending.result);
                    let inherited = store::Instance {
                        key: ending.key.clone(),
                        background: ending.background,
                        ..Default::default()
                    };
                    self.answer(uid, &policy, results, judge(&policy, results), inherited);
                }
            }
        }
    }

    fn add_to_join(&mut self, uid: u64, policy: &Policy, ending: &Ending) {
        let scheduled = if policy.joins_latest { 0 } else { ending.result.scheduled };
        let known = self.index.joins.get(&(uid, scheduled)).copied();
        // A manual run has a time of its own, which no other parent will ever have.
        if if policy.joins_latest { ending.isolated } else { known.is_none() && ending.kind == Kind::Manual } {
            return;
        }
        let mut join = known.and_then(|id| self.remove_join(id)).unwrap_or_else(|| Join {
            id: next(&mut self.counters.join),
            job: uid,
            scheduled,
            ..Join::default()
        });
        join.results.retain(|result| result.job != ending.result.job && policy.after.contains(&result.job));
        join.results.push(ending.result.clone());
        join.pending |= !ending.isolated;

        let is_news = !join.skipped
            || (policy.joins_latest && (policy.on != On::Success || ending.result.state() != InstanceState::Succeeded));
        let verdict = match judge(policy, &join.results) {
            _ if !join.pending => Verdict::Wait,
            // An old result must not stand in for one that is about to be replaced.
            Verdict::Fire if self.awaits_parent(policy, &join) => Verdict::Wait,
            Verdict::Skip(_) if !is_news => {
                join.pending = false;
                Verdict::Wait
            }
            verdict => verdict,
        };
        let is_full = self.index.waiting_join_bytes.get(&uid).is_some_and(|bytes| *bytes >= limits::WAITING_JOIN_BYTES);
        let verdict = match verdict {
            Verdict::Wait if is_full && join.pending && known.is_none() => Verdict::Skip(format!(
                "{} MiB of its parents' results already wait for another parent",
                limits::WAITING_JOIN_BYTES >> 20
            )),
            verdict => verdict,
        };
        // With `join: latest` a round ends once all have been heard, but a success outlasts another's failure.
        let ends_round = policy.joins_latest
            && (matches!(verdict, Verdict::Fire) || (policy.on != On::Success && !matches!(verdict, Verdict::Wait)));
        if !matches!(verdict, Verdict::Wait) {
            (join.pending, join.skipped) = (false, matches!(verdict, Verdict::Skip(_)));
            self.answer(
                uid,
                policy,
                &join.results,
                verdict,
                store::Instance { background: ending.background, ..Default::default() },
            );
        }
        if !ends_round {
            self.keep_join(policy, join);
        }
    }

    /// A join that has waited too long for a parent leaves a SKIPPED instance. An answered one is forgotten.
    pub(super) fn expire_join(&mut self, id: u64) {
        let Some(mut join) = self.remove_join(id) else { return };
        let Some(job) =
            self.jobs.get(join.job).filter(|job| !job.is_deleted() && job.definition.policy.after.len() > 1)
        else {
            return;
        };
        let policy = Arc::clone(&job.definition.policy);
        if join.pending && !policy.joins_latest && !self.awaits_parent(&policy, &join) {
            let absent = policy.after.iter().find(|parent| join.results.iter().all(|result| result.job != **parent));
            let skip = |absent| Verdict::Skip(format!("its parent {absent:?} did not run for this time"));
            let verdict = absent.map_or_else(|| judge(&policy, &join.results), skip);
            (join.pending, join.skipped) = (false, !matches!(verdict, Verdict::Fire));
            self.answer(join.job, &policy, &join.results, verdict, store::Instance::default());
        } else if !join.pending && !policy.joins_latest {
            return;
        }
        self.keep_join(&policy, join);
    }

    fn keep_join(&mut self, policy: &Policy, mut join: Join) {
        join.expires = self.now() + if join.pending { policy.max_wait } else { limits::MEMORY };
        let (job, skipped, pending) = (join.job, join.skipped, join.pending);
        self.insert_join(join);
        if !pending {
            let idle = self.index.idle_joins.range((job, skipped, 0, 0)..=(job, skipped, Millis::MAX, u64::MAX));
            if let Some(&(.., oldest)) =
                idle.rev().nth(if skipped { limits::SKIPPED_JOINS } else { limits::FIRED_JOINS })
            {
                self.remove_join(oldest);
            }
        }
    }

    fn awaits_parent(&self, policy: &Policy, join: &Join) -> bool {
        let mut parents = policy.after.iter().filter_map(|parent| self.job_named(&policy.namespace, parent));
        !policy.joins_latest && parents.any(|parent| self.is_pending(parent, join.scheduled))
    }

    fn answer(
        &mut self,
        uid: u64,
        policy: &Policy,
        results: &[ParentResult],
        verdict: Verdict,
        mut record: store::Instance,
    ) {
        record.set_kind(Kind::Dependent);
        record.scheduled = results.iter().map(|result| result.scheduled).max().unwrap_or(self.now());
        record.params = inherited_params(results);
        let more = Quota { instances: 1, bytes: quota_bytes(&record.params, &record.key), ..Quota::default() };
        let detail = match verdict {
            Verdict::Wait => return,
            Verdict::Fire => match inherited_range(policy, results) {
                Err(cause) => Some(format!("its parent's output `range` cannot be used: {cause}")),
                Ok(range) => {
                    record.extras =
                        range.map(|range| Box::new(store::InstanceExtras { range: Some(range), ..Default::default() }));
                    self.check_quota(&policy.namespace, more).err().map(|refusal| refusal.to_string())
                }
            },
            Verdict::Skip(detail) => Some(detail),
        };
        if let Some(detail) = detail {
            record.set_cause(Cause::Skipped);
            record.extras.get_or_insert_default().detail = detail;
        }
        self.create_instance(uid, record);
    }
}

fn judge(policy: &Policy, results: &[ParentResult]) -> Verdict {
    let has_failed = |result: &ParentResult| crate::is_failure(result.state());
    match (policy.on, results.iter().rfind(|result| result.state() != InstanceState::Succeeded)) {
        (On::Success, Some(result)) => {
            Verdict::Skip(format!("its parent {} ended as {}", result.instance, result.state().as_str_name()))
        }
        _ if results.len() < policy.after.len() => Verdict::Wait,
        (On::Failure, _) if !results.iter().any(has_failed) => {
            Verdict::Skip("no parent failed, and on is failure".to_owned())
        }
        _ => Verdict::Fire,
    }
}

/// With several parents, each output is also named `PARENT_NAME`, and keeps its bare name only if they agree on it.
fn inherited_params(results: &[ParentResult]) -> String {
    if let [only] = results {
        return only.outputs.clone();
    }
    let mut by_variable: BTreeMap<String, Option<(String, String)>> = BTreeMap::new();
    for (parent, (name, value)) in
        results.iter().flat_map(|result| params::unpack(&result.outputs).map(|output| (&result.job, output)))
    {
        for name in [format!("{parent}_{name}"), name] {
            let agreed = by_variable.entry(param_variable(&name)).or_insert_with(|| Some((name, value.clone())));
            agreed.take_if(|(_, earlier)| *earlier != value);
        }
    }
    params::pack(by_variable.into_values().flatten())
}

/// Only a job that is cut up, or has a range of its own, takes one. To any other it is a parameter like the rest.
fn inherited_range(policy: &Policy, results: &[ParentResult]) -> Result<Option<api::Range>, String> {
    let takes_range = policy.range.is_some() || policy.shards > 1 || policy.is_broadcast;
    let given = results
        .iter()
        .flat_map(|result| params::unpack(&result.outputs))
        .filter(|(name, _)| takes_range && name == "range");
    let ranges = given.map(|(_, text)| range::parse(&text)).collect::<Result<Vec<_>, _>>()?;
    if ranges.windows(2).any(|pair| pair[0] != pair[1]) {
        Err("the parents give different ones".to_owned())
    } else {
        Ok(ranges.first().copied())
    }
}
