//! Each feature and each fault, end to end, on real processes.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod api;
mod cli;
mod executors;
mod failover;
mod http;
mod idempotency;
mod output;
mod rules;
mod shards;
mod sidecar;
mod storage;
