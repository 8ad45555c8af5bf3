//! `quoron audit`.

use quoron_common::call;
use quoron_core::access::ALL;
use quoron_proto::api;

use crate::{
    output,
    session::{Session, collect_pages},
};

#[derive(clap::Args)]
pub struct Args {
    /// [default: everything in the namespace]
    job: Option<String>,
    /// What was done to the cluster itself, and to tokens
    #[arg(long, env = "QUORON_CLUSTER", conflicts_with = "job", value_parser = clap::builder::BoolishValueParser::new())]
    cluster: bool,
    #[arg(long, env = "QUORON_LIMIT", default_value_t = 100)]
    limit: usize,
}

pub async fn run(args: Args, session: &Session) -> anyhow::Result<()> {
    let fetch = async |page_token, page_size| {
        let namespace = if args.cluster { ALL } else { &session.namespace }.to_owned();
        let request =
            api::ListAuditEventsRequest { namespace, job: args.job.clone().unwrap_or_default(), page_size, page_token };
        call!(session.client, auth.list_audit_events, request).await.map(|page| (page.events, page.next_page_token))
    };
    let (events, next_page_token) = collect_pages(args.limit, fetch).await?;
    let row = |it: &api::AuditEvent| {
        [output::utc(it.time), it.actor.clone(), it.method.clone(), it.job.clone(), it.detail.clone()]
    };
    session.show_page("events", &events, &next_page_token, |events| {
        output::table(["TIME", "TOKEN", "CALL", "JOB", "DETAIL"], events.iter().map(row))
    })
}
