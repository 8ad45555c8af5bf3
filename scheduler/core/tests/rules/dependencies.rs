//! Jobs that run after others.

use quoron_common::time::{format_utc, from_timestamp};
use quoron_proto::api::{
    self,
    job::{Join, On},
};

use crate::sim::*;

fn after(name: &str, parents: &[&str]) -> api::Job {
    api::Job { after: parents.iter().map(ToString::to_string).collect(), ..job(name) }
}

fn pipeline() -> [api::Job; 3] {
    [cron("orders", "@daily"), cron("users", "@daily"), after("report", &["orders", "users"])]
}

fn failing(job: &'static str, day: &'static str) -> Behaviour {
    Box::new(move |run| {
        let is_retry = !run.idempotency_key.contains(&format!("/{}/", run.instance));
        let fails = run.job == job && from_timestamp(run.scheduled_time) == at(day) && !is_retry;
        (if run.job == "users" { 3 * MINUTE } else { MINUTE }, if fails { Ending::Failed } else { Ending::Succeeded })
    })
}

/// The days for which the report ran, each checked to have had both extracts of that very day.
fn reported_days(sim: &Sim) -> Vec<i64> {
    let reports = sim.starts.iter().map(|start| &start.assignment).filter(|run| run.job == "report");
    let mut days: Vec<_> = reports
        .map(|run| {
            let day = format_utc(from_timestamp(run.scheduled_time))[..10].replace('-', "");
            assert!(
                run.params["orders_from"].starts_with(&format!("orders.{day}"))
                    && run.params["users_from"].starts_with(&format!("users.{day}"))
            );
            assert!(!run.params.contains_key("from"), "the parents disagree on it");
            from_timestamp(run.scheduled_time)
        })
        .collect();
    days.sort_unstable();
    days
}

#[test]
fn a_month_of_backfill_with_one_failed_day_pairs_the_right_days() {
    let mut sim = Sim::with(pipeline());
    sim.behaviour = failing("users", "2026-12-10");
    for (job, parallel) in [("orders", 1), ("users", 5)] {
        let options = api::BackfillJobRequest { downstream: true, parallel, ..Default::default() };
        sim.backfill(job, at("2026-12-01"), at("2026-12-31"), options).unwrap();
        sim.run(10 * MINUTE);
        sim.outage(SECOND);
    }
    sim.run(2 * HOUR);
    let month = series(at("2026-12-01"), DAY, 31);
    assert_eq!(reported_days(&sim), month.iter().copied().filter(|day| *day != at("2026-12-10")).collect::<Vec<_>>());
    let [failed, skipped] = &sim.ended.iter().filter(|it| it.state() != Is::Succeeded).cloned().collect::<Vec<_>>()[..]
    else {
        panic!()
    };
    assert_eq!((skipped.state(), &skipped.reason), (Is::Skipped, &format!("its parent {} ended as FAILED", failed.id)));

    sim.retry(&failed.id);
    sim.run(HOUR);
    assert_eq!(reported_days(&sim), month);
}

#[test]
fn a_backfill_fires_children_only_when_asked_and_a_rerun_finds_the_other_parents_result() {
    let mut sim = Sim::with(pipeline());
    sim.backfill("orders", at("2026-12-01"), at("2026-12-02"), Default::default()).unwrap();
    sim.backfill("users", at("2026-12-01"), at("2026-12-02"), Default::default()).unwrap();
    sim.run(HOUR);
    assert_eq!(sim.endings("report"), []);
    sim.backfill(
        "users",
        at("2026-12-02"),
        at("2026-12-02"),
        api::BackfillJobRequest { downstream: true, ..Default::default() },
    )
    .unwrap();
    sim.run(HOUR);
    assert_eq!(reported_days(&sim), [at("2026-12-02")]);
}

#[test]
fn on_decides_which_endings_fire_a_child_and_a_skip_passes_down() {
    let conditional = |name, on: On| api::Job { on: on.into(), ..after(name, &["parent"]) };
    let jobs = [
        job("parent"),
        after("next", &["parent"]),
        after("last", &["next"]),
        conditional("alarm", On::Failure),
        conditional("tidy", On::Always),
    ];
    let mut sim = Sim::with(jobs);
    let first = sim.trigger("parent");
    sim.run(SECOND);
    sim.behaviour = Box::new(|run| (0, if run.job == "parent" { Ending::Failed } else { Ending::Succeeded }));
    sim.trigger("parent");
    sim.run(SECOND);
    let (ran, skipped) = (Is::Succeeded, Is::Skipped);
    assert_eq!(
        ["next", "last", "alarm", "tidy"].map(|job| sim.endings(job)),
        [[ran, skipped], [ran, skipped], [skipped, ran], [ran, ran]]
    );
    assert_eq!(
        sim.starts.iter().find(|start| start.assignment.job == "next").unwrap().assignment.params["from"],
        first
    );
}

#[test]
fn join_latest_fires_once_each_parent_has_succeeded_since_it_last_did() {
    let report = api::Job { join: Join::Latest.into(), ..after("report", &["hourly", "daily"]) };
    let mut sim = Sim::with([cron("hourly", "30 * * * *"), cron("daily", "@daily"), report]);
    sim.run(2 * DAY + HOUR);
    assert_eq!(sim.started("report"), [at("2027-01-02"), at("2027-01-03")]);
    assert_eq!(
        sim.starts.iter().rfind(|start| start.assignment.job == "report").unwrap().assignment.params["hourly_from"],
        "hourly.20270102T233000Z"
    );
}

#[test]
fn a_parent_that_never_runs_leaves_a_skipped_child_until_it_is_replayed() {
    let mut sim = Sim::with(pipeline());
    sim.pause("users", true);
    sim.run(DAY + HOUR);
    sim.pause("users", false);
    sim.run(DAY);
    assert!(
        sim.ended.iter().any(|it| it.job == "report" && it.reason == "its parent \"users\" did not run for this time")
    );
    sim.replay("users", 0, sim.now).unwrap();
    sim.run(HOUR);
    assert_eq!(reported_days(&sim), [at("2027-01-02"), at("2027-01-03")]);
}

#[test]
fn cycles_unknown_parents_mixed_schedules_and_deleting_a_parent_are_refused() {
    let mut sim = Sim::with(pipeline());
    let mut refusal = |job| sim.put(job).unwrap_err().to_string();
    assert_eq!(refusal(after("orders", &["report"])), "after: the jobs form a cycle: orders after report after orders");
    assert_eq!(refusal(after("self", &["self"])), "after: the jobs form a cycle: self after self");
    assert_eq!(refusal(after("lost", &["nobody"])), "after: \"lost\" runs after \"nobody\", and there is no such job");
    assert!(
        refusal(cron("users", "@hourly")).ends_with("do not share a schedule, so \"report\" must say `join: latest`")
    );
    assert_eq!(
        sim.delete("users").unwrap_err().to_string(),
        "\"report\" runs after \"users\"; change or delete it first"
    );
    sim.delete("report").unwrap();
    sim.delete("users").unwrap();
}

#[test]
fn a_parent_with_eight_shards_fires_its_child_once() {
    let mut sim = Sim::with([api::Job { shards: Some(8), ..job("parent") }, after("child", &["parent"])]);
    sim.behaviour = Box::new(|run| (i64::from(run.shard_index) * SECOND, Ending::Succeeded));
    let began = sim.now;
    sim.trigger("parent");
    sim.run(MINUTE);
    assert_eq!((sim.started("parent").len(), sim.start_times("child")), (8, vec![began + 7 * SECOND]));
}

#[test]
fn a_skip_passes_down_a_ladder_without_multiplying() {
    let mut sim = Sim::with([job("a0"), job("b0")]);
    for layer in 1..12 {
        let parents = ["a", "b"].map(|side| format!("{side}{}", layer - 1));
        for side in ["a", "b"] {
            let child = after(&format!("{side}{layer}"), &[&parents[0], &parents[1]]);
            sim.put(api::Job { join: Join::Latest.into(), ..child }).unwrap();
        }
    }
    sim.broken.insert("a");
    for round in 1..=2 {
        sim.trigger("a0");
        sim.run(HOUR);
        assert_eq!(sim.endings("a11"), vec![Is::Skipped; 2 * round], "one for each parent");
    }
}

#[test]
fn results_that_wait_for_a_paused_parent_are_bounded() {
    let mut sim = Sim::with([every("orders", SECOND), every("users", SECOND), after("report", &["orders", "users"])]);
    sim.outputs.insert("large".into(), "x".repeat(16_000));
    sim.pause("users", true);
    sim.run(4000 * SECOND);
    assert_eq!(sim.endings("report"), []);
    sim.run(1000 * SECOND);
    let last = sim.ended.iter().rfind(|it| it.job == "report").unwrap();
    assert_eq!(last.reason, "64 MiB of its parents' results already wait for another parent");

    sim.pause("users", false);
    sim.replay("users", 0, sim.now).unwrap();
    sim.run(0);
    assert!(sim.started("report").len() > 4000);
}
