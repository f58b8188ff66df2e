//! TCP and UDP. A connection goes to a server inside or to the gate, and a server listens on
//! loopback alone unless its port is published.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6, TcpListener, TcpStream};
use std::os::fd::{AsFd, OwnedFd};

use parking_lot::Mutex;
use rustix::event::{PollFlags, Timespec};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketType, sockopt};

use super::servers::{Holder, Server};
use super::{inode, is_blocking, is_ready, without_blocking};
use crate::base::relay;
use crate::guard::Guard;
use crate::guard::caller::{Caller, DONE, Outcome};
use crate::guard::waiting::later;
use crate::protocol::addresses::{self, destination};
use crate::protocol::messages::{Notice, Request};
use crate::sys::{Result, from_io, from_nix, socket};

/// A loopback handshake is over before connect(2) returns, unless the machine is very busy.
const HANDSHAKE: Timespec = Timespec {
    tv_sec: 3,
    tv_nsec: 0,
};
/// After this long, a server's backlog is taken to be full. The SYN is not repeated for a second.
const PROMPT_HANDSHAKE: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 2_000_000,
};

/// The listener that outbound connections are really made to. The guard alone accepts on it.
#[derive(Default)]
pub struct HandoffListener(Mutex<Option<(TcpListener, SocketAddr)>>);

/// `None` for anything but a whole IPv4 or IPv6 address.
fn parse(address: &[u8]) -> Option<SocketAddr> {
    let (family, rest) = address.split_first_chunk()?;
    let (port, rest) = rest.split_first_chunk()?;
    let port = u16::from_be_bytes(*port);
    match u16::from_ne_bytes(*family).into() {
        libc::AF_INET if rest.len() >= 12 => Some((*rest.first_chunk::<4>()?, port).into()),
        libc::AF_INET6 => {
            let (ip, scope) = rest.get(4..)?.split_first_chunk::<16>()?;
            let scope = scope
                .first_chunk()
                .map_or(0, |scope| u32::from_ne_bytes(*scope));
            Some(SocketAddrV6::new((*ip).into(), port, 0, scope).into())
        }
        _ => None,
    }
}

/// The address, if it is one for this socket.
fn address_for(family: AddressFamily, address: &[u8]) -> Result<SocketAddr> {
    let address = parse(address).ok_or(Errno::INVAL)?;
    (address.is_ipv4() == (family == AddressFamily::INET))
        .then_some(address)
        .ok_or(Errno::AFNOSUPPORT)
}

/// `to`, spelled for a socket of the same family as `like`.
fn spelled_like(like: SocketAddr, to: SocketAddr) -> SocketAddr {
    match to.ip() {
        IpAddr::V4(ip) if like.is_ipv6() => (ip.to_ipv6_mapped(), to.port()).into(),
        _ => to,
    }
}

pub fn connect(caller: &Caller, socket: OwnedFd, family: AddressFamily, address: &[u8]) -> Outcome {
    let guard = caller.guard;
    // It dissolves an association, and reaches nobody.
    if address.starts_with(&(libc::AF_UNSPEC as u16).to_ne_bytes()) {
        return socket::connect(socket.as_fd(), address).and(DONE);
    }
    if sockopt::socket_type(&socket)? == SocketType::DGRAM {
        // It is in the network namespace or cannot send, so this only picks a route.
        let is_local =
            parse(address).is_some_and(|address| destination(address).ip().is_loopback());
        return if is_local {
            socket::connect(socket.as_fd(), address).and(DONE)
        } else {
            Err(Errno::NETUNREACH)
        };
    }
    let asked = address_for(family, address)?;
    let to = destination(asked);
    if net::getpeername(&socket).is_ok() {
        return Err(Errno::ISCONN);
    }
    let (network, is_isolated) = (&guard.network, guard.walls.namespaces.isolate_network());
    if !is_isolated {
        confine_to_loopback(&socket)?;
    }
    if to.ip().is_loopback() && !addresses::is_synthetic(to.ip()) && network.servers.has_served(to)
    {
        match network.servers.holder(to)? {
            Holder::Inside if is_isolated => {
                return connect_in_namespace(guard, socket, spelled_like(asked, to));
            }
            Holder::Inside => return connect_beside_the_host(guard, &socket, asked).and(DONE),
            // Otherwise the gate would find the closed server's forward, and take it for the host's.
            _ => network.forwards.prune(guard),
        }
    }
    let program = caller.program();
    if to != addresses::PROXY.into() {
        guard.supervisor.ask(
            Request::Admit {
                to,
                program: program.clone(),
            },
            None,
        )?;
    }
    let far_end = guard.network.handoff.connect(&socket, asked)?;
    guard
        .supervisor
        .tell(Notice::Serve { to, program }, Some(far_end.as_fd()));
    guard.network.sockets.release(&socket);
    DONE
}

/// Connects to a server inside, on the host's loopback. The socket is never left connecting: its
/// server could close, and the repeated SYN would reach whoever listens there next.
fn connect_beside_the_host(guard: &Guard, socket: &OwnedFd, asked: SocketAddr) -> Result<()> {
    let (network, to) = (&guard.network, destination(asked));
    start_connecting(socket, spelled_like(asked, to))?;
    let has_ended = is_ready(socket, PollFlags::OUT, PROMPT_HANDSHAKE);
    // The owner can take the error, or shut the socket down, so only a peer is proof.
    let is_connected = has_ended && net::getpeername(socket).is_ok();
    if !is_connected || !network.servers.stayed_inside(to) {
        net::connect_unspec(socket)?;
        if has_ended {
            return Err(Errno::CONNREFUSED);
        }
        let (far_end, servers) = (
            network.handoff.connect(socket, asked)?,
            network.servers.clone(),
        );
        relay::relay(far_end, to, move || servers.stayed_inside(to)).map_err(from_io)?;
    }
    network.sockets.release(socket);
    Ok(())
}

fn try_connecting(socket: &OwnedFd, to: SocketAddr) -> Result<()> {
    without_blocking(socket, Errno::INPROGRESS, || net::connect(socket, &to))
}

fn start_connecting(socket: &OwnedFd, to: SocketAddr) -> Result<()> {
    match try_connecting(socket, to) {
        Err(Errno::INPROGRESS) => Ok(()),
        result => result,
    }
}

fn connect_in_namespace(guard: &Guard, socket: OwnedFd, to: SocketAddr) -> Outcome {
    let blocking = is_blocking(&socket)?;
    let attempt = move |guard: &Guard| {
        let mut result = try_connecting(&socket, to);
        if blocking && result == Err(Errno::INPROGRESS) {
            // Asking again is what tells the outcome.
            result = try_connecting(&socket, to);
        }
        match result {
            Err(Errno::INPROGRESS | Errno::ALREADY) if blocking => return None,
            Ok(()) | Err(Errno::INPROGRESS) => guard.network.sockets.release(&socket),
            Err(_) => {}
        }
        Some(result.and(DONE))
    };
    attempt(guard).unwrap_or_else(|| later(None, attempt))
}

impl HandoffListener {
    /// Connects `socket`, and returns the other end of the connection.
    fn connect(&self, socket: &OwnedFd, asked: SocketAddr) -> Result<TcpStream> {
        let mut handoff = self.0.lock();
        let (handoff, address) = match &mut *handoff {
            Some(handoff) => handoff,
            None => handoff.insert(Self::open().map_err(from_io)?),
        };
        if asked.is_ipv6() && sockopt::ipv6_v6only(socket)? {
            sockopt::set_ipv6_v6only(socket, false)?;
        }
        start_connecting(socket, spelled_like(asked, *address))?;
        let own = destination(local_address(socket)?);
        loop {
            match handoff.accept().map_err(from_io) {
                Ok((far_end, peer)) if peer == own => return Ok(far_end),
                // Whoever else has connected is turned away.
                Ok(_) => {}
                Err(Errno::AGAIN) if is_ready(&*handoff, PollFlags::IN, HANDSHAKE) => {}
                Err(Errno::AGAIN) => return Err(Errno::TIMEDOUT),
                Err(error) => return Err(error),
            }
        }
    }

    fn open() -> std::io::Result<(TcpListener, SocketAddr)> {
        let handoff = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        handoff.set_nonblocking(true)?;
        handoff.local_addr().map(|address| (handoff, address))
    }
}

fn local_address(socket: &OwnedFd) -> Result<SocketAddr> {
    net::getsockname(socket)?.try_into()
}

pub fn bind(
    caller: &Caller,
    socket: &OwnedFd,
    family: AddressFamily,
    address: &[u8],
) -> Result<()> {
    let guard = caller.guard;
    let mut address = address_for(family, address)?;
    if sockopt::socket_type(socket)? == SocketType::STREAM && address.port() != 0 {
        if guard.walls.namespaces.isolate_network() {
            guard
                .network
                .forwards
                .check_free(guard, Server::of(socket, address)?)?;
        }
        if guard.policy.published_ports.contains(&address.port()) {
            // Widened, `::1` must still leave room for a second listener on 127.0.0.1.
            if address.ip() == Ipv6Addr::LOCALHOST {
                sockopt::set_ipv6_v6only(socket, true)?;
            }
            address.set_ip(if address.is_ipv4() {
                Ipv4Addr::UNSPECIFIED.into()
            } else {
                Ipv6Addr::UNSPECIFIED.into()
            });
            return net::bind(socket, &address);
        }
    }
    // The network namespace has no other address, so neither has a sandbox without one.
    if !destination(address).ip().is_loopback() && !address.ip().is_multicast() {
        return Err(Errno::ADDRNOTAVAIL);
    }
    net::bind(socket, &address)
}

pub fn listen(caller: &Caller, socket: &OwnedFd, backlog: i32) -> Result<()> {
    let (guard, network) = (caller.guard, &caller.guard.network);
    let server = || Server::of(socket, local_address(socket)?);
    let is_isolated = guard.walls.namespaces.isolate_network();
    let _turn = network.starting_server.lock();
    // The owner can still change `SO_REUSEPORT`, and an address that it did not bind: neither
    // may spare a socket one of these steps.
    if !is_isolated {
        let server = server()?;
        if !guard
            .policy
            .published_ports
            .contains(&server.address.port())
        {
            confine_to_loopback(socket)?;
        }
        if network.servers.would_join_the_host(server, socket)? {
            return Err(Errno::ADDRINUSE);
        }
    }
    net::listen(socket, backlog)?;
    let server = server()?;
    network.servers.add(inode(socket)?, server)?;
    if is_isolated {
        network.forwards.add(guard, server);
    }
    Ok(())
}

/// Whatever its addresses, the socket then uses loopback alone. Fails if its owner has chosen
/// another device: once set, only a process with capabilities can change it.
fn confine_to_loopback(socket: &OwnedFd) -> Result<()> {
    use nix::sys::socket::sockopt::BindToDevice;
    use nix::sys::socket::{getsockopt, setsockopt};
    let is_confined = || getsockopt(socket, BindToDevice).is_ok_and(|device| device == "lo");
    match setsockopt(socket, BindToDevice, &"lo".into()) {
        Err(error) if !is_confined() => Err(from_nix(error)),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::socket;

    /// The kernel is the oracle: a UDP socket is connected, which sends nothing.
    #[test]
    fn addresses_are_read_as_the_kernel_reads_them() {
        let mut random = fastrand::Rng::with_seed(3);
        let mut accepted = 0;
        for _ in 0..2000 {
            let family = random.choice([libc::AF_INET, libc::AF_INET6]).unwrap();
            let loopback = [127, random.u8(..), random.u8(..), random.u8(1..255)];
            let ip = random
                .choice([loopback, [0; 4]])
                .map(Ipv4Addr::from)
                .unwrap();
            let mut address =
                [(family as u16).to_ne_bytes(), random.u16(1..).to_be_bytes()].concat();
            match family {
                libc::AF_INET => address.extend(ip.octets()),
                _ => address.extend([0; 4].into_iter().chain(ip.to_ipv6_mapped().octets())),
            }
            address.resize(random.usize(..40), 0);
            let Ok(socket) = socket::create(family, libc::SOCK_DGRAM, 0) else {
                continue;
            };
            let peer =
                socket::connect(socket.as_fd(), &address).and_then(|()| net::getpeername(&socket));
            let peer = peer
                .ok()
                .flatten()
                .map(|peer| SocketAddr::try_from(peer).unwrap());
            accepted += usize::from(peer.is_some());
            assert_eq!(
                parse(&address).map(destination),
                peer.map(destination),
                "{address:?}"
            );
        }
        assert!(accepted > 500);
    }
}
