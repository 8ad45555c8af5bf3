//! Shards, routes, executors' health, and the SDK.

use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use quoron_executor::{Attempt, Executor};
use quoron_proto::api::{self, attempt::Outcome, instance::State};
use quoron_tests::{
    COMMANDS, Cluster, EXECUTOR_TOKEN, Process, Proxy, ROOT_TOKEN, Recorder, command, eventually, push, until,
};

#[tokio::test]
async fn a_push_reaches_every_id_through_a_killed_executor_a_killed_leader_and_two_newcomers() {
    let mut cluster = Cluster::start(3).await;
    let figures = push(&mut cluster, "--ids 300000 --shards 60 --rate 20000 --executors 3 --churn").await;
    assert_eq!([&figures["missing"], &figures["unexplained"], &figures["unrecognisable"]], [0; 3]);
    assert!((1..=4).contains(&figures["shardsMoved"].as_u64().unwrap()), "{figures}");
}

#[tokio::test]
async fn the_desired_executors_grow_with_the_audience_and_show_as_a_metric() {
    let mut cluster = Cluster::start(1).await;
    let flags = |ids| format!("--ids {ids} --shards 40 --rate 20000 --finish-within 1s --executors 2");
    assert_eq!(push(&mut cluster, &flags(40_000)).await["desired"], 1);
    // Two seconds' work at least, however slow this machine is, and then four times that.
    assert!(push(&mut cluster, &flags(160_000)).await["desired"].as_u64() >= Some(9));

    cluster.apply("{name: soon, every: 1m, finish_within: 1m, handler: h, group: g}").await;
    assert!(cluster.cli("executor list").await.ok().contains("GROUP  READY  DESIRED\ng      0      1"));
    let get = async |token: &str| {
        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        client.get(format!("http://{}/metrics", cluster.addresses[0])).bearer_auth(token).send().await.unwrap()
    };
    assert!(
        get(ROOT_TOKEN)
            .await
            .text()
            .await
            .unwrap()
            .contains("quoron_group_desired_executors{namespace=\"default\",group=\"g\"} 1.0\n")
    );
    assert_eq!([get("wrong").await.status().as_u16(), get(EXECUTOR_TOKEN).await.status().as_u16()], [401, 403]);
}

#[tokio::test]
async fn a_broadcast_with_a_range_covers_it_although_an_executor_was_just_killed() {
    let cluster = Cluster::start(3).await;
    let mut sidecars = [
        cluster.sidecar("a", &COMMANDS).await,
        cluster.sidecar("b", &COMMANDS).await,
        cluster.sidecar("c", &COMMANDS).await,
    ];
    cluster.apply("{name: scan, shards: broadcast, range: 0..3, command: 'seq $QUORON_RANGE_START $((QUORON_RANGE_END - 1)) >> seen'}").await;
    // Frozen first, so that the cluster still counts on it.
    sidecars[1].signal(rustix::process::Signal::STOP);
    let id = cluster.cli("run scan --range 10..100").await.ok();
    sidecars[1].kill().await;
    assert_eq!(cluster.ended(id.trim()).await.state(), State::Succeeded);
    let mut seen: Vec<i32> = std::fs::read_to_string(cluster.home().join("seen"))
        .unwrap()
        .lines()
        .map(|line| line.parse().unwrap())
        .collect();
    seen.sort_unstable();
    assert_eq!(seen, (10..100).collect::<Vec<_>>());
}

#[tokio::test]
async fn a_command_reports_progress_and_its_failed_shard_alone_resumes_from_its_checkpoint() {
    let cluster = Cluster::start(1).await;
    let _sidecar = cluster.sidecar("a", &COMMANDS).await;
    cluster
        .apply(
            r#"
- {name: count, command: 'echo output range=0..80 >> $QUORON_REPORT'}
- {name: last, after: work, command: 'true'}
- name: work
  after: count
  shards: 8
  command: |
    echo "$QUORON_SHARD_INDEX/$QUORON_SHARD_TOTAL $QUORON_RANGE_START..$QUORON_RANGE_END from $QUORON_CHECKPOINT"
    [ $QUORON_SHARD_INDEX = 3 ] && [ -z "$QUORON_CHECKPOINT" ] || exit 0
    printf 'checkpoint row 35\nprogress 5 10\n' >> $QUORON_REPORT
    until [ -e go ]; do sleep 0.05; done
    exit 1"#,
        )
        .await;
    cluster.trigger("count").await;
    let nearly_done =
        async || cluster.instances("work").await.pop().filter(|it| it.progress.unwrap().fraction == 7.5 / 8.0);
    let id = eventually("seven and a half shards are done", nearly_done).await.id;
    let shown = cluster.cli(&format!("instance show {id}")).await.ok();
    assert!(
        ["93.8%", "Estimated end", "7 succeeded", "5 of 10, checkpoint row 35"].iter().all(|fact| shown.contains(fact)),
        "{shown}"
    );

    std::fs::write(cluster.home().join("go"), "").unwrap();
    assert_eq!(cluster.ended(&id).await.state(), State::Failed);
    let retry = cluster.cli(&format!("instance retry {id}")).await.ok();
    assert!(retry.ends_with("shards to run: 1; passed over: 7\n"));
    assert_eq!(
        cluster.cli(&format!("instance logs -f --shard 3 {}", retry.lines().next().unwrap())).await.ok(),
        "3/8 30..40 from row 35\n"
    );
    let has_run_once = async || {
        cluster.instances("last").await.iter().map(api::Instance::state).eq([State::Skipped, State::Succeeded])
    };
    until("the child has run once", has_run_once).await;
}

#[tokio::test]
async fn every_route_and_a_selector_and_resources_place_real_runs() {
    let cluster = Cluster::start(1).await;
    let _a = cluster.sidecar("a", &["--allow-commands", "--cpu", "1"]).await;
    let _b = cluster.sidecar("b", &["--allow-commands", "--cpu", "4", "--label", "disk=ssd"]).await;
    let places = async |rule: &str| {
        let name = rule.replace(|c: char| !c.is_ascii_alphanumeric(), "");
        cluster.apply(&format!("{{name: {name}, command: 'true', {rule}}}")).await;
        let mut places = String::new();
        for _ in 0..4 {
            places += &cluster.ended(&cluster.trigger(&name).await).await.shards[0].attempts[0].executor;
        }
        places
    };
    for (route, expected) in [
        ("least-loaded", "abab"),
        ("first", "aaaa"),
        ("last", "bbbb"),
        ("round-robin", "abab"),
        ("failover", "aaaa"),
        ("busyover", "aaaa"),
        ("least-frequently-used", "abab"),
        ("least-recently-used", "abab"),
    ] {
        assert_eq!(places(&format!("route: {route}")).await, expected, "{route}");
    }
    assert_eq!(places("route: consistent-hash").await.chars().collect::<BTreeSet<_>>().len(), 1);
    assert_eq!(places("route: random").await.len(), 4);
    assert_eq!([places("selector: {disk: ssd}").await, places("resources: {cpu: 2}").await], ["bbbb"; 2]);

    assert!(cluster.cli("executor drain a").await.ok().contains("an operator has drained it"));
    assert_eq!(places("route: first").await, "bbbb");
    cluster.cli("executor drain a --undo").await.ok();
    assert_eq!(places("route: first").await, "aaaa");
}

#[tokio::test]
async fn an_executor_that_fails_everything_is_set_aside_and_retries_go_elsewhere() {
    let cluster = Cluster::start(1).await;
    let _good = Recorder::start(cluster.executor().id("good")).await;
    let is_broken = Arc::new(AtomicBool::new(true));
    let state = Arc::clone(&is_broken);
    let handler = move |_| {
        std::future::ready(if state.load(Ordering::Relaxed) { Err("the disk is gone".into()) } else { Ok(()) })
    };
    tokio::spawn(cluster.executor().id("bad").handler("record", handler).run_until(std::future::pending()));
    cluster.apply("{name: tick, every: 100ms, handler: record, retry: {attempts: 2, backoff: 1ms}}").await;
    until("it is set aside", async || cluster.cli("executor list").await.ok().contains("5 attempts in a row failed"))
        .await;
    assert_eq!(cluster.cli("instance list --state failed -o json").await.json()["instances"], serde_json::json!([]));

    is_broken.store(false, Ordering::Relaxed);
    until("it is let back", async || cluster.executors().await[0].state() == api::executor::State::Ready).await;
}

#[tokio::test]
async fn an_executor_whose_shard_has_moved_is_told_to_stop_and_not_believed() {
    let cluster = Cluster::start(1).await;
    let proxy = Proxy::to(&cluster.addresses[0]).await;
    let (was_stopped, finish) = (Arc::new(AtomicBool::new(false)), Arc::new(tokio::sync::Notify::new()));
    let (noted, finished) = (Arc::clone(&was_stopped), Arc::clone(&finish));
    let keep_reporting = move |attempt: Attempt| {
        let noted = Arc::clone(&noted);
        async move {
            while !attempt.is_stopped() {
                attempt.checkpoint("from a")?;
                tokio::time::sleep(std::time::Duration::from_millis(20)).await;
            }
            noted.store(true, Ordering::Relaxed);
            Ok(())
        }
    };
    let take_over = move |attempt: Attempt| {
        let finished = Arc::clone(&finished);
        async move {
            attempt.checkpoint(format!("from b, after {:?}", attempt.resumed_from()))?;
            finished.notified().await;
            Ok(())
        }
    };
    let a = Executor::new([proxy.address.clone()], EXECUTOR_TOKEN.parse().unwrap()).id("a");
    tokio::spawn(a.handler("work", keep_reporting).run_until(std::future::pending()));
    cluster.apply("{name: moves, handler: work}").await;
    let id = cluster.trigger("moves").await;
    let checkpoint = async || cluster.instance(&id).await.shards.pop().unwrap_or_default().checkpoint;
    until("a reports", async || checkpoint().await == "from a").await;

    let address = proxy.address.clone();
    drop(proxy);
    tokio::spawn(cluster.executor().id("b").handler("work", take_over).run_until(std::future::pending()));
    until("b has the shard", async || checkpoint().await.starts_with("from b")).await;
    let _healed = Proxy::between(address, &cluster.addresses[0]).await;
    until("a is told to stop", async || was_stopped.load(Ordering::Relaxed)).await;
    assert_eq!(
        (cluster.instance(&id).await.state(), &*checkpoint().await),
        (State::Running, "from b, after Some(\"from a\")")
    );
    finish.notify_one();
    assert_eq!(
        cluster.ended(&id).await.shards[0].attempts.iter().map(api::Attempt::outcome).collect::<Vec<_>>(),
        [Outcome::Lost, Outcome::Succeeded]
    );
}

#[tokio::test]
async fn the_ten_line_example_runs_and_a_panic_fails_only_its_own_attempt() {
    let cluster = Cluster::start(1).await;
    let mut example = command("examples/greet", cluster.home());
    let _greeter = Process::spawn(
        example.env("QUORON_SERVER", cluster.servers()).env("QUORON_TOKEN", EXECUTOR_TOKEN),
        cluster.home().join("log"),
    );
    let divide = |attempt: Attempt| async move {
        attempt.output("result", 12 / attempt.param("by").ok_or("no divisor")?.parse::<i32>()?);
        Ok(())
    };
    tokio::spawn(cluster.executor().handler("divide", divide).run_until(std::future::pending()));
    cluster.apply("[{name: greet, handler: greet}, {name: divide, handler: divide}]").await;
    assert!(cluster.cli("run greet -p name=you --wait").await.ok().contains("hello, you"));
    cluster.cli("run divide -p by=0 --wait").await.fails_with("the handler panicked: attempt to divide by zero");
    cluster.cli("run divide --wait").await.fails_with("no divisor");
    assert!(cluster.cli("run divide -p by=4 --wait").await.ok().contains("result=3"));
}

#[tokio::test]
async fn a_key_keeps_its_executor_and_a_broadcast_reaches_each() {
    let cluster = Cluster::start(1).await;
    let recorders =
        [Recorder::start(cluster.executor().id("a")).await, Recorder::start(cluster.executor().id("b")).await];
    cluster.apply("[{name: hashed, handler: record, route: consistent-hash}, {name: all, handler: record, shards: broadcast}]").await;
    for key in (0..12).chain(0..12) {
        cluster.cli(&format!("run hashed --key {key} --wait")).await.ok();
    }
    let keys = |recorder: &Recorder| recorder.runs("hashed").into_iter().map(|run| run.assignment.key).collect();
    let [a, b]: [BTreeSet<String>; 2] = recorders.each_ref().map(keys);
    assert!(!a.is_empty() && !b.is_empty() && a.is_disjoint(&b), "{a:?} {b:?}");

    cluster.cli("run all --wait").await.ok();
    assert_eq!(recorders.map(|recorder| recorder.runs("all").len()), [1, 1]);
}
