//! What each of Quoron's programs does at start and at exit.

use std::io::{self, IsTerminal};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::{EnvFilter, fmt::MakeWriter};

/// Logs to standard error. `QUORON_LOG` overrides `default_filter`.
pub fn start_logging(default_filter: &str) {
    start_logging_to(default_filter, io::stderr);
}

/// The same, through a writer that ends in standard error.
pub fn start_logging_to(default_filter: &str, writer: impl for<'a> MakeWriter<'a> + Send + Sync + 'static) {
    // The libraries report every retry of an unreachable peer; the node logs the change once instead.
    let default = format!("{default_filter},openraft=off,fjall=warn,lsm_tree=warn,raft_log=warn,chunked_wal=warn");
    let filter = EnvFilter::try_from_env("QUORON_LOG").unwrap_or_else(|_| EnvFilter::new(default));
    let logger = tracing_subscriber::fmt().with_env_filter(filter).with_target(false);
    logger.with_writer(writer).with_ansi(io::stderr().is_terminal()).init();
}

/// A future for the next SIGTERM or SIGINT. The signals are caught from this call on, not from the first poll.
pub fn stop_signal() -> io::Result<impl Future<Output = ()> + Send + use<>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

/// Each connection takes a descriptor, and the usual soft limit of 1,024 is less than one cluster's executors.
pub fn allow_many_connections() {
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
}
