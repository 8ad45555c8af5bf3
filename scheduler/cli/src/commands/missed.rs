//! `quoron missed`, `replay` and `backfill`.

use std::{io::IsTerminal, time::Duration};

use clap::builder::BoolishValueParser;
use quoron_common::{call, credentials::unique_id, time};
use quoron_proto::api::{self, instance::State};

use super::instance::{self, Filter};
use crate::{
    moment, output,
    session::{Session, collect_pages},
    terminal::Progress,
};

#[derive(clap::Args)]
pub struct Args {
    /// [default: every job]
    job: Option<String>,
}

pub async fn run(args: Args, session: &Session) -> anyhow::Result<()> {
    let fetch = async |page_token, page_size| {
        let (job, namespace) = (args.job.clone().unwrap_or_default(), session.namespace.clone());
        let request = api::ListMissedSpansRequest { job, namespace, page_size, page_token };
        call!(session.client, jobs.list_missed_spans, request).await.map(|page| (page.spans, page.next_page_token))
    };
    let (spans, next_page_token) = collect_pages(usize::MAX, fetch).await?;
    let row = |span: &api::MissedSpan| {
        let (from, to) = (output::utc(span.from_time), output::utc(span.to_time));
        let reason = if span.replayed { format!("{} (replayed)", span.reason) } else { span.reason.clone() };
        [span.job.clone(), from, to, span.count.to_string(), span.schedule.clone(), reason]
    };
    session.show_page("spans", &spans, &next_page_token, |spans| {
        output::table(["JOB", "FROM", "TO", "COUNT", "SCHEDULE", "REASON"], spans.iter().map(row))
    })
}

#[derive(clap::Args)]
pub struct ReplayArgs {
    job: String,
    #[command(flatten)]
    range: Range,
}

#[derive(clap::Args)]
pub struct BackfillArgs {
    job: String,
    #[command(flatten)]
    range: Range,
    /// Also run the times that have already succeeded
    #[arg(long, env = "QUORON_RERUN", value_parser = BoolishValueParser::new())]
    rerun: bool,
    /// How many run at once. With more than one, they are exempt from the job's overlap rule
    #[arg(long, env = "QUORON_PARALLEL", default_value_t = 1)]
    parallel: u32,
    /// Let each run fire the jobs that come after this one
    #[arg(long, env = "QUORON_DOWNSTREAM", value_parser = BoolishValueParser::new())]
    downstream: bool,
    /// Wait for the runs to end, and fail unless all succeed. They go on if it is interrupted [default: on a terminal]
    #[arg(long, env = "QUORON_WAIT", value_parser = BoolishValueParser::new(), num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    wait: Option<bool>,
    /// Drop the runs that the job's backfills have yet to make
    #[arg(long, env = "QUORON_CANCEL", value_parser = BoolishValueParser::new(), conflicts_with_all = ["from", "to", "rerun", "parallel", "downstream"])]
    cancel: bool,
}

#[derive(clap::Args)]
struct Range {
    /// The first due time, or such as -2h. Without an offset it is local to the job
    #[arg(long, env = "QUORON_FROM", value_name = "TIME", allow_hyphen_values = true)]
    from: Option<String>,
    /// The last due time. A date alone means the whole of that day
    #[arg(long, env = "QUORON_TO", value_name = "TIME", allow_hyphen_values = true)]
    to: Option<String>,
}

impl Range {
    async fn resolve(&self, job: &str, session: &Session) -> anyhow::Result<[Option<prost_types::Timestamp>; 2]> {
        let zone = time::zone(&super::job::get(session, job).await?.timezone)?;
        let from = self.from.as_ref().map(|from| moment::parse(from, &zone)).transpose()?;
        let to = self.to.as_ref().map(|to| moment::parse_last(to, &zone)).transpose()?;
        Ok([from, to].map(|time| time.and_then(time::to_timestamp)))
    }
}

pub async fn replay(args: ReplayArgs, session: &Session) -> anyhow::Result<()> {
    let [from_time, to_time] = args.range.resolve(&args.job, session).await?;
    let request = api::ReplayJobRequest {
        name: args.job,
        namespace: session.namespace.clone(),
        request_id: unique_id(),
        from_time,
        to_time,
    };
    session.show(&call!(session.client, jobs.replay_job, request).await?, describe)
}

pub async fn backfill(args: BackfillArgs, session: &Session) -> anyhow::Result<()> {
    let BackfillArgs { job: name, range, rerun, parallel, downstream, wait, cancel } = args;
    let (namespace, request_id) = (session.namespace.clone(), unique_id());
    if cancel {
        let dropped =
            call!(session.client, jobs.cancel_backfill, api::CancelBackfillRequest { name, namespace, request_id })
                .await?;
        return session.show(&dropped, |dropped| format!("runs dropped: {}", dropped.passed_over));
    }
    anyhow::ensure!(range.from.is_some() && range.to.is_some(), "a backfill needs --from and --to");
    let [from_time, to_time] = range.resolve(&name, session).await?;
    let request = api::BackfillJobRequest {
        name: name.clone(),
        namespace,
        request_id,
        from_time,
        to_time,
        rerun,
        parallel,
        downstream,
    };
    let runs = call!(session.client, jobs.backfill_job, request).await?;
    session.show(&runs, describe)?;
    if runs.made > 0 && wait.unwrap_or_else(|| std::io::stderr().is_terminal()) {
        await_runs(session, &name, [from_time, to_time].map(time::from_timestamp), &runs).await?;
    }
    Ok(())
}

async fn await_runs(
    session: &Session,
    job: &str,
    [from, to]: [time::Millis; 2],
    runs: &api::RunsMade,
) -> anyhow::Result<()> {
    let own = async |states: &[State]| {
        let filter =
            Filter { job: Some(job.to_owned()), states: states.to_vec(), from: Some(from), to: Some(to), limit: 0 };
        let mut instances = instance::list(session, &filter).await?.instances;
        instances.retain(|it| it.create_time == runs.request_time);
        anyhow::Ok(instances)
    };
    let (bar, made) = (Progress::start(), runs.made as usize);
    loop {
        // In this order, a run that becomes an instance in between is counted twice rather than not at all.
        let to_make = super::job::get(session, job).await?.status.unwrap_or_default().requested_runs as usize;
        let live = own(&[State::Waiting, State::Running]).await?;
        let Some(ended) = Some(made.saturating_sub(to_make + live.len())).filter(|ended| *ended < made) else { break };
        bar.show(
            ended as f64 / made as f64,
            &format!("{ended} of {made}; {}", live.last().map_or("", |it| &it.reason)),
        );
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
    drop(bar);
    let dropped = made.saturating_sub(own(&[]).await?.len());
    anyhow::ensure!(dropped == 0, "{dropped} of {made} runs were cancelled, or taken over by a replay");
    match &*own(&[State::Failed, State::TimedOut, State::Expired, State::Cancelled, State::Skipped]).await? {
        [] => Ok(()),
        all @ [.., first] => {
            anyhow::bail!("{} of {made} runs did not succeed, first {}", all.len(), instance::one_line(first))
        }
    }
}

fn describe(runs: &api::RunsMade) -> String {
    let remaining =
        if runs.remaining > 0 { format!("; {} are left for another replay", runs.remaining) } else { String::new() };
    format!("runs made: {}; passed over: {}{remaining}", runs.made, runs.passed_over)
}
