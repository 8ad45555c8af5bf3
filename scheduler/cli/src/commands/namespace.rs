//! `quoron namespace`.

use quoron_common::{call, credentials::unique_id};
use quoron_proto::api;

use crate::{output, session::Session};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show whether it is paused, and how much of its quotas it uses
    Show(Name),
    /// Start nothing more of its jobs. Their due times are recorded as missed
    Pause(Name),
    /// End its pause
    Resume(Name),
    /// Change its quotas
    Quota {
        #[command(flatten)]
        name: Name,
        /// Triggered instances that are due, and wait or run
        #[arg(long, env = "QUORON_INSTANCES", value_parser = at_least_one())]
        instances: Option<u64>,
        /// Triggered instances that wait for their time
        #[arg(long, env = "QUORON_DELAYED", value_parser = at_least_one())]
        delayed: Option<u64>,
        /// The parameters and keys of both
        #[arg(long, env = "QUORON_BYTES", value_parser = at_least_one())]
        bytes: Option<u64>,
        #[arg(long, env = "QUORON_JOBS", value_parser = at_least_one())]
        jobs: Option<u64>,
    },
}

#[derive(clap::Args)]
pub struct Name {
    /// [default: --namespace]
    name: Option<String>,
}

fn at_least_one() -> clap::builder::RangedU64ValueParser {
    clap::value_parser!(u64).range(1..)
}

pub async fn run(command: Command, session: &Session) -> anyhow::Result<()> {
    let resolve = |name: Name| name.name.unwrap_or_else(|| session.namespace.clone());
    let (name, paused, quota) = match command {
        Command::Show(name) => {
            let namespace =
                call!(session.client, namespaces.get_namespace, api::GetNamespaceRequest { name: resolve(name) })
                    .await?;
            return session.show(&namespace, describe);
        }
        Command::Pause(name) => (name, Some(true), None),
        Command::Resume(name) => (name, Some(false), None),
        Command::Quota { name, instances, delayed, bytes, jobs } => {
            let [instances, delayed, bytes, jobs] = [instances, delayed, bytes, jobs].map(Option::unwrap_or_default);
            (name, None, Some(api::Quota { instances, delayed, bytes, jobs }))
        }
    };
    let request = api::UpdateNamespaceRequest { name: resolve(name), request_id: unique_id(), paused, quota };
    session.show(&call!(session.client, namespaces.update_namespace, request).await?, describe)
}

fn describe(namespace: &api::Namespace) -> String {
    let (quota, usage) = (namespace.quota.unwrap_or_default(), namespace.usage.unwrap_or_default());
    output::details([
        ("Namespace", namespace.name.clone()),
        ("Paused", if namespace.paused { "yes" } else { "no" }.to_owned()),
        ("Jobs", format!("{} of {}", usage.jobs, quota.jobs)),
        ("Instances", format!("{} of {}", usage.instances, quota.instances)),
        ("Delayed", format!("{} of {}", usage.delayed, quota.delayed)),
        ("Bytes", format!("{} of {}", usage.bytes, quota.bytes)),
    ])
}
