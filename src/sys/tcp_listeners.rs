//! Lists the listening TCP sockets of this network namespace.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::OwnedFd;

use rustix::net::{
    AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink, recv, send, socket_with,
};

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const TCP_LISTEN: u32 = 10;
const LOOPBACK_INDEX: u32 = 1;
const ANY_COOKIE: [u8; 8] = [0xff; 8];
/// The sizes of `nlmsghdr`, and of that with an `inet_diag_req_v2`.
const HEADER_SIZE: usize = 16;
const REQUEST_SIZE: usize = 72;

thread_local! {
    /// Kept only once an answer has been read to its end.
    static SPARE_SOCKET: Cell<Option<OwnedFd>> = const { Cell::new(None) };
}

/// Each listener's address and inode.
pub fn listeners() -> io::Result<Vec<(SocketAddr, u64)>> {
    // Reading /proc walks the table of all connections, but not every kernel has sock_diag.
    from_sock_diag(&[libc::AF_INET, libc::AF_INET6].map(request_for_all)).or_else(|_| from_proc())
}

/// Whether a listener may take a connection to `to`. True also when that cannot be told.
pub fn is_listening(to: SocketAddr) -> bool {
    let accepts = |(at, _): &(SocketAddr, u64)| {
        let address = at.ip().to_canonical();
        let takes_any = address.is_unspecified() && (at.is_ipv6() || to.is_ipv4());
        at.port() == to.port() && (address == to.ip() || takes_any)
    };
    // The kernel's "none" also means that it lacks sock_diag, so only the full list can say no.
    from_sock_diag(&[request_for_one(to)]).is_ok()
        || listeners().map_or(true, |found| found.iter().any(accepts))
}

fn from_sock_diag(requests: &[Vec<u8>]) -> io::Result<Vec<(SocketAddr, u64)>> {
    let open = || {
        socket_with(
            AddressFamily::NETLINK,
            SocketType::DGRAM,
            SocketFlags::CLOEXEC,
            Some(netlink::SOCK_DIAG),
        )
    };
    let socket = SPARE_SOCKET.take().map_or_else(open, Ok)?;
    let mut found = Vec::new();
    let mut buffer = [0; 8192];
    for request in requests {
        send(&socket, request, SendFlags::empty())?;
        loop {
            let (length, _) = recv(&socket, &mut buffer, RecvFlags::empty())?;
            if parse_batch(&buffer[..length], &mut found).ok_or(ErrorKind::Unsupported)? {
                break;
            }
        }
    }
    SPARE_SOCKET.set(Some(socket));
    Ok(found)
}

fn request_for_all(family: i32) -> Vec<u8> {
    request(family, libc::NLM_F_DUMP, &[])
}

/// Asks for the listener that a connection to `to` would find, which takes no walk of the table.
fn request_for_one(to: SocketAddr) -> Vec<u8> {
    let (family, mut address) = match to.ip() {
        IpAddr::V4(address) => (libc::AF_INET, address.octets().to_vec()),
        IpAddr::V6(address) => (libc::AF_INET6, address.octets().to_vec()),
    };
    address.resize(32, 0);
    let socket_id = [
        &to.port().to_be_bytes()[..],
        &[0; 2],
        &address,
        &LOOPBACK_INDEX.to_ne_bytes(),
        &ANY_COOKIE,
    ];
    request(family, 0, &socket_id.concat())
}

fn request(family: i32, flags: i32, socket_id: &[u8]) -> Vec<u8> {
    let mut request = [
        &(REQUEST_SIZE as u32).to_ne_bytes()[..],
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &((libc::NLM_F_REQUEST | flags) as u16).to_ne_bytes(),
        &[0; 8],
        &[family as u8, libc::IPPROTO_TCP as u8, 0, 0],
        &(1_u32 << TCP_LISTEN).to_ne_bytes(),
        socket_id,
    ]
    .concat();
    request.resize(REQUEST_SIZE, 0);
    request
}

/// Adds each `inet_diag_msg` to `found`. True at the end of the answer, `None` if the kernel failed it.
fn parse_batch(mut batch: &[u8], found: &mut Vec<(SocketAddr, u64)>) -> Option<bool> {
    fn field<const SIZE: usize>(bytes: &[u8], offset: usize) -> Option<[u8; SIZE]> {
        bytes.get(offset..)?.first_chunk().copied()
    }
    while !batch.is_empty() {
        let length = u32::from_ne_bytes(field(batch, 0)?) as usize;
        let body = batch.get(HEADER_SIZE..length)?;
        let kind = u16::from_ne_bytes(field(batch, 4)?);
        if kind != SOCK_DIAG_BY_FAMILY {
            return (i32::from(kind) == libc::NLMSG_DONE && field(body, 0)? == [0; 4])
                .then_some(true);
        }
        let address = match i32::from(*body.first()?) {
            libc::AF_INET => IpAddr::from(field::<4>(body, 8)?),
            _ => IpAddr::from(field::<16>(body, 8)?),
        };
        let port = u16::from_be_bytes(field(body, 4)?);
        found.push((
            (address, port).into(),
            u32::from_ne_bytes(field(body, 68)?).into(),
        ));
        if i32::from(u16::from_ne_bytes(field(batch, 6)?)) & libc::NLM_F_MULTI == 0 {
            return Some(true);
        }
        batch = batch.get(length.next_multiple_of(4)..).unwrap_or_default();
    }
    Some(false)
}

fn from_proc() -> io::Result<Vec<(SocketAddr, u64)>> {
    let v4 = File::open("/proc/net/tcp")?;
    // There is no second table without IPv6.
    let tables = [Some(v4), File::open("/proc/net/tcp6").ok()]
        .into_iter()
        .flatten();
    let mut found = Vec::new();
    for table in tables {
        // Listeners come first.
        for line in BufReader::new(table).lines().skip(1) {
            let Some(listener) = parse_line(&line?) else {
                break;
            };
            found.push(listener);
        }
    }
    Ok(found)
}

fn parse_line(line: &str) -> Option<(SocketAddr, u64)> {
    let fields: Vec<_> = line.split_whitespace().collect();
    let [_, local, _, "0A", _, _, _, _, _, inode, ..] = fields[..] else {
        return None;
    };
    let (words, port) = local.split_once(':')?;
    let mut octets = Vec::new();
    for start in (0..words.len()).step_by(8) {
        octets.extend(
            u32::from_str_radix(words.get(start..start + 8)?, 16)
                .ok()?
                .to_ne_bytes(),
        );
    }
    let address = match <[u8; 4]>::try_from(octets) {
        Ok(v4) => IpAddr::from(v4),
        Err(octets) => IpAddr::from(<[u8; 16]>::try_from(octets).ok()?),
    };
    Some((
        (address, u16::from_str_radix(port, 16).ok()?).into(),
        inode.parse().ok()?,
    ))
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn both_sources_list_a_listener_with_its_inode() {
        let v4 = TcpListener::bind("127.0.0.1:0").unwrap();
        for listener in [Some(v4), TcpListener::bind("[::1]:0").ok()]
            .into_iter()
            .flatten()
        {
            let expected = (
                listener.local_addr().unwrap(),
                rustix::fs::fstat(&listener).unwrap().st_ino,
            );
            assert!(listeners().unwrap().contains(&expected));
            if from_sock_diag(&[request_for_all(libc::AF_INET)]).is_ok() {
                assert_eq!(
                    from_sock_diag(&[request_for_one(expected.0)]).unwrap(),
                    [expected]
                );
            }
            assert!(from_proc().unwrap().contains(&expected));
        }
    }
}
