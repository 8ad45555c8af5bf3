//! The flags that the sidecar and the bridge share.

use quoron_common::process::LogFormat;

use crate::{Address, Executor, Secret, TlsFiles};

#[derive(clap::Args, Debug)]
pub struct Cluster {
    /// The cluster's nodes
    #[arg(long, env = "QUORON_SERVER", value_delimiter = ',', value_name = "HOST:PORT,...", required = true)]
    pub(crate) server: Vec<Address>,
    /// Prefer the variable: other users, and jobs, can read a command line
    #[arg(long, env = "QUORON_TOKEN", hide_env_values = true)]
    pub(crate) token: Secret,
    #[arg(long, env = "QUORON_NAMESPACE", default_value = "default")]
    pub(crate) namespace: String,
    #[arg(long, env = "QUORON_LOG_FORMAT", default_value = "text", ignore_case = true)]
    pub log_format: LogFormat,
    #[command(flatten)]
    pub(crate) tls: TlsFiles,
}

impl Cluster {
    pub(crate) fn executor(&self) -> Executor {
        Executor::new(self.server.clone(), self.token.clone()).tls(self.tls.clone()).namespace(&self.namespace)
    }
}
