//! What executors send.

use quoron_common::or_default;
use quoron_proto::api;

use super::{check_label, check_name, check_params};
use crate::{Invalid, limits};

/// Checks an executor's first message, and puts it in its normal form.
pub fn check_registration(mut register: api::Register) -> Result<api::Register, Invalid> {
    register.namespace = or_default(&register.namespace).to_owned();
    register.group = or_default(&register.group).to_owned();
    check_label("id", &register.id)?;
    check_label("incarnation", &register.incarnation)?;
    check_name("namespace", &register.namespace)?;
    check_name("group", &register.group)?;
    if !(1..=limits::EXECUTOR_SLOTS).contains(&register.slots) {
        return Err(Invalid::new("slots", format!("it goes from 1 to {}", limits::EXECUTOR_SLOTS)));
    }
    if register.handlers.len() > limits::EXECUTOR_HANDLERS {
        return Err(Invalid::new("handlers", format!("there are more than {}", limits::EXECUTOR_HANDLERS)));
    }
    register.handlers.iter().try_for_each(|handler| check_label("handlers", handler))?;
    register.handlers.sort();
    register.handlers.dedup();
    register.held_tokens.sort_unstable();
    Ok(register)
}

/// Cuts a result down to what is kept. Outputs that could not be passed on make it a failure that says so.
pub fn check_result(result: &mut api::AttemptResult) {
    if let Err(Invalid { field, cause }) = check_params(&result.outputs) {
        quoron_common::fail_for_outputs(result, &format!("{}: {cause}", field.replacen("params", "outputs", 1)));
    }
    quoron_common::trim_result(result);
}
