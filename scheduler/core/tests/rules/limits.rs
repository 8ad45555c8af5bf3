//! Priority, `max_parallel`, `rate`, a group's `max_running`, pauses and quotas.

use quoron_core::{Rejection, spec};
use quoron_proto::{
    api::{self, job::Overlap},
    store::{self, command::Action},
};

use crate::sim::*;

fn unordered(name: &str) -> api::Job {
    api::Job { overlap: Overlap::Allow.into(), ..job(name) }
}

fn trigger_many(sim: &mut Sim, job: &str, count: usize) -> Result<(), Rejection> {
    sim.send(Action::Trigger(store::Trigger {
        job: named(job),
        runs: vec![store::Run::default(); count],
        ..Default::default()
    }))
    .map(drop)
}

fn limit_group(sim: &mut Sim, max_running: u32) {
    let groups =
        vec![spec::check_group(api::Group { name: "default".into(), max_running, ..Default::default() }).unwrap()];
    sim.send(Action::PutJobs(store::PutJobs { groups, ..Default::default() })).unwrap();
}

#[test]
fn the_higher_priority_goes_first_when_a_slot_frees() {
    let mut sim = Sim::empty().takes(SECOND);
    for (name, priority) in [("low", -1), ("normal", 0), ("high", 5)] {
        sim.put(api::Job { priority, handler: name.into(), ..job(name) }).unwrap();
        sim.trigger(name);
    }
    sim.connect_as(api::Register {
        id: "a".into(),
        slots: 1,
        handlers: ["low", "normal", "high"].map(Into::into).into(),
        ..Default::default()
    });
    sim.run(MINUTE);
    assert_eq!(sim.starts.iter().map(|start| &*start.assignment.job).collect::<Vec<_>>(), ["high", "normal", "low"]);
}

#[test]
fn max_parallel_holds_its_own_job_in_order_and_no_other() {
    let mut sim = Sim::with([api::Job { max_parallel: Some(2), ..unordered("limited") }, job("other")]).takes(SECOND);
    let began = sim.now;
    let ids: Vec<_> = (0..5).map(|_| sim.trigger("limited")).collect();
    sim.trigger("other");
    assert_eq!(sim.instance(&ids[2]).reason, "waiting for a limit: the job's max_parallel of 2");
    sim.outage(0);
    sim.run(MINUTE);
    assert_eq!(sim.start_times("limited"), [0, 0, 1, 1, 2].map(|second| began + second * SECOND));
    assert_eq!(sim.start_times("other"), [began]);
    assert!(
        sim.starts
            .iter()
            .filter(|start| start.assignment.job == "limited")
            .map(|start| &start.assignment.instance)
            .eq(&ids)
    );
}

#[test]
fn rate_spaces_starts_and_idle_time_earns_no_burst() {
    let mut sim = Sim::with([
        api::Job { rate: Some(0.5), ..unordered("slow") },
        api::Job { rate: Some(5000.0), ..unordered("fast") },
    ]);
    sim.run(HOUR);
    let began = sim.now;
    trigger_many(&mut sim, "slow", 3).unwrap();
    trigger_many(&mut sim, "fast", 3000).unwrap();
    sim.run(SECOND / 2);
    assert!((2495..=2505).contains(&sim.started("fast").len()), "{}", sim.started("fast").len());
    sim.outage(0);
    sim.run(MINUTE);
    assert_eq!(sim.start_times("slow"), series(began, 2 * SECOND, 3));
}

#[test]
fn a_groups_max_running_is_shared_by_its_jobs_and_executors() {
    let mut sim = Sim::with([unordered("a"), unordered("b")]).takes(SECOND);
    sim.connect("second");
    limit_group(&mut sim, 3);
    trigger_many(&mut sim, "a", 5).unwrap();
    trigger_many(&mut sim, "b", 5).unwrap();
    assert_eq!(sim.live()[9].reason, "waiting for a limit: the max_running of the group \"default\"");
    sim.outage(0);
    sim.run(SECOND);
    assert_eq!(sim.starts.len(), 6);
    limit_group(&mut sim, 0);
    assert_eq!(sim.starts.len(), 10);
}

#[test]
fn a_pause_of_a_job_a_namespace_or_the_cluster_starts_nothing_unless_forced() {
    for (scope, words) in [(None, "the job"), (Some("default"), "the namespace"), (Some(""), "the cluster")] {
        let set_paused = |sim: &mut Sim, paused| match scope {
            Some(name) => sim.update_namespace(name, Some(paused), None),
            None => sim.pause("tick", paused),
        };
        let mut sim = Sim::with([every("tick", MINUTE)]);
        let began = sim.now;
        set_paused(&mut sim, true);
        let held = sim.trigger_with("tick", api::Trigger { key: "held".into(), ..Default::default() }).unwrap();
        assert_eq!(held.reason, format!("waiting for {words} to be resumed"));
        let forced = store::Trigger {
            job: named("tick"),
            runs: vec![store::Run::default()],
            forced: true,
            single: true,
            ..Default::default()
        };
        sim.send(Action::Trigger(forced)).unwrap();
        sim.outage(5 * MINUTE);
        sim.run(5 * MINUTE);
        assert_eq!(sim.starts.len(), 1);

        set_paused(&mut sim, false);
        sim.run(MINUTE);
        assert_eq!(sim.start_times("tick"), [began, began + 10 * MINUTE, began + 11 * MINUTE]);
        assert_eq!(sim.missed("tick"), [(began + MINUTE, began + 10 * MINUTE, 10)]);
    }
}

#[test]
fn a_quota_refuses_a_whole_call_and_frees_as_instances_end() {
    let mut sim = Sim::with([job("flood"), every("tick", SECOND)]).takes(SECOND);
    sim.update_namespace("default", None, Some(api::Quota { instances: 10, jobs: 2, ..Default::default() }));
    trigger_many(&mut sim, "flood", 8).unwrap();
    assert!(matches!(trigger_many(&mut sim, "flood", 3), Err(Rejection::Exhausted(_))));
    assert!(matches!(sim.put(job("third")), Err(Rejection::Exhausted(_))));
    sim.run(SECOND);
    trigger_many(&mut sim, "flood", 3).unwrap();
    sim.run(MINUTE);
    assert_eq!((sim.endings("flood"), sim.started("tick").len()), (vec![Is::Succeeded; 11], 61));
}

#[test]
fn deleting_a_job_with_very_many_instances_starts_none_of_them() {
    let mut sim = Sim::empty();
    sim.put(unordered("flood")).unwrap();
    (0..2).for_each(|_| trigger_many(&mut sim, "flood", 10_000).unwrap());
    sim.delete("flood").unwrap();
    sim.put(unordered("flood")).unwrap();
    sim.connect("a");
    sim.trigger("flood");
    sim.run(SECOND);
    assert_eq!((sim.starts.len(), sim.ended.len()), (1, 20_001));
}

#[test]
fn held_instances_that_nobody_can_run_do_not_hold_up_those_of_an_edited_job() {
    let limited = api::Job { max_parallel: Some(1), ..unordered("limited") };
    let mut sim = Sim::with([limited.clone()]).takes(SECOND);
    trigger_many(&mut sim, "limited", 3).unwrap();
    sim.drain("a", true);
    sim.run(MINUTE);
    sim.connect_as(api::Register { id: "b".into(), group: "other".into(), slots: 9, ..Default::default() });
    sim.put(api::Job { group: "other".into(), ..limited }).unwrap();
    trigger_many(&mut sim, "limited", 3).unwrap();
    sim.run(MINUTE);
    sim.drain("a", false);
    sim.run(MINUTE);
    assert_eq!(sim.placements(), "abbbaa");
}
