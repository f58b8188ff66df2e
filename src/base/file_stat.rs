//! What the guard needs to know about a file, from one statx(2).

use std::os::fd::AsFd;
use std::path::Path;

use rustix::fs::{self, AtFlags, FileType, StatxFlags};
use serde::{Deserialize, Serialize};

use crate::sys::Result;

/// Seconds and nanoseconds.
pub type Time = (i64, i64);

/// Tells files apart for good: file systems reuse an inode number at once, but not its birth time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FileId {
    pub device: u64,
    pub inode: u64,
    pub born: Time,
}

#[derive(Clone, Copy)]
pub struct FileStat {
    pub identity: FileId,
    pub kind: FileType,
    pub permissions: u32,
    pub owner: u32,
    pub group: u32,
    pub links: u32,
    pub size: u64,
    pub changed: Time,
    pub modified: Time,
    /// For a device node, the device that it stands for.
    pub represents: u64,
}

impl FileStat {
    pub fn of(file: impl AsFd) -> Result<Self> {
        Self::read(file, c"", AtFlags::EMPTY_PATH)
    }

    /// About `path` itself, even if it is a symlink.
    pub fn at(path: &Path) -> Result<Self> {
        Self::read(fs::CWD, path, AtFlags::SYMLINK_NOFOLLOW)
    }

    fn read(folder: impl AsFd, path: impl rustix::path::Arg, flags: AtFlags) -> Result<Self> {
        // Asking for the change time makes new kernels stamp the next write more finely, no more.
        let stat = fs::statx(
            folder,
            path,
            flags,
            StatxFlags::BASIC_STATS | StatxFlags::BTIME,
        )?;
        let time = |time: fs::StatxTimestamp| (time.tv_sec, time.tv_nsec.into());
        Ok(Self {
            identity: FileId {
                device: fs::makedev(stat.stx_dev_major, stat.stx_dev_minor),
                inode: stat.stx_ino,
                born: time(stat.stx_btime),
            },
            kind: FileType::from_raw_mode(stat.stx_mode.into()),
            permissions: u32::from(stat.stx_mode) & 0o7777,
            owner: stat.stx_uid,
            group: stat.stx_gid,
            links: stat.stx_nlink,
            size: stat.stx_size,
            changed: time(stat.stx_ctime),
            modified: time(stat.stx_mtime),
            represents: fs::makedev(stat.stx_rdev_major, stat.stx_rdev_minor),
        })
    }

    pub fn is_dir(&self) -> bool {
        self.kind == FileType::Directory
    }

    pub fn is_file(&self) -> bool {
        self.kind == FileType::RegularFile
    }

    pub fn is_symlink(&self) -> bool {
        self.kind == FileType::Symlink
    }

    pub fn is_program(&self) -> bool {
        self.is_file() && self.permissions & 0o111 != 0
    }

    pub fn has_other_names(&self) -> bool {
        self.is_file() && self.links > 1
    }
}
