//! The sidecar.

use std::process::ExitCode;

use clap::Parser;
use quoron_executor::sidecar::{Sidecar, serve_if_runner};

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
    quoron_common::process::start_logging("info");
    Ok(sidecar.into_executor().await?.run().await?)
}
