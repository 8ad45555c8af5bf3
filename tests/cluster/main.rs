//! Each feature and each fault, end to end, on real processes.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod api;
mod backup;
mod bridge;
mod cli;
mod clocks;
mod console;
mod damage;
mod exclusive;
mod executors;
mod failover;
mod http;
mod idempotency;
mod import;
mod json;
mod limits;
mod membership;
mod monitoring;
mod notify;
mod output;
mod roles;
mod rules;
mod shards;
mod sidecar;
mod storage;
mod terminal;
mod tls;
mod tokens;
