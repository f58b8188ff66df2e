//! Removes a tree that the sandbox made, however deep or closed it is.

use std::ffi::{CStr, CString};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, Dir, Mode, OFlags, ResolveFlags};
use rustix::io::{Errno, Result};

use super::file_stat::{FileId, FileStat};
use super::files;
use super::path::{open_parent, path_of};

/// A folder that is being emptied.
struct Level {
    name: CString,
    parent: FileId,
    subfolders: Vec<CString>,
}

/// The name that `path` has while it is being removed. No sandbox can take it, and no program reads it.
pub fn trash_name(path: &Path) -> PathBuf {
    let digest = files::digest(path.as_os_str().as_bytes());
    path.with_file_name(format!("{}{}", files::SAVE_PREFIX, &digest[..16]))
}

/// Frees the canonical `path` in one step: removes it, or else renames it to its [`trash_name`].
pub fn discard(path: &Path) -> Result<()> {
    let (parent, name) = open_parent(path)?;
    fs::unlinkat(&parent, name, AtFlags::REMOVEDIR).or_else(|error| match error {
        Errno::NOTDIR => fs::unlinkat(&parent, name, AtFlags::empty()),
        _ => {
            let trash = trash_name(path);
            fs::renameat(&parent, name, &parent, trash.file_name().ok_or(error)?)
        }
    })
}

/// Removes as much as it can at the canonical `path`, and returns the first error.
///
/// It follows no symlink and enters no mount. It holds one folder open at a time and uses no long
/// path, so no depth stops it.
pub fn remove_tree(path: &Path) -> Result<()> {
    let (mut folder, name) = open_parent(path)?;
    let name = CString::new(name.as_bytes()).map_err(|_| Errno::INVAL)?;
    // A folder that cannot be removed can still be emptied.
    if !FileStat::at(path)?.is_dir() {
        return fs::unlinkat(&folder, &name, AtFlags::empty());
    }
    let mut outcome = Ok(());
    let mut note = |result: Result<()>| match result {
        Ok(()) | Err(Errno::NOENT) => {}
        Err(_) => outcome = outcome.and(result),
    };
    let (mut levels, mut next) = (Vec::new(), Some(name));
    loop {
        if let Some(name) = next {
            let parent = FileStat::of(&folder)?.identity;
            match open_folder(&folder, &name) {
                Ok(child) => {
                    // Go's module cache, for one, is made of read-only folders.
                    let _ = fs::chmod(path_of(&child), Mode::RWXU);
                    levels.push(Level {
                        name,
                        parent,
                        subfolders: remove_files(&child, &mut note),
                    });
                    folder = child;
                }
                Err(error) => note(Err(error)),
            }
        } else if let Some(emptied) = levels.pop() {
            folder = open_folder(&folder, c"..")?;
            // If the folder was moved meanwhile, this one is somebody else's.
            (FileStat::of(&folder)?.identity == emptied.parent).ok_or(Errno::STALE)?;
            note(fs::unlinkat(&folder, &emptied.name, AtFlags::REMOVEDIR));
        } else {
            return outcome;
        }
        next = levels.last_mut().and_then(|level| level.subfolders.pop());
    }
}

fn open_folder(parent: &OwnedFd, name: &CStr) -> Result<OwnedFd> {
    fs::openat2(
        parent,
        name,
        OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC,
        Mode::empty(),
        ResolveFlags::NO_SYMLINKS | ResolveFlags::NO_XDEV,
    )
}

/// Removes every entry of `folder` but its subfolders, which it returns.
fn remove_files(folder: &OwnedFd, note: &mut impl FnMut(Result<()>)) -> Vec<CString> {
    let mut subfolders = Vec::new();
    let listing = fs::openat(folder, c".", OFlags::CLOEXEC, Mode::empty()).and_then(Dir::new);
    let listed = listing.and_then(|listing| {
        for entry in listing {
            let entry = entry?;
            let name = entry.file_name();
            if name != c"." && name != c".." {
                match fs::unlinkat(folder, name, AtFlags::empty()) {
                    Err(Errno::ISDIR) => subfolders.push(name.to_owned()),
                    result => note(result),
                }
            }
        }
        Ok(())
    });
    note(listed);
    subfolders
}
