//! `quoron server`.

use std::{net::ToSocketAddrs, path::PathBuf};

use anyhow::{Context, ensure};
use clap::builder::BoolishValueParser;
use quoron_common::{
    client::Address,
    credentials::Secret,
    process::{LogFormat, start_logging, stop_signal},
    secrets::Secrets,
    time::{self, Millis},
    tls::TlsFiles,
};
use quoron_core::cluster::VERSION;
use quoron_server::Config;

#[derive(clap::Args)]
pub struct Args {
    /// The one port for clients, executors and peers
    #[arg(long, env = "QUORON_LISTEN", default_value = "127.0.0.1:7420", value_name = "HOST:PORT")]
    listen: Address,
    /// How the other nodes reach this one [default: --listen]
    #[arg(long, env = "QUORON_ADVERTISE", value_name = "HOST:PORT")]
    advertise: Option<Address>,
    /// The nodes, this one too. Those that found a cluster need the same list; a later one needs any member [default: this node alone]
    #[arg(long, env = "QUORON_PEERS", value_delimiter = ',', value_name = "HOST:PORT,...")]
    peers: Vec<Address>,
    #[arg(long, env = "QUORON_DATA_DIR")]
    data_dir: PathBuf,
    /// What the nodes prove to each other. Prefer the variable
    #[arg(long, env = "QUORON_CLUSTER_SECRET", hide_env_values = true)]
    cluster_secret: Option<Secret>,
    /// The token that may do everything. Prefer the variable
    #[arg(long, env = "QUORON_ROOT_TOKEN", hide_env_values = true)]
    root_token: Option<Secret>,
    /// A token that may only act as an executor. Prefer the variable
    #[arg(long, env = "QUORON_EXECUTOR_TOKEN", hide_env_values = true)]
    executor_token: Option<Secret>,
    /// A token that may only read /metrics. Prefer the variable
    #[arg(long, env = "QUORON_METRICS_TOKEN", hide_env_values = true)]
    metrics_token: Option<Secret>,
    /// How many jobs have a series of their own in /metrics, oldest first
    #[arg(long, env = "QUORON_METRICS_JOBS", default_value_t = 1000)]
    metrics_jobs: usize,
    /// Holds a file NAMESPACE.NAME for each secret that channels may name
    #[arg(long, env = "QUORON_SECRETS_DIR")]
    secrets_dir: Option<PathBuf>,
    #[arg(long, env = "QUORON_LOG_FORMAT", default_value = "text", ignore_case = true)]
    log_format: LogFormat,
    /// Once removed, wait to be stopped. At the next start, empty the data directory and join as a new node
    #[arg(long, env = "QUORON_REJOIN", value_parser = BoolishValueParser::new())]
    rejoin: bool,
    /// Serve without TLS on an address other than loopback
    #[arg(long, env = "QUORON_PLAINTEXT", value_parser = BoolishValueParser::new())]
    plaintext: bool,
    /// Refuse clients and executors that show no certificate from --tls-ca
    #[arg(long, env = "QUORON_MUTUAL_TLS", value_parser = BoolishValueParser::new())]
    mutual_tls: bool,
    /// Keep the cluster version from rising past this, so that an upgrade can be undone
    #[arg(long, env = "QUORON_MAX_CLUSTER_VERSION", default_value_t = VERSION, value_parser = clap::value_parser!(u32).range(1..=i64::from(VERSION)))]
    max_cluster_version: u32,
    /// Take a snapshot after this much log, or after the size of the last snapshot if that is more
    #[arg(long, env = "QUORON_SNAPSHOT_AFTER_BYTES", default_value_t = 16 << 20)]
    snapshot_after_bytes: u64,
    /// Log entries to keep behind a snapshot, for followers that lag
    #[arg(long, env = "QUORON_KEPT_ENTRIES", default_value_t = 2000)]
    kept_entries: u64,
    /// How long finished instances are kept
    #[arg(long, env = "QUORON_HISTORY_AGE", default_value = "30d", value_parser = time::parse_duration)]
    history_age: Millis,
    /// The most disk that they take. The oldest go first
    #[arg(long, env = "QUORON_HISTORY_BYTES", default_value_t = 10 << 30)]
    history_bytes: u64,
    /// Stop when standard input closes, so that a node does not outlive the program that started it
    #[arg(long, env = "QUORON_STOP_WITH_STDIN", hide = true)]
    stop_with_stdin: bool,
}

pub async fn run(args: Args, tls: TlsFiles) -> anyhow::Result<()> {
    let missing =
        |name| format!("{name} is not set; make one with `openssl rand -hex 24`, and give every node the same");
    let listen = args.listen.to_string().to_socket_addrs().ok().and_then(|mut addresses| addresses.next());
    let listen = listen.with_context(|| format!("--listen {} does not resolve", args.listen))?;
    ensure!(
        args.advertise.is_some() || !listen.ip().is_unspecified() || args.peers.is_empty(),
        "--listen {listen} is no address that a peer can dial; set --advertise"
    );
    let config = Config {
        listen,
        advertise: args.advertise.unwrap_or(args.listen),
        peers: args.peers,
        data_dir: args.data_dir,
        cluster_secret: args.cluster_secret.with_context(|| missing("QUORON_CLUSTER_SECRET"))?,
        root_token: args.root_token.with_context(|| missing("QUORON_ROOT_TOKEN"))?,
        executor_token: args.executor_token,
        metrics_token: args.metrics_token,
        metrics_jobs: args.metrics_jobs,
        secrets: Secrets::new(args.secrets_dir)?,
        rejoin: args.rejoin,
        plaintext: args.plaintext,
        tls,
        mutual_tls: args.mutual_tls,
        max_cluster_version: args.max_cluster_version,
        snapshot_after_bytes: args.snapshot_after_bytes,
        kept_entries: args.kept_entries,
        history_age: args.history_age,
        history_bytes: args.history_bytes,
    };
    start_logging("info", args.log_format)?;
    let _exporter = quoron_common::trace::export("quoron")?;
    let signal = stop_signal()?;
    let (mut stdin, mut nowhere) = (tokio::io::stdin(), tokio::io::sink());
    tokio::select! {
        result = quoron_server::run(config, signal) => result,
        _ = tokio::io::copy(&mut stdin, &mut nowhere), if args.stop_with_stdin => Ok(()),
    }
}
