//! Backups, and the stored data of earlier builds.

use std::{fs, os::unix::fs::PermissionsExt, path::Path, process::Command};

use quoron_common::time;
use quoron_proto::api::instance::State;
use quoron_tests::{COMMANDS, Cluster, Recorder, until};

#[tokio::test]
async fn a_restore_keeps_what_was_saved_and_fires_nothing_for_the_past() {
    let mut cluster = Cluster::start(3).await;
    let (recorder, _sidecar) = (Recorder::ticking(&cluster, 100).await, cluster.sidecar("a", &COMMANDS).await);
    cluster
        .apply("[{name: slow, command: sleep 600}, {name: cleanup, after: slow, on: always, handler: record}]")
        .await;
    let (running, token) = (cluster.trigger("slow").await, cluster.cli("token create ci --role viewer").await.ok());
    let delayed = cluster.cli("run slow --delay 1h --request-id once -o json").await.json()["instance"]["id"].clone();
    let old = cluster.cli("cluster backup saved -o json").await.json()["clusterId"].clone();
    assert_eq!(fs::metadata(cluster.home().join("saved")).unwrap().permissions().mode() & 0o077, 0);
    cluster.apply("{name: too-late, handler: record}").await;
    recorder.catch_up("tick").await;
    recorder.catch_up("tick").await;

    cluster.kill_all().await;
    cluster.cli("cluster restore saved --data-dir node-1").await.fails_with("already holds a node's data");
    for node in 0..3 {
        cluster.wipe(node).await;
    }
    let restored_at = time::now();
    cluster.cli("cluster restore saved --data-dir node-1").await.ok();
    let earlier = recorder.take();
    cluster.restart_all();
    assert_ne!(cluster.settled(3).await.cluster_id, old);
    cluster.elect(0).await;

    cluster.cli(&format!("job show too-late --token {}", token.trim())).await.fails_with("there is no job");
    let unknown = cluster.instance(&running).await;
    assert!(unknown.state() == State::Failed && unknown.reason.contains("outcome unknown"), "{unknown:?}");
    assert_eq!(cluster.instance(delayed.as_str().unwrap()).await.state(), State::Waiting);
    assert_eq!(cluster.cli("run slow --delay 1h --request-id once -o json").await.json()["instance"]["id"], delayed);
    assert!(cluster.instances("cleanup").await.is_empty());
    recorder.catch_up("tick").await;
    let last_token = earlier.last().unwrap().assignment.token;
    assert!(recorder.runs("tick").iter().all(|run| run.scheduled > restored_at && run.assignment.token > last_token));

    // Each due time is an instance or in a span, once.
    let mut times: Vec<_> =
        cluster.instances("tick").await.iter().map(|it| time::from_timestamp(it.scheduled_time)).collect();
    for span in cluster.cli("missed tick -o json").await.json()["spans"].as_array().unwrap() {
        assert!(span["reason"].as_str().unwrap().contains("may have run"));
        let [from, to] =
            ["fromTime", "toTime"].map(|key| span[key].as_str().unwrap().parse::<jiff::Timestamp>().unwrap());
        times.extend((from.as_millisecond()..=to.as_millisecond()).step_by(100));
    }
    times.sort_unstable();
    assert!(times[0] == earlier[0].scheduled && times.windows(2).all(|pair| pair[1] - pair[0] == 100), "{times:?}");
}

#[tokio::test]
async fn a_backup_that_is_damaged_or_newer_is_refused_before_anything_is_written() {
    let mut cluster = Cluster::start(1).await;
    cluster.apply("{name: manual, handler: record}").await;
    cluster.cli("cluster backup saved --without-history").await.ok();
    let whole = fs::read(cluster.home().join("saved")).unwrap();
    let changed = |at: usize, to: u8| [&whole[..at], &[to], &whole[at + 1..]].concat();
    let name = whole.windows(6).position(|bytes| bytes == b"manual").unwrap();
    for (bytes, message) in [
        (whole[..whole.len() - 1].to_vec(), "cut short"),
        (changed(name, b'M'), "its checksum does not match"),
        (changed(19, 9), "it has format 9"),
        (b"name: manual".to_vec(), "it is not a backup"),
    ] {
        fs::write(cluster.home().join("bad"), bytes).unwrap();
        cluster.cli("cluster restore bad --data-dir new").await.fails_with(message);
        assert!(!cluster.home().join("new").exists());
    }
    cluster.wipe(0).await;
    cluster.cli("cluster restore saved --data-dir node-0").await.ok();
    cluster.restart(0);
    cluster.cli("job show manual").await.ok();
}

#[tokio::test]
async fn backups_in_a_directory_are_named_by_time_and_only_the_newest_are_kept() {
    let cluster = Cluster::start(1).await;
    let directory = cluster.home().join("backups");
    fs::create_dir(&directory).unwrap();
    let others =
        ["notes", "quoron-20200102T000000Z.backup", "quoron-20200101T000000Z.backup"].map(|name| directory.join(name));
    others.iter().for_each(|path| fs::write(path, "").unwrap());
    let saved = cluster.cli("cluster backup backups --keep 2 -o json").await.json();
    let [notes, newer, _] = others;
    assert_eq!(
        quoron_tests::files_in(&directory),
        [notes, newer, cluster.home().join(saved["file"].as_str().unwrap())]
    );
}

/// tests/fixtures/make.sh says what they hold.
#[tokio::test]
async fn the_data_directory_and_the_backup_of_every_format_open_whole() {
    let fixtures = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures")).unwrap();
    let formats: Vec<_> = fixtures.map(|entry| entry.unwrap().path()).filter(|path| path.is_dir()).collect();
    assert!(!formats.is_empty());
    for (format, is_backup) in formats.iter().flat_map(|format| [(format, false), (format, true)]) {
        let mut cluster = Cluster::prepare(&["--history-age", "36500d"]);
        if is_backup {
            fs::copy(format.join("backup"), cluster.home().join("saved")).unwrap();
            cluster.cli("cluster restore saved --data-dir node-0").await.ok();
        } else {
            let mut tar = Command::new("tar");
            assert!(
                tar.arg("xzf").arg(format.join("data.tar.gz")).current_dir(cluster.home()).status().unwrap().success()
            );
        }
        cluster.grow(1);
        let expected = |name: &str| fs::read_to_string(format.join(name)).unwrap();
        assert_eq!(cluster.cli("job export").await.ok(), expected("jobs.yaml"));
        let token = expected("viewer-token");
        for (line, file) in
            [("instance list --limit 1000", "instances.txt"), ("missed paused", "missed.txt"), ("audit", "audit.txt")]
        {
            let shown = cluster.cli(&format!("{line} --token {}", token.trim())).await.ok();
            let words = |line: &str| line.split_whitespace().take(3).collect::<Vec<_>>().join(" ");
            let shown: Vec<_> = shown.lines().map(words).collect();
            assert!(expected(file).lines().all(|line| shown.contains(&words(line))), "{file}: {shown:#?}");
        }
        assert!(cluster.cli("namespace show").await.ok().contains("of 1234"));

        // It works on, and can be the first of a cluster.
        cluster.grow(1);
        cluster.settled(2).await;
        let _sidecar = cluster.sidecar("new", &COMMANDS).await;
        until("a job runs", async || cluster.cli("run sharded --wait").await.success).await;
    }
}
