//! `quoron run`.

use std::time::Duration;

use anyhow::ensure;
use clap::builder::BoolishValueParser;
use quoron_common::{
    client::Connection,
    credentials::unique_id,
    time::{self, Millis},
    trace,
};
use quoron_proto::api::{self, instance::State};
use tonic::metadata::AsciiMetadataValue;

use crate::{moment, session::Session, terminal::Progress};

#[derive(clap::Args)]
pub struct Args {
    job: String,
    /// Overrides a parameter of the job. It may be repeated
    #[arg(long = "param", short, env = "QUORON_PARAM", value_name = "NAME=VALUE", value_parser = quoron_common::parse_pair)]
    params: Vec<(String, String)>,
    /// The job's overlap rule applies among instances of one key
    // Not QUORON_KEY, in which a command sees its own key.
    #[arg(long, env = "QUORON_RUN_KEY", default_value = "", hide_default_value = true)]
    key: String,
    /// Overrides the job's range
    #[arg(long, env = "QUORON_RANGE", value_name = "A..B", value_parser = quoron_common::range::parse, allow_hyphen_values = true)]
    range: Option<api::Range>,
    /// Run it after this long
    #[arg(long, env = "QUORON_DELAY", value_parser = time::parse_duration, conflicts_with = "at")]
    delay: Option<Millis>,
    /// Run it at this time, or such as `in 2h`. Without an offset it is local to the job
    #[arg(long, env = "QUORON_AT", value_name = "TIME")]
    at: Option<String>,
    /// Run it even while the job, its namespace or the cluster is paused
    #[arg(long, env = "QUORON_FORCE", value_parser = BoolishValueParser::new())]
    force: bool,
    /// A repeat with the same id within 24 hours gets the first reply, and runs nothing
    #[arg(long, env = "QUORON_REQUEST_ID")]
    request_id: Option<String>,
    /// The W3C trace context that its attempts go on from
    #[arg(long, env = "TRACEPARENT", default_value = "", hide_default_value = true)]
    traceparent: String,
    /// Wait for the instance to end, and fail unless it succeeds
    #[arg(long, env = "QUORON_WAIT", value_parser = BoolishValueParser::new())]
    wait: bool,
}

pub async fn run(args: Args, session: &Session) -> anyhow::Result<()> {
    let at = match &args.at {
        Some(at) => {
            time::to_timestamp(moment::parse(at, &time::zone(&super::job::get(session, &args.job).await?.timezone)?)?)
        }
        None => None,
    };
    let request = api::TriggerJobRequest {
        at,
        key: args.key,
        range: args.range,
        delay: args.delay.and_then(time::to_duration),
        force: args.force,
        name: args.job,
        namespace: session.namespace.clone(),
        request_id: args.request_id.unwrap_or_else(unique_id),
        params: args.params.into_iter().collect(),
    };
    let traceparent: AsciiMetadataValue = trace::normalize(&args.traceparent).parse()?;
    let send = |node: Connection, request| {
        let mut request = tonic::Request::new(request);
        request.metadata_mut().insert(trace::HEADER, traceparent.clone());
        async move { node.jobs().trigger_job(request).await }
    };
    let mut instance = session.client.call(request, send).await?.instance.unwrap_or_default();
    if instance.reason.starts_with("waiting") || instance.end_time.is_some() {
        eprintln!("{}", crate::output::plain(&instance.reason));
    }
    if !args.wait {
        let id = instance.id.clone();
        return session.show(&api::TriggerJobResponse { instance: Some(instance) }, |_| id);
    }
    let (mut pause, bar) = (Duration::from_millis(2), Progress::start());
    while instance.end_time.is_none() {
        let progress = instance.progress.unwrap_or_default();
        let finish = progress.estimated_end_time.map(|end| format!("; ends {}", moment::relative(Some(end))));
        bar.show(progress.fraction, &(instance.reason + &finish.unwrap_or_default()));
        tokio::time::sleep(pause).await;
        pause = Duration::from_millis(250).min(pause * 2);
        instance = super::instance::get(session, instance.id, 0).await?;
    }
    drop(bar);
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
