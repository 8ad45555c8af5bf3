//! The benchmarks' measure of a failover.

use std::{collections::BTreeMap, time::Duration};

use rustix::process::Signal;

use crate::{Cluster, Recorder, until};

/// Takes the leader away, at a random moment, under 100 jobs that are due every 100 ms.
pub async fn failover(cluster: &mut Cluster, signal: Signal, name: &str, trials: usize) {
    let recorder = Recorder::start(cluster.executor().group(name).slots(1000)).await;
    cluster
        .apply(
            &(0..100)
                .map(|job| format!("--- {{name: job-{job}, every: 100ms, handler: record, group: {name}}}\n"))
                .collect::<String>(),
        )
        .await;
    let (mut worst, mut due_times) = (Vec::new(), BTreeMap::<String, Vec<i64>>::new());
    for _ in 0..trials {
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
    for job in 0..100 {
        cluster.cli(&format!("job delete job-{job}")).await.ok();
    }
    let steps: Vec<i64> =
        due_times.values().flat_map(|times| times.windows(2).map(|pair| (pair[1] - pair[0]) / 100)).collect();
    let (lost, doubled) =
        (steps.iter().map(|step| (step - 1).max(0)).sum::<i64>(), steps.iter().filter(|step| **step < 1).count());
    worst.sort_unstable();
    let (median, max) = (worst[trials / 2], worst[trials - 1]);
    println!(
        "{name}: trials={trials} runs={} lost={lost} doubled={doubled} worst_lateness_ms median={median} max={max}",
        steps.len() + due_times.len()
    );
}
