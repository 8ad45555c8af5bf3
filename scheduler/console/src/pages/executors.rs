//! The list of executors.

use axum::response::Response;
use maud::{Markup, html};
use quoron_proto::api::{self, executor::State};

use crate::{
    layout::page,
    visit::{Visit, ask},
    widgets::{PAGE, badge, button, empty, pager, table},
};

const HANDLERS_SHOWN: usize = 5;

pub async fn list(v: Visit) -> Response {
    let title = v.t("Executors", "执行器");
    page(&v, title, async {
        let found = ask!(v, executors.list_executors, ListExecutorsRequest { page_token: v.query.text("page"), page_size: PAGE }).await?;
        let headings = [v.t("Executor", "执行器"), v.t("Group", "分组"), v.t("Health", "健康状况"), v.t("Load", "负载"), v.t("Runs", "可运行"), ""];
        let demand = html! { @for it in &found.groups { tr { td { (it.group) } td { (it.ready_executors) } td { (it.desired_executors) } } } };
        let start = html! {
            (v.t("Start one with", "用此命令启动一个：")) " "
            code { "quoron-executor --server HOST:PORT --namespace " (v.namespace) " --data-dir DIR --allow-commands" }
        };
        Ok(html! {
            h1 { (title) }
            div #list data-live {
                @if found.executors.is_empty() {
                    (empty(v.t("No executor is connected, so nothing can run.", "没有已连接的执行器，任务无法运行。"), start))
                } @else {
                    div .cards { (table(&headings, html! { @for executor in &found.executors { (row(&v, executor)) } })) }
                }
                (pager(&v, "page", &found.next_page_token))
                @if !found.groups.is_empty() {
                    h2 { (v.t("What finish_within needs", "finish_within 所需的执行器")) }
                    (table(&[v.t("Group", "分组"), v.t("Ready", "就绪"), v.t("Desired", "期望")], demand))
                }
            }
        })
    })
    .await
}

fn row(v: &Visit, it: &api::Executor) -> Markup {
    let state = match it.state() {
        State::Unspecified | State::Ready => ("good", v.t("Ready", "就绪")),
        State::Draining => ("idle", v.t("Draining", "排空中")),
        State::Unreachable => ("bad", v.t("Unreachable", "无法连接")),
        State::Unhealthy => ("bad", v.t("Unhealthy", "不健康")),
        State::SetAside => ("warn", v.t("Set aside", "已隔离")),
    };
    let kinds = [
        (it.runs_commands, v.t("commands", "命令")),
        (!it.http_hosts.is_empty(), "HTTP"),
        (it.forwards, v.t("any handler", "任意处理器")),
    ];
    let mut runs: Vec<&str> = kinds.into_iter().filter_map(|(does, kind)| does.then_some(kind)).collect();
    runs.extend(
        it.handlers
            .iter()
            .take(HANDLERS_SHOWN)
            .map(String::as_str)
            .chain((it.handlers.len() > HANDLERS_SHOWN).then_some("…")),
    );
    html! {
        tr {
            td { span .name { (it.id) } div .muted.brief { @for (name, value) in &it.labels { (name) "=" (value) " " } } }
            td { (it.group) }
            td .prose { (badge(state)) " " span .muted { (v.sentence(&it.reason)) } }
            td { progress value=(it.running) max=(it.slots) {} " " (it.running) " / " (it.slots) }
            td .prose { (runs.join(", ")) }
            td {
                @if it.state() == State::Draining { (button(v, "undrain", &it.id, v.t("Give it work", "恢复接收"))) }
                @else { (button(v, "drain", &it.id, v.t("Drain", "排空"))) }
            }
        }
    }
}
