//! `quoron-executor xxl-bridge`: an admin to XXL-JOB's executors, and to the cluster one gateway for each of them.
//!
//! Those executors run whatever they are sent, however often. So a process sends only the attempts that were assigned to it,
//! each once, and merely watches those that it has inherited. Every id on the wire follows from the assignment, so it need
//! keep nothing of them. It journals only who has registered, and results that the cluster does not have yet.

mod admin;
mod hessian;
mod inbox;
mod logs;
mod member;
mod networks;
mod registry;
mod remote;
mod run;
mod wire;

use std::{fs, net::SocketAddr, os::unix::fs::DirBuilderExt, path::PathBuf, sync::Arc};

use anyhow::Context;
use clap::builder::BoolishValueParser;
use ipnet::IpNet;
use quoron_common::{
    hosts::{self, Url},
    process::{allow_many_connections, stop_signal},
};
use tokio::net::TcpListener;

use self::{inbox::Inbox, registry::Registry};
use crate::{Secret, options::Cluster, storage::open_database};

/// Be the admin of XXL-JOB's executors, and present each to the cluster in the group of its app name
#[derive(clap::Parser, Debug)]
#[command(name = "xxl-bridge")]
pub struct Bridge {
    #[command(flatten)]
    pub cluster: Cluster,
    /// Where the executors find their admin
    #[arg(long, env = "QUORON_LISTEN", value_name = "IP:PORT")]
    listen: SocketAddr,
    /// Where registrations and results are kept
    #[arg(long, env = "QUORON_DATA_DIR")]
    data_dir: PathBuf,
    /// The executors' access token. Prefer the variable: other users can read a command line
    #[arg(long, env = "QUORON_XXL_TOKEN", hide_env_values = true)]
    xxl_token: Secret,
    /// Executors must be inside these, such as 10.0.0.0/8
    #[arg(long, env = "QUORON_ALLOW_NETWORKS", value_delimiter = ',', value_name = "CIDR,...", default_value = "127.0.0.0/8,::1", value_parser = networks::parse)]
    allow_networks: Vec<IpNet>,
    /// Send `command` jobs to the executors, as GLUE scripts
    #[arg(long, env = "QUORON_ALLOW_GLUE", value_parser = BoolishValueParser::new())]
    allow_glue: bool,
    /// How many attempts each executor is given at once
    #[arg(long, env = "QUORON_SLOTS", default_value_t = 10_000, value_parser = clap::value_parser!(u32).range(1..=i64::from(quoron_common::EXECUTOR_SLOTS)))]
    slots: u32,
    /// Other bridges, to pass registrations on to, so that they can take over at once
    #[arg(long, env = "QUORON_OTHER_BRIDGES", value_delimiter = ',', value_name = "URL,...", value_parser = hosts::parse_url)]
    other_bridges: Vec<Url>,
}

struct Shared {
    settings: Bridge,
    lock_id: String,
    registry: Registry,
    inbox: Inbox,
}

impl Bridge {
    /// It stops at SIGTERM without draining: the work goes on, and the next process inherits it.
    pub async fn run(self) -> anyhow::Result<()> {
        allow_many_connections();
        let stop = stop_signal()?;
        let opened = fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.data_dir);
        let opened = opened.and_then(|()| open_database(&self.data_dir.join("bridge"), ""));
        let (database, [_, lock_id]) =
            opened.with_context(|| format!("the data directory {}", self.data_dir.display()))?;
        let listener =
            TcpListener::bind(self.listen).await.with_context(|| format!("cannot listen on {}", self.listen))?;
        tracing::info!(address = %self.listen, "the bridge has started");
        let (registry, inbox) = (Registry::new(database.clone()), Inbox::new(database));
        let shared = Arc::new(Shared { settings: self, lock_id, registry, inbox });
        registry::restore(&shared)?;
        tokio::select! {
            () = stop => Ok(()),
            result = shared.inbox.keep_reporting(&shared.settings.cluster) => result,
            result = admin::serve(Arc::clone(&shared), listener) => result,
        }
    }
}
