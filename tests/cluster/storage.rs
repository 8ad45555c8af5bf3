//! Snapshots, log purge, the history, and the data directory.

use quoron_proto::api;
use quoron_tests::{Cluster, Output, Recorder, SMALL_LOG, eventually, until};
use tokio_stream::StreamExt;

#[tokio::test]
async fn a_node_that_fell_behind_the_purged_log_gets_the_state_and_the_history() {
    let mut cluster = Cluster::start_with(3, &SMALL_LOG).await;
    let recorder = Recorder::start(cluster.executor()).await;
    cluster.apply("[{name: tick, every: 100ms, handler: record}, {name: manual, handler: record}]").await;
    recorder.catch_up("tick").await;
    let (leader, behind) = (cluster.leader().await, cluster.follower().await);
    cluster.nodes[behind].kill().await;
    let first_reply = cluster.cli("run manual --request-id once").await.ok();

    let progress = async || {
        eventually("the leader answers", async || cluster.status_from(leader).await).await.nodes.remove(leader)
    };
    let reached = progress().await.applied_index;
    until("the log is purged", async || progress().await.purged_index > reached).await;
    cluster.restart(behind);
    until("it has the snapshot", async || cluster.nodes[behind].log().contains("installed a snapshot")).await;

    cluster.elect(behind).await;
    recorder.assert_unbroken(&cluster, "tick", 100).await;
    assert_eq!(cluster.cli("run manual --request-id once").await.ok(), first_reply);
}

#[tokio::test]
async fn a_restart_from_a_snapshot_keeps_jobs_and_history() {
    let mut cluster = Cluster::start_with(1, &SMALL_LOG).await;
    let recorder = Recorder::start(cluster.executor()).await;
    cluster.apply("{name: tick, every: 100ms, handler: record}").await;
    for _ in 0..3 {
        let purged = async || Some(cluster.status_from(0).await?.nodes[0].purged_index);
        let before = eventually("the node answers", purged).await;
        until("the log is purged again", async || purged().await > Some(before)).await;
        cluster.kill_all().await;
        cluster.restart_all();
    }
    recorder.assert_unbroken(&cluster, "tick", 100).await;
}

#[tokio::test]
async fn a_node_refuses_settings_that_are_unsafe_or_cannot_work() {
    let cluster = Cluster::start(1).await;
    let address = quoron_tests::free_address().to_string();
    let server = async |flags: &[&str], unset: &str| {
        let mut command = cluster.cli_command(&["server", "--data-dir", "node-0"]);
        command.args(flags).env("QUORON_CLUSTER_SECRET", "a").env("QUORON_ROOT_TOKEN", "b").env_remove(unset);
        Output::of(&mut command, "").await
    };
    server(&["--listen", &address], "NOTHING").await.fails_with("another process is using it");
    server(&["--listen", &address], "QUORON_ROOT_TOKEN").await.fails_with("QUORON_ROOT_TOKEN is not set");
    server(&["--listen", &address, "--peers", "127.0.0.1:1"], "NOTHING")
        .await
        .fails_with("--peers does not name this node");
    server(&["--listen", &address.replace("127.0.0.1", "0.0.0.0")], "NOTHING").await.fails_with("--plaintext");
}

#[tokio::test]
async fn history_past_its_age_is_pruned() {
    let cluster = Cluster::start_with(1, &["--history-age", "3s"]).await;
    let _recorder = Recorder::start(cluster.executor()).await;
    cluster.apply("{name: manual, handler: record}").await;
    let mut watch =
        cluster.node(0).instances().watch_instances(api::WatchInstancesRequest::default()).await.unwrap().into_inner();
    let resume_token = watch.message().await.unwrap().unwrap().resume_token;
    let old = cluster.ended(&cluster.trigger("manual").await).await.id;
    until("it is pruned", async || cluster.instances("manual").await.is_empty()).await;
    cluster.cli(&format!("instance show {old}")).await.fails_with("there is no instance");
    if cfg!(target_os = "linux") {
        until("its room on the disk is free", async || cluster.nodes[0].deleted_files().is_empty()).await;
    }

    let resumed = cluster
        .node(0)
        .instances()
        .watch_instances(api::WatchInstancesRequest { resume_token, ..Default::default() })
        .await;
    let statuses: Vec<_> = resumed.unwrap().into_inner().filter_map(Result::err).collect().await;
    assert_eq!(statuses[0].code(), tonic::Code::OutOfRange);
}
