//! One trapped call: its arguments, and what can be learnt about the thread that made it.

use std::io::{IoSlice, IoSliceMut};
use std::os::fd::OwnedFd;

use nix::sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev};
use nix::unistd::Pid;
use rustix::io::Errno;

use super::Guard;
use super::waiting::Wait;
use crate::base::denial::{Cause, Denial, Kind};
use crate::base::path::PATH_MAX;
use crate::protocol::messages::Notice;
use crate::sys::listener::Notification;
use crate::sys::{Result, from_nix};

/// Every page size is a multiple of this.
const PAGE: usize = 4096;
/// Most paths fit, and copying a whole page would cost more than a second read saves.
const FIRST_READ: usize = 256;

pub enum Reply {
    Value(i64),
    /// The kernel runs the call. Safe only if the decision rests on registers alone.
    Resume,
    File {
        file: OwnedFd,
        close_on_exec: bool,
    },
    /// As `File`, but slower: the caller goes on only once the guard has closed its own copy.
    OnlyCopy {
        file: OwnedFd,
        close_on_exec: bool,
    },
    /// The file has just been replaced, so the call must be handled again from its start.
    Again,
    /// The call would block, so the guard tries again later.
    Later(Wait),
}

pub type Outcome = Result<Reply>;

pub const DONE: Outcome = Ok(Reply::Value(0));

/// A path as the caller gave it, and the descriptor that a relative one starts at.
pub struct Name {
    pub start: i32,
    pub path: Vec<u8>,
}

pub struct Caller<'g> {
    pub guard: &'g Guard,
    pub call: Notification,
}

impl Caller<'_> {
    pub fn thread(&self) -> i32 {
        self.call.thread
    }

    pub fn argument(&self, index: usize) -> u64 {
        self.call.arguments[index]
    }

    pub fn int(&self, index: usize) -> i32 {
        self.argument(index) as i32
    }

    pub fn mode(&self, index: usize) -> u32 {
        self.argument(index) as u32
    }

    pub fn path(&self, index: usize) -> Result<Vec<u8>> {
        self.string(self.argument(index), PATH_MAX)
    }

    pub fn name(&self, index: usize) -> Result<Name> {
        Ok(Name {
            start: libc::AT_FDCWD,
            path: self.path(index)?,
        })
    }

    /// The descriptor at `index` and the path that follows it.
    pub fn name_at(&self, index: usize) -> Result<Name> {
        Ok(Name {
            start: self.int(index),
            path: self.path(index + 1)?,
        })
    }

    /// Copies a C string that must end within `limit` bytes.
    pub fn string(&self, address: u64, limit: usize) -> Result<Vec<u8>> {
        let mut text = Vec::with_capacity(FIRST_READ);
        while text.len() < limit {
            let known = text.len();
            let next = address.wrapping_add(known as u64);
            // The page after the string's last one may be unmapped.
            let in_page = PAGE - next as usize % PAGE;
            let wanted = if known == 0 { FIRST_READ } else { PAGE };
            text.resize(known + wanted.min(in_page).min(limit - known), 0);
            self.read(next, &mut text[known..])?;
            if let Some(end) = memchr::memchr(0, &text[known..]) {
                text.truncate(known + end);
                return Ok(text);
            }
        }
        Err(Errno::NAMETOOLONG)
    }

    pub fn read(&self, address: u64, into: &mut [u8]) -> Result<()> {
        let remote = RemoteIoVec {
            base: address as usize,
            len: into.len(),
        };
        let copied = process_vm_readv(
            Pid::from_raw(self.thread()),
            &mut [IoSliceMut::new(into)],
            &[remote],
        );
        whole(copied, remote.len)
    }

    /// Copies `N` native 64-bit integers.
    pub fn words<const N: usize>(&self, address: u64) -> Result<[i64; N]> {
        let mut words = [[0; 8]; N];
        self.read(address, words.as_flattened_mut())?;
        Ok(words.map(i64::from_ne_bytes))
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> Result<()> {
        self.still_waiting()?;
        let remote = RemoteIoVec {
            base: address as usize,
            len: bytes.len(),
        };
        whole(
            process_vm_writev(
                Pid::from_raw(self.thread()),
                &[IoSlice::new(bytes)],
                &[remote],
            ),
            remote.len,
        )
    }

    /// Confirms that what was read came from the caller, and not from an heir to its thread ID.
    pub fn still_waiting(&self) -> Result<()> {
        self.guard
            .listener
            .is_waiting(self.call.id)
            .ok_or(Errno::SRCH)
    }

    pub fn process(&self) -> Result<i32> {
        self.guard.proc.process_of(self.thread())
    }

    /// Asked for each time: umask(2) cannot be trapped, since a signal would make it fail unnoticed.
    pub fn umask(&self) -> Result<u32> {
        self.guard.proc.umask(self.thread())
    }

    /// The program's name, for the log. A program can choose it, so no wall rests on it.
    pub fn program(&self) -> String {
        let name = self
            .process()
            .and_then(|process| self.guard.proc.program_name(process));
        String::from_utf8_lossy(name.unwrap_or_default().trim_ascii_end()).into_owned()
    }

    /// Records a refusal, and returns the error for the caller.
    pub fn refuse(&self, kind: Kind, target: impl Into<String>, cause: Cause) -> Errno {
        let mut denial = Denial {
            kind,
            target: target.into(),
            program: self.program(),
            cause,
        };
        // A denial too long to send would be missing from the log.
        let Cause { rule, source, fix } = &mut denial.cause;
        for text in [&mut denial.target, rule, source, fix] {
            text.truncate(text.floor_char_boundary(PATH_MAX + 256));
        }
        self.guard.supervisor.tell(Notice::Denied(denial), None);
        Errno::ACCESS
    }
}

fn whole(copied: nix::Result<usize>, wanted: usize) -> Result<()> {
    (copied.map_err(from_nix)? == wanted).ok_or(Errno::FAULT)
}
