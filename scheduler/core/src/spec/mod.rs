//! Checks what users send, before it reaches the log. The CLI and the server both call it.

mod changes;
mod channel;
mod executor;
mod job;
mod trigger;
mod work;

use std::{collections::BTreeMap, fmt::Display, ops::RangeInclusive};

use quoron_common::{
    amount::Amount,
    time::{self, END_OF_TIME, Millis},
};
use quoron_proto::api;

pub use self::{
    changes::{check_apply, merge},
    channel::check_channel,
    executor::{check_heartbeat, check_registration, check_reports, check_results},
    job::{check_definition, check_group, check_job, timing_of},
    trigger::{check_trigger, check_triggers},
};
use crate::{Invalid, limits};

/// Parameters become environment variables, so they obey the rules of those whatever the job runs.
fn check_params(params: &BTreeMap<String, String>) -> Result<(), Invalid> {
    if params.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>() > limits::PARAMS_BYTES {
        return Err(Invalid::new("params", format!("together they are over {} KiB", limits::PARAMS_BYTES >> 10)));
    }
    let mut variables = BTreeMap::new();
    for (name, value) in params {
        let field = format!("params.{name}");
        check_name(&field, name)?;
        check_no_nul(&field, value)?;
        if let Some(other) = variables.insert(quoron_common::param_variable(name), name) {
            return Err(Invalid::new(field, format!("it would be the same environment variable as {other:?}")));
        }
    }
    Ok(())
}

/// A name has no dot or slash, so that it can be part of an instance id or a path.
pub fn check_name(field: &str, name: &str) -> Result<(), Invalid> {
    check_label(field, name)?;
    if name.starts_with('-') || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '_') {
        return Err(Invalid::new(
            field,
            format!("{name:?} may hold only letters, digits, - and _, and not begin with -"),
        ));
    }
    Ok(())
}

/// A short text on one line.
fn check_label(field: &str, text: &str) -> Result<(), Invalid> {
    let cause = if text.is_empty() {
        "it is required".to_owned()
    } else if text.len() > limits::NAME_BYTES {
        format!("it is over {} bytes long", limits::NAME_BYTES)
    } else if text.contains(char::is_control) {
        "it holds a control character".to_owned()
    } else {
        return Ok(());
    };
    Err(Invalid::new(field, cause))
}

fn check_no_nul(field: &str, text: &str) -> Result<(), Invalid> {
    if text.contains('\0') { Err(Invalid::new(field, "it holds a NUL character")) } else { Ok(()) }
}

pub(crate) fn at_most_one(fields: &[(&str, bool)]) -> Result<(), Invalid> {
    let mut set = fields.iter().filter(|(_, is_set)| *is_set).map(|(field, _)| *field);
    match (set.next(), set.next()) {
        (Some(first), Some(second)) => Err(Invalid::new(second, format!("it cannot be used together with {first}"))),
        _ => Ok(()),
    }
}

pub(crate) fn check_duration(
    field: &str,
    duration: Option<prost_types::Duration>,
    min: Millis,
) -> Result<Millis, Invalid> {
    let millis = time::from_duration(duration);
    if duration.is_some() && !(min..=limits::DURATION).contains(&millis) {
        let (min, max) = (time::format_duration(min), time::format_duration(limits::DURATION));
        return Err(Invalid::new(field, format!("it goes from {min} to {max}")));
    }
    Ok(millis)
}

/// The time in milliseconds, or zero if it is unset.
pub(crate) fn check_time(field: &str, timestamp: Option<prost_types::Timestamp>) -> Result<Millis, Invalid> {
    let time = time::from_timestamp(timestamp);
    if timestamp.is_some() && !time::is_in_range(&time) {
        return Err(Invalid::new(field, "it is outside the years 1970 to 2100"));
    }
    Ok(time)
}

pub fn check_enum<E: TryFrom<i32>>(field: &str, value: i32) -> Result<E, Invalid> {
    E::try_from(value).map_err(|_| Invalid::new(field, format!("{value} is not one of its values")))
}

/// Bounds on a time, both included. One that is unset is as wide as can be.
pub fn check_range(
    from: Option<prost_types::Timestamp>,
    to: Option<prost_types::Timestamp>,
) -> Result<(Millis, Millis), Invalid> {
    let (from, to) =
        (check_time("from_time", from)?, if to.is_some() { check_time("to_time", to)? } else { END_OF_TIME });
    if from > to { Err(Invalid::new("to_time", "it is before from_time")) } else { Ok((from, to)) }
}

/// Checks the items of a list. A fault names its item, as in `jobs[2].cron`.
pub fn check_each<T, U>(
    field: &str,
    items: Vec<T>,
    check: impl Fn(T) -> Result<U, Invalid>,
) -> Result<Vec<U>, Invalid> {
    let check = |(index, item)| {
        check(item).map_err(|invalid| Invalid { field: format!("{field}[{index}].{}", invalid.field), ..invalid })
    };
    items.into_iter().enumerate().map(check).collect()
}

fn only_with(what: &str, is_there: bool, fields: &[(&str, bool)]) -> Result<(), Invalid> {
    match fields.iter().find(|(_, is_set)| *is_set && !is_there) {
        Some((field, _)) => Err(Invalid::new(*field, format!("it applies only to a job with {what}"))),
        None => Ok(()),
    }
}

pub fn check_within<T: PartialOrd + Display>(field: &str, value: T, range: RangeInclusive<T>) -> Result<(), Invalid> {
    if range.contains(&value) {
        Ok(())
    } else {
        Err(Invalid::new(field, format!("it goes from {} to {}", range.start(), range.end())))
    }
}

fn check_count(field: &str, count: usize, most: usize) -> Result<(), Invalid> {
    if count > most { Err(Invalid::new(field, format!("one call takes at most {most}"))) } else { Ok(()) }
}

fn check_labels(field: &str, labels: &BTreeMap<String, String>) -> Result<(), Invalid> {
    if labels.len() > limits::LABELS {
        return Err(Invalid::new(field, format!("it has over {} labels", limits::LABELS)));
    }
    labels.iter().try_for_each(|(label, value)| {
        [label, value].into_iter().try_for_each(|text| check_label(&format!("{field}.{label}"), text))
    })
}

fn check_resources(field: &str, resources: Option<&api::Resources>) -> Result<Amount, Invalid> {
    Amount::parse(resources).map_err(|(part, cause)| Invalid::new(format!("{field}.{part}"), cause))
}
