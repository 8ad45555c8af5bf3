//! Replays and backfills: lists of times that become instances a few at a time.

use quoron_common::time::{Millis, to_timestamp};
use quoron_proto::{
    api::{self, instance::Kind},
    store::{self, instance::Cause, reply},
};

use crate::{Rejection, State, limits, model::Job, orders::has_time};

impl State {
    pub(super) fn place_order(&mut self, mut place: store::PlaceOrder) -> Result<reply::Result, Rejection> {
        // Again, because another order may have been committed since the leader looked.
        self.pass_over_pending(&mut place)?;
        let (name, mut order) = (place.job.unwrap_or_default(), place.order.unwrap_or_default());
        let job = self.find_job(&name.namespace, &name.name)?;
        let waiting: usize = job.orders().iter().map(|order| order.times.len()).sum();
        if job.orders().len() >= limits::ORDERS || waiting + order.times.len() > 2 * limits::RUNS_IN_AN_ORDER {
            let cause = format!(
                "the job {:?} has yet to make {waiting} runs for {} replays and backfills",
                name.name,
                job.orders().len()
            );
            return Err(Rejection::Exhausted(cause));
        }
        let spans = cut_spans(job, place.cuts).ok_or(Rejection::Stale)?;
        let mut expired = job.expired().to_vec();
        let (before, mut taken) = (expired.len(), place.expired);
        taken.sort_unstable();
        expired.retain(|time| taken.binary_search(time).is_err());
        if expired.len() + taken.len() != before {
            return Err(Rejection::Stale);
        }

        let (uid, made) = (job.uid, order.times.len() as u32);
        order.requested = self.now();
        self.edit_job(uid, |job| {
            job.missed = spans;
            let extras = job.extras_mut();
            extras.expired = expired;
            if order.kind() == Kind::Replay {
                // It takes its times over from backfills, which may be cancelled.
                extras.orders.retain_mut(|earlier| {
                    earlier.times.retain(|time| !has_time(&order.times, *time));
                    !earlier.times.is_empty()
                });
            }
            if made > 0 {
                // Replays go before backfills.
                extras.orders.insert(extras.orders.partition_point(|earlier| earlier.kind <= order.kind), order);
            }
        });
        self.review_job(uid);
        let request_time = to_timestamp(self.now());
        Ok(reply::Result::Runs(api::RunsMade { made, request_time, ..place.counts.unwrap_or_default() }))
    }

    pub(super) fn cancel_backfill(&mut self, name: &store::JobName) -> Result<reply::Result, Rejection> {
        let uid = self.find_job(&name.namespace, &name.name)?.uid;
        let dropped = self.edit_job(uid, |job| {
            let backfills = job.extras_mut().orders.extract_if(.., |order| order.kind() == Kind::Backfill);
            backfills.map(|order| order.times.len() as u64).sum()
        });
        self.review_job(uid);
        Ok(reply::Result::Runs(api::RunsMade { passed_over: dropped.unwrap_or(0), ..Default::default() }))
    }

    /// When the job's first order next makes an instance. If it has no room, that is when its runs expire.
    pub(super) fn next_feed(&self, job: &Job) -> Option<Millis> {
        let (extras, order) = (job.extras.as_ref()?, job.orders().first()?);
        let is_due = extras.ordered < order.parallel || job.is_deleted();
        Some(if is_due { self.now() } else { order.requested + job.definition.policy.max_wait + 1 })
    }

    /// Returns how many instances it has made.
    pub(super) fn feed_orders(&mut self, uid: u64) -> usize {
        for made in 0..limits::STEPS_IN_A_TURN {
            let is_due = self.jobs.get(uid).and_then(|job| self.next_feed(job)).is_some_and(|time| time <= self.now());
            let Some(record) = is_due.then(|| self.edit_job(uid, take_ordered_run)).flatten().flatten() else {
                return made;
            };
            self.create_instance(uid, record);
        }
        limits::STEPS_IN_A_TURN
    }
}

pub(super) fn take_ordered_run(job: &mut Job) -> Option<store::Instance> {
    let cause = if job.is_deleted() { Cause::JobDeleted } else { Cause::Unspecified };
    let orders = &mut job.extras_mut().orders;
    let order = orders.first_mut()?;
    let record = store::Instance {
        kind: order.kind,
        scheduled: order.times.pop()?,
        created: order.requested,
        background: order.kind() == Kind::Backfill,
        isolated: order.isolated,
        parallel: order.parallel > 1,
        cause: cause.into(),
        ..Default::default()
    };
    if order.times.is_empty() {
        orders.remove(0);
    }
    Some(record)
}

/// The job's spans after the cuts. `None` if one has changed, such as by another replay.
fn cut_spans(job: &Job, cuts: Vec<store::SpanCut>) -> Option<Vec<store::Span>> {
    let mut spans = job.missed.clone();
    for store::SpanCut { span: seen, mut parts } in cuts {
        let seen = seen?;
        let position =
            spans.iter().position(|span| span.first == seen.first && span.count >= seen.count && !span.replayed)?;
        let span = &spans[position];
        // The span of a pause that still lasts has grown since the leader saw it.
        if span.count > seen.count {
            parts.push(store::Span { first: seen.following, count: span.count - seen.count, ..span.clone() });
        }
        // A timing out of the command would keep its whole log entry alive.
        parts.iter_mut().for_each(|part| part.timing = span.timing.clone());
        spans.splice(position..=position, parts);
    }
    Some(spans)
}
