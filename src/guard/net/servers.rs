//! The TCP servers started inside, told apart from the host's where the two share a loopback.

use std::net::{IpAddr, SocketAddr};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};
use rustix::io::Errno;
use rustix::net::addr::SocketAddrArg;
use rustix::net::{self, SocketFlags, SocketType, sockopt};

use crate::sys::{Result, from_io, tcp_listeners};

const PRUNE_AT: usize = 1024;

/// By inode. Some may have closed since.
#[derive(Clone, Default)]
pub struct Servers(Arc<Mutex<FxHashMap<u64, Server>>>);

#[derive(Clone, Copy)]
pub struct Server {
    pub address: SocketAddr,
    /// Whether a listener on `::` takes IPv4 too.
    dual_stack: bool,
}

/// Who could take a connection.
#[derive(PartialEq)]
pub enum Holder {
    Nobody,
    /// A server inside, and no other.
    Inside,
    Outside,
}

impl Server {
    pub fn of(socket: &OwnedFd, address: SocketAddr) -> Result<Self> {
        Ok(Self {
            address,
            dual_stack: address.is_ipv6() && !sockopt::ipv6_v6only(socket)?,
        })
    }

    pub fn accepts(&self, to: IpAddr) -> bool {
        let own = self.address.ip().to_canonical();
        own == to || (own.is_unspecified() && (own.is_ipv4() == to.is_ipv4() || self.dual_stack))
    }

    fn serves(&self, to: SocketAddr) -> bool {
        self.address.port() == to.port() && self.accepts(to.ip())
    }

    /// Whether this one and a listener on `other` could take the same connection.
    fn may_overlap(&self, other: SocketAddr) -> bool {
        let other = Self::widest(other);
        let accepts = |one: &Self, other: &Self| one.accepts(other.address.ip().to_canonical());
        self.address.port() == other.address.port()
            && (accepts(self, &other) || accepts(&other, self))
    }

    /// The kernel's list of listeners does not say whether one on `::` takes IPv4 too.
    fn widest(address: SocketAddr) -> Self {
        Self {
            address,
            dual_stack: address.is_ipv6(),
        }
    }

    /// Whether some listener overlaps this one, whose socket is `own`, as the kernel sees it.
    fn is_overlapped(&self, own: &OwnedFd) -> Result<bool> {
        let family = self.address.as_any().address_family();
        let probe = net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
        sockopt::set_socket_reuseaddr(&probe, true)?;
        if self.address.is_ipv6() {
            sockopt::set_ipv6_v6only(&probe, !self.dual_stack)?;
        }
        // Without this option on both, the probe would collide with `own` itself.
        let was_reusable = sockopt::socket_reuseaddr(own)?;
        sockopt::set_socket_reuseaddr(own, true)?;
        let bound = net::bind(&probe, &self.address);
        sockopt::set_socket_reuseaddr(own, was_reusable)?;
        Ok(bound == Err(Errno::ADDRINUSE))
    }
}

impl Servers {
    pub fn add(&self, inode: u64, server: Server) -> Result<()> {
        if self.0.lock().len() >= PRUNE_AT {
            self.alive()?;
        }
        self.0.lock().insert(inode, server);
        Ok(())
    }

    /// The servers that still listen. The rest are forgotten.
    pub fn alive(&self) -> Result<Vec<Server>> {
        let mut servers = self.0.lock();
        let listeners = tcp_listeners::listeners().map_err(from_io)?;
        let listening: FxHashSet<_> = listeners.iter().map(|(_, inode)| *inode).collect();
        servers.retain(|inode, _| listening.contains(inode));
        Ok(servers.values().copied().collect())
    }

    /// Whether `server` would share a port with one of the host's, as `SO_REUSEPORT` lets it.
    pub fn would_join_the_host(&self, server: Server, socket: &OwnedFd) -> Result<bool> {
        let (servers, listeners) = (self.0.lock(), tcp_listeners::listeners().map_err(from_io)?);
        let shares_port = listeners
            .iter()
            .any(|(address, inode)| server.may_overlap(*address) && !servers.contains_key(inode));
        Ok(shares_port && server.is_overlapped(socket)?)
    }

    /// Cheap, and true also for a server that has closed.
    pub fn has_served(&self, to: SocketAddr) -> bool {
        self.0.lock().values().any(|server| server.serves(to))
    }

    pub fn holder(&self, to: SocketAddr) -> Result<Holder> {
        let servers = self.0.lock();
        let mut holder = Holder::Nobody;
        for (address, inode) in tcp_listeners::listeners().map_err(from_io)? {
            match servers.get(&inode).filter(|own| own.address == address) {
                Some(own) if own.serves(to) => holder = Holder::Inside,
                None if Server::widest(address).serves(to) => return Ok(Holder::Outside),
                _ => {}
            }
        }
        Ok(holder)
    }

    /// Whether a connection just made to `to` cannot have gone to the host.
    pub fn stayed_inside(&self, to: SocketAddr) -> bool {
        self.holder(to)
            .is_ok_and(|holder| holder != Holder::Outside)
    }
}
