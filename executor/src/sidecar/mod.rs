//! The executor that `quoron-executor` runs, for jobs in any language.

mod command;

use std::{fs, path::PathBuf};

use anyhow::{Context, ensure};
use clap::builder::BoolishValueParser;

use crate::{
    Address, Executor, Secret,
    executor::{DEFAULT_SLOTS, boxed, generate_id},
};

/// Runs Quoron's jobs on this machine. It dials the cluster, and listens on nothing.
#[derive(clap::Parser, Debug)]
#[command(name = "quoron-executor", version)]
pub struct Sidecar {
    /// The cluster's nodes
    #[arg(long, env = "QUORON_SERVER", value_delimiter = ',', value_name = "HOST:PORT,...", required = true)]
    pub server: Vec<Address>,
    /// Prefer the variable: other users can read a command line
    #[arg(long, env = "QUORON_TOKEN", hide_env_values = true)]
    pub token: Secret,
    #[arg(long, env = "QUORON_NAMESPACE", default_value = "default")]
    pub namespace: String,
    #[arg(long, env = "QUORON_GROUP", default_value = "default")]
    pub group: String,
    /// Unique in the namespace [default: made once from the host's name, and kept in the data directory]
    #[arg(long, env = "QUORON_ID")]
    pub id: Option<String>,
    /// How many attempts run at once
    #[arg(long, env = "QUORON_SLOTS", default_value_t = DEFAULT_SLOTS)]
    pub slots: u32,
    /// Where the executor keeps what must outlive it
    #[arg(long, env = "QUORON_DATA_DIR")]
    pub data_dir: PathBuf,
    /// Run `command` jobs, as this user
    #[arg(long, env = "QUORON_ALLOW_COMMANDS", value_parser = BoolishValueParser::new())]
    pub allow_commands: bool,
}

impl Sidecar {
    pub fn into_executor(self) -> anyhow::Result<Executor> {
        ensure!(self.allow_commands, "this executor would run nothing; pass --allow-commands");
        let id = self.id.clone().map_or_else(|| self.kept_id(), Ok);
        let id = id.with_context(|| format!("cannot use the data directory {}", self.data_dir.display()))?;
        let executor = Executor::new(self.server, self.token).id(id).namespace(self.namespace).group(self.group);
        Ok(executor.slots(self.slots).commands(boxed(command::run)))
    }

    fn kept_id(&self) -> std::io::Result<String> {
        let path = self.data_dir.join("id");
        if !path.exists() {
            fs::create_dir_all(&self.data_dir)?;
            fs::write(&path, generate_id())?;
        }
        fs::read_to_string(path)
    }
}
