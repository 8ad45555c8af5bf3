//! Tokens, for admins.

use axum::response::{IntoResponse, Response};
use maud::{Markup, html};
use quoron_common::{credentials::unique_id, time};
use quoron_proto::api::{self, token::Role};
use tonic::Status;

use crate::{
    actions::read,
    http::{Fields, status_of},
    layout::{frame, page},
    visit::{Change, Visit},
    widgets::{PAGE, csrf, empty, options, pager, risky_button, table, when},
};

fn role_name(v: &Visit, role: Role) -> &'static str {
    match role {
        Role::Unspecified | Role::Viewer => v.t("viewer", "只读"),
        Role::Operator => v.t("operator", "操作员"),
        Role::Admin => v.t("admin", "管理员"),
        Role::Executor => v.t("executor", "执行器"),
    }
}

pub async fn list(v: Visit) -> Response {
    let title = v.t("Tokens", "令牌");
    page(&v, title, async {
        let request = api::ListTokensRequest { page_size: PAGE, page_token: v.query.text("page") };
        let found = v.services.auth().list_tokens(request).await?.into_inner();
        let rows = html! {
            @for token in &found.tokens {
                tr {
                    td { span .name { (token.name) } }
                    td { (role_name(&v, token.role())) @if !token.groups.is_empty() { " (" (token.groups.join(", ")) ")" } }
                    td .prose { (token.namespaces.join(", ")) }
                    td { @if token.expire_time.is_some() { (when(&v, token.expire_time)) } @else { (v.t("never", "永不")) } }
                    td { (token.creator) }
                    td { (risky_button(&v, "revoke", &token.name, v.t("Revoke", "吊销"))) }
                }
            }
        };
        let headings = [v.t("Token", "令牌"), v.t("Role", "角色"), v.t("Namespaces", "命名空间"), v.t("Expires", "过期时间"), v.t("Made by", "创建者"), ""];
        let mut fields = Fields::default();
        fields.set("namespaces", &v.namespace);
        Ok(html! {
            h1 { (title) }
            div #list data-live {
                @if found.tokens.is_empty() {
                    (empty(v.t("No token has been made yet.", "还没有创建过令牌。"), html! { (v.t("Make one below for each person and program.", "在下方为每个人和程序各创建一个。")) }))
                } @else {
                    (table(&headings, rows))
                }
                (pager(&v, "page", &found.next_page_token))
            }
            (form(&v, &fields))
        })
    })
    .await
}

fn form(v: &Visit, fields: &Fields) -> Markup {
    let roles = [Role::Viewer, Role::Operator, Role::Admin, Role::Executor]
        .map(|role| (role.as_str_name(), role_name(v, role)));
    let input = |name: &str, label: &str, hint: &str| html! { label { (label) input name=(name) value=(fields[name]) placeholder=(hint); } };
    html! {
        h2 { (v.t("New token", "新建令牌")) }
        form .filters method="post" action=(v.link("/tokens")) {
            (csrf(v))
            input type="hidden" name="request_id" value=(unique_id());
            (input("name", v.t("Name", "名称"), "deploy"))
            label { (v.t("Role", "角色")) select name="role" { (options(roles, &fields["role"])) } }
            (input("namespaces", v.t("Namespaces, or *", "命名空间，或 *"), "billing, reports"))
            (input("groups", v.t("An executor's groups", "执行器的分组"), "default"))
            (input("ttl", v.t("Lasts", "有效期"), "90d"))
            button .primary { (v.t("Create", "创建")) }
        }
    }
}

pub async fn create(Change(v, fields): Change) -> Response {
    let created = async {
        let list = |name| fields[name].split([',', ' ']).filter(|it| !it.is_empty()).map(str::to_owned).collect();
        let role = Role::from_str_name(&fields["role"]).unwrap_or_default().into();
        let token = api::Token {
            name: fields.text("name"),
            role,
            namespaces: list("namespaces"),
            groups: list("groups"),
            ..Default::default()
        };
        let ttl = read(&fields, "ttl", time::parse_duration)?.map(|ttl| time::to_duration(ttl).unwrap_or_default());
        let request = api::CreateTokenRequest { token: Some(token), request_id: fields.text("request_id"), ttl };
        Ok::<_, Status>(v.services.auth().create_token(request).await?.into_inner())
    };
    let title = v.t("Tokens", "令牌");
    match created.await {
        Err(status) => {
            let content = html! { h1 { (title) } p .banner.bad role="alert" { (v.sentence(status.message())) } (form(&v, &fields)) };
            (status_of(status.code()).0, frame(&v, title, content)).into_response()
        }
        Ok(created) => {
            let content = html! {
                h1 { (fields["name"]) }
                p .banner.good { (v.t("Copy the secret now. It is shown only this once.", "请立即复制密钥，它只显示这一次。")) }
                pre #secret { (created.secret) }
                p { a .button href=(v.link("/tokens")) { (v.t("Done", "完成")) } }
            };
            frame(&v, title, content).into_response()
        }
    }
}
