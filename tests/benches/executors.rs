//! Shards, the sidecar's speed and size, and many executors, on three nodes.
//!
//! `cargo bench --workspace --bench executors -- [push | scaling | desired | shards | spawn | crowd | chatter]...`

#![allow(clippy::unwrap_used, reason = "a benchmark fails by panicking")]

use std::time::{Duration, Instant};

use quoron_common::{call, time};
use quoron_executor::Status;
use quoron_proto::api;
use quoron_tests::{Cluster, Process, push, until};

#[tokio::main(flavor = "current_thread")]
async fn main() {
    quoron_common::process::allow_many_connections();
    for case in quoron_tests::cases(&["push", "scaling", "desired", "shards", "spawn", "crowd", "chatter"]) {
        let mut cluster = Cluster::start(3).await;
        match &*case {
            "push" => println!(
                "push: {}",
                push(&mut cluster, "--ids 10000000 --shards 1000 --rate 100000 --executors 4 --churn").await
            ),
            "scaling" => scaling(&mut cluster).await,
            "desired" => desired(&mut cluster).await,
            "shards" => shards(&cluster).await,
            "spawn" => spawn(&cluster).await,
            "crowd" => crowd(&mut cluster).await,
            "chatter" => chatter(&cluster).await,
            _ => panic!("there is no case {case}"),
        }
    }
}

async fn scaling(cluster: &mut Cluster) {
    let mut seconds = Vec::new();
    for executors in [1, 8] {
        seconds.push(
            push(cluster, &format!("--ids 10000000 --rate 200000 --executors {executors}")).await["seconds"]
                .as_f64()
                .unwrap(),
        );
    }
    println!(
        "scaling: seconds_with_1={} seconds_with_8={} ratio={:.2}",
        seconds[0],
        seconds[1],
        seconds[0] / seconds[1]
    );
}

/// The first push shows the pace. The others get as many executors as the cluster asks for.
async fn desired(cluster: &mut Cluster) {
    for flags in ["--ids 10000000 --executors 4", "--ids 10000000", "--ids 15000000"] {
        println!(
            "desired, within 20 s: {}",
            push(cluster, &format!("{flags} --rate 100000 --finish-within 20s")).await
        );
    }
}

fn seconds_of(instance: &api::Instance) -> f64 {
    assert_eq!(instance.state(), api::instance::State::Succeeded);
    (time::from_timestamp(instance.end_time) - time::from_timestamp(instance.create_time)) as f64 / 1000.0
}

/// Waits without reading the instance's shards, which would take CPU from them.
async fn run(cluster: &Cluster, job: &str) -> f64 {
    let id = cluster.trigger(job).await;
    let request = api::GetJobRequest { name: job.into(), ..Default::default() };
    until("it has ended", async || {
        call!(cluster.client, jobs.get_job, request.clone()).await.unwrap().status.unwrap().live_instances == 0
    })
    .await;
    seconds_of(&cluster.instance(&id).await)
}

async fn shards(cluster: &Cluster) {
    let executor = tokio::spawn(
        cluster.executor().slots(2000).handler("noop", async |_| Ok(())).run_until(std::future::pending()),
    );
    until("it is registered", async || !cluster.executors().await.is_empty()).await;
    for shards in [10_000, 100_000] {
        cluster.apply(&format!("{{name: wide, handler: noop, shards: {shards}}}")).await;
        println!("shards: shards={shards} seconds={}", run(cluster, "wide").await);
    }
    executor.abort();
}

async fn spawn(cluster: &Cluster) {
    const COMMANDS: usize = 10_000;
    cluster.apply(&format!("{{name: spawn, command: 'true', shards: {COMMANDS}}}")).await;
    for parallel in ["4", "16", "64"] {
        let mut sidecar =
            cluster.sidecar(&format!("sidecar-{parallel}"), &["--allow-commands", "--slots", parallel]).await;
        let fresh_mb = sidecar.megabytes();
        let (mut ours, mut theirs) = (Vec::new(), Vec::new());
        for _ in 0..3 {
            ours.push(COMMANDS as f64 / run(cluster, "spawn").await);
            let began = Instant::now();
            let line = format!("seq {COMMANDS} | xargs -P {parallel} -n 1 /bin/sh -c true");
            assert!(tokio::process::Command::new("sh").args(["-c", &line]).status().await.unwrap().success());
            theirs.push(COMMANDS as f64 / began.elapsed().as_secs_f64());
        }
        let [ours, theirs] = [ours, theirs].map(|mut rates| *rates.select_nth_unstable_by(1, f64::total_cmp).1);
        tokio::time::sleep(Duration::from_secs(11)).await;
        println!(
            "spawn: parallel={parallel} sidecar_per_s={ours:.0} xargs_per_s={theirs:.0} ratio={:.2} idle_mb={fresh_mb:.1} idle_mb_afterwards={:.1}",
            ours / theirs,
            sidecar.megabytes()
        );
        sidecar.signal(rustix::process::Signal::TERM);
        sidecar.exit().await;
    }
}

/// Each executor has connections of its own to every node, as it would in its own process.
async fn crowd(cluster: &mut Cluster) {
    const EXECUTORS: usize = 5000;
    let (mut statuses, mut executors) = (Vec::new(), tokio::task::JoinSet::new());
    for number in 0..EXECUTORS {
        let executor = cluster.executor().id(format!("executor-{number}")).handler("noop", async |_| Ok(()));
        statuses.push(executor.status());
        executors.spawn(executor.run_until(std::future::pending()));
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    let all_on = |address: Option<&quoron_executor::Address>| {
        statuses.iter().all(|status| matches!(&*status.borrow(), Status::Connected(node) if Some(node) != address))
    };
    until("all are connected", async || all_on(None)).await;
    let cpu = |cluster: &Cluster| cluster.nodes.iter().map(Process::cpu_seconds).fold(0.0, f64::max);
    let (before, term) = (cpu(cluster), cluster.status_from(0).await.unwrap().term);
    tokio::time::sleep(Duration::from_secs(10)).await;
    let (leader_cores, megabytes) = ((cpu(cluster) - before) / 10.0, cluster.largest_megabytes());

    let leader = cluster.leader().await;
    let killed = Instant::now();
    cluster.nodes[leader].kill().await;
    until("all are back", async || all_on(Some(&cluster.addresses[leader]))).await;
    let back = killed.elapsed();
    tokio::time::sleep(Duration::from_secs(15)).await;
    let listed = cluster.cli("executor list").await.ok().matches("READY").count();
    let deregistered: usize = cluster.nodes.iter().map(|node| node.log().matches("lease has ended").count()).sum();
    let elections = cluster.status_from((leader + 1) % 3).await.unwrap().term - term;
    println!(
        "crowd: executors={EXECUTORS} idle_leader_cores={leader_cores:.2} largest_node_mb={megabytes:.0} all_back_after={back:.1?} ready={listed} deregistered={deregistered} elections={elections}"
    );
}

/// 100 jobs that each print 1 MB every 2 seconds.
async fn chatter(cluster: &Cluster) {
    let _sidecar = cluster.quiet_sidecar();
    cluster
        .apply(
            &(0..100)
                .map(|job| format!("--- {{name: job-{job}, every: 2s, command: head -c 1000000 /dev/urandom}}\n"))
                .collect::<String>(),
        )
        .await;
    let size = |path: &str| std::fs::metadata(cluster.home().join(path)).map_or(0, |file| file.len());
    let mut levels = Vec::new();
    for _ in 0..6 {
        tokio::time::sleep(Duration::from_secs(30)).await;
        let kept: u64 = std::fs::read_dir(cluster.home().join("a/output"))
            .unwrap()
            .filter_map(|file| Some(file.ok()?.metadata().ok()?.len()))
            .sum();
        levels.push((cluster.largest_megabytes() as u64, size("node-0/snapshot") / 1000, kept / 1_000_000));
    }
    println!("chatter: each 30 s, (largest node MB, snapshot kB, kept output MB)={levels:?}");
}
