//! Nodes that come, go, lose their disks, move and are upgraded.

use quoron_common::time::{self, SECOND};
use quoron_proto::api::node::Role;
use quoron_tests::{Cluster, Output, Recorder, SMALL_LOG, eventually, free_address, until};
use rustix::process::Signal;

#[tokio::test]
async fn a_cluster_grows_from_one_node_to_five_and_shrinks_again_under_load() {
    let mut cluster = Cluster::start_with(1, &SMALL_LOG).await;
    let recorder = Recorder::ticking(&cluster, 100).await;
    for size in [3, 5] {
        cluster.grow(2);
        cluster.settled(size).await;
    }
    cluster.elect(4).await;
    recorder.assert_unbroken(&cluster, "tick", 100).await;

    // The leader goes first, then one that is down, by its id.
    cluster.nodes[3].kill().await;
    let status = cluster.status_from(0).await.unwrap();
    let down = status.nodes.iter().find(|node| node.role() == Role::Unreachable).unwrap().id.clone();
    for (node, name) in [(4, None), (3, Some(down)), (2, None), (1, None)] {
        let name = name.unwrap_or_else(|| cluster.addresses[node].to_string());
        cluster.cli(&format!("cluster remove {name}")).await.ok();
        assert_eq!(cluster.nodes[node].exit().await.success(), node != 3);
    }
    cluster.settled(1).await;
    cluster.cli(&format!("cluster remove {}", cluster.addresses[0])).await.fails_with("the only voting node");
    recorder.assert_unbroken(&cluster, "tick", 100).await;

    cluster.restart(3);
    cluster.nodes[3].fails_with("has been removed").await;
    cluster.wipe(3).await;
    cluster.restart(3);
    cluster.settled(2).await;
}

#[tokio::test]
async fn a_removal_that_would_cost_the_quorum_is_refused() {
    let mut cluster = Cluster::start(3).await;
    let (leader, down) = (cluster.leader().await, cluster.follower().await);
    cluster.nodes[down].kill().await;
    let remove = async |name: String| cluster.cli(&format!("cluster remove {name}")).await;
    remove(cluster.addresses[3 - leader - down].to_string()).await.fails_with("too few of the other nodes answer");
    remove("nobody:1".into()).await.fails_with("no member has the address");
}

#[tokio::test]
async fn each_node_in_turn_loses_its_disk_and_gets_the_state_and_the_history_back() {
    let mut cluster = Cluster::start_with(3, &SMALL_LOG).await;
    let recorder = Recorder::ticking(&cluster, 100).await;
    let first = cluster.settled(3).await;
    for node in 0..3 {
        cluster.wipe(node).await;
        cluster.restart(node);
        let status = cluster.settled(3).await;
        assert!(status.cluster_id == first.cluster_id && status.nodes[node].id != first.nodes[node].id);
    }
    recorder.assert_unbroken(&cluster, "tick", 100).await;
}

#[tokio::test]
async fn two_empty_disks_found_no_cluster_and_the_third_is_recovered() {
    let mut cluster = Cluster::start(3).await;
    let recorder = Recorder::ticking(&cluster, 200).await;
    cluster.elect(2).await;
    cluster.apply("{name: last-write, handler: record}").await;
    let old = cluster.settled(3).await.cluster_id;
    for node in [0, 1] {
        cluster.wipe(node).await;
    }
    [0, 1].into_iter().for_each(|node| cluster.restart(node));
    for node in 0..3 {
        cluster.nodes[node].says("quoron cluster recover").await;
        let status = cluster.status_from(node).await.unwrap();
        assert_eq!((&*status.leader, &*status.cluster_id), ("", if node == 2 { &*old } else { "" }));
        assert!(status.warnings.concat().contains("quoron cluster recover"));
    }

    cluster.cli("cluster recover --data-dir node-2").await.fails_with("another process is using it");
    cluster.nodes[2].kill().await;
    cluster.cli("cluster recover --data-dir nowhere").await.fails_with("holds no data of a cluster");
    let (before, last_token) = (time::now(), recorder.take().last().unwrap().assignment.token);
    let new = cluster.cli("cluster recover --data-dir node-2 -o json").await.json()["clusterId"].clone();
    cluster.restart(2);
    assert!(cluster.settled(3).await.cluster_id == new && new != old);
    cluster.cli("job show last-write").await.ok();
    recorder.catch_up("tick").await;
    assert!(recorder.runs("tick").iter().all(|run| run.scheduled > before && run.assignment.token > last_token));
    assert!(cluster.cli("missed tick").await.ok().contains("may have run"));
}

#[tokio::test]
async fn nodes_of_a_cluster_that_has_been_recovered_stop_instead_of_forming_a_second() {
    let mut cluster = Cluster::start(3).await;
    cluster.settled(3).await;
    cluster.kill_all().await;
    cluster.cli("cluster recover --data-dir node-0").await.ok();
    cluster.restart_all();
    for node in [1, 2] {
        cluster.nodes[node].fails_with("has been restored or recovered").await;
    }
    cluster.settled(1).await;
}

#[tokio::test]
async fn a_node_that_is_given_the_peers_of_another_cluster_is_refused_and_neither_changes() {
    let (ours, mut theirs) = (Cluster::start(3).await, Cluster::start(3).await);
    let ids =
        async |cluster: &Cluster| cluster.settled(3).await.nodes.into_iter().map(|node| node.id).collect::<Vec<_>>();
    let before = (ids(&ours).await, ids(&theirs).await);
    theirs.nodes[0].kill().await;
    let (address, peers) = (theirs.addresses[0].to_string(), format!("{},{}", ours.servers(), theirs.addresses[0]));
    for secret in [quoron_tests::CLUSTER_SECRET, "another"] {
        let mut command =
            theirs.cli_command(&["server", "--data-dir", "node-0", "--listen", &address, "--peers", &peers]);
        command.env("QUORON_CLUSTER_SECRET", secret).env("QUORON_ROOT_TOKEN", "root");
        Output::of(&mut command, "").await.fails_with("--peers names nodes of another cluster");
    }
    theirs.restart(0);
    assert_eq!((ids(&ours).await, ids(&theirs).await), before);
}

#[tokio::test]
async fn nodes_restart_one_by_one_and_one_that_returns_does_not_depose_the_leader() {
    let mut cluster = Cluster::start(3).await;
    let recorder = Recorder::ticking(&cluster, SECOND).await;
    for node in 0..3 {
        cluster.nodes[node].signal(Signal::TERM);
        assert!(cluster.nodes[node].exit().await.success());
        recorder.catch_up("tick").await;
        let leader = cluster.leader().await;
        cluster.restart(node);
        cluster.settled(3).await;
        recorder.catch_up("tick").await;
        assert_ne!(cluster.leader().await, node, "{leader} led");
    }
    recorder.assert_unbroken(&cluster, "tick", SECOND).await;
}

#[tokio::test]
async fn nodes_that_come_back_at_other_addresses_keep_their_places_even_if_the_quorum_needs_them() {
    let mut cluster = Cluster::start(2).await;
    let recorder = Recorder::ticking(&cluster, 100).await;
    let (before, moved) = (cluster.settled(2).await, cluster.follower().await);
    cluster.nodes[moved].kill().await;
    cluster.nodes[1 - moved].says("no majority").await;
    cluster.addresses[moved] = free_address();
    cluster.grow(0);
    cluster.restart(moved);
    cluster.elect(moved).await;
    let status = cluster.settled(2).await;
    assert_eq!(status.nodes.iter().find(|node| node.address == status.leader).unwrap().id, before.nodes[moved].id);
    recorder.assert_unbroken(&cluster, "tick", 100).await;
}

#[tokio::test]
async fn a_first_node_that_names_no_peers_and_loses_its_disk_founds_no_second_cluster() {
    let mut cluster = Cluster::start(1).await;
    cluster.grow(2);
    let id = cluster.settled(3).await.cluster_id;
    cluster.wipe(0).await;
    let all = cluster.addresses.clone();
    cluster.addresses.truncate(1);
    cluster.restart(0);
    cluster.addresses = all;
    cluster.settled(3).await;
    assert_eq!(cluster.status_from(0).await.unwrap().cluster_id, id);
}

#[tokio::test]
async fn the_status_shows_each_nodes_role_lag_version_clock_and_disk() {
    let cluster = Cluster::start(3).await;
    cluster.settled(3).await;
    let status = cluster.cli("cluster status -o json").await.json();
    for node in status["nodes"].as_array().unwrap() {
        assert!(
            node["version"] == env!("CARGO_PKG_VERSION") && node["lag"].is_string() && node["clockOffset"].is_string()
        );
        assert!(node["diskUsedBytes"] != "0" && node["diskFreeBytes"] != "0", "{node}");
    }
    let table = cluster.cli("cluster status").await.ok();
    assert!(table.matches("FOLLOWER").count() == 2 && table.matches(" free").count() == 3, "{table}");
}

#[tokio::test]
async fn the_cluster_version_rises_only_once_every_node_knows_it() {
    let mut cluster = Cluster::start_with(3, &["--max-cluster-version", "1"]).await;
    let recorder = Recorder::ticking(&cluster, 200).await;
    let old_flags = std::mem::take(&mut cluster.flags);
    for node in 0..3 {
        cluster.cli("token create ci --role viewer").await.fails_with("need the cluster version 2");
        cluster.cli_with_input("apply -f -", "{name: a, handler: h, exclusive: true}").await.fails_with("version 2");
        assert_eq!(cluster.settled(3).await.cluster_version, 1);
        cluster.nodes[node].kill().await;
        cluster.restart(node);
        cluster.settled(3).await;
    }
    until("the version rises", async || cluster.cli("token create ci --role viewer").await.success).await;
    recorder.assert_unbroken(&cluster, "tick", 200).await;

    cluster.flags = old_flags;
    let node = eventually("a follower knows it", async || {
        let node = cluster.follower().await;
        cluster.status_from(node).await.filter(|status| status.cluster_version == 2).map(|_| node)
    })
    .await;
    cluster.nodes[node].kill().await;
    cluster.restart(node);
    cluster.nodes[node].fails_with("the cluster is at version 2").await;
    cluster.wipe(node).await;
    cluster.restart(node);
    cluster.nodes[node].says("does not let it join: the cluster is at version 2").await;
}

#[tokio::test]
async fn all_but_the_named_nodes_are_removed_and_one_that_may_rejoin_does_so_at_its_next_start() {
    let mut cluster = Cluster::start_with(3, &["--rejoin"]).await;
    let before = cluster.settled(3).await.nodes.remove(2).id;
    cluster.cli("cluster remove --all-but nobody").await.fails_with("names no member");
    cluster.cli(&format!("cluster remove --all-but {}", cluster.addresses[0])).await.ok();
    cluster.nodes[2].says("has been removed").await;
    cluster.settled(1).await;
    cluster.nodes[2].signal(Signal::TERM);
    assert!(cluster.nodes[2].exit().await.success());
    cluster.restart(2);
    assert_ne!(cluster.settled(2).await.nodes[1].id, before);
}
