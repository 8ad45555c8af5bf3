//! The cluster's health. It needs no leader.

use axum::response::Response;
use maud::{Markup, html};
use quoron_common::{amount::format_bytes, time};
use quoron_proto::api::{self, node::Role};
use tonic::Status;

use crate::{
    layout::page,
    visit::Visit,
    widgets::{badge, facts, table},
};

pub async fn list(v: Visit) -> Response {
    let title = v.t("Nodes", "节点");
    page(&v, title, async {
        let cluster = status(&v).await?;
        Ok(html! {
            h1 { (title) }
            div #list data-live {
                (health(&v, &cluster))
                (facts([
                    (v.t("Cluster", "集群"), html! { (cluster.cluster_id) }),
                    (v.t("Term", "任期"), html! { (cluster.term) }),
                    (v.t("Cluster version", "集群版本"), html! { (cluster.cluster_version) }),
                ]))
            }
        })
    })
    .await
}

pub async fn status(v: &Visit) -> Result<api::ClusterStatus, Status> {
    Ok(v.services.cluster().get_cluster_status(api::GetClusterStatusRequest {}).await?.into_inner())
}

fn unreachable(cluster: &api::ClusterStatus) -> impl Iterator<Item = &api::Node> {
    cluster.nodes.iter().filter(|node| node.role() == Role::Unreachable)
}

pub fn is_well(cluster: &api::ClusterStatus) -> bool {
    !cluster.leader.is_empty()
        && !cluster.paused
        && cluster.warnings.is_empty()
        && unreachable(cluster).next().is_none()
}

pub fn health(v: &Visit, cluster: &api::ClusterStatus) -> Markup {
    html! { (warnings(v, cluster)) (listing(v, cluster)) }
}

pub fn warnings(v: &Visit, cluster: &api::ClusterStatus) -> Markup {
    html! {
        @if cluster.leader.is_empty() {
            p .banner.bad { (v.t("There is no leader, so nothing fires. A majority of the nodes must be up and in touch.", "没有主节点，不会触发任何任务。需要多数节点在线且互通。")) }
        }
        @if cluster.paused { p .banner.warn { (v.t("The cluster is paused: nothing starts.", "集群已暂停：不会启动任何运行。")) } }
        @for api::Node { address, error, .. } in unreachable(cluster) {
            p .banner.warn { (say!(v, "The node {address} does not answer: {error}", "节点 {address} 没有响应：{error}")) }
        }
        @for warning in &cluster.warnings { p .banner.warn { (v.sentence(warning)) } }
    }
}

pub fn listing(v: &Visit, cluster: &api::ClusterStatus) -> Markup {
    let role = |node: &api::Node| match node.role() {
        Role::Leader => ("good", v.t("Leader", "主节点")),
        Role::Follower => ("idle", v.t("Follower", "从节点")),
        Role::Candidate => ("warn", v.t("Candidate", "候选节点")),
        Role::Learner => ("busy", v.t("Learner", "同步中")),
        Role::Unspecified | Role::Unreachable => ("bad", v.t("Unreachable", "无法连接")),
    };
    let rows = html! {
        @for node in &cluster.nodes {
            tr {
                td { span .name title=(node.id) { (node.address) } }
                td { (badge(role(node))) }
                @if node.role() == Role::Unreachable {
                    td .muted colspan="4" { (node.error) }
                } @else {
                    @let (used, free) = (format_bytes(node.disk_used_bytes), format_bytes(node.disk_free_bytes));
                    td { (node.lag) }
                    td { (format!("{:+} ms", time::from_duration(node.clock_offset))) }
                    td { (say!(v, "{used}, {free} free", "{used}，可用 {free}")) }
                    td { (node.version) }
                }
            }
        }
    };
    table(
        &[
            v.t("Node", "节点"),
            v.t("Role", "角色"),
            v.t("Entries behind", "落后条目"),
            v.t("Clock", "时钟"),
            v.t("Disk", "磁盘"),
            v.t("Release", "版本"),
        ],
        rows,
    )
}
