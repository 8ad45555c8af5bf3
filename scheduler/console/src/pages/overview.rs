//! The first screen: is anything wrong, and why?

use std::collections::BTreeSet;

use axum::response::Response;
use futures::{future::try_join_all, try_join};
use maud::{Markup, html};
use quoron_common::time;
use quoron_proto::api::{self, job_status::Condition};
use tonic::Status;

use super::{jobs, namespaces, nodes};
use crate::{
    charts::{Bar, Chart},
    layout::page,
    locale::in_zone,
    visit::{Visit, ask},
    widgets::{Tone, badge, relative, strip, table},
};

/// Of each condition.
const JOBS_SHOWN: u32 = 8;
const LINE_CHARS: usize = 160;

pub async fn show(v: Visit) -> Response {
    page(&v, v.t("Overview", "概览"), content(&v)).await
}

async fn content(v: &Visit) -> Result<Markup, Status> {
    let (overview, cluster, channels, others, troubles) = try_join!(
        ask!(v, namespaces.get_overview, GetOverviewRequest {}),
        nodes::status(v),
        ask!(v, channels.list_channels, ListChannelsRequest {}),
        namespaces::fetch(v, "", 1000),
        try_join_all([Condition::Failing, Condition::Late, Condition::Missed].map(|it| troubled_jobs(v, it))),
    )?;
    let summary = overview.summary.clone().unwrap_or_default();
    let failing_channels: Vec<_> = channels.channels.iter().filter(|channel| !channel.error.is_empty()).collect();
    let elsewhere: Vec<_> =
        others.namespaces.iter().filter(|it| it.name != v.namespace && namespaces::is_troubled(it)).collect();
    // A job that has no backlog yet may still have a run that is late.
    let mut named: BTreeSet<_> = troubles.iter().flat_map(|(names, _)| names).collect();
    let overdue: Vec<_> = overview.overdue.iter().filter(|it| named.insert(&it.job)).collect();
    let counts = [
        (Condition::Failing, summary.failing_jobs),
        (Condition::Late, summary.late_jobs.max(overdue.len() as u64)),
        (Condition::Missed, summary.missed_jobs),
    ];
    let (has_troubled_jobs, is_cluster_well) = (counts.iter().any(|(_, count)| *count > 0), nodes::is_well(&cluster));
    let is_well = !has_troubled_jobs
        && overview.queues.is_empty()
        && failing_channels.is_empty()
        && is_cluster_well
        && !summary.paused;
    let namespace = &v.namespace;
    Ok(html! {
        div #overview data-live {
            div .heading {
                h1 { (if is_well { say!(v, "Nothing is wrong in {namespace}", "{namespace} 一切正常") } else { say!(v, "Needs attention in {namespace}", "{namespace} 需要关注") }) }
                div .actions {
                    @for (condition, count) in counts {
                        @let (tone, label) = jobs::describe_condition(v, condition);
                        a .count.(if count > 0 { tone } else { "idle" }) href=(jobs::link_to(v, condition)) { strong { (count) } " " (label) }
                    }
                    a .count.idle href=(v.link("/jobs")) { strong { (summary.jobs) } " " (v.t("Jobs", "任务")) }
                }
            }
            @if summary.paused { p .banner.warn { (v.t("This namespace is paused: nothing starts.", "此命名空间已暂停：不会启动任何运行。")) } }
            @if !is_cluster_well { (nodes::warnings(v, &cluster)) }
            @for channel in failing_channels {
                @let (name, error) = (&channel.name, &channel.error);
                p .banner.warn { (say!(v, "Notifications do not reach the channel {name}: {error}", "通知无法送达渠道 {name}：{error}")) }
            }
            @if !elsewhere.is_empty() {
                p .banner.warn {
                    (v.t("Jobs need attention in other namespaces:", "其他命名空间中有任务需要关注："))
                    @for other in elsewhere.iter().take(10) { " " a href={ "/ns/" (other.name) } { (other.name) } }
                }
            }
            @if summary.jobs == 0 { (jobs::none_yet(v)) }
            @if has_troubled_jobs {
                div .cards { (table(&[v.t("Job", "任务"), v.t("Trouble", "问题"), v.t("Recent runs", "最近运行"), v.t("Why", "原因"), v.t("When", "时间")], html! { @for (_, rows) in &troubles { (rows) } @for it in overdue { (overdue_run(v, it)) } })) }
            }
            @if !overview.queues.is_empty() { (queues(v, &overview.queues)) }
            (charts(v, &overview))
            h2 { (v.t("Cluster", "集群")) }
            (nodes::listing(v, &cluster))
        }
    })
}

/// Their names, and their rows.
async fn troubled_jobs(v: &Visit, condition: Condition) -> Result<(Vec<String>, Markup), Status> {
    let found = ask!(v, jobs.list_jobs, ListJobsRequest { condition: condition.into(), page_size: JOBS_SHOWN }).await?;
    let names = found.jobs.iter().map(|job| job.name.clone()).collect();
    let rows = try_join_all(found.jobs.into_iter().map(|job| troubled_job(v, job, condition))).await?;
    Ok((
        names,
        html! {
            @for row in rows { (row) }
            @if !found.next_page_token.is_empty() { tr { td colspan="5" { a href=(jobs::link_to(v, condition)) { (v.t("More like these", "查看更多")) } } } }
        },
    ))
}

async fn troubled_job(v: &Visit, job: api::Job, condition: Condition) -> Result<Markup, Status> {
    let status = job.status.unwrap_or_default();
    let mut last_words = String::new();
    let (why, link, at) = match condition {
        Condition::Failing => {
            let states = quoron_core::FAILURES.map(i32::from).to_vec();
            let mut failures =
                ask!(v, instances.list_instances, ListInstancesRequest { job: job.name.clone(), states, page_size: 1 })
                    .await?;
            match failures.instances.pop() {
                Some(failure) => {
                    last_words = last_line(v, &failure).await?;
                    (v.sentence(&failure.reason), v.instance_link(&failure.id), failure.end_time)
                }
                None => (v.sentence(&status.last_reason), v.job_link(&job.name), status.last_end_time),
            }
        }
        Condition::Missed => {
            let span = status.missed_span.clone().unwrap_or_default();
            let (count, reason) = (span.count, v.sentence(&span.reason));
            (
                say!(v, "{count} missed: {reason}", "错过 {count} 次：{reason}"),
                v.job_link(&job.name) + "#missed",
                span.to_time,
            )
        }
        _ => (v.sentence(&status.notice), v.job_link(&job.name), status.backlog_time),
    };
    Ok(html! {
        tr {
            td { a .name href=(v.job_link(&job.name)) { (job.name) } }
            td { (badge(jobs::describe_condition(v, condition))) }
            td { (strip(v, &status)) }
            td .prose { a href=(link) { (why) } @if !last_words.is_empty() { div .muted { code { (last_words) } } } }
            td { (relative(v, at)) }
        }
    })
}

fn overdue_run(v: &Visit, it: &api::Instance) -> Markup {
    html! {
        tr {
            td { a .name href=(v.job_link(&it.job)) { (it.job) } }
            td { (badge(jobs::describe_condition(v, Condition::Late))) }
            td {}
            td .prose { a href=(v.instance_link(&it.id)) { (v.sentence(&it.reason)) } }
            td { (relative(v, it.scheduled_time)) }
        }
    }
}

/// Of its output, which often says more than an exit code does.
async fn last_line(v: &Visit, failure: &api::Instance) -> Result<String, Status> {
    if failure.shard_total > 1 {
        return Ok(String::new());
    }
    let shards = ask!(v, instances.get_instance, GetInstanceRequest { id: failure.id.clone() }).await?.shards;
    let tail = shards.first().and_then(|shard| shard.attempts.last()).map_or(&[][..], |attempt| &attempt.output_tail);
    Ok(String::from_utf8_lossy(tail).trim_end().lines().last().unwrap_or_default().chars().take(LINE_CHARS).collect())
}

fn queues(v: &Visit, queues: &[api::Queue]) -> Markup {
    let rows = html! {
        @for queue in queues {
            @let (head, waiting) = (queue.head.clone().unwrap_or_default(), queue.waiting);
            tr {
                td { a .name href=(v.link("/executors")) { (queue.group) } }
                td { (badge(if queue.unserved { ("bad", v.t("No executor", "没有执行器")) } else { ("warn", v.t("Late", "延迟")) })) }
                td { (say!(v, "{waiting} waiting", "{waiting} 个等待中")) }
                td .prose { a href=(v.instance_link(&head.id)) { (head.job) ": " (v.sentence(&head.reason)) } }
                td { (relative(v, head.scheduled_time)) }
            }
        }
    };
    html! {
        h2 { (v.t("Groups whose work is held up", "工作受阻的分组")) }
        div .cards { (table(&[v.t("Group", "分组"), v.t("Trouble", "问题"), v.t("Instances", "实例"), v.t("Why", "原因"), v.t("Due", "到期")], rows)) }
    }
}

fn charts(v: &Visit, overview: &api::Overview) -> Markup {
    let is_day = v.query.has("day");
    let periods = if is_day { &overview.hours } else { &overview.minutes };
    let clock = |period: &api::Period| in_zone(time::from_timestamp(period.start_time), &v.zone, "%H:%M");
    let chart = |title, tone: Tone, is_duration: bool, value: fn(&api::Period) -> u64| {
        let show = |value: u64| if is_duration { time::format_roughly(value as i64) } else { value.to_string() };
        let (total, peak) = (periods.iter().map(value).sum(), periods.iter().map(value).max().unwrap_or(0));
        let bar =
            |it| Bar { value: value(it) as f64, tone, tip: format!("{}: {}", clock(it), show(value(it))), link: None };
        let chart = Chart {
            title,
            headline: show(if is_duration { peak } else { total }),
            peak: show(peak),
            bars: periods.iter().map(bar).collect(),
            places: periods.len(),
            ends: [periods.first(), periods.last()].map(|period| period.map(clock).unwrap_or_default()),
        };
        chart.draw()
    };
    html! {
        div .heading {
            h2 { (if is_day { v.t("The last 24 hours", "最近 24 小时") } else { v.t("The last hour", "最近一小时") }) }
            a href=(v.query.link_with("day", if is_day { "" } else { "1" })) {
                (if is_day { v.t("Show the last hour", "查看最近一小时") } else { v.t("Show 24 hours", "查看 24 小时") })
            }
        }
        div .charts {
            (chart(v.t("Runs", "运行"), "busy", false, |it| it.ended))
            (chart(v.t("Failures", "失败"), "bad", false, |it| it.failed))
            (chart(v.t("Missed", "错过"), "warn", false, |it| it.missed))
            (chart(v.t("Worst lateness", "最大延迟"), "busy", true, |it| time::from_duration(it.worst_lateness) as u64))
        }
    }
}
