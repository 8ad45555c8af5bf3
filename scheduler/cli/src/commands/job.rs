//! `quoron job`.

use quoron_common::{call, credentials::unique_id, or_default, schedule};
use quoron_core::spec;
use quoron_proto::api::{self, instance::State, job_status::Condition};

use crate::{
    moment, output,
    session::{Session, collect_pages},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List jobs, with their last outcome and next run
    List {
        /// Only jobs whose names begin so
        #[arg(long, env = "QUORON_PREFIX", default_value = "", hide_default_value = true)]
        prefix: String,
        /// Only jobs with this in their name, description, command, handler or group
        #[arg(long, env = "QUORON_SEARCH", default_value = "", hide_default_value = true)]
        search: String,
        /// Only jobs that are so
        #[arg(long, env = "QUORON_CONDITION", value_parser = ["failing", "late", "missed", "paused", "deleted"], ignore_case = true)]
        condition: Option<String>,
        /// Also those that are deleted and can still be restored
        #[arg(long, env = "QUORON_DELETED", value_parser = clap::builder::BoolishValueParser::new())]
        deleted: bool,
    },
    /// Show a job's definition, and what it is doing
    Show { job: String },
    /// Start nothing more of a job. Its due times are recorded as missed
    Pause { job: String },
    /// End a job's pause
    Resume { job: String },
    /// Delete a job, and cancel its live instances. Its history stays
    Delete { job: String },
    /// Bring back a job that was deleted in the last 30 days
    Restore { job: String },
    /// Print jobs as a job file
    Export {
        /// [default: every job and group of the namespace]
        jobs: Vec<String>,
    },
}

pub async fn run(command: Command, session: &Session) -> anyhow::Result<()> {
    let (namespace, request_id) = (session.namespace.clone(), unique_id());
    match command {
        Command::List { prefix: name_prefix, search, condition, deleted: show_deleted } => {
            let condition =
                condition.and_then(|name| Condition::from_str_name(&name.to_uppercase())).unwrap_or_default().into();
            let filter =
                api::ListJobsRequest { namespace, name_prefix, search, condition, show_deleted, ..Default::default() };
            session.show_page("jobs", &search_for(session, filter).await?, "", |jobs| {
                output::table(["JOB", "SCHEDULE", "RECENT", "LAST", "NEXT", "LIVE", "NOTICE"], jobs.iter().map(row))
            })
        }
        Command::Show { job } => session.show(&get(session, &job).await?, describe),
        Command::Restore { job: name } => {
            let job =
                call!(session.client, jobs.restore_job, api::RestoreJobRequest { name, namespace, request_id }).await?;
            session.show(&job, |job| format!("{} is restored; next: {}", job.name, next_times(job)))
        }
        Command::Export { jobs: names } => {
            let mut request = api::ApplyJobsRequest::default();
            for name in &names {
                request.jobs.push(get(session, name).await?);
            }
            if names.is_empty() {
                (request.groups, request.jobs) = (groups(session, &namespace).await?, list(session, &namespace).await?);
            }
            session.show(&request, |request| {
                let groups =
                    request.groups.iter().map(|group| format!("kind: Group\n{}", quoron_jobfile::to_yaml(group)));
                groups.chain(request.jobs.iter().map(quoron_jobfile::to_yaml)).collect::<Vec<_>>().join("---\n")
            })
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

pub async fn get(session: &Session, name: &str) -> Result<api::Job, tonic::Status> {
    call!(
        session.client,
        jobs.get_job,
        api::GetJobRequest { name: name.to_owned(), namespace: session.namespace.clone(), show_deleted: false }
    )
    .await
}

pub async fn groups(session: &Session, namespace: &str) -> Result<Vec<api::Group>, tonic::Status> {
    Ok(call!(session.client, jobs.list_groups, api::ListGroupsRequest { namespace: namespace.to_owned() })
        .await?
        .groups)
}

pub async fn list(session: &Session, namespace: &str) -> Result<Vec<api::Job>, tonic::Status> {
    search_for(session, api::ListJobsRequest { namespace: namespace.to_owned(), ..Default::default() }).await
}

async fn search_for(session: &Session, filter: api::ListJobsRequest) -> Result<Vec<api::Job>, tonic::Status> {
    let fetch = async |page_token, page_size| {
        let request = api::ListJobsRequest { page_size, page_token, ..filter.clone() };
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

fn schedule_of(job: &api::Job) -> String {
    if job.after.is_empty() {
        schedule::describe(&spec::timing_of(job))
    } else {
        format!("after {}", job.after.join(", "))
    }
}

fn last_state(status: &api::JobStatus) -> &'static str {
    if status.last_state() == State::Unspecified { "-" } else { status.last_state().as_str_name() }
}

/// Oldest first.
fn recent(status: &api::JobStatus) -> String {
    let mark = |state| match state {
        State::Succeeded => '.',
        state if quoron_core::is_failure(state) => 'X',
        _ => '-',
    };
    status.recent_states().map(mark).collect::<Vec<_>>().into_iter().rev().collect()
}

fn row(job: &api::Job) -> [String; 7] {
    let status = job.status.clone().unwrap_or_default();
    let next = status.next_fire_times.first().map_or_else(|| next_times(job), |time| moment::relative(Some(*time)));
    let (recent, last, live) = (recent(&status), last_state(&status).to_owned(), status.live_instances.to_string());
    [job.name.clone(), schedule_of(job), recent, last, next, live, status.notice]
}

fn describe(job: &api::Job) -> String {
    let status = job.status.clone().unwrap_or_default();
    let ended = status
        .last_end_time
        .map(|end| format!("{} at {}", last_state(&status), moment::in_full(Some(end), &job.timezone)));
    let backlog =
        status.backlog_time.map(|time| format!("due times since {}", moment::in_full(Some(time), &job.timezone)));
    let count = |count: u32, what: &str| if count == 0 { String::new() } else { format!("{count} {what}") };
    let facts = output::details([
        ("Job", job.name.clone()),
        ("Version", format!("{}, of {}", job.version, output::utc(status.update_time))),
        ("Schedule", schedule_of(job)),
        ("Group", or_default(&job.group).to_owned()),
        ("Next", next_times(job)),
        ("Last", ended.unwrap_or_default()),
        ("Because", status.last_reason),
        ("Live", status.live_instances.to_string()),
        ("To replay", count(status.expired_runs, "expired runs")),
        ("To make", count(status.requested_runs, "runs of replays and backfills")),
        ("Backlog", backlog.unwrap_or_default()),
        ("Notice", status.notice),
    ]);
    format!("{facts}Definition:\n{}", output::indent(&quoron_jobfile::to_yaml(job)))
}
