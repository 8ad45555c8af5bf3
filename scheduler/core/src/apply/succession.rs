//! Taking over the state of a cluster that is gone, from its backup or from one of its disks.
//!
//! That cluster may have gone on after the state was saved. So whatever could have run since is written off, and
//! nothing fires for it.

use quoron_proto::store::{self, instance::Cause, span::Reason};

use super::orders::take_ordered_run;
use crate::{State, cluster};

/// No cluster starts this many attempts in a millisecond, so the clock is above every fencing token there has been.
const TOKENS_IN_A_MILLISECOND: u64 = 1000;

impl State {
    /// The batch has already moved every overdue time to its job's backlog.
    pub(super) fn succeed(&mut self, predecessor: u64) {
        let now = self.now();
        cluster::remember(&mut self.cluster.predecessors, predecessor);
        self.counters.token = self.counters.token.max(now as u64 * TOKENS_IN_A_MILLISECOND);

        let jobs: Vec<u64> = self.jobs.iter().map(|job| job.uid).collect();
        for &uid in &jobs {
            self.edit_job(uid, |job| job.give_backlog_up(Reason::MayHaveRun));
            while let Some(record) =
                self.jobs.get_mut(uid).filter(|job| !job.orders().is_empty()).and_then(take_ordered_run)
            {
                self.create_instance(uid, store::Instance { cause: Cause::OutcomeUnknown.into(), ..record });
            }
        }
        // One whose time has yet to come cannot have run.
        let is_due = |it: &&crate::model::Instance| it.stage() != store::instance::Stage::Delayed || it.wake <= now;
        let due: Vec<u64> = self.instances.iter().filter(is_due).map(|instance| instance.serial).collect();
        for serial in due.into_iter().rev() {
            self.edit_instance(serial, |instance, _| instance.set_cause(Cause::Unspecified));
            self.stop_instance(serial, Cause::OutcomeUnknown);
        }
        for executor in self.executors.keys().copied().collect::<Vec<_>>() {
            let _ = self.deregister(&store::Deregister { executor, ..Default::default() });
        }
        self.effects.endings.clear();
        jobs.into_iter().for_each(|uid| self.review_job(uid));
    }

    pub fn skip_history_to(&mut self, position: u64) {
        self.counters.archived = self.counters.archived.max(position);
    }

    /// Whether the cluster that is gone may have left an exclusive attempt that has yet to die.
    pub fn has_exclusive_jobs(&self) -> bool {
        self.jobs.iter().any(|job| job.definition.policy.needs.exclusive)
    }
}
