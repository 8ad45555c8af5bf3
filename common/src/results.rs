//! What is kept of an attempt's result.

use quoron_proto::api::{AttemptResult, attempt::Outcome};

use crate::{OUTPUT_BYTES, OUTPUT_TAIL_BYTES, RESULT_MESSAGE_BYTES};

/// What it counts for against [`OUTPUT_BYTES`].
pub fn output_size(name: &str, value: &str) -> usize {
    name.len() + value.len() + 2
}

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
    let output_bytes: usize = result.outputs.iter().map(|(name, value)| output_size(name, value)).sum();
    if output_bytes > OUTPUT_BYTES {
        fail_for_outputs(result, &format!("outputs: they are over {} KiB", OUTPUT_BYTES >> 10));
    }
    result.message.truncate(result.message.floor_char_boundary(RESULT_MESSAGE_BYTES));
    result.output_bytes = result.output_bytes.max(result.output_tail.len() as u64);
    result.output_tail.drain(..result.output_tail.len().saturating_sub(OUTPUT_TAIL_BYTES));
}
