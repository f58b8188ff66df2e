//! Forking, descriptors and signal dispositions.

use std::os::fd::{AsRawFd, BorrowedFd};

use anyhow::Result;
use nix::sched::CloneFlags;
use nix::sys::signal::{SigHandler, Signal};
use nix::unistd::Pid;
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit, setrlimit};
use rustix::{fs, stdio};

use super::checked;

/// `F_SETSIG`, which libc lacks.
const SET_SIGNAL: libc::c_int = 10;

/// Runs `child` in a copy of this process, which exits with the status that it returns.
///
/// `flags` may name namespaces and `CLONE_FILES`. With the latter, `child` must close no
/// descriptor that the parent owns. Fails with `EDEADLK` while there is a second thread.
pub fn fork(flags: CloneFlags, child: impl FnOnce() -> u8) -> Result<Pid, Errno> {
    let known = CloneFlags::CLONE_FILES
        | CloneFlags::CLONE_NEWUSER
        | CloneFlags::CLONE_NEWNET
        | CloneFlags::CLONE_NEWIPC
        | CloneFlags::CLONE_NEWPID
        | CloneFlags::CLONE_NEWNS;
    if !known.contains(flags) {
        return Err(Errno::INVAL);
    }
    if !is_single_threaded()? {
        return Err(Errno::DEADLK);
    }
    let flags = libc::c_long::from(flags.bits() | libc::SIGCHLD);
    // SAFETY: without CLONE_VM and with no new stack this is fork(2). There is no other thread,
    // so the copy holds no lock that it cannot release.
    match checked(unsafe { libc::syscall(libc::SYS_clone, flags, 0, 0, 0, 0) })? {
        0 => {
            // Unwinding would run the parent's destructors in the copy.
            let status = std::panic::catch_unwind(std::panic::AssertUnwindSafe(child));
            exit_now(status.unwrap_or(u8::MAX))
        }
        pid => Ok(Pid::from_raw(pid as i32)),
    }
}

/// The folder has two links of its own, and one for each thread.
fn is_single_threaded() -> Result<bool, Errno> {
    Ok(rustix::fs::stat(c"/proc/self/task")?.st_nlink == 3)
}

/// Ends the process without running destructors or waiting for its threads.
pub fn exit_now(status: u8) -> ! {
    // SAFETY: _exit has no preconditions.
    unsafe { libc::_exit(status.into()) }
}

/// Stops sharing the descriptor table, and keeps all but the standard three from surviving an exec.
pub fn close_others_on_exec() -> Result<(), Errno> {
    let flags = libc::CLOSE_RANGE_UNSHARE | libc::CLOSE_RANGE_CLOEXEC;
    // SAFETY: with CLOSE_RANGE_CLOEXEC nothing is closed now, so no owner is left dangling.
    checked(unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, flags) }).map(drop)
}

/// Raises this process's soft limit on descriptors to the hard one.
pub fn raise_descriptor_limit() -> Result<(), Errno> {
    let mut descriptors = getrlimit(Resource::Nofile);
    descriptors.current = descriptors.maximum;
    setrlimit(Resource::Nofile, descriptors)
}

pub fn restore_default(signal: Signal) -> nix::Result<()> {
    // SAFETY: the default disposition runs no code in this process.
    unsafe { nix::sys::signal::signal(signal, SigHandler::SigDfl) }.map(drop)
}

/// Sends any signal, real-time ones and the null signal included.
pub fn kill(pid: i32, signal: i32) -> Result<(), Errno> {
    // SAFETY: kill takes only integers.
    checked(unsafe { libc::kill(pid, signal) }).map(drop)
}

/// Makes `O_ASYNC` on `file` send this process SIGCONT, the one signal that ends a stop.
pub fn continue_on_input(file: BorrowedFd) -> Result<(), Errno> {
    for (command, value) in [
        (libc::F_SETOWN, Pid::this().as_raw()),
        (SET_SIGNAL, libc::SIGCONT),
    ] {
        // SAFETY: both commands take an integer.
        checked(unsafe { libc::fcntl(file.as_raw_fd(), command, value) })?;
    }
    Ok(())
}

/// The number under /dev/pts of the terminal whose master is `master`.
pub fn terminal_number(master: BorrowedFd) -> Result<u32, Errno> {
    let mut number: libc::c_uint = 0;
    // SAFETY: TIOCGPTN writes one unsigned int.
    checked(unsafe { libc::ioctl(master.as_raw_fd(), libc::TIOCGPTN, &raw mut number) })?;
    Ok(number)
}

/// Lets go of stdin and stdout, so that a pipeline sees them close when the command closes them.
pub fn release_streams(also_stdout: bool) -> Result<(), Errno> {
    let nothing = fs::open(c"/dev/null", OFlags::RDWR | OFlags::CLOEXEC, Mode::empty())?;
    stdio::dup2_stdin(&nothing)?;
    if also_stdout {
        stdio::dup2_stdout(&nothing)
    } else {
        Ok(())
    }
}
