//! Lists of instances.

use axum::response::Response;
use maud::{Markup, html};
use quoron_common::time;
use quoron_proto::api::{self, instance::State};

use crate::{
    actions::read,
    layout::page,
    visit::{Visit, ask},
    widgets::{PAGE, badge, describe_state, duration, empty, options, pager, table, when},
};

pub async fn list(v: Visit) -> Response {
    let title = v.t("Instances", "实例");
    page(&v, title, async {
        let states = State::from_str_name(&v.query["state"]).into_iter().map(i32::from).collect();
        let to_time = read(&v.query, "to", |text| time::parse_time(text, &v.zone))?.and_then(time::to_timestamp);
        let (job, page_token) = (v.query.text("job"), v.query.text("page"));
        let found = ask!(v, instances.list_instances, ListInstancesRequest { job, states, to_time, page_token, page_size: PAGE }).await?;
        let choices = (1..).map_while(|it| State::try_from(it).ok()).map(|it| (it.as_str_name(), describe_state(&v, it).1));
        let zone = v.zone.iana_name().unwrap_or("UTC");
        Ok(html! {
            h1 { (title) }
            form .filters role="search" {
                label { (v.t("Job", "任务")) input type="search" name="job" value=(v.query["job"]); }
                label { (v.t("State", "状态")) select name="state" { (options([("", v.t("Any", "全部"))].into_iter().chain(choices), &v.query["state"])) } }
                label { (say!(v, "Due until ({zone})", "到期不晚于（{zone}）")) input type="datetime-local" name="to" value=(v.query["to"]); }
                button { (v.t("Search", "搜索")) }
            }
            div #list data-live {
                @if found.instances.is_empty() {
                    (empty(v.t("No instance matches.", "没有匹配的实例。"), html! { a href=(v.link("/jobs")) { (v.t("Choose a job, and run it", "选择一个任务并运行")) } }))
                } @else {
                    (listing(&v, &found.instances))
                }
                (pager(&v, "page", &found.next_page_token))
            }
        })
    })
    .await
}

pub fn listing(v: &Visit, instances: &[api::Instance]) -> Markup {
    let rows = html! {
        @for it in instances {
            tr {
                td { a .name href=(v.instance_link(&it.id)) { (it.id) } }
                td { (badge(describe_state(v, it.state()))) }
                td { (when(v, it.scheduled_time)) }
                td { (duration(v, it.start_time, it.end_time).map(time::format_roughly).unwrap_or_default()) }
                td .prose.muted { @if it.state() != State::Succeeded { (v.sentence(&it.reason)) } }
            }
        }
    };
    html! { div .cards { (table(&[v.t("Instance", "实例"), v.t("State", "状态"), v.t("Due", "到期"), v.t("Took", "耗时"), v.t("Why", "原因")], rows)) } }
}
