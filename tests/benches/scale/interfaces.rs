//! What users call, at a usual size and at ten times that.

use std::time::{Duration, Instant};

use quoron_common::call;
use quoron_proto::api;
use quoron_tests::{
    Authority, Cluster,
    timings::{report, time_each},
    until,
};
use tokio::sync::mpsc;

/// From the call to the start of the handler, on a quiet cluster.
pub async fn trigger_to_start() {
    for has_tls in [false, true] {
        let mut cluster = Cluster::prepare(&[]);
        if has_tls {
            cluster.use_tls(&Authority::new("bench").issue(&cluster.home().join("tls")));
        }
        cluster.grow(3);
        let (started, mut starts) = mpsc::channel(1);
        let note = move |_| std::future::ready(started.try_send(Instant::now()).map_err(Into::into));
        let executor = tokio::spawn(cluster.executor().handler("note", note).run_until(std::future::pending()));
        cluster.apply("{name: a, handler: note}").await;
        cluster.cli("run a --wait").await.ok();
        starts.recv().await;
        for (way, node) in [("the leader", cluster.leader().await), ("a follower", cluster.follower().await)] {
            let mut millis = Vec::new();
            for _ in 0..1000 {
                tokio::time::sleep(Duration::from_micros(fastrand::u64(3000..7000))).await;
                let began = Instant::now();
                cluster
                    .node(node)
                    .jobs()
                    .trigger_job(api::TriggerJobRequest { name: "a".into(), ..Default::default() })
                    .await
                    .unwrap();
                millis.push((starts.recv().await.unwrap() - began).as_secs_f64() * 1000.0);
            }
            report(&format!("through {way}, TLS {has_tls}"), millis);
        }
        executor.abort();
    }
}

pub async fn at_two_sizes() {
    for jobs in [10_000, 100_000] {
        println!("-- {jobs} jobs, ten times as many finished instances, and an output of {} MB", jobs / 10_000);
        let mut cluster = Cluster::start(3).await;
        let executor = tokio::spawn(
            cluster.executor().slots(10_000).handler("work", async |_| Ok(())).run_until(std::future::pending()),
        );
        let _sidecar = cluster.quiet_sidecar();
        let file: String = (0..jobs)
            .map(|n| format!("--- {{name: j{n}, cron: {} 3 29 2 *, handler: work, overlap: allow}}\n", n % 60))
            .collect();
        std::fs::write(
            cluster.home().join("jobs.yaml"),
            format!("{file}--- {{name: talk, command: yes 123456789 | head -n {}}}", jobs * 10),
        )
        .unwrap();
        time(&cluster, "apply -f jobs.yaml", 1).await;
        watch_a_flood(&cluster, jobs * 10).await;
        let id = cluster.trigger("talk").await;
        for line in [
            "--version",
            "next @daily",
            "job show j7",
            "job pause j7",
            "run j8 --wait",
            "instance list",
            "instance list --job j9",
            "missed",
            "audit",
        ] {
            time(&cluster, line, 10).await;
        }
        for line in [
            "executor list",
            "cluster status",
            "namespace show",
            "token list",
            "job list --condition failing",
            &format!("instance show {id}"),
        ] {
            time(&cluster, line, 10).await;
        }
        let long =
            ["apply -f jobs.yaml --dry-run", "job list", "job list -o json", "job export", "instance list --limit 0"];
        for line in long.into_iter().chain([
            "instance list --limit 0 -o json",
            &*format!("instance logs {id} -f"),
            "cluster backup saved",
            "cluster restore saved --data-dir restored",
        ]) {
            time(&cluster, line, 1).await;
        }
        time_each("a new node catches up", 1, async || {
            cluster.grow(1);
            cluster.settled(4).await;
        })
        .await;
        executor.abort();
    }
}

async fn time(cluster: &Cluster, line: &str, samples: usize) {
    time_each(&format!("quoron {line}"), samples, async || drop(cluster.cli(line).await.ok())).await;
}

async fn watch_a_flood(cluster: &Cluster, runs: usize) {
    let mut changes = cluster
        .node(cluster.follower().await)
        .instances()
        .watch_instances(api::WatchInstancesRequest::default())
        .await
        .unwrap()
        .into_inner();
    changes.message().await.unwrap();
    let watch = async {
        let mut ended = 0;
        while ended < runs {
            ended +=
                changes.message().await.unwrap().unwrap().instances.iter().filter(|it| it.end_time.is_some()).count();
        }
    };
    let flood = async {
        for batch in 0..runs / 2000 {
            let request = api::BatchTriggerJobRequest {
                name: format!("j{batch}"),
                triggers: vec![api::Trigger::default(); 2000],
                ..Default::default()
            };
            until("there is room", async || {
                call!(cluster.client, jobs.batch_trigger_job, request.clone()).await.is_ok()
            })
            .await;
        }
    };
    let began = Instant::now();
    tokio::join!(watch, flood);
    println!(
        "triggered, run and watched through a follower: {:.0} a second",
        runs as f64 / began.elapsed().as_secs_f64()
    );
}
