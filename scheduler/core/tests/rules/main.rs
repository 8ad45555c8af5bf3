//! The rules, on a fake clock.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod executors;
mod jobs;
mod ledger;
mod sim;
