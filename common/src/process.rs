//! What each of Quoron's programs does at start and at exit.

use std::io::{self, IsTerminal};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::{EnvFilter, filter::LevelFilter, fmt::MakeWriter};

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

/// Logs to standard error. `QUORON_LOG` overrides `default_filter`.
pub fn start_logging(default_filter: &str, format: LogFormat) -> io::Result<()> {
    start_logging_to(default_filter, format, io::stderr)
}

/// The same, through a writer that ends in standard error.
pub fn start_logging_to(
    default_filter: &str,
    format: LogFormat,
    writer: impl for<'a> MakeWriter<'a> + Send + Sync + 'static,
) -> io::Result<()> {
    let given = std::env::var("QUORON_LOG").ok().filter(|filter| !filter.is_empty());
    // A word that is no level would be taken for a module's name, and turn the whole log off.
    let is_wrong = |part: &&str| !part.contains('=') && part.parse::<LevelFilter>().is_err();
    let bad = |cause| io::Error::other(format!("QUORON_LOG: {cause}; write it like `debug` or `info,openraft=debug`"));
    if let Some(part) = given.iter().flat_map(|filter| filter.split(',')).find(is_wrong) {
        return Err(bad(format!("{part:?} is not a level")));
    }
    // The libraries report every retry of an unreachable peer; the node logs the change once instead.
    let quiet = "openraft=off,fjall=warn,lsm_tree=warn,raft_log=warn,chunked_wal=warn";
    let filter = EnvFilter::try_new(format!("{quiet},{default_filter},{}", given.unwrap_or_default()));
    let logger = tracing_subscriber::fmt().with_env_filter(filter.map_err(|error| bad(error.to_string()))?);
    let logger = logger.with_target(false).with_writer(writer);
    match format {
        LogFormat::Text => logger.with_ansi(io::stderr().is_terminal()).init(),
        LogFormat::Json => logger.json().flatten_event(true).init(),
    }
    Ok(())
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
