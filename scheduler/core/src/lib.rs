//! Quoron's scheduling rules: a deterministic state machine, and the planner that feeds it.
//!
//! The leader's [`Planner`] reads the [`State`] and works out what needs a calendar: due times. Those, the leader's
//! clock, API calls and executor reports form one batch. Once it is committed, every node runs [`State::apply`] on
//! it and reaches the same state. Nothing here does I/O or reads a clock.

#![warn(clippy::iter_over_hash_type)]

pub mod access;
mod activity;
mod apply;
pub mod channels;
pub mod clock;
pub mod cluster;
mod conditions;
mod definition;
mod dependencies;
mod edits;
mod executor;
mod index;
mod instance_id;
pub mod limits;
mod model;
mod namespaces;
pub mod orders;
pub mod params;
mod planner;
mod policy;
pub mod prefetch;
pub mod pulse;
mod rejection;
mod snapshot;
pub mod spec;
mod state;
mod table;
pub mod view;

pub use apply::{Archived, Effects, Outcome, triggers::scheduled_time};
pub use conditions::{FAILURES, is_failure};
pub use definition::{Definition, history_key};
pub use instance_id::InstanceId;
pub use planner::Planner;
pub use rejection::{Invalid, Rejection};
pub use snapshot::{CorruptSnapshot, Restorer, Snapshot};
pub use state::State;
