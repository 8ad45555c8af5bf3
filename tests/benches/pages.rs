//! The console's pages and the API's lists, through a follower, over a large history.
//!
//! `cargo bench --workspace --bench pages -- [JOBSxRUNS]`

#![allow(clippy::unwrap_used, reason = "a benchmark fails by panicking")]

use std::time::Duration;

use quoron_common::{
    call,
    time::{self, Millis, SECOND},
};
use quoron_executor::Attempt;
use quoron_proto::api::{self, instance::State, job_status::Condition};
use quoron_tests::{Browser, Cluster, ROOT_TOKEN, timings::time_each};

const RUNS_A_SECOND: i64 = 50_000;
const SAMPLES: usize = 200;

#[tokio::main(flavor = "current_thread")]
async fn main() {
    for case in quoron_tests::cases(&["100000x100"]) {
        let (jobs, runs) = case.split_once('x').map(|(a, b)| (a.parse().unwrap(), b.parse().unwrap())).unwrap();
        let cluster = Cluster::start(3).await;
        let span = fill(&cluster, jobs, runs).await;
        pages(&cluster, jobs, span).await;
        lists(&cluster, jobs, span).await;
    }
}

/// One job in a hundred always fails. Returns the first and the last due time.
async fn fill(cluster: &Cluster, jobs: i64, runs: i64) -> (Millis, Millis) {
    let work = async |attempt: Attempt| {
        if attempt.job().ends_with("07") { Err("the database is down".into()) } else { Ok(()) }
    };
    tokio::spawn(cluster.executor().slots(32_768).handler("work", work).run_until(std::future::pending()));
    let (period, start) = ((jobs * SECOND / RUNS_A_SECOND).max(100), time::now() + 5 * SECOND + jobs / 20);
    let end = start + (runs - 1) * period;
    let job = |number| api::Job {
        name: format!("job-{number}"),
        description: format!("Report {number} for the finance team"),
        handler: "work".into(),
        every: time::to_duration(period),
        start: time::to_timestamp(start),
        end: time::to_timestamp(end),
        ..Default::default()
    };
    cluster.put_jobs((0..jobs).map(job)).await;
    assert!(time::now() < start, "the jobs were defined too late");
    tokio::time::sleep(time::until(end)).await;
    loop {
        let overview =
            call!(cluster.client, namespaces.get_overview, api::GetOverviewRequest::default()).await.unwrap();
        if overview.hours.iter().map(|hour| hour.ended).sum::<u64>() == (jobs * runs) as u64 {
            println!("{jobs} jobs, {} finished instances", jobs * runs);
            return (start, end);
        }
        assert!(time::now() < end + (end - start) + 60 * SECOND, "not every run has ended");
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

async fn pages(cluster: &Cluster, jobs: i64, (start, end): (Millis, Millis)) {
    let browser = Browser::sign_in(&cluster.addresses[cluster.follower().await], ROOT_TOKEN).await;
    for path in [
        "",
        "/jobs",
        "/jobs?page=JOB",
        "/jobs?condition=FAILING",
        "/jobs?search=JOB",
        "/jobs?search=nothing+has+this",
        "/jobs/JOB",
        "/edit?job=JOB",
        "/instances",
        "/instances?state=FAILED&to=TIME",
        "/instances?job=JOB",
        "/instances/INSTANCE",
        "/executors",
        "/nodes",
        "/tokens",
        "/namespaces",
    ] {
        time_each(&format!("page {path}"), SAMPLES, async || {
            let (job, at) = (format!("job-{}", fastrand::i64(0..jobs)), time::format_utc(fastrand::i64(start..end)));
            let instance = quoron_core::InstanceId { job: &job, scheduled: start, serial: None }.to_string();
            browser
                .page(&format!(
                    "/ns/default{}",
                    path.replace("JOB", &job).replace("TIME", &at).replace("INSTANCE", &instance)
                ))
                .await;
        })
        .await;
    }
}

async fn lists(cluster: &Cluster, jobs: i64, (start, end): (Millis, Millis)) {
    let (node, any_job) = (cluster.node(cluster.follower().await), || format!("job-{}", fastrand::i64(0..jobs)));
    let by_state = [
        ("any state", &[][..]),
        ("failed", &[State::Failed]),
        ("cancelled", &[State::Cancelled]),
        ("running", &[State::Running]),
    ];
    for ((state, states), of_one_job, in_the_past) in
        by_state.into_iter().flat_map(|it| [(it, false, false), (it, false, true), (it, true, true)])
    {
        time_each(
            &format!("ListInstances {state}, one job: {of_one_job}, until a time: {in_the_past}"),
            SAMPLES,
            async || {
                let request = api::ListInstancesRequest {
                    states: states.iter().map(|state| i32::from(*state)).collect(),
                    job: if of_one_job { any_job() } else { String::new() },
                    to_time: in_the_past.then(|| fastrand::i64(start..end)).and_then(time::to_timestamp),
                    ..Default::default()
                };
                node.instances().list_instances(request).await.unwrap();
            },
        )
        .await;
    }
    for (search, condition) in
        [("", Condition::Unspecified), ("", Condition::Failing), ("nothing has this", Condition::Unspecified)]
    {
        time_each(&format!("ListJobs {condition:?} {search:?}"), SAMPLES, async || {
            let page_token = if search.is_empty() { any_job() } else { String::new() };
            let request = api::ListJobsRequest {
                search: search.into(),
                condition: condition.into(),
                page_token,
                ..Default::default()
            };
            node.jobs().list_jobs(request).await.unwrap();
        })
        .await;
    }
    time_each("ListMissedSpans", SAMPLES, async || {
        drop(node.jobs().list_missed_spans(api::ListMissedSpansRequest::default()).await.unwrap())
    })
    .await;
}
