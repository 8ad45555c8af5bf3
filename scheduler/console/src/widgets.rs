//! Pieces that several pages use.

use maud::{Markup, html};
use prost_types::Timestamp;
use quoron_common::time;
use quoron_proto::api::{self, instance::State, token::Role};

use crate::{locale::Locale, visit::Visit};

/// The items in a page of a list.
pub const PAGE: u32 = 50;

/// A class of the style sheet: `good`, `bad`, `warn`, `busy` or `idle`.
pub type Tone = &'static str;

pub fn describe_state(v: &Locale, state: State) -> (Tone, &'static str) {
    match state {
        State::Unspecified | State::Waiting => ("warn", v.t("Waiting", "等待中")),
        State::Running => ("busy", v.t("Running", "运行中")),
        State::Succeeded => ("good", v.t("Succeeded", "成功")),
        State::Failed => ("bad", v.t("Failed", "失败")),
        State::TimedOut => ("bad", v.t("Timed out", "超时")),
        State::Expired => ("bad", v.t("Expired", "已过期")),
        State::Cancelled => ("idle", v.t("Cancelled", "已取消")),
        State::Skipped => ("idle", v.t("Skipped", "已跳过")),
    }
}

pub fn badge((tone, label): (Tone, &str)) -> Markup {
    html! { span .badge.(tone) { (label) } }
}

/// Oldest first. Failures are taller too, for those who do not see the colours.
pub fn strip(v: &Locale, status: &api::JobStatus) -> Markup {
    let states: Vec<_> = status.recent_states().map(|state| describe_state(v, state)).collect();
    let in_words = states.iter().map(|(_, label)| *label).collect::<Vec<_>>().join(", ");
    html! {
        @if states.is_empty() {
            span .muted { (if status.live_instances > 0 { v.t("none has ended", "尚无结果") } else { v.t("no runs yet", "尚未运行") }) }
        } @else {
            span .strip role="img" aria-label=(in_words) { @for (tone, label) in states.iter().rev() { i .(tone) title=(label) {} } }
        }
    }
}

pub fn when(v: &Locale, at: Option<Timestamp>) -> Markup {
    html! { @if at.is_some() { time { (v.absolute(time::from_timestamp(at))) } } }
}

pub fn relative(v: &Locale, at: Option<Timestamp>) -> Markup {
    let millis = time::from_timestamp(at);
    html! { @if at.is_some() { time title=(v.absolute(millis)) { (v.relative(millis)) } } }
}

/// So far, if it has not ended.
pub fn duration(v: &Locale, start: Option<Timestamp>, end: Option<Timestamp>) -> Option<time::Millis> {
    start.map(|_| (end.map_or(v.now, |_| time::from_timestamp(end)) - time::from_timestamp(start)).max(0))
}

pub fn table(headings: &[&str], rows: Markup) -> Markup {
    html! { div .scroll { table { thead { tr { @for heading in headings { th scope="col" { (heading) } } } } tbody { (rows) } } } }
}

/// Those with no value are left out.
pub fn facts<'a>(facts: impl IntoIterator<Item = (&'a str, Markup)>) -> Markup {
    html! { dl { @for (label, value) in facts.into_iter().filter(|(_, value)| !value.0.is_empty()) { dt { (label) } dd { (value) } } } }
}

/// Says what to do next.
pub fn empty(what: &str, next: Markup) -> Markup {
    html! { div .empty { p { strong { (what) } } p { (next) } } }
}

/// `field` is the one in the query that holds the page's token.
pub fn pager(v: &Visit, field: &str, next: &str) -> Markup {
    html! {
        p .actions {
            @if v.query.has(field) { a .button href=(v.query.link_with(field, "")) { (v.t("First page", "第一页")) } }
            @if !next.is_empty() { a .button href=(v.query.link_with(field, next)) { (v.t("Next page", "下一页")) } }
        }
    }
}

pub fn options<'a>(choices: impl IntoIterator<Item = (&'a str, &'a str)>, chosen: &str) -> Markup {
    html! { @for (value, label) in choices { option value=(value) selected[value == chosen] { (label) } } }
}

pub fn csrf(v: &Visit) -> Markup {
    html! { input type="hidden" name="csrf" value=(v.csrf); }
}

/// A form for one of [`crate::actions`], on the thing that `name` names. A viewer gets none.
pub fn action(v: &Visit, verb: &str, name: &str, inside: Markup) -> Markup {
    html! {
        @if v.may(Role::Operator) {
            form method="post" action=(v.link(&format!("/actions/{verb}"))) data-action {
                (csrf(v))
                input type="hidden" name="name" value=(name);
                (inside)
            }
        }
    }
}

pub fn button(v: &Visit, verb: &str, name: &str, label: &str) -> Markup {
    action(v, verb, name, html! { button { (label) } })
}

pub fn risky_button(v: &Visit, verb: &str, name: &str, label: &str) -> Markup {
    action(v, verb, name, html! { button .risky data-confirm={ (label) " " (name) "?" } { (label) } })
}
