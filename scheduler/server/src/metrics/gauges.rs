//! The metrics that are read off the node and its copy of the state at each scrape.

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::AtomicU64},
};

use openraft::async_runtime::WatchReceiver;
use prometheus_client::{
    metrics::{family::Family, gauge::Gauge},
    registry::Registry,
};
use quoron_common::time::Millis;
use quoron_core::{State, clock::Reading};

use super::{Labels, NAMESPACES};
use crate::{api::off_thread, node::Node};

/// Of groups, and of channels.
const SERIES: usize = 1000;

fn seconds(millis: Millis) -> f64 {
    millis as f64 / 1000.0
}

fn add(registry: &mut Registry, name: &str, help: &str, series: impl IntoIterator<Item = (Labels, f64)>) {
    let family = Family::<Labels, Gauge<f64, AtomicU64>>::default();
    series.into_iter().for_each(|(labels, value)| _ = family.get_or_create(&labels).set(value));
    registry.register(name, help, family);
}

fn named(namespace: &str, label: &'static str, name: &str) -> Labels {
    vec![("namespace", namespace.to_owned()), (label, name.to_owned())]
}

pub async fn of_node(node: &Node, registry: &mut Registry) {
    let directory = Arc::clone(&node.directory);
    let disk = off_thread(move || directory.usage()).await.ok().and_then(Result::ok);
    let (raft, survey) = (node.raft.metrics().borrow_watched().clone(), Arc::clone(&node.last_survey.borrow()));
    let voters: Vec<_> = raft.membership_config.voter_ids().collect();
    let answering = voters.iter().filter(|id| survey.of_node(**id).is_some()).count();
    let is_held = matches!(node.read_clock(), Some(Reading::Held { .. }));
    add(registry, "build_info", "The release", [(vec![("version", env!("CARGO_PKG_VERSION").to_owned())], 1.0)]);
    for (name, help, value) in [
        ("raft_leading", "Whether this node leads with a quorum", Some(node.leading.borrow().is_some().into())),
        ("raft_term", "Grows with each election", Some(raft.current_term as f64)),
        (
            "raft_applied_index",
            "The last log entry that this node has applied",
            raft.last_applied.map(|id| id.index as f64),
        ),
        ("raft_voters", "Members that vote", Some(voters.len() as f64)),
        ("raft_voters_answering", "Those of them that answer this node", Some(answering as f64)),
        (
            "clock_offset_seconds",
            "How far its clock is ahead of the majority's",
            node.clock_offset(raft.id).map(seconds),
        ),
        ("clock_held", "Whether a jump of the clocks holds firing", Some(is_held.into())),
        ("disk_used_bytes", "Of the data directory", disk.map(|(used, _)| used as f64)),
        ("disk_free_bytes", "Left on its disk", disk.map(|(_, free)| free as f64)),
    ] {
        if let Some(value) = value {
            let gauge = Gauge::<f64, AtomicU64>::default();
            gauge.set(value);
            registry.register(name, help, gauge);
        }
    }
}

pub fn of_state(node: &Node, state: &State, registry: &mut Registry) {
    let (now, metrics) = (node.now(), &node.metrics);
    let mut backlogs = BTreeMap::new();
    for namespace in state.namespaces_with_jobs("").take(NAMESPACES + 1) {
        metrics.start_at_zero(namespace);
        backlogs.insert(metrics.label_for(namespace), (0, state.overdue_since(namespace, now).unwrap_or(now)));
    }
    for (namespace, (jobs, oldest)) in state.backlogs() {
        let all = backlogs.entry(metrics.label_for(namespace)).or_insert((0, now));
        *all = (all.0 + jobs, all.1.min(oldest));
    }
    let backlogs = || backlogs.iter().map(|(namespace, backlog)| (vec![("namespace", namespace.clone())], backlog));
    add(
        registry,
        "backlog_jobs",
        "Jobs that are behind their schedule",
        backlogs().map(|(at, (jobs, _))| (at, *jobs as f64)),
    );
    let ages = backlogs().map(|(at, (_, oldest))| (at, seconds(now - oldest)));
    add(registry, "backlog_age_seconds", "Of the oldest due time that has not started", ages);

    let groups: Vec<_> =
        state.group_loads().take(SERIES).map(|it| (named(it.namespace, "group", it.group), it)).collect();
    let executors = groups.iter().flat_map(|(at, group)| {
        let with_state = |state: &str| at.iter().cloned().chain([("state", state.to_lowercase())]).collect();
        group.executors.iter().map(move |(state, count)| (with_state(state.as_str_name()), *count as f64))
    });
    add(registry, "group_executors", "Executors, by their state", executors);
    let (running, waiting): (Vec<_>, Vec<_>) =
        groups.iter().map(|(at, it)| ((at.clone(), it.running as f64), (at.clone(), it.waiting as f64))).unzip();
    add(registry, "group_running_attempts", "Attempts that its executors hold", running);
    add(registry, "group_waiting_instances", "Instances that wait for a slot", waiting);
    let demand = state.demand(None, now).into_iter().take(SERIES);
    let demand = demand.map(|it| (named(&it.namespace, "group", &it.group), it.desired_executors.into()));
    add(registry, "group_desired_executors", "Executors that the group's jobs need to meet finish_within", demand);

    let channels = state
        .all_channels()
        .take(SERIES)
        .map(|it| (named(&it.namespace, "name", &it.name), (!it.error.is_empty()).into()));
    add(registry, "channel_failing", "Whether its message is being retried", channels);
    let mut successes =
        state.last_successes().map(|(namespace, name, time)| (named(namespace, "name", name), seconds(time)));
    let shown = successes.by_ref().take(node.config.metrics_jobs);
    add(registry, "job_last_success_timestamp_seconds", "When an instance of the job last succeeded", shown);
    let is_cut = successes.next().is_some()
        || state.group_loads().nth(SERIES).is_some()
        || state.all_channels().nth(SERIES).is_some();
    add(
        registry,
        "series_left_out",
        "Whether there are more jobs, groups or channels than are shown",
        [(Vec::new(), is_cut.into())],
    );
}
