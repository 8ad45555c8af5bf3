//! Every bound that the rules enforce. docs/limits.md lists them for users.

pub use quoron_common::EXECUTOR_SLOTS;
use quoron_common::time::{DAY, HOUR, Millis, SECOND};
use quoron_proto::api::Quota;

pub const NAME_BYTES: usize = 128;
pub const JOB_BYTES: usize = 256 << 10;
/// The names and values of a job's or a trigger's parameters, together.
pub const PARAMS_BYTES: usize = 64 << 10;
pub const JOBS_IN_ONE_APPLY: usize = 1000;
pub const MIN_PERIOD: Millis = 100;
pub const DURATION: Millis = 3650 * DAY;
pub const DEFAULT_MAX_WAIT: Millis = 24 * HOUR;
/// How often a shard runs again because its executor was lost.
pub const RETRIES_AFTER_LOSS: usize = 3;
pub const EXECUTOR_HANDLERS: usize = 10_000;
/// Older spans of a job move to the history.
pub const SPANS_IN_MEMORY: usize = 1000;
/// Stretches of backlog, and pauses that cover them, in one job.
pub const BACKLOG_PARTS: usize = 1000;

pub const SHARDS: u32 = 100_000;
/// Shards times tries.
pub const ATTEMPTS_IN_AN_INSTANCE: u32 = 1_000_000;
/// Of output and messages, in an instance with several shards. Failures get as much again.
pub const KEPT_BYTES: u64 = 4 << 20;
/// Of each message after that.
pub const SHORT_MESSAGE_BYTES: usize = 64;
/// Of a job's selector, or an executor's; the hosts that an executor may call; and a token's namespaces or groups.
pub const LABELS: usize = 100;
/// An executor is set aside after this many failures in a row, for a time that doubles up to the longest.
pub const FAILURE_STREAK: u32 = 5;
pub const SET_ASIDE_FIRST: Millis = 30 * SECOND;
pub const SET_ASIDE_LONGEST: Millis = 600 * SECOND;
pub const KEY_BYTES: usize = 256;
pub const TRIGGERS_IN_ONE_CALL: usize = 10_000;
pub const EXCLUSIONS: usize = 1000;
pub const ATTEMPTS: u32 = 100;
pub const PRIORITY: i32 = 1000;
pub const MAX_PARALLEL: u32 = 1_000_000;
/// Starts a second.
pub const RATES: std::ops::RangeInclusive<f64> = 0.000_01..=1_000_000.0;
pub const PARENTS: usize = 32;
/// The longest chain of jobs that run after one another.
pub const DEPENDENCY_DEPTH: usize = 100;
/// Of one replay or backfill. A job holds twice as many.
pub const RUNS_IN_AN_ORDER: usize = 100_000;
pub const ORDERS: usize = 100;
pub const BACKFILL_PARALLEL: u32 = 1000;
pub const EXPIRED_TO_REPLAY: usize = 10_000;
/// A job with several parents remembers what they did for this many times that it has run for, or been skipped for.
pub const FIRED_JOINS: usize = 400;
pub const SKIPPED_JOINS: usize = 5000;
/// Of the parents' results that wait for another parent, in one job.
pub const WAITING_JOIN_BYTES: usize = 64 << 20;
/// A job's scheduled instances that have not started, such as for a long jitter. Later due times join the backlog.
pub const UNSTARTED: u32 = 1000;
pub const NAMESPACE_PAUSES: usize = 100;
pub const DEFAULT_QUOTA: Quota = Quota { instances: 100_000, delayed: 2_000_000, bytes: 512 << 20, jobs: 2_000_000 };
/// A due time is missed once it is this late for want of a leader or an executor.
pub const MISSED_AFTER: Millis = 5 * SECOND;
/// How long deleted jobs, missed spans and parents' results stay in the state.
pub const MEMORY: Millis = 30 * DAY;

/// Of each namespace. One with several counts for the first.
pub const TOKENS: usize = 10_000;
/// With a limit, in each namespace.
pub const GROUPS: usize = 10_000;
/// Of each namespace.
pub const CHANNELS: usize = 100;
pub const CHANNELS_OF_A_JOB: usize = 10;
pub const CHANNEL_BYTES: usize = 8 << 10;
/// In one message. Further events are only counted.
pub const NOTICES: usize = 50;
pub const NOTICE_REASON_BYTES: usize = 300;
pub const MEMBERS: usize = 15;
/// Of removed nodes, and of clusters that this one has succeeded.
pub const REMEMBERED_IDS: usize = 100;

/// The most work of each kind in one entry, so that no apply holds up the node. The rest goes in the next.
pub const FIRES_IN_A_BATCH: usize = 2048;
pub const DRAWS_IN_A_BATCH: usize = 1024;
pub const STEPS_IN_A_BATCH: usize = 8192;
/// Calendar searches to count missed due times.
pub const SEARCHES_IN_A_BATCH: u64 = 20_000;
/// Instances that one job makes, cancels or lets go in one turn.
pub const STEPS_IN_A_TURN: usize = 1024;

/// When at least `BURST` jobs share a due time, their entry is committed this early, and their assignments wait for the time.
pub const HEAD_START: Millis = 10;
pub const BURST: usize = 100;
/// For this long after its due time, the rest of a burst goes ahead of results and calls.
pub const BURST_FIRST: Millis = 50;
