//! Checks what users send, before it reaches the log. The CLI and the server both call it.

use std::collections::BTreeMap;

use prost::Message;
use quoron_common::{
    or_default,
    schedule::Schedule,
    time::{self, END_OF_TIME, Millis},
};
use quoron_proto::{api, store};

use crate::{Invalid, limits};

/// Checks a job and puts it in the normal form that is stored and compared.
pub fn check_job(mut job: api::Job) -> Result<store::PutJob, Invalid> {
    let (paused, version) = (job.paused.take(), std::mem::take(&mut job.version));
    (job.uid, job.status) = (0, None);
    job.namespace = or_default(&job.namespace).to_owned();
    if job.encoded_len() > limits::JOB_BYTES {
        return Err(Invalid::new("job", format!("it is larger than {} KiB", limits::JOB_BYTES >> 10)));
    }
    check_name("name", &job.name)?;
    check_name("namespace", &job.namespace)?;
    check_name("group", or_default(&job.group))?;
    check_schedule(&job)?;
    check_work(&job)?;
    Ok(store::PutJob { spec: job.encode_to_vec().into(), paused, version, first_due: 0 })
}

pub fn timing_of(job: &api::Job) -> store::Timing {
    store::Timing {
        cron: job.cron.clone(),
        dialect: job.dialect,
        timezone: job.timezone.clone(),
        every: time::from_duration(job.every),
        at: time::from_timestamp(job.at),
    }
}

fn check_schedule(job: &api::Job) -> Result<(), Invalid> {
    at_most_one(&[("cron", !job.cron.is_empty()), ("every", job.every.is_some()), ("at", job.at.is_some())])?;
    check_duration("every", job.every, limits::MIN_PERIOD)?;
    check_time("at", job.at)?;
    check_enum::<api::job::Dialect>("dialect", job.dialect)?;
    if job.dialect != 0 && job.cron.is_empty() {
        return Err(Invalid::new("dialect", "it applies only to a cron line"));
    }
    Schedule::new(&timing_of(job)).map_err(|error| Invalid::new(error.field(), error))?;
    Ok(())
}

fn check_work(job: &api::Job) -> Result<(), Invalid> {
    let is_command = !job.command.is_empty() || !job.argv.is_empty();
    at_most_one(&[
        ("command", !job.command.is_empty()),
        ("argv", !job.argv.is_empty()),
        ("handler", !job.handler.is_empty()),
    ])?;
    if !is_command && job.handler.is_empty() {
        return Err(Invalid::new("command", "the job has nothing to run; give it a command or a handler"));
    }
    if job.argv.first().is_some_and(String::is_empty) {
        return Err(Invalid::new("command", "the program's name is empty"));
    }
    for text in job.argv.iter().chain([&job.command]) {
        check_no_nul("command", text)?;
    }
    check_no_nul("workdir", &job.workdir)?;
    if !job.handler.is_empty() {
        check_label("handler", &job.handler)?;
    }
    for (field, is_set) in [("env", !job.env.is_empty()), ("workdir", !job.workdir.is_empty())] {
        if is_set && !is_command {
            return Err(Invalid::new(field, "it applies only to a command"));
        }
    }
    for (name, value) in &job.env {
        let field = format!("env.{name}");
        if name.is_empty() || name.contains(['=', '\0']) || name.starts_with("QUORON_") {
            return Err(Invalid::new(field, "a variable's name cannot be empty, hold = or begin with QUORON_"));
        }
        if let Some(api::value::Source::Text(text)) = &value.source {
            check_no_nul(&field, text)?;
        }
    }
    check_params(&job.params)
}

/// Parameters become environment variables, so they obey the rules of those whatever the job runs.
pub fn check_params(params: &BTreeMap<String, String>) -> Result<(), Invalid> {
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

pub fn to_param_list(params: BTreeMap<String, String>) -> Vec<store::Param> {
    params.into_iter().map(|(name, value)| store::Param { name, value }).collect()
}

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

fn at_most_one(fields: &[(&str, bool)]) -> Result<(), Invalid> {
    let mut set = fields.iter().filter(|(_, is_set)| *is_set).map(|(field, _)| *field);
    match (set.next(), set.next()) {
        (Some(first), Some(second)) => Err(Invalid::new(second, format!("it cannot be used together with {first}"))),
        _ => Ok(()),
    }
}

fn check_duration(field: &str, duration: Option<prost_types::Duration>, min: Millis) -> Result<(), Invalid> {
    if duration.is_some() && !(min..END_OF_TIME).contains(&time::from_duration(duration)) {
        return Err(Invalid::new(field, format!("it goes from {} to 130 years", time::format_duration(min))));
    }
    Ok(())
}

/// The time in milliseconds, or zero if it is unset.
pub fn check_time(field: &str, timestamp: Option<prost_types::Timestamp>) -> Result<Millis, Invalid> {
    let time = time::from_timestamp(timestamp);
    if timestamp.is_some() && !time::is_in_range(&time) {
        return Err(Invalid::new(field, "it is outside the years 1970 to 2100"));
    }
    Ok(time)
}

pub fn check_enum<E: TryFrom<i32>>(field: &str, value: i32) -> Result<E, Invalid> {
    E::try_from(value).map_err(|_| Invalid::new(field, format!("{value} is not one of its values")))
}
