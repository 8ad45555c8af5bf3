//! A job's rules, with every default filled in. Many jobs have the same, and share one.

use std::collections::{BTreeMap, BTreeSet};

use quoron_common::{
    amount::Amount,
    hosts, or_default,
    time::{self, END_OF_TIME, MINUTE, Millis, SECOND},
};
use quoron_proto::api::{
    self,
    job::{Join, Missed, On, OnLost, Overlap, Route},
};

use crate::{
    definition::{digest, history_key},
    limits,
};

#[derive(PartialEq, Eq, Hash)]
pub struct Policy {
    pub namespace: String,
    pub namespace_key: u64,
    pub group_name: String,
    pub group: GroupId,
    pub needs: Needs,
    pub pool: PoolId,
    pub route: Route,
    pub shards: u32,
    pub is_broadcast: bool,
    pub range: Option<api::Range>,
    /// Zero for none.
    pub finish_within: Millis,
    pub delay: Option<Delay>,
    pub after: Vec<String>,
    pub on: On,
    pub joins_latest: bool,
    pub overlap: Overlap,
    pub missed: Missed,
    pub max_wait: Millis,
    /// Zero for none, as is `deadline`.
    pub timeout: Millis,
    pub deadline: Millis,
    pub retry: Retry,
    pub retries_after_loss: usize,
    pub priority: i32,
    pub max_parallel: u32,
    /// Microseconds between starts. Zero for no limit.
    pub start_interval: i64,
    pub notify: BTreeSet<String>,
}

/// What an executor must offer.
#[derive(PartialEq, Eq, Hash)]
pub struct Needs {
    pub work: Work,
    pub selector: BTreeMap<String, String>,
    pub resources: Amount,
    pub exclusive: bool,
}

#[derive(PartialEq, Eq, Hash)]
pub enum Work {
    Commands,
    Handler(String),
    /// With its `host:port`.
    Http(String),
}

impl Needs {
    fn new(job: &api::Job) -> Self {
        let work = match &job.http {
            Some(http) => Work::Http(hosts::parse_url(&http.url).map(|url| hosts::target_of(&url)).unwrap_or_default()),
            None if job.handler.is_empty() => Work::Commands,
            None => Work::Handler(job.handler.clone()),
        };
        Self {
            work,
            selector: job.selector.clone(),
            exclusive: job.exclusive,
            resources: Amount::parse(job.resources.as_ref()).unwrap_or_default(),
        }
    }

    fn pool(&self) -> PoolId {
        let (kind, name) = match &self.work {
            Work::Commands => ("commands", ""),
            Work::Handler(handler) => ("handler", &**handler),
            Work::Http(target) => ("http", &**target),
        };
        let resources = self.resources.to_resources();
        let selector = self.selector.iter().flat_map(|(label, value)| [&**label, &**value]);
        let lease = if self.exclusive { "exclusive" } else { "" };
        PoolId(digest([kind, name, lease, &resources.cpu, &resources.memory].into_iter().chain(selector)))
    }
}

/// A schedule that needs no calendar, so apply follows it itself.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Delay {
    wait: Millis,
    start: Millis,
    end: Millis,
}

impl Delay {
    pub fn due_after(self, time: Millis) -> Option<Millis> {
        Some((time + self.wait).max(self.start)).filter(|due| *due <= self.end)
    }
}

#[derive(PartialEq, Eq, Hash)]
pub struct Retry {
    attempts: usize,
    backoff: Millis,
    max_backoff: Millis,
}

impl Retry {
    fn new(retry: api::Retry) -> Self {
        let backoff = duration_or(retry.backoff, 10 * SECOND);
        Self {
            attempts: retry.attempts as usize,
            backoff,
            max_backoff: duration_or(retry.max_backoff, backoff.max(10 * MINUTE)),
        }
    }

    /// How long to wait after this many failures. `None` if there are no tries left.
    pub fn wait_after(&self, failures: usize) -> Option<Millis> {
        let doubled = self.backoff.saturating_mul(1 << failures.saturating_sub(1).min(48));
        (failures < self.attempts).then_some(doubled.min(self.max_backoff))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GroupId(pub [u64; 2]);

/// Stands for shards that wait for the same executors: if one of them cannot start, none can.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PoolId(pub [u64; 2]);

impl PoolId {
    /// A part of the pool, for shards that only some of its executors will do for.
    pub fn narrowed(self, kind: u64, which: u64) -> Self {
        Self([self.0[0] ^ kind, self.0[1] ^ which])
    }
}

impl GroupId {
    pub fn new(namespace: &str, group: &str) -> Self {
        Self(digest([or_default(namespace), or_default(group)]))
    }
}

fn duration_or(duration: Option<prost_types::Duration>, default: Millis) -> Millis {
    if duration.is_some() { time::from_duration(duration) } else { default }
}

impl Policy {
    pub fn new(job: &api::Job) -> Self {
        let (namespace, needs) = (or_default(&job.namespace), Needs::new(job));
        let end = if job.end.is_some() { time::from_timestamp(job.end) } else { END_OF_TIME };
        Self {
            namespace: namespace.to_owned(),
            namespace_key: history_key(namespace, ""),
            group_name: or_default(&job.group).to_owned(),
            group: GroupId::new(namespace, &job.group),
            pool: needs.pool(),
            needs,
            route: if job.route == 0 { Route::LeastLoaded } else { job.route() },
            shards: job.shards.unwrap_or(1),
            is_broadcast: job.broadcast,
            range: job.range,
            finish_within: time::from_duration(job.finish_within),
            delay: job.delay.map(|_| Delay {
                wait: time::from_duration(job.delay),
                start: time::from_timestamp(job.start),
                end,
            }),
            after: job.after.clone(),
            on: if job.on == 0 { On::Success } else { job.on() },
            joins_latest: job.join() == Join::Latest,
            overlap: if job.overlap == 0 { Overlap::Queue } else { job.overlap() },
            missed: if job.missed == 0 { Missed::All } else { job.missed() },
            max_wait: duration_or(job.max_wait, limits::DEFAULT_MAX_WAIT),
            timeout: time::from_duration(job.timeout),
            deadline: time::from_duration(job.deadline),
            retry: Retry::new(job.retry.unwrap_or_default()),
            retries_after_loss: if job.on_lost() == OnLost::Fail { 0 } else { limits::RETRIES_AFTER_LOSS },
            priority: job.priority,
            max_parallel: job.max_parallel.unwrap_or(u32::MAX),
            start_interval: job.rate.map_or(0, |rate| (1e6 / rate).ceil() as i64),
            notify: job.notify.iter().cloned().collect(),
        }
    }

    /// Whether every instance gets its turn, rather than giving way to another.
    pub fn keeps_every_instance(&self) -> bool {
        matches!(self.overlap, Overlap::Queue | Overlap::Allow)
    }
}
