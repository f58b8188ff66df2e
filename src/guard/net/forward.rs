//! Makes a server inside the network namespace reachable from the host, at the same address.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::io::Errno;

use super::servers::Server;
use crate::base::relay;
use crate::guard::Guard;
use crate::protocol::messages::Request;
use crate::sys::Result;

/// A server that closes says nothing, so while there are forwards they are checked this often.
pub const FORWARD_CHECK: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Forwards(Mutex<Vec<Forward>>);

#[derive(Clone)]
pub struct Forward {
    /// On the host. It does not block.
    pub listener: Arc<TcpListener>,
    to: SocketAddr,
}

/// The addresses inside at which the host should find `server`.
fn addresses(server: Server) -> impl Iterator<Item = SocketAddr> {
    let own = server.address.ip().to_canonical();
    let loopback = [
        IpAddr::from(Ipv4Addr::LOCALHOST),
        Ipv6Addr::LOCALHOST.into(),
    ];
    let ips = if own.is_unspecified() {
        loopback.to_vec()
    } else {
        vec![own]
    };
    ips.into_iter()
        .filter(move |&ip| server.accepts(ip))
        .map(move |ip| SocketAddr::new(ip, server.address.port()))
}

impl Forwards {
    /// Fails as bind(2) would on the host, so that a dev server moves on to a port that is free there.
    pub fn check_free(&self, guard: &Guard, server: Server) -> Result<()> {
        let forwards = self.0.lock();
        let mut new =
            addresses(server).filter(|&to| forwards.iter().all(|forward| forward.to != to));
        let taken = new.any(|to| {
            guard.supervisor.ask_for_file(Request::Listen(to)).err() == Some(Errno::ADDRINUSE)
        });
        if taken { Err(Errno::ADDRINUSE) } else { Ok(()) }
    }

    pub fn add(&self, guard: &Guard, server: Server) {
        let mut forwards = self.0.lock();
        for to in addresses(server) {
            // The host may lack IPv6, or use the port that the kernel picked. The server works inside even so.
            if forwards.iter().all(|forward| forward.to != to)
                && let Ok(listener) = guard.supervisor.ask_for_file(Request::Listen(to))
            {
                forwards.push(Forward {
                    listener: Arc::new(listener.into()),
                    to,
                });
            }
        }
        guard.wake();
    }

    /// Frees the host's ports of the servers that have closed.
    pub fn prune(&self, guard: &Guard) {
        let mut forwards = self.0.lock();
        if !forwards.is_empty()
            && let Ok(servers) = guard.network.servers.alive()
        {
            let served: Vec<_> = servers.into_iter().flat_map(addresses).collect();
            for closed in forwards.extract_if(.., |forward| !served.contains(&forward.to)) {
                // The main loop may still hold it, in poll(2).
                let _ = rustix::net::shutdown(&*closed.listener, rustix::net::Shutdown::Read);
            }
        }
    }

    pub fn current(&self) -> Vec<Forward> {
        self.0.lock().clone()
    }
}

impl Forward {
    pub fn accept(&self) {
        while let Ok((client, _)) = self.listener.accept() {
            // On failure the connection is closed, which the client sees.
            let _ = relay::relay(client, self.to, || true);
        }
    }
}
