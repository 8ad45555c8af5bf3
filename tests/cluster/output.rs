//! Attempts' output.

use std::{fs, process::Stdio, time::Duration};

use quoron_common::client::Connection;
use quoron_proto::api;
use quoron_tests::{COMMANDS, Cluster, Process, ROOT_TOKEN, until};
use rustix::process::Signal;

#[tokio::test]
async fn output_is_followed_live_through_a_follower_a_failover_and_a_retry() {
    let mut cluster = Cluster::start(3).await;
    let sidecar = cluster.sidecar("a", &COMMANDS).await;
    let script =
        "echo start $QUORON_ATTEMPT; until [ -e go ]; do sleep 0.05; done; echo end >&2; [ $QUORON_ATTEMPT = 2 ]";
    cluster.apply(&format!("{{name: talks, command: '{script}', retry: {{attempts: 2, backoff: 1ms}}}}")).await;
    let (id, follower) = (cluster.trigger("talks").await, cluster.addresses[cluster.follower().await].to_string());
    let mut logs = Process::spawn(
        &mut cluster.cli_command(&["instance", "logs", "-f", &id, "--server", &follower]),
        cluster.home().join("logs"),
    );
    until("the first line is there", async || logs.log() == "start 1\n").await;
    let leader = cluster.leader().await;
    cluster.nodes[leader].kill().await;
    fs::write(cluster.home().join("go"), "").unwrap();

    assert!(logs.exit().await.success());
    assert_eq!(logs.log(), "start 1\nend\nattempt 2\nstart 2\nend\n");
    assert_eq!(cluster.cli(&format!("instance logs {id} --attempt 1")).await.ok(), "start 1\nend\n");
    until("it is mirrored to the sidecar's log", async || sidecar.log().contains("line=\"start 2\"")).await;
}

#[tokio::test]
async fn output_is_any_bytes_outlives_a_restart_and_leaves_its_tail_when_the_executor_is_gone() {
    let cluster = Cluster::start(1).await;
    let mut sidecar = cluster.sidecar("a", &COMMANDS).await;
    let bytes: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..)).take(700_000).collect();
    fs::write(cluster.home().join("bytes"), &bytes).unwrap();
    cluster.apply("[{name: binary, command: cat bytes}, {name: huge, command: head -c 20000000 /dev/zero}]").await;
    let logs = async |id: &str| {
        let output = cluster.cli_command(&["instance", "logs", id]).output().await.unwrap();
        (output.stdout, String::from_utf8(output.stderr).unwrap())
    };
    let (binary, huge) = (
        cluster.ended(&cluster.trigger("binary").await).await.id,
        cluster.ended(&cluster.trigger("huge").await).await.id,
    );
    sidecar.kill().await;
    let mut sidecar = cluster.sidecar("a", &COMMANDS).await;
    assert!(logs(&binary).await == (bytes.clone(), String::new()));
    sidecar.signal(Signal::STOP);
    let thaw = async {
        tokio::time::sleep(Duration::from_secs(4)).await;
        sidecar.signal(Signal::CONT);
    };
    assert!(tokio::join!(logs(&binary), thaw).0 == (bytes.clone(), String::new()), "a slow executor is not gone");
    until("it is ready again", async || cluster.cli("executor list").await.ok().contains("READY")).await;
    let (kept, notice) = logs(&huge).await;
    assert_eq!((kept.len(), &*notice), (16 << 20, "3222784 bytes are no longer kept\n"));

    sidecar.kill().await;
    let (tail, notice) = logs(&binary).await;
    assert!(
        tail == bytes[bytes.len() - 4096..] && notice.starts_with("695904 bytes are gone with the executor a"),
        "{notice}"
    );
}

#[tokio::test]
async fn what_jobs_print_does_not_stay_in_the_nodes_state() {
    let cluster = Cluster::start_with(1, &["--snapshot-after-bytes", "1"]).await;
    let _sidecar = cluster.quiet_sidecar();
    let jobs = (0..100).map(|number| format!("--- {{name: job-{number}, command: head -c 1000000 /dev/zero}}\n"));
    cluster.apply(&jobs.collect::<String>()).await;
    let mut levels = Vec::new();
    for _ in 0..4 {
        let ids =
            futures::future::join_all((0..100).map(async |number| cluster.trigger(&format!("job-{number}")).await))
                .await;
        for id in ids {
            assert_eq!(cluster.ended(&id).await.shards[0].attempts[0].output_bytes, 1_000_000);
        }
        levels
            .push((fs::metadata(cluster.home().join("node-0/snapshot")).unwrap().len(), cluster.nodes[0].megabytes()));
    }
    // Each round prints 100 MB.
    assert!(
        levels.iter().all(|(snapshot, megabytes)| *snapshot < 50_000 && megabytes - levels[0].1 < 50.0),
        "{levels:?}"
    );
}

#[tokio::test]
async fn readers_that_stall_do_not_hold_up_what_else_a_follower_forwards() {
    let cluster = Cluster::start(3).await;
    let _sidecar = cluster.quiet_sidecar();
    cluster.apply("{name: huge, command: head -c 16000000 /dev/zero}").await;
    let id = cluster.ended(&cluster.trigger("huge").await).await.id;
    let follower = cluster.follower().await;
    let mut stalled = Vec::new();
    let read_all = async {
        for _ in 0..6 {
            let request = api::ReadOutputRequest { id: id.clone(), ..Default::default() };
            let own =
                Connection::new(cluster.addresses[follower].clone(), &ROOT_TOKEN.parse().unwrap(), &Default::default());
            stalled.push(own.instances().read_output(request).await.unwrap());
        }
        cluster.cli(&format!("instance logs {id} --server {}", cluster.addresses[follower])).await.ok().len()
    };
    assert_eq!(tokio::time::timeout(Duration::from_secs(60), read_all).await.expect("it is held up"), 16_000_000);
}

#[tokio::test]
async fn a_log_that_nobody_reads_does_not_stop_the_sidecar() {
    let cluster = Cluster::start(1).await;
    let _sidecar =
        cluster.sidecar_command("a").args(COMMANDS).stderr(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    cluster.apply("{name: chatty, command: seq 100000}").await;
    let id = cluster.ended(&cluster.trigger("chatty").await).await.id;
    assert_eq!(cluster.cli(&format!("instance logs {id}")).await.ok().lines().count(), 100_000);
}
