//! What two or more of Quoron's crates need.

pub mod schedule;
pub mod time;

#[cfg(feature = "runtime")]
pub mod client;
#[cfg(feature = "runtime")]
pub mod credentials;
#[cfg(feature = "runtime")]
pub mod process;

/// The namespace, or the executor group, that an empty name stands for.
pub fn or_default(name: &str) -> &str {
    if name.is_empty() { "default" } else { name }
}

/// The largest gRPC message that a node accepts or a client must expect.
pub const MAX_MESSAGE_BYTES: usize = 4 << 20;
/// How much of an attempt's output travels with its result.
pub const OUTPUT_TAIL_BYTES: usize = 4 << 10;
/// How much of an attempt's failure message is kept.
pub const RESULT_MESSAGE_BYTES: usize = 1 << 10;

/// Cuts a result down to what the cluster keeps of it.
pub fn trim_result(result: &mut quoron_proto::api::AttemptResult) {
    result.message.truncate(result.message.floor_char_boundary(RESULT_MESSAGE_BYTES));
    result.output_tail.drain(..result.output_tail.len().saturating_sub(OUTPUT_TAIL_BYTES));
}

/// The environment variable in which a command sees a parameter.
pub fn param_variable(name: &str) -> String {
    format!("QUORON_PARAM_{}", name.to_ascii_uppercase().replace('-', "_"))
}
