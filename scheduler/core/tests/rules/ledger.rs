//! Each due time becomes one instance or lies in one missed span.

use quoron_core::Rejection;
use quoron_proto::api;

use crate::sim::*;

#[test]
fn due_times_of_an_outage_run_afterwards_once_each_in_order() {
    let mut sim = Sim::with([every("tick", SECOND)]);
    let began = sim.now;
    sim.run(3 * SECOND);
    sim.outage(MINUTE);
    sim.run(3 * SECOND);
    assert_eq!(sim.started("tick"), series(began + SECOND, SECOND, 66));
    assert!(sim.ended.iter().all(|instance| instance.state() == Is::Succeeded));
}

#[test]
fn due_times_without_an_executor_run_when_one_arrives() {
    let mut sim = Sim::empty();
    let began = sim.now;
    sim.put(every("tick", SECOND)).unwrap();
    sim.run(HOUR);
    let [waiting] = &sim.live()[..] else { panic!("one instance stands for the backlog") };
    assert!(waiting.reason.starts_with("waiting for an executor"), "{}", waiting.reason);
    sim.connect("a");
    sim.run(0);
    assert_eq!(sim.started("tick"), series(began + SECOND, SECOND, 3600));
}

#[test]
fn a_slow_job_queues_behind_itself() {
    let mut sim = Sim::with([every("slow", SECOND)]).takes(3 * SECOND);
    let began = sim.now;
    sim.run(10 * SECOND);
    assert_eq!(sim.started("slow"), series(began + SECOND, SECOND, 4));
    assert_eq!(sim.starts.iter().map(|start| start.time).collect::<Vec<_>>(), series(began + SECOND, 3 * SECOND, 4));
    assert_eq!(sim.live()[1].reason, "waiting for the previous instance, slow.20270101T000004Z");
}

#[test]
fn an_election_after_a_daily_run_in_another_zone_runs_nothing_more() {
    let mut sim = Sim::with([api::Job { timezone: "Asia/Tokyo".into(), ..cron("daily", "0 9 * * *") }]);
    sim.run(at("2027-01-02T09:05Z") - sim.now);
    sim.outage(SECOND);
    sim.run(HOUR);
    assert_eq!(sim.started("daily"), [at("2027-01-02T09:00+09:00")]);
}

#[test]
fn a_nightly_job_runs_once_on_the_night_that_its_hour_is_skipped() {
    let mut sim = Sim::empty();
    sim.now = at("2027-03-13T12:00-05:00");
    sim.connect("a");
    sim.put(api::Job { timezone: "America/New_York".into(), ..cron("nightly", "0 2 * * *") }).unwrap();
    sim.run(DAY);
    assert_eq!(sim.started("nightly"), [at("2027-03-14T03:00-04:00")]);
}

#[test]
fn a_fire_that_is_committed_twice_makes_one_instance() {
    let mut sim = Sim::with([every("tick", SECOND)]);
    let batch = sim.planner.plan(&sim.state, sim.now + SECOND, Vec::new());
    assert!(sim.apply(batch.clone())[0].is_ok());
    assert_eq!(sim.apply(batch), [Err(Rejection::Stale)]);
    assert_eq!(sim.live().len(), 1);
}

#[test]
fn time_spent_paused_is_one_missed_span_even_across_an_outage() {
    let mut sim = Sim::with([every("tick", SECOND)]);
    let began = sim.now;
    sim.run(2 * SECOND);
    sim.pause("tick", true);
    sim.run(10 * SECOND);
    sim.outage(MINUTE);
    sim.run(10 * SECOND);
    sim.pause("tick", false);
    sim.run(SECOND);
    assert_eq!(sim.started("tick"), [began + SECOND, began + 2 * SECOND, began + 83 * SECOND]);
    assert_eq!(sim.missed("tick"), [(began + 3 * SECOND, began + 82 * SECOND, 80)]);
}

#[test]
fn three_days_down_run_the_last_day_and_record_the_rest_as_one_span() {
    let mut sim = Sim::with([cron("minutely", "* * * * *")]);
    let began = sim.now;
    sim.outage(3 * DAY + 30 * SECOND);
    sim.run(0);
    assert_eq!(sim.missed("minutely"), [(began + MINUTE, began + 2 * DAY, 2 * 1440)]);
    assert_eq!(sim.started("minutely"), series(began + 2 * DAY + MINUTE, MINUTE, 1440));
}

#[test]
fn a_backlog_takes_the_same_room_however_long_it_is() {
    let room_after = |days| {
        let mut sim = Sim::with([cron("minutely", "* * * * *")]).takes(SECOND);
        sim.outage(days * DAY + 30 * SECOND);
        sim.run(5 * SECOND);
        (sim.live().len(), sim.state.snapshot().items().count())
    };
    assert_eq!(room_after(3), (2, 9));
    assert_eq!(room_after(300), (2, 9));
}

#[test]
fn days_without_an_executor_leave_no_pile_of_instances() {
    let mut sim = Sim::empty();
    let began = sim.now;
    sim.put(every("frequent", 10 * SECOND)).unwrap();
    sim.run(3 * DAY);
    assert_eq!((sim.live().len(), sim.endings("frequent")), (0, vec![Is::Expired]));
    assert_eq!(sim.missed("frequent"), [(began + 20 * SECOND, began + 2 * DAY - 10 * SECOND, 2 * 8640 - 2)]);
}

#[test]
fn a_backlog_keeps_the_schedule_that_made_it_due() {
    let mut sim = Sim::empty();
    let began = sim.now;
    sim.put(every("tick", MINUTE)).unwrap();
    sim.run(3 * MINUTE);
    sim.put(every("tick", HOUR)).unwrap();
    sim.run(HOUR);
    sim.connect("a");
    sim.run(0);
    assert_eq!(sim.started("tick"), [began + MINUTE, began + 2 * MINUTE, began + 3 * MINUTE, began + HOUR]);
}

#[test]
fn deleting_a_job_cancels_its_instances_and_records_its_backlog() {
    let mut sim = Sim::with([every("slow", SECOND)]).takes(HOUR);
    let began = sim.now;
    sim.run(5 * SECOND);
    sim.delete("slow").unwrap();
    sim.run(MINUTE);
    assert_eq!(
        sim.ended.iter().map(|it| (it.state(), &*it.reason)).collect::<Vec<_>>(),
        [(Is::Cancelled, "its job was deleted"); 2]
    );
    assert_eq!(sim.missed("slow"), [(began + 3 * SECOND, began + 5 * SECOND, 3)]);
    sim.run(31 * DAY);
    assert_eq!((sim.state.next_wake(), sim.archived_spans.len()), (None, 1), "the job is forgotten");
}
