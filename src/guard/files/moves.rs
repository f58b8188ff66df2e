//! rename(2) and link(2). Neither may make a file more accessible than it was, or give a
//! restricted name to content that has not been validated.

use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use rustix::fs::{self, Access, AtFlags, OFlags};
use rustix::io::Errno;

use super::entries::{check_symlink, locate_new};
use super::judge::{Judged, judge, judge_as};
use super::locate::{Ending, Follow, Found, Place, locate, locate_with, require_parent};
use super::names::Paths;
use super::ownership;
use crate::base::denial::Kind;
use crate::base::path::{open_parent, path_of};
use crate::guard::Guard;
use crate::guard::caller::{Caller, DONE, Name, Outcome};
use crate::policy::access::Reach;
use crate::policy::decide::{Operation, Verdict};
use crate::protocol::change::Change;
use crate::protocol::messages::Request;
use crate::sys::{Result, from_io};

pub fn rename(caller: &Caller, from: Name, to: Name, flags: u32) -> Outcome {
    if ![0, libc::RENAME_NOREPLACE, libc::RENAME_EXCHANGE].contains(&flags) {
        return Err(Errno::INVAL);
    }
    let guard = caller.guard;
    let find = || locate_both(caller, &from, &to, flags);
    let ((from, to), _lock) = guard.files.names.lock(find, both_paths)?;
    let moved = from.existing()?;
    // Where the two names mean different things for a folder, it matters what is really moved.
    let is_sensitive = !guard.policy.same_rules_below(&from.path, &to.path);
    let is_contested = || {
        is_sensitive
            && (is_import(guard, &from.path, &to.path) || !guard.concurrent_runs.is_alone())
    };
    let was_contested = is_contested();
    let (source, target) = judge_move(caller, &from, &to)?;
    caller.still_waiting()?;

    if target.access.protected.is_some() {
        target.require(flags != libc::RENAME_EXCHANGE, Kind::Write)?;
        replace_protected(
            caller,
            &source,
            moved,
            &target,
            flags == libc::RENAME_NOREPLACE,
        )?;
        source.apply(Change::Remove {
            path: from.canonical()?,
            is_dir: false,
        })?;
        ownership::release(guard, &source);
        return DONE;
    }
    // What was judged to be absent must not be replaced, should it have appeared since.
    let guarded_flags = if target.claimable && to.found.is_none() {
        libc::RENAME_NOREPLACE
    } else {
        flags
    };
    let change = Change::Rename {
        from: from.canonical()?,
        to: to.canonical()?,
        flags: guarded_flags,
    };
    let through = if source.access.brokered {
        &source
    } else {
        &target
    };
    let is_contested = !through.access.brokered && (was_contested || is_contested());
    if is_contested && (moved.facts.is_dir() || flags == libc::RENAME_EXCHANGE) {
        return Err(Errno::XDEV);
    }
    if flags == libc::RENAME_EXCHANGE {
        let (_, swapped) = judge_move(caller, &to, &from)?;
        // Neither entry keeps its place, so a claim could not follow both.
        swapped.require(!source.claimable && !target.claimable, Kind::Write)?;
        let _no_search = guard.files.hard_links.pause_searches();
        return through.apply(change).and(DONE);
    }
    guard.files.hard_links.expect_change(&moved.facts, 0);
    let no_search = (moved.facts.is_dir()).then(|| guard.files.hard_links.pause_searches());
    target.creating(|| match is_contested {
        true => move_by_link(caller, &from, moved, &to),
        false => through.apply(change).map(drop),
    })?;
    drop(no_search);
    if to
        .facts()
        .is_none_or(|replaced| replaced.identity != moved.facts.identity)
    {
        if let Some(replaced) = to.facts() {
            guard.files.unshare.note_names(replaced, -1);
        }
        ownership::release(guard, &target);
        if !target.claimable {
            ownership::release(guard, &source);
        }
    }
    DONE
}

fn both_paths((from, to): &(Place, Place)) -> Paths {
    Paths::exclusive(&[&from.path, &to.path])
}

/// Whether a move brings something in from a place, such as a cache, that every project's sandbox can write.
fn is_import(guard: &Guard, from: &Path, to: &Path) -> bool {
    is_in_workspace(guard, to)
        && !is_in_workspace(guard, from)
        && !from.starts_with(&guard.run_dir)
        && guard.policy.access(from, true).reach == Reach::Write
}

fn is_in_workspace(guard: &Guard, path: &Path) -> bool {
    guard.policy.workspaces().any(|root| path.starts_with(root))
}

/// Moves the very file that was judged, which a rename cannot promise: another sandbox could put
/// a folder in its place.
fn move_by_link(caller: &Caller, from: &Place, moved: &Found, to: &Place) -> Result<()> {
    let (origin, former_name) = open_parent(&from.path)?;
    fs::accessat(&origin, c".", Access::WRITE_OK, AtFlags::empty())?;
    let (folder, name) = open_parent(&to.path)?;
    let link_as = |name: &OsStr| match link_pinned(moved, &folder, name) {
        // This file system has no hard links, or the file is another user's.
        Err(Errno::PERM) => Err(Errno::XDEV),
        linked => linked,
    };
    let links = &caller.guard.files.hard_links;
    links.expect_change(&moved.facts, 1);
    match to.facts() {
        Some(replaced) if replaced.identity == moved.facts.identity => return Ok(()),
        None => link_as(name)?,
        // What could be put in the passing name's place could be moved to the target anyway.
        Some(_) => {
            let passing = OsString::from(format!(".permbox-{:x}", caller.call.id));
            if !(caller.guard.policy).same_rules_below(&to.path.with_file_name(&passing), &to.path)
            {
                return Err(Errno::XDEV);
            }
            link_as(&passing)?;
            fs::renameat(&folder, &passing, &folder, name).or_else(|error| {
                fs::unlinkat(&folder, &passing, AtFlags::empty()).and(Err(error))
            })?;
        }
    }
    fs::unlinkat(origin, former_name, AtFlags::empty())
}

fn link_pinned(file: &Found, folder: &OwnedFd, name: &OsStr) -> Result<()> {
    fs::linkat(
        fs::CWD,
        path_of(file.file()),
        folder,
        name,
        AtFlags::SYMLINK_FOLLOW,
    )
}

/// Locates the ends of a rename. The errors for the names alone come in the kernel's order:
/// both parents, then dots, then both last components.
fn locate_both(caller: &Caller, from: &Name, to: &Name, flags: u32) -> Result<(Place, Place)> {
    let (source, target) = (
        locate(caller, from, Follow::Never),
        locate(caller, to, Follow::Never),
    );
    if target.is_err()
        || !source
            .as_ref()
            .is_ok_and(|source| source.found.is_some() && source.ending == Ending::Name)
    {
        require_parent(caller, from)?;
        require_parent(caller, to)?;
    }
    let is_dots = |place: &Result<Place>| {
        place
            .as_ref()
            .is_ok_and(|place| matches!(place.ending, Ending::Dot | Ending::DotDot))
    };
    if is_dots(&source) {
        return Err(Errno::BUSY);
    }
    if is_dots(&target) {
        return Err(if flags == libc::RENAME_NOREPLACE {
            Errno::EXIST
        } else {
            Errno::BUSY
        });
    }
    let source = source?;
    source.found.as_ref().ok_or(Errno::NOENT)?;
    let target = target?;
    match flags {
        libc::RENAME_NOREPLACE if target.found.is_some() => Err(Errno::EXIST),
        libc::RENAME_EXCHANGE => target.existing().map(drop),
        _ if target.ending == Ending::Slash && !source.is_dir() => {
            require_parent(caller, to).and(Err(Errno::NOTDIR))
        }
        _ => Ok(()),
    }?;
    Ok((source, target))
}

/// Judges both ends of a move. Only the target can still be protected.
fn judge_move<'a>(
    caller: &'a Caller,
    from: &'a Place,
    to: &'a Place,
) -> Result<(Judged<'a>, Judged<'a>)> {
    let facts = from.existing()?.facts;
    let source = judge(caller, from);
    source.permit(Operation::Rebind)?;
    let target = judge_as(caller, to, facts.is_dir());
    target.permit(if facts.is_file() {
        Operation::Replace
    } else {
        Operation::Rebind
    })?;
    if facts.is_symlink() {
        check_symlink(&target, caller)?;
    } else if facts.is_dir() {
        check_tree(caller, &from.path, &to.path)?;
    }
    if source.access.template || target.access.template {
        source.check_other_names(&facts, Kind::Read)?;
    }
    Ok((source, target))
}

/// Refuses to move a folder if that would change how anything in it is restricted.
fn check_tree(caller: &Caller, from: &Path, to: &Path) -> Result<()> {
    let guard = caller.guard;
    // The run's own folder is deleted at exit, with whatever has been moved there.
    let discarded = to.starts_with(&guard.run_dir) && !from.starts_with(&guard.run_dir);
    if is_in_workspace(guard, from) && !is_in_workspace(guard, to) {
        guard.files.hard_links.remember_all(guard)?;
    }
    let mut folders = vec![(from.to_owned(), to.to_owned())];
    while let Some((from, to)) = folders.pop() {
        if !discarded && guard.policy.same_rules_below(&from, &to) {
            continue;
        }
        for entry in std::fs::read_dir(&from).map_err(from_io)? {
            let entry = entry.map_err(from_io)?;
            let (kind, old, new) = (
                entry.file_type().map_err(from_io)?,
                entry.path(),
                to.join(entry.file_name()),
            );
            let [before, after] = [&old, &new].map(|path| guard.policy.access(path, kind.is_dir()));
            let same = (before.read_denied, before.write_denied, before.protected)
                == (after.read_denied, after.write_denied, after.protected);
            let is_granted = |reach| reach > Reach::Read;
            if !is_granted(before.reach) || (before.is_restricted() && (!same || discarded)) {
                let cause = guard.policy.file_cause(&old, kind.is_dir(), Kind::Write);
                return Err(caller.refuse(Kind::Write, old.to_string_lossy(), cause));
            }
            let diverts = || {
                !guard.policy.allows_symlink(&new)
                    || guard.policy.leads_to_restriction(&new).is_some()
            };
            if !same || !is_granted(after.reach) || (kind.is_symlink() && diverts()) {
                // mv(1) and its like then copy, and each new file is judged by itself.
                return Err(Errno::XDEV);
            }
            if kind.is_dir() {
                folders.push((old, new));
            }
        }
    }
    Ok(())
}

/// Has the supervisor vet `content` and commit a copy of it as the target.
fn replace_protected(
    caller: &Caller,
    source: &Judged,
    content: &Found,
    target: &Judged,
    only_if_absent: bool,
) -> Result<()> {
    target.require(content.facts.is_file(), Kind::Write)?;
    source.check_other_names(&content.facts, Kind::Read)?;
    let file = if source.access.brokered {
        let open = Change::Open {
            path: source.place.canonical()?,
            flags: OFlags::NONBLOCK.bits(),
            mode: 0,
        };
        source.apply(open)?.ok_or(Errno::NFILE)?
    } else {
        caller.guard.proc.reopen(content.file(), OFlags::RDONLY)?
    };
    let request = Request::Replace {
        path: target.place.canonical()?,
        only_if_absent,
        program: caller.program(),
    };
    caller
        .guard
        .supervisor
        .ask(request, Some(file.as_fd()))
        .map(drop)
}

pub fn link(caller: &Caller, from: Name, to: Name, flags: i32) -> Outcome {
    if flags & !(libc::AT_SYMLINK_FOLLOW | libc::AT_EMPTY_PATH) != 0 {
        return Err(Errno::INVAL);
    }
    let guard = caller.guard;

    let follow = if flags & libc::AT_SYMLINK_FOLLOW == 0 {
        libc::AT_SYMLINK_NOFOLLOW
    } else {
        0
    };
    let find = || {
        let from = locate_with(caller, &from, follow | flags & libc::AT_EMPTY_PATH)?;
        from.existing()?;
        Ok((from, locate_new(caller, &to, false)?))
    };
    let ((from, to), _lock) = guard.files.names.lock(find, both_paths)?;
    let linked = from.existing()?;
    if linked.facts.is_dir() {
        return Err(open_parent(&to.path).err().unwrap_or(Errno::PERM));
    }
    let (source, target) = (judge(caller, &from), judge(caller, &to));
    // Of the files with no name, the kernel links only those from `O_TMPFILE`.
    source.require(from.named || linked.facts.links == 0, Kind::Read)?;
    source.permit(Operation::Read)?;
    if let Verdict::Check(_) = target.permit(Operation::Replace)? {
        source.require(from.named, Kind::Read)?;
        return replace_protected(caller, &source, linked, &target, true).and(DONE);
    }
    // The new name would be a way to change it. Tools copy instead when they see this error.
    if source.access.decide(Operation::Rebind) != Verdict::Allow || target.access.brokered {
        return Err(Errno::XDEV);
    }
    if linked.facts.is_symlink() {
        check_symlink(&target, caller)?;
    }
    source.check_other_names(&linked.facts, Kind::Write)?;
    target.creating(|| {
        let (parent, name) = open_parent(&to.path)?;
        link_pinned(linked, &parent, name)
    })?;
    guard.files.hard_links.expect_change(&linked.facts, 1);
    guard.files.unshare.note_names(&linked.facts, 1);
    DONE
}
