//! The list of namespaces.

use axum::response::{Redirect, Response};
use maud::html;
use quoron_proto::api;
use tonic::Status;

use super::jobs;
use crate::{
    layout::page,
    visit::Visit,
    widgets::{PAGE, badge, pager, table},
};

pub async fn home(v: Visit) -> Redirect {
    Redirect::to(&v.link(""))
}

pub async fn fetch(v: &Visit, page_token: &str, page_size: u32) -> Result<api::ListNamespacesResponse, Status> {
    let request = api::ListNamespacesRequest { page_size, page_token: page_token.to_owned() };
    Ok(v.services.namespaces().list_namespaces(request).await?.into_inner())
}

pub fn is_troubled(namespace: &api::NamespaceSummary) -> bool {
    namespace.failing_jobs + namespace.late_jobs + namespace.missed_jobs > 0
}

pub async fn list(v: Visit) -> Response {
    let title = v.t("Namespaces", "命名空间");
    page(&v, title, async {
        let found = fetch(&v, &v.query["page"], PAGE).await?;
        let rows = html! {
            @for it in &found.namespaces {
                tr {
                    td { a .name href={ "/ns/" (it.name) } { (it.name) } @if it.paused { " " (badge(("idle", v.t("Paused", "已暂停")))) } }
                    td { (it.jobs) }
                    @for (tone, count) in [("bad", it.failing_jobs), ("warn", it.late_jobs), ("warn", it.missed_jobs)] {
                        td { @if count > 0 { (badge((tone, &count.to_string()))) } @else { "0" } }
                    }
                }
            }
        };
        let headings = [v.t("Namespace", "命名空间"), v.t("Jobs", "任务"), v.t("Failing", "失败"), v.t("Late", "延迟"), v.t("Missed", "错过")];
        Ok(html! {
            h1 { (title) }
            div #list data-live {
                @if found.namespaces.is_empty() { (jobs::none_yet(&v)) } @else { (table(&headings, rows)) }
                (pager(&v, "page", &found.next_page_token))
            }
            p .muted { (v.t("A namespace exists once a job names it.", "只要有任务使用某个命名空间，它就会出现在这里。")) }
        })
    })
    .await
}
