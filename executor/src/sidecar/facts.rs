//! What an attempt is told about itself: as variables for a command, and as JSON for an application.

use quoron_common::{param_variable, time};
use quoron_proto::api;
use serde_json::{Map, Value, json};

use crate::Failure;

pub const IDEMPOTENCY_KEY: &str = "QUORON_IDEMPOTENCY_KEY";
pub const FENCING_TOKEN: &str = "QUORON_FENCING_TOKEN";

/// Null for a fact that the attempt does not have.
fn facts(of: &api::Assignment) -> Result<[(&'static str, &'static str, Value); 12], Failure> {
    let scheduled = time::format_time(time::from_timestamp(of.scheduled_time), &time::zone(&of.timezone)?);
    Ok([
        ("QUORON_JOB", "job", json!(of.job)),
        ("QUORON_INSTANCE", "instance", json!(of.instance)),
        ("QUORON_SCHEDULED_TIME", "scheduledTime", json!(scheduled)),
        ("QUORON_ATTEMPT", "attempt", json!(of.attempt)),
        ("QUORON_SHARD_INDEX", "shardIndex", json!(of.shard_index)),
        ("QUORON_SHARD_TOTAL", "shardTotal", json!(of.shard_total)),
        ("QUORON_RANGE_START", "rangeStart", json!(of.range.map(|range| range.start))),
        ("QUORON_RANGE_END", "rangeEnd", json!(of.range.map(|range| range.end))),
        ("QUORON_KEY", "key", json!(of.key)),
        (IDEMPOTENCY_KEY, "idempotencyKey", json!(of.idempotency_key)),
        (FENCING_TOKEN, "fencingToken", json!(of.token)),
        ("QUORON_CHECKPOINT", "checkpoint", json!(of.checkpoint)),
    ])
}

pub fn variables(of: &api::Assignment) -> Result<Vec<(String, String)>, Failure> {
    let text = |value| match value {
        Value::Null => String::new(),
        Value::String(text) => text,
        number => number.to_string(),
    };
    let trace = ("TRACEPARENT".to_owned(), of.traceparent.clone());
    let params = of.params.iter().map(|(name, value)| (param_variable(name), value.clone()));
    Ok(facts(of)?
        .into_iter()
        .map(|(variable, _, value)| (variable.to_owned(), text(value)))
        .chain(params)
        .chain([trace])
        .collect())
}

pub fn json(of: &api::Assignment) -> Result<String, Failure> {
    let facts = facts(of)?.into_iter().map(|(_, key, value)| (key.to_owned(), value));
    Ok(Value::Object(facts.chain([("params".to_owned(), json!(of.params))]).collect::<Map<_, _>>()).to_string())
}
