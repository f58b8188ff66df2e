//! The system calls that nix and rustix do not wrap. All of the crate's `unsafe` is here.
#![allow(unsafe_code)]

pub mod alarm;
pub mod ipc;
pub mod listener;
pub mod process;
pub mod scheduling;
pub mod socket;
pub mod tcp_listeners;

use std::os::fd::{AsRawFd, BorrowedFd};

use rustix::io::Errno;

/// Turns the C convention, -1 and `errno`, into a `Result`.
fn checked(returned: impl Into<i64>) -> Result<i64, Errno> {
    match returned.into() {
        -1 => Err(from_io(std::io::Error::last_os_error())),
        value => Ok(value),
    }
}

/// nix reports an errno that it does not know as 0, which becomes `EIO`.
pub fn from_nix(error: nix::errno::Errno) -> Errno {
    from_io(error.into())
}

pub fn from_io(error: std::io::Error) -> Errno {
    Errno::from_io_error(&error).unwrap_or(Errno::IO)
}

/// The kernel's Landlock ABI. `ENOSYS` means not built in, and `EOPNOTSUPP` switched off.
pub fn landlock_version() -> Result<i64, Errno> {
    const VERSION: libc::c_uint = 1;
    // SAFETY: with this flag, a null attribute and size 0, the kernel reads no memory.
    checked(unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0_usize, 0_usize, VERSION) })
}

/// Whether any process has the file open for writing. `file` is this user's, and open for reading only.
pub fn has_writers(file: BorrowedFd) -> Result<bool, Errno> {
    let lease = |kind: libc::c_int| {
        // SAFETY: F_SETLEASE takes an integer.
        checked(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, kind) })
    };
    // The kernel grants a read lease only on a file that has no writer.
    match lease(libc::F_RDLCK) {
        Err(Errno::AGAIN) => Ok(true),
        // The release fails if another thread that asks the same has just released the lease.
        granted => granted.map(|_| _ = lease(libc::F_UNLCK)).map(|()| false),
    }
}

/// Keeps a static glibc from loading the host's name-service modules, which belong to another glibc.
#[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
pub fn use_built_in_name_services() {
    unsafe extern "C" {
        fn __nss_configure_lookup(
            database: *const libc::c_char,
            services: *const libc::c_char,
        ) -> libc::c_int;
    }
    let files = c"files";
    for (database, services) in [
        (c"hosts", c"files dns"),
        (c"passwd", files),
        (c"group", files),
        (c"initgroups", files),
    ] {
        // SAFETY: both are C strings, which glibc only reads.
        unsafe { __nss_configure_lookup(database.as_ptr(), services.as_ptr()) };
    }
}

/// Spares each new thread the setting up of a heap of its own.
pub fn share_one_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it only sets a parameter of the allocator, under the allocator's own lock.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1)
    };
}

pub type Result<T, E = Errno> = std::result::Result<T, E>;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_errno_that_nix_does_not_know_is_an_error_like_any_other() {
        const ENOTSUPP: i32 = 524;
        assert_eq!(from_nix(nix::errno::Errno::from_raw(ENOTSUPP)), Errno::IO);
        assert_eq!(from_nix(nix::errno::Errno::EPERM), Errno::PERM);
        nix::errno::Errno::set_raw(ENOTSUPP);
        assert_eq!(checked(-1).unwrap_err().raw_os_error(), ENOTSUPP);
    }
}
