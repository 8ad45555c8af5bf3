//! Shards, broadcasts, checkpoints, progress, and the desired number of executors.

use quoron_common::time::from_timestamp;
use quoron_proto::api;

use crate::sim::*;

fn range(start: i64, end: i64) -> Option<api::Range> {
    Some(api::Range { start, end })
}

fn sharded(shards: u32, end: i64) -> api::Job {
    api::Job { shards: Some(shards), range: range(0, end), ..job("push") }
}

fn three_executors(job: api::Job) -> Sim {
    let mut sim = Sim::with([job]).takes(MINUTE);
    ["b", "c"].into_iter().for_each(|id| sim.connect(id));
    sim
}

/// Of each attempt: its executor, shard, and range.
fn parts(sim: &Sim) -> Vec<(&str, u32, Option<api::Range>)> {
    sim.starts.iter().map(|start| (&*start.executor, start.assignment.shard_index, start.assignment.range)).collect()
}

#[test]
fn a_range_is_cut_evenly_and_comes_from_the_trigger_a_parent_or_the_job() {
    let mut sim = Sim::with([sharded(3, 10)]);
    sim.trigger("push");
    sim.trigger_with("push", api::Trigger { range: range(-3, 0), ..Default::default() }).unwrap();
    sim.put(job("count")).unwrap();
    sim.put(api::Job { after: vec!["count".into()], ..sharded(2, 10) }).unwrap();
    for given in ["100..200", "everybody"] {
        sim.run(0);
        sim.trigger_with(
            "count",
            api::Trigger { params: [("range".into(), given.into())].into(), ..Default::default() },
        )
        .unwrap();
    }
    sim.run(0);
    let ranges: Vec<_> =
        sim.starts.iter().filter_map(|start| start.assignment.range).map(|range| range.start..range.end).collect();
    assert_eq!(ranges, [0..3, 3..6, 6..10, -3..-2, -2..-1, -1..0, 100..150, 150..200]);
    assert!(sim.ended.last().unwrap().reason.starts_with("its parent's output `range` cannot be used"));
}

#[test]
fn only_a_lost_shard_moves_from_its_checkpoint_and_a_newcomer_takes_waiting_ones() {
    let mut sim = Sim::empty().takes(MINUTE);
    ["a", "b"].into_iter().for_each(|id| sim.connect_with_slots(id, 1));
    sim.put(sharded(4, 400)).unwrap();
    let id = sim.trigger("push");
    let (token, checkpoint) = (sim.starts[0].assignment.token, "42".to_owned());
    sim.report_progress("a", api::AttemptProgress { token, checkpoint, done: 42, total: 100 });
    sim.outage(SECOND);
    sim.end_lease("a");
    sim.connect_with_slots("c", 2);
    assert_eq!(
        parts(&sim),
        [("a", 0, range(0, 100)), ("b", 1, range(100, 200)), ("c", 0, range(0, 100)), ("c", 2, range(200, 300))]
    );
    assert_eq!(sim.starts[2].assignment.checkpoint, "42");

    // It comes back, and goes on reporting on the shard that has moved.
    assert_eq!(sim.reconnect("a"), [token]);
    sim.report_progress("a", api::AttemptProgress { token, checkpoint: "99".into(), ..Default::default() });
    assert_eq!(sim.instance(&id).shards[0].checkpoint, "42");
    sim.run(HOUR);
    assert_eq!(sim.instance(&id).state(), Is::Succeeded);
}

#[test]
fn the_others_go_on_past_a_failed_shard_and_a_retry_runs_that_one_alone() {
    let mut sim = Sim::with([sharded(4, 400)]);
    sim.behaviour = Box::new(|run| {
        if run.shard_index == 1 && run.checkpoint.is_empty() {
            (SECOND, Ending::Failed)
        } else {
            (MINUTE, Ending::Succeeded)
        }
    });
    let id = sim.trigger("push");
    sim.report_progress(
        "a",
        api::AttemptProgress { token: sim.starts[1].assignment.token, checkpoint: "150".into(), ..Default::default() },
    );
    sim.run(HOUR);
    assert_eq!(sim.instance(&id).reason, "1 of 4 shards did not succeed; shard 1: failed on a: no cause was given");

    sim.put(sharded(9, 9000)).unwrap();
    let retry = sim.retry(&id).id;
    sim.run(HOUR);
    let (first, again) = (&sim.starts[1].assignment, &sim.starts[4].assignment);
    assert_eq!(
        (again.range, again.shard_total, &*again.checkpoint, &again.idempotency_key),
        (first.range, 4, "150", &first.idempotency_key)
    );
    assert_eq!((sim.instance(&retry).state(), sim.starts.len()), (Is::Succeeded, 5));
}

#[test]
fn a_broadcast_waits_for_an_executor_and_then_runs_once_on_each_there_is() {
    let mut sim = Sim::empty().takes(MINUTE);
    sim.put(api::Job { broadcast: true, ..job("clear-cache") }).unwrap();
    sim.put(job("other")).unwrap();
    sim.trigger("clear-cache");
    sim.run(MINUTE);
    sim.connect_with_slots("b", 1);
    sim.connect_with_slots("a", 5);
    sim.trigger("clear-cache");
    sim.run(MINUTE);
    sim.connect("late");
    sim.run(HOUR);
    assert_eq!(parts(&sim), [("b", 0, None), ("a", 0, None), ("b", 1, None)]);
}

#[test]
fn a_broadcast_with_a_range_covers_it_although_an_executor_has_just_died() {
    let mut sim = three_executors(api::Job { broadcast: true, range: range(0, 90), ..job("scan") });
    sim.cut_off("b");
    let id = sim.trigger("scan");
    sim.end_lease("b");
    sim.run(HOUR);
    let mut covered: Vec<_> =
        parts(&sim).into_iter().filter_map(|(.., range)| range).map(|range| range.start..range.end).collect();
    covered.sort_by_key(|range| range.start);
    assert_eq!((covered, sim.instance(&id).state()), (vec![0..30, 30..60, 60..90], Is::Succeeded));
}

#[test]
fn a_broadcast_without_a_range_stays_on_its_executor_or_fails() {
    let mut sim = three_executors(api::Job { broadcast: true, ..job("clear-cache") });
    let id = sim.trigger("clear-cache");
    sim.connect("a");
    sim.end_lease("b");
    sim.run(HOUR);
    assert_eq!(sim.placements(), "abca");
    assert_eq!(
        sim.instance(&id).reason,
        "1 of 3 shards did not succeed; shard 1: lost on b: the executor's lease ended"
    );
    let retry = sim.retry(&id);
    assert_eq!(retry.reason, "1 of 3 shards did not succeed; shard 1: was meant for b, which has left");
    sim.connect("b");
    sim.retry(&id);
    assert_eq!(sim.placements(), "abcab");
}

#[test]
fn a_broadcasts_retry_starts_on_time_while_another_of_its_shards_waits_for_a_slot() {
    let retry = Some(api::Retry { attempts: 2, backoff: span(SECOND), max_backoff: None });
    let mut sim = Sim::empty();
    sim.behaviour = Box::new(|run| if run.job == "hog" { (HOUR, Ending::Succeeded) } else { (0, Ending::Failed) });
    sim.connect_with_slots("busy", 1);
    sim.put(job("hog")).unwrap();
    sim.trigger("hog");
    sim.connect("free");
    sim.put(api::Job { broadcast: true, retry, ..job("everywhere") }).unwrap();
    let began = sim.now;
    sim.trigger("everywhere");
    sim.run(MINUTE);
    assert_eq!(sim.start_times("everywhere"), [began, began + SECOND]);
}

#[test]
fn an_instance_of_a_hundred_thousand_shards_takes_turns_with_other_work() {
    let mut sim = Sim::with([sharded(100_000, 10_000_000), every("tick", 100)]).takes(1);
    let id = sim.trigger("push");
    sim.run(500);
    sim.outage(0);
    let page = sim.instance(&id);
    assert_eq!((page.shards.len(), page.next_shard, page.progress.unwrap().waiting / 1000), (1000, 1000, 49));
    sim.run(SECOND);
    assert_eq!((sim.instance(&id).state(), sim.started("push").len()), (Is::Succeeded, 100_000));
    assert!(sim.start_times("tick").into_iter().zip(sim.started("tick")).all(|(start, due)| start - due <= 1));
}

#[test]
fn progress_gives_an_estimate_of_the_end() {
    let mut sim = Sim::empty().takes(MINUTE);
    sim.connect_with_slots("a", 2);
    sim.put(sharded(10, 1000)).unwrap();
    let (began, id) = (sim.now, sim.trigger("push"));
    assert_eq!(sim.instance(&id).progress.unwrap().estimated_end_time, None);
    sim.run(90 * SECOND);
    for token in sim.workers["a"].running.keys().copied().collect::<Vec<_>>() {
        sim.report_progress("a", api::AttemptProgress { token, done: 50, total: 100, ..Default::default() });
    }
    let progress = sim.instance(&id).progress.unwrap();
    assert_eq!((progress.succeeded, progress.running, progress.waiting, progress.fraction), (2, 2, 6, 0.3));
    assert_eq!(from_timestamp(progress.estimated_end_time), began + 5 * MINUTE);
}

#[test]
fn the_desired_executors_rise_before_the_due_time_and_grow_with_the_audience() {
    let daily = |ids| api::Job { cron: "@daily".into(), finish_within: span(10 * MINUTE), ..sharded(400, ids) };
    let desired = |sim: &Sim| sim.state.demand(None, sim.now)[0].desired_executors;
    let mut sim = Sim::empty();
    // An executor with two slots takes 5 ms for an id, so a million are 83 minutes' work.
    sim.behaviour = Box::new(|run| (run.range.map_or(0, |range| (range.end - range.start) * 10), Ending::Succeeded));
    sim.connect_with_slots("e0", 2);
    sim.put(daily(1_000_000)).unwrap();
    sim.run(DAY - HOUR);
    assert_eq!(desired(&sim), 0);
    sim.run(55 * MINUTE);
    assert_eq!(desired(&sim), 1, "nothing is known yet");
    sim.run(6 * MINUTE);
    assert!((10..=15).contains(&desired(&sim)), "the first run shows its own pace: {}", desired(&sim));

    sim.run(DAY - 6 * MINUTE);
    assert_eq!(desired(&sim), 10);
    sim.put(daily(1_500_000)).unwrap();
    sim.outage(0);
    assert_eq!(desired(&sim), 15);
    (1..15).for_each(|number| sim.connect_with_slots(&format!("e{number}"), 2));
    sim.run(HOUR);
    let last = sim.ended.last().unwrap();
    assert!((8 * MINUTE..10 * MINUTE).contains(&(from_timestamp(last.end_time) - from_timestamp(last.scheduled_time))));
    assert_eq!(desired(&sim), 0);
}

#[test]
fn a_broadcasts_shard_fails_when_its_executor_no_longer_offers_the_handler() {
    let retry = Some(api::Retry { attempts: 2, backoff: span(SECOND), max_backoff: None });
    let mut sim = Sim::with([api::Job { broadcast: true, retry, ..job("clear-cache") }]);
    sim.behaviour = Box::new(|_| (MINUTE, Ending::Failed));
    let id = sim.trigger("clear-cache");
    sim.workers.get_mut("a").unwrap().registration.handlers = vec!["other".into()];
    sim.reconnect("a");
    sim.run(HOUR);
    assert_eq!(sim.instance(&id).state(), Is::Failed);
}
