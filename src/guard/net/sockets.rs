//! Getting hold of the caller's socket.
//!
//! Docker refuses pidfd_getfd(2). There the guard creates each socket itself, and keeps a copy
//! until it is connected or listening.

use std::os::fd::OwnedFd;

use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};
use rustix::io::{Errno, fcntl_dupfd_cloexec};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use super::inode;
use crate::base::procfs::number;
use crate::guard::Guard;
use crate::guard::caller::Caller;
use crate::sys::Result;

/// The newest copies are never dropped: their sockets may not have reached their owners yet.
const NEWEST: u64 = 64;
const FIRST_SWEEP_AT: usize = 256;
/// Since Linux 6.9. It spares looking up the thread's process.
const PIDFD_THREAD: PidfdFlags = PidfdFlags::from_bits_retain(libc::PIDFD_THREAD);

#[derive(Default)]
pub struct Sockets(Mutex<Copies>);

#[derive(Default)]
struct Copies {
    by_inode: FxHashMap<u64, Copy>,
    created: u64,
    alive_at_last_sweep: usize,
}

struct Copy {
    socket: OwnedFd,
    serial: u64,
    bound: bool,
}

impl Sockets {
    /// The socket in the call's first argument. `None` if the guard has no copy of it any more.
    pub fn borrow(&self, caller: &Caller) -> Result<Option<OwnedFd>> {
        let descriptor = caller.int(0);
        if caller.guard.walls.borrows_sockets {
            let open = |id, flags| pidfd_open(Pid::from_raw(id).ok_or(Errno::SRCH)?, flags);
            let process = open(caller.thread(), PIDFD_THREAD)
                .or_else(|_| open(caller.process()?, PidfdFlags::empty()))?;
            return pidfd_getfd(process, descriptor, PidfdGetfdFlags::empty()).map(Some);
        }
        let name = caller
            .guard
            .proc
            .link(caller.thread(), &format!("fd/{descriptor}"))
            .map_err(|_| Errno::BADF)?;
        let copies = self.0.lock();
        let copy = copies
            .by_inode
            .get(&socket_inode(&name).ok_or(Errno::NOTSOCK)?);
        copy.map(|copy| fcntl_dupfd_cloexec(&copy.socket, 0))
            .transpose()
    }

    pub fn keep(&self, guard: &Guard, socket: &OwnedFd) -> Result<()> {
        let mut copies = self.0.lock();
        if copies.by_inode.len() >= FIRST_SWEEP_AT.max(2 * copies.alive_at_last_sweep) {
            copies.sweep(guard)?;
        }
        copies.created += 1;
        let copy = Copy {
            socket: fcntl_dupfd_cloexec(socket, 0)?,
            serial: copies.created,
            bound: false,
        };
        copies.by_inode.insert(inode(socket)?, copy);
        Ok(())
    }

    pub fn mark_bound(&self, socket: &OwnedFd) -> Result<()> {
        if let Some(copy) = self.0.lock().by_inode.get_mut(&inode(socket)?) {
            copy.bound = true;
        }
        Ok(())
    }

    /// Lets go of a socket, so that it closes when its owner closes it.
    pub fn release(&self, socket: &OwnedFd) {
        let mut copies = self.0.lock();
        if !copies.by_inode.is_empty()
            && let Ok(inode) = inode(socket)
        {
            copies.by_inode.remove(&inode);
        }
    }

    /// Drops the copies of sockets that their owners have closed, and says whether there were any.
    pub fn drop_closed(&self, guard: &Guard) -> Result<bool> {
        let mut copies = self.0.lock();
        let before = copies.by_inode.len();
        if before > 0 {
            copies.sweep(guard)?;
        }
        Ok(copies.by_inode.len() < before)
    }
}

impl Copies {
    fn sweep(&mut self, guard: &Guard) -> Result<()> {
        let mut open = FxHashSet::default();
        for process in guard.proc.sandboxed_processes()? {
            for descriptor in guard
                .proc
                .numbers(&format!("{process}/fd"))
                .unwrap_or_default()
            {
                let name = guard
                    .proc
                    .link(process, &format!("fd/{descriptor}"))
                    .unwrap_or_default();
                open.extend(socket_inode(&name));
            }
        }
        let newest = self.created.saturating_sub(NEWEST);
        self.by_inode
            .retain(|inode, copy| open.contains(inode) || (copy.serial > newest && !copy.bound));
        self.alive_at_last_sweep = self.by_inode.len();
        Ok(())
    }
}

fn socket_inode(name: &[u8]) -> Option<u64> {
    number(name.strip_prefix(b"socket:[")?.strip_suffix(b"]")?)
}
