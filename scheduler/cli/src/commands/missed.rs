//! `quoron missed`.

use quoron_common::call;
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
        [span.job.clone(), from, to, span.count.to_string(), span.schedule.clone(), span.reason.clone()]
    };
    session.show(&api::ListMissedSpansResponse { spans, next_page_token }, |response| {
        output::table(["JOB", "FROM", "TO", "COUNT", "SCHEDULE", "REASON"], response.spans.iter().map(row))
    })
}
