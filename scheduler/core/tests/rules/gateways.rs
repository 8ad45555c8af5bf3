//! Executors whose work outlives their process.

use std::collections::BTreeMap;

use quoron_core::{Rejection, cluster};
use quoron_proto::{
    api::{self, attempt::Outcome, instance::State as Is, job::Overlap},
    store::{self, command::Action, reply},
};

use crate::sim::*;

fn start(sim: &mut Sim, lock_id: &str) -> Result<Vec<u64>, Rejection> {
    let (incarnation, token_name) = (format!("incarnation {}", sim.log.len()), "bridges".into());
    let register = api::Register {
        id: "g".into(),
        slots: 9,
        forwards: true,
        is_gateway: true,
        lock_id: lock_id.into(),
        ..Default::default()
    };
    sim.register(api::Register { incarnation, token_name, ..register }, BTreeMap::new())
}

/// With two attempts of one job under way.
fn busy_gateway() -> Sim {
    let mut sim = Sim::empty().takes(DAY);
    assert!(matches!(start(&mut sim, "one"), Err(Rejection::Precondition(why)) if why.contains("cluster version")));
    sim.send(Action::RaiseVersion(cluster::VERSION)).unwrap();
    start(&mut sim, "one").unwrap();
    sim.put(api::Job { overlap: Overlap::Allow.into(), ..job("a") }).unwrap();
    (0..2).for_each(|_| drop(sim.trigger("a")));
    sim
}

/// Of each assignment since the last call: its token, whether it has a sibling, and whether it is inherited.
fn handed_out(sim: &mut Sim) -> Vec<(u64, bool, bool)> {
    let assignments = sim.starts.drain(..).map(|start| start.assignment);
    assignments.map(|it| (it.token, it.gateway.unwrap().has_sibling, it.gateway.unwrap().inherited)).collect()
}

/// Returns the tokens that are undecided.
fn succeed(sim: &mut Sim, namespace: &str, token_name: &str, token: u64) -> Vec<u64> {
    let results = vec![api::AttemptResult { token, outcome: Outcome::Succeeded.into(), ..Default::default() }];
    let request = Some(api::ReportResultsRequest { namespace: namespace.into(), results });
    let reply =
        sim.send(Action::GatewayReport(store::GatewayReport { token_name: token_name.into(), request })).unwrap();
    let Some(reply::Result::Reported(reply)) = reply.result else { panic!("{reply:?}") };
    reply.undecided_tokens
}

#[test]
fn a_second_process_stands_by_and_then_inherits_what_the_first_was_given() {
    let mut sim = busy_gateway();
    assert_eq!(handed_out(&mut sim), [(1, false, false), (2, true, false)]);
    assert!(matches!(start(&mut sim, "two"), Err(Rejection::Precondition(why)) if why.contains("stands by")));
    let health = Some(store::Health { unreachable: true, ..Default::default() });
    sim.send(Action::SetHealth(store::SetHealth { executor: sim.workers["g"].uid, health })).unwrap();
    start(&mut sim, "two").unwrap();
    assert!(restored(&sim.state).is_equal_to(&sim.state));
    sim.trigger("a");
    assert_eq!(handed_out(&mut sim), [(1, false, true), (2, true, true), (3, true, false)]);
}

#[test]
fn a_result_counts_only_with_the_gateways_token_and_waits_while_it_is_away() {
    let mut sim = busy_gateway();
    assert!(succeed(&mut sim, "", "another", 1) == [1] && succeed(&mut sim, "other", "bridges", 1).is_empty());
    assert_eq!(sim.live().len(), 2);
    sim.end_lease("g");
    assert!(succeed(&mut sim, "", "bridges", 1) == [1] && succeed(&mut sim, "other", "bridges", 1).is_empty());
    handed_out(&mut sim);
    start(&mut sim, "one").unwrap();
    assert_eq!(handed_out(&mut sim), [(1, false, true), (2, true, true)]);
    assert!(succeed(&mut sim, "", "bridges", 1).is_empty() && sim.endings("a") == [Is::Succeeded]);
}

#[test]
fn what_a_gateway_gave_up_takes_a_late_result_but_is_not_revived() {
    let mut sim = busy_gateway();
    let (executor, unhealthy) = (sim.workers["g"].uid, "it does not answer".to_owned());
    let health = Some(store::Health { unhealthy, ..Default::default() });
    sim.send(Action::SetHealth(store::SetHealth { executor, health })).unwrap();
    let results = [1, 2].map(|token| api::AttemptResult { token, outcome: Outcome::Lost.into(), ..Default::default() });
    let reports = Some(api::Reports { results: results.into(), ..Default::default() });
    sim.send(Action::Report(store::Report { executor, reports })).unwrap();
    assert!(succeed(&mut sim, "", "another", 1) == [1] && sim.endings("a").is_empty());
    assert!(succeed(&mut sim, "", "bridges", 1).is_empty() && sim.endings("a") == [Is::Succeeded]);

    sim.end_lease("g");
    handed_out(&mut sim);
    start(&mut sim, "one").unwrap();
    assert_eq!(handed_out(&mut sim), [(3, false, false)]);
}
