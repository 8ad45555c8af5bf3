//! A cluster that holds very many jobs, none of which is due soon.

use std::time::{Duration, Instant};

use quoron_common::call;
use quoron_proto::api;
use quoron_tests::{Cluster, Process, failover, timings::time_each, until};
use rustix::process::Signal;

const ZONES: [&str; 4] = ["UTC", "Asia/Shanghai", "America/New_York", "Europe/Berlin"];
const IDLE: Duration = Duration::from_secs(20);

pub async fn measure(jobs: usize) {
    let mut cluster = Cluster::start(3).await;
    let month = (jiff::Timestamp::now().to_zoned_datetime(jiff::tz::TimeZone::UTC).month() + 5) % 12 + 1;
    let line = |n: usize| {
        let (cron, zone) = (format!("{} {} {} {month} *", n % 60, n / 60 % 24, n / 1440 % 28 + 1), ZONES[n % 7 % 4]);
        format!(
            "--- {{name: report-{n}, cron: {cron}, timezone: {zone}, handler: report, group: g{}, params: {{tenant: t{n}}}}}\n",
            n % 50
        )
    };
    std::fs::write(cluster.home().join("jobs.yaml"), (0..jobs).map(line).collect::<String>()).unwrap();
    for what in ["apply", "apply again, unchanged"] {
        let began = Instant::now();
        cluster.cli("apply -f jobs.yaml").await.ok();
        println!("{what}: {:.1} s", began.elapsed().as_secs_f64());
    }

    tokio::time::sleep(Duration::from_secs(5)).await;
    let before: Vec<_> = cluster.nodes.iter().map(Process::cpu_seconds).collect();
    tokio::time::sleep(IDLE).await;
    let shares = cluster
        .nodes
        .iter()
        .zip(before)
        .map(|(node, before)| (node.cpu_seconds() - before) / IDLE.as_secs_f64() * 100.0);
    let peak = cluster.nodes.iter().map(Process::peak_megabytes).fold(0.0, f64::max);
    println!(
        "idle: percent_of_a_core={:.2?} largest_mb={:.0} peak_mb={peak:.0}",
        shares.collect::<Vec<_>>(),
        cluster.largest_megabytes()
    );
    let request = api::ListJobsRequest { search: "nothing has this".into(), ..Default::default() };
    time_each("a search that finds nothing", 20, async || {
        drop(call!(cluster.client, jobs.list_jobs, request.clone()).await.unwrap())
    })
    .await;

    cluster.kill_all().await;
    let began = Instant::now();
    cluster.restart_all();
    let request = api::GetJobRequest { name: format!("report-{}", jobs - 1), ..Default::default() };
    until("it serves", async || call!(cluster.client, jobs.get_job, request.clone()).await.is_ok()).await;
    println!(
        "restart of all three to serving: {:.1} s, largest_mb={:.0}",
        began.elapsed().as_secs_f64(),
        cluster.largest_megabytes()
    );
    cluster.settled(3).await;
    for (signal, name) in [(Signal::KILL, "kill"), (Signal::STOP, "freeze")] {
        failover(&mut cluster, signal, name, 5).await;
    }
}
