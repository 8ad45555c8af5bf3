//! Damaged files and full disks.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use quoron_common::call;
use quoron_proto::api;
use quoron_tests::{Cluster, Recorder, SMALL_LOG, eventually, files_in, until};

fn last_chunk(cluster: &Cluster, node: usize) -> PathBuf {
    files_in(&cluster.data_dir(node).join("log")).into_iter().rfind(|path| path.extension().is_some()).unwrap()
}

fn edit(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

fn copy(from: &Path, to: &Path) {
    let _ = fs::remove_dir_all(to);
    assert!(Command::new("cp").arg("-r").args([from, to]).status().unwrap().success());
}

#[tokio::test]
async fn a_node_with_a_damaged_file_stops_and_says_so_while_the_others_go_on() {
    let mut cluster = Cluster::start_with(3, &SMALL_LOG).await;
    let recorder = Recorder::ticking(&cluster, 100).await;
    until("it has a snapshot", async || cluster.status_from(0).await.is_some_and(|it| it.nodes[0].purged_index > 0))
        .await;
    cluster.nodes[0].kill().await;
    let (directory, sound) = (cluster.data_dir(0), cluster.home().join("sound"));
    copy(&directory, &sound);

    let flip = |path: PathBuf, at: fn(usize) -> usize| {
        move || {
            edit(&path, |bytes| {
                let at = at(bytes.len());
                bytes[at] ^= 0x55;
            })
        }
    };
    let remove = |name: &'static str| {
        let path = directory.join(name);
        move || fs::remove_dir_all(&path).or_else(|_| fs::remove_file(&path)).unwrap()
    };
    let cases: [(&dyn Fn(), &str); 8] = [
        (&flip(last_chunk(&cluster, 0), |length| length / 2), "cannot open the Raft log: it is damaged"),
        (&flip(directory.join("snapshot"), |length| length / 2), "cannot read the snapshot"),
        (&flip(directory.join("identity"), |_| 8), "its identity file: it is damaged"),
        (&flip(directory.join("history/0/0.jnl"), |_| 200), "history"),
        (&remove("log"), "cannot open the Raft log: it is missing"),
        (&remove("history"), "the history is damaged"),
        (&remove("snapshot"), "are lost on this node"),
        (&remove("identity"), "its identity file"),
    ];
    for (damage, message) in cases {
        damage();
        cluster.restart(0);
        cluster.nodes[0].fails_with(message).await;
        assert!(cluster.nodes[0].log().lines().last().unwrap().contains("cannot use the data directory node-0"));
        copy(&sound, &directory);
    }
    remove("snapshot")();
    cluster.cli("cluster recover --data-dir node-0").await.fails_with("its snapshot is missing");
    copy(&sound, &directory);
    cluster.restart(0);
    cluster.elect(0).await;
    recorder.assert_unbroken(&cluster, "tick", 100).await;
}

/// A wrong byte must never pass for a torn tail, which would cost every entry after it.
#[tokio::test]
async fn no_wrong_byte_in_the_log_loses_an_acknowledged_write() {
    let mut cluster = Cluster::start(1).await;
    for job in ["first", "last"] {
        cluster.apply(&format!("{{name: {job}, handler: record}}")).await;
    }
    cluster.nodes[0].kill().await;
    let chunk = last_chunk(&cluster, 0);
    let sound = fs::read(&chunk).unwrap();
    let first = sound.windows(5).position(|bytes| bytes == b"first").unwrap();
    for at in (0..24).chain(first - 140..first) {
        fs::write(&chunk, &sound).unwrap();
        edit(&chunk, |bytes| bytes[at] ^= 1);
        cluster.restart(0);
        cluster.nodes[0].fails_with("cannot open the Raft log").await;
    }
}

#[tokio::test]
async fn a_torn_tail_is_repaired() {
    let mut cluster = Cluster::start(3).await;
    let recorder = Recorder::ticking(&cluster, 100).await;
    // A job large enough for its entry to span sectors.
    let large = |turn| format!("{{name: large, handler: record, description: {turn}{}}}", "x".repeat(9000));
    let tears: [fn(&mut Vec<u8>, usize); 3] = [
        |bytes, entry| bytes.truncate(entry + 100),
        |bytes, _| bytes.extend([0; 700]),
        |bytes, entry| bytes[entry.next_multiple_of(4096)..].fill(0),
    ];
    for (turn, tear) in tears.into_iter().enumerate() {
        let node = cluster.follower().await;
        cluster.apply(&large(turn)).await;
        let find = || {
            fs::read(last_chunk(&cluster, node))
                .unwrap()
                .windows(9)
                .position(|it| it == format!("{turn}xxxxxxxx").as_bytes())
        };
        let entry = eventually("the follower has it", async || find()).await;
        cluster.nodes[node].kill().await;
        edit(&last_chunk(&cluster, node), |bytes| tear(bytes, entry));
        cluster.restart(node);
        cluster.elect(node).await;
        assert!(cluster.cli("job export").await.ok().contains(&format!("{turn}xxx")));
    }
    recorder.assert_unbroken(&cluster, "tick", 100).await;
}

#[tokio::test]
async fn a_damaged_table_of_the_history_stops_the_node_that_reads_it() {
    let mut cluster = Cluster::start_with(1, &["--history-bytes", "100000000", "--history-age", "60s"]).await;
    let _recorder = Recorder::ticking(&cluster, 100).await;
    let tables = || {
        files_in(&cluster.data_dir(0).join("history/0/keyspaces"))
            .into_iter()
            .filter(|path| path.parent().unwrap().ends_with("tables"))
    };
    let holds_runs = |path: &PathBuf| fs::read(path).is_ok_and(|bytes| bytes.windows(4).any(|it| it == b"tick"));
    // The newest may be still being written, and a restart would then make it again from the journal.
    until("two parts of the history are closed", async || tables().filter(holds_runs).count() >= 2).await;
    let table = tables().filter(holds_runs).min_by_key(|path| fs::metadata(path).unwrap().modified().unwrap()).unwrap();
    cluster.nodes[0].kill().await;
    edit(&table, |bytes| bytes[100] ^= 0x55);
    cluster.restart(0);
    assert!(
        call!(
            cluster.client,
            instances.list_instances,
            api::ListInstancesRequest { page_size: 1000, ..Default::default() }
        )
        .await
        .is_err()
    );
    cluster.nodes[0].fails_with("it is damaged").await;
}

#[tokio::test]
async fn a_data_directory_of_a_newer_format_is_refused() {
    let mut cluster = Cluster::start(1).await;
    cluster.nodes[0].kill().await;
    edit(&cluster.data_dir(0).join("identity"), |bytes| {
        let end = bytes.len() - 4;
        bytes[5] += 1;
        let checksum = crc32fast::hash(&bytes[4..end]);
        bytes[end..].copy_from_slice(&checksum.to_le_bytes());
    });
    cluster.restart(0);
    cluster.nodes[0].fails_with("use a newer release").await;
}

struct Mount(PathBuf);

impl Drop for Mount {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(&self.0).status();
    }
}

#[tokio::test]
#[ignore = "it needs the right to mount a small disk; .ci/run runs it"]
async fn a_full_disk_stops_that_node_alone_and_it_returns_once_there_is_room() {
    let mut cluster = Cluster::prepare(&[]);
    let disk = Mount(cluster.data_dir(0));
    fs::create_dir(&disk.0).unwrap();
    assert!(
        Command::new("mount").args(["-t", "tmpfs", "-o", "size=8m", "tmpfs"]).arg(&disk.0).status().unwrap().success()
    );
    cluster.grow(3);
    let recorder = Recorder::ticking(&cluster, 100).await;
    for leader in [0, 1] {
        cluster.elect(leader).await;
        assert!(cluster.cli("cluster status").await.ok().contains("is nearly full"));
        assert!(fs::write(disk.0.join("filler"), vec![1; 9 << 20]).is_err());
        cluster.nodes[0].fails_with("No space left on device").await;
        recorder.catch_up("tick").await;
        fs::remove_file(disk.0.join("filler")).unwrap();
        cluster.restart(0);
    }
    cluster.elect(0).await;
    recorder.assert_unbroken(&cluster, "tick", 100).await;
}
