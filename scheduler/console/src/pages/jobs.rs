//! The list of jobs.

use axum::response::Response;
use maud::{Markup, html};
use quoron_proto::api::{self, job_status::Condition, token::Role};

use crate::{
    layout::page,
    visit::{Visit, ask},
    widgets::{PAGE, Tone, badge, empty, options, pager, relative, strip, table},
};

pub fn describe_condition(v: &Visit, condition: Condition) -> (Tone, &'static str) {
    match condition {
        Condition::Unspecified => ("idle", v.t("All jobs", "全部任务")),
        Condition::Failing => ("bad", v.t("Failing", "失败")),
        Condition::Late => ("warn", v.t("Late", "延迟")),
        Condition::Missed => ("warn", v.t("Missed", "错过")),
        Condition::Paused => ("idle", v.t("Paused", "已暂停")),
        Condition::Deleted => ("idle", v.t("Deleted", "已删除")),
    }
}

pub fn conditions(v: &Visit, status: &api::JobStatus) -> Markup {
    html! { @for condition in status.conditions() { " " (badge(describe_condition(v, condition))) } }
}

pub fn link_to(v: &Visit, condition: Condition) -> String {
    v.link(&format!("/jobs?condition={}", condition.as_str_name()))
}

pub fn none_yet(v: &Visit) -> Markup {
    let next = html! {
        @if v.may(Role::Operator) { a .button.primary href=(v.link("/edit")) { (v.t("Create a job", "创建任务")) } " " }
        (v.t("Job files are applied with", "任务文件可用此命令提交：")) " " code { "quoron apply -f jobs.yaml" }
    };
    empty(v.t("There are no jobs here yet.", "这里还没有任务。"), next)
}

pub async fn list(v: Visit) -> Response {
    let title = v.t("Jobs", "任务");
    page(&v, title, async {
        let (search, parent, page_token) = (v.query.text("search"), v.query.text("parent"), v.query.text("page"));
        let condition = Condition::from_str_name(&v.query["condition"]).unwrap_or_default();
        let is_filtered = !search.is_empty() || !parent.is_empty() || condition != Condition::Unspecified;
        let found = ask!(v, jobs.list_jobs, ListJobsRequest { search, parent, page_token, condition: condition.into(), page_size: PAGE }).await?;
        let choices = (0..).map_while(|it| Condition::try_from(it).ok()).map(|it| (it.as_str_name(), describe_condition(&v, it).1));
        let headings = [v.t("Job", "任务"), v.t("Recent runs", "最近运行"), v.t("Schedule", "调度"), v.t("Next run", "下次运行"), v.t("Note", "说明")];
        let hint = v.t("Name, description, command, handler or group", "名称、描述、命令、处理器或分组");
        Ok(html! {
            div .heading {
                h1 { (title) }
                @if v.may(Role::Operator) { a .button.primary href=(v.link("/edit")) { (v.t("New job", "新建任务")) } }
            }
            form .filters role="search" {
                input type="search" name="search" value=(v.query["search"]) placeholder=(hint) aria-label=(hint);
                select name="condition" aria-label=(v.t("Condition", "状况")) { (options(choices, condition.as_str_name())) }
                button { (v.t("Search", "搜索")) }
            }
            div #list .cards data-live {
                @if !found.jobs.is_empty() {
                    (table(&headings, html! { @for job in &found.jobs { (row(&v, job)) } }))
                } @else if is_filtered {
                    (empty(v.t("No job matches.", "没有匹配的任务。"), html! { a href=(v.link("/jobs")) { (v.t("Show all jobs", "显示全部任务")) } }))
                } @else {
                    (none_yet(&v))
                }
                (pager(&v, "page", &found.next_page_token))
            }
        })
    })
    .await
}

fn row(v: &Visit, job: &api::Job) -> Markup {
    let status = job.status.clone().unwrap_or_default();
    let missed = status.missed_span.as_ref().map_or("", |span| &span.reason);
    let note = [&*status.notice, &status.last_reason, missed].into_iter().find(|note| !note.is_empty());
    html! {
        tr {
            td {
                a .name href=(v.job_link(&job.name)) { (job.name) }
                (conditions(v, &status))
                div .muted.brief { (job.description) }
            }
            td { (strip(v, &status)) }
            td .prose title=(job.cron) { (v.schedule(job)) }
            td { (relative(v, status.next_fire_times.first().copied())) }
            td .prose.muted { (v.sentence(note.unwrap_or_default())) }
        }
    }
}
