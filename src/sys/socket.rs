//! Socket calls on addresses exactly as the sandbox wrote them, and interface set-up.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use rustix::io::Errno;

use super::checked;

/// socket(2) with the caller's own numbers. The descriptor closes on exec.
pub fn create(domain: i32, kind: i32, protocol: i32) -> Result<OwnedFd, Errno> {
    // SAFETY: socket takes only integers.
    let raw = checked(unsafe { libc::socket(domain, kind | libc::SOCK_CLOEXEC, protocol) })?;
    // SAFETY: the descriptor is new, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(raw as RawFd) })
}

pub fn bind(socket: BorrowedFd, address: &[u8]) -> Result<(), Errno> {
    // SAFETY: the kernel copies `len` bytes, whatever their alignment and content.
    checked(unsafe {
        libc::bind(
            socket.as_raw_fd(),
            address.as_ptr().cast(),
            address.len() as u32,
        )
    })
    .map(drop)
}

pub fn connect(socket: BorrowedFd, address: &[u8]) -> Result<(), Errno> {
    // SAFETY: the kernel copies `len` bytes, whatever their alignment and content.
    checked(unsafe {
        libc::connect(
            socket.as_raw_fd(),
            address.as_ptr().cast(),
            address.len() as u32,
        )
    })
    .map(drop)
}

/// Drops every packet that arrives at `socket`, and locks that in.
pub fn drop_incoming(socket: BorrowedFd) -> Result<(), Errno> {
    let drop_all = [libc::sock_filter {
        code: (libc::BPF_RET | libc::BPF_K) as u16,
        jt: 0,
        jf: 0,
        k: 0,
    }];
    set_option(
        socket,
        libc::SO_ATTACH_FILTER,
        &super::listener::describe(&drop_all)?,
    )?;
    set_option(socket, libc::SO_LOCK_FILTER, &1_i32)
}

fn set_option<T>(socket: BorrowedFd, option: i32, value: &T) -> Result<(), Errno> {
    let (pointer, size) = (std::ptr::from_ref(value).cast(), size_of::<T>() as u32);
    // SAFETY: the kernel reads `size` bytes of `value`, and for a filter the instructions that it
    // points to, which `drop_incoming` keeps alive.
    checked(unsafe {
        libc::setsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, option, pointer, size)
    })
    .map(drop)
}

/// Brings up the loopback interface of a new network namespace.
pub fn raise_loopback() -> Result<(), Errno> {
    let socket = create(libc::AF_INET, libc::SOCK_DGRAM, 0)?;
    let mut ifr_name = [0; libc::IFNAMSIZ];
    ifr_name[..2].copy_from_slice(&[b'l' as libc::c_char, b'o' as libc::c_char]);
    let ifr_ifru = libc::__c_anonymous_ifr_ifru {
        ifru_flags: libc::IFF_UP as i16,
    };
    let request = libc::ifreq { ifr_name, ifr_ifru };
    // SAFETY: SIOCSIFFLAGS reads one ifreq, and of its union uses only the flags.
    checked(unsafe {
        libc::ioctl(
            socket.as_fd().as_raw_fd(),
            libc::SIOCSIFFLAGS as _,
            &raw const request,
        )
    })
    .map(drop)
}
