//! A TCP relay on loopback that can hold back what a server says, or delay everything.

use std::{io, time::Duration};

use quoron_common::client::Address;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
    sync::{mpsc, watch},
    task::JoinSet,
    time::Instant,
};
use tokio_util::task::AbortOnDropHandle;

pub struct Proxy {
    pub address: Address,
    muted: watch::Sender<bool>,
    _task: AbortOnDropHandle<()>,
}

impl Proxy {
    pub async fn to(server: &Address) -> Self {
        Self::between(crate::free_address(), server).await
    }

    pub async fn between(address: Address, server: &Address) -> Self {
        Self::delaying(address, server, Duration::ZERO).await
    }

    /// By at least this much each way. Timers ring on whole milliseconds.
    pub async fn delaying(address: Address, server: &Address, delay: Duration) -> Self {
        let listener =
            crate::eventually("the port is free", async || TcpListener::bind(address.to_string()).await.ok()).await;
        let (muted, is_muted) = watch::channel(false);
        let server = server.to_string();
        let task = tokio::spawn(async move {
            let mut relays = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                relays.spawn(relay(client, server.clone(), is_muted.clone(), delay));
            }
        });
        Self { address, muted, _task: AbortOnDropHandle::new(task) }
    }

    /// While muted, what the server sends waits in the relay. Dropping the relay loses it.
    pub fn mute(&self, muted: bool) {
        self.muted.send_replace(muted);
    }
}

async fn relay(mut client: TcpStream, server: String, muted: watch::Receiver<bool>, delay: Duration) -> io::Result<()> {
    let mut server = TcpStream::connect(server).await?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let ((from_client, to_client), (from_server, to_server), (_never, unmuted)) =
        (client.split(), server.split(), watch::channel(false));
    tokio::select! {
        result = pass(from_client, to_server, unmuted, delay) => result,
        result = pass(from_server, to_client, muted, delay) => result,
    }
}

async fn pass(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    mut muted: watch::Receiver<bool>,
    delay: Duration,
) -> io::Result<()> {
    let (under_way, mut arriving) = mpsc::channel(256);
    let read = async move {
        let mut buffer = vec![0; 1 << 16];
        while let length @ 1.. = from.read(&mut buffer).await?
            && under_way.send((Instant::now() + delay, buffer[..length].to_vec())).await.is_ok()
        {}
        Ok(())
    };
    let write = async {
        while let Some((due, bytes)) = arriving.recv().await
            && muted.wait_for(|muted| !muted).await.is_ok()
        {
            if !delay.is_zero() {
                tokio::time::sleep_until(due).await;
            }
            to.write_all(&bytes).await?;
        }
        Ok(())
    };
    tokio::try_join!(read, write).map(drop)
}
