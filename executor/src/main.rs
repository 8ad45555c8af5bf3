//! The sidecar, and the bridge for XXL-JOB's executors.

use std::{
    io::{BufWriter, stderr},
    process::ExitCode,
    time::Duration,
};

use clap::{CommandFactory, FromArgMatches};
use quoron_executor::{
    sidecar::{Sidecar, serve_if_runner},
    xxl::Bridge,
};
use tracing_appender::non_blocking::{ErrorCounter, NonBlockingBuilder};

const QUEUED_LOG_LINES: usize = 16_384;

enum Program {
    Sidecar(Box<Sidecar>),
    Bridge(Box<Bridge>),
}

impl Program {
    fn parse() -> Self {
        let command = Sidecar::command().subcommand(Bridge::command()).args_conflicts_with_subcommands(true);
        let matches = command.subcommand_negates_reqs(true).get_matches();
        let program = match matches.subcommand() {
            Some((_, matches)) => Bridge::from_arg_matches(matches).map(Box::new).map(Self::Bridge),
            None => Sidecar::from_arg_matches(&matches).map(Box::new).map(Self::Sidecar),
        };
        program.unwrap_or_else(|error| error.exit())
    }
}

fn main() -> ExitCode {
    serve_if_runner().unwrap_or_else(|| match run(Program::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    })
}

#[tokio::main(flavor = "current_thread")]
async fn run(program: Program) -> anyhow::Result<()> {
    // A slow reader of the log must not hold up heartbeats, or the cluster would run this executor's work elsewhere.
    let queue = NonBlockingBuilder::default().lossy(true).buffered_lines_limit(QUEUED_LOG_LINES);
    let (log, _flushed_at_exit) = queue.finish(BufWriter::new(stderr()));
    tokio::spawn(report_dropped_lines(log.error_counter()));
    let cluster = match &program {
        Program::Sidecar(sidecar) => &sidecar.cluster,
        Program::Bridge(bridge) => &bridge.cluster,
    };
    quoron_common::process::start_logging_to("info", cluster.log_format, log)?;
    let _exporter = quoron_executor::export_traces("quoron-executor")?;
    match program {
        Program::Sidecar(sidecar) => Ok(sidecar.into_executor().await?.run().await?),
        Program::Bridge(bridge) => bridge.run().await,
    }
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
