//! seccomp filters and their user-notification listener; see seccomp_unotify(2).

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use rustix::io::Errno;

use super::checked;

/// `SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP`, which libc lacks.
const SYNC_WAKE_UP: libc::c_ulong = 1;

/// A system call whose thread is waiting for an answer.
#[derive(Clone, Copy)]
pub struct Notification {
    pub id: u64,
    pub thread: i32,
    pub number: i64,
    pub arguments: [u64; 6],
}

pub struct Listener(OwnedFd);

/// Filters the calling thread, with no listener.
pub fn install_filter(program: &[libc::sock_filter]) -> Result<(), Errno> {
    install(program, 0).map(drop)
}

/// Filters the calling thread, and puts the listener in place of `slot`.
///
/// A parent that shares the descriptor table finds it there. No other way would do: handing it
/// over takes calls that the filter may already trap.
pub fn install_trapping_filter(
    program: &[libc::sock_filter],
    slot: &mut OwnedFd,
) -> Result<(), Errno> {
    let flags =
        libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    let raw = install(program, flags)?;
    // SAFETY: with NEW_LISTENER, success returns a new descriptor that nothing else owns.
    let listener = unsafe { OwnedFd::from_raw_fd(raw as RawFd) };
    rustix::io::dup3(listener, slot, rustix::io::DupFlags::CLOEXEC)
}

fn install(program: &[libc::sock_filter], flags: libc::c_ulong) -> Result<i64, Errno> {
    let program = describe(program)?;
    // SAFETY: `program` points to `len` instructions that outlive the call, which only reads them.
    checked(unsafe {
        libc::syscall(
            libc::SYS_seccomp,
            libc::SECCOMP_SET_MODE_FILTER,
            flags,
            &raw const program,
        )
    })
}

pub fn describe(program: &[libc::sock_filter]) -> Result<libc::sock_fprog, Errno> {
    Ok(libc::sock_fprog {
        len: program.len().try_into().map_err(|_| Errno::TOOBIG)?,
        filter: program.as_ptr().cast_mut(),
    })
}

impl Listener {
    pub fn new(descriptor: OwnedFd) -> Self {
        Self(descriptor)
    }

    /// Hands the processor straight from caller to listener and back. Kernels before 6.6 refuse,
    /// and are only slower.
    pub fn wake_on_this_processor(&self) {
        // SAFETY: this request takes its argument by value and touches no memory.
        unsafe {
            libc::ioctl(
                self.0.as_raw_fd(),
                libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS,
                SYNC_WAKE_UP,
            )
        };
    }

    pub fn receive(&self) -> Result<Notification, Errno> {
        // SAFETY: the struct holds only integers, and the kernel demands that it be zeroed.
        let mut raw: libc::seccomp_notif = unsafe { std::mem::zeroed() };
        self.request(libc::SECCOMP_IOCTL_NOTIF_RECV, &mut raw)?;
        Ok(Notification {
            id: raw.id,
            thread: raw.pid.cast_signed(),
            number: raw.data.nr.into(),
            arguments: raw.data.args,
        })
    }

    /// Whether the thread is still waiting, and so still owns its ID.
    pub fn is_waiting(&self, mut id: u64) -> bool {
        self.request(libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &mut id)
            .is_ok()
    }

    pub fn answer(&self, id: u64, result: Result<i64, Errno>) -> Result<(), Errno> {
        let error = result.err().map_or(0, |error| -error.raw_os_error());
        self.send(libc::seccomp_notif_resp {
            id,
            val: result.unwrap_or(0),
            error,
            flags: 0,
        })
    }

    /// Lets the kernel run the call, reading its pointer arguments afresh.
    pub fn resume(&self, id: u64) -> Result<(), Errno> {
        let flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32;
        self.send(libc::seccomp_notif_resp {
            id,
            val: 0,
            error: 0,
            flags,
        })
    }

    /// Installs a copy of `file` in the caller and returns its number as the call's result.
    pub fn answer_with_file(
        &self,
        id: u64,
        file: BorrowedFd,
        close_on_exec: bool,
    ) -> Result<(), Errno> {
        self.install_file(
            id,
            file,
            close_on_exec,
            libc::SECCOMP_ADDFD_FLAG_SEND as u32,
            0,
        )
        .map(drop)
    }

    /// Installs a copy of `file` in the caller, which goes on waiting, and returns its number.
    pub fn add_file(&self, id: u64, file: BorrowedFd, close_on_exec: bool) -> Result<RawFd, Errno> {
        self.install_file(id, file, close_on_exec, 0, 0)
    }

    /// As [`Self::add_file`], under the given number.
    pub fn set_file(
        &self,
        id: u64,
        file: BorrowedFd,
        close_on_exec: bool,
        number: RawFd,
    ) -> Result<RawFd, Errno> {
        self.install_file(
            id,
            file,
            close_on_exec,
            libc::SECCOMP_ADDFD_FLAG_SETFD as u32,
            number,
        )
    }

    fn install_file(
        &self,
        id: u64,
        file: BorrowedFd,
        close_on_exec: bool,
        flags: u32,
        number: RawFd,
    ) -> Result<RawFd, Errno> {
        let mut addition = libc::seccomp_notif_addfd {
            id,
            flags,
            srcfd: file.as_raw_fd().cast_unsigned(),
            newfd: number.cast_unsigned(),
            newfd_flags: if close_on_exec {
                libc::O_CLOEXEC as u32
            } else {
                0
            },
        };
        self.request(libc::SECCOMP_IOCTL_NOTIF_ADDFD, &mut addition)
            .map(|number| number as RawFd)
    }

    fn send(&self, mut response: libc::seccomp_notif_resp) -> Result<(), Errno> {
        self.request(libc::SECCOMP_IOCTL_NOTIF_SEND, &mut response)
            .map(drop)
    }

    fn request<T>(&self, request: libc::Ioctl, argument: &mut T) -> Result<i64, Errno> {
        // SAFETY: each caller above pairs a request with the plain struct whose size it encodes,
        // and the kernel touches no more than that.
        checked(unsafe { libc::ioctl(self.0.as_raw_fd(), request, std::ptr::from_mut(argument)) })
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
