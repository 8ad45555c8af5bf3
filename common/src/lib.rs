//! What two or more of Quoron's crates need.

pub mod amount;
pub mod hosts;
pub mod range;
pub mod schedule;
pub mod time;

#[cfg(feature = "runtime")]
pub mod client;
#[cfg(feature = "runtime")]
pub mod credentials;
#[cfg(feature = "runtime")]
pub mod process;
#[cfg(feature = "runtime")]
pub mod secrets;
#[cfg(feature = "runtime")]
pub mod services;
#[cfg(feature = "runtime")]
pub mod tls;
#[cfg(feature = "runtime")]
pub mod trace;

use quoron_proto::api::{AttemptResult, attempt::Outcome};

/// The namespace, or the executor group, that an empty name stands for.
pub fn or_default(name: &str) -> &str {
    if name.is_empty() { "default" } else { name }
}

/// The nearest valid name of a job or a group: each stretch of other characters becomes one `-`.
pub fn to_name(text: &str) -> String {
    let is_foreign = |c: char| !c.is_ascii_alphanumeric() && c != '_' && c != '-';
    let name = text.split(is_foreign).filter(|part| !part.is_empty()).collect::<Vec<_>>().join("-");
    name.trim_start_matches('-').chars().take(100).collect()
}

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

/// A success whose outputs cannot be passed on is a failure: the jobs after it would run without them.
pub fn fail_for_outputs(result: &mut AttemptResult, cause: &str) {
    result.outputs.clear();
    if result.outcome() == Outcome::Succeeded {
        result.set_outcome(Outcome::Failed);
        cause.clone_into(&mut result.message);
    }
}

/// Cuts a result down to what the cluster keeps of it.
pub fn trim_result(result: &mut AttemptResult) {
    let output_bytes: usize = result.outputs.iter().map(|(name, value)| name.len() + value.len() + 2).sum();
    if output_bytes > OUTPUT_BYTES {
        fail_for_outputs(result, &format!("outputs: they are over {} KiB", OUTPUT_BYTES >> 10));
    }
    result.message.truncate(result.message.floor_char_boundary(RESULT_MESSAGE_BYTES));
    result.output_bytes = result.output_bytes.max(result.output_tail.len() as u64);
    result.output_tail.drain(..result.output_tail.len().saturating_sub(OUTPUT_TAIL_BYTES));
}

/// The environment variable in which a command sees a parameter.
pub fn param_variable(name: &str) -> String {
    format!("QUORON_PARAM_{}", name.to_ascii_uppercase().replace('-', "_"))
}

/// Reads `NAME=VALUE` from a command line.
pub fn parse_pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned())).ok_or("write it as NAME=VALUE")
}
