//! `quoron cluster`.

use quoron_common::{call, client::Address, credentials::unique_id};
use quoron_proto::api::{self, node::Role};

use crate::{output, session::Session};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the leader, and each node's role and lag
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
}

pub async fn run(command: Command, session: &Session) -> anyhow::Result<()> {
    match command {
        Command::Status => session.show(&status(session).await?, describe),
        Command::Pause | Command::Resume => {
            let request =
                api::SetClusterPausedRequest { paused: matches!(command, Command::Pause), request_id: unique_id() };
            let response = call!(session.client, namespaces.set_cluster_paused, request).await?;
            session.show(&response, |response| {
                format!("the cluster is {}", if response.paused { "paused" } else { "resumed" })
            })
        }
        Command::Transfer { to } => {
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
        (
            "Paused",
            if status.paused { "yes; nothing starts until `quoron cluster resume`".to_owned() } else { String::new() },
        ),
    ]);
    let row = |node: &api::Node| {
        let lag = if node.role() == Role::Unreachable { String::new() } else { node.lag.to_string() };
        [
            node.address.clone(),
            node.id.clone(),
            node.role().as_str_name().to_owned(),
            lag,
            node.version.clone(),
            node.error.clone(),
        ]
    };
    format!(
        "{facts}\n{}",
        output::table(["NODE", "ID", "ROLE", "LAG", "VERSION", "ERROR"], status.nodes.iter().map(row))
    )
}
