//! The `missed` rules, replay and backfill.

use quoron_common::time::END_OF_TIME;
use quoron_core::Rejection;
use quoron_proto::{
    api::{
        self,
        job::{Missed, Overlap},
    },
    store::command::Action,
};

use crate::sim::*;

fn counts(runs: Result<api::RunsMade, Rejection>) -> (u32, u64) {
    runs.map(|runs| (runs.made, runs.passed_over)).unwrap()
}

#[test]
fn the_missed_rule_is_the_same_for_want_of_a_leader_and_of_an_executor() {
    // The minutes that run, after nothing could from 0:30 to 10:02. The tenth is under 5 s late.
    for (missed, runs) in [(Missed::All, 1..=11), (Missed::Latest, 9..=11), (Missed::Skip, 10..=11)] {
        for lacks_leader in [true, false] {
            let mut sim = Sim::with([api::Job { missed: missed.into(), ..every("tick", MINUTE) }]);
            let began = sim.now;
            sim.run(30 * SECOND);
            if lacks_leader {
                sim.outage(572 * SECOND);
            } else {
                sim.end_lease("a");
                sim.run(572 * SECOND);
                sim.connect("b");
            }
            sim.run(MINUTE);
            assert_eq!(
                sim.started("tick"),
                runs.clone().map(|minute| began + minute * MINUTE).collect::<Vec<_>>(),
                "{missed:?}"
            );
            let passed = runs.start() - 1;
            assert_eq!(
                sim.missed("tick"),
                Vec::from_iter((passed > 0).then_some((began + MINUTE, began + passed * MINUTE, passed as u64)))
            );
        }
    }
}

#[test]
fn the_missed_rule_leaves_alone_what_is_late_only_behind_its_own_job() {
    let mut sim = Sim::with([api::Job { missed: Missed::Skip.into(), ..every("slow", MINUTE) }]).takes(10 * MINUTE);
    let began = sim.now;
    sim.run(45 * MINUTE);
    assert_eq!((sim.started("slow"), sim.missed("slow")), (series(began + MINUTE, MINUTE, 5), vec![]));
}

#[test]
fn a_backlog_runs_whole_under_every_overlap_rule() {
    for overlap in [Overlap::Skip, Overlap::Coalesce, Overlap::Replace, Overlap::Allow] {
        let mut sim = Sim::with([api::Job { overlap: overlap.into(), ..every("tick", HOUR) }]).takes(SECOND);
        let began = sim.now;
        sim.outage(10 * HOUR + MINUTE);
        sim.run(MINUTE);
        assert_eq!(
            (sim.started("tick"), sim.endings("tick")),
            (series(began + HOUR, HOUR, 10), vec![Is::Succeeded; 10]),
            "{overlap:?}"
        );
    }
}

#[test]
fn catching_up_takes_turns_with_jobs_that_are_on_time() {
    let mut sim = Sim::empty().takes(SECOND);
    sim.put(every("behind", SECOND)).unwrap();
    sim.run(HOUR);
    sim.connect_with_slots("a", 1);
    sim.put(every("on-time", 10 * SECOND)).unwrap();
    sim.run(MINUTE + 2 * SECOND);
    let lateness: Vec<_> =
        sim.start_times("on-time").into_iter().zip(sim.started("on-time")).map(|(start, due)| start - due).collect();
    assert!(lateness.len() == 6 && lateness.iter().all(|late| *late <= SECOND), "{lateness:?}");
}

#[test]
fn each_missed_time_is_replayed_once() {
    let mut sim = Sim::with([every("tick", HOUR)]).takes(SECOND);
    let began = sim.now;
    sim.pause("tick", true);
    sim.run(10 * HOUR);
    sim.pause("tick", false);
    sim.put(job("tick")).unwrap();

    let stale = sim.state.missed_runs("", "tick").unwrap().replay(0, END_OF_TIME);
    assert_eq!(counts(sim.replay("tick", began + 4 * HOUR, began + 6 * HOUR + MINUTE)), (3, 0));
    assert_eq!(sim.order(stale), Err(Rejection::Stale));
    assert_eq!(sim.missed("tick").iter().map(|(.., count)| *count).collect::<Vec<_>>(), [3, 3, 4]);
    sim.outage(SECOND);
    sim.run(MINUTE);
    assert_eq!(counts(sim.replay("tick", 0, END_OF_TIME)), (7, 3));
    sim.run(MINUTE);
    assert_eq!(counts(sim.replay("tick", 0, END_OF_TIME)), (0, 10));
    assert_eq!(sim.started("tick"), [4, 5, 6, 1, 2, 3, 7, 8, 9, 10].map(|hour| began + hour * HOUR));
}

#[test]
fn an_expired_instance_is_replayed_once() {
    let mut sim = Sim::empty();
    sim.put(api::Job { max_wait: span(MINUTE), ..cron("daily", "@daily") }).unwrap();
    sim.run(DAY + HOUR);
    sim.connect("a");
    assert_eq!(
        (counts(sim.replay("daily", 0, END_OF_TIME)), counts(sim.replay("daily", 0, END_OF_TIME))),
        ((1, 0), (0, 0))
    );
    sim.run(SECOND);
    assert_eq!(
        (sim.endings("daily"), sim.started("daily")),
        (vec![Is::Expired, Is::Succeeded], vec![at("2027-01-02")])
    );
}

#[test]
fn a_backfill_never_goes_ahead_of_on_time_work_nor_costs_it_a_run() {
    let mut sim = Sim::empty().takes(7 * SECOND);
    sim.connect_with_slots("a", 1);
    sim.put(api::Job { overlap: Overlap::Skip.into(), priority: 9, ..every("own", MINUTE) }).unwrap();
    sim.put(every("other", MINUTE)).unwrap();
    let began = sim.now;
    assert_eq!(counts(sim.backfill("own", began - 100 * MINUTE, began - 1, Default::default())), (100, 0));
    assert_eq!(counts(sim.backfill("own", began - 110 * MINUTE, began - 1, Default::default())), (10, 100));
    sim.run(HOUR + 30 * SECOND);
    assert_eq!(sim.endings("own"), vec![Is::Succeeded; 170]);
    let on_time = sim
        .starts
        .iter()
        .map(|start| start.time - quoron_common::time::from_timestamp(start.assignment.scheduled_time));
    assert_eq!(on_time.filter(|late| *late <= 14 * SECOND).count(), 120, "each waits only for what already runs");
}

#[test]
fn a_backfill_runs_as_many_at_once_as_it_is_told_and_can_be_cancelled() {
    let mut sim = Sim::with([cron("daily", "@daily")]).takes(MINUTE);
    let options = api::BackfillJobRequest { parallel: 4, ..Default::default() };
    assert_eq!(counts(sim.backfill("daily", at("2026-12-01"), at("2027-12-31"), options)), (32, 0));
    sim.run(90 * SECOND);
    assert_eq!(sim.started("daily"), series(at("2026-12-01"), DAY, 8));
    sim.send(Action::CancelBackfill(named("daily").unwrap())).unwrap();
    sim.run(HOUR);
    assert_eq!(sim.starts.len(), 8);
}

#[test]
fn ordered_runs_that_cannot_start_within_max_wait_of_the_request_expire() {
    let mut sim = Sim::with([api::Job { max_wait: span(HOUR), ..cron("daily", "@daily") }]).takes(25 * MINUTE);
    sim.backfill("daily", at("2026-12-01"), at("2026-12-05"), Default::default()).unwrap();
    sim.run(2 * HOUR);
    assert_eq!(sim.endings("daily"), [Is::Succeeded, Is::Succeeded, Is::Expired, Is::Expired, Is::Succeeded]);
}

#[test]
fn a_backfill_that_finds_no_slot_does_not_hold_up_its_own_job() {
    for shards in [1, 2] {
        let mut sim = Sim::empty().takes(SECOND);
        sim.connect_with_slots("a", 1);
        sim.put(api::Job { priority: 9, shards: Some(shards), ..every("own", MINUTE) }).unwrap();
        sim.put(api::Job { overlap: Overlap::Allow.into(), ..job("flood") }).unwrap();
        let began = sim.now;
        if shards == 1 {
            sim.trigger("flood");
        }
        // With two shards, one starts and the other waits.
        sim.backfill("own", began - MINUTE, began - 1, Default::default()).unwrap();
        (0..400).for_each(|_| drop(sim.trigger("flood")));
        sim.run(5 * MINUTE + 30 * SECOND);
        assert!(sim.started("own").contains(&(began + 5 * MINUTE)), "{shards} shards");
        sim.run(HOUR);
        assert!(sim.started("own").contains(&(began - MINUTE)));
    }
}

#[test]
fn a_replay_survives_the_cancelling_of_a_backfill_of_the_same_times() {
    let mut sim = Sim::with([every("tick", HOUR)]).takes(MINUTE);
    let began = sim.now;
    sim.pause("tick", true);
    sim.run(3 * HOUR + MINUTE);
    sim.pause("tick", false);
    sim.backfill("tick", began - 2 * HOUR, sim.now, Default::default()).unwrap();
    assert_eq!(counts(sim.replay("tick", 0, sim.now)), (3, 0));
    sim.send(Action::CancelBackfill(named("tick").unwrap())).unwrap();
    sim.run(30 * MINUTE);
    assert_eq!(sim.started("tick")[1..], series(began + HOUR, HOUR, 3));
}

#[test]
fn a_jitter_of_many_periods_keeps_few_instances_live() {
    let jittered = api::Job { jitter: span(30 * DAY), overlap: Overlap::Skip.into(), ..every("tick", SECOND) };
    let mut sim = Sim::with([jittered]);
    sim.run(HOUR);
    assert_eq!((sim.starts.len(), sim.live().len()), (0, 1000));
}
