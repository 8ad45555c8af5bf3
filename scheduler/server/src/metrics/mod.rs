//! `/metrics`, in the OpenMetrics text format. docs/monitoring.md lists them.
//!
//! What happens is counted by the node that leads at the time, so a sum over the nodes counts it once.

mod gauges;

use std::{collections::HashSet, sync::Arc};

use axum::{extract::State, http::header::CONTENT_TYPE, response::IntoResponse, routing::get};
use parking_lot::Mutex;
use prometheus_client::{
    encoding::text::encode,
    metrics::{
        counter::Counter,
        family::Family,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};
use quoron_core::{Archived, Effects};
use quoron_proto::{api::instance::State as InstanceState, store::span::Reason};
use tonic::service::Routes;

use crate::node::Node;

pub const PATH: &str = "/metrics";
/// Any further ones share one label.
const NAMESPACES: usize = 100;
const OTHER: &str = "(other)";

type Labels = Vec<(&'static str, String)>;

pub struct Metrics {
    pub sync_seconds: Histogram,
    pub commit_seconds: Histogram,
    lateness_seconds: Histogram,
    ended: Family<Labels, Counter>,
    missed: Family<Labels, Counter>,
    namespaces: Mutex<HashSet<String>>,
}

impl Default for Metrics {
    fn default() -> Self {
        Self {
            sync_seconds: Histogram::new(exponential_buckets(0.000_25, 2.0, 14)),
            commit_seconds: Histogram::new(exponential_buckets(0.000_5, 2.0, 14)),
            lateness_seconds: Histogram::new([
                0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 60.0, 600.0, 3600.0,
            ]),
            ended: Family::default(),
            missed: Family::default(),
            namespaces: Mutex::default(),
        }
    }
}

impl Metrics {
    pub fn count(&self, effects: &Effects) {
        effects.lateness.iter().for_each(|(_, late)| self.lateness_seconds.observe(*late as f64 / 1000.0));
        let ended = effects.archived.iter().filter_map(|archived| match archived {
            Archived::Instance(it) => Some((it.definition.namespace(), it.state())),
            _ => None,
        });
        // Neighbours are mostly alike, and finding a counter costs more than a run may.
        for alike in ended.collect::<Vec<_>>().chunk_by(|a, b| a == b) {
            self.ended
                .get_or_create(&self.labels(alike[0].0, "state", alike[0].1.as_str_name()))
                .inc_by(alike.len() as u64);
        }
        for alike in effects.missed.chunk_by(|a, b| (a.0.namespace(), a.1) == (b.0.namespace(), b.1)) {
            let labels = self.labels(alike[0].0.namespace(), "reason", alike[0].1.as_str_name());
            self.missed.get_or_create(&labels).inc_by(alike.iter().map(|(.., count)| count).sum());
        }
    }

    /// A counter that first shows up at 1 shows no increase, and would raise no alert.
    fn start_at_zero(&self, namespace: &str) {
        let states = (1..).map_while(|state| InstanceState::try_from(state).ok());
        for state in states.filter(|state| !matches!(state, InstanceState::Waiting | InstanceState::Running)) {
            drop(self.ended.get_or_create(&self.labels(namespace, "state", state.as_str_name())));
        }
        for reason in (1..).map_while(|reason| Reason::try_from(reason).ok()) {
            drop(self.missed.get_or_create(&self.labels(namespace, "reason", reason.as_str_name())));
        }
    }

    fn labels(&self, namespace: &str, label: &'static str, value: &str) -> Labels {
        vec![("namespace", self.label_for(namespace)), (label, value.to_lowercase())]
    }

    fn label_for(&self, namespace: &str) -> String {
        let mut known = self.namespaces.lock();
        if known.len() < NAMESPACES && !known.contains(namespace) {
            known.insert(namespace.to_owned());
        }
        if known.contains(namespace) { namespace } else { OTHER }.to_owned()
    }
}

pub fn routes(node: Arc<Node>) -> Routes {
    Routes::default().into_axum_router().route(PATH, get(render).with_state(node)).into()
}

async fn render(State(node): State<Arc<Node>>) -> impl IntoResponse {
    let (mut registry, metrics) = (Registry::with_prefix("quoron"), &node.metrics);
    gauges::of_node(&node, &mut registry).await;
    gauges::of_state(&node, &*node.state.read().await, &mut registry);
    registry.register(
        "log_sync_seconds",
        "From an append to the Raft log until it is synced",
        metrics.sync_seconds.clone(),
    );
    registry.register(
        "commit_seconds",
        "From the proposal of a batch until it is applied",
        metrics.commit_seconds.clone(),
    );
    registry.register(
        "lateness_seconds",
        "From a due time until its run is assigned",
        metrics.lateness_seconds.clone(),
    );
    registry.register("instances_ended", "Instances, by their final state", metrics.ended.clone());
    registry.register("missed", "Due times that became missed spans", metrics.missed.clone());
    let mut text = String::new();
    encode(&mut text, &registry).expect("writing to a string cannot fail");
    ([(CONTENT_TYPE, quoron_common::OPEN_METRICS)], text)
}
