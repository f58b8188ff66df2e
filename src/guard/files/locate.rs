//! Resolves a path as the kernel would for the caller, to a canonical one.

use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use rustix::fs::{self, OFlags};
use rustix::io::Errno;
use rustix::path::DecInt;

use super::names::{Lock, Paths};
use crate::base::file_stat::FileStat;
use crate::base::path::{CanonicalPath, bytes, open_canonical};
use crate::base::procfs::number;
use crate::guard::caller::{Caller, Name};
use crate::policy::access::TEMP_ROOTS;
use crate::sys::Result;

/// The kernel's own limit.
const MOST_SYMLINKS: usize = 40;

/// What the kernel appends to the name of a file that has been removed. A real name may end so too.
const DELETED: &[u8] = b" (deleted)";

/// What to do with a symlink in the last component.
#[derive(Clone, Copy, PartialEq)]
pub enum Follow {
    Always,
    /// As lstat(2) does: only if a slash comes after it.
    BeforeSlash,
    /// As the calls that create and remove names do.
    Never,
}

/// How the path ended. The kernel's errors depend on it.
#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    Name,
    Slash,
    Dot,
    DotDot,
}

pub struct Place {
    /// Absolute and free of symlinks. For a file that has no name, what the kernel calls it.
    pub path: PathBuf,
    /// The other names that it went by on the way: a rule on a symlink covers what is behind it.
    pub aliases: Vec<PathBuf>,
    pub ending: Ending,
    pub found: Option<Found>,
    /// The process and entry, if it was reached through a link such as /proc/1/fd/3.
    pub held_as: Option<(i32, String)>,
    /// Whether `path` leads to the file. Not so for a pipe, a memfd or a deleted file.
    pub named: bool,
}

pub struct Found {
    /// An `O_PATH` descriptor.
    pub pinned: OwnedFd,
    pub facts: FileStat,
}

impl Place {
    /// A canonical path at which there is nothing.
    pub fn vacant(path: &Path) -> Self {
        Self {
            path: path.to_owned(),
            aliases: Vec::new(),
            ending: Ending::Name,
            found: None,
            held_as: None,
            named: true,
        }
    }

    pub fn existing(&self) -> Result<&Found> {
        let found = self.found.as_ref().ok_or(Errno::NOENT)?;
        if self.ending != Ending::Name && !found.facts.is_dir() {
            return Err(Errno::NOTDIR);
        }
        Ok(found)
    }

    pub fn facts(&self) -> Option<&FileStat> {
        self.found.as_ref().map(|found| &found.facts)
    }

    pub fn is_dir(&self) -> bool {
        self.facts().is_some_and(FileStat::is_dir)
    }

    pub fn has_other_names(&self) -> bool {
        self.facts().is_some_and(FileStat::has_other_names)
    }

    pub fn canonical(&self) -> Result<CanonicalPath> {
        CanonicalPath::new(&self.path)
    }
}

impl Found {
    fn new(pinned: OwnedFd) -> Result<Self> {
        Ok(Self {
            facts: FileStat::of(&pinned)?,
            pinned,
        })
    }

    pub fn file(&self) -> BorrowedFd<'_> {
        self.pinned.as_fd()
    }
}

/// Joins a relative path to the folder that it starts at.
pub fn absolute(caller: &Caller, name: &Name) -> Result<Vec<u8>> {
    let mut path = match name.path.first() {
        None => return Err(Errno::NOENT),
        Some(b'/') => return Ok(name.path.clone()),
        Some(_) => caller
            .guard
            .proc
            .link(caller.thread(), &entry_for(name.start))
            .map_err(bad_descriptor)?,
    };
    if path.ends_with(DELETED) {
        return below_deleted(&descriptor(caller, name.start)?, &name.path);
    }
    match path.as_slice() {
        b"/" => {}
        [b'/', ..] => path.push(b'/'),
        _ => return Err(Errno::NOTDIR),
    }
    let mut relative = name.path.as_slice();
    while let [b'.', b'/', rest @ ..] = relative
        && rest.first().is_some_and(|&next| next != b'/')
    {
        relative = rest;
    }
    path.extend(relative);
    Ok(path)
}

/// Joins `relative` to a folder that may have been removed, in which case only `..` leads anywhere.
fn below_deleted(folder: &Place, relative: &[u8]) -> Result<Vec<u8>> {
    let relative = Path::new(OsStr::from_bytes(relative));
    let joined = match relative
        .strip_prefix(".")
        .unwrap_or(relative)
        .strip_prefix("..")
    {
        _ if !folder.is_dir() => return Err(Errno::NOTDIR),
        _ if folder.named => folder.path.join(relative),
        Ok(rest) => folder.path.with_file_name(".").join(rest),
        Err(_) => return Err(Errno::NOENT),
    };
    Ok(joined.into_os_string().into_vec())
}

pub fn locate(caller: &Caller, name: &Name, follow: Follow) -> Result<Place> {
    resolve(caller, absolute(caller, name)?, follow)
}

/// As [`locate`], for a call that takes `AT_SYMLINK_NOFOLLOW` and `AT_EMPTY_PATH`.
pub fn locate_with(caller: &Caller, name: &Name, flags: i32) -> Result<Place> {
    if flags & !(libc::AT_SYMLINK_NOFOLLOW | libc::AT_EMPTY_PATH) != 0 {
        Err(Errno::INVAL)
    } else if name.path.is_empty() && flags & libc::AT_EMPTY_PATH != 0 {
        descriptor(caller, name.start)
    } else if flags & libc::AT_SYMLINK_NOFOLLOW != 0 {
        locate(caller, name, Follow::BeforeSlash)
    } else {
        locate(caller, name, Follow::Always)
    }
}

/// Fails as the kernel would on its way to the last component of `name`.
pub fn require_parent(caller: &Caller, name: &Name) -> Result<()> {
    let mut path = absolute(caller, name)?;
    while path.len() > 1 && path.ends_with(b"/") {
        path.pop();
    }
    path.truncate(memchr::memrchr(b'/', &path).map_or(0, |slash| slash + 1));
    resolve(caller, path, Follow::Always)?.existing().map(drop)
}

/// The file behind one of the caller's descriptors.
pub fn descriptor(caller: &Caller, descriptor: i32) -> Result<Place> {
    held(caller, caller.thread(), entry_for(descriptor)).map_err(bad_descriptor)
}

pub fn resolve(caller: &Caller, absolute: Vec<u8>, follow: Follow) -> Result<Place> {
    let mut walk = Walk {
        caller,
        follow,
        done: PathBuf::from("/"),
        rest: absolute,
        aliases: Vec::new(),
    };
    for _ in 0..=MOST_SYMLINKS {
        if let Some(place) = walk.up_to_symlink()? {
            return Ok(place);
        }
    }
    Err(Errno::LOOP)
}

struct Walk<'a> {
    caller: &'a Caller<'a>,
    follow: Follow,
    /// Canonical.
    done: PathBuf,
    rest: Vec<u8>,
    aliases: Vec<PathBuf>,
}

impl Walk<'_> {
    /// Goes to the end of the path, or to its next symlink, which it replaces with its target.
    fn up_to_symlink(&mut self) -> Result<Option<Place>> {
        let rest = std::mem::take(&mut self.rest);
        let parts: Vec<_> = rest
            .split(|&byte| byte == b'/')
            .filter(|part| !part.is_empty())
            .map(OsStr::from_bytes)
            .collect();
        let ending = match parts.last().map(|last| last.as_bytes()) {
            None | Some(b".") => Ending::Dot,
            Some(b"..") => Ending::DotDot,
            Some(_) if rest.ends_with(b"/") => Ending::Slash,
            Some(_) => Ending::Name,
        };
        let follows_last = self.follow == Follow::Always
            || (self.follow == Follow::BeforeSlash && ending == Ending::Slash);

        // Most paths have no symlink, and then one call does the whole walk.
        let mut next = 0;
        match pin(&self.done.join(OsStr::from_bytes(trim_slashes(&rest)))) {
            // What symlinks add to a path does not count against its length.
            Err(Errno::LOOP | Errno::NAMETOOLONG) => {}
            Ok(found) if found.facts.is_symlink() && follows_last => next = parts.len() - 1,
            // With a `..`, only a walk can tell whether the last component is the missing one.
            Err(Errno::NOENT) if parts.iter().any(|&part| part == ".." || part == ".") => {}
            Ok(found) if parts.contains(&OsStr::new("..")) => {
                // Another sandbox may have moved a folder under the walk, so go by the name.
                drop(found);
                parts.iter().for_each(|part| self.enter(part));
                let found = pin(&self.done)?;
                return Ok(Some(self.arrive(ending, Some(found))));
            }
            found @ (Ok(_) | Err(Errno::NOENT)) => {
                parts.iter().for_each(|part| self.enter(part));
                return Ok(Some(self.arrive(ending, found.ok())));
            }
            Err(error) => return Err(error),
        }

        parts[..next].iter().for_each(|part| self.enter(part));
        while let Some(&part) = parts.get(next) {
            next += 1;
            let is_last = next == parts.len();
            match fs::readlink(self.done.join(part), Vec::new()) {
                Ok(target) if !is_last || follows_last => {
                    return self.jump(part, target.into_bytes(), &parts[next..], ending);
                }
                Ok(_) | Err(Errno::INVAL) => self.enter(part),
                Err(Errno::NOENT) if is_last && matches!(ending, Ending::Name | Ending::Slash) => {
                    self.enter(part)
                }
                Err(error) => return Err(error),
            }
        }
        match pin(&self.done) {
            found @ (Ok(_) | Err(Errno::NOENT)) => Ok(Some(self.arrive(ending, found.ok()))),
            Err(error) => Err(error),
        }
    }

    fn enter(&mut self, part: &OsStr) {
        match part.as_bytes() {
            b"." => {}
            b".." => drop(self.done.pop()),
            _ => self.done.push(part),
        }
    }

    fn arrive(&mut self, ending: Ending, found: Option<Found>) -> Place {
        let (path, aliases) = (
            std::mem::take(&mut self.done),
            std::mem::take(&mut self.aliases),
        );
        Place {
            path,
            aliases,
            ending,
            found,
            held_as: None,
            named: true,
        }
    }

    /// Follows the symlink `name` in the current folder. `after` is what comes after it.
    fn jump(
        &mut self,
        name: &OsStr,
        mut target: Vec<u8>,
        after: &[&OsStr],
        ending: Ending,
    ) -> Result<Option<Place>> {
        let link = self.done.join(name);
        if self.done == Path::new("/proc") {
            // The guard has just read these in its own terms.
            match name.as_bytes() {
                b"self" => target = self.caller.process()?.to_string().into(),
                b"thread-self" => {
                    target =
                        format!("{}/task/{}", self.caller.process()?, self.caller.thread()).into()
                }
                _ => {}
            }
        } else if let Some((process, entry)) = process_entry(&link) {
            if !self.caller.guard.proc.is_inside(process)? {
                return Err(Errno::ACCESS);
            }
            let held = || {
                held(
                    self.caller,
                    process,
                    entry.to_str().ok_or(Errno::NOENT)?.to_owned(),
                )
            };
            if after.is_empty() {
                return held().map(|place| Some(Place { ending, ..place }));
            }
            if target.ends_with(DELETED) && !held()?.named {
                return Err(Errno::NOENT);
            }
            if !target.starts_with(b"/") {
                return Err(Errno::NOTDIR);
            }
        } else if TEMP_ROOTS.iter().any(|root| self.done == Path::new(root)) {
            // As fs.protected_symlinks does: another user must not redirect this one's writes.
            let owner = FileStat::at(&link)?.owner;
            if owner != self.caller.guard.uid && owner != FileStat::at(&self.done)?.owner {
                return Err(Errno::ACCESS);
            }
        }
        if !after.contains(&OsStr::new("..")) {
            self.aliases.push(
                after
                    .iter()
                    .filter(|&&part| part != ".")
                    .fold(link, |path, part| path.join(part)),
            );
        }
        if target.starts_with(b"/") {
            self.done = PathBuf::from("/");
        }
        for part in after {
            target.push(b'/');
            target.extend(part.as_bytes());
        }
        if ending == Ending::Slash {
            target.push(b'/');
        }
        self.rest = target;
        Ok(None)
    }
}

/// Splits /proc/PID/REST.
pub fn process_entry(path: &Path) -> Option<(i32, &Path)> {
    let mut parts = bytes(path)
        .strip_prefix(b"/proc/")?
        .splitn(2, |&byte| byte == b'/');
    Some((
        number(parts.next()?)?,
        Path::new(OsStr::from_bytes(parts.next().unwrap_or_default())),
    ))
}

/// What a link such as /proc/1/fd/3 leads to. It is pinned first and named second, so that the
/// name is that of the pinned file even if the caller swaps the descriptor.
pub fn held(caller: &Caller, process: i32, entry: String) -> Result<Place> {
    let found = Found::new(caller.guard.proc.pin(process, &entry)?)?;
    let mut name = caller.guard.proc.name_of(found.file())?;
    let mut named = name.starts_with(b"/");
    if let Some(former) = name.strip_suffix(DELETED)
        && !FileStat::at(Path::new(OsStr::from_bytes(&name)))
            .is_ok_and(|facts| facts.identity == found.facts.identity)
    {
        name.truncate(former.len());
        named = false;
    }
    let path = OsString::from_vec(name).into();
    Ok(Place {
        path,
        aliases: Vec::new(),
        ending: Ending::Name,
        found: Some(found),
        held_as: Some((process, entry)),
        named,
    })
}

fn pin(path: &Path) -> Result<Found> {
    Found::new(open_canonical(path, OFlags::PATH | OFlags::NOFOLLOW, 0)?)
}

fn trim_slashes(mut path: &[u8]) -> &[u8] {
    while let [b'/', rest @ ..] | [rest @ .., b'/'] = path {
        path = rest;
    }
    path
}

fn entry_for(descriptor: i32) -> String {
    if descriptor == libc::AT_FDCWD {
        "cwd".to_owned()
    } else {
        ["fd/", DecInt::new(descriptor).as_str()].concat()
    }
}

fn bad_descriptor(error: Errno) -> Errno {
    if error == Errno::NOENT {
        Errno::BADF
    } else {
        error
    }
}

/// Runs `find`, and locks the path that it finds against renames.
pub fn shared<'g>(
    caller: &Caller<'g>,
    find: impl Fn() -> Result<Place>,
) -> Result<(Place, Lock<'g>)> {
    (caller.guard.files.names).lock(find, |place| Paths::shared(&place.path))
}

/// Runs `find`, and locks the path that it finds against every other call.
pub fn exclusive<'g>(
    caller: &Caller<'g>,
    find: impl Fn() -> Result<Place>,
) -> Result<(Place, Lock<'g>)> {
    (caller.guard.files.names).lock(find, |place| Paths::exclusive(&[&place.path]))
}

/// As [`shared`], for a call that may replace or remove the file. That changes the link count by
/// which other calls tell whether the file has more names, so then the lock is exclusive.
pub fn changing<'g>(
    caller: &Caller<'g>,
    find: impl Fn() -> Result<Place>,
) -> Result<(Place, Lock<'g>)> {
    (caller.guard.files.names).lock(find, |place| {
        Paths::new(&[&place.path], place.has_other_names())
    })
}
