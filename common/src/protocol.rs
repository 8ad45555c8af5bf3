//! What nodes, clients and executors must agree on.

use crate::time;

/// In the health service, it serves for as long as the node runs, with or without a quorum.
pub const LIVENESS_SERVICE: &str = "alive";
pub const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
/// The largest gRPC message that a node accepts or a client must expect.
pub const MAX_MESSAGE_BYTES: usize = 4 << 20;
/// For a client to send a request, once it has begun.
pub const TIME_TO_SEND: std::time::Duration = std::time::Duration::from_secs(30);
/// Between asking an attempt to stop and killing it, unless its job says otherwise.
pub const DEFAULT_KILL_GRACE: time::Millis = 10 * time::SECOND;
/// An executor that is silent for this long is deregistered, and its attempts are lost.
pub const LEASE: time::Millis = 10 * time::SECOND;
/// How much of an attempt's output travels with its result.
pub const OUTPUT_TAIL_BYTES: usize = 4 << 10;
/// How much of an attempt's failure message is kept.
pub const RESULT_MESSAGE_BYTES: usize = 1 << 10;

pub const CHECKPOINT_BYTES: usize = 1 << 10;
/// The most output in one answer of an executor.
pub const OUTPUT_CHUNK_BYTES: usize = 256 << 10;
/// The names and values of an instance's outputs, together.
pub const OUTPUT_BYTES: usize = 16 << 10;

/// Of `ReportResults`.
pub const RESULTS_IN_ONE_CALL: usize = 10_000;
pub const EXECUTOR_SLOTS: u32 = 100_000;
