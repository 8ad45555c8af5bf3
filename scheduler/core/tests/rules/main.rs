//! The rules, on a fake clock.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod dependencies;
mod executors;
mod gateways;
mod jobs;
mod ledger;
mod limits;
mod missed;
mod notices;
mod overlap;
mod overview;
mod promises;
mod routes;
mod schedules;
mod shards;
mod sim;
mod succession;
mod tries;
