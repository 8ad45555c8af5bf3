//! A TCP relay on loopback that can hold back what a server says.

use quoron_common::client::Address;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinSet,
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
        let listener =
            crate::eventually("the port is free", async || TcpListener::bind(address.to_string()).await.ok()).await;
        let (muted, is_muted) = watch::channel(false);
        let server = server.to_string();
        let task = tokio::spawn(async move {
            let mut relays = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                relays.spawn(relay(client, server.clone(), is_muted.clone()));
            }
        });
        Self { address, muted, _task: AbortOnDropHandle::new(task) }
    }

    /// While muted, what the server sends waits in the relay. Dropping the relay loses it.
    pub fn mute(&self, muted: bool) {
        self.muted.send_replace(muted);
    }
}

async fn relay(mut client: TcpStream, server: String, mut muted: watch::Receiver<bool>) -> std::io::Result<()> {
    let mut server = TcpStream::connect(server).await?;
    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) = (client.split(), server.split());
    let downstream = async {
        let mut buffer = vec![0; 1 << 16];
        while let length @ 1.. = from_server.read(&mut buffer).await?
            && muted.wait_for(|muted| !muted).await.is_ok()
        {
            to_client.write_all(&buffer[..length]).await?;
        }
        Ok(())
    };
    tokio::select! {
        result = tokio::io::copy(&mut from_client, &mut to_server) => result.map(drop),
        result = downstream => result,
    }
}
