//! git unlinks a file before it writes the new version. The old one waits here, on disk, so that it
//! can be put back if that write fails or the run ends first.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Mode, RenameFlags, mkdirat, renameat_with};
use rustix::io::Errno;

use crate::base::file_stat::FileStat;
use crate::base::files::{self, create_private_dir, digest};
use crate::base::path::{open_parent, path_of};
use crate::sys::{Result, from_io};

/// A run's folder. Each file in it has a symlink beside it, `NAME.path`, to where it belongs.
pub struct Removed {
    folder: PathBuf,
    /// Tells other launches that the run is alive.
    _lock: File,
}

impl Removed {
    pub fn create(parent: &Path) -> io::Result<Self> {
        create_private_dir(parent)?;
        // Keeps another launch from taking the new folder for a dead run's.
        let creating = File::open(parent)?;
        creating.lock()?;
        Self::lock(tempfile::tempdir_in(parent)?.keep())
    }

    /// The folders of runs that were killed.
    pub fn abandoned(parent: &Path) -> Vec<Self> {
        let Some(_listing) = File::open(parent).ok().filter(|at| at.lock().is_ok()) else {
            return Vec::new();
        };
        let entries = files::entries(parent);
        entries
            .filter_map(|at| Self::lock(at.path()).ok())
            .collect()
    }

    fn lock(folder: PathBuf) -> io::Result<Self> {
        let _lock = File::open(&folder)?;
        _lock.try_lock()?;
        Ok(Self { folder, _lock })
    }

    /// Where the old version of `path` is kept.
    pub fn place(&self, path: &Path) -> PathBuf {
        self.folder
            .join(digest(path.as_os_str().as_encoded_bytes()))
    }

    /// Removes `path`, which holds `content`. If it cannot be kept, it stays where it is.
    pub fn take(&self, path: &Path, content: &Content) -> Result<()> {
        let ((parent, name), place) = (open_parent(path)?, self.place(path));
        self.discard(path);
        std::os::unix::fs::symlink(path, place.with_extension("path")).map_err(from_io)?;
        // A rename needs no free space, here or on the way back.
        let taken = match rustix::fs::renameat(&parent, name, CWD, &place) {
            Err(Errno::XDEV) => commit(&place, content)
                .and_then(|()| rustix::fs::unlinkat(&parent, name, rustix::fs::AtFlags::empty())),
            moved => moved,
        };
        taken.inspect_err(|_| self.discard(path))
    }

    pub fn discard(&self, path: &Path) {
        let place = self.place(path);
        // Most files have no old version here.
        let _ = fs::remove_file(&place);
        let _ = fs::remove_file(place.with_extension("path"));
    }

    /// Whether there was a version to put back. A file that has taken the name since stays.
    pub fn put_back(&self, path: &Path) -> Result<bool> {
        let place = self.place(path);
        let file = match File::open(&place) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
            file => file.map_err(from_io)?,
        };
        if path.symlink_metadata().is_ok() {
            return Ok(false);
        }
        // git removes the folders that it has emptied.
        let missing: Vec<_> = path
            .ancestors()
            .skip(1)
            .take_while(|up| !up.exists())
            .collect();
        for folder in missing.into_iter().rev() {
            let (parent, name) = open_parent(folder)?;
            mkdirat(parent, name, Mode::from_raw_mode(0o777))?;
        }
        let (parent, name) = open_parent(path)?;
        match renameat_with(CWD, &place, parent, name, RenameFlags::NOREPLACE) {
            // Another file system, or one that does not know the flag.
            Err(Errno::XDEV | Errno::INVAL) => commit(path, &read(file.into())?)?,
            moved => moved?,
        }
        self.discard(path);
        Ok(true)
    }

    pub fn paths(&self) -> Vec<PathBuf> {
        let entries = files::entries(&self.folder);
        let links = entries.map(|entry| entry.path());
        let links = links.filter(|link| link.extension().is_some_and(|end| end == "path"));
        links.filter_map(|link| link.read_link().ok()).collect()
    }
}

impl Drop for Removed {
    fn drop(&mut self) {
        // What could not be put back stays for the next launch.
        if self.paths().is_empty() {
            let _ = fs::remove_dir_all(&self.folder);
        }
    }
}

pub struct Content {
    pub bytes: Vec<u8>,
    pub permissions: u32,
}

/// Replaces `path` in one step. Unlike `files::save`, it follows no symlink.
pub fn commit(path: &Path, content: &Content) -> Result<()> {
    let (parent, name) = open_parent(path)?;
    let folder = path_of(&parent);
    let mut copy = tempfile::Builder::new()
        .prefix(crate::base::files::SAVE_PREFIX)
        // Unlike `tempfile_in`, this keeps the error's number.
        .make_in(&folder, |path| {
            let mut options = File::options();
            options.write(true).create_new(true).mode(0o600).open(path)
        })
        .map_err(from_io)?;
    copy.as_file_mut()
        .write_all(&content.bytes)
        .and_then(|()| {
            copy.as_file()
                .set_permissions(Permissions::from_mode(content.permissions))
        })
        .and_then(|()| copy.as_file().sync_data())
        .and_then(|()| Ok(copy.persist(folder.join(name)).map(drop)?))
        .map_err(from_io)
}

pub fn read(file: OwnedFd) -> Result<Content> {
    use std::io::Seek;
    let facts = FileStat::of(&file)?;
    if !facts.is_file() {
        return Err(Errno::INVAL);
    }
    let (mut file, mut bytes) = (File::from(file), Vec::new());
    file.rewind()
        .and_then(|()| file.take(SIZE_LIMIT + 1).read_to_end(&mut bytes))
        .map_err(from_io)?;
    (bytes.len() as u64 <= SIZE_LIMIT)
        .then_some(Content {
            bytes,
            permissions: facts.permissions,
        })
        .ok_or(Errno::FBIG)
}

pub const SIZE_LIMIT: u64 = 16 << 20;
