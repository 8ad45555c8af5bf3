//! Slots, reconnecting, and lost executors.

use std::collections::BTreeMap;

use quoron_core::Rejection;
use quoron_proto::{
    api,
    store::{Deregister, command::Action},
};

use crate::sim::*;

#[test]
fn work_goes_to_the_least_loaded_executor_and_never_exceeds_its_slots() {
    let mut sim = Sim::empty().takes(SECOND);
    sim.connect_with_slots("small", 1);
    sim.connect_with_slots("large", 3);
    for number in 0..6 {
        sim.put(job(&format!("job-{number}"))).unwrap();
        sim.trigger(&format!("job-{number}"));
    }
    assert_eq!((sim.workers["small"].running.len(), sim.workers["large"].running.len()), (1, 3));
    assert_eq!(sim.live()[5].reason, "waiting for a free slot in the group \"default\"");
    sim.run(2 * SECOND);
    assert_eq!(sim.ended.len(), 6);
}

#[test]
fn work_that_nobody_can_take_holds_up_no_other() {
    let mut sim = Sim::with([api::Job { handler: "rare".into(), ..job("stuck") }, job("free")]);
    sim.trigger("stuck");
    sim.trigger("free");
    assert_eq!((sim.started("stuck").len(), sim.started("free").len()), (0, 1));
}

#[test]
fn a_reconnect_adopts_what_is_held_and_resends_what_never_arrived() {
    let mut sim = Sim::with([job("held"), job("unsent")]).takes(MINUTE);
    sim.trigger("held");
    sim.cut_off("a");
    sim.trigger("unsent");
    sim.outage(SECOND);
    assert!(sim.reconnect("a").is_empty());
    sim.run(2 * MINUTE);
    assert_eq!(sim.starts.iter().map(|start| start.assignment.attempt).collect::<Vec<_>>(), [1, 1]);
    assert_eq!(sim.ended.iter().map(|instance| instance.state()).collect::<Vec<_>>(), [Is::Succeeded; 2]);
}

#[test]
fn a_lost_attempt_moves_and_its_late_result_no_longer_counts() {
    let mut sim = Sim::with([job("manual")]).takes(MINUTE);
    let id = sim.trigger("manual");
    sim.run(30 * SECOND);
    sim.connect("b");
    sim.end_lease("a");
    let [first, second] = &sim.starts[..] else { panic!("two attempts") };
    assert_eq!((&*second.executor, &second.assignment.idempotency_key), ("b", &first.assignment.idempotency_key));
    assert!(second.assignment.token > first.assignment.token);

    let replaced = first.assignment.token;
    assert_eq!(sim.reconnect("a"), [replaced]);
    sim.run(45 * SECOND);
    assert_eq!(sim.instance(&id).state(), Is::Running);
    sim.run(15 * SECOND);
    assert_eq!(sim.instance(&id).state(), Is::Succeeded);
}

#[test]
fn a_late_result_counts_while_there_is_no_replacement() {
    let mut sim = Sim::with([job("manual")]).takes(MINUTE);
    let id = sim.trigger("manual");
    sim.end_lease("a");
    sim.outage(HOUR);
    assert!(sim.reconnect("a").is_empty());
    sim.run(0);
    assert_eq!((sim.instance(&id).state(), sim.starts.len()), (Is::Succeeded, 1));
}

#[test]
fn a_shard_that_keeps_losing_its_executor_fails_after_three_more_tries() {
    let mut sim = Sim::with([job("poison")]).takes(MINUTE);
    let id = sim.trigger("poison");
    (0..5).for_each(|_| sim.connect("a"));
    assert_eq!((sim.instance(&id).state(), sim.starts.len()), (Is::Failed, 4));
    assert_eq!(sim.instance(&id).reason, "attempt 4 lost on a: the executor came back without it");
}

#[test]
fn a_process_that_has_been_replaced_cannot_take_its_id_back() {
    let mut sim = Sim::with([]);
    let first = sim.workers["a"].registration.clone();
    sim.connect("a");
    assert!(matches!(sim.register(first, BTreeMap::new()), Err(Rejection::AlreadyExists(_))));
}

#[test]
fn an_executor_that_stops_after_its_job_has_succeeded_causes_no_further_run() {
    let mut sim = Sim::with([cron("daily", "@daily")]);
    sim.run(DAY + 5 * MINUTE);
    sim.connect("b");
    sim.end_lease("a");
    sim.run(HOUR);
    assert_eq!(sim.starts.len(), 1);
}

#[test]
fn an_executor_that_fails_everything_is_set_aside_and_let_back_when_it_works() {
    let retry = Some(api::Retry { attempts: 2, backoff: span(100), max_backoff: None });
    let mut sim = Sim::with([api::Job { retry, ..every("tick", SECOND) }]);
    sim.connect("b");
    sim.broken.insert("a");
    sim.run(20 * SECOND);
    assert_eq!(sim.executor("a").state(), api::executor::State::SetAside);
    sim.outage(0);
    sim.run(10 * MINUTE);
    // One failure before the job has ever succeeded, five in a row, and one each time that it is tried again.
    assert_eq!(sim.placements().matches('a').count(), 1 + 5 + 4);
    assert!(sim.endings("tick").iter().all(|state| *state == Is::Succeeded));

    sim.broken.clear();
    sim.run(10 * MINUTE);
    assert_eq!(sim.executor("a").state(), api::executor::State::Ready);
    assert!(sim.placements().ends_with("abab") || sim.placements().ends_with("baba"));
}

#[test]
fn a_job_that_fails_everywhere_sets_nobody_aside() {
    let mut sim = Sim::with([every("tick", SECOND)]);
    sim.connect("b");
    sim.run(5 * SECOND);
    sim.broken.extend(["a", "b"]);
    for _ in 0..60 {
        sim.run(SECOND);
        assert_eq!(["a", "b"].map(|id| sim.executor(id).state()), [api::executor::State::Ready; 2]);
    }
}

#[test]
fn a_goodbye_does_not_deregister_the_process_that_has_taken_over() {
    let mut sim = Sim::with([]);
    let old = &sim.workers["a"];
    let goodbye = Deregister { executor: old.uid, incarnation: old.registration.incarnation.clone() };
    sim.connect("a");
    assert!(matches!(sim.send(Action::Deregister(goodbye)), Err(Rejection::Stale)));
    assert_eq!(sim.executor("a").id, "a");
}
