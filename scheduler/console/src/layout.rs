//! What surrounds every page, and the page for a refusal.

use std::time::Duration;

use axum::response::{IntoResponse, Response};
use maud::{DOCTYPE, Markup, html};
use quoron_proto::api::token::Role;
use tonic::{Code, Status};

use crate::{
    actions,
    http::status_of,
    locale::{self, Locale},
    pages::nodes,
    visit::Visit,
    widgets::{csrf, options},
};

/// Longer than an election takes. After that, it is more use to see the nodes.
const PATIENCE: Duration = Duration::from_secs(3);

pub fn document(v: &Locale, title: &str, body: Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang=(v.t("en", "zh-CN")) data-theme=(v.theme) {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · Quoron" }
                link rel="icon" href="/icon.svg";
                link rel="stylesheet" href="/console.css";
                script type="module" src="/console.js" {}
            }
            body { (body) }
        }
    }
}

/// The script keeps each part of `content` that has `data-live` up to date.
pub async fn page(v: &Visit, title: &str, content: impl Future<Output = Result<Markup, Status>>) -> Response {
    let silent = |_| Err(Status::unavailable("the cluster does not answer; it may have no leader"));
    match tokio::time::timeout(PATIENCE, content).await.unwrap_or_else(silent) {
        Ok(content) => frame(v, title, content).into_response(),
        Err(status) => refusal(v, status).await,
    }
}

pub async fn refusal(v: &Visit, status: Status) -> Response {
    let is_down = status.code() == Code::Unavailable;
    let title = match status.code() {
        Code::Unavailable => v.t("The cluster is not available", "集群不可用"),
        Code::NotFound => v.t("Not found", "未找到"),
        _ => v.t("That was refused", "操作被拒绝"),
    };
    let cluster = if is_down { nodes::status(v).await.ok() } else { None };
    let content = html! {
        div #refused data-live[is_down] {
            h1 { (title) }
            p #refusal .banner.bad role="alert" { (v.sentence(status.message())) }
            @if let Some(cluster) = cluster { (nodes::health(v, &cluster)) }
        }
    };
    (status_of(status.code()).0, frame(v, title, content)).into_response()
}

pub fn frame(v: &Visit, title: &str, content: Markup) -> Markup {
    let tabs = [
        ("", v.t("Overview", "概览")),
        ("/jobs", v.t("Jobs", "任务")),
        ("/instances", v.t("Instances", "实例")),
        ("/executors", v.t("Executors", "执行器")),
        ("/nodes", v.t("Nodes", "节点")),
        ("/tokens", v.t("Tokens", "令牌")),
    ];
    let current =
        v.address.split('?').next().and_then(|path| path.split('/').nth(3)).unwrap_or_default().replace("edit", "jobs");
    let body = html! {
        a .skip href="#main" { (v.t("Skip to the content", "跳到正文")) }
        header {
            a .brand href=(v.link("")) { img src="/icon.svg" alt="" width="22" height="22"; "Quoron" }
            a .namespace href=(v.link("/namespaces")) title=(v.t("Change the namespace", "切换命名空间")) { (v.namespace) " ▾" }
            nav {
                @for (path, label) in tabs.into_iter().filter(|(path, _)| *path != "/tokens" || v.may(Role::Admin)) {
                    a href=(v.link(path)) aria-current=[(path.trim_start_matches('/') == current).then_some("page")] { (label) }
                }
            }
            (account(v))
        }
        p #stale .banner.warn role="status" hidden
            data-offline=(v.t("This node does not answer. Trying again…", "此节点没有响应，正在重试…")) {}
        main #main {
            @if let Some(done) = actions::confirmation(v) { p .banner.good role="status" { (done) } }
            (content)
        }
    };
    document(v, title, body)
}

fn account(v: &Visit) -> Markup {
    let themes =
        [("", v.t("As the system", "跟随系统")), ("light", v.t("Light", "浅色")), ("dark", v.t("Dark", "深色"))];
    html! {
        details .account {
            summary { (v.token.name) }
            div .panel {
                form method="post" action="/preferences" data-action {
                    (csrf(v))
                    input type="hidden" name="next" value=(v.address);
                    label { (v.t("Language", "语言")) select name=(locale::LANGUAGE) { (options([("en", "English"), ("zh", "简体中文")], v.t("en", "zh"))) } }
                    label { (v.t("Theme", "主题")) select name=(locale::THEME) { (options(themes, &v.theme)) } }
                    label { (v.t("Time zone", "时区")) input name=(locale::ZONE) value=(v.zone.iana_name().unwrap_or("UTC")); }
                    button .primary { (v.t("Apply", "应用")) }
                }
                form method="post" action="/sign-out" { (csrf(v)) button { (v.t("Sign out", "退出登录")) } }
            }
        }
    }
}
