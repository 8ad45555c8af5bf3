//! Clusters with a cloud's network or disks.

use std::time::Duration;

use quoron_tests::{Cluster, Output, Proxy, free_address};

/// Each way, on every link: everybody reaches a node through its relay.
const DELAY: Duration = Duration::from_millis(1);

pub async fn with_network_delay() -> (Cluster, Vec<Proxy>) {
    let (mut cluster, listening) = (Cluster::prepare(&[]), [(); 3].map(|()| free_address()));
    cluster.listening = listening.to_vec();
    cluster.grow(3);
    let mut relays = Vec::new();
    for (address, node) in cluster.addresses.iter().zip(&listening) {
        relays.push(Proxy::delaying(address.clone(), node, DELAY).await);
    }
    cluster.settled(3).await;
    (cluster, relays)
}

pub async fn with_slow_syncs() -> Cluster {
    let mut cluster = Cluster::prepare(&[]);
    let library = cluster.home().join("slow_sync.so");
    let mut compiler = tokio::process::Command::new("cc");
    Output::of(compiler.args(["-shared", "-fPIC", "-xc", "-", "-o"]).arg(&library), include_str!("slow_sync.c"))
        .await
        .ok();
    cluster.env.push((None, "LD_PRELOAD", library.display().to_string()));
    cluster.grow(3);
    cluster.settled(3).await;
    cluster
}
