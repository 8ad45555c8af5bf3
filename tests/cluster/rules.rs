//! The scheduling rules, through the CLI and the API. The core's own tests cover their corners.

use std::collections::BTreeMap;

use quoron_common::{
    call,
    time::{self, SECOND},
};
use quoron_proto::api::{self, attempt::Outcome, instance::State};
use quoron_tests::{COMMANDS, Cluster, Recorder, eventually, until};
use tonic::Code;
use tonic_types::StatusExt;

/// Waits until a job has this many instances, and all have ended.
async fn all_ended(cluster: &Cluster, job: &str, count: usize) -> Vec<api::Instance> {
    let are_done = |all: &Vec<api::Instance>| all.len() >= count && all.iter().all(|it| it.end_time.is_some());
    eventually("the instances have ended", async || Some(cluster.instances(job).await).filter(are_done)).await
}

fn times(instance: &api::Instance) -> [i64; 3] {
    [instance.scheduled_time, instance.start_time, instance.end_time].map(time::from_timestamp)
}

fn batch(job: &str, triggers: impl IntoIterator<Item = api::Trigger>) -> api::BatchTriggerJobRequest {
    let request_id = quoron_common::credentials::unique_id();
    api::BatchTriggerJobRequest {
        name: job.into(),
        request_id,
        triggers: triggers.into_iter().collect(),
        ..Default::default()
    }
}

#[tokio::test]
async fn a_pipeline_backfilled_over_a_month_with_one_failed_day_pairs_the_right_days() {
    let mut cluster = Cluster::start(3).await;
    let _sidecar = cluster.sidecar("a", &COMMANDS).await;
    cluster.apply(include_str!("../../deploy/examples/pipeline.yaml")).await;
    std::fs::write(cluster.home().join("fail-2025-12-10"), "").unwrap();
    let backfill = |job: &str| format!("backfill {job} --from 2025-12-01 --to 2025-12-31 --downstream");
    assert_eq!(cluster.cli(&backfill("extract-orders")).await.ok(), "runs made: 31; passed over: 0\n");
    cluster.cli(&backfill("extract-users --parallel 4")).await.ok();
    let leader = cluster.leader().await;
    cluster.nodes[leader].kill().await;

    let reports = all_ended(&cluster, "report", 31).await;
    let failed = cluster.cli("instance list --state failed -o json").await.json()["instances"][0]["id"]
        .as_str()
        .unwrap()
        .to_owned();
    assert_eq!(
        (reports[9].state(), &reports[9].reason),
        (State::Skipped, &format!("its parent {failed} ended as FAILED"))
    );
    assert!(cluster.cli(&format!("instance show {failed}")).await.ok().contains("failed on a: exit code 1"));
    std::fs::remove_file(cluster.home().join("fail-2025-12-10")).unwrap();
    assert!(cluster.cli(&format!("instance retry {failed}")).await.ok().contains("shards to run: 1; passed over: 0"));

    let mut printed = Vec::new();
    for report in all_ended(&cluster, "report", 32).await.iter().filter(|report| report.state() == State::Succeeded) {
        printed.push(
            String::from_utf8(cluster.instance(&report.id).await.shards[0].attempts[0].output_tail.clone()).unwrap(),
        );
    }
    assert_eq!(
        printed,
        (1..=31)
            .map(|day| format!("joining orders-2025-12-{day:02}.csv with users-2025-12-{day:02}.csv\n"))
            .collect::<Vec<_>>()
    );
    assert_eq!(cluster.cli(&backfill("extract-users")).await.ok(), "runs made: 0; passed over: 31\n");
    assert_eq!(cluster.cli(&backfill("extract-users --rerun")).await.ok(), "runs made: 31; passed over: 0\n");
    cluster.cli(&backfill("report")).await.fails_with("backfill those");
}

#[tokio::test]
async fn an_overrunning_job_is_stopped_and_the_next_starts_after_it_through_a_failover() {
    let mut cluster = Cluster::start(3).await;
    let _sidecar = cluster.sidecar("a", &COMMANDS).await;
    // It ignores SIGTERM, and notes it if it ever finds another of itself.
    let command = "trap '' TERM; flock -n lock sleep 600 || touch overlapped";
    cluster
        .apply(&format!("{{name: overruns, every: 1s, timeout: 1s, kill_grace: 250ms, command: \"{command}\"}}"))
        .await;
    let timed_out = async || {
        cluster.instances("overruns").await.into_iter().filter(|it| it.state() == State::TimedOut).collect::<Vec<_>>()
    };
    until("one has timed out", async || !timed_out().await.is_empty()).await;
    let leader = cluster.leader().await;
    cluster.nodes[leader].kill().await;

    let instances = eventually("four have", async || {
        Some(cluster.instances("overruns").await).filter(|all| all.len() > 4 && all[3].end_time.is_some())
    })
    .await;
    for pair in instances[..4].windows(2) {
        let ([due, start, end], [next_due, next_start, _]) = (times(&pair[0]), times(&pair[1]));
        assert!(
            pair[0].state() == State::TimedOut
                && end - start >= SECOND
                && next_start >= end
                && next_due == due + SECOND,
            "{pair:?}"
        );
    }
    assert!(!cluster.home().join("overlapped").exists());
    cluster.cli("job delete overruns").await.ok();
    all_ended(&cluster, "overruns", 4).await;
}

#[tokio::test]
async fn retries_deadlines_and_overlap_rules_work_on_real_commands() {
    let cluster = Cluster::start(1).await;
    let _sidecars = [cluster.sidecar("a", &COMMANDS).await, cluster.sidecar("b", &COMMANDS).await];
    cluster
        .apply(
            "- {name: flaky, command: '[ $QUORON_ATTEMPT = 3 ]', retry: {attempts: 3, backoff: 100ms}}
- {name: hopeless, command: 'false', retry: {attempts: 100, backoff: 1h}, deadline: 1s}
- {name: skips, command: sleep 600, overlap: skip}
- {name: replaces, command: 'sleep $QUORON_PARAM_SECONDS', overlap: replace}
- {name: expires, handler: nobody, max_wait: 1s}",
        )
        .await;
    let flaky = cluster.ended(&cluster.trigger("flaky").await).await;
    let attempts = &flaky.shards[0].attempts;
    assert_eq!(
        attempts.iter().map(api::Attempt::outcome).collect::<Vec<_>>(),
        [Outcome::Failed, Outcome::Failed, Outcome::Succeeded]
    );
    assert_ne!(attempts[0].executor, attempts[1].executor);
    cluster.cli("run hopeless --wait").await.fails_with("TIMED_OUT: it ran past its deadline");
    cluster.cli("run expires --wait").await.fails_with("EXPIRED: it could not start within max_wait");
    assert!(cluster.cli("job show expires").await.ok().contains("it could not start within max_wait"));

    let running = [cluster.trigger("skips").await, cluster.cli("run skips --key other").await.ok().trim().to_owned()];
    cluster.cli("run skips --wait").await.fails_with("SKIPPED: an earlier instance was still live");
    for id in running {
        assert!(cluster.cli(&format!("instance cancel {id}")).await.ok().contains("RUNNING: stopping"));
        cluster.ended(&id).await;
    }
    let replaced = cluster.cli("run replaces -p seconds=600").await.ok();
    cluster.cli("run replaces -p seconds=0 --wait").await.ok();
    assert_eq!(cluster.instance(replaced.trim()).await.state(), State::Cancelled);
}

#[tokio::test]
async fn priority_and_limits_order_and_hold_work() {
    let cluster = Cluster::start(1).await;
    cluster
        .apply(
            "- {kind: Group, name: default, max_running: 1}
- {name: low, handler: record}
- {name: high, handler: record, priority: 1}
- {name: paced, handler: record, overlap: allow, rate: 10, group: free}
- {name: narrow, handler: record, overlap: allow, max_parallel: 1, group: free}",
        )
        .await;
    for job in ["low", "high", "paced", "narrow"] {
        call!(
            cluster.client,
            jobs.batch_trigger_job,
            batch(job, vec![api::Trigger::default(); if job.len() > 4 { 5 } else { 1 }])
        )
        .await
        .unwrap();
    }
    let _recorders =
        [Recorder::start(cluster.executor()).await, Recorder::start(cluster.executor().group("free")).await];
    let (low, high) = (all_ended(&cluster, "low", 1).await, all_ended(&cluster, "high", 1).await);
    assert!(times(&low[0])[1] >= times(&high[0])[2]);
    assert!(
        all_ended(&cluster, "paced", 5).await.windows(2).all(|pair| times(&pair[1])[1] - times(&pair[0])[1] >= 100)
    );
    assert!(all_ended(&cluster, "narrow", 5).await.windows(2).all(|pair| times(&pair[1])[1] >= times(&pair[0])[2]));
}

#[tokio::test]
async fn delay_bounds_exclusions_and_jitter_shape_a_schedule() {
    let cluster = Cluster::start(1).await;
    let recorder = Recorder::start(cluster.executor()).await;
    let start = (time::now() / (2 * SECOND) + 3) * 2 * SECOND;
    let bounds = format!("start: '{}', end: '{}'", time::format_utc(start), time::format_utc(start + 3 * SECOND));
    cluster.apply(&format!("- {{name: shaped, every: 1s, {bounds}, exclude: ['*/2 * * * * *'], jitter: 900ms, handler: record}}\n- {{name: poll, delay: 200ms, handler: record}}")).await;
    let shaped = all_ended(&cluster, "shaped", 2).await;
    assert_eq!(shaped.iter().map(|it| times(it)[0]).collect::<Vec<_>>(), [start + SECOND, start + 3 * SECOND]);
    let offset = (quoron_core::history_key("default", "shaped") % 900) as i64;
    assert!(
        offset > 100 && recorder.runs("shaped").iter().all(|run| run.started - run.scheduled >= offset),
        "{offset}"
    );
    let polls = cluster.instances("poll").await;
    assert!(polls.len() > 2 && polls.windows(2).all(|pair| times(&pair[1])[0] == times(&pair[0])[2] + 200));
}

#[tokio::test]
async fn the_missed_rules_apply_after_an_outage_and_replay_runs_what_they_passed_over() {
    let mut cluster = Cluster::start(3).await;
    let recorder = Recorder::start(cluster.executor()).await;
    cluster.apply("[{name: skip, every: 500ms, missed: skip, handler: record}, {name: latest, every: 500ms, missed: latest, handler: record}]").await;
    recorder.catch_up("latest").await;
    cluster.kill_all().await;
    tokio::time::sleep(std::time::Duration::from_secs(7)).await;
    cluster.restart_all();

    let mut counts = Vec::new();
    for job in ["skip", "latest"] {
        recorder.catch_up(job).await;
        let spans = cluster.cli(&format!("missed {job} -o json")).await.json();
        let count: usize = spans["spans"]
            .as_array()
            .unwrap()
            .iter()
            .map(|span| span["count"].as_str().unwrap().parse::<usize>().unwrap())
            .sum();
        assert_eq!(cluster.cli(&format!("replay {job}")).await.ok(), format!("runs made: {count}; passed over: 0\n"));
        assert_eq!(cluster.cli(&format!("replay {job}")).await.ok(), format!("runs made: 0; passed over: {count}\n"));
        let is_whole = async || {
            let mut due: Vec<_> = recorder.runs(job).iter().map(|run| run.scheduled).collect();
            due.sort_unstable();
            due.windows(2).all(|pair| pair[1] - pair[0] == 500)
        };
        until("every due time has run once", is_whole).await;
        counts.push(count);
    }
    assert!(counts[1] > 0 && counts[0] > counts[1], "{counts:?}");
}

#[tokio::test]
async fn a_paused_namespace_or_cluster_starts_nothing_unless_forced() {
    let cluster = Cluster::start(3).await;
    let recorder = Recorder::start(cluster.executor()).await;
    cluster.apply("{name: manual, handler: record}").await;
    for scope in ["namespace", "cluster"] {
        cluster.cli(&format!("{scope} pause")).await.ok();
        let held = cluster.trigger("manual").await;
        cluster.cli("run manual --force --key urgent --wait").await.ok();
        assert_eq!(cluster.instance(&held).await.reason, format!("waiting for the {scope} to be resumed"));
        cluster.cli(&format!("{scope} resume")).await.ok();
        cluster.ended(&held).await;
    }
    assert_eq!(recorder.runs("manual").len(), 4);
}

#[tokio::test]
async fn a_flood_coalesces_to_each_keys_last_value_or_is_refused_at_the_quota() {
    let cluster = Cluster::start(3).await;
    cluster.apply("[{name: coalesced, handler: record, overlap: coalesce}, {name: queued, handler: record}]").await;
    cluster.cli("namespace quota --instances 300").await.ok();
    let updates = |from: u32| {
        (from..from + 100).map(|value| api::Trigger {
            key: (value % 10).to_string(),
            params: [("value".into(), value.to_string())].into(),
            ..Default::default()
        })
    };
    let mut accepted = Vec::new();
    let refusal = loop {
        match call!(cluster.client, jobs.batch_trigger_job, batch("queued", updates(accepted.len() as u32))).await {
            Ok(reply) => accepted.extend(reply.instance_ids),
            Err(status) => break status,
        }
    };
    assert_eq!((accepted.len(), refusal.code()), (300, Code::ResourceExhausted));
    assert!(refusal.get_details_retry_info().is_some_and(|info| info.retry_delay.is_some()));

    let recorder = Recorder::start(cluster.executor().slots(4)).await;
    assert_eq!(
        all_ended(&cluster, "queued", 300)
            .await
            .into_iter()
            .filter(|it| it.state() == State::Succeeded)
            .map(|it| it.id)
            .collect::<Vec<_>>(),
        accepted
    );
    for from in (0..2000).step_by(100) {
        call!(cluster.client, jobs.batch_trigger_job, batch("coalesced", updates(from))).await.unwrap();
    }
    until("none is live", async || cluster.cli("namespace show").await.ok().contains("Instances:  0 of 300")).await;
    let runs = recorder.runs("coalesced");
    let last: BTreeMap<_, _> =
        runs.iter().map(|run| (run.assignment.key.clone(), run.assignment.params["value"].clone())).collect();
    assert_eq!(last, (0..10).map(|key| (key.to_string(), (1990 + key).to_string())).collect());
    assert!(runs.len() < 500);
}

#[tokio::test]
async fn delayed_triggers_survive_a_restart_and_none_starts_early() {
    let mut cluster = Cluster::start_with(3, &["--snapshot-after-bytes", "1000"]).await;
    let recorder = Recorder::start(cluster.executor()).await;
    cluster.apply("{name: mail, handler: record, overlap: allow}").await;
    let delayed =
        (0..200).map(|step| api::Trigger { delay: time::to_duration(2 * SECOND + 10 * step), ..Default::default() });
    call!(cluster.client, jobs.batch_trigger_job, batch("mail", delayed)).await.unwrap();
    let far = cluster.cli("run mail --at 2099-01-01").await;
    assert_eq!(far.stderr, "waiting for its time, 2099-01-01T00:00:00Z\n");
    cluster.cli("run mail --delay 3s").await.ok();
    cluster.kill_all().await;
    cluster.restart_all();
    assert!(cluster.cli(&format!("instance cancel {}", far.stdout.trim())).await.ok().contains("CANCELLED"));
    all_ended(&cluster, "mail", 202).await;
    let runs = recorder.runs("mail");
    assert!(runs.len() == 201 && runs.iter().all(|run| run.started >= run.scheduled));
}

#[tokio::test]
async fn with_on_lost_fail_a_lost_attempt_is_not_tried_again() {
    let cluster = Cluster::start(1).await;
    let mut sidecar = cluster.sidecar("a", &COMMANDS).await;
    cluster.apply("{name: pay, command: 'touch began; sleep 600', on_lost: fail, retry: {attempts: 3}}").await;
    let id = cluster.trigger("pay").await;
    until("it runs", async || cluster.home().join("began").exists()).await;
    sidecar.kill().await;
    let _sidecar = cluster.sidecar("a", &COMMANDS).await;
    let instance = cluster.ended(&id).await;
    assert_eq!((instance.state(), instance.shards[0].attempts.len()), (State::Failed, 1));
}

#[tokio::test]
async fn a_cancelled_backfill_drops_the_runs_that_it_has_not_made() {
    let cluster = Cluster::start(1).await;
    cluster.apply("{name: daily, cron: '@daily', end: 2026-01-01, handler: record}").await;
    cluster.cli("backfill daily --from 2025-12-01 --to 2025-12-10").await.ok();
    assert_eq!(cluster.cli("backfill daily --cancel").await.ok(), "runs dropped: 9\n");
    let _recorder = Recorder::start(cluster.executor()).await;
    assert_eq!(all_ended(&cluster, "daily", 1).await.len(), 1);
}
