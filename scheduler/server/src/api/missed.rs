//! The calls about due times in the past: listing missed ones, replay and backfill.

use quoron_common::{
    or_default,
    time::{self, END_OF_TIME, Millis},
};
use quoron_core::{
    orders, spec,
    view::{InstanceQuery, Position},
};
use quoron_proto::{
    api::{self, instance::State as InstanceState},
    store::{self, command::Action},
};
use tonic::Status;

use super::{
    Api, off_thread,
    paging::{page_size, parse_token, take_page},
    to_status,
};

/// How many successes are read from the history at a time.
const TIMES_IN_A_READ: usize = 100_000;

impl Api {
    pub(super) async fn prepare_replay(&self, request: &api::ReplayJobRequest) -> Result<Action, Status> {
        let (from, to) = spec::check_range(request.from_time, request.to_time).map_err(to_status)?;
        let missed = self.0.read().await?.missed_runs(&request.namespace, &request.name).map_err(to_status)?;
        self.finish_order(off_thread(move || missed.replay(from, to)).await?, false).await
    }

    pub(super) async fn prepare_backfill(&self, request: &api::BackfillJobRequest) -> Result<Action, Status> {
        let job = self.0.read().await?.get_job(&request.namespace, &request.name).map_err(to_status)?;
        let (request, rerun, now) = (request.clone(), request.rerun, self.0.now());
        let order = off_thread(move || orders::backfill(&job, &request, now)).await?.map_err(to_status)?;
        self.finish_order(order, rerun).await
    }

    /// Passes over what is on its way, and then what has succeeded: a run that ends in between is seen by one or both.
    async fn finish_order(&self, mut order: store::PlaceOrder, rerun: bool) -> Result<Action, Status> {
        self.0.state.read().await.pass_over_pending(&mut order).map_err(to_status)?;
        let times = order.order.as_ref().map_or(&[][..], |order| &order.times);
        let (Some(&from), Some(&to), false) = (times.last(), times.first(), rerun) else {
            return Ok(Action::PlaceOrder(order));
        };
        let store::JobName { namespace, name: job } = order.job.clone().unwrap_or_default();
        let below = Position { scheduled: to, serial: u64::MAX };
        let mut query = InstanceQuery {
            namespace,
            job,
            states: vec![InstanceState::Succeeded],
            from,
            below,
            limit: TIMES_IN_A_READ,
        };
        loop {
            let succeeded = self.0.history.times(query.clone()).await?;
            orders::pass_over(&mut order, |time| orders::has_time(&succeeded, time));
            match succeeded.get(TIMES_IN_A_READ - 1) {
                Some(&scheduled) => query.below = Position { scheduled, serial: 0 },
                None => return Ok(Action::PlaceOrder(order)),
            }
        }
    }

    pub(super) async fn missed_spans(
        &self,
        request: api::ListMissedSpansRequest,
    ) -> Result<api::ListMissedSpansResponse, Status> {
        let (namespace, size) = (or_default(&request.namespace), page_size(request.page_size));
        let (resumed_job, before): (String, Millis) = parse_token(&request.page_token)?.unwrap_or_default();
        let mut jobs = vec![request.job.clone()];
        if request.job.is_empty() {
            let state = self.0.read().await?;
            let later = state.jobs_with_misses(namespace, &resumed_job).take(size + 1).map(str::to_owned);
            jobs = [resumed_job.clone()].into_iter().filter(|job| !job.is_empty()).chain(later).collect();
        } else {
            drop(self.0.read().await?);
        }
        let mut spans = Vec::new();
        for job in jobs {
            let before = if job == resumed_job { before } else { END_OF_TIME };
            spans.extend(self.spans_before(namespace, job, before, size + 1 - spans.len()).await?);
            if spans.len() > size {
                break;
            }
        }
        let keyed =
            spans.into_iter().map(|span| (format!("{}:{}", span.job, time::from_timestamp(span.from_time)), span));
        let (spans, next_page_token) = take_page(keyed, size);
        Ok(api::ListMissedSpansResponse { spans, next_page_token })
    }

    /// Latest first, from memory and then from the history.
    async fn spans_before(
        &self,
        namespace: &str,
        job: String,
        before: Millis,
        limit: usize,
    ) -> Result<Vec<api::MissedSpan>, Status> {
        let mut spans = self.0.state.read().await.missed_spans(namespace, &job).map_err(to_status)?;
        let below = Position { scheduled: before, serial: 0 };
        let query = InstanceQuery { namespace: namespace.to_owned(), job, states: Vec::new(), from: 0, below, limit };
        spans.extend(self.0.history.spans(query).await?);
        spans.retain(|span| time::from_timestamp(span.from_time) < before);
        spans.sort_by_key(|span| -time::from_timestamp(span.from_time));
        spans.dedup_by_key(|span| span.from_time);
        spans.truncate(limit);
        Ok(spans)
    }
}
