//! The made-up addresses at which the sandbox finds the proxy, the nameserver and allowed hosts.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV4};

use crate::policy::hosts::host::canonical_address;

/// The proxy variables for the command. Loopback bypasses the proxy, to reach servers inside.
pub fn variables() -> Vec<(String, String)> {
    let proxy = format!("http://{PROXY}");
    let direct = "localhost,.localhost,127.0.0.1,::1,0.0.0.0";
    [
        ("http_proxy", proxy.as_str()),
        ("https_proxy", &proxy),
        ("no_proxy", direct),
    ]
    .into_iter()
    .flat_map(|(name, value)| {
        [name.to_owned(), name.to_uppercase()].map(|name| (name, value.to_owned()))
    })
    .collect()
}

/// Where the kernel would really take a connection to `to`.
pub fn destination(to: SocketAddr) -> SocketAddr {
    SocketAddr::new(canonical_address(to.ip()), to.port())
}

/// Where the sandbox finds the HTTP proxy. Nothing listens there: the guard hands the connection over.
pub const PROXY: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(127, 77, 0, 1), 3128);

pub const NAMESERVER: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(127, 77, 0, 53), 53);

/// The sandbox's `/etc/resolv.conf`. It asks over TCP, since UDP never leaves the sandbox.
pub const RESOLV_CONF: &str = "nameserver 127.77.0.53\nsearch .\noptions use-vc\n";

/// Whether `address` is one of the gate's own, in 127.77.0.0/16.
pub fn is_synthetic(address: IpAddr) -> bool {
    matches!(address.to_canonical(), IpAddr::V4(address) if address.octets()[..2] == [127, 77])
}
