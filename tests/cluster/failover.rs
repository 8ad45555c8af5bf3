//! No run is lost or doubled when nodes die, freeze or start together.

use std::time::Duration;

use quoron_common::time::{self, SECOND};
use quoron_executor::Executor;
use quoron_proto::api::{self, instance::State, node::Role};
use quoron_tests::{Cluster, EXECUTOR_TOKEN, Proxy, Recorder, eventually, until};
use rustix::process::Signal;

const TICK: &str = "{name: tick, every: 200ms, handler: record}";

async fn ticking(size: usize) -> (Cluster, Recorder) {
    let cluster = Cluster::start(size).await;
    let recorder = Recorder::ticking(&cluster, 200).await;
    (cluster, recorder)
}

#[tokio::test]
async fn runs_go_on_without_a_gap_through_three_killed_leaders() {
    let (mut cluster, recorder) = ticking(3).await;
    for _ in 0..3 {
        let leader = cluster.leader().await;
        cluster.nodes[leader].kill().await;
        recorder.catch_up("tick").await;
        cluster.restart(leader);
    }
    recorder.assert_unbroken(&cluster, "tick", 200).await;
}

#[tokio::test]
async fn a_burst_that_is_committed_ahead_starts_no_run_early_through_a_handover() {
    let cluster = Cluster::start(3).await;
    let recorder = Recorder::start(cluster.executor().slots(1000)).await;
    let job = |number| format!("--- {{name: j{number}, every: 500ms, handler: record}}\n");
    cluster.apply(&(0..quoron_core::limits::BURST).map(job).collect::<String>()).await;
    for _ in 0..3 {
        recorder.catch_up("j0").await;
        cluster.cli("cluster transfer").await.ok();
    }
    recorder.assert_unbroken(&cluster, "j0", 500).await;
    let early: Vec<_> = recorder.take().into_iter().filter(|run| run.started < run.scheduled).collect();
    assert!(early.is_empty(), "{early:?}");
}

#[tokio::test]
async fn runs_missed_while_every_node_was_down_are_made_up() {
    for size in [1, 3] {
        let (mut cluster, recorder) = ticking(size).await;
        cluster.kill_all().await;
        // Longer than a lease: an outage must not cost the executor its registration or its results.
        tokio::time::sleep(Duration::from_secs(if size == 3 { 11 } else { 1 })).await;
        cluster.restart_all();
        recorder.assert_unbroken(&cluster, "tick", 200).await;
    }
}

#[tokio::test]
async fn runs_missed_for_want_of_an_executor_are_made_up() {
    let cluster = Cluster::start(3).await;
    cluster.apply(TICK).await;
    let has_backlog = async || cluster.cli("job show tick -o json").await.json()["status"]["backlogTime"].is_string();
    until("the job has a backlog", has_backlog).await;
    let recorder = Recorder::start(cluster.executor()).await;
    recorder.assert_unbroken(&cluster, "tick", 200).await;
}

#[tokio::test]
async fn a_leader_frozen_for_twenty_seconds_dispatches_nothing_new() {
    let cluster = Cluster::start(3).await;
    let recorder = Recorder::ticking(&cluster, SECOND).await;

    let leader = cluster.leader().await;
    cluster.nodes[leader].signal(Signal::STOP);
    let frozen = time::now();
    until("20 s of runs have happened", async || {
        recorder.runs("tick").last().unwrap().scheduled > frozen + 20 * SECOND
    })
    .await;
    cluster.nodes[leader].signal(Signal::CONT);
    let follows =
        async || cluster.status_from(leader).await.is_some_and(|status| status.nodes[leader].role() == Role::Follower);
    until("the old leader follows", follows).await;
    recorder.assert_unbroken(&cluster, "tick", SECOND).await;
}

#[tokio::test]
async fn a_fire_that_was_committed_but_not_dispatched_is_delivered_once() {
    let mut cluster = Cluster::start(3).await;
    let leader = cluster.leader().await;
    let proxy = Proxy::to(&cluster.addresses[leader]).await;
    let address = proxy.address.clone();
    let recorder = Recorder::start(Executor::new([address.clone()], EXECUTOR_TOKEN.parse().unwrap())).await;

    proxy.mute(true);
    cluster.apply("{name: tick, every: 200ms, handler: record}").await;
    let assigned =
        async || cluster.instances("tick").await.into_iter().find(|instance| instance.state() == State::Running);
    let instance = eventually("a fire is committed", assigned).await;
    cluster.nodes[leader].kill().await;
    drop(proxy);
    assert!(recorder.runs("tick").is_empty());

    let _to_survivor = Proxy::between(address, &cluster.addresses[(leader + 1) % 3]).await;
    recorder.assert_unbroken(&cluster, "tick", 200).await;
    let first = &recorder.runs("tick")[0].assignment;
    assert_eq!((&first.instance, first.attempt), (&instance.id, 1));
}

#[tokio::test]
async fn a_handover_after_a_daily_run_runs_nothing_more() {
    let (cluster, recorder) = ticking(3).await;
    let soon = time::zone("Asia/Tokyo").unwrap().to_datetime(time::to_jiff(time::now() + 5 * SECOND));
    let line = format!("{} {} {} * * ?", soon.second(), soon.minute(), soon.hour());
    cluster.apply(&format!("{{name: daily, cron: '{line}', timezone: Asia/Tokyo, handler: record}}")).await;
    until("it has run", async || !recorder.runs("daily").is_empty()).await;

    let next = cluster.addresses[cluster.follower().await].to_string();
    assert_eq!(cluster.cli(&format!("cluster transfer {next} -o json")).await.json()["leader"], next);
    recorder.assert_unbroken(&cluster, "tick", 200).await;
    assert_eq!((recorder.runs("daily").len(), cluster.instances("daily").await.len()), (1, 1));
}

#[tokio::test]
async fn a_leader_hands_over_when_it_is_told_to_stop() {
    let (mut cluster, recorder) = ticking(3).await;
    let leader = cluster.leader().await;
    cluster.nodes[leader].signal(Signal::TERM);
    assert!(cluster.nodes[leader].exit().await.success());
    assert!(cluster.nodes[leader].log().contains("handed leadership over"));
    recorder.assert_unbroken(&cluster, "tick", 200).await;
}

#[tokio::test]
async fn three_empty_nodes_found_one_cluster_whichever_is_cut_off_at_first() {
    for late in 0..3 {
        let cluster = Cluster::launch(3, &[]);
        cluster.nodes[late].signal(Signal::STOP);
        let other = (late + 1) % 3;
        until("the others miss it", async || {
            cluster.nodes[other].log().contains("no answer within") || cluster.nodes[other].log().contains("refused")
        })
        .await;
        assert_eq!(eventually("it answers", async || cluster.status_from(other).await).await.cluster_id, "");
        cluster.nodes[late].signal(Signal::CONT);

        cluster.leader().await;
        let mut ids = Vec::new();
        for node in 0..3 {
            let id = async || Some(cluster.status_from(node).await?.cluster_id).filter(|id| !id.is_empty());
            ids.push(eventually("the node has joined", id).await);
        }
        assert!(ids.iter().all(|id| *id == ids[0]), "{ids:?}");
        assert_eq!(
            cluster.nodes.iter().map(|node| node.log().matches("founded the cluster").count()).sum::<usize>(),
            1
        );
    }
}

#[tokio::test]
async fn a_call_to_a_follower_is_held_through_an_election() {
    let mut cluster = Cluster::start(3).await;
    cluster.apply("{name: manual, handler: record}").await;
    let leader = cluster.leader().await;
    cluster.nodes[leader].kill().await;
    let request = api::TriggerJobRequest { name: "manual".into(), ..Default::default() };
    cluster.node((leader + 1) % 3).jobs().trigger_job(request).await.unwrap();
    assert_eq!(cluster.instances("manual").await.len(), 1);
}

#[tokio::test]
async fn without_a_quorum_nothing_is_acknowledged_and_the_status_says_so() {
    let mut cluster = Cluster::start(3).await;
    let leader = cluster.leader().await;
    for step in [1, 2] {
        cluster.nodes[(leader + step) % 3].kill().await;
    }
    let mut request =
        tonic::Request::new(api::CreateJobRequest { job: Some(crate::api::job("late")), ..Default::default() });
    request.set_timeout(Duration::from_secs(2));
    assert!(cluster.node(leader).jobs().create_job(request).await.is_err());
    assert_eq!(cluster.status_from(leader).await.unwrap().leader, "");
}
