//! Real `quoron` and `quoron-executor` processes on loopback, for tests and benchmarks.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod authority;
mod browser;
mod cluster;
mod failover;
mod process;
mod proxy;
mod push;
mod receiver;
mod recorder;
pub mod timings;
pub mod xxl;

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

pub use authority::Authority;
pub use browser::Browser;
pub use cluster::{CLUSTER_SECRET, COMMANDS, Cluster, EXECUTOR_TOKEN, ROOT_TOKEN, SMALL_LOG, free_address};
pub use failover::failover;
pub use process::{Output, Process, binary, command};
pub use proxy::Proxy;
pub use push::push;
pub use receiver::{Received, Receiver};
pub use recorder::{Recorder, Run};

/// Generous, because it only bounds a failure: tests wait for conditions, and assert no speed.
const PATIENCE: Duration = Duration::from_secs(90);

/// Waits until `check` gives a value.
pub async fn eventually<T>(what: &str, mut check: impl AsyncFnMut() -> Option<T>) -> T {
    let wait = async {
        loop {
            match check().await {
                Some(value) => return value,
                None => tokio::time::sleep(Duration::from_millis(50)).await,
            }
        }
    };
    tokio::time::timeout(PATIENCE, wait).await.unwrap_or_else(|_| panic!("gave up waiting until {what}"))
}

pub async fn until(what: &str, mut check: impl AsyncFnMut() -> bool) {
    eventually(what, async || check().await.then_some(())).await;
}

/// The cases that a benchmark's command line names, or else all of them.
pub fn cases(all: &[&str]) -> Vec<String> {
    let named: Vec<String> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    if named.is_empty() { all.iter().map(ToString::to_string).collect() } else { named }
}

/// Every file below a directory, in order.
pub fn files_in(directory: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> = entries.flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] }).collect();
    files.sort();
    files
}
