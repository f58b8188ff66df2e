//! Reaching the very file that was meant, whatever a sandbox does to its name meanwhile.

use std::ffi::{OsStr, OsString};
use std::ops::Deref;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{self, Mode, OFlags, ResolveFlags};
use rustix::io::{Errno, Result};
use serde::{Deserialize, Serialize};

/// Opens `path` only if it holds no symlink, so that what is opened is what was judged.
pub fn open_canonical(path: &Path, flags: OFlags, mode: u32) -> Result<OwnedFd> {
    fs::openat2(
        fs::CWD,
        path,
        flags | OFlags::CLOEXEC,
        Mode::from_raw_mode(mode),
        ResolveFlags::NO_SYMLINKS,
    )
}

/// A path for one of this process's descriptors, for calls that accept no `O_PATH` descriptor.
pub fn path_of(file: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_fd().as_raw_fd()).into()
}

/// An absolute path with no `.`, `..`, empty name or null byte. Rules are matched name by name,
/// so any other path could be judged as one file and lead to another.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "OsString", into = "OsString")]
pub struct CanonicalPath(PathBuf);

/// Whether `path` has the form of a [`CanonicalPath`]. Only a symlink could then lead elsewhere.
pub fn is_plain(path: &[u8]) -> bool {
    let is_name = |part: &[u8]| !matches!(part, b"" | b"." | b"..") && !part.contains(&0);
    path.strip_prefix(b"/")
        .is_some_and(|rest| rest.split(|&byte| byte == b'/').all(is_name))
}

impl CanonicalPath {
    pub fn new(path: &Path) -> Result<Self> {
        path.as_os_str().to_owned().try_into()
    }
}

impl TryFrom<OsString> for CanonicalPath {
    type Error = Errno;

    fn try_from(path: OsString) -> Result<Self> {
        let is_valid = path == "/" || is_plain(path.as_encoded_bytes());
        is_valid.then(|| Self(path.into())).ok_or(Errno::INVAL)
    }
}

impl From<CanonicalPath> for OsString {
    fn from(path: CanonicalPath) -> Self {
        path.0.into()
    }
}

impl Deref for CanonicalPath {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.0
    }
}

/// As `Path::starts_with` for normalised paths, at a fraction of its cost.
pub fn is_within(path: &Path, folder: &Path) -> bool {
    let (path, folder) = (path.as_os_str().as_bytes(), folder.as_os_str().as_bytes());
    path.strip_prefix(folder)
        .is_some_and(|rest| folder == b"/" || matches!(rest.first(), None | Some(b'/')))
}

pub fn names(path: &Path) -> impl Iterator<Item = &[u8]> {
    let bytes = path.as_os_str().as_encoded_bytes();
    bytes
        .split(|&byte| byte == b'/')
        .filter(|name| !name.is_empty())
}

/// The folder that holds the canonical `path`, and its name there.
pub fn open_parent(path: &Path) -> Result<(OwnedFd, &OsStr)> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::BUSY)?;
    Ok((
        open_canonical(parent, OFlags::PATH | OFlags::DIRECTORY, 0)?,
        name,
    ))
}

pub const PATH_MAX: usize = libc::PATH_MAX as usize;

pub fn bytes(path: &Path) -> &[u8] {
    path.as_os_str().as_encoded_bytes()
}

pub fn base_name(program: &str) -> &str {
    program.rsplit('/').next().unwrap_or(program)
}
