//! Files that are reached through a descriptor, as /dev/stdout is, and that no name can vouch for.
//! The caller gets no more than the descriptor gives it already.

use std::os::fd::BorrowedFd;
use std::path::Path;

use rustix::fs::{self, OFlags};

use super::locate::{Found, Place};
use super::special;
use crate::base::file_stat::FileStat;
use crate::base::path::bytes;
use crate::base::procfs::field;
use crate::guard::caller::Caller;
use crate::sys::Result;

#[derive(Clone, Copy, Default)]
pub struct Rights {
    pub read: bool,
    pub write: bool,
}

impl Rights {
    fn of(flags: OFlags) -> Self {
        let mode = flags & (OFlags::ACCMODE | OFlags::PATH);
        Self {
            read: mode == OFlags::RDONLY || mode == OFlags::RDWR,
            write: mode == OFlags::WRONLY || mode == OFlags::RDWR,
        }
    }
}

/// The command's standard streams, which come from outside.
pub struct Streams(Vec<(FileStat, Rights)>);

impl Streams {
    pub fn of(streams: [BorrowedFd; 3]) -> Self {
        let describe = |stream| {
            Some((
                FileStat::of(stream).ok()?,
                Rights::of(fs::fcntl_getfl(stream).ok()?),
            ))
        };
        Self(streams.into_iter().filter_map(describe).collect())
    }

    pub fn has_device(&self, device: u64) -> bool {
        self.0.iter().any(|(facts, _)| facts.represents == device)
    }

    fn rights_to(&self, file: &FileStat) -> Option<Rights> {
        let same = self
            .0
            .iter()
            .filter(|(facts, _)| facts.identity == file.identity);
        same.map(|(_, rights)| *rights).reduce(|a, b| Rights {
            read: a.read || b.read,
            write: a.write || b.write,
        })
    }
}

/// What the holder of `place` can do with it, if it is a standard stream or has no name.
pub fn rights(caller: &Caller, place: &Place, found: &Found) -> Rights {
    let Some((process, entry)) = &place.held_as else {
        return Rights::default();
    };
    match caller.guard.streams.rights_to(&found.facts) {
        Some(rights) if !special::makes_terminals(&found.facts) => rights,
        _ if place.named => Rights::default(),
        // A pipe or a file in memory that was made inside.
        _ if !place.path.is_absolute() || bytes(&place.path).starts_with(b"/memfd:") => {
            Rights::of(OFlags::RDWR)
        }
        _ if Path::new(entry).ends_with("exe") => Rights::of(OFlags::RDONLY),
        _ => descriptor_rights(caller, *process, entry, found).unwrap_or_default(),
    }
}

fn descriptor_rights(caller: &Caller, process: i32, entry: &str, found: &Found) -> Result<Rights> {
    let info = (caller.guard.proc).read(process, &entry.replace("fd/", "fdinfo/"))?;
    let mount = fs::statx(
        found.file(),
        c"",
        fs::AtFlags::EMPTY_PATH,
        fs::StatxFlags::MNT_ID,
    )?;
    // One read gives the file and the flags, so a descriptor swapped since it was pinned does not pass.
    let is_pinned_file = field(&info, "mnt_id", 10)? == mount.stx_mnt_id
        && field(&info, "ino", 10)? == found.facts.identity.inode;
    let flags = OFlags::from_bits_retain(field(&info, "flags", 8)? as u32);
    Ok(if is_pinned_file {
        Rights::of(flags)
    } else {
        Rights::default()
    })
}
