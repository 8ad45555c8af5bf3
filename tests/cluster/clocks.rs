//! Wall clocks that step, under libfaketime.

use std::{fs, path::Path, time::Duration};

use quoron_common::time::{self, MINUTE, SECOND};
use quoron_tests::{Cluster, Recorder, files_in, until};

/// Three nodes, each with a clock that follows a file.
async fn start(flags: &[&str]) -> Cluster {
    let is_folder = |path: &std::path::PathBuf| path.is_dir();
    let folders =
        fs::read_dir("/usr/lib").unwrap().map(|entry| entry.unwrap().path().join("faketime")).filter(is_folder);
    let library = folders.flat_map(|folder| files_in(&folder)).find(|path| path.ends_with("libfaketimeMT.so.1"));
    let library = library.expect("libfaketime is installed").display().to_string();
    let mut cluster = Cluster::prepare(flags);
    for node in 0..3 {
        step(&cluster, node, "+0");
        cluster.env.extend(
            [
                ("LD_PRELOAD", library.clone()),
                ("FAKETIME_TIMESTAMP_FILE", format!("clock-{node}")),
                ("FAKETIME_NO_CACHE", "1".into()),
                ("FAKETIME_DONT_FAKE_MONOTONIC", "1".into()),
            ]
            .map(|(name, value)| (Some(node), name, value)),
        );
    }
    cluster.grow(3);
    cluster.settled(3).await;
    cluster
}

fn step(cluster: &Cluster, node: usize, offset: &str) {
    let (draft, file): (&Path, _) = (&cluster.home().join("draft"), cluster.home().join(format!("clock-{node}")));
    fs::write(draft, offset).unwrap();
    fs::rename(draft, file).unwrap();
}

async fn warns_of(cluster: &Cluster, what: &str) {
    until(what, async || cluster.cli("cluster status").await.stdout.contains(what)).await;
}

async fn next_fire(cluster: &Cluster, job: &str) -> time::Millis {
    let shown = cluster.cli(&format!("job show {job} -o json")).await.json();
    shown["status"]["nextFireTimes"][0].as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_millisecond()
}

#[tokio::test]
#[ignore = "it needs libfaketime; .ci/run runs it"]
async fn a_leader_whose_clock_steps_hands_over_and_nothing_fires_twice_or_early() {
    let cluster = start(&["--history-age", "7d"]).await;
    let recorder = Recorder::ticking(&cluster, SECOND).await;
    for offset in ["-3", "+30d"] {
        let leader = cluster.leader().await;
        recorder.catch_up("tick").await;
        step(&cluster, leader, offset);
        until("it has handed over", async || cluster.leader().await != leader).await;
        warns_of(&cluster, &format!("the clock of {} differs", cluster.addresses[leader])).await;
        // Even when it is made to lead.
        cluster.cli(&format!("cluster transfer {}", cluster.addresses[leader])).await;
        tokio::time::sleep(Duration::from_secs(10)).await;
        assert!(next_fire(&cluster, "tick").await < time::now() + 2 * SECOND);
        step(&cluster, leader, "+0");
        // It has pruned nothing either.
        cluster.elect(leader).await;
        recorder.assert_unbroken(&cluster, "tick", SECOND).await;
    }
    assert!(recorder.runs("tick").iter().all(|run| run.started >= run.scheduled));
}

#[tokio::test]
#[ignore = "it needs libfaketime; .ci/run runs it"]
async fn a_jump_of_every_clock_holds_firing_and_pruning_until_it_is_corrected_or_confirmed() {
    let mut cluster = start(&["--history-age", "7d"]).await;
    let recorder = Recorder::ticking(&cluster, 200).await;
    let token = cluster.cli("token create brief --role viewer --ttl 3s").await.ok();
    (0..3).for_each(|node| step(&cluster, node, "+30d"));
    warns_of(&cluster, "so nothing fires").await;
    let leader = cluster.leader().await;
    cluster.nodes[leader].says("confirm-clock").await;
    // A node that has not seen the jump holds too.
    cluster.nodes[leader].kill().await;
    cluster.restart(leader);
    cluster.elect(leader).await;
    let held_at = next_fire(&cluster, "tick").await;
    tokio::time::sleep(Duration::from_secs(3)).await;
    assert!(held_at < time::now() && next_fire(&cluster, "tick").await == held_at);
    cluster.cli(&format!("job list --token {}", token.trim())).await.fails_with("expired");
    (0..3).for_each(|node| step(&cluster, node, "+0"));
    recorder.assert_unbroken(&cluster, "tick", 200).await;

    cluster.apply("[{name: tick, handler: record}, {name: often, every: 1m, handler: record}]").await;
    (0..3).for_each(|node| step(&cluster, node, "+10m"));
    warns_of(&cluster, "so nothing fires").await;
    assert!(recorder.runs("often").len() <= 1);
    cluster.cli("cluster confirm-clock").await.ok();
    until("it fires by the new time", async || recorder.runs("often").len() >= 10).await;
    cluster.elect(cluster.follower().await).await;
    until("the hold is over", async || !cluster.cli("cluster status").await.ok().contains("nothing fires")).await;
    assert!(next_fire(&cluster, "often").await > time::now() + 9 * MINUTE);
}
