//! Calls to one executor.

use std::{io, sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use bytes::Bytes;
use http::{HeaderValue, Request, Uri, header::CONTENT_TYPE};
use http_body_util::{BodyExt, Full, Limited};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{
        Client,
        connect::{HttpConnector, dns::Name},
    },
    rt::{TokioExecutor, TokioTimer},
};
use quoron_common::{hosts, time};
use tokio::sync::Semaphore;
use tokio_rustls::rustls::{ClientConfig, RootCertStore};
use tower::util::BoxCloneSyncService;

use super::{
    Bridge, hessian, networks,
    wire::{Call, Reply, TOKEN_HEADERS},
};
use crate::Secret;

const TIME_TO_CONNECT: Duration = Duration::from_secs(2);
const TIME_TO_BEAT: Duration = Duration::from_secs(3);
const TIME_TO_ANSWER: Duration = Duration::from_secs(10);
/// Less than any executor's own. A run that meets a connection as it closes could not be sent again.
const KEEP_ALIVE: Duration = Duration::from_secs(2);
const CALLS_AT_ONCE: usize = 16;
/// Java sends all of a log in one reply.
const REPLY_BYTES: usize = 32 << 20;

type Resolver = BoxCloneSyncService<Name, std::vec::IntoIter<std::net::SocketAddr>, io::Error>;

pub struct Remote {
    client: Client<HttpsConnector<HttpConnector<Resolver>>, Full<Bytes>>,
    /// It ends in `/`.
    base: String,
    pub host: String,
    /// `HOST:PORT`, and any path.
    pub target: String,
    speaks_hessian: bool,
    token: Secret,
    turns: Semaphore,
}

/// How far a call that failed has come.
#[derive(PartialEq)]
pub enum Reach {
    /// The host says that nothing listens there, so the process is gone.
    Refused,
    NotSent,
    Unknown,
}

pub fn reach_of(error: &anyhow::Error) -> Reach {
    let is_refusal = |cause: &(dyn std::error::Error + 'static)| {
        cause.downcast_ref::<io::Error>().is_some_and(|it| it.kind() == io::ErrorKind::ConnectionRefused)
    };
    match error.downcast_ref::<hyper_util::client::legacy::Error>() {
        Some(it) if it.is_connect() && error.chain().any(is_refusal) => Reach::Refused,
        Some(it) if it.is_connect() => Reach::NotSent,
        _ => Reach::Unknown,
    }
}

impl Remote {
    /// Only 2.1.2 registers an address without a scheme.
    pub fn new(address: &str, settings: &Bridge) -> anyhow::Result<Self> {
        let speaks_hessian = !address.contains("://");
        let url = hosts::parse_url(&format!("{}{address}", if speaks_hessian { "http://" } else { "" }))
            .map_err(anyhow::Error::msg)?;
        ensure!(
            url.query().is_none() && url.fragment().is_none() && url.password().is_none() && url.username().is_empty(),
            "it is more than a host and a path"
        );

        let allowed = Arc::new(settings.allow_networks.clone());
        let resolver = Resolver::new(tower::service_fn(move |name: Name| {
            let allowed = Arc::clone(&allowed);
            async move { networks::resolve(name.as_str(), &allowed).await }
        }));
        let mut tcp = HttpConnector::new_with_resolver(resolver);
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(TIME_TO_CONNECT));
        // Loading the system's certificates takes milliseconds.
        let provider = quoron_common::tls::provider();
        let tls = match url.scheme() {
            "https" => HttpsConnectorBuilder::new().with_provider_and_platform_verifier(provider)?,
            _ => HttpsConnectorBuilder::new().with_tls_config(
                ClientConfig::builder_with_provider(provider)
                    .with_safe_default_protocol_versions()?
                    .with_root_certificates(RootCertStore::empty())
                    .with_no_client_auth(),
            ),
        };
        let mut client = Client::builder(TokioExecutor::new());
        client.pool_idle_timeout(KEEP_ALIVE).pool_timer(TokioTimer::new());
        Ok(Self {
            client: client.build(tls.https_or_http().enable_http1().wrap_connector(tcp)),
            base: format!("{}/", url.as_str().trim_end_matches('/')),
            host: url.host_str().unwrap_or_default().to_owned(),
            target: hosts::target_of(&url) + url.path().trim_end_matches('/'),
            speaks_hessian,
            token: settings.xxl_token.clone(),
            turns: Semaphore::new(CALLS_AT_ONCE),
        })
    }

    /// hyper sends a request again only if it has written nothing of it.
    pub async fn call(&self, call: Call<'_>) -> anyhow::Result<Reply> {
        // A beat must not wait behind a burst of runs.
        let (_turn, patience) = match call {
            Call::Beat {} => (None, TIME_TO_BEAT),
            _ => (Some(self.turns.acquire().await?), TIME_TO_ANSWER),
        };
        // Boxed, because each of thousands of attempts would otherwise hold room for it while it waits.
        let answered = tokio::time::timeout(patience, Box::pin(self.exchange(call))).await;
        answered.with_context(|| format!("no answer within {} s", patience.as_secs()))?
    }

    async fn exchange(&self, call: Call<'_>) -> anyhow::Result<Reply> {
        let (path, kind, body) = match self.speaks_hessian {
            true => ("", "application/octet-stream", hessian::write_call(&call, self.token.expose(), time::now())),
            false => (call.name(), "application/json", serde_json::to_vec(&call)?),
        };
        let request = Request::post(Uri::try_from([&self.base, path].concat())?)
            .header(CONTENT_TYPE, HeaderValue::from_static(kind))
            .header(TOKEN_HEADERS[0], self.token.expose());
        let (head, body) = self.client.request(request.body(body.into())?).await?.into_parts();
        let body = Limited::new(body, REPLY_BYTES).collect().await.map_err(anyhow::Error::from_boxed)?.to_bytes();
        ensure!(head.status.is_success(), "the reply was {}", head.status);
        if self.speaks_hessian {
            hessian::read_reply(&body)
        } else {
            serde_json::from_slice(&body).context("the reply is not XXL-JOB's")
        }
    }
}
