//! Jobs and groups.

use std::{fmt::Display, ops::RangeInclusive};

use prost::Message;
use quoron_common::{
    or_default,
    schedule::Schedule,
    time::{self, SECOND},
};
use quoron_proto::{
    api::{
        self,
        job::{Dialect, Join, Missed, On, OnLost, Overlap},
    },
    store,
};

use super::{at_most_one, check_duration, check_enum, check_label, check_name, check_no_nul, check_params, check_time};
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
    check_parents(&job)?;
    check_work(&job)?;
    check_rules(&job)?;
    Ok(store::PutJob { spec: job.encode_to_vec().into(), paused, version, first_due: 0 })
}

pub fn timing_of(job: &api::Job) -> store::Timing {
    store::Timing {
        cron: job.cron.clone(),
        dialect: job.dialect,
        timezone: job.timezone.clone(),
        every: time::from_duration(job.every),
        at: time::from_timestamp(job.at),
        delay: time::from_duration(job.delay),
        start: time::from_timestamp(job.start),
        end: time::from_timestamp(job.end),
        exclude: job.exclude.clone(),
    }
}

pub fn check_group(mut group: api::Group) -> Result<api::Group, Invalid> {
    group.namespace = or_default(&group.namespace).to_owned();
    check_name("name", &group.name)?;
    check_name("namespace", &group.namespace)?;
    Ok(group)
}

fn check_schedule(job: &api::Job) -> Result<(), Invalid> {
    let (is_cron, is_every, is_delay) = (!job.cron.is_empty(), job.every.is_some(), job.delay.is_some());
    at_most_one(&[
        ("cron", is_cron),
        ("every", is_every),
        ("delay", is_delay),
        ("at", job.at.is_some()),
        ("after", !job.after.is_empty()),
    ])?;
    let repeats = is_cron || is_every || is_delay;
    only_with("a cron line", is_cron || !job.exclude.is_empty(), &[("dialect", job.dialect != 0)])?;
    only_with("cron or every", is_cron || is_every, &[("exclude", !job.exclude.is_empty())])?;
    only_with("cron, every or delay", repeats, &[("start", job.start.is_some()), ("end", job.end.is_some())])?;
    only_with(
        "a schedule",
        repeats || job.at.is_some(),
        &[("jitter", job.jitter.is_some()), ("missed", job.missed != 0)],
    )?;
    check_duration("every", job.every, limits::MIN_PERIOD)?;
    check_duration("delay", job.delay, limits::MIN_PERIOD)?;
    check_duration("jitter", job.jitter, 0)?;
    check_time("at", job.at)?;
    if check_time("start", job.start)? > check_time("end", job.end)? && job.end.is_some() {
        return Err(Invalid::new("end", "it is before start"));
    }
    check_enum::<Dialect>("dialect", job.dialect)?;
    if job.exclude.len() > limits::EXCLUSIONS {
        return Err(Invalid::new("exclude", format!("it has over {} entries", limits::EXCLUSIONS)));
    }
    let schedule = Schedule::new(&timing_of(job)).map_err(|error| Invalid::new(error.field(), error))?;
    let narrowed_by =
        [("exclude", !job.exclude.is_empty()), ("end", job.end.is_some()), ("start", job.start.is_some())];
    match narrowed_by.into_iter().find(|(_, is_set)| *is_set) {
        Some((field, _)) if !is_delay && schedule.next_after(0).is_none() => {
            Err(Invalid::new(field, "it leaves the job no time to fire"))
        }
        _ => Ok(()),
    }
}

fn check_parents(job: &api::Job) -> Result<(), Invalid> {
    only_with("after", !job.after.is_empty(), &[("on", job.on != 0), ("join", job.join != 0)])?;
    check_enum::<On>("on", job.on)?;
    check_enum::<Join>("join", job.join)?;
    if job.after.len() > limits::PARENTS {
        return Err(Invalid::new("after", format!("it names over {} jobs", limits::PARENTS)));
    }
    for (position, parent) in job.after.iter().enumerate() {
        check_name("after", parent)?;
        if job.after[..position].contains(parent) {
            return Err(Invalid::new("after", format!("it names {parent:?} twice")));
        }
    }
    Ok(())
}

fn check_rules(job: &api::Job) -> Result<(), Invalid> {
    check_enum::<Overlap>("overlap", job.overlap)?;
    check_enum::<Missed>("missed", job.missed)?;
    check_enum::<OnLost>("on_lost", job.on_lost)?;
    // Less would let an ordinary election cost a run.
    check_duration("max_wait", job.max_wait, SECOND)?;
    check_duration("kill_grace", job.kill_grace, 0)?;
    if check_duration("timeout", job.timeout, 1)? > check_duration("deadline", job.deadline, 1)?
        && job.deadline.is_some()
    {
        return Err(Invalid::new("timeout", "it is longer than the deadline, which covers every attempt"));
    }
    if let Some(retry) = job.retry {
        check_within("retry.attempts", retry.attempts, 1..=limits::ATTEMPTS)?;
        let (backoff, max) = (
            check_duration("retry.backoff", retry.backoff, 0)?,
            check_duration("retry.max_backoff", retry.max_backoff, 0)?,
        );
        if backoff > max && retry.max_backoff.is_some() {
            return Err(Invalid::new("retry.max_backoff", "it is shorter than backoff"));
        }
    }
    check_within("priority", job.priority, -limits::PRIORITY..=limits::PRIORITY)?;
    check_within("max_parallel", job.max_parallel.unwrap_or(1), 1..=1_000_000)?;
    check_within("rate", job.rate.unwrap_or(1.0), 0.000_01..=1_000_000.0)
}

fn only_with(what: &str, is_there: bool, fields: &[(&str, bool)]) -> Result<(), Invalid> {
    match fields.iter().find(|(_, is_set)| *is_set && !is_there) {
        Some((field, _)) => Err(Invalid::new(*field, format!("it applies only to a job with {what}"))),
        None => Ok(()),
    }
}

fn check_within<T: PartialOrd + Display>(field: &str, value: T, range: RangeInclusive<T>) -> Result<(), Invalid> {
    if range.contains(&value) {
        Ok(())
    } else {
        Err(Invalid::new(field, format!("it goes from {} to {}", range.start(), range.end())))
    }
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
    only_with("a command", is_command, &[("env", !job.env.is_empty()), ("workdir", !job.workdir.is_empty())])?;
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
