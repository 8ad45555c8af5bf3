//! Rate, lateness, CPU and failover of three nodes on this machine, with sync, auth and history on.
//!
//! `cargo bench --workspace --bench headline -- [JOBSxSECONDS | kill | freeze | stop]...`

#![allow(clippy::unwrap_used, reason = "a benchmark fails by panicking")]

use std::process::Stdio;

use quoron_common::time::{self, SECOND};
use quoron_tests::{Cluster, Process, failover};
use rustix::process::Signal;
use tokio::io::{AsyncBufReadExt, BufReader};

const TRIALS: usize = 20;

#[tokio::main(flavor = "current_thread")]
async fn main() {
    for case in quoron_tests::cases(&[
        "1000x20",
        "10000x20",
        "25000x20",
        "50000x60",
        "75000x60",
        "100000x60",
        "kill",
        "freeze",
        "stop",
    ]) {
        match (&*case, case.split_once('x')) {
            ("kill", _) => failover(&mut Cluster::start(3).await, Signal::KILL, "kill", TRIALS).await,
            ("freeze", _) => failover(&mut Cluster::start(3).await, Signal::STOP, "freeze", TRIALS).await,
            ("stop", _) => failover(&mut Cluster::start(3).await, Signal::TERM, "stop", TRIALS).await,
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
