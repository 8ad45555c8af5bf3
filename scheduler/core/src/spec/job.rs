//! Jobs and groups.

use prost::Message;
use quoron_common::{
    or_default, range,
    schedule::Schedule,
    time::{self, SECOND},
};
use quoron_proto::{
    api::{
        self,
        job::{Dialect, Join, Missed, On, OnLost, Overlap, Route},
    },
    store,
};

use super::{
    at_most_one, check_duration, check_enum, check_labels, check_name, check_resources, check_time, check_within,
    only_with, work::check_work,
};
use crate::{Invalid, limits};

/// Checks a job and puts it in the normal form that is stored and compared.
pub fn check_job(mut job: api::Job) -> Result<store::PutJob, Invalid> {
    let (paused, version) = (job.paused.take(), std::mem::take(&mut job.version));
    (job.uid, job.status) = (0, None);
    job.namespace = or_default(&job.namespace).to_owned();
    check_definition(&job)?;
    Ok(store::PutJob { spec: job.encode_to_vec().into(), paused, version, first_due: 0 })
}

/// For a job whose namespace is filled in.
pub fn check_definition(job: &api::Job) -> Result<(), Invalid> {
    if job.encoded_len() > limits::JOB_BYTES {
        return Err(Invalid::new("job", format!("it is larger than {} KiB", limits::JOB_BYTES >> 10)));
    }
    check_name("name", &job.name)?;
    check_name("namespace", &job.namespace)?;
    check_name("group", or_default(&job.group))?;
    check_schedule(job)?;
    check_parents(job)?;
    check_work(job)?;
    check_placement(job)?;
    check_rules(job)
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
    check_within("notify", job.notify.len(), 0..=limits::CHANNELS_OF_A_JOB)?;
    job.notify.iter().try_for_each(|channel| check_name("notify", channel))?;
    check_within("priority", job.priority, -limits::PRIORITY..=limits::PRIORITY)?;
    check_within("max_parallel", job.max_parallel.unwrap_or(1), 1..=limits::MAX_PARALLEL)?;
    check_within("rate", job.rate.unwrap_or(1.0), limits::RATES)
}

fn check_placement(job: &api::Job) -> Result<(), Invalid> {
    check_labels("selector", &job.selector)?;
    check_resources("resources", job.resources.as_ref())?;
    check_enum::<Route>("route", job.route)?;
    at_most_one(&[("broadcast", job.broadcast), ("shards", job.shards.is_some())])?;
    at_most_one(&[("shards: broadcast", job.broadcast), ("route", job.route != 0)])?;
    check_within("shards", job.shards.unwrap_or(1), 1..=limits::SHARDS)?;
    if job.shards.unwrap_or(1) * job.retry.map_or(1, |retry| retry.attempts.min(limits::ATTEMPTS))
        > limits::ATTEMPTS_IN_AN_INSTANCE
    {
        return Err(Invalid::new(
            "retry.attempts",
            format!("times shards, it is over {}", limits::ATTEMPTS_IN_AN_INSTANCE),
        ));
    }
    job.range.map(range::check).transpose().map_err(|cause| Invalid::new("range", cause))?;
    check_duration("finish_within", job.finish_within, SECOND).map(drop)
}
