//! Files that mean something else for the caller than for the guard: /proc, terminals, and the
//! two files that steer name look-ups.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use rustix::fs::{self, FileType, OFlags};
use rustix::io::Errno;

use super::locate::{Found, Place, process_entry};
use super::open::{Opening, reopen};
use crate::base::denial::{Cause, Kind};
use crate::base::file_stat::FileStat;
use crate::base::files::memory_file;
use crate::base::path::{bytes, open_canonical};
use crate::guard::caller::{Caller, Outcome, Reply};
use crate::protocol::addresses;
use crate::protocol::messages::Request;
use crate::sys::{Result, process};

const HOSTS: &[u8] = b"/etc/hosts";
const RESOLVER: &[u8] = b"/etc/resolv.conf";

/// What ps(1) reads of every process, whoever owns it.
const PUBLIC_ENTRIES: [&str; 6] = ["", "stat", "status", "cmdline", "comm", "cgroup"];

const CONTROLLING_TERMINAL: (u32, u32) = (5, 0);
const TERMINAL_MULTIPLEXER: (u32, u32) = (5, 2);
const PSEUDO_TERMINAL_MAJOR: u32 = 136;

/// The pseudo-terminals made inside, by number. A pin whose link count has dropped to zero
/// shows that the number has been freed, and may be somebody else's now.
#[derive(Default)]
pub struct Terminals(Mutex<FxHashMap<u32, OwnedFd>>);

impl Terminals {
    pub fn is_own(&self, facts: &FileStat) -> bool {
        let terminals = self.0.lock();
        let pinned = terminals
            .get(&fs::minor(facts.represents))
            .and_then(|pinned| FileStat::of(pinned).ok());
        is_pseudo_terminal(facts)
            && pinned.is_some_and(|own| own.links > 0 && own.identity == facts.identity)
    }
}

pub fn may_be_special(path: &[u8]) -> bool {
    path.starts_with(b"/proc/") || path.starts_with(b"/dev/") || path == HOSTS || path == RESOLVER
}

/// Opens an allowed file if it needs special care.
pub fn open(
    caller: &Caller,
    place: &Place,
    found: &Found,
    opening: Opening,
) -> Result<Option<Reply>> {
    check_process_entry(caller, place, opening)?;
    if found.facts.kind == FileType::CharacterDevice {
        return open_terminal(caller, place, found, opening).transpose();
    }
    // Either may be a symlink into /run.
    let is = |name| {
        !opening.writes()
            && place
                .aliases
                .iter()
                .chain([&place.path])
                .any(|path| bytes(path) == name)
    };
    let stand_in = if is(HOSTS) {
        caller.guard.supervisor.ask_for_file(Request::HostsFile)?
    } else if is(RESOLVER) {
        memory_file(addresses::RESOLV_CONF.as_bytes())?
    } else {
        return Ok(None);
    };
    opening
        .hand_over(caller.guard.proc.reopen(stand_in.as_fd(), opening.flags)?)
        .map(Some)
}

/// The kernel checks access to /proc/PID against whoever opens it, and that is the guard.
///
/// The entry is already pinned, so it cannot turn into another process's after this check.
pub fn check_process_entry(caller: &Caller, place: &Place, opening: Opening) -> Result<()> {
    let proc = &caller.guard.proc;
    let allowed = match process_entry(&place.path) {
        Some((pid, _)) if opening.writes() => {
            proc.is_inside(pid)? && !place.path.iter().any(|part| part == "net")
        }
        Some((pid, entry)) => {
            !proc.is_own_thread(pid)
                || PUBLIC_ENTRIES
                    .iter()
                    .any(|public| entry == Path::new(public))
        }
        None => !(opening.writes() && place.path.starts_with("/proc")),
    };
    allowed.ok_or(Errno::ACCESS)
}

/// In a second mount of /proc, as a chroot has, `self` would be the guard.
pub fn refuse_other_proc_mounts(path: &Path, file: BorrowedFd, facts: &FileStat) -> Result<()> {
    let may_be_proc =
        facts.size == 0 && fs::major(facts.identity.device) == 0 && !path.starts_with("/proc");
    if may_be_proc && fs::fstatfs(file)?.f_type == fs::PROC_SUPER_MAGIC {
        return Err(Errno::ACCESS);
    }
    Ok(())
}

/// Whether it gives a different terminal on each open.
pub fn makes_terminals(facts: &FileStat) -> bool {
    matches!(
        device(facts),
        Some(CONTROLLING_TERMINAL | TERMINAL_MULTIPLEXER)
    )
}

fn device(facts: &FileStat) -> Option<(u32, u32)> {
    (facts.kind == FileType::CharacterDevice)
        .then(|| (fs::major(facts.represents), fs::minor(facts.represents)))
}

fn is_pseudo_terminal(facts: &FileStat) -> bool {
    matches!(device(facts), Some((PSEUDO_TERMINAL_MAJOR, _)))
}

fn open_terminal(
    caller: &Caller,
    place: &Place,
    found: &Found,
    opening: Opening,
) -> Option<Outcome> {
    let guard = caller.guard;
    Some(match device(&found.facts)? {
        CONTROLLING_TERMINAL => controlling_terminal(caller, opening),
        TERMINAL_MULTIPLEXER => new_terminal(caller, found, opening),
        (PSEUDO_TERMINAL_MAJOR, _)
            if guard.files.terminals.is_own(&found.facts)
                || guard.streams.has_device(found.facts.represents) =>
        {
            reopen(caller, found, opening)
        }
        (PSEUDO_TERMINAL_MAJOR, _) => {
            let cause = Cause::built_in(
                "other terminals are closed",
                "none: it could read what is typed there",
            );
            Err(caller.refuse(Kind::Write, place.path.to_string_lossy(), cause))
        }
        _ => return None,
    })
}

fn new_terminal(caller: &Caller, multiplexer: &Found, opening: Opening) -> Outcome {
    let master = caller
        .guard
        .proc
        .reopen(multiplexer.file(), opening.careful())?;
    let number = process::terminal_number(master.as_fd())?;
    caller
        .guard
        .files
        .terminals
        .0
        .lock()
        .insert(number, pin_terminal(number)?);
    opening.finish(master)
}

fn controlling_terminal(caller: &Caller, opening: Opening) -> Outcome {
    let guard = caller.guard;
    let terminal = guard.proc.lineage(caller.thread())?.terminal;
    if terminal == 0 {
        return Err(Errno::NXIO);
    }
    if terminal == guard.launch_terminal {
        return opening.finish(
            guard
                .supervisor
                .ask_for_file(Request::Terminal(opening.careful().bits()))?,
        );
    }
    let pinned = pin_terminal(fs::minor(terminal))?;
    if !guard.files.terminals.is_own(&FileStat::of(&pinned)?) && !guard.streams.has_device(terminal)
    {
        return Err(Errno::NXIO);
    }
    opening.finish(guard.proc.reopen(pinned.as_fd(), opening.careful())?)
}

fn pin_terminal(number: u32) -> Result<OwnedFd> {
    open_canonical(format!("/dev/pts/{number}").as_ref(), OFlags::PATH, 0)
}
