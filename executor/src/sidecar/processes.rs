//! Finding processes in /proc, and signalling them.

use std::{collections::HashMap, fs, io, time::Duration};

use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process, wait};
use tokio::signal::unix::{SignalKind, signal};

use super::facts::{FENCING_TOKEN, IDEMPOTENCY_KEY};

fn all() -> impl Iterator<Item = Pid> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?))
}

fn parent_of(pid: Pid) -> Option<Pid> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    // The name, in brackets, may hold anything. The state and the parent follow it.
    let fields = stat.rsplit(|byte| *byte == b')').next()?;
    Pid::from_raw(std::str::from_utf8(fields).ok()?.split_whitespace().nth(1)?.parse().ok()?)
}

/// Signals every process below this one, parents first.
pub fn signal_descendants(signal: Signal) {
    let mut children: HashMap<Pid, Vec<Pid>> = HashMap::new();
    for (pid, parent) in all().filter_map(|pid| Some((pid, parent_of(pid)?))) {
        children.entry(parent).or_default().push(pid);
    }
    let mut parents = vec![getpid()];
    while let Some(parent) = parents.pop() {
        for child in children.remove(&parent).unwrap_or_default() {
            let _ = kill_process(child, signal);
            parents.push(child);
        }
    }
}

/// Kills the processes of an attempt whose runner is gone. It knows them by the variables that they inherited.
pub async fn kill_marked(idempotency_key: &str, token: u64) {
    let marks = [format!("{IDEMPOTENCY_KEY}={idempotency_key}"), format!("{FENCING_TOKEN}={token}")];
    let is_marked = |pid: &Pid| {
        let environment = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
        marks.iter().all(|mark| environment.split(|byte| *byte == 0).any(|variable| variable == mark.as_bytes()))
    };
    for _ in 0..250 {
        if all().filter(is_marked).filter(|pid| kill_process(*pid, Signal::KILL).is_ok()).count() == 0 {
            return;
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

/// As PID 1 of a container, the sidecar inherits whatever loses its parent there, and must wait for it.
pub fn reap_orphans_if_init() -> io::Result<()> {
    if getpid().is_init() {
        let mut exits = signal(SignalKind::child())?;
        tokio::spawn(async move {
            while exits.recv().await.is_some() {
                while let Ok(Some(_)) = wait(WaitOptions::NOHANG) {}
            }
        });
    }
    Ok(())
}
