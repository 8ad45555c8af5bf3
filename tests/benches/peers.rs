//! ratchjob, and Quoron behind its bridge, each as three nodes that drive the same counting XXL-JOB executor.
//!
//! `cargo bench --workspace --bench peers -- [ratchjob:JOBS | bridge:JOBS]...` needs `ratchjob` on the PATH. That listens on
//! every interface, so run it in a network namespace, as tests/table.sh does.

#![allow(clippy::unwrap_used, reason = "a benchmark fails by panicking")]

use std::{sync::Arc, time::Duration};

use axum::{body::Bytes, http::Uri};
use parking_lot::Mutex;
use quoron_common::time::{self, SECOND};
use quoron_proto::api;
use quoron_tests::{
    Cluster, Process, free_address,
    timings::quantile,
    until,
    xxl::{Bridge, XXL_TOKEN},
};
use serde_json::{Value, json};
use tokio::task::JoinSet;

const SECONDS: i64 = 20;

#[tokio::main(flavor = "current_thread")]
async fn main() {
    for case in quoron_tests::cases(&["ratchjob:1000", "ratchjob:5000", "ratchjob:10000", "bridge:5000"]) {
        match case.split_once(':').map(|(name, jobs)| (name, jobs.parse().unwrap())) {
            Some(("ratchjob", jobs)) => ratchjob(jobs).await,
            Some(("bridge", jobs)) => bridge(jobs).await,
            _ => panic!("{case} is not ratchjob:JOBS or bridge:JOBS"),
        }
    }
}

async fn post(client: &reqwest::Client, url: &str, token: &str, body: Value) -> bool {
    let request = client.post(url).header("XXL-JOB-ACCESS-TOKEN", token).header("content-type", "application/json");
    let reply = async {
        serde_json::from_str::<Value>(&request.body(body.to_string()).send().await.ok()?.text().await.ok()?).ok()
    };
    reply.await.is_some_and(|reply| reply["code"] == 200)
}

async fn bridge(jobs: usize) {
    let cluster = Cluster::start(3).await;
    let bridge = Bridge::start(&cluster, &[]).await;
    let counter = Counter::start(format!("http://{}", bridge.address), XXL_TOKEN).await;
    until("it is ready", async || cluster.cli("executor list").await.ok().contains("READY")).await;
    let job = |n| api::Job {
        name: format!("j{n}"),
        cron: "* * * * * *".into(),
        handler: "noop".into(),
        group: "bench".into(),
        ..Default::default()
    };
    cluster.put_jobs((0..jobs).map(job)).await;
    counter.measure(&format!("bridge:{jobs}"), cluster.nodes.iter().chain([&bridge.process]).collect()).await;
}

async fn ratchjob(jobs: usize) {
    let (home, mut nodes) = (tempfile::tempdir().unwrap(), Vec::new());
    for number in 0..3 {
        let mut node = tokio::process::Command::new("ratchjob");
        node.current_dir(&home)
            .env("RUST_LOG", "error")
            .env("RATCH_DATA_DIR", number.to_string())
            .env("RATCH_HTTP_API_PORT", (8725 + number).to_string());
        node.env("RATCH_RAFT_NODE_ID", (number + 1).to_string())
            .env("RATCH_RAFT_NODE_ADDR", format!("127.0.0.1:{}", 8925 + number));
        node.envs((number > 0).then_some(("RATCH_RAFT_JOIN_ADDR", "127.0.0.1:8925")));
        nodes.push(Process::spawn(&mut node, home.path().join(format!("{number}.log"))));
        // It has no call that says when a node has joined.
        tokio::time::sleep(Duration::from_secs(if number == 0 { 6 } else { 3 })).await;
    }
    let (counter, client) =
        (Counter::start("http://127.0.0.1:8725/xxl-job-admin".into(), "default_token").await, reqwest::Client::new());
    let job = json!({"appName": "bench", "namespace": "xxl", "handleName": "noop", "scheduleType": "CRON", "cronValue": "* * * * * *", "blockingStrategy": "SERIAL_EXECUTION"});
    for _ in 0..jobs {
        assert!(post(&client, "http://127.0.0.1:8725/ratch/v1/job/create", "", job.clone()).await);
    }
    counter.measure(&format!("ratchjob:{jobs}"), nodes.iter().collect()).await;
    drop(counter);
    // The next case needs their ports.
    for node in &mut nodes {
        node.kill().await;
    }
}

/// Accepts every run, and reports its success within 50 ms.
struct Counter {
    /// In microseconds.
    arrivals: Arc<Mutex<Vec<i64>>>,
    _tasks: JoinSet<()>,
}

impl Counter {
    async fn start(admin: String, token: &'static str) -> Self {
        let (address, arrivals, unreported) =
            (free_address().to_string(), Arc::<Mutex<Vec<_>>>::default(), Arc::<Mutex<Vec<_>>>::default());
        let (noted, ended, mut tasks) = (Arc::clone(&arrivals), Arc::clone(&unreported), JoinSet::new());
        let answer = async move |uri: Uri, body: Bytes| {
            if uri.path().ends_with("/run") {
                noted.lock().push(jiff::Timestamp::now().as_microsecond());
                ended.lock().push(json!({"logId": serde_json::from_slice::<Value>(&body).unwrap()["logId"], "logDateTim": 0, "handleCode": 200}));
            }
            r#"{"code":200}"#
        };
        let server =
            axum::serve(tokio::net::TcpListener::bind(&address).await.unwrap(), axum::Router::new().fallback(answer));
        tasks.spawn(async { server.await.unwrap() });
        tasks.spawn(async move {
            let (client, registration) = (reqwest::Client::new(), json!({"registryGroup": "EXECUTOR", "registryKey": "bench", "registryValue": format!("http://{address}/")}));
            for turn in 0.. {
                if turn % 100 == 0 {
                    assert!(post(&client, &format!("{admin}/api/registry"), token, registration.clone()).await);
                }
                let results = std::mem::take(&mut *unreported.lock());
                for some in results.chunks(1000) {
                    assert!(post(&client, &format!("{admin}/api/callback"), token, some.into()).await);
                }
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        });
        Self { arrivals, _tasks: tasks }
    }

    /// ratchjob does not say when a run was due, so lateness is the time past the whole second.
    async fn measure(&self, case: &str, processes: Vec<&Process>) {
        let (cpu, began) =
            (|| processes.iter().map(|it| it.cpu_seconds()).sum::<f64>(), (time::now() / SECOND + 5) * SECOND - 20);
        tokio::time::sleep(time::until(began)).await;
        let before = cpu();
        self.arrivals.lock().clear();
        tokio::time::sleep(time::until(began + SECONDS * SECOND)).await;
        let mut late: Vec<_> = self.arrivals.lock().iter().map(|micros| (micros % 1_000_000) as f64 / 1000.0).collect();
        late.sort_by(f64::total_cmp);
        let (micros, largest) =
            ((cpu() - before) * 1e6 / late.len() as f64, processes.iter().map(|it| it.megabytes()).fold(0.0, f64::max));
        let [p50, p99] = [0.5, 0.99].map(|share| quantile(&late, share));
        println!(
            "{case}: runs/s={} p50={p50:.0} p99={p99:.0} cpu_us/run={micros:.1} largest_mb={largest:.0}",
            late.len() as i64 / SECONDS
        );
    }
}
