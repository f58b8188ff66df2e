//! Reading and saving whole files.

use std::fs::{DirBuilder, File, OpenOptions, Permissions};
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

use rustix::fs::MemfdFlags;
use sha2::{Digest, Sha256};

use crate::sys::{Result, from_io};

/// The policy seals names that start like this, so that no sandbox can write to a file being saved.
pub const SAVE_PREFIX: &str = ".permbox-save-";

/// SHA-256, in hexadecimal.
pub fn digest(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// Creates `path` and its parents, closed to other users.
pub fn create_private_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Replaces `path` in one step. A symlink is written through, and an existing file keeps its mode.
pub fn save(path: &Path, content: &[u8], new_file_mode: u32) -> io::Result<()> {
    let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let mut file = tempfile::Builder::new()
        .prefix(SAVE_PREFIX)
        .permissions(Permissions::from_mode(new_file_mode))
        .tempfile_in(path.parent().ok_or(io::ErrorKind::InvalidInput)?)?;
    if let Ok(existing) = path.metadata() {
        file.as_file().set_permissions(existing.permissions())?;
    }
    file.write_all(content)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(())
}

/// Reads a regular file of at most `limit` bytes; `None` if there is none. Never waits on a FIFO or a device.
pub fn read_bounded(path: &Path, limit: u64) -> io::Result<Option<Vec<u8>>> {
    use io::ErrorKind::{NotADirectory, NotFound};
    // Opening a device can have effects of its own, so look first.
    let metadata = match path.metadata() {
        Err(error) if matches!(error.kind(), NotFound | NotADirectory) => return Ok(None),
        other => other?,
    };
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let file = OpenOptions::new()
        .read(true)
        .custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY)
        .open(path)?;
    let mut bytes = Vec::with_capacity(metadata.len().min(limit) as usize + 1);
    file.take(limit + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limit {
        let kibibytes = limit >> 10;
        return Err(io::Error::other(format!(
            "it is larger than {kibibytes} KiB"
        )));
    }
    Ok(Some(bytes))
}

/// As [`read_bounded`], and empty if the file cannot be read.
pub fn read_or_empty(path: &Path, limit: u64) -> Vec<u8> {
    read_bounded(path, limit).ok().flatten().unwrap_or_default()
}

/// Every entry of `folder`, or an error. A missing folder has none.
pub fn list(folder: &Path) -> io::Result<Vec<std::fs::DirEntry>> {
    match folder.read_dir() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        entries => entries?.collect(),
    }
}

/// A file in memory that holds `content`.
pub fn memory_file(content: &[u8]) -> Result<OwnedFd> {
    let mut file = File::from(rustix::fs::memfd_create(c"permbox", MemfdFlags::CLOEXEC)?);
    file.write_all(content).map_err(from_io)?;
    Ok(file.into())
}

/// The entries of `folder` that can be read. Not for a listing that a protection depends on.
pub fn entries(folder: &Path) -> impl Iterator<Item = std::fs::DirEntry> + use<> {
    folder.read_dir().into_iter().flatten().flatten()
}
