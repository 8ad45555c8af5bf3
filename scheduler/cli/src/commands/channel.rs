//! `quoron channel`.

use quoron_common::{call, credentials::unique_id};
use quoron_proto::api;

use crate::{output, session::Session};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List channels, with what waits in each and why
    List,
    /// Send a message through a channel now
    Test { name: String },
    /// Delete a channel that no job names
    Delete { name: String },
}

pub async fn run(command: Command, session: &Session) -> anyhow::Result<()> {
    let namespace = session.namespace.clone();
    match command {
        Command::List => {
            let row = |it: &api::ChannelStatus| {
                [
                    it.name.clone(),
                    it.target.clone(),
                    it.waiting.to_string(),
                    output::utc(it.last_delivery_time),
                    it.error.clone(),
                ]
            };
            session.show(
                &call!(session.client, channels.list_channels, api::ListChannelsRequest { namespace }).await?,
                |list| {
                    output::table(
                        ["CHANNEL", "TARGET", "WAITING", "LAST DELIVERY", "ERROR"],
                        list.channels.iter().map(row),
                    )
                },
            )
        }
        Command::Test { name } => {
            let status =
                call!(session.client, channels.test_channel, api::TestChannelRequest { name, namespace }).await?;
            session.show(&status, |status| output::plain(&format!("delivered: {}", status.target)))
        }
        Command::Delete { name } => {
            let request = api::DeleteChannelRequest { name, namespace, request_id: unique_id() };
            session.show(&call!(session.client, channels.delete_channel, request).await?, |status| {
                format!("deleted {}", status.name)
            })
        }
    }
}
