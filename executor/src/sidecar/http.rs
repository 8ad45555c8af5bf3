//! `http` jobs, forwarding to an application, and its health check.

use std::{sync::Arc, time::Duration};

use quoron_common::{
    hosts::{self, Url},
    secrets::Secrets,
    trace,
};
use reqwest::{
    Client, ClientBuilder, Method, RequestBuilder, StatusCode,
    header::{CONTENT_TYPE, HeaderValue},
    redirect::Policy,
};

use super::{facts, report::ReportReader};
use crate::{Attempt, Failure, Health, attempt::with_causes};

const IDEMPOTENCY_KEY: &str = "idempotency-key";
const MAX_REDIRECTS: usize = 10;
const HEALTH_INTERVAL: Duration = Duration::from_secs(1);
const HEALTH_TIMEOUT: Duration = Duration::from_secs(2);

/// A request has no timeout but its job's. It is never sent twice: that is for the job's `retry` to decide.
fn builder() -> ClientBuilder {
    let builder =
        Client::builder().user_agent(concat!("quoron/", env!("CARGO_PKG_VERSION"))).retry(reqwest::retry::never());
    builder
        .connect_timeout(Duration::from_secs(10))
        .tcp_keepalive(Duration::from_secs(30))
        .pool_idle_timeout(Duration::from_secs(2))
}

/// For the application next to the sidecar, which no proxy stands in front of.
pub fn local_client(url: &Url) -> reqwest::Result<Client> {
    let builder = builder().no_proxy().redirect(Policy::none());
    // The system's certificates take memory, and a small image has none.
    if url.scheme() == "http" { builder.tls_certs_only([]) } else { builder }.build()
}

pub struct Caller {
    client: Client,
    allowed: Vec<String>,
    secrets: Arc<Secrets>,
}

impl Caller {
    pub fn new(allowed: Vec<String>, secrets: Arc<Secrets>) -> reqwest::Result<Self> {
        // Not even to another allowed host, which would get this one's secrets.
        let redirects = Policy::custom(|redirect| {
            let is_same_origin =
                redirect.previous().first().is_some_and(|first| first.origin() == redirect.url().origin());
            if !is_same_origin {
                let cause = format!("it redirects to {}, which is another origin", hosts::target_of(redirect.url()));
                redirect.error(cause)
            } else if redirect.previous().len() > MAX_REDIRECTS {
                redirect.error("it redirects without end")
            } else {
                redirect.follow()
            }
        });
        Ok(Self { client: builder().redirect(redirects).build()?, allowed, secrets })
    }

    pub async fn call(self: Arc<Self>, attempt: Attempt) -> Result<(), Failure> {
        let job = attempt.assignment().http.clone().unwrap_or_default();
        let url = hosts::parse_url(&job.url)?;
        if !hosts::allows(&self.allowed, &hosts::target_of(&url)) {
            return Err(format!("this executor may not call {}", hosts::target_of(&url)).into());
        }
        let method = match &*job.method {
            "" if job.body.is_empty() => Method::GET,
            "" => Method::POST,
            method => method.to_ascii_uppercase().parse()?,
        };
        let mut request = self.client.request(method, url).body(job.body);
        for (name, value) in &job.headers {
            let mut value = HeaderValue::try_from(self.secrets.resolve(value)?)
                .map_err(|_| format!("the header {name} cannot hold that value"))?;
            value.set_sensitive(true);
            request = request.header(name, value);
        }
        if !job.headers.keys().any(|name| name.eq_ignore_ascii_case(IDEMPOTENCY_KEY)) {
            request = request.header(IDEMPOTENCY_KEY, attempt.idempotency_key());
        }
        judge(exchange(&attempt, request, |bytes| attempt.write(bytes)).await?)
    }
}

pub async fn forward(attempt: Attempt, client: Client, mut url: Url) -> Result<(), Failure> {
    let handler = &attempt.assignment().handler;
    if matches!(&**handler, "." | "..") {
        return Err(format!("the handler {handler:?} cannot be part of a URL").into());
    }
    url.path_segments_mut().map_err(|()| "--forward has no path")?.pop_if_empty().push(handler);
    let request =
        client.post(url).header(CONTENT_TYPE, "application/json").header(IDEMPOTENCY_KEY, attempt.idempotency_key());
    let mut reports = ReportReader::of_reply(&attempt);
    let status =
        exchange(&attempt, request.body(facts::json(attempt.assignment())?), |bytes| reports.read(bytes)).await;
    let understood = reports.finish();
    judge(status?).and(understood)
}

/// Passes the reply's body on as it comes. A stop closes the request.
async fn exchange(
    attempt: &Attempt,
    request: RequestBuilder,
    mut accept: impl FnMut(&[u8]),
) -> Result<StatusCode, Failure> {
    let request = match attempt.traceparent() {
        "" => request,
        traceparent => request.header(trace::HEADER, traceparent),
    };
    let exchange = async {
        let mut response = request.send().await?;
        while let Some(bytes) = response.chunk().await? {
            accept(&bytes);
        }
        Ok::<_, reqwest::Error>(response.status())
    };
    tokio::select! {
        status = exchange => Ok(status?),
        () = attempt.stopped() => Err("it was stopped".into()),
    }
}

fn judge(status: StatusCode) -> Result<(), Failure> {
    if status.is_success() { Ok(()) } else { Err(format!("the reply was {status}").into()) }
}

/// Returns after the first check, so that the executor never registers as healthy without being so.
pub async fn watch_health(url: Url, health: Health) -> reqwest::Result<()> {
    let client = local_client(&url)?;
    let check = async move || {
        let reply =
            client.get(url.clone()).timeout(HEALTH_TIMEOUT).send().await.map_err(|error| error.without_url().into());
        let result = reply.and_then(|reply| judge(reply.status()));
        health.set(result.map_err(|error: Failure| format!("its health check failed: {}", with_causes(&*error))));
    };
    check().await;
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(HEALTH_INTERVAL).await;
            check().await;
        }
    });
    Ok(())
}
