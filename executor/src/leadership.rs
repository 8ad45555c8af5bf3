//! Asks every node who leads, so that a frozen leader is left as soon as its successor is elected.

use quoron_common::client::{Backoff, Connection};
use quoron_proto::api;
use tokio::{sync::watch, task::JoinSet};

/// The best node to connect to. A later term beats an earlier one, and the leader itself beats a node that knows it.
#[derive(Clone, Default)]
pub struct Advice {
    cluster_id: String,
    term: u64,
    is_leader: bool,
    pub node: usize,
}

/// The watchers stop when the set is dropped.
pub fn watch(nodes: &[Connection]) -> (watch::Receiver<Advice>, JoinSet<()>) {
    let (advise, advice) = watch::channel(Advice::default());
    let mut watchers = JoinSet::new();
    if nodes.len() > 1 {
        for (index, node) in nodes.iter().enumerate() {
            watchers.spawn(keep_watching(node.clone(), index, advise.clone()));
        }
    }
    (advice, watchers)
}

async fn keep_watching(connection: Connection, node: usize, advise: watch::Sender<Advice>) {
    let mut backoff = Backoff::default();
    loop {
        if let Ok(response) = connection.cluster().watch_leadership(api::WatchLeadershipRequest {}).await {
            let mut views = response.into_inner();
            while let Ok(Some(api::Leadership { term, leader, is_leader, cluster_id })) = views.message().await {
                advise.send_if_modified(|best| {
                    let is_better = !leader.is_empty()
                        && (cluster_id != best.cluster_id || (term, is_leader) > (best.term, best.is_leader));
                    if is_better {
                        *best = Advice { cluster_id, term, is_leader, node };
                    }
                    is_better
                });
            }
        }
        tokio::time::sleep(backoff.next_delay()).await;
    }
}
