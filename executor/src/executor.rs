//! Setting an executor up.

use std::{env, str::FromStr, sync::Arc};

use futures::FutureExt;
use quoron_common::{
    client::{Address, Client},
    credentials::{Secret, unique_id},
    process::stop_signal,
};
use quoron_proto::api;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::{
    Attempt, Failure, Status,
    attempt::Handler,
    book::{Book, Handlers},
    connection::Driver,
};

pub(crate) const DEFAULT_SLOTS: u32 = 64;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{name}: {cause}")]
    Setting { name: &'static str, cause: String },
    #[error("the cluster refused this executor: {0}")]
    Refused(String),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

/// Connects to a cluster and runs the attempts that it is given. It listens on nothing.
pub struct Executor {
    servers: Vec<Address>,
    token: Secret,
    identity: api::Register,
    handlers: Handlers,
    status: watch::Sender<Status>,
}

impl Executor {
    pub fn new(servers: impl IntoIterator<Item = Address>, token: Secret) -> Self {
        let identity =
            api::Register { id: generate_id(), incarnation: unique_id(), slots: DEFAULT_SLOTS, ..Default::default() };
        let status = watch::Sender::new(Status::Connecting(None));
        Self { servers: servers.into_iter().collect(), token, identity, handlers: Handlers::default(), status }
    }

    /// Reads `QUORON_SERVER` and `QUORON_TOKEN` and, if they are set, `QUORON_NAMESPACE`, `QUORON_GROUP`, `QUORON_ID`
    /// and `QUORON_SLOTS`.
    pub fn from_env() -> Result<Self, Error> {
        let required = |name| env::var(name).map_err(|error| Error::Setting { name, cause: error.to_string() });
        let servers = required("QUORON_SERVER")?;
        let servers = servers.split(',').map(|server| parse("QUORON_SERVER", server)).collect::<Result<Vec<_>, _>>()?;
        let mut executor = Self::new(servers, parse("QUORON_TOKEN", &required("QUORON_TOKEN")?)?);
        let api::Register { namespace, group, id, slots, .. } = &mut executor.identity;
        for (name, setting) in [("QUORON_NAMESPACE", namespace), ("QUORON_GROUP", group), ("QUORON_ID", id)] {
            if let Ok(value) = env::var(name) {
                *setting = value;
            }
        }
        if let Ok(value) = env::var("QUORON_SLOTS") {
            *slots = parse("QUORON_SLOTS", &value)?;
        }
        Ok(executor)
    }

    /// Unique in the namespace. The default is the host's name with a random suffix.
    pub fn id(mut self, id: impl Into<String>) -> Self {
        self.identity.id = id.into();
        self
    }

    pub fn namespace(mut self, namespace: impl Into<String>) -> Self {
        self.identity.namespace = namespace.into();
        self
    }

    pub fn group(mut self, group: impl Into<String>) -> Self {
        self.identity.group = group.into();
        self
    }

    /// How many attempts run at once. The default is 64.
    pub fn slots(mut self, slots: u32) -> Self {
        self.identity.slots = slots;
        self
    }

    /// Runs the jobs that name this handler. An error or a panic fails that attempt alone.
    pub fn handler<H, F>(mut self, name: impl Into<String>, handler: H) -> Self
    where
        H: Fn(Attempt) -> F + Send + Sync + 'static,
        F: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        self.handlers.named.insert(name.into(), boxed(handler));
        self
    }

    pub(crate) fn commands(mut self, handler: Handler) -> Self {
        self.handlers.commands = Some(handler);
        self
    }

    /// Follows whether the executor is connected, for a readiness probe or the like.
    pub fn status(&self) -> watch::Receiver<Status> {
        self.status.subscribe()
    }

    /// Works until SIGTERM or SIGINT, and then drains. A second signal drops the attempts that still run.
    pub async fn run(self) -> Result<(), Error> {
        let draining = CancellationToken::new();
        let first = stop_signal()?;
        let signals = async {
            first.await;
            let second = stop_signal()?;
            tracing::info!("draining: no new work is taken; signal again to stop at once");
            draining.cancel();
            second.await;
            Ok(())
        };
        tokio::select! {
            result = self.run_until(draining.cancelled()) => result,
            result = signals => result,
        }
    }

    /// Works until `stop` resolves, and then drains: it takes no new work, and returns once every result is
    /// acknowledged. An outage of the cluster does not end it.
    pub async fn run_until(self, stop: impl Future<Output = ()>) -> Result<(), Error> {
        if self.servers.is_empty() {
            return Err(Error::Setting { name: "servers", cause: "there are none".to_owned() });
        }
        let draining = CancellationToken::new();
        let driver = Driver {
            identity: self.identity,
            book: Book::new(self.handlers),
            status: self.status,
            draining: draining.clone(),
        };
        let drain = async {
            stop.await;
            draining.cancel();
            std::future::pending().await
        };
        tokio::select! {
            result = driver.run(Client::new(&self.servers, &self.token)) => result,
            never = drain => never,
        }
    }
}

pub(crate) fn boxed<F>(handler: impl Fn(Attempt) -> F + Send + Sync + 'static) -> Handler
where
    F: Future<Output = Result<(), Failure>> + Send + 'static,
{
    Arc::new(move |attempt| handler(attempt).boxed())
}

pub(crate) fn generate_id() -> String {
    format!("{}-{}", rustix::system::uname().nodename().to_string_lossy(), &unique_id()[..6])
}

fn parse<T: FromStr<Err: ToString>>(name: &'static str, text: &str) -> Result<T, Error> {
    text.parse().map_err(|error: T::Err| Error::Setting { name, cause: error.to_string() })
}
