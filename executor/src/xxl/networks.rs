//! Where the bridge may call. A name is checked each time that it is resolved, so it cannot later lead elsewhere.

use std::{
    io,
    net::{IpAddr, SocketAddr},
};

use ipnet::IpNet;

/// An address alone is a network of one.
pub fn parse(text: &str) -> Result<IpNet, &'static str> {
    let text = text.trim();
    text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)).map_err(|_| "write it like 10.0.0.0/8")
}

/// Those of the host's addresses that are allowed, if there is one.
pub async fn resolve(host: &str, allowed: &[IpNet]) -> io::Result<std::vec::IntoIter<SocketAddr>> {
    let is_allowed =
        |address: &SocketAddr| allowed.iter().any(|network| network.contains(&address.ip().to_canonical()));
    let addresses: Vec<_> =
        tokio::net::lookup_host((host.trim_matches(['[', ']']), 0)).await?.filter(is_allowed).collect();
    if addresses.is_empty() {
        return Err(io::Error::other(format!("{host} is outside the bridge's --allow-networks")));
    }
    Ok(addresses.into_iter())
}
