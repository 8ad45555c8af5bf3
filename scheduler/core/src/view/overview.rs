//! What is amiss in a namespace, from the indexes alone.

use std::ops::Bound;

use quoron_common::time::Millis;
use quoron_proto::api::{self, job_status::Condition};

use crate::{State, history_key, index::Phase, limits, model::Instance};

const QUEUES_SHOWN: usize = 100;
const OVERDUE_SHOWN: usize = 10;
/// Those before the first that is overdue may be held by a pause.
const OVERDUE_EXAMINED: usize = 1000;

impl State {
    /// Those that have a job, in order of path, from the one after `after`.
    pub fn namespaces_with_jobs(&self, after: &str) -> impl Iterator<Item = &str> + use<'_> {
        let following = |namespace: &str| {
            // `0` is the character after `/`.
            let start = if namespace.is_empty() { String::new() } else { format!("{namespace}0") };
            let (path, _) =
                self.index.job_paths.range::<str, _>((Bound::Included(&*start), Bound::Unbounded)).next()?;
            path.split('/').next()
        };
        std::iter::successors(following(after), move |namespace| following(namespace))
    }

    pub fn summarize(&self, namespace: &str) -> api::NamespaceSummary {
        let (settings, key) = (self.get_namespace(namespace), history_key(namespace, ""));
        let count = |condition| self.index.conditions.get(&(key, condition)).map_or(0, |paths| paths.len() as u64);
        api::NamespaceSummary {
            name: settings.name,
            paused: settings.paused,
            jobs: settings.usage.unwrap_or_default().jobs - count(Condition::Deleted),
            failing_jobs: count(Condition::Failing),
            late_jobs: count(Condition::Late),
            missed_jobs: count(Condition::Missed),
        }
    }

    /// Scheduled instances that should have started over 5 seconds ago, oldest first.
    pub(super) fn overdue(&self, namespace: &str, now: Millis) -> impl Iterator<Item = &Instance> {
        let late = now - limits::MISSED_AFTER;
        let due = self.index.phases.of(history_key(namespace, ""), Phase::Due, 0, (late, 0)).take(OVERDUE_EXAMINED);
        due.filter_map(|serial| self.instances.get(serial)).filter(move |it| {
            let is_paused = self.jobs.get(it.job).is_some_and(|job| self.pause_over(job).is_some());
            it.definition.namespace() == namespace && it.scheduled + it.definition.jitter < late && !is_paused
        })
    }

    pub fn overdue_since(&self, namespace: &str, now: Millis) -> Option<Millis> {
        self.overdue(namespace, now).next().map(|it| it.scheduled + it.definition.jitter)
    }

    pub fn overview(&self, namespace: &str, now: Millis) -> api::Overview {
        let mut held_up = Vec::new();
        for queue in self.index.groups.iter().flat_map(|group| group.queues.values()) {
            let head = queue.first().and_then(|key| self.instances.get(key.serial));
            let Some(head) = head.filter(|head| head.definition.namespace() == namespace) else { continue };
            let is_served = self.is_served(&head.definition.policy);
            let due = head.scheduled.max(head.created) + head.definition.jitter;
            if !is_served || (head.started == 0 && !head.background && now - due > limits::MISSED_AFTER) {
                held_up.push((is_served, due, queue.len(), head));
            }
        }
        held_up.sort_by_key(|(is_served, due, ..)| (*is_served, *due));
        let queues = held_up.into_iter().take(QUEUES_SHOWN).map(|(is_served, _, waiting, head)| api::Queue {
            group: head.definition.policy.group_name.clone(),
            waiting: waiting as u64,
            unserved: !is_served,
            head: Some(self.instance_summary(head)),
        });
        let (minutes, hours) = self.periods(history_key(namespace, ""), now);
        let overdue = self.overdue(namespace, now).take(OVERDUE_SHOWN).map(|it| self.instance_summary(it)).collect();
        api::Overview { summary: Some(self.summarize(namespace)), queues: queues.collect(), minutes, hours, overdue }
    }
}
