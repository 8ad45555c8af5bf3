//! The executor that `quoron-executor` runs, for jobs in any language.

mod command;
mod facts;
mod http;
mod processes;
mod report;
mod runner;
mod runners;

use std::{net::SocketAddr, path::PathBuf, sync::Arc};

use anyhow::{Context, ensure};
use clap::builder::BoolishValueParser;
use quoron_common::{
    hosts::{self, Url},
    secrets::Secrets,
};
use rustix::process::{DumpableBehavior, set_dumpable_behavior};

pub use self::runner::serve_if_runner;
use self::runners::Runners;
use crate::{
    Executor,
    executor::{DEFAULT_SLOTS, boxed},
    options::Cluster,
};

/// Runs Quoron's jobs on this machine. It dials the cluster, and needs no port of its own.
#[derive(clap::Parser, Debug)]
#[command(name = "quoron-executor", version)]
pub struct Sidecar {
    #[command(flatten)]
    pub cluster: Cluster,
    #[arg(long, env = "QUORON_GROUP", default_value = "default")]
    group: String,
    /// Unique in the namespace [default: made once from the host's name, and kept in the data directory]
    #[arg(long, env = "QUORON_ID")]
    id: Option<String>,
    /// How many attempts run at once
    #[arg(long, env = "QUORON_SLOTS", default_value_t = DEFAULT_SLOTS)]
    slots: u32,
    /// For jobs to name in their selector. It may be repeated
    #[arg(long = "label", env = "QUORON_LABELS", value_delimiter = ',', value_name = "NAME=VALUE", value_parser = quoron_common::parse_pair)]
    labels: Vec<(String, String)>,
    /// The cores that jobs may reserve [default: the machine's]
    #[arg(long, env = "QUORON_CPU")]
    cpu: Option<String>,
    /// The memory that jobs may reserve, such as 8Gi [default: the machine's]
    #[arg(long, env = "QUORON_MEMORY")]
    memory: Option<String>,
    /// Where results and output are kept
    #[arg(long, env = "QUORON_DATA_DIR")]
    data_dir: PathBuf,
    /// Run `command` jobs, as this user
    #[arg(long, env = "QUORON_ALLOW_COMMANDS", value_parser = BoolishValueParser::new())]
    allow_commands: bool,
    /// Run `http` jobs that call these: HOST, HOST:PORT or *.DOMAIN
    #[arg(long, env = "QUORON_ALLOW_HTTP", value_delimiter = ',', value_name = "HOST,...", value_parser = hosts::parse_pattern)]
    allow_http: Vec<String>,
    /// Run each `handler` job as POST URL/HANDLER
    #[arg(long, env = "QUORON_FORWARD", value_name = "URL", value_parser = hosts::parse_url)]
    forward: Option<Url>,
    /// Take work only while this answers with a 2xx status
    #[arg(long, env = "QUORON_HEALTH_URL", value_name = "URL", value_parser = hosts::parse_url)]
    health_url: Option<Url>,
    /// Holds one file for each secret that jobs may name
    #[arg(long, env = "QUORON_SECRETS_DIR")]
    secrets_dir: Option<PathBuf>,
    /// Serve /metrics and /readyz here, without a token
    #[arg(long, env = "QUORON_METRICS_LISTEN", value_name = "IP:PORT")]
    metrics_listen: Option<SocketAddr>,
}

impl Sidecar {
    /// The program's `main` must begin with [`serve_if_runner`].
    pub async fn into_executor(self) -> anyhow::Result<Executor> {
        let runs_something = self.allow_commands || !self.allow_http.is_empty() || self.forward.is_some();
        ensure!(runs_something, "this executor would run nothing; pass --allow-commands, --allow-http or --forward");
        // Commands run as the same user, and could otherwise read the token from this process's environment.
        set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
        quoron_common::process::allow_many_connections();
        processes::reap_orphans_if_init()?;

        let executor = self.cluster.executor().data_dir(&self.data_dir)?.capacity(self.cpu, self.memory);
        let executor = self.labels.into_iter().fold(executor, |executor, (name, value)| executor.label(name, value));
        let mut executor = self.id.into_iter().fold(executor, Executor::id).group(self.group).slots(self.slots);

        if let Some(address) = self.metrics_listen {
            let listener =
                tokio::net::TcpListener::bind(address).await.with_context(|| format!("--metrics-listen {address}"))?;
            executor = executor.serve_metrics(listener);
        }
        let runners =
            Runners::take_over(&self.data_dir).await.context("cannot end what the last executor here left running")?;
        if let Some(storage) = executor.storage() {
            for entry in storage.left.iter().filter(|entry| entry.result.is_none()) {
                processes::kill_marked(&entry.idempotency_key, entry.token).await;
            }
        }
        let secrets = Arc::new(Secrets::new(self.secrets_dir)?);
        if self.allow_commands {
            let secrets = Arc::clone(&secrets);
            executor.handlers_mut().commands =
                Some(boxed(move |attempt| command::run(attempt, runners.clone(), Arc::clone(&secrets))));
        }
        if !self.allow_http.is_empty() {
            let caller = Arc::new(http::Caller::new(self.allow_http.clone(), secrets)?);
            executor.handlers_mut().http =
                Some((boxed(move |attempt| Arc::clone(&caller).call(attempt)), self.allow_http));
        }
        if let Some(url) = self.forward {
            let client = http::local_client(&url)?;
            executor = executor.any_handler(move |attempt| http::forward(attempt, client.clone(), url.clone()));
        }
        if let Some(url) = self.health_url {
            http::watch_health(url, executor.health()).await?;
        }
        Ok(executor)
    }
}
