//! `quoron instance`.

mod describe;
mod logs;

use jiff::tz::TimeZone;
use quoron_common::{
    call,
    credentials::unique_id,
    time::{Millis, to_timestamp},
};
use quoron_proto::api::{self, instance::State};

pub use self::describe::describe;
use crate::{
    moment,
    output::{self, Format},
    session::{Session, collect_pages, follow_stream},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List instances, latest first
    List(Filter),
    /// Show an instance, its attempts and the end of its output
    Show {
        id: String,
        /// Show the shards from this one on
        #[arg(long, env = "QUORON_SHARD", default_value_t = 0)]
        shard: u32,
    },
    /// Print an instance's output
    Logs(logs::Args),
    /// End a waiting instance, or stop a running one
    Cancel { id: String },
    /// Run the shards of an ended instance that did not succeed, as a new instance
    Retry { id: String },
    /// Print instances as they change, until interrupted. It carries on through a failover
    Watch {
        /// Only this job's
        #[arg(long, env = "QUORON_LIST_JOB")]
        job: Option<String>,
    },
}

#[derive(clap::Args, Default)]
pub struct Filter {
    /// Only this job's
    // Not QUORON_JOB, in which a command sees its own job.
    #[arg(long, env = "QUORON_LIST_JOB")]
    pub job: Option<String>,
    /// Only these states, such as failed,timed-out
    #[arg(long = "state", env = "QUORON_STATE", value_delimiter = ',', value_parser = parse_state)]
    pub states: Vec<State>,
    /// Scheduled at or after this time, or such as -2h. Without an offset it is UTC
    #[arg(long, env = "QUORON_FROM", value_name = "TIME", allow_hyphen_values = true, value_parser = |text: &str| moment::parse(text, &TimeZone::UTC))]
    pub from: Option<Millis>,
    /// Scheduled at or before this time
    #[arg(long, env = "QUORON_TO", value_name = "TIME", allow_hyphen_values = true, value_parser = |text: &str| moment::parse_last(text, &TimeZone::UTC))]
    pub to: Option<Millis>,
    /// The most to print. 0 means all
    #[arg(long, env = "QUORON_LIMIT", default_value_t = 100)]
    pub limit: usize,
}

fn parse_state(text: &str) -> Result<State, &'static str> {
    let state =
        State::from_str_name(&text.to_uppercase().replace('-', "_")).filter(|state| *state != State::Unspecified);
    state.ok_or("the states are waiting, running, succeeded, failed, timed-out, cancelled, skipped and expired")
}

pub async fn run(command: Command, session: &Session) -> anyhow::Result<()> {
    match command {
        Command::List(filter) => {
            let response = list(session, &filter).await?;
            session.show_page("instances", &response.instances, &response.next_page_token, |instances| {
                output::table(["INSTANCE", "STATE", "STARTED", "TOOK", "REASON"], instances.iter().map(row))
            })?;
            if !response.next_page_token.is_empty() && session.format == Format::Table {
                eprintln!("there are more; raise --limit, or narrow the list with --job, --state or --to");
            }
            Ok(())
        }
        Command::Show { id, shard } => session.show(&get(session, id, shard).await?, describe),
        Command::Logs(args) => logs::run(args, session).await,
        Command::Retry { id } => {
            let request =
                api::RetryInstanceRequest { id, namespace: session.namespace.clone(), request_id: unique_id() };
            session.show(&call!(session.client, instances.retry_instance, request).await?, |retry| {
                let id = retry.instance.as_ref().map_or("", |instance| &instance.id);
                format!("{id}\nshards to run: {}; passed over: {}", retry.made, retry.passed_over)
            })
        }
        Command::Watch { job } => {
            watch(session, job.unwrap_or_default(), |instance| session.show(instance, one_line)).await
        }
        Command::Cancel { id } => {
            let request =
                api::CancelInstanceRequest { id, namespace: session.namespace.clone(), request_id: unique_id() };
            let instance = call!(session.client, instances.cancel_instance, request).await?;
            session.show(&instance, |it| {
                format!("{} is {}: {}", it.id, it.state().as_str_name(), output::plain(&it.reason))
            })
        }
    }
}

pub async fn get(session: &Session, id: String, first_shard: u32) -> Result<api::Instance, tonic::Status> {
    call!(
        session.client,
        instances.get_instance,
        api::GetInstanceRequest { id, namespace: session.namespace.clone(), first_shard }
    )
    .await
}

pub async fn list(session: &Session, filter: &Filter) -> Result<api::ListInstancesResponse, tonic::Status> {
    let fetch = async |page_token, page_size| {
        let request = api::ListInstancesRequest {
            namespace: session.namespace.clone(),
            page_size,
            page_token,
            job: filter.job.clone().unwrap_or_default(),
            states: filter.states.iter().map(|state| i32::from(*state)).collect(),
            from_time: filter.from.and_then(to_timestamp),
            to_time: filter.to.and_then(to_timestamp),
        };
        call!(session.client, instances.list_instances, request)
            .await
            .map(|page| (page.instances, page.next_page_token))
    };
    let (instances, next_page_token) =
        collect_pages(if filter.limit == 0 { usize::MAX } else { filter.limit }, fetch).await?;
    Ok(api::ListInstancesResponse { instances, next_page_token })
}

/// Passes each change on, for ever. It returns only an error.
pub async fn watch(
    session: &Session,
    job: String,
    mut show: impl FnMut(&api::Instance) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let request = api::WatchInstancesRequest { namespace: session.namespace.clone(), job, resume_token: String::new() };
    let open = async |request| call!(session.client, instances.watch_instances, request).await;
    follow_stream(request, open, |change: api::WatchInstancesResponse, request| {
        request.resume_token = change.resume_token;
        change.instances.iter().try_for_each(&mut show)
    })
    .await
}

pub fn one_line(instance: &api::Instance) -> String {
    format!("{}  {}  {}", instance.id, instance.state().as_str_name(), output::plain(&instance.reason))
}

fn row(instance: &api::Instance) -> [String; 5] {
    let (state, took) =
        (instance.state().as_str_name().to_owned(), output::took(instance.start_time, instance.end_time));
    [instance.id.clone(), state, moment::in_full(instance.start_time, ""), took, instance.reason.clone()]
}
