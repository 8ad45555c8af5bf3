//! `quoron executor`.

use quoron_common::{call, credentials::unique_id};
use quoron_proto::api;

use crate::{
    output,
    session::{Session, collect_pages},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List executors, with their state and load
    List,
    /// Give an executor no new work. What it runs goes on
    Drain {
        id: String,
        /// Give it work again
        #[arg(long, env = "QUORON_UNDO", value_parser = clap::builder::BoolishValueParser::new())]
        undo: bool,
    },
}

pub async fn run(command: Command, session: &Session) -> anyhow::Result<()> {
    match command {
        Command::List => list(session).await,
        Command::Drain { id, undo } => {
            let request =
                api::DrainExecutorRequest { id, namespace: session.namespace.clone(), request_id: unique_id(), undo };
            session.show(&call!(session.client, executors.drain_executor, request).await?, |executor| {
                table(std::slice::from_ref(executor))
            })
        }
    }
}

async fn list(session: &Session) -> anyhow::Result<()> {
    let mut groups = Vec::new();
    let fetch = async |page_token, page_size| {
        let request = api::ListExecutorsRequest { namespace: session.namespace.clone(), page_size, page_token };
        let page = call!(session.client, executors.list_executors, request).await?;
        groups.extend(page.groups);
        Ok((page.executors, page.next_page_token))
    };
    let (executors, next_page_token) = collect_pages(usize::MAX, fetch).await?;
    session.show(&api::ListExecutorsResponse { executors, next_page_token, groups }, |response| {
        let row = |it: &api::GroupDemand| {
            [it.group.clone(), it.ready_executors.to_string(), it.desired_executors.to_string()]
        };
        let demand = output::table(["GROUP", "READY", "DESIRED"], response.groups.iter().map(row));
        format!("{}\n{}", table(&response.executors), if response.groups.is_empty() { "" } else { &demand })
    })
}

fn table(executors: &[api::Executor]) -> String {
    output::table(["EXECUTOR", "GROUP", "STATE", "LOAD", "RUNS", "LABELS", "REASON"], executors.iter().map(row))
}

fn row(executor: &api::Executor) -> [String; 7] {
    let kinds = [
        (executor.runs_commands, "commands"),
        (!executor.http_hosts.is_empty(), "http"),
        (executor.forwards, "any handler"),
    ];
    let mut runs: Vec<String> = kinds.into_iter().filter(|(does, _)| *does).map(|(_, kind)| kind.to_owned()).collect();
    match &*executor.handlers {
        few @ ([] | [_] | [_, _]) => runs.extend_from_slice(few),
        many => runs.push(format!("{} handlers", many.len())),
    }
    let mut load = format!("{}/{}", executor.running, executor.slots);
    let (reserved, capacity) =
        (executor.reserved.clone().unwrap_or_default(), executor.capacity.clone().unwrap_or_default());
    for (what, reserved, capacity) in
        [("cpu", reserved.cpu, capacity.cpu), ("memory", reserved.memory, capacity.memory)]
    {
        load.extend((!reserved.is_empty()).then(|| format!(", {what} {reserved}/{capacity}")));
    }
    let state = executor.state().as_str_name().to_owned();
    [
        executor.id.clone(),
        executor.group.clone(),
        state,
        load,
        runs.join(", "),
        output::pairs(&executor.labels),
        executor.reason.clone(),
    ]
}
