//! `quoron job`.

use quoron_common::{call, credentials::unique_id, or_default, schedule};
use quoron_core::spec;
use quoron_proto::api::{self, instance::State};

use crate::{
    jobfile, output,
    session::{Session, collect_pages},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List jobs, with their last outcome and next run
    List {
        /// Only jobs whose names begin so
        #[arg(long, env = "QUORON_PREFIX", default_value = "", hide_default_value = true)]
        prefix: String,
    },
    /// Show a job's definition, and what it is doing
    Show { job: String },
    /// Stop a job's schedule. Its due times are recorded as missed
    Pause { job: String },
    /// Start a paused job's schedule again
    Resume { job: String },
    /// Delete a job, and cancel its live instances. Its history stays
    Delete { job: String },
}

pub async fn run(command: Command, session: &Session) -> anyhow::Result<()> {
    let (namespace, request_id) = (session.namespace.clone(), unique_id());
    match command {
        Command::List { prefix } => {
            let response = api::ListJobsResponse { jobs: list(session, &prefix).await?, ..Default::default() };
            session.show(&response, |response| {
                output::table(["JOB", "SCHEDULE", "LAST", "NEXT", "LIVE", "NOTICE"], response.jobs.iter().map(row))
            })
        }
        Command::Show { job: name } => {
            session.show(&call!(session.client, jobs.get_job, api::GetJobRequest { name, namespace }).await?, describe)
        }
        Command::Pause { job: name } => {
            let job =
                call!(session.client, jobs.pause_job, api::PauseJobRequest { name, namespace, request_id }).await?;
            session.show(&job, |job| format!("{} is paused", job.name))
        }
        Command::Resume { job: name } => {
            let job =
                call!(session.client, jobs.resume_job, api::ResumeJobRequest { name, namespace, request_id }).await?;
            session.show(&job, |job| format!("{} is resumed; next: {}", job.name, next_times(job)))
        }
        Command::Delete { job: name } => {
            let request = api::DeleteJobRequest { name, namespace, request_id, version: 0 };
            session
                .show(&call!(session.client, jobs.delete_job, request).await?, |job| format!("{} is deleted", job.name))
        }
    }
}

pub async fn list(session: &Session, prefix: &str) -> Result<Vec<api::Job>, tonic::Status> {
    let fetch = async |page_token, page_size| {
        let (namespace, name_prefix) = (session.namespace.clone(), prefix.to_owned());
        let request = api::ListJobsRequest { namespace, page_size, page_token, name_prefix };
        call!(session.client, jobs.list_jobs, request).await.map(|page| (page.jobs, page.next_page_token))
    };
    Ok(collect_pages(usize::MAX, fetch).await?.0)
}

/// The coming due times, in the job's zone.
pub fn next_times(job: &api::Job) -> String {
    let times = job.status.iter().flat_map(|status| &status.next_fire_times);
    match times.map(|time| output::time_in(Some(*time), &job.timezone)).collect::<Vec<_>>().join(", ") {
        _ if job.paused() => "paused".to_owned(),
        times if times.is_empty() => "-".to_owned(),
        times => times,
    }
}

fn last_state(status: &api::JobStatus) -> &'static str {
    if status.last_state() == State::Unspecified { "-" } else { status.last_state().as_str_name() }
}

fn row(job: &api::Job) -> [String; 6] {
    let status = job.status.clone().unwrap_or_default();
    let schedule = schedule::describe(&spec::timing_of(job));
    [
        job.name.clone(),
        schedule,
        last_state(&status).to_owned(),
        next_times(job),
        status.live_instances.to_string(),
        status.notice,
    ]
}

fn describe(job: &api::Job) -> String {
    let status = job.status.clone().unwrap_or_default();
    let ended = status
        .last_end_time
        .map(|end| format!("{} at {}", last_state(&status), output::time_in(Some(end), &job.timezone)));
    let backlog =
        status.backlog_time.map(|time| format!("due times since {}", output::time_in(Some(time), &job.timezone)));
    let facts = output::details([
        ("Job", job.name.clone()),
        ("Version", format!("{}, of {}", job.version, output::utc(status.update_time))),
        ("Schedule", schedule::describe(&spec::timing_of(job))),
        ("Group", or_default(&job.group).to_owned()),
        ("Next", next_times(job)),
        ("Last", ended.unwrap_or_default()),
        ("Live", status.live_instances.to_string()),
        ("Backlog", backlog.unwrap_or_default()),
        ("Notice", status.notice),
    ]);
    format!("{facts}Definition:\n{}", output::indent(&jobfile::to_yaml(job)))
}
