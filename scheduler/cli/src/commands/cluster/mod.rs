//! `quoron cluster`.

mod backup;

use std::path::PathBuf;

use quoron_common::{amount::format_bytes, call, client::Address, credentials::unique_id, time};
use quoron_proto::api::{self, node::Role};

use crate::{
    output,
    session::{Options, Session},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the leader, and each node's role, lag, version, clock and disk
    Status,
    /// Hand leadership to another node
    Transfer {
        /// [default: the follower that is furthest on]
        #[arg(value_name = "HOST:PORT")]
        to: Option<Address>,
    },
    /// Start nothing more, in any namespace. Due times are recorded as missed
    Pause,
    /// End the cluster's pause
    Resume,
    /// Take a node out for good. It stops by itself
    Remove {
        #[arg(value_name = "HOST:PORT|ID", required_unless_present = "all_but")]
        node: Option<String>,
        /// Every node other than these
        #[arg(
            long,
            env = "QUORON_ALL_BUT",
            value_delimiter = ',',
            value_name = "HOST:PORT,...",
            conflicts_with = "node"
        )]
        all_but: Vec<Address>,
    },
    /// Save the running cluster's jobs, tokens and history to a file
    Backup(backup::Args),
    /// Make an empty data directory the first node of a new cluster, from a backup. It needs no server
    Restore {
        file: PathBuf,
        #[arg(long, env = "QUORON_DATA_DIR")]
        data_dir: PathBuf,
    },
    /// Make a stopped node the first of a new cluster, when a majority's disks are lost. It needs no server
    Recover {
        #[arg(long, env = "QUORON_DATA_DIR")]
        data_dir: PathBuf,
    },
    /// Accept a forward jump of the nodes' clocks, so that firing goes on
    ConfirmClock,
}

pub async fn run(command: Command, options: &Options) -> anyhow::Result<()> {
    match command {
        Command::Restore { file, data_dir } => {
            backup::announce(&quoron_server::restore(&file, &data_dir).await?, options.output)
        }
        Command::Recover { data_dir } => backup::announce(&quoron_server::recover(&data_dir).await?, options.output),
        Command::Backup(args) => backup::run(args, &options.connect()?).await,
        Command::Status => {
            let session = options.connect()?;
            session.show(&status(&session).await?, describe)
        }
        Command::Remove { node, all_but } => remove(&options.connect()?, node, &all_but).await,
        Command::ConfirmClock => {
            let session = options.connect()?;
            let response = call!(session.client, cluster.confirm_clock, api::ConfirmClockRequest {}).await?;
            session.show(&response, |_| "the cluster goes by its clocks".to_owned())
        }
        Command::Pause | Command::Resume => {
            let session = options.connect()?;
            let request =
                api::SetClusterPausedRequest { paused: matches!(command, Command::Pause), request_id: unique_id() };
            let response = call!(session.client, namespaces.set_cluster_paused, request).await?;
            session.show(&response, |response| {
                format!("the cluster is {}", if response.paused { "paused" } else { "resumed" })
            })
        }
        Command::Transfer { to } => {
            let session = &options.connect()?;
            let to = match to {
                Some(to) => to.to_string(),
                None => {
                    let followers =
                        status(session).await?.nodes.into_iter().filter(|node| node.role() == Role::Follower);
                    let furthest = followers.min_by_key(|node| node.lag);
                    furthest.ok_or_else(|| anyhow::anyhow!("there is no follower to hand over to"))?.address
                }
            };
            let response =
                call!(session.client, cluster.transfer_leadership, api::TransferLeadershipRequest { to }).await?;
            session.show(&response, |response| format!("{} leads", response.leader))
        }
    }
}

async fn remove(session: &Session, named: Option<String>, all_but: &[Address]) -> anyhow::Result<()> {
    let mut doomed = Vec::from_iter(named);
    if doomed.is_empty() {
        let is_kept = |node: &api::Node| all_but.iter().any(|kept| kept.to_string() == node.address);
        let (kept, mut others): (Vec<_>, Vec<_>) = status(session).await?.nodes.into_iter().partition(is_kept);
        anyhow::ensure!(!kept.is_empty(), "--all-but names no member");
        // Those that are down go first, which makes the quorum safer, and the leader last.
        others.sort_by_key(|node| (node.role() != Role::Unreachable, node.role() == Role::Leader));
        doomed.extend(others.into_iter().map(|node| node.id));
    }
    for node in doomed {
        let removed =
            call!(session.client, cluster.remove_node, api::RemoveNodeRequest { node, request_id: unique_id() })
                .await?;
        session.show(&removed, |it| format!("removed the node {}", it.id))?;
    }
    Ok(())
}

pub async fn status(session: &Session) -> Result<api::ClusterStatus, tonic::Status> {
    call!(session.client, cluster.get_cluster_status, api::GetClusterStatusRequest {}).await
}

fn describe(status: &api::ClusterStatus) -> String {
    let leader =
        if status.leader.is_empty() { "none; a majority of the nodes must be up and in touch" } else { &status.leader };
    let facts = output::details([
        ("Cluster", status.cluster_id.clone()),
        ("Leader", leader.to_owned()),
        ("Term", status.term.to_string()),
        ("Version", status.cluster_version.to_string()),
        (
            "Paused",
            if status.paused { "yes; nothing starts until `quoron cluster resume`".to_owned() } else { String::new() },
        ),
    ]);
    let row = |node: &api::Node| {
        let if_it_answers = |text: String| if node.role() == Role::Unreachable { String::new() } else { text };
        [
            node.address.clone(),
            node.id.clone(),
            node.role().as_str_name().to_owned(),
            if_it_answers(node.lag.to_string()),
            if_it_answers(format!("{} (up to {})", node.version, node.max_cluster_version)),
            node.clock_offset.map(|_| format!("{:+}ms", time::from_duration(node.clock_offset))).unwrap_or_default(),
            if_it_answers(format!(
                "{}, {} free",
                format_bytes(node.disk_used_bytes),
                format_bytes(node.disk_free_bytes)
            )),
            node.error.clone(),
        ]
    };
    let header = ["NODE", "ID", "ROLE", "LAG", "VERSION", "CLOCK", "DISK", "ERROR"];
    let warnings = output::details(status.warnings.iter().map(|warning| ("Warning", warning.clone())));
    format!("{facts}\n{}\n{warnings}", output::table(header, status.nodes.iter().map(row)))
}
