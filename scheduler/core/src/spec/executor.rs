//! What executors send.

use quoron_common::{CHECKPOINT_BYTES, RESULT_MESSAGE_BYTES, hosts, or_default};
use quoron_proto::api;

use super::{check_count, check_label, check_labels, check_name, check_params, check_resources};
use crate::{Invalid, limits};

/// Checks an executor's first message, and puts it in its normal form.
pub fn check_registration(mut register: api::Register) -> Result<api::Register, Invalid> {
    register.namespace = or_default(&register.namespace).to_owned();
    register.group = or_default(&register.group).to_owned();
    check_label("id", &register.id)?;
    check_label("incarnation", &register.incarnation)?;
    if !register.lock_id.is_empty() {
        check_label("lock_id", &register.lock_id)?;
    }
    check_name("namespace", &register.namespace)?;
    check_name("group", &register.group)?;
    if !(1..=limits::EXECUTOR_SLOTS).contains(&register.slots) {
        return Err(Invalid::new("slots", format!("it goes from 1 to {}", limits::EXECUTOR_SLOTS)));
    }
    if register.handlers.len() > limits::EXECUTOR_HANDLERS {
        return Err(Invalid::new("handlers", format!("there are more than {}", limits::EXECUTOR_HANDLERS)));
    }
    register.handlers.iter().try_for_each(|handler| check_label("handlers", handler))?;
    check_labels("labels", &register.labels)?;
    register.capacity = Some(check_resources("capacity", register.capacity.as_ref())?.to_resources());
    if register.http_hosts.len() > limits::LABELS {
        return Err(Invalid::new("http_hosts", format!("there are more than {}", limits::LABELS)));
    }
    for host in &mut register.http_hosts {
        check_label("http_hosts", host)?;
        *host = hosts::parse_pattern(host).map_err(|cause| Invalid::new("http_hosts", cause))?;
    }
    register.heartbeat = register.heartbeat.map(check_heartbeat);
    register.handlers.sort();
    register.handlers.dedup();
    register.held_tokens.sort_unstable();
    Ok(register)
}

/// What a heartbeat says of its executor.
pub fn check_heartbeat(mut heartbeat: api::Heartbeat) -> api::Heartbeat {
    heartbeat.unhealthy.truncate(heartbeat.unhealthy.floor_char_boundary(RESULT_MESSAGE_BYTES));
    api::Heartbeat { lease_request: 0, ..heartbeat }
}

/// A checkpoint that cannot be kept is passed over, as if it had been lost on the way: the shard resumes earlier.
pub fn check_reports(reports: &mut api::Reports) {
    reports.results.iter_mut().for_each(check_result);
    for progress in
        reports.progress.iter_mut().filter(|it| it.checkpoint.len() > CHECKPOINT_BYTES || it.checkpoint.contains('\0'))
    {
        progress.checkpoint.clear();
    }
}

pub fn check_results(results: &mut [api::AttemptResult]) -> Result<(), Invalid> {
    check_count("results", results.len(), quoron_common::RESULTS_IN_ONE_CALL)?;
    results.iter_mut().for_each(check_result);
    Ok(())
}

/// Cuts a result down to what is kept. Outputs that could not be passed on make it a failure that says so.
fn check_result(result: &mut api::AttemptResult) {
    if let Err(Invalid { field, cause }) = check_params(&result.outputs) {
        quoron_common::fail_for_outputs(result, &format!("{}: {cause}", field.replacen("params", "outputs", 1)));
    }
    quoron_common::trim_result(result);
}
