//! Creating and removing names: mkdir, mknod, symlink, unlink and rmdir.

use std::ffi::OsStr;

use rustix::fs::{self, FileType, Mode};
use rustix::io::Errno;

use super::judge::{Judged, judge, judge_as};
use super::locate::{self, Ending, Follow, Place, locate};
use super::names::Paths;
use super::ownership;
use crate::base::denial::Kind;
use crate::base::path::open_parent;
use crate::guard::caller::{Caller, DONE, Name, Outcome};
use crate::policy::decide::{Operation, Verdict};
use crate::protocol::change::Change;
use crate::protocol::messages::Request;
use crate::sys::Result;

/// Locates a name that must not exist yet. Only a folder's may end in a slash.
pub fn locate_new(caller: &Caller, name: &Name, is_dir: bool) -> Result<Place> {
    let place = locate(caller, name, Follow::Never)?;
    match place.found {
        Some(_) => Err(Errno::EXIST),
        None if place.ending == Ending::Slash && !is_dir => Err(Errno::NOENT),
        None => Ok(place),
    }
}

/// Judges a new name for something other than a folder or a plain file.
pub fn judge_new<'a>(caller: &'a Caller, place: &'a Place) -> Result<Judged<'a>> {
    let judged = judge(caller, place);
    judged.permit(Operation::Rebind)?;
    Ok(judged)
}

pub fn make_dir(caller: &Caller, name: Name, mode: u32) -> Outcome {
    let (place, _lock) = locate::shared(caller, || locate_new(caller, &name, true))?;
    let judged = judge_as(caller, &place, true);
    judged.permit(Operation::MakeDir)?;
    judged.creating_with_mode(mode & 0o7777, |mode| {
        judged.apply(Change::MakeDir {
            path: place.canonical()?,
            mode,
        })
    })?;
    DONE
}

pub fn make_node(caller: &Caller, name: Name, mode: u32) -> Outcome {
    let kind = match mode & libc::S_IFMT {
        0 | libc::S_IFREG => FileType::RegularFile,
        libc::S_IFIFO => FileType::Fifo,
        libc::S_IFSOCK => FileType::Socket,
        libc::S_IFCHR | libc::S_IFBLK | libc::S_IFDIR => return Err(Errno::PERM),
        _ => return Err(Errno::INVAL),
    };
    let (place, _lock) = locate::shared(caller, || locate_new(caller, &name, false))?;
    judge_new(caller, &place)?.creating_with_mode(mode & 0o7777, |mode| {
        let (parent, name) = open_parent(&place.path)?;
        fs::mknodat(parent, name, kind, Mode::from_raw_mode(mode), 0)
    })?;
    DONE
}

pub fn symlink(caller: &Caller, target: Vec<u8>, name: Name) -> Outcome {
    if target.is_empty() {
        return Err(Errno::NOENT);
    }
    let (place, _lock) = locate::exclusive(caller, || locate_new(caller, &name, false))?;
    let judged = judge_new(caller, &place)?;
    // `git init` tries this to learn whether symlinks work. It leads no further than to a sibling.
    let is_probe_name = |name: &OsStr| name.len() == 7 && name.as_encoded_bytes()[0] == b't';
    let is_probe = target == b"testing" && place.path.file_name().is_some_and(is_probe_name);
    if !is_probe
        || caller
            .guard
            .policy
            .leads_to_restriction(&place.path)
            .is_some()
    {
        check_symlink(&judged, caller)?;
    }
    judged.creating(|| {
        let (parent, name) = open_parent(&place.path)?;
        fs::symlinkat(target, parent, name)
    })?;
    DONE
}

/// A symlink in place of a folder that a rule names would lead the rule's files elsewhere.
pub fn check_symlink(judged: &Judged, caller: &Caller) -> Result<()> {
    let link = &judged.place.path;
    judged.require(caller.guard.policy.allows_symlink(link), Kind::Write)?;
    let cause = caller.guard.policy.leads_to_restriction(link);
    cause.map_or(Ok(()), |cause| {
        Err(caller.refuse(Kind::Write, link.to_string_lossy(), cause))
    })
}

pub fn remove(caller: &Caller, name: Name, flags: i32) -> Outcome {
    let is_dir = match flags {
        0 => false,
        libc::AT_REMOVEDIR => true,
        _ => return Err(Errno::INVAL),
    };
    let guard = caller.guard;
    // Ownership in /tmp is recorded by name, and other names by the link count. So no other call
    // may be judging such a file as it goes.
    let paths = |place: &Place| {
        let is_in_shared_folder = guard.policy.top_entry(&place.path).is_some();
        Paths::new(
            &[&place.path],
            is_in_shared_folder || place.has_other_names(),
        )
    };
    let find = || locate(caller, &name, Follow::Never);
    let (place, _lock) = guard.files.names.lock(find, paths)?;
    let facts = place.existing()?.facts;
    match (is_dir, facts.is_dir(), place.ending) {
        (false, true, _) => return Err(Errno::ISDIR),
        (true, false, _) => return Err(Errno::NOTDIR),
        (_, _, Ending::Dot) => return Err(Errno::INVAL),
        (_, _, Ending::DotDot) => return Err(Errno::NOTEMPTY),
        _ => {}
    }
    let judged = judge(caller, &place);
    let verdict = judged.permit(Operation::Remove)?;
    caller.still_waiting()?;
    match verdict {
        Verdict::Check(_) => guard.supervisor.ask(
            Request::RemoveProtected {
                path: place.canonical()?,
                program: caller.program(),
            },
            None,
        )?,
        _ => {
            guard.files.hard_links.expect_change(&facts, 0);
            judged.apply(Change::Remove {
                path: place.canonical()?,
                is_dir,
            })?
        }
    };
    guard.files.hard_links.note_removal(&facts);
    guard.files.unshare.note_names(&facts, -1);
    ownership::release(guard, &judged);
    DONE
}
