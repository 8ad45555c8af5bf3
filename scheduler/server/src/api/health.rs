//! The gRPC health service. A node is ready when it can serve calls and the cluster can spare another.

use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use quoron_common::LIVENESS_SERVICE;
use tonic_health::{ServingStatus, server::HealthReporter};

use crate::node::Node;

pub async fn report(node: &Node, reporter: HealthReporter) -> anyhow::Result<()> {
    reporter.set_service_status(LIVENESS_SERVICE, ServingStatus::Serving).await;
    let (mut surveys, mut leading) = (node.last_survey.subscribe(), node.leading.subscribe());
    let (mut has_caught_up, mut reported) = (false, None);
    loop {
        has_caught_up = has_caught_up || is_level(node);
        let votes = node.raft.voter_ids().any(|id| id == node.directory.node_id());
        let is_ready = votes && has_caught_up && node.has_leader();
        let status = if is_ready { ServingStatus::Serving } else { ServingStatus::NotServing };
        if reported.replace(status) != Some(status) {
            reporter.set_service_status("", status).await;
            for service in quoron_proto::api_pool().services() {
                reporter.set_service_status(service.full_name(), status).await;
            }
        }
        tokio::select! {
            changed = surveys.changed() => changed?,
            changed = leading.changed() => changed?,
            () = tokio::time::sleep(Duration::from_millis(50)), if !is_ready => {}
        }
    }
}

/// Whether it has applied what the leader had when it was last asked.
fn is_level(node: &Node) -> bool {
    let applied = node.raft.metrics().borrow_watched().last_applied.map(|id| id.index);
    let survey = node.last_survey.borrow();
    node.leading.borrow().is_some()
        || survey.leader_of(node.directory.cluster_id()).is_some_and(|it| Some(it.last_log_index) <= applied)
}
