//! Works out the times of a replay or a backfill. That needs a calendar, so the leader does it, and not in apply.

use std::sync::Arc;

use prost::Message;
use quoron_common::{
    schedule::{Run, Schedule},
    time::Millis,
};
use quoron_proto::{
    api::{self, instance::Kind},
    store::{self, Span},
};

use crate::{Definition, Invalid, Rejection, State, limits};

/// What a job has missed, copied out so that the slow part needs no lock on the state.
pub struct Missed {
    definition: Arc<Definition>,
    spans: Vec<Span>,
    expired: Vec<Millis>,
}

impl State {
    pub fn missed_runs(&self, namespace: &str, name: &str) -> Result<Missed, Rejection> {
        let job = self.find_job(namespace, name)?;
        let expired = job.expired().to_vec();
        Ok(Missed { definition: Arc::clone(&job.definition), spans: job.missed.clone(), expired })
    }

    /// Takes the times that are already on their way out of an order.
    pub fn pass_over_pending(&self, order: &mut store::PlaceOrder) -> Result<(), Rejection> {
        let name = order.job.clone().unwrap_or_default();
        let job = self.find_job(&name.namespace, &name.name)?;
        // A missed time is in no backlog, but one on another schedule may seem to cover it.
        let is_replay = order.order.as_ref().is_some_and(|order| order.kind() == Kind::Replay);
        pass_over(order, |time| {
            if is_replay {
                self.is_requested(job, time, |order| order.kind() == Kind::Replay)
            } else {
                self.is_pending(job, time)
            }
        });
        Ok(())
    }
}

/// Whether a list of times, latest first, has this one.
pub fn has_time(times: &[Millis], time: Millis) -> bool {
    times.binary_search_by(|other| time.cmp(other)).is_ok()
}

pub fn pass_over(order: &mut store::PlaceOrder, is_done: impl Fn(Millis) -> bool) {
    let times = &mut order.order.get_or_insert_default().times;
    let before = times.len();
    times.retain(|time| !is_done(*time));
    order.counts.get_or_insert_default().passed_over += (before - times.len()) as u64;
}

impl Missed {
    /// Takes the missed times from `from` to `to`, both included.
    pub fn replay(self, from: Millis, to: Millis) -> store::PlaceOrder {
        let mut expired = self.expired;
        expired.retain(|time| (from..=to).contains(time));
        let (mut times, mut cuts, mut counts) = (expired.clone(), Vec::new(), api::RunsMade::default());
        for span in self.spans.into_iter().filter(|span| span.first <= to && from <= span.last) {
            let timing = store::Timing::decode(&*span.timing).unwrap_or_default();
            let Ok(schedule) = Schedule::new(&timing) else { continue };
            let count = |first, until| schedule.count_from(first, until, u64::MAX);
            let before = (span.first < from).then(|| count(span.first, from - 1));
            let Some(first) = before.map_or(Some(span.first), |before| before.following).filter(|first| *first <= to)
            else {
                continue;
            };
            let wanted = count(first, to.min(span.last)).count;
            let taken = wanted.min(if span.replayed { 0 } else { (limits::RUNS_IN_AN_ORDER - times.len()) as u64 });
            *(if span.replayed { &mut counts.passed_over } else { &mut counts.remaining }) += wanted - taken;
            if taken > 0 {
                times.extend([first].into_iter().chain(schedule.times_after(first)).take(taken as usize));
                let last = times.last().copied().unwrap_or(first);
                let middle = Run { last, count: taken, following: schedule.next_after(last) };
                cuts.push(cut(span, before, first, middle));
            }
        }
        times.sort_unstable_by(|a, b| b.cmp(a));
        let order = store::Order { kind: Kind::Replay.into(), times, parallel: 1, ..Default::default() };
        let job = store::JobName {
            namespace: self.definition.namespace().to_owned(),
            name: self.definition.name().to_owned(),
        };
        store::PlaceOrder { job: Some(job), order: Some(order), cuts, expired, counts: Some(counts) }
    }
}

/// Splits a span into what comes before the replayed times, those times, and what comes after.
fn cut(span: Span, before: Option<Run>, first: Millis, middle: Run) -> store::SpanCut {
    let left = span.count.saturating_sub(before.map_or(0, |before| before.count) + middle.count);
    let following = if left == 0 { span.following } else { middle.following.unwrap_or(0) };
    let parts = [
        before.map(|before| Span { last: before.last, count: before.count, following: first, ..span.clone() }),
        Some(Span { first, last: middle.last, count: middle.count, following, replayed: true, ..span.clone() }),
        (left > 0).then(|| Span { first: following, count: left, ..span.clone() }),
    ];
    store::SpanCut { span: Some(span), parts: parts.into_iter().flatten().collect() }
}

/// The times that the job's schedule gives in the request's range, as far as they are in the past.
pub fn backfill(
    job: &api::Job,
    request: &api::BackfillJobRequest,
    now: Millis,
) -> Result<store::PlaceOrder, Rejection> {
    let (from, to) = crate::spec::check_range(request.from_time, request.to_time)?;
    if request.from_time.is_none() || request.to_time.is_none() {
        return Err(
            Invalid::new(if request.from_time.is_none() { "from_time" } else { "to_time" }, "it is required").into()
        );
    }
    if request.parallel > limits::BACKFILL_PARALLEL {
        return Err(Invalid::new("parallel", format!("it goes up to {}", limits::BACKFILL_PARALLEL)).into());
    }
    if !job.after.is_empty() {
        let cause = format!("{:?} runs after other jobs; backfill those, with `downstream`", job.name);
        return Err(Rejection::Precondition(cause));
    }
    if !has_past_times(job) {
        return Err(Rejection::Precondition(format!("{:?} has no schedule that gives times in the past", job.name)));
    }
    let schedule = Schedule::new(&crate::spec::timing_of(job)).map_err(|error| Invalid::new(error.field(), error))?;
    let in_range = schedule.times_after(from - 1).take_while(|time| *time <= to.min(now));
    let mut times: Vec<Millis> = in_range.take(limits::RUNS_IN_AN_ORDER + 1).collect();
    if times.len() > limits::RUNS_IN_AN_ORDER {
        return Err(
            Invalid::new("to_time", format!("the range holds over {} due times", limits::RUNS_IN_AN_ORDER)).into()
        );
    }
    times.reverse();
    let (kind, parallel) = (Kind::Backfill.into(), request.parallel.max(1));
    Ok(store::PlaceOrder {
        job: Some(store::JobName { namespace: job.namespace.clone(), name: job.name.clone() }),
        order: Some(store::Order { kind, times, requested: 0, parallel, isolated: !request.downstream }),
        ..Default::default()
    })
}

/// Whether its schedule gives times to backfill.
pub fn has_past_times(job: &api::Job) -> bool {
    !job.cron.is_empty() || job.every.is_some() || job.at.is_some()
}
