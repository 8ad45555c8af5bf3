//! Creating, editing and triggering jobs.

use quoron_common::time::to_timestamp;
use quoron_core::{Rejection, spec};
use quoron_proto::{
    api::{self, applied_job::Change},
    store::{self, command::Action},
};

use crate::sim::*;

#[test]
fn applying_an_unchanged_job_changes_nothing() {
    let mut sim = Sim::with([]);
    let first = sim.put(every("tick", HOUR)).unwrap();
    sim.run(MINUTE);
    let second = sim.put(every("tick", HOUR)).unwrap();
    assert_eq!((first.change(), second.change()), (Change::Created, Change::Unchanged));
    assert_eq!(first.job, second.job);
}

#[test]
fn applying_a_file_does_not_undo_a_pause_unless_it_says_so() {
    let mut sim = Sim::with([every("tick", HOUR)]);
    sim.pause("tick", true);
    assert!(sim.put(every("tick", MINUTE)).unwrap().job.unwrap().paused());
    assert!(!sim.put(api::Job { paused: Some(false), ..every("tick", MINUTE) }).unwrap().job.unwrap().paused());
}

#[test]
fn one_refused_job_keeps_the_others_of_its_call_out() {
    let mut sim = Sim::with([job("old")]);
    let jobs = [job("new"), api::Job { version: 7, ..job("old") }].map(|job| spec::check_job(job).unwrap()).to_vec();
    let outcome = sim.send(Action::PutJobs(store::PutJobs { jobs, ..Default::default() }));
    assert!(matches!(outcome, Err(Rejection::VersionConflict { expected: 7, actual: 1, .. })));
    assert!(sim.state.get_job("", "new").is_err());
}

#[test]
fn a_job_with_at_fires_once_and_never_for_the_past() {
    let once = |name, time| api::Job { at: to_timestamp(at(time)), ..job(name) };
    let mut sim = Sim::with([once("soon", "2027-01-01T01:00Z"), once("past", "2026-01-01T01:00Z")]);
    sim.run(DAY);
    assert_eq!((sim.started("soon"), sim.started("past")), (vec![at("2027-01-01T01:00Z")], vec![]));
    assert_eq!(
        sim.state.get_job("", "past").unwrap().status.unwrap().notice,
        "its schedule has no due time in the future"
    );
}

#[test]
fn a_live_instance_keeps_its_definition() {
    let with_param = |value: &str| api::Job { params: [("p".into(), value.into())].into(), ..job("manual") };
    let mut sim = Sim::with([with_param("old")]).takes(SECOND);
    sim.trigger("manual");
    sim.trigger("manual");
    sim.put(with_param("new")).unwrap();
    sim.trigger("manual");
    sim.outage(0);
    sim.run(MINUTE);
    assert_eq!(
        sim.starts.iter().map(|start| &*start.assignment.params["p"]).collect::<Vec<_>>(),
        ["old", "old", "new"]
    );
}

#[test]
fn a_cancelled_instance_ends_at_once_if_it_waits_and_when_it_has_stopped_if_it_runs() {
    let mut sim = Sim::with([job("manual")]).takes(HOUR);
    let (running, waiting) = (sim.trigger("manual"), sim.trigger("manual"));
    assert_eq!(sim.cancel(&waiting).state(), Is::Cancelled);
    assert_eq!(sim.cancel(&running).state(), Is::Running);
    sim.run(0);
    assert_eq!(sim.instance(&running).state(), Is::Cancelled);
    assert_eq!(sim.starts.len(), 1);
}
