//! A load of many schedules, zones and groups, with parameters, retries and shards.

use std::sync::Arc;

use parking_lot::Mutex;
use quoron_common::time::{self, Millis, SECOND};
use quoron_executor::Attempt;
use quoron_proto::api;
use quoron_tests::{Cluster, Process, timings::quantile};
use tokio::task::JoinSet;

const GROUPS: usize = 20;
/// Each with its period in seconds. An empty line stands for `every`.
const SCHEDULES: [(&str, i64); 7] = [
    ("* * * * * *", 1),
    ("0/1 * * ? * *", 1),
    ("", 1),
    ("*/2 * * * * *", 2),
    ("1/2 * 0-23 * * ?", 2),
    ("", 3),
    ("3/5 * * * JAN-DEC ?", 5),
];
const ZONES: [&str; 5] = ["", "Asia/Shanghai", "America/New_York", "Europe/Berlin", "Asia/Kolkata"];
const WINDOW: i64 = 180;

fn period_of(job: usize) -> Millis {
    SCHEDULES[job % SCHEDULES.len()].1 * SECOND
}

fn job(number: usize, start: Millis) -> api::Job {
    let (cron, period) = (SCHEDULES[number % SCHEDULES.len()].0, period_of(number));
    let params = [("tenant", format!("customer-{number}")), ("mode", "incremental".to_owned())];
    api::Job {
        name: format!("job-{number}"),
        cron: cron.into(),
        every: time::to_duration(period).filter(|_| cron.is_empty()),
        timezone: ZONES[number % ZONES.len()].into(),
        start: time::to_timestamp(start),
        handler: "work".into(),
        group: format!("group-{}", number / 11 % GROUPS),
        params: params
            .into_iter()
            .filter(|_| number.is_multiple_of(2))
            .map(|(name, value)| (name.to_owned(), value))
            .collect(),
        timeout: time::to_duration(60 * SECOND).filter(|_| number.is_multiple_of(4)),
        retry: number.is_multiple_of(10).then(|| api::Retry {
            attempts: 3,
            backoff: time::to_duration(100),
            max_backoff: None,
        }),
        shards: (number % 100 == 1).then_some(4),
        ..Default::default()
    }
}

#[derive(Default)]
struct Tally {
    /// Of each job.
    last_due: Vec<Millis>,
    missing: i64,
    doubled: i64,
    /// With the due time.
    lateness: Vec<(Millis, f32)>,
}

impl Tally {
    /// Returns whether the attempt is to fail: a tenth of the first tries of the jobs that have retries.
    fn note(&mut self, attempt: &Attempt) -> bool {
        let (number, due) = (attempt.job()[4..].parse::<usize>().unwrap(), attempt.scheduled_time());
        if attempt.assignment().attempt > 1 || attempt.shard().0 > 0 {
            return false;
        }
        let late = jiff::Timestamp::now().duration_since(due).as_secs_f32() * 1000.0;
        let (due, last) = (due.as_millisecond(), &mut self.last_due[number]);
        let steps = if *last == 0 { 1 } else { (due - *last) / period_of(number) };
        (*last, self.missing, self.doubled) =
            (due, self.missing + (steps - 1).max(0), self.doubled + i64::from(steps < 1));
        self.lateness.push((due, late));
        number.is_multiple_of(10) && fastrand::u8(..10) == 0
    }
}

/// `rate` counts instances, so shards and retries come on top.
pub async fn measure(cluster: &Cluster, (rate, seconds): (usize, i64)) {
    let runs_of_each: f64 =
        SCHEDULES.iter().map(|(_, period)| 1.0 / *period as f64).sum::<f64>() / SCHEDULES.len() as f64;
    let jobs = (rate as f64 / runs_of_each).ceil() as usize;
    let (tally, mut executors) =
        (Arc::new(Mutex::new(Tally { last_due: vec![0; jobs], ..Tally::default() })), JoinSet::new());
    for group in 0..GROUPS {
        let tally = Arc::clone(&tally);
        let work = move |attempt: Attempt| {
            std::future::ready(if tally.lock().note(&attempt) { Err("try again".into()) } else { Ok(()) })
        };
        executors.spawn(
            cluster
                .executor()
                .group(format!("group-{group}"))
                .slots(2048)
                .handler("work", work)
                .run_until(std::future::pending()),
        );
    }
    let start = (time::now() / SECOND + 5 + jobs as i64 / 10_000) * SECOND;
    cluster.put_jobs((0..jobs).map(|number| job(number, start))).await;
    assert!(time::now() < start, "the jobs were defined too late");

    let (cpu, first) = (|| cluster.nodes.iter().map(Process::cpu_seconds).sum::<f64>(), start + 2 * SECOND);
    tokio::time::sleep(time::until(first - 20)).await;
    let (term, mut spent) = (cluster.status_from(0).await.unwrap().term, cpu());
    for from in (0..seconds).step_by(WINDOW as usize) {
        let length = WINDOW.min(seconds - from);
        tokio::time::sleep(time::until(first + (from + length) * SECOND - 20)).await;
        let spent_now = cpu() - std::mem::replace(&mut spent, cpu());
        let (noted, missing, doubled) = {
            let mut tally = tally.lock();
            (std::mem::take(&mut tally.lateness), tally.missing, tally.doubled)
        };
        let megabytes = cluster.largest_megabytes();
        let status = cluster.status_from(0).await.unwrap();
        // Sorting millions would hold the executors up.
        let figures = tokio::task::spawn_blocking(move || {
            let mut late: Vec<f64> =
                noted.into_iter().filter(|(due, _)| *due >= first).map(|(_, late)| late.into()).collect();
            late.sort_unstable_by(f64::total_cmp);
            (late.len(), [0.5, 0.99, 1.0].map(|share| quantile(&late, share)))
        });
        let (runs, [p50, p99, max]) = figures.await.unwrap();
        println!(
            "jobs={jobs} until={}s runs/s={} p50={p50:.0} p99={p99:.0} max={max:.0} missing={missing} doubled={doubled} elections={} cpu_us/run={:.1} largest_mb={megabytes:.0} disk_mb={} deleted_but_open={}",
            from + length,
            runs as i64 / length,
            status.term - term,
            spent_now * 1e6 / runs as f64,
            status.nodes.iter().map(|node| node.disk_used_bytes).max().unwrap() / 1_000_000,
            cluster.nodes.iter().flat_map(Process::deleted_files).count(),
        );
    }
}
