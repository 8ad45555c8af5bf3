//! The sidecar.

use std::{
    io::{BufWriter, stderr},
    process::ExitCode,
    time::Duration,
};

use clap::Parser;
use quoron_executor::sidecar::{Sidecar, serve_if_runner};
use tracing_appender::non_blocking::{ErrorCounter, NonBlockingBuilder};

const QUEUED_LOG_LINES: usize = 16_384;

fn main() -> ExitCode {
    serve_if_runner().unwrap_or_else(|| match run(Sidecar::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    })
}

#[tokio::main(flavor = "current_thread")]
async fn run(sidecar: Sidecar) -> anyhow::Result<()> {
    // A slow reader of the log must not hold up heartbeats, or the cluster would run this executor's work elsewhere.
    let queue = NonBlockingBuilder::default().lossy(true).buffered_lines_limit(QUEUED_LOG_LINES);
    let (log, _flushed_at_exit) = queue.finish(BufWriter::new(stderr()));
    tokio::spawn(report_dropped_lines(log.error_counter()));
    quoron_common::process::start_logging_to("info", sidecar.log_format, log)?;
    let _exporter = quoron_executor::export_traces("quoron-executor")?;
    Ok(sidecar.into_executor().await?.run().await?)
}

async fn report_dropped_lines(counter: ErrorCounter) {
    let mut reported = 0;
    loop {
        tokio::time::sleep(Duration::from_secs(5)).await;
        let total = counter.dropped_lines();
        if total > std::mem::replace(&mut reported, total) {
            tracing::warn!(
                total,
                "this log was read too slowly, and has dropped lines; attempts' output is still kept"
            );
        }
    }
}
