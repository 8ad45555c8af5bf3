//! Applies a committed batch: commands in, state and effects out.
//!
//! Apply is deterministic. It rechecks every precondition, so a stale command is a rejection that changes nothing.
//! A batch runs its commands, then the timers that have rung, then dispatch. So a fire and its assignment share an
//! entry, and so do a result and the start of whatever waited for it.

mod attempts;
mod audit;
mod backlog;
mod broadcast;
mod children;
mod dispatch;
pub(crate) mod executors;
mod fire;
pub(crate) mod gate;
mod gateways;
mod instances;
mod jobs;
pub(crate) mod ledger;
mod notices;
mod orders;
mod overlap;
mod routes;
mod set_aside;
mod succession;
pub(crate) mod triggers;
mod upkeep;

use std::{
    collections::{BTreeSet, VecDeque},
    fmt,
    sync::Arc,
};

use prost::Message;
use quoron_common::time::Millis;
use quoron_proto::{
    api,
    store::{self, command::Action, reply},
};

use crate::{Definition, Rejection, State, index::Timer, limits, model::Instance, policy::GroupId};

pub type Outcome = Result<store::Reply, Rejection>;

/// What a batch asks of the node.
#[derive(Default)]
pub struct Effects {
    /// One for each command.
    pub outcomes: Vec<Outcome>,
    /// For the history, in order. The last has the position [`State::archived`].
    pub archived: Vec<Archived>,
    /// For accepted commands that carried a request id.
    pub receipts: Vec<store::Receipt>,
    /// Executors whose streams have something new to look at.
    pub woken: BTreeSet<u64>,
    /// The serials of instances that have changed, with repeats.
    pub changed: Vec<u64>,
    /// How late each scheduled instance has started, with the history key of its namespace.
    pub lateness: Vec<(u64, Millis)>,
    /// Due times that have become missed, by job.
    pub missed: Vec<(Arc<Definition>, store::span::Reason, u64)>,
    /// Whether each instance in `archived` has failed, with the history key of its namespace.
    pub(crate) ended: Vec<(u64, bool)>,
    /// Groups that gained a ready executor.
    reinforced: BTreeSet<GroupId>,
    /// Endings that other jobs wait for. A list, because telling one job may end an instance of it in turn.
    endings: VecDeque<children::Ending>,
}

impl fmt::Debug for Effects {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("Effects").field("outcomes", &self.outcomes).finish_non_exhaustive()
    }
}

pub enum Archived {
    Instance(Box<Instance>),
    Span(Arc<Definition>, Box<store::Span>),
    Audit(Box<api::AuditEvent>),
}

impl State {
    pub fn apply(&mut self, batch: store::Batch) -> Effects {
        self.counters.now = self.now().max(batch.now);
        self.first_new = Some(self.counters.instance + 1);
        for mut command in batch.commands {
            if let (Some(event), Some(action)) = (&mut command.audit, &command.action) {
                audit::describe(event, action);
            }
            let result = command.action.map_or(Err(Rejection::Stale), |action| self.run(action, batch.planned_at));
            let outcome = result.map(|result| store::Reply { result });
            if let (Some(call), Ok(reply)) = (command.call, &outcome) {
                let receipt =
                    store::Receipt { time: self.now(), call: Some(call), reply: reply.encode_to_vec().into() };
                self.effects.receipts.push(receipt);
            }
            if let (Some(event), Ok(reply)) = (command.audit, &outcome) {
                self.audit(*event, reply.result.as_ref());
            }
            self.effects.outcomes.push(outcome);
            self.tell_children();
        }
        self.review_reinforced();
        self.ring_timers();
        self.review_reinforced();
        self.dispatch();
        self.tell_children();
        self.finish_new_instances();
        self.record_activity();
        std::mem::take(&mut self.effects)
    }

    fn run(&mut self, action: Action, planned_at: u64) -> Result<Option<reply::Result>, Rejection> {
        match action {
            Action::Fire(fire) => self.fire(&fire, planned_at)?,
            Action::Defer(defer) => self.defer(defer, planned_at)?,
            Action::Draw(draw) => self.draw(draw, planned_at)?,
            Action::PutJobs(put) => return self.put_jobs(put).map(Some),
            Action::PauseJob(pause) => return self.pause_job(pause).map(Some),
            Action::Trigger(trigger) => return self.trigger(trigger).map(Some),
            Action::Cancel(cancel) => return self.cancel(&cancel).map(Some),
            Action::Retry(retry) => return self.retry(retry).map(Some),
            Action::PlaceOrder(order) => return self.place_order(order).map(Some),
            Action::CancelBackfill(job) => return self.cancel_backfill(&job).map(Some),
            Action::UpdateNamespace(update) => {
                return Ok(Some(reply::Result::Namespace(self.update_namespace(update))));
            }
            Action::Register(register) => return self.register(*register).map(Some),
            Action::Drain(drain) => return self.drain(&drain).map(Some),
            Action::SetHealth(set) => self.set_health(set)?,
            Action::Deregister(deregister) => self.deregister(&deregister)?,
            Action::Report(report) => self.report(report),
            Action::GatewayReport(report) => return Ok(Some(self.report_for_gateways(report))),
            Action::CreateToken(create) => return self.create_token(create).map(Some),
            Action::RevokeToken(revoke) => return self.revoke_token(&revoke).map(Some),
            Action::RemoveNode(id) => return Ok(Some(self.remove_node(id))),
            Action::RaiseVersion(version) => self.cluster.version = self.cluster.version.max(version),
            Action::Succeed(predecessor) => self.succeed(predecessor),
            Action::SealNotices(channel) => self.seal_notices(&channel)?,
            Action::Delivery(delivery) => self.note_delivery(delivery)?,
            Action::DeleteChannel(channel) => return self.delete_channel(&channel).map(Some),
            Action::Note(_) => {}
        }
        Ok(None)
    }

    /// What is over the batch's budget rings in the next.
    fn ring_timers(&mut self) {
        let mut steps = 0;
        while steps < limits::STEPS_IN_A_BATCH
            && let Some(&(time, timer)) = self.index.timers.first()
            && time <= self.now()
        {
            match timer {
                Timer::Instance(serial) => self.wake_instance(serial),
                Timer::Shard(place) => self.wake_shard(place),
                Timer::Join(id) => self.expire_join(id),
                Timer::Executor(uid) => self.let_back(uid),
                Timer::Job(uid) => steps += self.upkeep(uid),
            }
            steps += 1;
            self.tell_children();
        }
    }

    fn archive(&mut self, archived: Archived) {
        self.counters.archived += 1;
        self.effects.archived.push(archived);
    }
}
