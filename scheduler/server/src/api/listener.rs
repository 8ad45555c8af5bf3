//! The node's one port. Each connection greets on a task of its own, so a slow one holds up no other.

use std::{convert::Infallible, io, os::fd::AsRawFd, sync::Arc, time::Duration};

use anyhow::Context;
use futures::Stream;
use quoron_common::tls::Reloading;
use rustix::process::{Resource, getrlimit};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    sync::mpsc,
};
use tokio_rustls::{TlsAcceptor, rustls::ServerConfig};
use tokio_stream::wrappers::ReceiverStream;
use tonic::transport::server::Connected;

use crate::Config;

/// For a client's TLS handshake, or else its first byte.
const TIME_TO_GREET: Duration = Duration::from_secs(10);
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

pub trait Link: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Link for T {}

impl Connected for Box<dyn Link> {
    type ConnectInfo = ();

    fn connect_info(&self) {}
}

pub struct Listener {
    tcp: TcpListener,
    tls: Option<Arc<Reloading<ServerConfig>>>,
}

impl Listener {
    pub async fn bind(config: &Config) -> anyhow::Result<Self> {
        let tls = config.tls.is_used().then(|| config.tls.server(config.mutual_tls)).transpose()?;
        let tcp =
            TcpListener::bind(config.listen).await.with_context(|| format!("cannot listen on {}", config.listen))?;
        Ok(Self { tcp, tls })
    }

    pub fn connections(self) -> impl Stream<Item = Result<Box<dyn Link>, Infallible>> {
        let (greeted, connections) = mpsc::channel(64);
        // The rest are for the stores: a node that cannot open a file stops.
        let most_descriptors = getrlimit(Resource::Nofile).current.map_or(u64::MAX, |limit| limit / 4 * 3);
        tokio::spawn(async move {
            while !greeted.is_closed() {
                // Such as for want of file descriptors, which other connections will give back.
                let Ok((stream, client)) = self.tcp.accept().await else {
                    tokio::time::sleep(PAUSE_AFTER_ERROR).await;
                    continue;
                };
                // The system gives out the lowest free descriptor, so this one tells how many are in use.
                if stream.as_raw_fd() as u64 > most_descriptors {
                    continue;
                }
                let (greeted, greeting) = (greeted.clone(), greet(stream, self.tls.clone()));
                tokio::spawn(async move {
                    match tokio::time::timeout(TIME_TO_GREET, greeting).await.unwrap_or_else(|late| Err(late.into())) {
                        Ok(link) => drop(greeted.send(Ok(link)).await),
                        Err(error) => tracing::debug!(%client, "a connection has failed: {error}"),
                    }
                });
            }
        });
        ReceiverStream::new(connections)
    }
}

async fn greet(stream: TcpStream, tls: Option<Arc<Reloading<ServerConfig>>>) -> io::Result<Box<dyn Link>> {
    stream.set_nodelay(true)?;
    stream.peek(&mut [0]).await?;
    Ok(match tls {
        Some(settings) => Box::new(TlsAcceptor::from(settings.current()).accept(stream).await?),
        None => Box::new(stream),
    })
}
