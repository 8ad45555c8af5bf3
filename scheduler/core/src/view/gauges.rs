//! The state in a few numbers, for monitoring.

use std::collections::BTreeMap;

use quoron_common::time::Millis;
use quoron_proto::api::executor::State as ExecutorState;

use crate::State;

pub struct GroupLoad<'a> {
    pub namespace: &'a str,
    pub group: &'a str,
    pub executors: BTreeMap<ExecutorState, usize>,
    pub running: usize,
    /// Instances that wait for a slot.
    pub waiting: usize,
}

impl State {
    /// By namespace: how many jobs have a backlog, and the oldest due time in one.
    pub fn backlogs(&self) -> BTreeMap<&str, (usize, Millis)> {
        let mut backlogs = BTreeMap::new();
        for job in self.index.draws.iter().filter_map(|(_, uid)| self.jobs.get(*uid)) {
            let (jobs, oldest) = backlogs.entry(job.definition.namespace()).or_insert((0, Millis::MAX));
            (*jobs, *oldest) = (*jobs + 1, job.backlog.first().map_or(*oldest, |head| head.next.min(*oldest)));
        }
        backlogs
    }

    pub fn group_loads(&self) -> impl Iterator<Item = GroupLoad<'_>> {
        self.index.groups.iter().filter_map(|group| {
            let members = group.members.iter().filter_map(|uid| self.executors.get(uid));
            let by_member = members.clone().next().map(|it| (&it.registration.namespace, &it.registration.group));
            let (namespace, name) = by_member.or_else(|| {
                let policy = &self.instances.get(group.queues.values().next()?.first()?.serial)?.definition.policy;
                Some((&policy.namespace, &policy.group_name))
            })?;
            let mut executors = BTreeMap::from([(ExecutorState::Ready, 0)]);
            members.for_each(|member| *executors.entry(member.standing().0).or_default() += 1);
            let waiting = group.queues.values().map(|queue| queue.len()).sum();
            Some(GroupLoad { namespace, group: name, executors, running: group.running, waiting })
        })
    }

    /// The namespace, the name and the last success of each job that has had one, oldest job first.
    pub fn last_successes(&self) -> impl Iterator<Item = (&str, &str, Millis)> {
        let jobs = self.jobs.iter().filter(|job| job.last_succeeded != 0 && !job.is_deleted());
        jobs.map(|job| (job.definition.namespace(), job.definition.name(), job.last_succeeded))
    }
}
