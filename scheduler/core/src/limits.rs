//! Every bound that the rules enforce. docs/limits.md lists them for users.

use quoron_common::time::{HOUR, Millis};

pub const NAME_BYTES: usize = 128;
pub const JOB_BYTES: usize = 256 << 10;
/// The names and values of a job's or a trigger's parameters, together.
pub const PARAMS_BYTES: usize = 64 << 10;
pub const JOBS_IN_ONE_APPLY: usize = 1000;
pub const MIN_PERIOD: Millis = 100;
pub const DEFAULT_MAX_WAIT: Millis = 24 * HOUR;
/// How often a shard runs again because its executor was lost.
pub const RETRIES_AFTER_LOSS: usize = 3;
pub const EXECUTOR_SLOTS: u32 = 100_000;
pub const EXECUTOR_HANDLERS: usize = 10_000;
/// Older spans of a job move to the history.
pub const SPANS_IN_MEMORY: usize = 1000;
/// Stretches of backlog, and pauses that cover them, in one job.
pub const BACKLOG_PARTS: usize = 1000;

/// The most work of each kind in one entry, so that no apply holds up the node. The rest goes in the next.
pub const FIRES_IN_A_BATCH: usize = 2048;
pub const DRAWS_IN_A_BATCH: usize = 1024;
pub const STEPS_IN_A_BATCH: usize = 8192;
/// Calendar searches to count missed due times.
pub const SEARCHES_IN_A_BATCH: u64 = 20_000;
