//! `quoron apply`.

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::Context;
use prost::Message;
use quoron_common::{call, credentials::unique_id};
use quoron_core::limits;
use quoron_proto::api::{self, applied_job::Change};

use crate::{jobfile, output, session::Session};

const CALL_BYTES: usize = 1 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// A job file, a directory of them, or - for standard input. It may be repeated
    #[arg(short, long = "file", env = "QUORON_FILE", value_name = "FILE", required = true)]
    pub files: Vec<PathBuf>,
}

pub async fn run(args: Args, session: &Session) -> anyhow::Result<()> {
    report(jobfile::load(&args.files, &session.namespace)?, session).await
}

/// Applies checked jobs, and prints what changed.
pub async fn report(jobs: Vec<api::Job>, session: &Session) -> anyhow::Result<()> {
    let response = send(jobs, session).await?;
    session.show(&response, |response| output::table(["JOB", "CHANGE", "NEXT"], response.results.iter().map(row)))?;

    // One line for each cause, however many jobs share it.
    let mut warnings: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for job in response.results.iter().filter_map(|result| result.job.as_ref()).filter(|job| !job.paused()) {
        if let Some(status) = job.status.as_ref().filter(|status| !status.notice.is_empty()) {
            warnings.entry(&status.notice).or_default().push(&job.name);
        }
    }
    for (notice, jobs) in warnings {
        let others = if jobs.len() > 3 { format!(" and {} more", jobs.len() - 3) } else { String::new() };
        eprintln!("warning: {}{others}: {}", jobs[..jobs.len().min(3)].join(", "), output::plain(notice));
    }
    Ok(())
}

pub async fn send(
    jobs: impl IntoIterator<Item = api::Job>,
    session: &Session,
) -> anyhow::Result<api::ApplyJobsResponse> {
    let mut results = Vec::new();
    let mut jobs = jobs.into_iter().peekable();
    while jobs.peek().is_some() {
        let (mut request, mut bytes) = (api::ApplyJobsRequest { request_id: unique_id(), ..Default::default() }, 0);
        while bytes < CALL_BYTES
            && request.jobs.len() < limits::JOBS_IN_ONE_APPLY
            && let Some(job) = jobs.next()
        {
            bytes += job.encoded_len();
            request.jobs.push(job);
        }
        let response = call!(session.client, jobs.apply_jobs, request).await;
        let response = match results.len() {
            0 => response?,
            done => {
                response.with_context(|| format!("only the first {done} jobs were applied; apply again to finish"))?
            }
        };
        results.extend(response.results);
    }
    Ok(api::ApplyJobsResponse { results })
}

fn row(result: &api::AppliedJob) -> [String; 3] {
    let job = result.job.clone().unwrap_or_default();
    let change = match (result.change(), &result.previous) {
        (Change::Updated, Some(previous)) => format!("updated: {}", jobfile::changed_keys(previous, &job).join(", ")),
        (change, _) => change.as_str_name().to_lowercase(),
    };
    [job.name.clone(), change, super::job::next_times(&job)]
}
