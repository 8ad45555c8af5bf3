//! The sidecar.

use std::process::ExitCode;

use clap::Parser;
use quoron_executor::sidecar::Sidecar;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let sidecar = Sidecar::parse();
    quoron_common::process::start_logging("info");
    match async { anyhow::Ok(sidecar.into_executor()?.run().await?) }.await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
