//! `quoron run`.

use std::time::Duration;

use anyhow::ensure;
use clap::builder::BoolishValueParser;
use quoron_common::{call, credentials::unique_id};
use quoron_proto::api::{self, instance::State};

use crate::session::Session;

#[derive(clap::Args)]
pub struct Args {
    job: String,
    /// Overrides a parameter of the job. It may be repeated
    #[arg(long = "param", short, env = "QUORON_PARAM", value_name = "NAME=VALUE", value_parser = parse_pair)]
    params: Vec<(String, String)>,
    /// A repeat with the same id within 24 hours gets the first reply, and runs nothing
    #[arg(long, env = "QUORON_REQUEST_ID")]
    request_id: Option<String>,
    /// Wait for the instance to end, and fail unless it succeeds
    #[arg(long, env = "QUORON_WAIT", value_parser = BoolishValueParser::new())]
    wait: bool,
}

fn parse_pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned())).ok_or("write it as NAME=VALUE")
}

pub async fn run(args: Args, session: &Session) -> anyhow::Result<()> {
    let request = api::TriggerJobRequest {
        name: args.job,
        namespace: session.namespace.clone(),
        request_id: args.request_id.unwrap_or_else(unique_id),
        params: args.params.into_iter().collect(),
    };
    let mut instance = call!(session.client, jobs.trigger_job, request).await?.instance.unwrap_or_default();
    if !args.wait {
        let id = instance.id.clone();
        return session.show(&api::TriggerJobResponse { instance: Some(instance) }, |_| id);
    }
    let mut pause = Duration::from_millis(2);
    while instance.end_time.is_none() {
        tokio::time::sleep(pause).await;
        pause = Duration::from_millis(250).min(pause * 2);
        instance = super::instance::get(session, instance.id).await?;
    }
    session.show(&api::TriggerJobResponse { instance: Some(instance.clone()) }, |_| {
        super::instance::describe(&instance)
    })?;
    ensure!(
        instance.state() == State::Succeeded,
        "{} ended as {}: {}",
        instance.id,
        instance.state().as_str_name(),
        instance.reason
    );
    Ok(())
}
