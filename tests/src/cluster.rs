//! A cluster of node processes.

use std::{
    net::TcpListener,
    path::{Path, PathBuf},
    sync::atomic::{AtomicU32, Ordering},
    time::Duration,
};

use quoron_common::{
    call,
    client::{Address, Client, Connection},
    tls::TlsFiles,
};
use quoron_executor::Executor;
use quoron_proto::api;
use tempfile::TempDir;
use tokio::process::Command;

use crate::{Output, Process, command, eventually};

/// The flags of a sidecar that runs commands.
pub const COMMANDS: [&str; 1] = ["--allow-commands"];
/// The flags of nodes that take snapshots and purge their logs all the time.
pub const SMALL_LOG: [&str; 4] = ["--snapshot-after-bytes", "4000", "--kept-entries", "5"];
pub const ROOT_TOKEN: &str = "root-token-of-the-tests";
pub const CLUSTER_SECRET: &str = "cluster-secret-of-the-tests";
pub const EXECUTOR_TOKEN: &str = "executor-token-of-the-tests";

/// Below the range that the system hands out, so that no outgoing connection takes the port of a node that is down.
pub fn free_address() -> Address {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    let candidates =
        (0..20_000).map(|_| 10_000 + (std::process::id() * 500 + TAKEN.fetch_add(1, Ordering::Relaxed)) % 20_000);
    candidates
        .map(|port| format!("127.0.0.1:{port}"))
        .find(|address| TcpListener::bind(address).is_ok())
        .unwrap()
        .parse()
        .unwrap()
}

pub struct Cluster {
    pub addresses: Vec<Address>,
    /// Where the first nodes listen, if a relay has their addresses.
    pub listening: Vec<Address>,
    pub nodes: Vec<Process>,
    pub client: Client,
    /// For nodes that start from now on.
    pub flags: Vec<String>,
    /// Variables for every program that starts from now on, and for one node.
    pub env: Vec<(Option<usize>, &'static str, String)>,
    tls: TlsFiles,
    home: TempDir,
}

impl Cluster {
    /// Returns once it has a leader.
    pub async fn start(size: usize) -> Self {
        Self::start_with(size, &[]).await
    }

    pub async fn start_with(size: usize, flags: &[&str]) -> Self {
        let cluster = Self::launch(size, flags);
        cluster.leader().await;
        cluster
    }

    /// Returns as soon as the processes exist.
    pub fn launch(size: usize, flags: &[&str]) -> Self {
        let mut cluster = Self::prepare(flags);
        cluster.grow(size);
        cluster
    }

    /// With no nodes yet.
    pub fn prepare(flags: &[&str]) -> Self {
        Self {
            addresses: Vec::new(),
            listening: Vec::new(),
            nodes: Vec::new(),
            client: Client::new(&[], &ROOT_TOKEN.parse().unwrap(), &Default::default()),
            flags: flags.iter().map(ToString::to_string).collect(),
            env: Vec::new(),
            tls: TlsFiles::default(),
            home: TempDir::new().unwrap(),
        }
    }

    /// For nodes, executors and clients that start from now on.
    pub fn use_tls(&mut self, files: &TlsFiles) {
        for (name, path) in
            [("QUORON_TLS_CA", &files.ca), ("QUORON_TLS_CERT", &files.cert), ("QUORON_TLS_KEY", &files.key)]
        {
            self.env.extend(path.as_ref().map(|path| (None, name, path.display().to_string())));
        }
        self.tls = files.clone();
    }

    /// Starts empty nodes, with every node as their peers.
    pub fn grow(&mut self, count: usize) {
        let mut new: Vec<_> = (0..count).map(|_| free_address()).collect();
        new.sort();
        self.addresses.extend(new);
        self.client = self.client_with(ROOT_TOKEN);
        for node in self.nodes.len()..self.addresses.len() {
            self.nodes.push(self.spawn_node(node));
        }
    }

    pub fn client_with(&self, token: &str) -> Client {
        Client::new(&self.addresses, &token.parse().unwrap(), &self.tls.client().unwrap())
    }

    pub fn data_dir(&self, node: usize) -> PathBuf {
        self.home().join(format!("node-{node}"))
    }

    /// Kills a node, and empties its disk.
    pub async fn wipe(&mut self, node: usize) {
        self.nodes[node].kill().await;
        std::fs::remove_dir_all(self.data_dir(node)).unwrap();
    }

    fn command(&self, program: &str, node: Option<usize>) -> Command {
        let mut command = command(program, self.home());
        command.envs(
            self.env.iter().filter(|(only, ..)| only.is_none() || *only == node).map(|(_, name, value)| (name, value)),
        );
        command
    }

    pub fn home(&self) -> &Path {
        self.home.path()
    }

    pub fn servers(&self) -> String {
        self.addresses.iter().map(ToString::to_string).collect::<Vec<_>>().join(",")
    }

    pub fn node_command(&self, node: usize) -> Command {
        let mut command = self.command("quoron", Some(node));
        command.args([
            "server",
            "--stop-with-stdin",
            "--listen",
            &self.listening.get(node).unwrap_or(&self.addresses[node]).to_string(),
            "--peers",
            &self.servers(),
        ]);
        command.envs(self.listening.get(node).map(|_| ("QUORON_ADVERTISE", self.addresses[node].to_string())));
        command.args(["--data-dir", &format!("node-{node}")]).args(&self.flags);
        command.env("QUORON_CLUSTER_SECRET", CLUSTER_SECRET);
        command.env("QUORON_ROOT_TOKEN", ROOT_TOKEN).env("QUORON_EXECUTOR_TOKEN", EXECUTOR_TOKEN);
        command
    }

    fn spawn_node(&self, node: usize) -> Process {
        Process::spawn(&mut self.node_command(node), self.home().join(format!("node-{node}.log")))
    }

    /// Starts a node that has been killed, on its own disk.
    pub fn restart(&mut self, node: usize) {
        self.nodes[node] = self.spawn_node(node);
    }

    pub async fn kill_all(&mut self) {
        for node in &mut self.nodes {
            node.kill().await;
        }
    }

    pub fn restart_all(&mut self) {
        (0..self.nodes.len()).for_each(|node| self.restart(node));
    }

    /// One node alone, with no retries.
    pub fn node(&self, node: usize) -> &Connection {
        &self.client.nodes()[node]
    }

    pub async fn status_from(&self, node: usize) -> Option<api::ClusterStatus> {
        let mut service = self.node(node).cluster();
        let reply =
            tokio::time::timeout(Duration::from_secs(2), service.get_cluster_status(api::GetClusterStatusRequest {}));
        Some(reply.await.ok()?.ok()?.into_inner())
    }

    /// Waits for a leader that a majority can reach.
    pub async fn leader(&self) -> usize {
        let mut asked = (0..self.nodes.len()).cycle();
        eventually("there is a leader", async || {
            let leader = self.status_from(asked.next()?).await?.leader;
            self.addresses.iter().position(|address| address.to_string() == leader)
        })
        .await
    }

    /// Waits until exactly this many nodes are members, and all of them vote and answer.
    pub async fn settled(&self, size: usize) -> api::ClusterStatus {
        let votes = |node: &api::Node| matches!(node.role(), api::node::Role::Leader | api::node::Role::Follower);
        eventually("the members have settled", async || {
            let status = self.status_from(self.leader().await).await?;
            Some(status).filter(|status| status.nodes.len() == size && status.nodes.iter().all(votes))
        })
        .await
    }

    /// Makes a node the leader.
    pub async fn elect(&self, node: usize) {
        let transfer = format!("cluster transfer {}", self.addresses[node]);
        crate::until("it leads", async || self.cli(&transfer).await.success && self.leader().await == node).await;
    }

    /// The node after the leader, once it answers: it may just have been restarted.
    pub async fn follower(&self) -> usize {
        let follower = (self.leader().await + 1) % self.nodes.len();
        eventually("the follower answers", async || self.status_from(follower).await).await;
        follower
    }

    pub fn cli_command(&self, args: &[&str]) -> Command {
        let mut command = self.command("quoron", None);
        command.args(args).env("QUORON_TOKEN", ROOT_TOKEN);
        command.envs((!self.addresses.is_empty()).then(|| ("QUORON_SERVER", self.servers())));
        command
    }

    /// Runs `quoron` with a command line that is split at spaces.
    pub async fn cli(&self, line: &str) -> Output {
        self.cli_with_input(line, "").await
    }

    pub async fn cli_with_input(&self, line: &str, input: &str) -> Output {
        Output::of(&mut self.cli_command(&line.split(' ').collect::<Vec<_>>()), input).await
    }

    pub async fn apply(&self, yaml: &str) -> String {
        self.cli_with_input("apply -f -", yaml).await.ok()
    }

    pub async fn put_jobs(&self, jobs: impl IntoIterator<Item = api::Job>) {
        let mut jobs = jobs.into_iter().peekable();
        while jobs.peek().is_some() {
            let (jobs, request_id) = (jobs.by_ref().take(1000).collect(), quoron_common::credentials::unique_id());
            call!(self.client, jobs.apply_jobs, api::ApplyJobsRequest { jobs, request_id, ..Default::default() })
                .await
                .unwrap();
        }
    }

    pub fn sidecar_command(&self, id: &str) -> Command {
        let mut command = self.command("quoron-executor", None);
        command.args(["--server", &self.servers(), "--id", id, "--data-dir", id]).env("QUORON_TOKEN", EXECUTOR_TOKEN);
        command
    }

    /// Starts `quoron-executor`, and waits until it is connected.
    pub async fn sidecar(&self, id: &str, flags: &[&str]) -> Process {
        let log = self.home().join(format!("{id}.log"));
        let _ = std::fs::remove_file(&log);
        let process = Process::spawn(self.sidecar_command(id).args(flags), log);
        crate::until("the sidecar is connected", async || process.log().contains("INFO connected")).await;
        process
    }

    /// A sidecar `a` that runs commands, and does not log what they print.
    pub fn quiet_sidecar(&self) -> Process {
        Process::spawn(self.sidecar_command("a").args(COMMANDS).env("QUORON_LOG", "warn"), self.home().join("a.log"))
    }

    /// The resident memory of the largest node.
    pub fn largest_megabytes(&self) -> f64 {
        self.nodes.iter().map(Process::megabytes).fold(0.0, f64::max)
    }

    /// An executor in this process, for the caller to give handlers.
    pub fn executor(&self) -> Executor {
        Executor::new(self.addresses.clone(), EXECUTOR_TOKEN.parse().unwrap()).tls(self.tls.clone())
    }

    pub async fn executors(&self) -> Vec<api::Executor> {
        call!(self.client, executors.list_executors, api::ListExecutorsRequest::default()).await.unwrap().executors
    }

    pub async fn trigger(&self, job: &str) -> String {
        let request = api::TriggerJobRequest {
            name: job.into(),
            request_id: quoron_common::credentials::unique_id(),
            ..Default::default()
        };
        call!(self.client, jobs.trigger_job, request).await.unwrap().instance.unwrap().id
    }

    pub async fn instance(&self, id: &str) -> api::Instance {
        call!(self.client, instances.get_instance, api::GetInstanceRequest { id: id.into(), ..Default::default() })
            .await
            .unwrap()
    }

    /// Waits for an instance to end.
    pub async fn ended(&self, id: &str) -> api::Instance {
        eventually("the instance ends", async || Some(self.instance(id).await).filter(|it| it.end_time.is_some())).await
    }

    /// Every instance of a job, or of all jobs if it is empty, oldest first.
    pub async fn instances(&self, job: &str) -> Vec<api::Instance> {
        let (mut instances, mut page_token) = (Vec::new(), String::new());
        loop {
            let request = api::ListInstancesRequest { job: job.into(), page_token, ..Default::default() };
            let page = call!(self.client, instances.list_instances, request).await.unwrap();
            instances.extend(page.instances);
            page_token = page.next_page_token;
            if page_token.is_empty() {
                instances.reverse();
                return instances;
            }
        }
    }
}
