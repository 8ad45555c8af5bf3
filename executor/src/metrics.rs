//! An executor's metrics and readiness, for those who ask it to listen.

use std::{sync::Arc, time::Instant};

use axum::{
    http::{StatusCode, header::CONTENT_TYPE},
    routing::get,
};
use prometheus_client::{
    encoding::text::encode,
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};
use quoron_common::time;
use quoron_proto::api::{self, attempt::Outcome};
use tokio::{net::TcpListener, sync::watch};

use crate::Status;

pub struct Metrics {
    attempts: Family<[(&'static str, String); 1], Counter>,
    running: Gauge,
    duration: Histogram,
    lateness: Histogram,
}

/// An attempt that is being counted.
pub struct Running(Arc<Metrics>, Instant);

impl Metrics {
    pub fn new() -> Arc<Self> {
        let [duration, lateness] = [(); 2].map(|()| Histogram::new(exponential_buckets(0.001, 4.0, 13)));
        let metrics = Self { attempts: Family::default(), running: Gauge::default(), duration, lateness };
        [Outcome::Succeeded, Outcome::Failed, Outcome::Stopped]
            .into_iter()
            .for_each(|outcome| drop(metrics.counter(outcome)));
        Arc::new(metrics)
    }

    fn counter(&self, outcome: Outcome) -> Counter {
        self.attempts.get_or_create_owned(&[("outcome", outcome.as_str_name().to_lowercase())])
    }

    pub fn start(self: &Arc<Self>, assignment: &api::Assignment) -> Running {
        self.running.inc();
        if assignment.attempt == 1 {
            self.lateness
                .observe(time::to_std(time::now() - time::from_timestamp(assignment.scheduled_time)).as_secs_f64());
        }
        Running(Arc::clone(self), Instant::now())
    }

    pub async fn serve(
        self: Arc<Self>,
        listener: TcpListener,
        slots: u32,
        status: watch::Receiver<Status>,
    ) -> std::io::Result<()> {
        let is_connected = move || matches!(*status.borrow(), Status::Connected(_));
        let (is_ready, [all_slots, connected]) = (is_connected.clone(), [(); 2].map(|()| Gauge::<i64>::default()));
        all_slots.set(slots.into());
        let mut registry = Registry::with_prefix("quoron_executor");
        registry.register("connected", "Whether it has a stream to the cluster", connected.clone());
        registry.register("slots", "How many attempts it runs at once", all_slots);
        registry.register("running_attempts", "Attempts that run", self.running.clone());
        registry.register("attempts", "Attempts that have ended, by outcome", self.attempts.clone());
        registry.register("attempt_seconds", "How long attempts take", self.duration.clone());
        registry.register(
            "lateness_seconds",
            "From the scheduled time to the start of a first attempt",
            self.lateness.clone(),
        );
        let registry = Arc::new(registry);
        let render = async move || {
            connected.set(is_connected().into());
            let mut text = String::new();
            encode(&mut text, &registry).expect("writing to a string cannot fail");
            ([(CONTENT_TYPE, quoron_common::OPEN_METRICS)], text)
        };
        let readiness = async move || if is_ready() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
        axum::serve(listener, axum::Router::new().route("/metrics", get(render)).route("/readyz", get(readiness))).await
    }
}

impl Running {
    pub fn end(self, outcome: Outcome) {
        self.0.running.dec();
        self.0.duration.observe(self.1.elapsed().as_secs_f64());
        self.0.counter(outcome).inc();
    }
}
