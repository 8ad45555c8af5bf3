//! Gateways: executors whose work runs elsewhere, so that it outlives their process and another can take over.

use std::collections::BTreeMap;

use quoron_common::or_default;
use quoron_proto::{
    api,
    store::{self, reply},
};

use super::executors::may_run_beside;
use crate::{Rejection, State, cluster::Feature, executor::Executor};

impl State {
    /// A second process of a gateway stands by while the first is in touch.
    pub fn check_gateway(&self, new: &api::Register) -> Result<(), Rejection> {
        if !new.is_gateway {
            return Ok(());
        }
        self.check_feature(Feature::Gateways)?;
        match self.executor_named(&new.namespace, &new.id) {
            Some(known) if !known.health.unreachable && may_run_beside(&known.registration, new) => {
                Err(Rejection::Precondition(format!(
                    "another process serves the executor {:?}, so this one stands by",
                    new.id
                )))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn keep_for_its_gateway(&mut self, token: u64) -> Option<()> {
        let place = *self.index.orphans.get(&token)?;
        self.edit_instance(place.serial, |it, _| it.latest_attempt(place).map(|it| it.outlived_its_gateway = true))?
    }

    /// For a gateway that comes back after its lease, with no memory of what it held. What it gave up itself stays lost.
    pub(super) fn adopt_all_orphans(&mut self, uid: u64) {
        for token in Vec::from_iter(self.index.orphans.keys().copied()) {
            if self.orphan(token).is_some_and(|(_, attempt)| attempt.outlived_its_gateway) {
                self.adopt_orphan(uid, token);
            }
        }
    }

    /// With its namespace.
    fn orphan(&self, token: u64) -> Option<(&str, &store::Attempt)> {
        let place = self.index.orphans.get(&token)?;
        let instance = self.instances.get(place.serial)?;
        Some((instance.definition.namespace(), instance.shards.get(place.shard as usize)?.attempts.last()?))
    }

    pub(super) fn report_for_gateways(&mut self, report: store::GatewayReport) -> reply::Result {
        let api::ReportResultsRequest { namespace, results } = report.request.unwrap_or_default();
        // Of two results of one attempt, the first counts.
        let mut results: BTreeMap<_, _> = results.into_iter().rev().map(|result| (result.token, result)).collect();
        let tokens = results.keys().next().copied().unwrap_or(0)..=results.keys().next_back().copied().unwrap_or(0);
        let is_own = |it: &Executor| it.registration.is_gateway && it.registration.token_name == report.token_name;
        let orphan = |state: &Self, token| {
            state.orphan(token).filter(|(home, _)| *home == or_default(&namespace)).map(|it| it.1.executor_id.clone())
        };
        // A result that comes after the gateway gave the attempt up counts until there is a replacement.
        for token in results.keys() {
            let gateway = orphan(self, *token).and_then(|id| self.executor_named(&namespace, &id));
            if let Some(uid) = gateway.filter(|it| is_own(it)).map(|it| it.uid) {
                self.adopt_orphan(uid, *token);
            }
        }
        let gateways = self.executors_in(&namespace, "").filter(|it| it.registration.is_gateway);
        let held =
            gateways.flat_map(|it| it.attempts.range(tokens.clone()).map(|(token, _)| (it.uid, is_own(it), *token)));
        let held: Vec<_> =
            held.filter_map(|(uid, is_own, token)| Some((uid, is_own, results.remove(&token)?))).collect();
        let mut undecided_tokens: Vec<_> = results.into_keys().filter(|token| orphan(self, *token).is_some()).collect();
        for (executor, is_own, result) in held {
            match is_own {
                true => drop(self.end_attempt(executor, result)),
                // The gateway may be about to come back with the reporter's token.
                false => undecided_tokens.push(result.token),
            }
        }
        reply::Result::Reported(api::ReportResultsResponse { undecided_tokens })
    }
}
