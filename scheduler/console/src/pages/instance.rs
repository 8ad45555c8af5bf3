//! One instance: why it stands as it does, its shards, and the attempts and output of one of them.

use std::collections::BTreeMap;

use axum::response::Response;
use maud::{Markup, html};
use quoron_common::time;
use quoron_proto::api::{
    self,
    attempt::Outcome,
    instance::{Kind, State},
};
use tonic::Status;

use crate::{
    layout::page,
    visit::{Visit, ask},
    widgets::{badge, button, describe_state, duration, facts, relative, risky_button, table, when},
};

const SHARDS_DRAWN: u32 = 500;
/// Of a longer output, the page has the end.
const OUTPUT_SHOWN: u64 = 256 << 10;

pub async fn show(v: Visit) -> Response {
    page(&v, &v.name, content(&v)).await
}

async fn content(v: &Visit) -> Result<Markup, Status> {
    let fetch = |first_shard| ask!(v, instances.get_instance, GetInstanceRequest { id: v.name.clone(), first_shard });
    let mut it = fetch(u32::MAX).await?;
    // The choice must not move while the instance is live, because its output is being followed.
    let to_blame = it.end_time.and(it.progress).map_or(0, |progress| progress.first_unsuccessful);
    let index = v.query["shard"].parse().unwrap_or(to_blame);
    let first_shard = index / SHARDS_DRAWN * SHARDS_DRAWN;
    it = fetch(first_shard).await?;
    while it.next_shard != 0 && it.next_shard - first_shard < SHARDS_DRAWN {
        let more = fetch(it.next_shard).await?;
        it.shards.extend(more.shards);
        it.next_shard = more.next_shard;
    }
    let shard = it
        .shards
        .iter()
        .find(|shard| shard.index == index)
        .cloned()
        .unwrap_or(api::Shard { index, ..Default::default() });
    let state = describe_state(v, it.state());
    Ok(html! {
        div #standing data-live data-shard=(index) {
            div .heading {
                h1 { (it.id) " " (badge(state)) }
                div .actions {
                    @if it.end_time.is_none() {
                        (risky_button(v, "cancel", &it.id, v.t("Cancel", "取消")))
                    } @else if it.state() != State::Succeeded {
                        (button(v, "retry", &it.id, v.t("Retry", "重试")))
                    }
                }
            }
            p #reason .banner.(state.0) { (v.sentence(&it.reason)) }
            (standing(v, &it))
            @if it.shard_total > 1 { (grid(v, &it, first_shard, index)) }
            @if !shard.attempts.is_empty() { (attempts(v, &it, &shard)) }
        }
        (output(v, &it, &shard))
    })
}

fn standing(v: &Visit, it: &api::Instance) -> Markup {
    let pairs =
        |map: &BTreeMap<String, String>| html! { @for (name, value) in map { div { code { (name) "=" (value) } } } };
    let kind = match it.kind() {
        Kind::Unspecified | Kind::Scheduled => v.t("Its schedule", "调度计划"),
        Kind::Manual => v.t("A trigger", "手动触发"),
        Kind::Dependent => v.t("The jobs before it", "上游任务"),
        Kind::Replay => v.t("A replay", "补跑"),
        Kind::Backfill => v.t("A backfill", "回填"),
        Kind::Retry => v.t("A retry of", "重试自"),
    };
    let (progress, version) = (it.progress.unwrap_or_default(), it.job_version);
    let is_under_way = it.state() == State::Running && progress.fraction > 0.0;
    facts([
        (
            v.t("Job", "任务"),
            html! { a href=(v.job_link(&it.job)) { (it.job) } span .muted { (say!(v, ", version {version}", "，版本 {version}")) } },
        ),
        (
            v.t("Made by", "来源"),
            html! { (kind) @if !it.retry_of.is_empty() { " " a href=(v.instance_link(&it.retry_of)) { (it.retry_of) } } },
        ),
        (v.t("Due", "到期"), when(v, it.scheduled_time)),
        (v.t("Started", "开始"), when(v, it.start_time)),
        (v.t("Ended", "结束"), when(v, it.end_time)),
        (
            v.t("Took", "耗时"),
            html! { (duration(v, it.start_time, it.end_time).map(time::format_roughly).unwrap_or_default()) },
        ),
        (
            v.t("Progress", "进度"),
            html! { @if is_under_way { progress value=(progress.fraction) {} (format!(" {:.0}%", progress.fraction * 100.0)) } },
        ),
        (
            v.t("Estimated finish", "预计完成"),
            html! { @if let at @ Some(_) = progress.estimated_end_time { (when(v, at)) " · " (relative(v, at)) } },
        ),
        (v.t("Key", "键"), html! { (it.key) }),
        (v.t("Range", "范围"), range(it.range)),
        (v.t("Parameters", "参数"), pairs(&it.params)),
        (v.t("Outputs", "输出值"), pairs(&it.outputs)),
    ])
}

fn range(range: Option<api::Range>) -> Markup {
    html! { @if let Some(range) = range { (range.start) ".." (range.end) } }
}

fn grid(v: &Visit, it: &api::Instance, first: u32, chosen: u32) -> Markup {
    let api::Progress { waiting, running, succeeded, unsuccessful, .. } = it.progress.unwrap_or_default();
    let started: BTreeMap<_, _> = it.shards.iter().map(|shard| (shard.index, shard)).collect();
    let end = it.shard_total.min(first.saturating_add(SHARDS_DRAWN));
    html! {
        div .heading {
            h2 { (v.t("Shards", "分片")) }
            span .muted {
                (say!(v, "{succeeded} succeeded, {unsuccessful} did not, {running} running, {waiting} waiting", "成功 {succeeded}，未成功 {unsuccessful}，运行中 {running}，等待中 {waiting}"))
            }
        }
        a .skip href="#output" { (v.t("Skip the shards", "跳过分片")) }
        div .shards {
            @for index in first..end {
                @let shard = started.get(&index);
                @let (tone, state) = shard.map_or(("idle", v.t("Not started", "未开始")), |shard| describe_state(v, shard.state()));
                a .(tone) href={ "?shard=" (index) } title=(state) aria-label={ (index) ": " (state) } aria-current=[(index == chosen).then_some("true")] {
                    (index)
                    @if let Some(shard) = shard.filter(|it| it.total > 0 && it.state() == State::Running) { progress value=(shard.done) max=(shard.total) {} }
                }
            }
        }
        p .actions {
            @if first > 0 { a .button href={ "?shard=" (first - SHARDS_DRAWN) } { (v.t("Earlier shards", "前面的分片")) } }
            @if end < it.shard_total { a .button href={ "?shard=" (end) } { (v.t("Later shards", "后面的分片")) } }
        }
    }
}

fn attempts(v: &Visit, it: &api::Instance, shard: &api::Shard) -> Markup {
    let outcome = |attempt: &api::Attempt| match attempt.outcome() {
        Outcome::Unspecified => describe_state(v, State::Running),
        Outcome::Succeeded => describe_state(v, State::Succeeded),
        Outcome::Failed => describe_state(v, State::Failed),
        Outcome::TimedOut => describe_state(v, State::TimedOut),
        Outcome::Stopped => ("idle", v.t("Stopped", "已停止")),
        Outcome::Lost => ("bad", v.t("Lost", "失联")),
    };
    let index = shard.index;
    let rows = html! {
        @for attempt in &shard.attempts {
            tr {
                td { a href={ "?shard=" (index) "&attempt=" (attempt.number) } { "#" (attempt.number) } }
                td { (badge(outcome(attempt))) }
                td { (attempt.executor) }
                td { (when(v, attempt.start_time)) }
                td { (duration(v, attempt.start_time, attempt.end_time).map(time::format_roughly).unwrap_or_default()) }
                td .prose { (v.sentence(&attempt.message)) }
            }
        }
    };
    let headings = [
        v.t("Attempt", "尝试"),
        v.t("Outcome", "结果"),
        v.t("Executor", "执行器"),
        v.t("Started", "开始"),
        v.t("Took", "耗时"),
        v.t("Message", "消息"),
    ];
    html! {
        h2 { (if it.shard_total > 1 { say!(v, "Attempts of shard {index}", "分片 {index} 的尝试") } else { say!(v, "Attempts", "尝试") }) }
        (facts([
            (v.t("Range", "范围"), range(shard.range.filter(|_| it.shard_total > 1))),
            (v.t("Done", "已完成"), html! { @if shard.total > 0 { (shard.done) " / " (shard.total) } }),
            (v.t("Checkpoint", "检查点"), html! { (shard.checkpoint) }),
        ]))
        div .cards { (table(&headings, rows)) }
    }
}

fn output(v: &Visit, it: &api::Instance, shard: &api::Shard) -> Markup {
    let asked = shard.attempts.iter().find(|attempt| attempt.number == v.query.number::<u32>("attempt"));
    let attempt = asked.or(shard.attempts.last()).cloned().unwrap_or_default();
    let (page, query) = (v.instance_link(&it.id), format!("?shard={}&attempt={}", shard.index, attempt.number));
    html! {
        div .heading { h2 { (v.t("Output", "输出")) } a href={ (page) "/output" (query) } { (v.t("As plain text", "纯文本")) } }
        pre #output tabindex="0" data-empty=(v.t("Nothing has been printed.", "没有任何输出。")) data-attempt=(v.t("attempt", "尝试"))
            data-events={ (page) "/events" (query) "&offset=" (attempt.output_bytes.saturating_sub(OUTPUT_SHOWN)) } {
            (String::from_utf8_lossy(&attempt.output_tail))
        }
    }
}
