//! Triggers.

use quoron_proto::{api, store};

use super::{at_most_one, check_count, check_duration, check_each, check_no_nul, check_params, check_time};
use crate::{Invalid, limits, params};

pub fn check_triggers(triggers: Vec<api::Trigger>) -> Result<Vec<store::Run>, Invalid> {
    check_count("triggers", triggers.len(), limits::TRIGGERS_IN_ONE_CALL)?;
    check_each("triggers", triggers, check_trigger)
}

pub fn check_trigger(trigger: api::Trigger) -> Result<store::Run, Invalid> {
    check_params(&trigger.params)?;
    check_no_nul("key", &trigger.key)?;
    if trigger.key.len() > limits::KEY_BYTES {
        return Err(Invalid::new("key", format!("it is over {} bytes long", limits::KEY_BYTES)));
    }
    at_most_one(&[("delay", trigger.delay.is_some()), ("at", trigger.at.is_some())])?;
    // Times are kept in milliseconds, and nothing may start early.
    let round_up = |nanos: Option<i32>| i64::from(nanos.is_some_and(|nanos| nanos % 1_000_000 > 0));
    Ok(store::Run {
        params: params::pack(&trigger.params),
        key: trigger.key,
        range: trigger
            .range
            .map(quoron_common::range::check)
            .transpose()
            .map_err(|cause| Invalid::new("range", cause))?,
        delay: check_duration("delay", trigger.delay, 0)? + round_up(trigger.delay.map(|delay| delay.nanos)),
        at: check_time("at", trigger.at)? + round_up(trigger.at.map(|at| at.nanos)),
    })
}
