//! `quoron instance`.

use std::collections::BTreeMap;

use jiff::tz::TimeZone;
use quoron_common::{
    call,
    client::is_transient,
    credentials::unique_id,
    time::{self, Millis, to_timestamp},
};
use quoron_proto::api::{self, attempt::Outcome, instance::State};

use crate::{
    output::{self, Format},
    session::{Session, collect_pages},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List instances, latest first
    List(Filter),
    /// Show an instance, its attempts and the end of its output
    Show { id: String },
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
    /// Scheduled at or after this time. Without an offset it is UTC
    #[arg(long, env = "QUORON_FROM", value_name = "TIME", value_parser = |text: &str| time::parse_time(text, &TimeZone::UTC))]
    pub from: Option<Millis>,
    /// Scheduled at or before this time
    #[arg(long, env = "QUORON_TO", value_name = "TIME", value_parser = |text: &str| time::parse_last_time(text, &TimeZone::UTC))]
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
            session.show(&response, |response| {
                output::table(["INSTANCE", "STATE", "STARTED", "TOOK", "REASON"], response.instances.iter().map(row))
            })?;
            if !response.next_page_token.is_empty() && session.format == Format::Table {
                eprintln!("there are more; raise --limit, or narrow the list with --job, --state or --to");
            }
            Ok(())
        }
        Command::Show { id } => session.show(&get(session, id).await?, describe),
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

pub async fn get(session: &Session, id: String) -> Result<api::Instance, tonic::Status> {
    call!(session.client, instances.get_instance, api::GetInstanceRequest { id, namespace: session.namespace.clone() })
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
    let mut request =
        api::WatchInstancesRequest { namespace: session.namespace.clone(), job, resume_token: String::new() };
    loop {
        let follow = async {
            let mut changes = call!(session.client, instances.watch_instances, request.clone()).await?;
            while let Some(change) = changes.message().await? {
                change.instances.iter().try_for_each(&mut show)?;
                request.resume_token = change.resume_token;
            }
            anyhow::Ok(())
        };
        match follow.await {
            Err(error) if request.resume_token.is_empty() || !error.downcast_ref().is_some_and(is_transient) => {
                return Err(error);
            }
            _ => tokio::time::sleep(std::time::Duration::from_millis(50)).await,
        }
    }
}

pub fn one_line(instance: &api::Instance) -> String {
    format!("{}  {}  {}", instance.id, instance.state().as_str_name(), output::plain(&instance.reason))
}

fn row(instance: &api::Instance) -> [String; 5] {
    let (state, took) =
        (instance.state().as_str_name().to_owned(), output::took(instance.start_time, instance.end_time));
    [instance.id.clone(), state, output::utc(instance.start_time), took, instance.reason.clone()]
}

pub fn describe(instance: &api::Instance) -> String {
    let pairs = |map: &BTreeMap<String, String>| {
        map.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(" ")
    };
    let mut text = output::details([
        ("Instance", instance.id.clone()),
        ("State", instance.state().as_str_name().to_owned()),
        ("Reason", instance.reason.clone()),
        ("Kind", instance.kind().as_str_name().to_lowercase()),
        ("Job version", instance.job_version.to_string()),
        ("Retry of", instance.retry_of.clone()),
        ("Key", instance.key.clone()),
        ("Parameters", pairs(&instance.params)),
        ("Outputs", pairs(&instance.outputs)),
        ("Scheduled", output::utc(instance.scheduled_time)),
        ("Started", output::utc(instance.start_time)),
        ("Ended", output::utc(instance.end_time)),
    ]);
    let attempts =
        || instance.shards.iter().flat_map(|shard| shard.attempts.iter().map(|attempt| (shard.index, attempt)));
    if attempts().next().is_some() {
        let row = |(shard, attempt): (u32, &api::Attempt)| {
            let outcome =
                if attempt.outcome() == Outcome::Unspecified { "RUNNING" } else { attempt.outcome().as_str_name() };
            let took = output::took(attempt.start_time, attempt.end_time);
            [
                shard.to_string(),
                attempt.number.to_string(),
                attempt.executor.clone(),
                outcome.to_owned(),
                took,
                attempt.message.clone(),
            ]
        };
        let table = output::table(["SHARD", "ATTEMPT", "EXECUTOR", "OUTCOME", "TOOK", "MESSAGE"], attempts().map(row));
        text += &format!("Attempts:\n{}", output::indent(&table));
    }
    if let Some((_, attempt)) = attempts().rfind(|(_, attempt)| !attempt.output_tail.is_empty()) {
        text += &format!("Output:\n{}", output::indent(&String::from_utf8_lossy(&attempt.output_tail)));
    }
    text
}
