//! One job.

use axum::response::Response;
use futures::try_join;
use maud::{Markup, html};
use quoron_common::{or_default, time};
use quoron_proto::api::{self, job_status::Condition};
use tonic::Status;

use super::{graph, instances, job_controls, jobs};
use crate::{
    charts::{Bar, Chart},
    layout::page,
    locale::in_zone,
    visit::{Visit, ask},
    widgets::{action, badge, button, describe_state, duration, empty, facts, pager, relative, table, when},
};

const RUNS_DRAWN: usize = 60;
const ROWS: u32 = 10;

pub async fn show(v: Visit) -> Response {
    page(&v, &v.name, content(&v)).await
}

async fn content(v: &Visit) -> Result<Markup, Status> {
    let name = || v.name.clone();
    let job = ask!(v, jobs.get_job, GetJobRequest { name: name(), show_deleted: true }).await?;
    let (runs, missed, audit, graph) = try_join!(
        ask!(v, instances.list_instances, ListInstancesRequest { job: name(), page_size: RUNS_DRAWN as u32 }),
        ask!(
            v,
            jobs.list_missed_spans,
            ListMissedSpansRequest { job: name(), page_size: ROWS, page_token: v.query.text("missed") }
        ),
        ask!(
            v,
            auth.list_audit_events,
            ListAuditEventsRequest { job: name(), page_size: ROWS, page_token: v.query.text("audit") }
        ),
        graph::around(v, &job),
    )?;
    let (status, runs) = (job.status.clone().unwrap_or_default(), runs.instances);
    Ok(html! {
        div #heading .heading data-live {
            h1 { (job.name) (jobs::conditions(v, &status)) }
            (job_controls::buttons(v, &job, &status))
        }
        @if status.delete_time.is_none() { (job_controls::forms(v, &job)) }
        div #standing data-live {
            @if !status.notice.is_empty() { p .banner.warn { (v.sentence(&status.notice)) } }
            @if status.conditions().any(|it| it == Condition::Failing) { p .banner.bad { (v.sentence(&status.last_reason)) } }
            (standing(v, &job, &status))
            div .heading {
                h2 { (v.t("Runs", "运行")) }
                a href={ (v.link("/instances?job=")) (job.name) } { (v.t("All runs", "全部运行")) }
            }
            @if runs.is_empty() {
                (empty(v.t("It has not run yet.", "尚未运行。"), html! { (v.t("Wait for its next due time, or use Run now.", "等待下一次触发，或点击“立即运行”。")) }))
            } @else {
                (timeline(v, &runs))
                (instances::listing(v, &runs[..runs.len().min(ROWS as usize)]))
            }
        }
        div #missed data-live { @if !missed.spans.is_empty() { (missed_spans(v, &missed)) } }
        div #graph data-live { (graph) }
        div #definition data-live {
            h2 { (v.t("Definition", "定义")) }
            pre { (quoron_jobfile::to_yaml(&job)) }
            (audit_trail(v, &audit))
        }
    })
}

fn standing(v: &Visit, job: &api::Job, status: &api::JobStatus) -> Markup {
    let next = status.next_fire_times.first().copied();
    let both = |at| html! { @if let Some(at) = at { (when(v, Some(at))) " · " (relative(v, Some(at))) } };
    facts([
        (v.t("Description", "描述"), html! { (job.description) }),
        (v.t("Schedule", "调度"), html! { (v.schedule(job)) @if !job.cron.is_empty() { " " code { (job.cron) } } }),
        (v.t("Next run", "下次运行"), both(next)),
        (v.t("Last success", "上次成功"), both(status.last_success_time)),
        (v.t("Behind since", "积压始于"), both(status.backlog_time)),
        (v.t("Group", "分组"), html! { (or_default(&job.group)) }),
        (
            v.t("Expired runs", "已过期的运行"),
            html! {
                @if status.expired_runs > 0 { div .actions { (status.expired_runs) (button(v, "replay", &job.name, v.t("Replay these and all missed", "补跑这些及所有错过的运行"))) } }
            },
        ),
        (
            v.t("Runs yet to make", "待创建的运行"),
            html! {
                @if status.requested_runs > 0 { div .actions { (status.requested_runs) (button(v, "cancel-backfill", &job.name, v.t("Cancel backfills", "取消回填"))) } }
            },
        ),
    ])
}

fn timeline(v: &Visit, runs: &[api::Instance]) -> Markup {
    let took = |run: &api::Instance| duration(v, run.start_time, run.end_time).unwrap_or(0);
    let due = |run: &api::Instance| v.absolute(time::from_timestamp(run.scheduled_time));
    let bar = |run| {
        let (tone, state) = describe_state(v, api::Instance::state(run));
        let tip = format!("{} · {state} · {}", due(run), time::format_roughly(took(run)));
        Bar { value: took(run).max(1) as f64, tone, tip, link: Some(v.instance_link(&run.id)) }
    };
    let mut durations: Vec<_> = runs.iter().filter(|run| run.start_time.is_some()).map(took).collect();
    durations.sort_unstable();
    let [median, longest] =
        [durations.get(durations.len() / 2), durations.last()].map(|it| time::format_roughly(*it.unwrap_or(&0)));
    let chart = Chart {
        title: v.t("How long each took", "每次运行的耗时"),
        headline: say!(v, "median {median}", "中位数 {median}"),
        peak: longest,
        bars: runs.iter().rev().map(bar).collect(),
        places: runs.len().max(RUNS_DRAWN / 3),
        ends: [runs.last(), runs.first()]
            .map(|run| in_zone(time::from_timestamp(run.and_then(|it| it.scheduled_time)), &v.zone, "%m-%d %H:%M")),
    };
    chart.draw()
}

fn missed_spans(v: &Visit, missed: &api::ListMissedSpansResponse) -> Markup {
    let replay = |span: &api::MissedSpan| {
        html! {
            @for (name, at) in [("from", span.from_time), ("to", span.to_time)] {
                input type="hidden" name=(name) value=(time::format_utc(time::from_timestamp(at)));
            }
            button { (v.t("Replay", "补跑")) }
        }
    };
    let rows = html! {
        @for span in &missed.spans {
            tr {
                td { (when(v, span.from_time)) }
                td { (when(v, span.to_time)) }
                td { (span.count) }
                td .prose { (v.sentence(&span.reason)) }
                td { @if span.replayed { (badge(("good", v.t("Replayed", "已补跑")))) } @else if span.archived { (v.t("Too old: backfill it", "时间太久，请用回填")) } @else { (action(v, "replay", &span.job, replay(span))) } }
            }
        }
    };
    html! {
        h2 { (v.t("Missed", "错过")) }
        (table(&[v.t("From", "从"), v.t("To", "到"), v.t("Runs", "次数"), v.t("Why", "原因"), ""], rows))
        (pager(v, "missed", &missed.next_page_token))
    }
}

fn audit_trail(v: &Visit, audit: &api::ListAuditEventsResponse) -> Markup {
    let rows = html! {
        @for event in &audit.events { tr { td { (when(v, event.time)) } td { (event.actor) } td { (event.method) } td .prose { (event.detail) } } }
    };
    html! {
        h2 { (v.t("Audit trail", "审计记录")) }
        (table(&[v.t("Time", "时间"), v.t("Token", "令牌"), v.t("Call", "调用"), v.t("Detail", "详情")], rows))
        (pager(v, "audit", &audit.next_page_token))
    }
}
