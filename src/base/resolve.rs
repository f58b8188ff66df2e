//! Resolves the many paths of a policy with one system call for each distinct name.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Component, Path, PathBuf};

use rustc_hash::FxHashMap;
use rustix::fs::FileType;

use super::files;
use super::path::names;

/// The kernel's own limit.
const MAX_LINKS: usize = 40;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Found {
    /// Or out of this user's sight.
    Missing,
    Folder,
    Program,
    Device,
    File,
    Link,
}

#[derive(Clone, Debug)]
pub struct Resolved {
    /// Absolute, normalised and free of symlinks.
    pub path: PathBuf,
    pub found: Found,
    /// Where the symlinks on the way lie.
    pub links: Vec<PathBuf>,
}

#[derive(Default)]
pub struct Disk {
    seen: FxHashMap<Box<[u8]>, Found>,
}

impl Disk {
    /// Notes that `folder` and its ancestors are real folders.
    pub fn know_folder(&mut self, folder: &Path) {
        for ancestor in folder.ancestors() {
            self.seen
                .insert(ancestor.as_os_str().as_bytes().into(), Found::Folder);
        }
    }

    /// `path` is absolute. What does not exist is taken as written.
    pub fn resolve(&mut self, path: &Path) -> Resolved {
        let mut resolved = Vec::with_capacity(path.as_os_str().len());
        let mut links = Vec::new();
        let found = self.descend(&mut resolved, path, &mut links);
        if resolved.is_empty() {
            resolved.push(b'/');
        }
        Resolved {
            path: OsString::from_vec(resolved).into(),
            found,
            links,
        }
    }

    fn descend(&mut self, at: &mut Vec<u8>, path: &Path, links: &mut Vec<PathBuf>) -> Found {
        let pop = |at: &mut Vec<u8>| at.truncate(memchr::memrchr(b'/', at).unwrap_or(0));
        if path.is_absolute() {
            at.clear();
        }
        let mut found = Found::Folder;
        for name in names(path).filter(|name| *name != b".") {
            if name == b".." {
                pop(at);
                continue;
            }
            at.push(b'/');
            at.extend_from_slice(name);
            found = match found {
                Found::Folder => self.look(at),
                _ => Found::Missing,
            };
            if found == Found::Link {
                let link = PathBuf::from(OsStr::from_bytes(at));
                let target = link.read_link().ok().filter(|_| links.len() < MAX_LINKS);
                links.push(link);
                found = target.map_or(Found::Missing, |target| {
                    pop(at);
                    self.descend(at, &target, links)
                });
            }
        }
        found
    }

    fn look(&mut self, path: &[u8]) -> Found {
        if let Some(&found) = self.seen.get(path) {
            return found;
        }
        let found =
            rustix::fs::lstat(path).map_or(Found::Missing, |status| match FileType::from_raw_mode(
                status.st_mode,
            ) {
                FileType::Directory => Found::Folder,
                FileType::Symlink => Found::Link,
                FileType::CharacterDevice | FileType::BlockDevice => Found::Device,
                FileType::RegularFile if status.st_mode & 0o111 != 0 => Found::Program,
                _ => Found::File,
            });
        self.seen.insert(path.into(), found);
        found
    }
}

/// Where each symlink on the way to the absolute `path` lies, and where that ends.
pub fn way_to(path: &Path) -> Vec<PathBuf> {
    let mut target = Disk::default().resolve(path);
    target.links.push(target.path);
    target.links
}

/// The symlinks in `folder`.
pub fn links_in(folder: &Path) -> Vec<PathBuf> {
    let entries = files::entries(folder);
    entries
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()))
        .map(|entry| entry.path())
        .collect()
}

/// Where `path` leads, whether or not it exists.
pub fn real_path(path: &Path) -> PathBuf {
    Disk::default().resolve(path).path
}

/// Makes a path absolute as a shell would, without looking at the disk.
pub fn resolve(written: &str, start: &Path, home: &Path) -> PathBuf {
    let joined = match Path::new(written).strip_prefix("~") {
        Ok(rest) => home.join(rest),
        Err(_) => start.join(written),
    };
    let mut path = PathBuf::new();
    for component in joined.components() {
        match component {
            Component::ParentDir => _ = path.pop(),
            other => path.push(other),
        }
    }
    path
}
