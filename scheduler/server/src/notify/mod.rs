//! The leader's sending of notifications. It runs beside the leader loop, which never waits for it.

mod email;
mod webhook;

use std::{collections::HashSet, sync::Arc, time::Duration};

use quoron_common::{RESULT_MESSAGE_BYTES, secrets::Secrets};
use quoron_proto::{
    api,
    store::{self, JobName, command::Action},
};
use tokio::{sync::Semaphore, task::JoinSet};
use tonic::Status;

use crate::{leader::Leading, node::Node};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// Less than a call without a deadline is held, so that a test of a channel gets the cause.
const TIME_TO_SEND: Duration = Duration::from_secs(8);
const FIRST_WAIT: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_secs(60);
static SENDS_AT_ONCE: Semaphore = Semaphore::const_new(64);

/// One try. The error holds nothing of the channel's secrets.
pub async fn send(node: &Node, channel: &api::Channel, message: &api::Notification) -> Result<(), String> {
    let _turn = SENDS_AT_ONCE.acquire().await;
    let values = Values { secrets: &node.config.secrets, prefix: format!("{}.", channel.namespace) };
    let send = async {
        match (&channel.webhook, &channel.email) {
            (Some(webhook), _) => webhook::send(webhook, &values, message, node.running_time()).await,
            (_, email) => email::send(&email.clone().unwrap_or_default(), &values, message).await,
        }
    };
    let sent =
        tokio::time::timeout(TIME_TO_SEND, send).await.unwrap_or_else(|_| Err(anyhow::anyhow!("no answer within 8 s")));
    sent.map_err(|error| {
        let cause = format!("{error:#}");
        cause[..cause.floor_char_boundary(RESULT_MESSAGE_BYTES)].to_owned()
    })
}

/// The secrets of one namespace.
struct Values<'a> {
    secrets: &'a Secrets,
    prefix: String,
}

impl Values<'_> {
    fn get(&self, value: &Option<api::Value>) -> anyhow::Result<String> {
        self.secrets.resolve_under(&self.prefix, &value.clone().unwrap_or_default()).map_err(anyhow::Error::msg)
    }
}

pub async fn keep_notifying(node: Arc<Node>) -> anyhow::Result<()> {
    loop {
        let leading = node.leading().await?;
        let (mut tasks, mut busy) = (JoinSet::new(), HashSet::new());
        while tokio::time::timeout(POLL_INTERVAL, leading.ended()).await.is_err() {
            while let Some(done) = tasks.try_join_next() {
                busy.remove(&done?);
            }
            let now = node.now();
            for name in node.state.read().await.due_channels(now).filter(|name| busy.insert(name.clone())) {
                let (node, leading) = (Arc::clone(&node), leading.clone());
                tasks.spawn(async move {
                    // It fails only as this spell of leadership ends, and the next leader goes on.
                    let _ = deliver(&node, &leading, &name).await;
                    name
                });
            }
        }
        // `node.leading` is cleared a moment after.
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

/// Seals a message unless there is one, and sends it until it is accepted or the channel is gone.
async fn deliver(node: &Node, leading: &Leading, name: &JobName) -> Result<(), Status> {
    let _ = leading.propose(Action::SealNotices(name.clone()).into()).await?;
    let mut wait = FIRST_WAIT;
    loop {
        // Afresh for each try, so that a mended address takes effect.
        let channel = node.state.read().await.find_channel(name).ok().cloned();
        let Some(store::Channel { spec: Some(spec), sealed: Some(message), error: last_error, .. }) = channel else {
            return Ok(());
        };
        let error = send(node, &spec, &message).await.err().unwrap_or_default();
        let is_accepted = error.is_empty();
        if is_accepted || error != last_error {
            if !is_accepted {
                tracing::warn!(
                    namespace = name.namespace,
                    channel = name.name,
                    error,
                    "a notification will be retried"
                );
            }
            let delivery = store::Delivery { channel: Some(name.clone()), id: message.id, error };
            let _ = leading.propose(Action::Delivery(delivery).into()).await?;
        }
        if is_accepted {
            return Ok(());
        }
        tokio::time::sleep(wait).await;
        wait = LONGEST_WAIT.min(2 * wait);
    }
}
