//! A node's settings.

use std::{net::SocketAddr, path::PathBuf};

use anyhow::ensure;
use quoron_common::{client::Address, credentials::Secret, secrets::Secrets, time::Millis, tls::TlsFiles};

#[derive(Debug)]
pub struct Config {
    pub listen: SocketAddr,
    /// How the other nodes reach this one.
    pub advertise: Address,
    /// The founding members, this node included. Empty means this node alone.
    pub peers: Vec<Address>,
    pub data_dir: PathBuf,
    pub cluster_secret: Secret,
    pub root_token: Secret,
    pub executor_token: Option<Secret>,
    pub metrics_token: Option<Secret>,
    /// How many jobs have a series of their own.
    pub metrics_jobs: usize,
    /// For channels.
    pub secrets: Secrets,
    /// Once it has been removed, it waits to be stopped, and starts empty the next time.
    pub rejoin: bool,
    pub tls: TlsFiles,
    /// Every client and executor must show a certificate too.
    pub mutual_tls: bool,
    /// Allows serving without TLS off loopback.
    pub plaintext: bool,
    /// A snapshot is taken after this much log, or the size of the last snapshot if that is more.
    pub snapshot_after_bytes: u64,
    /// Entries kept behind a snapshot, so that a follower that lags a little needs no snapshot.
    pub kept_entries: u64,
    /// Finished instances are kept this long, unless they come to more than `history_bytes`.
    pub history_age: Millis,
    pub history_bytes: u64,
    /// Keeps the cluster version from rising further, so that an upgrade can be undone.
    pub max_cluster_version: u32,
}

impl Config {
    pub(crate) fn checked(mut self) -> anyhow::Result<Self> {
        ensure!(
            self.plaintext || self.tls.is_used() || self.listen.ip().is_loopback(),
            "--listen {} is not a loopback address, so tokens would cross the network unencrypted; pass --tls-ca, --tls-cert and --tls-key, or --plaintext to accept that",
            self.listen
        );
        ensure!(self.tls.is_used() || !self.mutual_tls, "--mutual-tls needs --tls-ca, --tls-cert and --tls-key");
        if self.peers.is_empty() {
            self.peers.push(self.advertise.clone());
        }
        self.peers.sort();
        self.peers.dedup();
        ensure!(
            self.peers.contains(&self.advertise),
            "--peers does not name this node, {}; add it, or set --advertise to the name that it has there",
            self.advertise
        );
        let lesser = [("QUORON_EXECUTOR_TOKEN", &self.executor_token), ("QUORON_METRICS_TOKEN", &self.metrics_token)];
        for (name, token) in lesser.into_iter().filter_map(|(name, token)| Some((name, token.as_ref()?))) {
            let all = [&self.root_token, &self.cluster_secret]
                .into_iter()
                .chain(&self.executor_token)
                .chain(&self.metrics_token);
            ensure!(
                all.filter(|other| *other == token).count() == 1,
                "{name} must differ from the other tokens and from QUORON_CLUSTER_SECRET"
            );
        }
        ensure!(self.history_age > 0, "--history-age must be more than 0s");
        ensure!(self.history_bytes >= 1 << 20, "--history-bytes is in bytes, and must be a mebibyte or more");
        Ok(self)
    }
}
