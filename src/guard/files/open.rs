//! open(2) and its relatives.

use std::ffi::OsStr;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{self, FileType, OFlags};
use rustix::io::Errno;

use super::judge::{Judged, judge, judge_as, judge_unrestricted};
use super::locate::{self, Ending, Follow, Found, Place};
use super::names::Paths;
use super::{fifo, held, special, staging};
use crate::base::denial::Kind;
use crate::base::file_stat::FileStat;
use crate::base::files::memory_file;
use crate::base::path::{CanonicalPath, is_plain, is_within, open_canonical, path_of};
use crate::guard::caller::{Caller, Name, Outcome, Reply};
use crate::policy::decide::{Operation, Verdict};
use crate::protocol::change::Change;
use crate::sys::Result;

/// open(2) ignores other bits, `O_ASYNC` among them; openat2(2) would refuse them.
const KNOWN_FLAGS: i32 = libc::O_ACCMODE
    | libc::O_CREAT
    | libc::O_EXCL
    | libc::O_NOCTTY
    | libc::O_TRUNC
    | libc::O_APPEND
    | libc::O_NONBLOCK
    | libc::O_SYNC
    | libc::O_DIRECT
    | libc::O_NOFOLLOW
    | libc::O_NOATIME
    | libc::O_CLOEXEC
    | libc::O_TMPFILE;

#[derive(Clone, Copy)]
pub struct Opening {
    pub flags: OFlags,
    pub mode: u32,
}

impl Opening {
    pub fn reads(self) -> bool {
        self.flags & OFlags::ACCMODE != OFlags::WRONLY
    }

    pub fn writes(self) -> bool {
        self.flags.intersects(OFlags::ACCMODE | OFlags::TRUNC)
    }

    pub fn creates(self) -> bool {
        self.flags.contains(OFlags::CREATE)
    }

    pub fn must_create(self) -> bool {
        self.flags.contains(OFlags::CREATE | OFlags::EXCL)
    }

    /// The flags for an open that can neither block the guard nor give it a terminal.
    pub fn careful(self) -> OFlags {
        self.flags | OFlags::NONBLOCK | OFlags::NOCTTY
    }

    /// Hands over a file that was opened with [`Self::careful`].
    pub fn finish(self, file: OwnedFd) -> Outcome {
        if !self.flags.contains(OFlags::NONBLOCK) {
            fs::fcntl_setfl(&file, self.flags)?;
        }
        self.hand_over(file)
    }

    pub fn hand_over(self, file: OwnedFd) -> Outcome {
        Ok(Reply::File {
            file,
            close_on_exec: self.flags.contains(OFlags::CLOEXEC),
        })
    }
}

pub fn open(caller: &Caller, name: Name, flags: i32, mode: u32) -> Outcome {
    let opening = Opening {
        flags: OFlags::from_bits_retain((flags & KNOWN_FLAGS).cast_unsigned()),
        mode: mode & 0o7777,
    };
    if opening.flags.contains(OFlags::CREATE | OFlags::DIRECTORY) {
        return Err(Errno::INVAL);
    }
    let names = &caller.guard.files.names;
    let (path, lock) = names.lock(
        || locate::absolute(caller, &name),
        |path| Paths::shared(Path::new(OsStr::from_bytes(path))),
    )?;
    if let Some(reply) = open_plain(caller, &path, opening)? {
        return Ok(reply);
    }
    drop(lock);
    if opening.creates() && path.ends_with(b"/") && !path.ends_with(b"./") {
        return locate::require_parent(caller, &name).and(Err(Errno::ISDIR));
    }
    let last_link = opening.must_create() || opening.flags.contains(OFlags::NOFOLLOW);
    let follow = if last_link {
        Follow::BeforeSlash
    } else {
        Follow::Always
    };
    let find = || locate::locate(caller, &name, follow);
    let (place, _lock) = match opening.writes() {
        true => locate::changing(caller, find)?,
        false => locate::shared(caller, find)?,
    };
    match open_place(caller, &place, opening) {
        // Someone else has created the file first.
        Err(Errno::EXIST) if !opening.must_create() => Ok(Reply::Again),
        outcome => outcome,
    }
}

/// The common cases, which need no look at the path first: reading or newly creating an
/// unrestricted path that has no symlink.
fn open_plain(caller: &Caller, path: &[u8], opening: Opening) -> Result<Option<Reply>> {
    // git names each folder that it lists with a slash at its end.
    let name = match path {
        [name @ .., b'/'] if !name.is_empty() && !opening.creates() => name,
        _ => path,
    };
    if !is_plain(name) || special::may_be_special(path) {
        return Ok(None);
    }
    let path = Path::new(OsStr::from_bytes(path));
    if caller.guard.policy.substitute(path).is_some() {
        return Ok(None);
    }
    let outcome = if opening.must_create() {
        create_plain(caller, path, opening)
    } else if opening.writes() || opening.creates() {
        Ok(None)
    } else {
        read_plain(caller, path, opening)
    };
    match outcome {
        Err(Errno::LOOP) => Ok(None),
        outcome => outcome,
    }
}

fn create_plain(caller: &Caller, path: &Path, opening: Opening) -> Result<Option<Reply>> {
    // If the name exists or its way has a symlink, creating it fails.
    let place = Place::vacant(path);
    let judged = judge_unrestricted(caller, &place);
    judged.map(|judged| create(&judged, opening)).transpose()
}

fn read_plain(caller: &Caller, path: &Path, opening: Opening) -> Result<Option<Reply>> {
    let guard = caller.guard;
    if guard.policy.access(path, false).decide(Operation::Read) != Verdict::Allow {
        return Ok(None);
    }
    // Handing a descriptor over is the slowest step, and here Landlock lets the command list by
    // itself. A caller that swaps the path meanwhile gets another such folder, or EACCES.
    let is_listable = |folder: &PathBuf| is_within(path, folder);
    if opening.flags.contains(OFlags::DIRECTORY) && guard.listable.iter().any(is_listable) {
        open_canonical(path, OFlags::PATH | OFlags::DIRECTORY, 0)?;
        return Ok(Some(Reply::Resume));
    }
    let file = open_canonical(path, opening.careful(), 0)?;
    if !opening.flags.contains(OFlags::DIRECTORY) {
        let facts = FileStat::of(&file)?;
        if facts.kind == FileType::Fifo {
            return fifo::opened(guard, file, facts.identity, opening).map(Some);
        }
        check_content(caller, path, &file, &facts, Kind::Read)?;
    }
    opening.finish(file).map(Some)
}

/// Refuses a file for what it is, whatever name it was reached by.
fn check_content(
    caller: &Caller,
    path: &Path,
    file: &OwnedFd,
    facts: &FileStat,
    kind: Kind,
) -> Result<()> {
    let guard = caller.guard;
    special::refuse_other_proc_mounts(path, file.as_fd(), facts)?;
    let cause = match guard.programs.denies_file(guard, path, facts) {
        None => guard.files.hard_links.forbids(guard, path, facts, kind)?,
        denied => denied,
    };
    cause.map_or(Ok(()), |cause| {
        Err(caller.refuse(kind, path.to_string_lossy(), cause))
    })
}

fn open_place(caller: &Caller, place: &Place, opening: Opening) -> Outcome {
    if opening.creates() && place.ending == Ending::Slash {
        return crate::base::path::open_parent(&place.path).and(Err(Errno::ISDIR));
    }
    if place.found.is_none() {
        return if opening.creates() {
            create(&judge(caller, place), opening)
        } else {
            Err(Errno::NOENT)
        };
    }
    let found = place.existing()?;
    match found.facts.kind {
        _ if opening.must_create() => Err(Errno::EXIST),
        FileType::Directory if opening.flags.contains(OFlags::TMPFILE) => {
            create_unnamed(caller, place, opening)
        }
        FileType::Directory if opening.writes() || opening.creates() => Err(Errno::ISDIR),
        FileType::Directory => {
            judge(caller, place).permit(Operation::List)?;
            special::check_process_entry(caller, place, opening)?;
            reopen(caller, found, opening)
        }
        _ if opening.flags.contains(OFlags::DIRECTORY) => Err(Errno::NOTDIR),
        FileType::Symlink => Err(Errno::LOOP),
        _ => open_existing(caller, place, found, opening),
    }
}

fn open_existing(caller: &Caller, place: &Place, found: &Found, opening: Opening) -> Outcome {
    let held = held::rights(caller, place, found);
    if (held.read || !opening.reads()) && (held.write || !opening.writes()) {
        return reopen(caller, found, opening);
    }
    // Go and Python ask for both directions when they mean to write to /dev/stdout.
    if !place.named
        && held.write
        && found.facts.kind == FileType::Fifo
        && opening.flags.contains(OFlags::RDWR)
    {
        let flags = opening.flags.difference(OFlags::RDWR) | OFlags::WRONLY;
        return reopen(caller, found, Opening { flags, ..opening });
    }
    if let Some(content) = caller.guard.policy.substitute(&place.path)
        && !opening.writes()
    {
        let file = memory_file(content)?;
        return opening.hand_over(caller.guard.proc.reopen(file.as_fd(), opening.flags)?);
    }
    let judged = judge(caller, place);
    let kind = if opening.writes() {
        Kind::Write
    } else {
        Kind::Read
    };
    judged.require_name(kind)?;
    let verdict = judged.permit(if opening.writes() {
        Operation::Write
    } else {
        Operation::Read
    })?;
    if let Some(reply) = special::open(caller, place, found, opening)? {
        return Ok(reply);
    }
    check_content(caller, &place.path, &found.pinned, &found.facts, kind)?;
    if opening.writes() {
        if let Verdict::Check(kind) = verdict {
            return staging::open(&judged, kind, opening);
        }
        caller.still_waiting()?;
        let unshare = &caller.guard.files.unshare;
        if unshare.is_needed(&judged, &found.facts) {
            // The copy would be the caller's own, so the kernel's check on the original comes first.
            fs::access(path_of(found.file()), fs::Access::WRITE_OK)?;
            return match unshare.copy(&judged, !opening.flags.contains(OFlags::TRUNC))? {
                Some(copy) => {
                    opening.hand_over(caller.guard.proc.reopen(copy.as_fd(), opening.flags)?)
                }
                None => Ok(Reply::Again),
            };
        }
        caller.guard.files.hard_links.expect_change(&found.facts, 0);
        if judged.access.template {
            caller.guard.files.made.wrote_template(&found.facts);
        }
    }
    if verdict == Verdict::Broker {
        let flags = opening.careful().difference(OFlags::CREATE);
        return opening.finish(open_judged(&judged, &place.path, flags, 0)?);
    }
    reopen(caller, found, opening)
}

pub fn reopen(caller: &Caller, found: &Found, opening: Opening) -> Outcome {
    if found.facts.kind == FileType::Fifo {
        return fifo::open(caller.guard, found, opening);
    }
    opening.finish(caller.guard.proc.reopen(found.file(), opening.careful())?)
}

fn create(judged: &Judged, opening: Opening) -> Outcome {
    let reads = opening.reads();
    if let Verdict::Check(kind) = judged.permit(Operation::Create { reads })? {
        return staging::open(judged, kind, opening);
    }
    let flags = opening.flags | OFlags::EXCL;
    opening.hand_over(judged.creating_with_mode(opening.mode, |mode| {
        open_judged(judged, &judged.place.path, flags, mode)
    })?)
}

/// `O_TMPFILE`, which is judged as a new file in the folder would be.
fn create_unnamed(caller: &Caller, folder: &Place, opening: Opening) -> Outcome {
    let aliases = folder.aliases.iter().map(|alias| alias.join("#")).collect();
    let place = Place {
        path: folder.path.join("#"),
        aliases,
        found: None,
        held_as: None,
        ..*folder
    };
    let mut judged = judge_as(caller, &place, false);
    judged.require(
        judged.permit(Operation::Rebind)? == Verdict::Allow,
        Kind::Write,
    )?;
    judged.claimable = false;
    opening.hand_over(judged.creating_with_mode(opening.mode, |mode| {
        open_judged(&judged, &folder.path, opening.flags, mode)
    })?)
}

fn open_judged(judged: &Judged, path: &Path, flags: OFlags, mode: u32) -> Result<OwnedFd> {
    judged
        .apply(Change::Open {
            path: CanonicalPath::new(path)?,
            flags: flags.bits(),
            mode,
        })?
        .ok_or(Errno::NFILE)
}
