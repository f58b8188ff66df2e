//! Unix sockets: those bound inside can be reached, and those that `--allow-socket` names.

use std::ffi::OsStr;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};

use nix::sys::socket::getsockopt;
use nix::sys::socket::sockopt::PeerCredentials;
use rustix::fs::{FileType, OFlags};
use rustix::io::Errno;
use rustix::net::{
    self, AddressFamily, Shutdown, SocketAddrUnix, SocketFlags, SocketType, sockopt,
};

use super::bound::Key;
use super::{is_blocking, without_blocking};
use crate::base::denial::{Cause, Kind};
use crate::base::file_stat::FileStat;
use crate::base::path::{open_canonical, open_parent, path_of};
use crate::base::text::shell_word;
use crate::guard::Guard;
use crate::guard::caller::{Caller, DONE, Name, Outcome};
use crate::guard::files::entries::{judge_new, locate_new};
use crate::guard::files::locate::{self, Follow, Place, locate};
use crate::guard::waiting::later;
use crate::protocol::messages::Request;
use crate::sys::{Result, socket};

#[derive(Debug, PartialEq)]
enum Address<'a> {
    Path(&'a [u8]),
    Abstract(&'a [u8]),
    /// Names no socket: the kernel picks a name, dissolves an association, or refuses it.
    Nothing,
}

fn parse(address: &[u8]) -> Address<'_> {
    let family = (libc::AF_UNIX as u16).to_ne_bytes();
    match address
        .strip_prefix(&family)
        .filter(|_| address.len() <= size_of::<libc::sockaddr_un>())
    {
        None | Some([]) => Address::Nothing,
        Some([0, name @ ..]) => Address::Abstract(name),
        Some(path) => Address::Path(path.split(|&byte| byte == 0).next().unwrap_or_default()),
    }
}

fn name(path: &[u8]) -> Name {
    Name {
        start: libc::AT_FDCWD,
        path: path.to_owned(),
    }
}

pub fn bind(caller: &Caller, socket: &OwnedFd, address: &[u8]) -> Result<()> {
    let bound = &caller.guard.network.bound;
    let Address::Path(path) = parse(address) else {
        socket::bind(socket.as_fd(), address)?;
        // The kernel may have picked the name.
        let own = SocketAddrUnix::try_from(net::getsockname(socket)?)?;
        return match own.abstract_name() {
            Some(name) => bound.add(abstract_key(socket, name)?, socket),
            None => Ok(()),
        };
    };
    let found = locate::exclusive(caller, || locate_new(caller, &name(path), false));
    let (place, _lock) = found.map_err(|error| match error {
        Errno::EXIST => Errno::ADDRINUSE,
        error => error,
    })?;
    judge_new(caller, &place)?.creating_with_mode(0, |_| bind_path(socket, path, &place))?;
    let file = open_canonical(&place.path, OFlags::PATH | OFlags::NOFOLLOW, 0)?;
    if has_no_server(socket, &file)? {
        bound.add(Key::File(FileStat::of(&file)?.identity), socket)?;
    }
    Ok(())
}

/// The file of a socket that was just bound leads to no listener yet. One that does was swapped in,
/// by another sandbox. Datagram sockets are left to the kernel, or cannot send.
fn has_no_server(socket: &OwnedFd, file: &OwnedFd) -> Result<bool> {
    let (kind, flags) = (
        sockopt::socket_type(socket)?,
        SocketFlags::CLOEXEC | SocketFlags::NONBLOCK,
    );
    let probe = net::socket_with(AddressFamily::UNIX, kind, flags, None)?;
    let outcome = net::connect(&probe, &SocketAddrUnix::new(path_of(file))?);
    Ok(outcome
        == if kind == SocketType::DGRAM {
            Ok(())
        } else {
            Err(Errno::CONNREFUSED)
        })
}

fn abstract_key(socket: &OwnedFd, name: &[u8]) -> Result<Key> {
    Ok(Key::Abstract(
        sockopt::socket_type(socket)?,
        name.to_owned(),
    ))
}

/// A socket remembers the path that it was bound with, so that is kept wherever it is certain
/// to mean the same for the guard.
fn bind_path(socket: &OwnedFd, given: &[u8], place: &Place) -> Result<()> {
    let parts = || {
        Path::new(OsStr::from_bytes(given))
            .components()
            .filter(|&part| part != Component::CurDir)
    };
    let (folder, path) =
        if place.aliases.is_empty() && parts().all(|part| part != Component::ParentDir) {
            let start = place
                .path
                .ancestors()
                .nth(parts().count())
                .unwrap_or(Path::new("/"));
            (open_canonical(start, OFlags::PATH, 0)?, given)
        } else {
            let (parent, file_name) = open_parent(&place.path)?;
            (parent, file_name.as_bytes())
        };
    // The guard's threads share one working directory.
    static WORKING_DIRECTORY: parking_lot::Mutex<()> = parking_lot::Mutex::new(());
    let _turn = WORKING_DIRECTORY.lock();
    rustix::process::fchdir(folder)?;
    let result = socket::bind(
        socket.as_fd(),
        &[&(libc::AF_UNIX as u16).to_ne_bytes(), path].concat(),
    );
    rustix::process::chdir(c"/").and(result)
}

pub fn connect(caller: &Caller, socket: OwnedFd, address: Vec<u8>) -> Outcome {
    let guard = caller.guard;
    match parse(&address) {
        Address::Path(path) => {
            let (place, _) =
                locate::shared(caller, || locate(caller, &name(path), Follow::Always))?;
            let facts = place.existing()?.facts;
            if facts.kind != FileType::Socket {
                return Err(Errno::CONNREFUSED);
            }
            if guard.network.bound.has_file(facts.identity) {
                let pinned = place.found.ok_or(Errno::NOENT)?.pinned;
                return finish(guard, socket, move |_, socket| {
                    net::connect(socket, &SocketAddrUnix::new(path_of(&pinned))?)
                });
            }
            if place.named && guard.policy.allows_socket(&place.path) {
                let path = place.canonical()?;
                return finish(guard, socket, move |guard, socket| {
                    guard
                        .supervisor
                        .ask(Request::ConnectUnix(path.clone()), Some(socket.as_fd()))
                        .map(drop)
                });
            }
            // One left over from an earlier run: tools replace it once they see this error.
            if guard
                .supervisor
                .ask(Request::IsStaleSocket(place.canonical()?), None)
                .is_ok()
            {
                return Err(Errno::CONNREFUSED);
            }
            let path = place.path.to_string_lossy();
            Err(caller.refuse(
                Kind::Connect,
                &*path,
                outside(format!("--allow-socket {}", shell_word(&path))),
            ))
        }
        Address::Abstract(name) if !guard.walls.namespaces.isolate_network() => {
            let key = abstract_key(&socket, name)?;
            if !guard.network.bound.is_held(&key)? {
                return Err(refuse_abstract(caller, name));
            }
            finish(guard, socket, move |guard, socket| {
                connect_abstract(guard, socket, &key, &address)
            })
        }
        _ => finish(guard, socket, move |_, socket| {
            socket::connect(socket.as_fd(), &address)
        }),
    }
}

fn outside(fix: String) -> Cause {
    Cause::built_in("Unix sockets made outside the sandbox are closed", fix)
}

/// Connects, waiting if the server's backlog is full and the socket is a blocking one.
fn finish(
    guard: &Guard,
    socket: OwnedFd,
    connect: impl Fn(&Guard, &OwnedFd) -> Result<()> + Send + 'static,
) -> Outcome {
    let blocking = is_blocking(&socket)?;
    let attempt = move |guard: &Guard| match without_blocking(&socket, Errno::AGAIN, || {
        connect(guard, &socket)
    }) {
        Err(Errno::AGAIN) if blocking => None,
        Err(error) => Some(Err(error)),
        Ok(()) => {
            // A datagram socket can be connected again.
            if sockopt::socket_type(&socket) != Ok(SocketType::DGRAM) {
                guard.network.sockets.release(&socket);
            }
            Some(DONE)
        }
    };
    attempt(guard).unwrap_or_else(|| later(None, attempt))
}

/// The names are the host's too, and one passes to whoever binds it next: so each attempt is
/// judged, and its outcome confirmed.
fn connect_abstract(guard: &Guard, socket: &OwnedFd, key: &Key, address: &[u8]) -> Result<()> {
    if !guard.network.bound.is_held(key)? {
        return Err(Errno::CONNREFUSED);
    }
    socket::connect(socket.as_fd(), address)?;
    // The peer is whoever called listen(2), and inside that is the guard.
    let is_inside = getsockopt(socket, PeerCredentials)
        .is_ok_and(|peer| peer.pid().cast_unsigned() == std::process::id());
    if is_inside || matches!(key, Key::Abstract(SocketType::DGRAM, _)) {
        return Ok(());
    }
    net::shutdown(socket, Shutdown::Both).and(Err(Errno::CONNREFUSED))
}

/// A name that nobody has is not worth a denial. The table can be misled, and only picks the error.
fn refuse_abstract(caller: &Caller, name: &[u8]) -> Errno {
    let shown = name.iter().map(|&byte| if byte == 0 { b'@' } else { byte });
    let row_end: Vec<_> = b" @".iter().copied().chain(shown).chain(*b"\n").collect();
    let table = std::fs::read("/proc/net/unix");
    if table.is_ok_and(|table| memchr::memmem::find(&table, &row_end).is_none()) {
        return Errno::CONNREFUSED;
    }
    let fix = "none for an abstract socket; use its path with --allow-socket, if it has one";
    let target = format!("@{}", String::from_utf8_lossy(name));
    caller.refuse(Kind::Connect, target, outside(fix.to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::socket;

    /// The kernel is the oracle: it must bind exactly the name that `parse` reports.
    #[test]
    fn abstract_addresses_are_read_as_the_kernel_reads_them() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..2000 {
            let mut address = [(libc::AF_UNIX as u16).to_ne_bytes(), [0, 0]].concat();
            address.extend(std::process::id().to_ne_bytes());
            let length = random.usize(..120);
            address.extend(std::iter::repeat_with(|| random.u8(..4)).take(length));
            let socket = socket::create(libc::AF_UNIX, libc::SOCK_STREAM, 0).unwrap();
            let bound =
                socket::bind(socket.as_fd(), &address).map(|()| net::getsockname(&socket).unwrap());
            let bound = bound.map(|bound| SocketAddrUnix::try_from(bound).unwrap());
            let expected = bound.as_ref().map_or(Address::Nothing, |bound| {
                Address::Abstract(bound.abstract_name().unwrap())
            });
            assert_eq!(parse(&address), expected);
        }
    }

    #[test]
    fn any_bytes_give_a_path_that_the_kernel_could_take() {
        let mut random = fastrand::Rng::with_seed(8);
        let mut paths = 0;
        for _ in 0..20_000 {
            let length = random.usize(..=size_of::<libc::sockaddr_storage>());
            let address: Vec<_> = (0..length).map(|_| random.u8(..3)).collect();
            if let Address::Path(path) = parse(&address) {
                paths += 1;
                assert!(address[2..].starts_with(path) && !path.is_empty());
                assert!(matches!(address.get(2 + path.len()), None | Some(0)));
                assert!(SocketAddrUnix::new(path).is_ok());
            }
        }
        assert!(paths > 500);
    }

    #[test]
    fn a_path_ends_at_its_first_null() {
        let address = [&(libc::AF_UNIX as u16).to_ne_bytes()[..], b"a/b\0c"].concat();
        assert_eq!(parse(&address), Address::Path(b"a/b"));
    }
}
