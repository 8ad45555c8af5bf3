//! The three calls that executors make to their admin.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, bail, ensure};
use axum::{
    extract::{Request, State},
    http::header::CONTENT_TYPE,
    response::IntoResponse,
    serve::ListenerExt,
};
use bytes::Bytes;
use futures::future::join_all;
use quoron_common::TIME_TO_SEND;
use quoron_proto::api::attempt::Outcome;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use tokio::net::TcpListener;

use super::{
    Shared, logs, registry,
    wire::{Callback, Registration, SUCCESS, TOKEN_HEADERS},
};

const BODY_BYTES: usize = 16 << 20;
/// Marks a registration that a bridge has passed on, which goes no further.
const RELAYED_HEADER: &str = "quoron-relayed";
const TIME_TO_RELAY: Duration = Duration::from_secs(1);
/// Java waits three seconds for the answer to a callback.
const TIME_FOR_A_LOG: Duration = Duration::from_secs(1);

#[derive(Clone)]
struct Admin {
    shared: Arc<Shared>,
    relay: reqwest::Client,
}

pub async fn serve(shared: Arc<Shared>, listener: TcpListener) -> anyhow::Result<()> {
    let relay =
        reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none()).timeout(TIME_TO_RELAY);
    let needs_tls = shared.settings.other_bridges.iter().any(|url| url.scheme() == "https");
    let relay = if needs_tls { relay } else { relay.tls_certs_only([]) }.build()?;
    let routes = axum::Router::new().fallback(answer).with_state(Admin { shared, relay });
    Ok(axum::serve(listener.tap_io(|stream| drop(stream.set_nodelay(true))), routes).await?)
}

/// A refusal has the HTTP status 200 too.
async fn answer(State(admin): State<Admin>, request: Request) -> impl IntoResponse {
    let reply = match admin.handle(request).await {
        Ok(()) => serde_json::json!({"code": SUCCESS, "msg": null}),
        Err(error) => serde_json::json!({"code": 500, "msg": format!("{error:#}")}),
    };
    ([(CONTENT_TYPE, "application/json")], reply.to_string())
}

impl Admin {
    async fn handle(&self, request: Request) -> anyhow::Result<()> {
        let (head, body) = request.into_parts();
        let expected = Sha256::digest(self.shared.settings.xxl_token.expose());
        let mut given = TOKEN_HEADERS.iter().filter_map(|name| head.headers.get(*name));
        ensure!(given.any(|token| Sha256::digest(token).ct_eq(&expected).into()), "the access token is wrong");
        let body = tokio::time::timeout(TIME_TO_SEND, axum::body::to_bytes(body, BODY_BYTES)).await?;
        let body = body.with_context(|| format!("a request may have {} MiB", BODY_BYTES >> 20))?;
        // What comes before is the admin's own path, which executors are configured with.
        let call = head.uri.path().rsplit_once("/api/").map_or("", |(_, call)| call);
        if call == "callback" {
            return self.take_results(serde_json::from_slice(&body)?).await;
        }
        let registration = || serde_json::from_slice::<Registration>(&body);
        match call {
            "registry" => registry::register(&self.shared, registration()?)
                .await
                .inspect_err(|error| tracing::warn!("a registration is refused: {error:#}"))?,
            "registryRemove" => self.shared.registry.dismiss(&registration()?),
            _ => bail!("the bridge serves only api/registry, api/registryRemove and api/callback"),
        }
        if !head.headers.contains_key(RELAYED_HEADER) {
            self.pass_on(call, body).await;
        }
        Ok(())
    }

    async fn take_results(&self, callbacks: Vec<Callback>) -> anyhow::Result<()> {
        let mut results: Vec<_> = callbacks.into_iter().filter_map(Callback::into_result).collect();
        // The cluster keeps the end of a failure's log. That of a success is fetched only if somebody reads it.
        let failures = results.iter_mut().filter(|result| result.outcome() != Outcome::Succeeded);
        let tails =
            failures.filter_map(|result| Some(logs::add_tail(self.shared.inbox.awaiting(result.token)?, result)));
        let _ = tokio::time::timeout(TIME_FOR_A_LOG, join_all(tails)).await;
        self.shared.inbox.accept(results).await.context("the bridge cannot write its journal")
    }

    /// One that misses it hears again within 30 seconds.
    async fn pass_on(&self, call: &str, body: Bytes) {
        let settings = &self.shared.settings;
        let calls = settings.other_bridges.iter().map(|url| {
            let request = self
                .relay
                .post(format!("{}/api/{call}", url.as_str().trim_end_matches('/')))
                .header(RELAYED_HEADER, "1");
            request.header(TOKEN_HEADERS[0], settings.xxl_token.expose()).body(body.clone()).send()
        });
        join_all(calls).await;
    }
}
