//! `quoron health`.

use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use clap::builder::BoolishValueParser;
use quoron_common::{
    LIVENESS_SERVICE,
    client::{Address, root_cause},
    time::{self, Millis},
    tls::ClientTls,
};
use tonic_health::pb::{HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient};

use crate::{
    output::{self, Format},
    session::Options,
};

const TIME_TO_ANSWER: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Args {
    /// Ask only whether the node runs, with or without a quorum
    #[arg(long, env = "QUORON_ALIVE", value_parser = BoolishValueParser::new())]
    alive: bool,
    /// Keep asking for this long
    #[arg(long, env = "QUORON_HEALTH_WAIT", default_value = "0s", value_parser = time::parse_duration)]
    wait: Millis,
}

pub async fn run(args: Args, options: &Options) -> anyhow::Result<()> {
    let (servers, tls, began) = (options.servers()?, options.tls.client()?, Instant::now());
    let (service, word) = if args.alive { (LIVENESS_SERVICE, "alive") } else { ("", "ready") };
    loop {
        let mut faults = Vec::new();
        for server in &servers {
            match tokio::time::timeout(TIME_TO_ANSWER, check(server, &tls, service))
                .await
                .context("it does not answer")
                .flatten()
            {
                Ok(()) if options.output == Format::Json => {
                    return output::print(&serde_json::json!({word: server.to_string()}).to_string());
                }
                Ok(()) => return output::print(&format!("{server} is {word}")),
                Err(error) => faults.push(format!("{server}: {error}")),
            }
        }
        if began.elapsed() >= time::to_std(args.wait) {
            bail!("{}", faults.join("; "));
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}

async fn check(server: &Address, tls: &ClientTls, service: &str) -> anyhow::Result<()> {
    match HealthClient::new(server.channel(tls)).check(HealthCheckRequest { service: service.to_owned() }).await {
        Ok(reply) if reply.get_ref().status() == ServingStatus::Serving => Ok(()),
        Ok(_) => bail!("it has no leader, or has not caught up; see `quoron cluster status`"),
        Err(status) => bail!("{}", root_cause(&status)),
    }
}
