//! `quoron missed`, `replay` and `backfill`.

use clap::builder::BoolishValueParser;
use quoron_common::{call, credentials::unique_id, time};
use quoron_proto::api;

use crate::{
    output,
    session::{Session, collect_pages},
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
    session.show(&api::ListMissedSpansResponse { spans, next_page_token }, |response| {
        output::table(["JOB", "FROM", "TO", "COUNT", "SCHEDULE", "REASON"], response.spans.iter().map(row))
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
    /// Drop the runs that the job's backfills have yet to make
    #[arg(long, env = "QUORON_CANCEL", value_parser = BoolishValueParser::new(), conflicts_with_all = ["from", "to"])]
    cancel: bool,
}

#[derive(clap::Args)]
struct Range {
    /// The first due time. Without an offset it is local to the job
    #[arg(long, env = "QUORON_FROM", value_name = "TIME")]
    from: Option<String>,
    /// The last due time. A date alone means the whole of that day
    #[arg(long, env = "QUORON_TO", value_name = "TIME")]
    to: Option<String>,
}

impl Range {
    async fn resolve(&self, job: &str, session: &Session) -> anyhow::Result<[Option<prost_types::Timestamp>; 2]> {
        let zone = time::zone(&super::job::get(session, job).await?.timezone)?;
        let from = self.from.as_ref().map(|from| time::parse_time(from, &zone)).transpose()?;
        let to = self.to.as_ref().map(|to| time::parse_last_time(to, &zone)).transpose()?;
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
    let BackfillArgs { job: name, range, rerun, parallel, downstream, cancel } = args;
    let (namespace, request_id) = (session.namespace.clone(), unique_id());
    if cancel {
        let dropped =
            call!(session.client, jobs.cancel_backfill, api::CancelBackfillRequest { name, namespace, request_id })
                .await?;
        return session.show(&dropped, |dropped| format!("runs dropped: {}", dropped.passed_over));
    }
    anyhow::ensure!(range.from.is_some() && range.to.is_some(), "a backfill needs --from and --to");
    let [from_time, to_time] = range.resolve(&name, session).await?;
    let request =
        api::BackfillJobRequest { name, namespace, request_id, from_time, to_time, rerun, parallel, downstream };
    session.show(&call!(session.client, jobs.backfill_job, request).await?, describe)
}

fn describe(runs: &api::RunsMade) -> String {
    let remaining =
        if runs.remaining > 0 { format!("; {} are left for another replay", runs.remaining) } else { String::new() };
    format!("runs made: {}; passed over: {}{remaining}", runs.made, runs.passed_over)
}
