//! The cluster's own account, read once the faults have stopped.

use quoron_common::{
    call,
    client::Client,
    time::{self, Millis},
};
use quoron_proto::api::{self, instance::State};
use quoron_tests::{eventually, until};

use crate::checker::{Ledger, PERIOD, Verdict};

fn number_of(job: &str) -> Option<u32> {
    job.strip_prefix("job-")?.parse().ok()
}

/// Follows a list to its end.
async fn each_page(mut fetch: impl AsyncFnMut(String) -> Option<String>) -> Option<()> {
    let mut token = fetch(String::new()).await?;
    while !token.is_empty() {
        token = fetch(token).await?;
    }
    Some(())
}

/// Waits until every due time up to `last`, and every trigger, has been dealt with.
///
/// A job whose runs take a third of its period needs half of an outage to make it up, so only a standstill is a failure.
pub async fn catch_up(client: &Client, last: Millis) {
    let mut reached = 0;
    while reached <= last {
        reached =
            eventually("the backlog shrinks", async || oldest_due(client).await.filter(|due| *due > reached)).await;
        tokio::time::sleep(time::to_std(PERIOD)).await;
    }
    let states = vec![State::Waiting.into(), State::Running.into()];
    let request = api::ListInstancesRequest { states, to_time: time::to_timestamp(last), ..Default::default() };
    until("the last instances have ended", async || {
        let live = call!(client, instances.list_instances, request.clone()).await;
        live.is_ok_and(|live| live.instances.iter().all(|it| it.job.starts_with("exclusive")))
    })
    .await;
}

/// The first due time that is neither an instance nor missed.
async fn oldest_due(client: &Client) -> Option<Millis> {
    let mut oldest = Millis::MAX;
    each_page(async |page_token| {
        let request =
            api::ListJobsRequest { name_prefix: "job-".into(), page_size: 1000, page_token, ..Default::default() };
        let page = call!(client, jobs.list_jobs, request).await.ok()?;
        let statuses = page.jobs.iter().flat_map(|job| &job.status);
        let times = statuses.flat_map(|status| status.backlog_time.iter().chain(&status.next_fire_times));
        oldest = times.map(|time| time::from_timestamp(Some(*time))).fold(oldest, Millis::min);
        Some(page.next_page_token)
    })
    .await?;
    Some(oldest)
}

/// Returns how many due times the spans hold.
pub async fn enter_missed(client: &Client, ledger: &mut Ledger, verdict: &mut Verdict) -> u64 {
    let mut missed = 0;
    each_page(async |page_token| {
        let request = api::ListMissedSpansRequest { page_size: 1000, page_token, ..Default::default() };
        let page = call!(client, jobs.list_missed_spans, request).await.unwrap();
        for (job, span) in page.spans.iter().filter_map(|span| Some((number_of(&span.job)?, span))) {
            let times =
                (time::from_timestamp(span.from_time)..=time::from_timestamp(span.to_time)).step_by(PERIOD as usize);
            // Only the first jobs are ever paused, or allowed to skip.
            if times.clone().count() as u64 != span.count || job >= 2 * crate::load::PAUSED_JOBS {
                verdict.note("wrong span", span);
            }
            times.for_each(|due| ledger.enter(job, due, verdict));
            missed += span.count;
        }
        Some(page.next_page_token)
    })
    .await;
    missed
}

/// The leader's history must have one success for each due time that `ledger` does not hold as missed.
pub async fn judge_history(client: &Client, mut ledger: Ledger, last: Millis, verdict: &mut Verdict) {
    each_page(async |page_token| {
        let request = api::ListInstancesRequest {
            page_size: 1000,
            page_token,
            to_time: time::to_timestamp(last),
            ..Default::default()
        };
        let page = call!(client, instances.list_instances, request).await.unwrap();
        for (job, instance) in page.instances.iter().filter_map(|it| Some((number_of(&it.job)?, it))) {
            if instance.state() != State::Succeeded {
                verdict.note("did not succeed", instance);
            }
            ledger.enter(job, time::from_timestamp(instance.scheduled_time), verdict);
        }
        Some(page.next_page_token)
    })
    .await;
    ledger.judge(["not in the history", "twice in the history"], verdict);
}
