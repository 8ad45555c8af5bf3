//! `quoron executor`.

use quoron_common::call;
use quoron_proto::api;

use crate::{
    output,
    session::{Session, collect_pages},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List executors, with their state and load
    List,
}

pub async fn run(command: Command, session: &Session) -> anyhow::Result<()> {
    let Command::List = command;
    let fetch = async |page_token, page_size| {
        let request = api::ListExecutorsRequest { namespace: session.namespace.clone(), page_size, page_token };
        call!(session.client, executors.list_executors, request)
            .await
            .map(|page| (page.executors, page.next_page_token))
    };
    let (executors, next_page_token) = collect_pages(usize::MAX, fetch).await?;
    session.show(&api::ListExecutorsResponse { executors, next_page_token }, |response| {
        output::table(["EXECUTOR", "GROUP", "STATE", "LOAD", "RUNS", "REASON"], response.executors.iter().map(row))
    })
}

fn row(executor: &api::Executor) -> [String; 6] {
    let mut runs = Vec::from_iter(executor.runs_commands.then(|| "commands".to_owned()));
    match &*executor.handlers {
        few @ ([] | [_] | [_, _]) => runs.extend_from_slice(few),
        many => runs.push(format!("{} handlers", many.len())),
    }
    let (state, load) = (executor.state().as_str_name().to_owned(), format!("{}/{}", executor.running, executor.slots));
    [executor.id.clone(), executor.group.clone(), state, load, runs.join(", "), executor.reason.clone()]
}
