//! A million triggers on three nodes: as a flood that coalesces, as one that queues, and as a delay queue.
//!
//! `cargo bench --workspace --bench triggers -- [coalesce | queue | delay]...`

#![allow(clippy::unwrap_used, reason = "a benchmark fails by panicking")]

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use quoron_common::{
    call,
    credentials::unique_id,
    time::{self, SECOND},
};
use quoron_executor::Attempt;
use quoron_proto::api;
use quoron_tests::{Cluster, Process};
use tonic::{Code, Status};
use tonic_types::StatusExt;

const TRIGGERS: u32 = 1_000_000;
const KEYS: u32 = 1000;
const BATCH: u32 = 2000;

#[tokio::main(flavor = "current_thread")]
async fn main() {
    for case in quoron_tests::cases(&["coalesce", "queue", "delay"]) {
        match &*case {
            "coalesce" | "queue" => flood(&case).await,
            "delay" => delay_queue().await,
            _ => panic!("{case} is not coalesce, queue or delay"),
        }
    }
}

/// One call at a time, so that each key's updates arrive in order.
async fn send(cluster: &Cluster, from: u32, trigger: impl Fn(u32) -> api::Trigger) -> Result<(), Status> {
    let triggers = (from..from + BATCH).map(trigger).collect();
    let request =
        api::BatchTriggerJobRequest { name: "job".into(), request_id: unique_id(), triggers, ..Default::default() };
    call!(cluster.client, jobs.batch_trigger_job, request).await.map(drop)
}

async fn usage(cluster: &Cluster) -> api::Quota {
    call!(cluster.client, namespaces.get_namespace, api::GetNamespaceRequest::default()).await.unwrap().usage.unwrap()
}

async fn drained(cluster: &Cluster) {
    for _ in 0..3000 {
        if matches!(usage(cluster).await, api::Quota { instances: 0, delayed: 0, .. }) {
            return;
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    panic!("the triggers have not all run");
}

/// Price updates for a handler that takes 100 ms. A refused batch is dropped.
async fn flood(overlap: &str) {
    let cluster = Cluster::start(3).await;
    let seen = Arc::new(Mutex::new((0u32, HashMap::new())));
    let noted = Arc::clone(&seen);
    let reprice = move |attempt: Attempt| {
        let (runs, prices) = &mut *noted.lock();
        *runs += 1;
        prices.insert(attempt.key().parse::<u32>().unwrap(), attempt.param("price").unwrap().parse::<u32>().unwrap());
        async {
            tokio::time::sleep(Duration::from_millis(100)).await;
            Ok(())
        }
    };
    let executor =
        tokio::spawn(cluster.executor().slots(KEYS).handler("reprice", reprice).run_until(std::future::pending()));
    cluster.apply(&format!("{{name: job, handler: reprice, overlap: {overlap}}}")).await;

    let update = |price: u32| api::Trigger {
        key: (price % KEYS).to_string(),
        params: [("price".into(), price.to_string())].into(),
        ..Default::default()
    };
    let (began, mut memory) = (Instant::now(), Vec::new());
    let (mut accepted, mut last_accepted, mut first_refusal) = (0, 0, None);
    for from in (0..TRIGGERS).step_by(BATCH as usize) {
        match send(&cluster, from, update).await {
            Ok(()) => (accepted, last_accepted) = (accepted + BATCH, from + BATCH),
            Err(status) => {
                assert_eq!(status.code(), Code::ResourceExhausted);
                first_refusal.get_or_insert((accepted, status.get_details_retry_info().unwrap().retry_delay.unwrap()));
            }
        }
        if (from + BATCH).is_multiple_of(TRIGGERS / 5) {
            memory.push(cluster.largest_megabytes() as u32);
        }
    }
    let rate = f64::from(TRIGGERS) / began.elapsed().as_secs_f64();
    drained(&cluster).await;
    executor.abort();
    let (runs, prices) = &*seen.lock();
    let current = (0..KEYS).filter(|key| prices.get(key) == Some(&(last_accepted - KEYS + key))).count();
    println!(
        "{overlap}: answered_per_s={rate:.0} accepted={accepted} runs={runs} keys_on_last_value={current}/{KEYS} \
         largest_node_mb_by_fifths={memory:?} first_refusal_and_hint={first_refusal:?}"
    );
}

/// The triggers come due over 40 s, starting a minute after the first is sent.
async fn delay_queue() {
    let mut cluster = Cluster::start(3).await;
    let lateness = Arc::new(Mutex::new(Vec::new()));
    let noted = Arc::clone(&lateness);
    let first = time::now() + 60 * SECOND;
    let due = move |order: u32| first + i64::from(order % 40_000);
    let remind = move |attempt: Attempt| {
        noted.lock().push(time::now() - due(attempt.param("order").unwrap().parse().unwrap()));
        std::future::ready(Ok(()))
    };
    let executor =
        tokio::spawn(cluster.executor().slots(10_000).handler("remind", remind).run_until(std::future::pending()));
    cluster.apply("{name: job, handler: remind, overlap: allow}").await;

    let reminder = |order: u32| api::Trigger {
        at: time::to_timestamp(due(order)),
        params: [("order".into(), order.to_string())].into(),
        ..Default::default()
    };
    let began = Instant::now();
    for from in (0..TRIGGERS).step_by(BATCH as usize) {
        send(&cluster, from, reminder).await.unwrap();
    }
    let (rate, waiting_mb) = (f64::from(TRIGGERS) / began.elapsed().as_secs_f64(), cluster.largest_megabytes() as u32);
    tokio::time::sleep(Duration::from_secs(5)).await;
    let peak_mb = cluster.nodes.iter().map(Process::peak_megabytes).fold(0.0, f64::max);

    cluster.kill_all().await;
    let began = Instant::now();
    cluster.restart_all();
    cluster.leader().await;
    let (kept, restart) = (usage(&cluster).await.delayed, began.elapsed());
    let restarted_mb = cluster.largest_megabytes() as u32;
    drained(&cluster).await;
    executor.abort();
    let mut lateness = lateness.lock().clone();
    lateness.sort_unstable();
    println!(
        "delay: accepted_per_s={rate:.0} largest_node_mb={waiting_mb} peak_mb={peak_mb:.0} restart={restart:.1?} kept={kept} \
         mb_after_restart={restarted_mb} runs={} early={} lateness_p99_ms={}",
        lateness.len(),
        lateness.partition_point(|late| *late < 0),
        lateness[lateness.len() * 99 / 100],
    );
}
