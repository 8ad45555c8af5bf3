//! The programs on the hosts.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use quoron_common::client::{Address, Client};
use quoron_proto::api::{self, node::Role};
use quoron_tests::{CLUSTER_SECRET, EXECUTOR_TOKEN, Process, ROOT_TOKEN};

use crate::network::{HOSTS, Network};

pub const NODES: std::ops::Range<usize> = 0..5;
pub const EXECUTORS: std::ops::Range<usize> = 5..HOSTS.len();

/// By host.
pub type Processes = BTreeMap<usize, Process>;

pub struct World {
    pub home: PathBuf,
    pub network: Network,
    /// From outside the hosts, to every host that may be a node.
    pub client: Client,
    shim: PathBuf,
    snapshot_after_bytes: u64,
}

pub fn address(node: usize) -> Address {
    HOSTS[node].parse().unwrap()
}

impl World {
    pub async fn build(home: PathBuf, snapshot_after_bytes: u64) -> Self {
        let (network, shim) = (Network::build(&home).await, crate::power::build_shim(&home).await);
        let client =
            Client::new(&NODES.map(address).collect::<Vec<_>>(), &ROOT_TOKEN.parse().unwrap(), &Default::default());
        Self { home, network, client, shim, snapshot_after_bytes }
    }

    pub fn data_dir(&self, host: usize) -> PathBuf {
        self.home.join(HOSTS[host])
    }

    pub fn start_node(&self, node: usize, peers: &[usize]) -> Process {
        let peers: Vec<_> = peers.iter().map(|peer| HOSTS[*peer]).collect();
        let flags = format!(
            "server --plaintext --listen 0.0.0.0:7420 --advertise {} --peers {} --snapshot-after-bytes {} --kept-entries 200",
            HOSTS[node],
            peers.join(","),
            self.snapshot_after_bytes
        );
        let secrets = [
            ("QUORON_CLUSTER_SECRET", CLUSTER_SECRET),
            ("QUORON_ROOT_TOKEN", ROOT_TOKEN),
            ("QUORON_EXECUTOR_TOKEN", EXECUTOR_TOKEN),
        ];
        let shim = [("LD_PRELOAD", self.shim.to_str().unwrap()), ("QUORON_DATA_DIR", HOSTS[node])];
        self.start(node, "quoron", &flags, &[&secrets[..], &shim].concat())
    }

    pub fn start_executor(&self, host: usize) -> Process {
        let (name, servers) = (HOSTS[host], HOSTS[NODES].join(","));
        let settings = [("QUORON_SERVER", &*servers), ("QUORON_TOKEN", EXECUTOR_TOKEN), ("QUORON_ID", name)];
        match name.starts_with('s') {
            true => self.start(host, "quoron-executor", &format!("--allow-commands --data-dir {name}"), &settings),
            false => self.start(host, "quoron-faults", &format!("--record-to {name}.starts"), &settings),
        }
    }

    fn start(&self, host: usize, program: &str, flags: &str, env: &[(&str, &str)]) -> Process {
        let mut command = self.network.command(host, &std::env::current_exe().unwrap().with_file_name(program));
        command.args(flags.split(' ')).envs(env.iter().copied()).current_dir(&self.home);
        Process::spawn(&mut command, self.home.join(format!("{}.log", HOSTS[host]))).quiet()
    }

    pub async fn status_from(&self, node: usize) -> Option<api::ClusterStatus> {
        let mut service = self.client.nodes()[node].cluster();
        let reply =
            tokio::time::timeout(Duration::from_secs(2), service.get_cluster_status(api::GetClusterStatusRequest {}));
        Some(reply.await.ok()?.ok()?.into_inner())
    }

    /// The leader, if each of these nodes says that they all vote, and no other is a member.
    pub async fn settled_leader(&self, nodes: &[usize]) -> Option<usize> {
        let votes = |node: &api::Node| matches!(node.role(), Role::Leader | Role::Follower);
        let statuses = futures::future::join_all(nodes.iter().map(|node| self.status_from(*node))).await;
        let statuses = statuses.into_iter().collect::<Option<Vec<_>>>()?;
        let is_settled =
            statuses.iter().all(|status| status.nodes.len() == nodes.len() && status.nodes.iter().all(votes));
        nodes.iter().copied().find(|node| is_settled && address(*node).to_string() == statuses[0].leader)
    }
}
