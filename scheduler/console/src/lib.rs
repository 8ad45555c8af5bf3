//! What a node serves to those who do not speak gRPC: the console, and each unary call as JSON.
//!
//! Both are clients of the node's own gRPC services, with the user's token. So they hold no rule and no role check, and
//! any node serves them.

#[macro_use]
mod locale;

mod actions;
mod charts;
mod editor;
mod http;
mod json;
mod layout;
mod output;
mod pages;
mod session;
mod visit;
mod widgets;

use std::convert::Infallible;

use axum::{
    Router,
    extract::Request,
    http::{HeaderValue, Method, header},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use axum_extra::extract::cookie::Key;
use quoron_common::credentials::Secret;
use sha2::{Digest, Sha512};
use tonic::{Status, body::Body};
use tower::util::BoxCloneSyncService;

pub use self::http::to_json_error;

/// The node's services, behind the layer that checks tokens and finds the leader.
pub type Grpc = BoxCloneSyncService<Request<Body>, Response<Body>, Infallible>;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    form-action 'self'; frame-ancestors 'none'; base-uri 'none'";

#[derive(Clone)]
struct Console {
    grpc: Grpc,
    /// The same on every node, so that a sign-in holds on each.
    cookie_key: Key,
}

pub fn routes(grpc: Grpc, cluster_secret: &Secret) -> Router {
    let cookie_key =
        Key::from(&Sha512::new().chain_update("quoron console\n").chain_update(cluster_secret.expose()).finalize());
    let asset = |kind: &'static str, text: &'static str| get(async move || ([(header::CONTENT_TYPE, kind)], text));
    Router::new()
        .route("/", get(pages::namespaces::home))
        .route("/sign-in", get(session::ask_for_token).post(session::sign_in))
        .route("/sign-out", post(session::sign_out))
        .route("/preferences", post(session::set_preferences))
        .route("/ns/{namespace}", get(pages::overview::show))
        .route("/ns/{namespace}/namespaces", get(pages::namespaces::list))
        .route("/ns/{namespace}/jobs", get(pages::jobs::list))
        .route("/ns/{namespace}/jobs/{name}", get(pages::job::show))
        .route("/ns/{namespace}/edit", get(editor::open).post(editor::submit))
        .route("/ns/{namespace}/instances", get(pages::instances::list))
        .route("/ns/{namespace}/instances/{name}", get(pages::instance::show))
        .route("/ns/{namespace}/instances/{name}/output", get(output::download))
        .route("/ns/{namespace}/instances/{name}/events", get(output::follow))
        .route("/ns/{namespace}/executors", get(pages::executors::list))
        .route("/ns/{namespace}/nodes", get(pages::nodes::list))
        .route("/ns/{namespace}/tokens", get(pages::tokens::list).post(pages::tokens::create))
        .route("/ns/{namespace}/actions/{name}", post(actions::perform))
        .route("/console.css", asset("text/css; charset=utf-8", include_str!("../assets/console.css")))
        .route("/console.js", asset("text/javascript; charset=utf-8", include_str!("../assets/console.js")))
        .route("/icon.svg", asset("image/svg+xml", include_str!("../assets/icon.svg")))
        .route("/hooks/{namespace}/{job}", post(json::hook))
        .fallback(json::call)
        .layer(middleware::from_fn(guard))
        .with_state(Console { grpc, cookie_key })
}

async fn guard(request: Request, next: Next) -> Response {
    // Browsers say who asks. This also covers the sign-in, which has no session to hold a CSRF token yet.
    let is_foreign =
        request.headers().get("sec-fetch-site").is_some_and(|site| site != "same-origin" && site != "none");
    let mut response = if is_foreign && request.method() != Method::GET {
        to_json_error(Status::permission_denied("the request came from another site")).into_response()
    } else {
        next.run(request).await
    };
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
