//! Signing in and out. The session is one encrypted cookie, so no node keeps anything of it.

use axum::{
    extract::{Request, State},
    http::{HeaderMap, StatusCode, header::ORIGIN, uri::PathAndQuery},
    response::{IntoResponse, Redirect, Response},
};
use axum_extra::extract::{
    CookieJar, PrivateCookieJar,
    cookie::{Cookie, SameSite},
};
use maud::html;
use quoron_common::{
    credentials::{Secret, unique_id},
    services::Services,
    time::{self, HOUR, Millis},
};
use quoron_proto::api;
use tonic::Status;

use crate::{
    Console,
    http::{Fields, read_body, status_of},
    layout,
    locale::{self, Locale},
    visit::Change,
};

const COOKIE: &str = "quoron-session";
const LIFE: Millis = 12 * HOUR;
const SIGN_IN_BYTES: usize = 8 << 10;

pub struct Session {
    pub secret: Secret,
    pub csrf: String,
}

impl Session {
    pub fn of(console: &Console, headers: &HeaderMap) -> Option<Self> {
        let cookie = PrivateCookieJar::from_headers(headers, console.cookie_key.clone()).get(COOKIE)?;
        let [end, csrf, secret] = *cookie.value().split(' ').collect::<Vec<_>>() else { return None };
        (time::now() < end.parse().ok()?).then_some(Self { secret: secret.parse().ok()?, csrf: csrf.to_owned() })
    }
}

/// The origin says whether the browser uses TLS, also if a proxy ends it.
fn cookie(name: &'static str, value: String, headers: &HeaderMap) -> Cookie<'static> {
    let is_secure = headers.get(ORIGIN).is_some_and(|origin| origin.as_bytes().starts_with(b"https:"));
    Cookie::build((name, value)).path("/").http_only(true).same_site(SameSite::Lax).secure(is_secure).build()
}

/// Only ever to a page of the console.
fn go_to(next: &str) -> Redirect {
    Redirect::to(if next.starts_with("/ns/") && next.is_ascii() && next.parse::<PathAndQuery>().is_ok() {
        next
    } else {
        "/"
    })
}

pub async fn ask_for_token(request: Request) -> Response {
    let query = Fields::parse(request.uri().query().unwrap_or_default().as_bytes());
    form(&Locale::of(request.headers()), &query["next"], None)
}

pub async fn sign_in(State(console): State<Console>, request: Request) -> Response {
    let (head, body) = request.into_parts();
    let fields = Fields::parse(&read_body(body, SIGN_IN_BYTES).await.unwrap_or_default());
    let checked = async {
        let secret: Secret = fields["token"].parse().map_err(|_| Status::unauthenticated("the token is not valid"))?;
        Services::new(console.grpc.clone(), &secret)
            .auth()
            .get_own_token(api::GetOwnTokenRequest {})
            .await
            .map(|_| secret)
    };
    match checked.await {
        Err(status) => form(&Locale::of(&head.headers), &fields["next"], Some(status)),
        Ok(secret) => {
            let session = format!("{} {} {}", time::now() + LIFE, unique_id(), secret.expose());
            let session = PrivateCookieJar::new(console.cookie_key).add(cookie(COOKIE, session, &head.headers));
            let mut preferences = CookieJar::from_headers(&head.headers);
            if preferences.get(locale::ZONE).is_none() {
                preferences = prefer(preferences, locale::ZONE, &fields, &head.headers);
            }
            (session, preferences, go_to(&fields["next"])).into_response()
        }
    }
}

pub async fn sign_out(headers: HeaderMap, _: Change) -> Response {
    (CookieJar::from_headers(&headers).remove(Cookie::build(COOKIE).path("/")), Redirect::to("/sign-in"))
        .into_response()
}

pub async fn set_preferences(headers: HeaderMap, Change(v, fields): Change) -> Response {
    if let Err(error) = time::zone(fields[locale::ZONE].trim()) {
        return layout::refusal(&v, Status::invalid_argument(error.to_string())).await;
    }
    let names = [locale::LANGUAGE, locale::THEME, locale::ZONE];
    let jar = names.into_iter().fold(CookieJar::new(), |jar, name| prefer(jar, name, &fields, &headers));
    (jar, go_to(&fields["next"])).into_response()
}

fn prefer(jar: CookieJar, name: &'static str, fields: &Fields, headers: &HeaderMap) -> CookieJar {
    let mut cookie = cookie(name, fields.text(name), headers);
    cookie.make_permanent();
    jar.add(cookie)
}

fn form(v: &Locale, next: &str, refusal: Option<Status>) -> Response {
    let title = v.t("Sign in", "登录");
    let body = html! {
        main .sign-in {
            h1 { img src="/icon.svg" alt="" width="32" height="32"; "Quoron" }
            form #sign-in method="post" action="/sign-in" {
                input type="hidden" name="next" value=(next);
                input type="hidden" name=(locale::ZONE);
                label { (v.t("Token", "令牌")) input type="password" name="token" required autofocus autocomplete="current-password"; }
                @if let Some(status) = &refusal { p .fault role="alert" { (v.sentence(status.message())) } }
                button .primary { (title) }
            }
            p .muted { (v.t("An admin makes one with", "管理员可用此命令创建令牌：")) " " code { "quoron token create" } }
        }
    };
    (refusal.map_or(StatusCode::OK, |status| status_of(status.code()).0), layout::document(v, title, body))
        .into_response()
}
