//! `/metrics`, in the OpenMetrics text format. Each node answers from its own copy of the state.

use std::sync::Arc;

use axum::{extract::State, http::header::CONTENT_TYPE, response::IntoResponse, routing::get};
use prometheus_client::{
    encoding::text::encode,
    metrics::{family::Family, gauge::Gauge},
    registry::Registry,
};
use tonic::service::Routes;

use crate::node::Node;

pub fn routes(node: Arc<Node>) -> Routes {
    Routes::default().into_axum_router().route("/metrics", get(render).with_state(node)).into()
}

async fn render(State(node): State<Arc<Node>>) -> impl IntoResponse {
    let desired = Family::<[(&str, String); 2], Gauge>::default();
    for demand in node.state.read().await.demand(None, node.now()) {
        desired
            .get_or_create(&[("namespace", demand.namespace), ("group", demand.group)])
            .set(demand.desired_executors.into());
    }
    let mut registry = Registry::with_prefix("quoron");
    registry.register("group_desired_executors", "Executors that the group's jobs need to meet finish_within", desired);
    let mut text = String::new();
    encode(&mut text, &registry).expect("writing to a string cannot fail");
    ([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text)
}
