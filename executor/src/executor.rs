//! Setting an executor up.

use std::{env, path::Path, str::FromStr, sync::Arc};

use futures::FutureExt;
use quoron_common::{
    amount::Amount,
    client::{Address, Connection},
    credentials::{Secret, unique_id},
    process::stop_signal,
    tls::TlsFiles,
};
use quoron_proto::api;
use tokio::{net::TcpListener, sync::watch};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::{
    Attempt, Failure, Status,
    attempt::Handler,
    book::{Book, Handlers},
    connection::Driver,
    metrics::Metrics,
    storage::Storage,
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

/// Connects to a cluster and runs the attempts that it is given. It listens on nothing unless it is asked to.
pub struct Executor {
    servers: Vec<Address>,
    token: Secret,
    tls: TlsFiles,
    identity: api::Register,
    handlers: Handlers,
    status: watch::Sender<Status>,
    condition: watch::Sender<api::Heartbeat>,
    storage: Option<Storage>,
    metrics_listener: Option<TcpListener>,
}

impl Executor {
    pub fn new(servers: impl IntoIterator<Item = Address>, token: Secret) -> Self {
        let identity = api::Register {
            id: generate_id(),
            incarnation: unique_id(),
            slots: DEFAULT_SLOTS,
            capacity: Some(machine_capacity()),
            serves_output: true,
            runs_exclusive: true,
            ..Default::default()
        };
        let status = watch::Sender::new(Status::Connecting(None));
        Self {
            servers: servers.into_iter().collect(),
            token,
            tls: TlsFiles::default(),
            identity,
            handlers: Handlers::default(),
            status,
            condition: watch::Sender::default(),
            storage: None,
            metrics_listener: None,
        }
    }

    /// Reads `QUORON_SERVER` and `QUORON_TOKEN` and, if they are set, `QUORON_NAMESPACE`, `QUORON_GROUP`, `QUORON_ID`,
    /// `QUORON_SLOTS`, `QUORON_DATA_DIR` and the three `QUORON_TLS_*`.
    pub fn from_env() -> Result<Self, Error> {
        let required = |name| env::var(name).map_err(|error| Error::Setting { name, cause: error.to_string() });
        let servers = required("QUORON_SERVER")?;
        let servers = servers.split(',').map(|server| parse("QUORON_SERVER", server)).collect::<Result<Vec<_>, _>>()?;
        let mut executor =
            Self::new(servers, parse("QUORON_TOKEN", &required("QUORON_TOKEN")?)?).tls(TlsFiles::from_env());
        if let Some(path) = env::var_os("QUORON_DATA_DIR") {
            executor = executor.data_dir(path)?;
        }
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

    pub fn tls(mut self, files: TlsFiles) -> Self {
        self.tls = files;
        self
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

    /// For jobs to name in their `selector`.
    pub fn label(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.identity.labels.insert(name.into(), value.into());
        self
    }

    /// What jobs may reserve, such as `"4"` and `"8Gi"`. Each is that of the machine unless it is given.
    pub fn capacity(mut self, cpu: Option<String>, memory: Option<String>) -> Self {
        let machine = machine_capacity();
        self.identity.capacity =
            Some(api::Resources { cpu: cpu.unwrap_or(machine.cpu), memory: memory.unwrap_or(machine.memory) });
        self
    }

    /// Keeps results, whole outputs and the executor's id here, so that they outlive the process. It takes the id
    /// that is kept there, so call [`Self::id`] afterwards to give another.
    pub fn data_dir(mut self, path: impl AsRef<Path>) -> Result<Self, Error> {
        let unusable = |error| Error::Setting {
            name: "the data directory",
            cause: format!("{}: {error}", path.as_ref().display()),
        };
        let storage = Storage::open(path.as_ref(), &self.identity.id).map_err(unusable)?;
        self.identity.id.clone_from(&storage.id);
        self.storage = Some(storage);
        Ok(self)
    }

    /// Serves `/metrics`, and `/readyz`, which succeeds while it is connected. Neither needs a token.
    pub fn serve_metrics(mut self, listener: TcpListener) -> Self {
        self.metrics_listener = Some(listener);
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

    /// Runs the jobs whose handler has no entry of its own.
    pub fn any_handler<H, F>(mut self, handler: H) -> Self
    where
        H: Fn(Attempt) -> F + Send + Sync + 'static,
        F: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        self.handlers.forward = Some(boxed(handler));
        self
    }

    pub(crate) fn identity_mut(&mut self) -> &mut api::Register {
        &mut self.identity
    }

    pub(crate) fn handlers_mut(&mut self) -> &mut Handlers {
        &mut self.handlers
    }

    pub(crate) fn storage(&self) -> Option<&Storage> {
        self.storage.as_ref()
    }

    /// For telling the cluster when the executor cannot work, such as while its database is away.
    pub fn health(&self) -> Health {
        Health(self.condition.clone())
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
        let tls = self.tls.client()?;
        let nodes: Vec<_> =
            self.servers.into_iter().map(|address| Connection::quiet(address, &self.token, &tls)).collect();
        let mut book = Book::new(self.handlers, self.storage);
        let _serving = self.metrics_listener.map(|listener| {
            let metrics = Arc::clone(book.metrics.insert(Metrics::new()));
            AbortOnDropHandle::new(tokio::spawn(metrics.serve(listener, self.identity.slots, self.status.subscribe())))
        });
        let driver =
            Driver { identity: self.identity, book, status: self.status, condition: self.condition.subscribe() };
        let drain = async {
            stop.await;
            self.condition.send_modify(|condition| condition.draining = true);
            std::future::pending().await
        };
        tokio::select! {
            result = driver.run(&nodes) => result,
            never = drain => never,
        }
    }
}

/// An executor that is unhealthy gets no new work. What it runs goes on.
#[derive(Clone)]
pub struct Health(watch::Sender<api::Heartbeat>);

impl Health {
    /// An error is the reason that `quoron executor list` shows.
    pub fn set(&self, health: Result<(), String>) {
        let unhealthy = health
            .err()
            .map(|why| if why.is_empty() { "no cause was given".to_owned() } else { why })
            .unwrap_or_default();
        self.0
            .send_if_modified(|condition| std::mem::replace(&mut condition.unhealthy, unhealthy.clone()) != unhealthy);
    }
}

/// A container's limits count, where it has them.
fn machine_capacity() -> api::Resources {
    let info = rustix::system::sysinfo();
    let limit = std::fs::read_to_string("/sys/fs/cgroup/memory.max").ok().and_then(|text| text.trim().parse().ok());
    let bytes = limit.unwrap_or(u64::MAX).min(info.totalram * u64::from(info.mem_unit));
    let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get() as u64);
    Amount { millicores: 1000 * cores, bytes: bytes >> 20 << 20 }.to_resources()
}

pub(crate) fn boxed<F>(handler: impl Fn(Attempt) -> F + Send + Sync + 'static) -> Handler
where
    F: Future<Output = Result<(), Failure>> + Send + 'static,
{
    Arc::new(move |attempt| handler(attempt).boxed())
}

fn generate_id() -> String {
    format!("{}-{}", rustix::system::uname().nodename().to_string_lossy(), &unique_id()[..6])
}

fn parse<T: FromStr<Err: ToString>>(name: &'static str, text: &str) -> Result<T, Error> {
    text.parse().map_err(|error: T::Err| Error::Setting { name, cause: error.to_string() })
}
