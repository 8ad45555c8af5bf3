//! The five overlap rules.

use quoron_common::time::from_timestamp;
use quoron_proto::api::{self, job::Overlap};

use crate::sim::*;

fn with_overlap(overlap: Overlap, job: api::Job) -> api::Job {
    api::Job { overlap: overlap.into(), ..job }
}

fn update(key: &str, value: u32) -> api::Trigger {
    api::Trigger { key: key.into(), params: [("value".into(), value.to_string())].into(), ..Default::default() }
}

#[test]
fn each_rule_treats_scheduled_and_manual_instances_alike() {
    use Is::{Cancelled, Skipped, Succeeded};
    // Three instances a second apart, of a job that takes ten.
    for (overlap, starts, endings) in [
        (Overlap::Queue, &[1, 11, 21][..], [Succeeded; 3]),
        (Overlap::Coalesce, &[1, 11], [Skipped, Succeeded, Succeeded]),
        (Overlap::Skip, &[1], [Skipped, Skipped, Succeeded]),
        (Overlap::Replace, &[1, 2, 3], [Cancelled, Cancelled, Succeeded]),
        (Overlap::Allow, &[1, 2, 3], [Succeeded; 3]),
    ] {
        let began = Sim::empty().now;
        let scheduled =
            api::Job { end: quoron_common::time::to_timestamp(began + 3 * SECOND), ..every("scheduled", SECOND) };
        let mut sim =
            Sim::with([with_overlap(overlap, scheduled), with_overlap(overlap, job("manual"))]).takes(10 * SECOND);
        for _ in 0..3 {
            sim.run(SECOND);
            sim.outage(0);
            sim.trigger("manual");
        }
        sim.run(MINUTE);
        for name in ["scheduled", "manual"] {
            assert_eq!(
                sim.start_times(name),
                starts.iter().map(|second| began + second * SECOND).collect::<Vec<_>>(),
                "{overlap:?} {name}"
            );
            assert_eq!(sim.endings(name), endings, "{overlap:?} {name}");
        }
    }
}

#[test]
fn a_retry_meets_the_overlap_rule_too() {
    let mut sim = Sim::with([with_overlap(Overlap::Skip, job("only-one"))]).takes(MINUTE);
    sim.trigger("only-one");
    let skipped = sim.trigger("only-one");
    let retry = sim.retry(&skipped);
    assert_eq!(
        (retry.state(), &*retry.reason),
        (Is::Skipped, "an earlier instance was still live, and overlap is skip")
    );
}

#[test]
fn skip_keeps_a_job_to_one_at_a_time_across_executors_and_manual_runs() {
    let mut sim = Sim::with([with_overlap(
        Overlap::Skip,
        api::Job { route: api::job::Route::RoundRobin.into(), ..every("slow", 10 * SECOND) },
    )])
    .takes(30 * SECOND);
    sim.connect("b");
    for _ in 0..40 {
        sim.run(7 * SECOND);
        sim.trigger("slow");
    }
    let starts = sim.start_times("slow");
    assert!(starts.len() > 6 && starts.windows(2).all(|pair| pair[1] - pair[0] >= 30 * SECOND), "{starts:?}");
    assert!(
        sim.starts.iter().any(|start| start.executor == "b") && sim.starts.iter().any(|start| start.executor == "a")
    );
}

#[test]
fn coalescing_ends_each_key_on_its_last_value_and_starves_none() {
    let mut sim = Sim::empty().takes(100);
    sim.connect_with_slots("small", 2);
    sim.put(with_overlap(Overlap::Coalesce, job("price"))).unwrap();
    for value in 0..2000 {
        sim.trigger_with("price", update(&format!("key-{}", value % 10), value)).unwrap();
        sim.run(1);
        assert!(sim.live().len() <= 12);
    }
    let runs_of = |sim: &Sim, key: u32| -> Vec<u32> {
        let starts = sim.starts.iter().filter(|start| start.assignment.key == format!("key-{key}"));
        starts.map(|start| start.assignment.params["value"].parse().unwrap()).collect()
    };
    assert!((0..10).all(|key| runs_of(&sim, key).len() >= 3), "every key runs during the flood");
    sim.run(MINUTE);
    assert!((0..10).all(|key| runs_of(&sim, key).last() == Some(&(1990 + key))));
}

#[test]
fn a_year_of_a_daily_job_that_overruns() {
    let mut sim = Sim::with([api::Job { timeout: span(30 * HOUR), ..cron("daily", "@daily") }]);
    let began = sim.now;
    // Two days in three it would run for ever.
    sim.behaviour = Box::new(|run| {
        (if from_timestamp(run.scheduled_time) / DAY % 3 == 0 { 20 * HOUR } else { 999 * DAY }, Ending::Succeeded)
    });
    for _ in 0..365 {
        sim.run(DAY);
        sim.outage(0);
        let backlog = sim.state.get_job("", "daily").unwrap().status.unwrap().backlog_time;
        assert!(sim.live().len() <= 2 && backlog.is_none_or(|oldest| sim.now - from_timestamp(Some(oldest)) <= DAY));
    }
    let ran: Vec<_> = sim.ended.iter().filter(|instance| instance.start_time.is_some()).collect();
    for pair in ran.windows(2) {
        let free = from_timestamp(pair[0].end_time).max(from_timestamp(pair[1].scheduled_time));
        assert_eq!(
            from_timestamp(pair[1].start_time),
            free,
            "it starts when the one before has ended, never beside it"
        );
    }
    for instance in ran.iter().filter(|instance| instance.state() != Is::Succeeded) {
        assert_eq!(
            (instance.state(), from_timestamp(instance.end_time) - from_timestamp(instance.start_time)),
            (Is::TimedOut, 30 * HOUR)
        );
    }
    let mut accounted: Vec<_> =
        sim.ended.iter().chain(&sim.live()).map(|instance| from_timestamp(instance.scheduled_time)).collect();
    accounted.sort_unstable();
    assert_eq!(accounted[..363], series(began + DAY, DAY, 363));
    assert!(sim.endings("daily").contains(&Is::Expired) && sim.endings("daily").contains(&Is::TimedOut));
}
