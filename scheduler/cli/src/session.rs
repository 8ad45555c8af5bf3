//! Which cluster a command talks to, and how it prints.

use anyhow::{Context, bail};
use prost::Message;
use quoron_common::{
    client::{Address, Client, is_transient},
    credentials::Secret,
    tls::TlsFiles,
};

use crate::{
    commands::dev::DevCluster,
    output::{self, Format},
    terminal,
};

#[derive(clap::Args)]
#[command(next_help_heading = "Client options")]
pub struct Options {
    /// The cluster's nodes [default: those of `quoron dev`]
    #[arg(long, global = true, env = "QUORON_SERVER", value_delimiter = ',', value_name = "HOST:PORT,...")]
    server: Vec<Address>,
    /// Prefer the variable: other users can read a command line
    #[arg(long, global = true, env = "QUORON_TOKEN", hide_env_values = true)]
    token: Option<Secret>,
    #[arg(long, short, global = true, env = "QUORON_NAMESPACE", default_value = "default")]
    namespace: String,
    #[arg(long, short, global = true, env = "QUORON_OUTPUT", default_value = "table", ignore_case = true)]
    pub output: Format,
    #[command(flatten)]
    pub tls: TlsFiles,
}

#[derive(Clone)]
pub struct Session {
    pub client: Client,
    pub servers: Vec<Address>,
    pub token: Secret,
    pub tls: TlsFiles,
    pub namespace: String,
    pub format: Format,
}

impl Options {
    pub fn servers(&self) -> anyhow::Result<Vec<Address>> {
        if !self.server.is_empty() {
            return Ok(self.server.clone());
        }
        Ok(DevCluster::find()?.context("no cluster is named; pass --server, or start one with `quoron dev`")?.servers)
    }

    pub fn connect(&self) -> anyhow::Result<Session> {
        let servers = self.servers()?;
        let token = match &self.token {
            Some(token) => token.clone(),
            // The local cluster's token goes to no other server.
            None => match DevCluster::find()? {
                Some(dev) if servers.iter().all(|server| dev.servers.contains(server)) => dev.token,
                _ => bail!("no token is given; set QUORON_TOKEN"),
            },
        };
        Session::new(servers, token, self.tls.clone(), &self.namespace, self.output)
    }
}

impl Session {
    pub fn new(
        servers: Vec<Address>,
        token: Secret,
        tls: TlsFiles,
        namespace: &str,
        format: Format,
    ) -> anyhow::Result<Self> {
        let client = Client::new(&servers, &token, &tls.client()?);
        Ok(Self { client, servers, token, tls, namespace: namespace.to_owned(), format })
    }

    /// Prints a reply as JSON, or as what `for_people` makes of it.
    pub fn show<M: Message>(&self, reply: &M, for_people: impl FnOnce(&M) -> String) -> anyhow::Result<()> {
        match self.format {
            Format::Json => output::print(&format!("{:#}", quoron_proto::to_json(reply)?)),
            Format::Table => output::print(&terminal::colour(for_people(reply))),
        }
    }

    /// The same for a list of any length, which its reply holds in `field`.
    pub fn show_page<M: Message>(
        &self,
        field: &str,
        items: &[M],
        next_page_token: &str,
        for_people: impl FnOnce(&[M]) -> String,
    ) -> anyhow::Result<()> {
        match self.format {
            Format::Json => Ok(output::print_page(field, items, next_page_token)?),
            Format::Table => output::print(&terminal::colour(for_people(items))),
        }
    }
}

/// Follows a list's pages until it has `limit` items. `fetch` gets the page token and size. Also returns the token
/// of what is left.
pub async fn collect_pages<T>(
    limit: usize,
    mut fetch: impl AsyncFnMut(String, u32) -> Result<(Vec<T>, String), tonic::Status>,
) -> Result<(Vec<T>, String), tonic::Status> {
    let (mut items, mut token) = (Vec::new(), String::new());
    while items.len() < limit {
        let (page, next) = fetch(token, (limit - items.len()).min(1000) as u32).await?;
        items.extend(page);
        token = next;
        if token.is_empty() {
            break;
        }
    }
    Ok((items, token))
}

/// Reads a stream to its end, and opens it again whenever it is cut. `accept` keeps the request up to date for that.
pub async fn follow_stream<Q: Clone, R>(
    mut request: Q,
    open: impl AsyncFn(Q) -> Result<tonic::Streaming<R>, tonic::Status>,
    mut accept: impl FnMut(R, &mut Q) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let mut has_opened = false;
    loop {
        let follow = async {
            let mut stream = open(request.clone()).await?;
            has_opened = true;
            while let Some(message) = stream.message().await? {
                accept(message, &mut request)?;
            }
            anyhow::Ok(())
        };
        match follow.await {
            Err(error) if has_opened && error.downcast_ref().is_some_and(is_transient) => {
                tokio::time::sleep(std::time::Duration::from_millis(50)).await;
            }
            result => return result,
        }
    }
}
