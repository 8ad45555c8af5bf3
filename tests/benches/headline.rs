//! Rate, lateness, CPU and failover of three nodes on this machine, with sync, auth and history on.
//!
//! `cargo bench --workspace --bench headline -- [JOBSxSECONDS | kill | freeze | stop]...`

#![allow(clippy::unwrap_used, reason = "a benchmark fails by panicking")]

use std::{collections::BTreeMap, process::Stdio, time::Duration};

use quoron_common::time::{self, SECOND};
use quoron_tests::{Cluster, Process, Recorder, until};
use rustix::process::Signal;
use tokio::io::{AsyncBufReadExt, BufReader};

const TRIALS: usize = 20;

#[tokio::main(flavor = "current_thread")]
async fn main() {
    for case in quoron_tests::cases(&["1000x20", "10000x20", "50000x60", "100000x60", "kill", "freeze", "stop"]) {
        match (&*case, case.split_once('x')) {
            ("kill", _) => failover(Signal::KILL, "kill").await,
            ("freeze", _) => failover(Signal::STOP, "freeze").await,
            ("stop", _) => failover(Signal::TERM, "stop").await,
            (_, Some((jobs, seconds))) => steady(jobs.parse().unwrap(), seconds.parse().unwrap()).await,
            _ => panic!("{case} is not JOBSxSECONDS, kill, freeze or stop"),
        }
    }
}

/// Runs `quoron bench`, and reads the nodes' CPU time around the seconds that it measures.
async fn steady(jobs: i64, seconds: i64) {
    let cluster = Cluster::start(3).await;
    let mut command = cluster.cli_command(&[
        "bench",
        "--jobs",
        &jobs.to_string(),
        "--duration",
        &format!("{seconds}s"),
        "-o",
        "json",
    ]);
    let mut bench = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut messages = BufReader::new(bench.stderr.take().unwrap()).lines();
    let announcement = messages.next_line().await.unwrap().unwrap();
    let first = announcement.split(' ').find_map(|word| word.parse::<jiff::Timestamp>().ok()).expect(&announcement);

    let cpu = || cluster.nodes.iter().map(Process::cpu_seconds).sum::<f64>();
    let began = first.as_millisecond() - 20;
    tokio::time::sleep(time::until(began)).await;
    let before = cpu();
    tokio::time::sleep(time::until(began + seconds * SECOND)).await;
    let micros = (cpu() - before) * 1e6 / (jobs * seconds) as f64;
    let megabytes = cluster.largest_megabytes();

    while let Some(message) = messages.next_line().await.unwrap() {
        eprintln!("{message}");
    }
    let figures: serde_json::Value = serde_json::from_slice(&bench.wait_with_output().await.unwrap().stdout).unwrap();
    println!("{figures} node_cpu_us_per_run={micros:.1} largest_node_mb={megabytes:.0}");
}

/// Takes the leader away, at a random moment, under 100 jobs that are due every 100 ms.
async fn failover(signal: Signal, name: &str) {
    let mut cluster = Cluster::start(3).await;
    let recorder = Recorder::start(cluster.executor().slots(1000)).await;
    cluster
        .apply(
            &(0..100)
                .map(|job| format!("--- {{name: job-{job}, every: 100ms, handler: record}}\n"))
                .collect::<String>(),
        )
        .await;
    let (mut worst, mut due_times) = (Vec::new(), BTreeMap::<String, Vec<i64>>::new());
    for _ in 0..TRIALS {
        tokio::time::sleep(Duration::from_millis(fastrand::u64(500..1500))).await;
        let leader = cluster.leader().await;
        cluster.nodes[leader].signal(signal);
        tokio::time::sleep(Duration::from_secs(2)).await;
        recorder.catch_up("job-99").await;
        if signal != Signal::STOP {
            cluster.nodes[leader].exit().await;
            cluster.restart(leader);
        } else {
            cluster.nodes[leader].signal(Signal::CONT);
        }
        until("the node is back", async || {
            cluster.status_from(leader).await.is_some_and(|it| !it.leader.is_empty() && it.nodes[leader].lag < 5)
        })
        .await;
        let runs = recorder.take();
        worst.push(runs.iter().map(|run| run.started - run.scheduled).max().unwrap());
        runs.into_iter().for_each(|run| due_times.entry(run.assignment.job).or_default().push(run.scheduled));
    }
    let steps: Vec<i64> =
        due_times.values().flat_map(|times| times.windows(2).map(|pair| (pair[1] - pair[0]) / 100)).collect();
    let (lost, doubled) =
        (steps.iter().map(|step| (step - 1).max(0)).sum::<i64>(), steps.iter().filter(|step| **step < 1).count());
    worst.sort_unstable();
    let (median, max) = (worst[TRIALS / 2], worst[TRIALS - 1]);
    println!(
        "{name}: trials={TRIALS} runs={} lost={lost} doubled={doubled} worst_lateness_ms median={median} max={max}",
        steps.len() + due_times.len()
    );
}
