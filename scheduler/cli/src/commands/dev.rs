//! `quoron dev`: real node processes on loopback, with an executor, for trying things out.

use std::{
    env,
    fs::{self, File},
    io::Write,
    net::TcpListener,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use anyhow::{Context, bail};
use clap::Parser;
use quoron_common::{
    client::{Address, DEFAULT_PORT},
    credentials::Secret,
    process::{LogFormat, start_logging, stop_signal},
    tls::TlsFiles,
};
use quoron_executor::{Status, sidecar::Sidecar};
use quoron_proto::api;
use tokio::{process::Command, task::JoinSet};

use super::{apply, cluster, instance};
use crate::{
    output::{self, Format},
    session::Session,
};

const RESTART_DELAY: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Args {
    /// Job files to apply once the cluster is up
    #[arg(short, long = "file", env = "QUORON_FILE", value_name = "FILE")]
    files: Vec<PathBuf>,
    #[arg(long, env = "QUORON_NODES", default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..=9))]
    nodes: u16,
    /// The nodes take the first free ports from this one on
    #[arg(long, env = "QUORON_PORT", default_value_t = DEFAULT_PORT)]
    port: u16,
}

/// How the other commands reach the running local cluster.
pub struct DevCluster {
    pub servers: Vec<Address>,
    pub token: Secret,
}

impl DevCluster {
    /// Holds the servers and the token, a line each. It is locked for as long as the cluster runs.
    fn path() -> Option<PathBuf> {
        let state =
            env::var_os("XDG_STATE_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".local/state")));
        Some(state?.join("quoron/dev"))
    }

    pub fn find() -> anyhow::Result<Option<Self>> {
        let Some(file) = Self::path().and_then(|path| File::open(path).ok()) else { return Ok(None) };
        // A file that nobody holds was left by a cluster that was killed, and its ports may be another's by now.
        if file.try_lock_shared().is_ok() {
            return Ok(None);
        }
        let text = std::io::read_to_string(file)?;
        let (servers, token) = text.split_once('\n').context("the file of `quoron dev` is damaged")?;
        Ok(Some(Self { servers: servers.split(',').map(str::parse).collect::<Result<_, _>>()?, token: token.parse()? }))
    }

    fn publish(&self) -> anyhow::Result<File> {
        let path = Self::path().context("there is no home directory to keep the token in; set XDG_STATE_HOME")?;
        let directory = path.parent().unwrap_or(&path);
        fs::create_dir_all(directory)?;
        // Only its owner can read a temporary file.
        let mut file = tempfile::NamedTempFile::new_in(directory)?;
        file.as_file().lock()?;
        writeln!(file, "{}\n{}", join(&self.servers), self.token.expose())?;
        Ok(file.persist(&path)?)
    }
}

fn join(servers: &[Address]) -> String {
    servers.iter().map(ToString::to_string).collect::<Vec<_>>().join(",")
}

pub async fn run(args: Args, tls: &TlsFiles) -> anyhow::Result<()> {
    anyhow::ensure!(!tls.is_used(), "a local cluster does without TLS; unset the QUORON_TLS_* variables");
    let documents = (!args.files.is_empty()).then(|| quoron_jobfile::load(&args.files, "default")).transpose()?;
    if let Some(running) = DevCluster::find()? {
        bail!("a local cluster is already running at {}; stop it first", join(&running.servers));
    }
    start_logging("error", LogFormat::Text)?;
    let stop = stop_signal()?;
    let directory = tempfile::Builder::new().prefix("quoron-dev-").tempdir()?;
    let free_ports = (args.port.max(1)..=u16::MAX).filter(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok());
    let servers = free_ports.take(args.nodes.into()).map(|port| format!("127.0.0.1:{port}").parse());
    let dev = DevCluster { servers: servers.collect::<Result<_, _>>()?, token: Secret::generate() };
    let _published = dev.publish()?;

    let mut parts = JoinSet::new();
    let (cluster_secret, executor_token) = (Secret::generate(), Secret::generate());
    for (address, number) in dev.servers.iter().zip(1..) {
        let log = File::create(directory.path().join(format!("node-{number}.log")))?;
        let mut command = Command::new(env::current_exe()?);
        command.args([
            "server",
            "--stop-with-stdin",
            "--listen",
            &address.to_string(),
            "--advertise",
            &address.to_string(),
        ]);
        command
            .args(["--peers", &join(&dev.servers), "--data-dir"])
            .arg(directory.path().join(format!("node-{number}")));
        command.env("QUORON_CLUSTER_SECRET", cluster_secret.expose()).env("QUORON_ROOT_TOKEN", dev.token.expose());
        command.env("QUORON_EXECUTOR_TOKEN", executor_token.expose());
        command.stdin(Stdio::piped()).stderr(log).process_group(0).kill_on_drop(true);
        parts.spawn(keep_running(address.clone(), command));
    }
    let executor = sidecar(&dev.servers, &executor_token, directory.path())?.into_executor().await?;
    let mut status = executor.status();
    parts.spawn(async { Ok(executor.run_until(std::future::pending()).await?) });

    let session = Session::new(dev.servers, dev.token, TlsFiles::default(), "default", Format::Table)?;
    let serve = async {
        let connected = tokio::time::timeout(
            Duration::from_secs(60),
            status.wait_for(|status| matches!(status, Status::Connected(_))),
        );
        connected.await.context("the cluster did not start")??;
        let facts = [
            ("Console", format!("http://{}/sign-in#token={}", session.servers[0], session.token.expose())),
            ("Servers", join(&session.servers)),
            ("Token", session.token.expose().to_owned()),
            ("Logs", directory.path().display().to_string()),
        ];
        output::print(&format!(
            "{}Try `quoron job list` in another terminal. Ctrl-C stops the cluster and deletes its data.",
            output::details(facts)
        ))?;
        if let Some(documents) = documents {
            apply::apply(documents, false, &session).await?;
        }
        let show_ending =
            |it: &api::Instance| if it.end_time.is_some() { output::print(&instance::one_line(it)) } else { Ok(()) };
        tokio::try_join!(announce_leaders(&session), instance::watch(&session, String::new(), show_ending)).map(drop)
    };
    let result = tokio::select! {
        () = stop => Ok(()),
        result = serve => result,
        Some(result) = parts.join_next() => result?,
    };
    parts.shutdown().await;
    if result.is_err() {
        eprintln!("the nodes' logs are kept in {}", directory.keep().display());
    }
    result
}

fn sidecar(servers: &[Address], token: &Secret, directory: &Path) -> anyhow::Result<Sidecar> {
    let (servers, directory) = (join(servers), directory.join("executor").display().to_string());
    let settings = [
        "--server",
        &servers,
        "--token",
        token.expose(),
        "--id",
        "dev",
        "--data-dir",
        &directory,
        "--allow-commands",
        "--allow-http",
        "localhost,127.0.0.1",
    ];
    Ok(Sidecar::try_parse_from(["quoron-executor"].into_iter().chain(settings))?)
}

/// Starts a node again when it dies, as a service manager would.
async fn keep_running(address: Address, mut command: Command) -> anyhow::Result<()> {
    loop {
        let mut child = command.spawn()?;
        // `wait` would close it, and the node would stop.
        let _lifeline = child.stdin.take();
        output::print(&format!("node {address} is process {}", child.id().unwrap_or_default()))?;
        let status = child.wait().await?;
        anyhow::ensure!(status.code().is_none_or(|code| code == 0), "the node {address} failed");
        output::print(&format!("node {address} has stopped; it restarts in {} s", RESTART_DELAY.as_secs()))?;
        tokio::time::sleep(RESTART_DELAY).await;
    }
}

async fn announce_leaders(session: &Session) -> anyhow::Result<()> {
    let mut leader = String::new();
    loop {
        if let Ok(status) = cluster::status(session).await
            && !status.leader.is_empty()
            && status.leader != leader
        {
            leader = status.leader;
            output::print(&format!("node {leader} leads"))?;
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}
