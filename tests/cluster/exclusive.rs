//! An exclusive attempt is dead before its replacement starts.

use std::{fs, sync::Arc, time::Duration};

use parking_lot::Mutex;
use quoron_executor::{Attempt, Executor};
use quoron_proto::api::{attempt::Outcome, instance::State};
use quoron_tests::{COMMANDS, Cluster, EXECUTOR_TOKEN, Process, Proxy, until};
use rustix::process::{Pid, Signal, kill_process};
use tokio_util::task::AbortOnDropHandle;

/// The first attempt holds a lock for ever, and ignores SIGTERM. A later one succeeds only if it can take the lock.
const JOB: &str = r#"
name: alone
exclusive: true
kill_grace: 1h
command: |
  [ $QUORON_ATTEMPT = 1 ] || exec flock -n lock true
  exec 9>lock; flock 9; trap 'touch asked' TERM; echo $PPID >runner; touch started
  while :; do sleep 0.05; done
"#;

async fn start_on_a(cluster: &Cluster, server: &str) -> (Process, String) {
    let mut command = quoron_tests::command("quoron-executor", cluster.home());
    command.args(["--server", server, "--id", "a", "--data-dir", "a", "--token", EXECUTOR_TOKEN]).args(COMMANDS);
    let sidecar = Process::spawn(&mut command, cluster.home().join("a.log"));
    cluster.apply(JOB).await;
    let id = cluster.trigger("alone").await;
    until("it has started", async || cluster.home().join("started").exists()).await;
    (sidecar, id)
}

async fn assert_replaced_cleanly(cluster: &Cluster, id: &str) {
    let instance = cluster.ended(id).await;
    let outcomes: Vec<_> = instance.shards[0].attempts.iter().map(|attempt| attempt.outcome()).collect();
    assert_eq!((instance.state(), &*outcomes), (State::Succeeded, &[Outcome::Lost, Outcome::Succeeded][..]));
}

#[tokio::test]
async fn a_sidecar_that_is_cut_off_frozen_or_killed_leaves_no_exclusive_command_running() {
    let cases = [(None, false), (Some(Signal::STOP), false), (Some(Signal::KILL), false), (Some(Signal::STOP), true)]
        .map(async |(signal, kills_runner)| {
            let cluster = Cluster::start(1).await;
            let proxy = Proxy::to(&cluster.addresses[0]).await;
            let (a, id) = start_on_a(&cluster, &proxy.address.to_string()).await;
            let _b = cluster.sidecar("b", &COMMANDS).await;
            match signal {
                Some(signal) => a.signal(signal),
                None => drop(proxy),
            }
            if kills_runner {
                let runner = fs::read_to_string(cluster.home().join("runner")).unwrap().trim().parse().unwrap();
                kill_process(Pid::from_raw(runner).unwrap(), Signal::KILL).unwrap();
            }
            assert_replaced_cleanly(&cluster, &id).await;
            assert_eq!(cluster.home().join("asked").exists(), signal.is_none());
        });
    futures::future::join_all(cases).await;
}

#[tokio::test]
async fn another_process_with_the_same_id_waits_for_the_lease() {
    let cluster = Cluster::start(1).await;
    let (a, id) = start_on_a(&cluster, &cluster.servers()).await;
    a.signal(Signal::STOP);
    fs::rename(cluster.home().join("a"), cluster.home().join("elsewhere")).unwrap();
    let twin = cluster.sidecar("a", &COMMANDS).await;
    assert!(twin.log().contains("holds an exclusive attempt in another process"));
    assert_replaced_cleanly(&cluster, &id).await;
}

#[tokio::test]
async fn an_exclusive_attempt_lives_through_a_failover_but_not_without_a_quorum() {
    let mut cluster = Cluster::start(3).await;
    let (_a, id) = start_on_a(&cluster, &cluster.servers()).await;
    let first = cluster.leader().await;
    cluster.nodes[first].kill().await;
    tokio::time::sleep(Duration::from_secs(11)).await;
    assert!(!cluster.home().join("asked").exists() && cluster.instance(&id).await.shards[0].attempts.len() == 1);

    let last = 3 - first - cluster.leader().await;
    cluster.nodes[last].kill().await;
    until("it is asked to stop", async || cluster.home().join("asked").exists()).await;
    cluster.restart(last);
    assert_replaced_cleanly(&cluster, &id).await;
}

#[tokio::test]
async fn a_handler_that_hears_nothing_is_dropped_before_its_replacement_starts() {
    let cluster = Cluster::start(1).await;
    let (proxy, steps) = (Proxy::to(&cluster.addresses[0]).await, Arc::new(Mutex::new(Vec::new())));
    let run = |executor: Executor| {
        let steps = Arc::clone(&steps);
        let work = move |attempt: Attempt| {
            let steps = Arc::clone(&steps);
            async move {
                let number = attempt.assignment().attempt;
                for _ in 0..if number == 1 { u32::MAX } else { 20 } {
                    steps.lock().push(number);
                    tokio::time::sleep(Duration::from_millis(20)).await;
                }
                Ok(())
            }
        };
        AbortOnDropHandle::new(tokio::spawn(executor.handler("work", work).run_until(std::future::pending())))
    };
    let _a = run(Executor::new([proxy.address.clone()], EXECUTOR_TOKEN.parse().unwrap()));
    cluster.apply("{name: alone, handler: work, exclusive: true}").await;
    let id = cluster.trigger("alone").await;
    until("it has started", async || !steps.lock().is_empty()).await;
    let _b = run(cluster.executor());
    drop(proxy);
    assert_replaced_cleanly(&cluster, &id).await;
    assert!(steps.lock().is_sorted());
}

#[tokio::test]
async fn work_that_an_executor_cannot_end_is_never_exclusive() {
    let cluster = Cluster::start(1).await;
    let _forwarder = cluster.sidecar("a", &["--forward", "http://127.0.0.1:1"]).await;
    let apply =
        async |work| cluster.cli_with_input("apply -f -", &format!("{{name: a, exclusive: true, {work}}}")).await;
    apply("http: {url: 'http://a/'}").await.fails_with("cannot be used together with http");
    assert!(apply("handler: h").await.stderr.contains("no ready executor"));
}
