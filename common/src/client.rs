//! Reaches a cluster through whichever of its nodes answers.

use std::{
    error::Error,
    fmt,
    ops::Deref,
    str::FromStr,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use hyper_util::{client::legacy::connect::HttpConnector, rt::TokioIo};
use tokio::time::Instant;
use tokio_rustls::{TlsConnector, rustls::pki_types::ServerName};
use tonic::{
    Code, Response, Status,
    codegen::http::uri::Authority,
    service::interceptor::InterceptedService,
    transport::{Channel, Endpoint, Uri},
};
use tower::{BoxError, ServiceExt};

use crate::{
    credentials::{Bearer, Secret},
    services::Services,
    tls::ClientTls,
};

pub const DEFAULT_PORT: u16 = 7420;
/// How long a call is retried. It covers a restart of the whole cluster.
const PATIENCE: Duration = Duration::from_secs(15);
/// How long a call is retried when no node even accepts a connection.
const PATIENCE_WITH_NO_NODE: Duration = Duration::from_secs(2);

/// A node's `HOST:PORT`. The host is resolved at each dial.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address(String);

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not an address; write HOST:PORT")]
pub struct InvalidAddress(String);

impl FromStr for Address {
    type Err = InvalidAddress;

    fn from_str(text: &str) -> Result<Self, InvalidAddress> {
        let invalid = || InvalidAddress(text.to_owned());
        let authority: Authority = text.trim().parse().map_err(|_| invalid())?;
        let port = if authority.host() == authority.as_str() { Some(DEFAULT_PORT) } else { authority.port_u16() };
        let port = port.filter(|_| !authority.host().is_empty() && !text.contains('@')).ok_or_else(invalid)?;
        // The host of such as `x[::1]` is cut short.
        let address = format!("{}:{port}", authority.host().to_ascii_lowercase());
        address.parse::<Authority>().map(|_| Self(address)).map_err(|_| invalid())
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

impl Address {
    /// A connection of its own, made on first use and again after each failure.
    pub fn channel(&self, tls: &ClientTls) -> Channel {
        self.channel_pinging(tls, Duration::from_secs(1))
    }

    fn channel_pinging(&self, tls: &ClientTls, interval: Duration) -> Channel {
        let endpoint =
            Endpoint::from_shared(format!("{}://{}", if tls.0.is_some() { "https" } else { "http" }, self.0))
                .expect("an address is a valid authority")
                .connect_timeout(interval.min(Duration::from_secs(3)))
                // A frozen node still accepts connections; only a ping finds it out.
                .http2_keep_alive_interval(interval)
                .keep_alive_timeout(2 * interval)
                // HTTP/2's largest, so that streams whose readers stall cannot use it up. Each keeps its own 2 MiB.
                .initial_connection_window_size(u32::MAX >> 1);
        let Some(settings) = tls.0.clone() else { return endpoint.connect_lazy() };
        // tonic's own TLS would keep the certificates that it started with.
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        endpoint.connect_with_connector_lazy(tower::service_fn(move |uri: Uri| {
            let (tcp, connector) = (tcp.clone(), TlsConnector::from(settings.current()));
            async move {
                let name = ServerName::try_from(uri.host().unwrap_or_default().trim_matches(['[', ']']).to_owned())?;
                Ok::<_, BoxError>(TokioIo::new(connector.connect(name, tcp.oneshot(uri).await?.into_inner()).await?))
            }
        }))
    }
}

pub type Transport = InterceptedService<Channel, Bearer>;

/// One node's services.
#[derive(Clone)]
pub struct Connection {
    pub address: Address,
    services: Services<Channel>,
}

impl Connection {
    pub fn new(address: Address, token: &Secret, tls: &ClientTls) -> Self {
        Self { services: Services::new(address.channel(tls), token), address }
    }

    /// For a client that notices silence by itself. Thousands of those must not each ping every second.
    pub fn quiet(address: Address, token: &Secret, tls: &ClientTls) -> Self {
        Self { services: Services::new(address.channel_pinging(tls, Duration::from_secs(15)), token), address }
    }
}

impl Deref for Connection {
    type Target = Services<Channel>;

    fn deref(&self) -> &Services<Channel> {
        &self.services
    }
}

#[derive(Clone)]
pub struct Client {
    nodes: Arc<[Connection]>,
    /// The node that last answered.
    preferred: Arc<AtomicUsize>,
}

impl Client {
    pub fn new(addresses: &[Address], token: &Secret, tls: &ClientTls) -> Self {
        let nodes = addresses.iter().map(|address| Connection::new(address.clone(), token, tls)).collect();
        Self { nodes, preferred: Arc::default() }
    }

    pub fn nodes(&self) -> &[Connection] {
        &self.nodes
    }

    /// Makes a call, and repeats it on the next node while nodes are unreachable. A mutation must carry a request
    /// id, because a try whose reply was lost may have taken effect.
    pub async fn call<Q: Clone, R, F>(&self, request: Q, send: impl Fn(Connection, Q) -> F) -> Result<R, Status>
    where
        F: Future<Output = Result<Response<R>, Status>>,
    {
        let began = Instant::now();
        let mut patience = PATIENCE_WITH_NO_NODE;
        let mut backoff = Backoff::default();
        loop {
            let first = self.preferred.load(Ordering::Relaxed);
            let mut failures = Vec::new();
            for index in (0..self.nodes.len()).map(|step| (first + step) % self.nodes.len()) {
                let node = &self.nodes[index];
                match send(node.clone(), request.clone()).await {
                    Err(status) if is_transient(&status) => {
                        if status.source().is_none() {
                            patience = PATIENCE;
                        }
                        failures.push(format!("{}: {}", node.address, root_cause(&status)));
                    }
                    result => {
                        self.preferred.store(index, Ordering::Relaxed);
                        return result.map(Response::into_inner);
                    }
                }
                if began.elapsed() > PATIENCE {
                    break;
                }
            }
            if began.elapsed() > patience {
                return Err(Status::unavailable(format!("no node could serve the call ({})", failures.join("; "))));
            }
            tokio::time::sleep(backoff.next_delay()).await;
        }
    }
}

/// Calls a method through [`Client::call`]: `call!(client, jobs.get_job, request).await`.
#[macro_export]
macro_rules! call {
    ($client:expr, $service:ident . $method:ident, $request:expr) => {
        $client.call($request, |node, request| async move { node.$service().$method(request).await })
    };
}

/// Whether another node, or a later try, may succeed. A status with a source comes from the transport.
pub fn is_transient(status: &Status) -> bool {
    status.code() == Code::Unavailable || status.source().is_some()
}

/// The innermost cause, which is the one that says "connection refused".
pub fn root_cause(status: &Status) -> String {
    let causes = std::iter::successors(status.source(), |cause| (*cause).source());
    causes.last().map_or_else(|| status.message().to_owned(), ToString::to_string)
}

/// Delays that double from 20 ms to 1 s. They are spread at random, so that clients do not return in step.
#[derive(Default)]
pub struct Backoff {
    failures: u32,
}

impl Backoff {
    pub fn next_delay(&mut self) -> Duration {
        let ceiling = (20 << self.failures).min(1000);
        self.failures = (self.failures + 1).min(6);
        Duration::from_millis(fastrand::u64(ceiling / 2..=ceiling))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_gets_the_default_port_and_nothing_else_passes() {
        let parse = |text: &str| text.parse::<Address>().map(|address| address.to_string()).ok();
        assert_eq!(parse(" Node-1 ").as_deref(), Some("node-1:7420"));
        assert_eq!(parse("[::1]:80").as_deref(), Some("[::1]:80"));
        for text in ["", ":80", "a:b", "a:99999", "http://a:1", "u@a:1", "x[::1]:7420"] {
            assert_eq!(parse(text), None, "{text}");
        }
    }
}
