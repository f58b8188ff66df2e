//! Gives a file with several names a copy of its own before it is changed. Package managers link
//! a project's files to a store, and a write through such a link would reach other projects.

use std::fs::{File, FileTimes};
use std::os::fd::AsFd;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use rustix::fs::{self, Mode, OFlags, XattrFlags};
use rustix::io::Errno;

use super::judge::Judged;
use crate::base::denial::{Cause, Kind};
use crate::base::file_stat::{FileId, FileStat};
use crate::base::files::SAVE_PREFIX;
use crate::base::path::{open_parent, path_of};
use crate::sys::{Result, from_io};

/// Past this many the record starts afresh, which only causes needless copies.
const LIMIT: usize = 1 << 18;
/// The kernel's limit on an extended attribute's value, and on the list of their names.
const XATTR_LIMIT: usize = 65536;

#[derive(Default)]
pub struct Unshare {
    /// The link counts of files all of whose further names the sandbox made. These stay linked.
    linked_inside: Mutex<FxHashMap<FileId, u32>>,
}

impl Unshare {
    /// Notes that the sandbox has added a name to the file that was `before`, or removed one.
    pub fn note_names(&self, before: &FileStat, change: i32) {
        if !before.is_file() || (before.links == 1 && change < 0) {
            return;
        }
        let mut files = self.linked_inside.lock();
        let known = files.remove(&before.identity).unwrap_or(1);
        let links = before.links.saturating_add_signed(change);
        if files.len() >= LIMIT {
            files.clear();
        }
        if known == before.links && links > 1 {
            files.insert(before.identity, links);
        }
    }

    /// Whether a change to the file could show under a name that the sandbox did not make.
    pub fn is_needed(&self, judged: &Judged, facts: &FileStat) -> bool {
        // A file that is granted by name was granted as it is.
        facts.has_other_names()
            && !judged.access.brokered
            && self.linked_inside.lock().get(&facts.identity) != Some(&facts.links)
    }

    /// Replaces the judged file by a copy, which is empty unless `with_content`. The caller holds an
    /// exclusive lock. Gives `None` if a program outside has replaced the file meanwhile.
    pub fn copy(&self, judged: &Judged, with_content: bool) -> Result<Option<File>> {
        match self.replace(judged, with_content) {
            Err(error @ (Errno::ACCESS | Errno::PERM)) => {
                let rule = format!(
                    "it has other names, so it must be copied before it is changed, and that failed ({error})"
                );
                let cause = Cause::built_in(rule, "make it readable and its folder writable");
                let path = judged.place.path.to_string_lossy();
                Err(judged.caller.refuse(Kind::Write, path, cause))
            }
            result => result,
        }
    }

    fn replace(&self, judged: &Judged, with_content: bool) -> Result<Option<File>> {
        let (place, found) = (judged.place, judged.place.existing()?);
        let (parent, name) = open_parent(&place.path)?;
        let folder = path_of(&parent);
        let mut builder = tempfile::Builder::new();
        let copy = builder.prefix(SAVE_PREFIX).tempfile_in(&folder);
        let mut copy = copy.map_err(from_io)?;
        // Its mode must hold whatever umask the guard last took on.
        fs::fchmod(&copy, Mode::RUSR | Mode::WUSR)?;
        if with_content {
            let proc = &judged.caller.guard.proc;
            let mut original = File::from(proc.reopen(found.file(), OFlags::RDONLY)?);
            copy_content(&mut original, copy.as_file_mut()).map_err(from_io)?;
        }
        copy_xattrs(&found.pinned, copy.as_file());
        fs::fchmod(&copy, Mode::from_raw_mode(found.facts.permissions))?;

        if !FileStat::at(&place.path).is_ok_and(|now| now.identity == found.facts.identity) {
            return Ok(None);
        }
        self.linked_inside.lock().remove(&found.facts.identity);
        // The copy is a new file, so it needs its own record in /tmp and the like.
        judged.creating(|| {
            copy.persist(folder.join(name))
                .map(Some)
                .map_err(|failure| from_io(failure.error))
        })
    }
}

fn copy_content(original: &mut File, copy: &mut File) -> std::io::Result<()> {
    let metadata = original.metadata()?;
    std::io::copy(original, copy)?;
    let times = FileTimes::new().set_accessed(metadata.accessed()?);
    copy.set_times(times.set_modified(metadata.modified()?))
}

/// As `cp -a` does, this passes over the attributes that cannot be read or set.
fn copy_xattrs(original: impl AsFd, copy: &File) {
    let original = path_of(original);
    let (mut names, mut value) = (vec![0; XATTR_LIMIT], vec![0; XATTR_LIMIT]);
    let length = fs::listxattr(&original, &mut names[..]).unwrap_or(0);
    for name in names[..length].split(|&byte| byte == 0) {
        if let Ok(length) = fs::getxattr(&original, name, &mut value[..]) {
            let _ = fs::fsetxattr(copy, name, &value[..length], XattrFlags::empty());
        }
    }
}
