//! The socket calls. The guard makes each on the caller's own socket, with the address it judged.

mod bound;
pub mod forward;
mod inet;
mod servers;
mod sockets;
mod unix;

use std::os::fd::{AsFd, OwnedFd};

use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{self, OFlags};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, Shutdown, SocketFlags, SocketType, sockopt};

use super::caller::{Caller, DONE, Outcome, Reply};
use crate::sys::{Result, alarm, socket};

/// The bits of a socket's type that are not flags.
pub const KIND_BITS: i32 = 0xf;

#[derive(Default)]
pub struct Network {
    pub forwards: forward::Forwards,
    sockets: sockets::Sockets,
    handoff: inet::HandoffListener,
    servers: servers::Servers,
    bound: bound::Bound,
    /// Held until a new server is on record. Till then it would pass for the host's.
    starting_server: Mutex<()>,
}

pub fn socket(caller: &Caller) -> Outcome {
    let (walls, domain, flags, protocol) = (
        &caller.guard.walls,
        caller.int(0),
        caller.int(1),
        caller.int(2),
    );
    // sendmsg(2) carries its address in memory, so a datagram socket is confined by the kernel or
    // not at all. Where it is not, the socket still serves for ioctls and address look-ups.
    let can_send = match (domain, flags & KIND_BITS, protocol) {
        (libc::AF_UNIX, libc::SOCK_STREAM | libc::SOCK_SEQPACKET, _) => true,
        (libc::AF_UNIX, _, _) => walls.scoped_sockets,
        (libc::AF_INET | libc::AF_INET6, libc::SOCK_STREAM, 0 | libc::IPPROTO_TCP) => true,
        (libc::AF_INET | libc::AF_INET6, libc::SOCK_DGRAM, 0 | libc::IPPROTO_UDP) => {
            walls.namespaces.isolate_network()
        }
        (libc::AF_INET | libc::AF_INET6, libc::SOCK_RAW, _) => return Err(Errno::PERM),
        (libc::AF_INET | libc::AF_INET6, _, _) => return Err(Errno::PROTONOSUPPORT),
        (libc::AF_NETLINK, _, libc::NETLINK_ROUTE | libc::NETLINK_SOCK_DIAG) => true,
        (libc::AF_NETLINK, _, _) => return Err(Errno::PROTONOSUPPORT),
        _ => return Err(Errno::AFNOSUPPORT),
    };
    if can_send && walls.borrows_sockets {
        return Ok(Reply::Resume);
    }
    let file = socket::create(domain, flags, protocol)?;
    if !can_send {
        // An unconnected UDP socket reports this, and is shut down all the same.
        net::shutdown(&file, Shutdown::Write)
            .or_else(|error| (error == Errno::NOTCONN).ok_or(error))?;
        socket::drop_incoming(file.as_fd())?;
    }
    if !walls.borrows_sockets {
        caller.guard.network.sockets.keep(caller.guard, &file)?;
    }
    Ok(Reply::File {
        file,
        close_on_exec: flags & libc::SOCK_CLOEXEC != 0,
    })
}

/// A pair of datagram sockets could be aimed at any address. A packet pair keeps message
/// boundaries as well, and cannot.
pub fn datagram_pair(caller: &Caller) -> Outcome {
    let flags = SocketFlags::from_bits_retain(caller.mode(1) & !KIND_BITS.cast_unsigned());
    let (a, b) = net::socketpair(
        AddressFamily::UNIX,
        SocketType::SEQPACKET,
        flags | SocketFlags::CLOEXEC,
        None,
    )?;
    // Tried first, so that a bad pointer leaves the caller no stray descriptors.
    caller.write(caller.argument(3), &[0; 8])?;
    let add = |end: OwnedFd| {
        caller.guard.listener.add_file(
            caller.call.id,
            end.as_fd(),
            flags.contains(SocketFlags::CLOEXEC),
        )
    };
    let numbers = [add(a)?, add(b)?].map(i32::to_ne_bytes);
    caller
        .write(caller.argument(3), numbers.as_flattened())
        .and(DONE)
}

pub fn connect(caller: &Caller) -> Outcome {
    let socket = caller
        .guard
        .network
        .sockets
        .borrow(caller)?
        .ok_or(Errno::ISCONN)?;
    let address = read_address(caller)?;
    match sockopt::socket_domain(&socket)? {
        AddressFamily::UNIX => unix::connect(caller, socket, address),
        family @ (AddressFamily::INET | AddressFamily::INET6) => {
            inet::connect(caller, socket, family, &address)
        }
        AddressFamily::NETLINK => socket::connect(socket.as_fd(), &address).and(DONE),
        _ => Err(Errno::AFNOSUPPORT),
    }
}

pub fn bind(caller: &Caller) -> Outcome {
    let sockets = &caller.guard.network.sockets;
    let socket = sockets.borrow(caller)?.ok_or(Errno::INVAL)?;
    let address = read_address(caller)?;
    let bind = || match sockopt::socket_domain(&socket)? {
        AddressFamily::UNIX => unix::bind(caller, &socket, &address),
        family @ (AddressFamily::INET | AddressFamily::INET6) => {
            inet::bind(caller, &socket, family, &address)
        }
        AddressFamily::NETLINK => socket::bind(socket.as_fd(), &address),
        _ => Err(Errno::AFNOSUPPORT),
    };
    match bind() {
        // The guard's own copy of a socket that its owner has closed may be what holds the address.
        Err(Errno::ADDRINUSE) if sockets.drop_closed(caller.guard)? => bind(),
        result => result,
    }?;
    sockets.mark_bound(&socket).and(DONE)
}

pub fn listen(caller: &Caller) -> Outcome {
    let sockets = &caller.guard.network.sockets;
    // With no copy left it is listening already, or is connected; only the backlog is lost.
    let Some(socket) = sockets.borrow(caller)? else {
        return DONE;
    };
    caller.still_waiting()?;
    match sockopt::socket_domain(&socket)? {
        AddressFamily::INET | AddressFamily::INET6 => inet::listen(caller, &socket, caller.int(1))?,
        _ => net::listen(&socket, caller.int(1))?,
    }
    sockets.release(&socket);
    DONE
}

fn read_address(caller: &Caller) -> Result<Vec<u8>> {
    let length = usize::try_from(caller.int(2))
        .ok()
        .filter(|&length| length <= size_of::<libc::sockaddr_storage>());
    let mut address = vec![0; length.ok_or(Errno::INVAL)?];
    caller.read(caller.argument(1), &mut address)?;
    caller.still_waiting()?;
    Ok(address)
}

fn is_blocking(socket: &OwnedFd) -> Result<bool> {
    Ok(!fs::fcntl_getfl(socket)?.contains(OFlags::NONBLOCK))
}

/// Runs `call` with the socket non-blocking, so that a full backlog cannot stall the guard.
/// The owner shares that flag; if it clears it meanwhile, the error is `busy` all the same.
fn without_blocking(
    socket: &OwnedFd,
    busy: Errno,
    call: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let blocking = is_blocking(socket)?;
    if blocking {
        rustix::io::ioctl_fionbio(socket, true)?;
    }
    let result = alarm::interrupting(call);
    if blocking {
        rustix::io::ioctl_fionbio(socket, false)?;
    }
    result.map_err(|error| if error == Errno::INTR { busy } else { error })
}

fn is_ready(socket: impl AsFd, events: PollFlags, within: Timespec) -> bool {
    poll(&mut [PollFd::new(&socket, events)], Some(&within)).is_ok_and(|ready| ready > 0)
}

fn inode(socket: &OwnedFd) -> Result<u64> {
    Ok(fs::fstat(socket)?.st_ino)
}
