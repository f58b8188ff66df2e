//! Reaching the very file that was meant, whatever a sandbox does to its name meanwhile.

use std::ffi::OsString;
use std::ops::Deref;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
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
