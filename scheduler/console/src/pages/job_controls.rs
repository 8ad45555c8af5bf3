//! What an operator can do from a job's page.

use maud::{Markup, html};
use quoron_common::credentials::unique_id;
use quoron_proto::api::{self, token::Role};

use crate::{
    visit::Visit,
    widgets::{action, button, risky_button},
};

pub fn buttons(v: &Visit, job: &api::Job, status: &api::JobStatus) -> Markup {
    let name = &job.name;
    html! {
        div .actions {
            @if status.delete_time.is_some() {
                (button(v, "restore", name, v.t("Restore", "还原")))
            } @else if v.may(Role::Operator) {
                button .primary popovertarget="run" { (v.t("Run now", "立即运行")) }
                @if job.paused() { (button(v, "resume", name, v.t("Resume", "恢复"))) } @else { (button(v, "pause", name, v.t("Pause", "暂停"))) }
                @if quoron_core::orders::has_past_times(job) { button popovertarget="backfill" { (v.t("Backfill", "回填")) } }
                a .button href={ (v.link("/edit?job=")) (name) } { (v.t("Edit", "编辑")) }
                a .button href={ (v.link("/edit?clone=")) (name) } { (v.t("Clone", "克隆")) }
                (risky_button(v, "delete", name, v.t("Delete", "删除")))
            }
        }
    }
}

/// Apart from the buttons, so that a live update does not wipe what is being typed.
pub fn forms(v: &Visit, job: &api::Job) -> Markup {
    let checkbox = |name: &str, label: &str| html! { label .check { input type="checkbox" name=(name); (label) } };
    let own_params: String = job.params.iter().map(|(name, value)| format!("{name}={value}\n")).collect();
    let run = html! {
        h2 { (v.t("Run now", "立即运行")) }
        input type="hidden" name="request_id" value=(unique_id());
        label {
            (v.t("Parameters to override, as NAME=VALUE on a line each", "要覆盖的参数，每行一个 NAME=VALUE"))
            textarea name="params" rows="4" placeholder=(own_params) autofocus {}
        }
        label { (v.t("Key, for the overlap rule", "键（用于 overlap 规则）")) input name="key"; }
        @if let Some(range) = job.range { label { (v.t("Range", "范围")) input name="range" placeholder={ (range.start) ".." (range.end) }; } }
        (checkbox("force", v.t("Also while it is paused", "暂停时也运行")))
        button .primary { (v.t("Run", "运行")) }
    };
    let zone = if job.timezone.is_empty() { "UTC" } else { &job.timezone };
    let backfill = html! {
        h2 { (v.t("Backfill", "回填")) }
        input type="hidden" name="zone" value=(zone);
        label { (say!(v, "From ({zone})", "从（{zone}）")) input type="datetime-local" name="from" step="1" required autofocus; }
        label { (say!(v, "To ({zone})", "到（{zone}）")) input type="datetime-local" name="to" step="1" required; }
        label { (v.t("At once", "并行数")) input type="number" name="parallel" value="1" min="1"; }
        (checkbox("rerun", v.t("Also the times that have succeeded", "已成功的时间也重跑")))
        (checkbox("downstream", v.t("Also the jobs that run after it", "同时触发下游任务")))
        button .primary { (v.t("Start", "开始")) }
    };
    html! {
        @for (verb, form) in [("run", run), ("backfill", backfill)] { div #(verb) .panel popover { (action(v, verb, &job.name, form)) } }
    }
}
