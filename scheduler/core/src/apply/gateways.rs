//! Gateways: executors whose work runs elsewhere, so that it outlives their process and another can take over.

use std::collections::BTreeMap;

use quoron_common::or_default;
use quoron_proto::{
    api,
    store::{self, reply},
};

use crate::{Rejection, State, cluster::Feature};

impl State {
    /// A second process of a gateway stands by while the first is in touch.
    pub fn check_gateway(&self, new: &api::Register) -> Result<(), Rejection> {
        if !new.is_gateway {
            return Ok(());
        }
        self.check_feature(Feature::Gateways)?;
        let is_another = |old: &api::Register| {
            old.incarnation != new.incarnation && (new.lock_id.is_empty() || old.lock_id != new.lock_id)
        };
        match self.executor_named(&new.namespace, &new.id) {
            Some(known) if !known.health.unreachable && is_another(&known.registration) => {
                Err(Rejection::Precondition(format!(
                    "another process serves the executor {:?}, so this one stands by",
                    new.id
                )))
            }
            _ => Ok(()),
        }
    }

    /// For a gateway that comes back after its lease, with no memory of what it held.
    pub(super) fn adopt_all_orphans(&mut self, uid: u64) {
        for token in Vec::from_iter(self.index.orphans.keys().copied()) {
            self.adopt_orphan(uid, token);
        }
    }

    pub(super) fn report_for_gateways(&mut self, report: store::GatewayReport) -> reply::Result {
        let api::ReportResultsRequest { namespace, results } = report.request.unwrap_or_default();
        // Of two results of one attempt, the first counts.
        let mut results: BTreeMap<_, _> = results.into_iter().rev().map(|result| (result.token, result)).collect();
        let tokens = results.keys().next().copied().unwrap_or(0)..=results.keys().next_back().copied().unwrap_or(0);
        let gateways = self
            .executors_in(&namespace, "")
            .filter(|it| it.registration.is_gateway && it.registration.token_name == report.token_name);
        let held = gateways.flat_map(|it| it.attempts.range(tokens.clone()).map(|(token, _)| (it.uid, *token)));
        let own: Vec<_> = held.filter_map(|(executor, token)| Some((executor, results.remove(&token)?))).collect();
        for (executor, result) in own {
            self.end_attempt(executor, result);
        }
        let is_undecided = |token: &u64| {
            let instance = self.index.orphans.get(token).and_then(|place| self.instances.get(place.serial));
            instance.is_some_and(|it| it.definition.namespace() == or_default(&namespace))
        };
        reply::Result::Reported(api::ReportResultsResponse {
            undecided_tokens: results.into_keys().filter(is_undecided).collect(),
        })
    }
}
