//! Whether another sandbox works in the same folders. Its guard does not share this one's lock on
//! names, so it can change a tree between this one's check and its rename.
//!
//! Each guard announces itself by read locks on folders. These end with the process, leave nothing
//! on disk, and can block nobody, since a folder cannot be locked for writing.

use std::os::fd::OwnedFd;
use std::path::Path;

use nix::fcntl::{FcntlArg, fcntl};
use rustix::fs::OFlags;

use crate::base::path::open_canonical;

/// The byte that is locked in a workspace, and the one in each folder above it.
const HERE: i64 = 0;
const BELOW: i64 = 1;

pub struct ConcurrentRuns {
    /// Each folder, and whether it is a workspace itself. `None` if one could not be marked.
    marked: Option<Vec<(OwnedFd, bool)>>,
}

impl ConcurrentRuns {
    pub fn join<'a>(workspaces: impl Iterator<Item = &'a Path> + Clone) -> Self {
        let mut folders: Vec<_> = workspaces.clone().flat_map(Path::ancestors).collect();
        folders.sort_unstable();
        folders.dedup();
        let mark = |path| {
            // A folder that cannot be opened is no sandbox's workspace either.
            let folder = open_canonical(path, OFlags::DIRECTORY, 0).ok()?;
            let is_workspace = workspaces.clone().any(|workspace| workspace == path);
            let byte = lock(libc::F_RDLCK, if is_workspace { HERE } else { BELOW }, 1);
            let locked = fcntl(&folder, FcntlArg::F_OFD_SETLK(&byte));
            Some(locked.ok().map(|_| (folder, is_workspace)))
        };
        Self {
            marked: folders.into_iter().filter_map(mark).collect(),
        }
    }

    pub fn is_alone(&self) -> bool {
        let is_free = |(folder, is_workspace): &(OwnedFd, bool)| {
            let mut probe = lock(libc::F_WRLCK, HERE, if *is_workspace { 2 } else { 1 });
            fcntl(folder, FcntlArg::F_OFD_GETLK(&mut probe)).is_ok()
                && i32::from(probe.l_type) == libc::F_UNLCK
        };
        (self.marked.as_ref()).is_some_and(|marked| marked.iter().all(is_free))
    }
}

fn lock(kind: i32, start: i64, length: i64) -> libc::flock {
    libc::flock {
        l_type: kind as i16,
        l_whence: libc::SEEK_SET as i16,
        l_start: start,
        l_len: length,
        l_pid: 0,
    }
}
