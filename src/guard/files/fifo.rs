//! Opening a FIFO, which waits for its other end, without ever blocking the guard.

use std::os::fd::{AsFd, OwnedFd};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::OFlags;
use rustix::io::Errno;
use rustix::pipe::{PipeFlags, SpliceFlags, pipe_with, tee};

use super::locate::Found;
use super::open::Opening;
use crate::base::file_stat::FileId;
use crate::guard::Guard;
use crate::guard::caller::{Outcome, Reply};
use crate::guard::waiting::{End, later};
use crate::sys::Result;

/// What statfs(2) says of an anonymous pipe, whose opens never wait.
const PIPE_FILE_SYSTEM: u32 = 0x5049_5045;

pub fn open(guard: &Guard, found: &Found, opening: Opening) -> Outcome {
    let fifo = found.facts.identity;
    match guard.proc.reopen(found.file(), opening.careful()) {
        Err(Errno::NXIO) if !opening.flags.contains(OFlags::NONBLOCK) => {
            let pinned = rustix::io::fcntl_dupfd_cloexec(found.file(), 0)?;
            later(Some(End::Reading(fifo)), move |guard| {
                match guard.proc.reopen(pinned.as_fd(), opening.careful()) {
                    Err(Errno::NXIO) => None,
                    file => Some(file.and_then(|file| finish(file, opening))),
                }
            })
        }
        file => opened(guard, file?, fifo, opening),
    }
}

/// Finishes an open that succeeded without blocking. A reader may still have to wait for a writer.
pub fn opened(guard: &Guard, file: OwnedFd, fifo: FileId, opening: Opening) -> Outcome {
    // The other end may be waiting, and must count as open by the time this call returns.
    if opening.reads() {
        guard.waiting.retry_awaiting(guard, End::Reading(fifo));
    }
    if opening.writes() {
        guard.waiting.retry_awaiting(guard, End::Writing(fifo));
    }
    let waits = !opening.flags.intersects(OFlags::ACCMODE | OFlags::NONBLOCK)
        && rustix::fs::fstatfs(&file)?.f_type as u32 != PIPE_FILE_SYSTEM;
    if !waits || has_had_writer(&file)? {
        return finish(file, opening);
    }
    let mut reader = Some(file);
    later(Some(End::Writing(fifo)), move |_| {
        reader
            .take_if(|file| has_had_writer(file) != Ok(false))
            .map(|file| finish(file, opening))
    })
}

/// A copy that the guard still had of a closed end would pass for a peer.
fn finish(file: OwnedFd, opening: Opening) -> Outcome {
    rustix::fs::fcntl_setfl(&file, opening.flags)?;
    Ok(Reply::OnlyCopy {
        file,
        close_on_exec: opening.flags.contains(OFlags::CLOEXEC),
    })
}

fn has_had_writer(reader: &OwnedFd) -> Result<bool> {
    // tee(2) consumes nothing, and returns 0 only for an empty pipe with no writer.
    let (_unread, scratch) = pipe_with(PipeFlags::CLOEXEC)?;
    if tee(reader, scratch, 1, SpliceFlags::NONBLOCK) != Ok(0) {
        return Ok(true);
    }
    // A hang-up shows that one has come and gone.
    Ok(poll(
        &mut [PollFd::new(reader, PollFlags::IN)],
        Some(&Timespec::default()),
    )? > 0)
}
