//! `delay`, bounds, exclusions, jitter, delayed triggers, and edits of a schedule.

use quoron_common::time::to_timestamp;
use quoron_proto::api;

use crate::sim::*;

#[test]
fn delay_counts_from_the_end_of_the_last_instance_across_an_outage_and_a_pause() {
    let mut sim = Sim::with([api::Job { delay: span(MINUTE), ..job("poll") }]).takes(10 * SECOND);
    let began = sim.now;
    sim.run(3 * MINUTE);
    assert_eq!(sim.started("poll"), [began + 60 * SECOND, began + 130 * SECOND]);

    sim.outage(HOUR);
    sim.run(30 * SECOND);
    assert_eq!(sim.started("poll")[2..], [began + 200 * SECOND]);
    sim.pause("poll", true);
    sim.run(HOUR);
    sim.pause("poll", false);
    let resumed = sim.now;
    sim.run(MINUTE);
    assert_eq!((&sim.started("poll")[3..], sim.missed("poll").len()), (&[resumed + MINUTE][..], 1));
}

#[test]
fn start_end_and_exclude_bound_the_due_times() {
    let (start, end) = (to_timestamp(at("2027-01-04")), to_timestamp(at("2027-01-11")));
    let exclude = vec!["2027-01-06".into(), "* * * * SAT,SUN".into()];
    let mut sim = Sim::with([
        api::Job { start, end, exclude, ..cron("daily", "@daily") },
        api::Job { start, end, delay: span(3 * DAY), ..job("poll") },
    ]);
    sim.run(20 * DAY);
    assert_eq!(sim.started("daily"), ["04", "05", "07", "08", "11"].map(|day| at(&format!("2027-01-{day}"))));
    assert_eq!(sim.started("poll"), ["04", "07", "10"].map(|day| at(&format!("2027-01-{day}"))));
    assert_eq!(sim.missed("daily"), []);
}

#[test]
fn jitter_delays_each_start_by_the_jobs_own_offset_and_keeps_the_scheduled_time() {
    let mut sim = Sim::with(["a", "b"].map(|name| api::Job { jitter: span(10 * MINUTE), ..every(name, HOUR) }));
    let began = sim.now;
    sim.run(2 * HOUR);
    sim.outage(0);
    sim.run(90 * MINUTE);
    let offsets = ["a", "b"].map(|name| {
        assert_eq!(sim.started(name), series(began + HOUR, HOUR, 3));
        let offset = sim.start_times(name)[0] - began - HOUR;
        assert_eq!(sim.start_times(name), series(began + HOUR + offset, HOUR, 3));
        offset
    });
    assert!(offsets[0] != offsets[1] && offsets.iter().all(|offset| (1..10 * MINUTE).contains(offset)), "{offsets:?}");
}

#[test]
fn a_delayed_trigger_starts_at_its_time_and_holds_up_nothing_before_it() {
    let mut sim = Sim::with([job("mail")]);
    let began = sim.now;
    let later = sim.trigger_with("mail", api::Trigger { delay: span(2 * DAY), ..Default::default() }).unwrap();
    let withdrawn =
        sim.trigger_with("mail", api::Trigger { at: to_timestamp(began + HOUR), ..Default::default() }).unwrap();
    assert_eq!(later.reason, "waiting for its time, 2027-01-03T00:00:00Z");
    sim.trigger("mail");
    sim.cancel(&withdrawn.id);
    sim.outage(DAY);
    sim.run(2 * DAY);
    assert_eq!(sim.start_times("mail"), [began, began + 2 * DAY]);
}

#[test]
fn moving_a_daily_job_that_has_run_to_a_time_that_has_passed_waits_for_tomorrow() {
    let mut sim = Sim::with([cron("daily", "0 9 * * *")]);
    sim.run(15 * HOUR);
    sim.put(cron("daily", "0 12 * * *")).unwrap();
    sim.run(DAY);
    assert_eq!(sim.started("daily"), [at("2027-01-01T09:00Z"), at("2027-01-02T12:00Z")]);
}

#[test]
fn the_old_time_of_an_edited_job_does_not_fire() {
    let mut sim = Sim::with([cron("daily", "0 23 * * *")]);
    sim.run(12 * HOUR);
    sim.put(cron("daily", "0 5 * * *")).unwrap();
    sim.run(DAY);
    assert_eq!(sim.started("daily"), [at("2027-01-02T05:00Z")]);
}

#[test]
fn only_a_due_time_that_many_jobs_share_is_a_burst() {
    let daily = |jobs: usize| Sim::with((0..jobs).map(|number| cron(&format!("j{number}"), "@daily")));
    assert_eq!(daily(quoron_core::limits::BURST - 1).state.next_burst(), None);
    assert_eq!(daily(quoron_core::limits::BURST).state.next_burst(), Some(at("2027-01-02")));
}

#[test]
fn the_rest_of_a_burst_goes_first_for_a_while() {
    use quoron_core::{Planner, limits};
    let jobs = (0..limits::FIRES_IN_A_BATCH + limits::BURST).map(|number| cron(&format!("j{number}"), "@daily"));
    let (mut state, due) = (Sim::with(jobs).state, at("2027-01-02"));
    let mut is_bursting = vec![[due, due + limits::BURST_FIRST].map(|now| state.is_bursting(now))];
    for _ in 0..2 {
        state.apply(Planner::default().plan(&state, due, Vec::new()));
        is_bursting.push([due, due + limits::BURST_FIRST].map(|now| state.is_bursting(now)));
    }
    assert_eq!(is_bursting, [[false, false], [true, false], [false, false]]);
}
