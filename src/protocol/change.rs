//! A judged call, ready to be made by the guard or, for a path granted by name, by the supervisor.

use std::os::fd::OwnedFd;

use rustix::fs::{self, AtFlags, Mode, OFlags, RenameFlags};
use serde::{Deserialize, Serialize};

use crate::base::path::{CanonicalPath, open_canonical, open_parent};
use crate::sys::Result;

/// A symlink that has appeared in one of its paths makes the call fail.
#[derive(Serialize, Deserialize)]
pub enum Change {
    Open {
        path: CanonicalPath,
        flags: u32,
        mode: u32,
    },
    MakeDir {
        path: CanonicalPath,
        mode: u32,
    },
    Remove {
        path: CanonicalPath,
        is_dir: bool,
    },
    Rename {
        from: CanonicalPath,
        to: CanonicalPath,
        flags: u32,
    },
}

impl Change {
    pub fn apply(&self) -> Result<Option<OwnedFd>> {
        match self {
            Self::Open { path, flags, mode } => {
                return open_canonical(path, OFlags::from_bits_retain(*flags), *mode).map(Some);
            }
            Self::MakeDir { path, mode } => {
                let (parent, name) = open_parent(path)?;
                fs::mkdirat(parent, name, Mode::from_raw_mode(*mode))?;
            }
            Self::Remove { path, is_dir } => {
                let (parent, name) = open_parent(path)?;
                fs::unlinkat(
                    parent,
                    name,
                    if *is_dir {
                        AtFlags::REMOVEDIR
                    } else {
                        AtFlags::empty()
                    },
                )?;
            }
            Self::Rename { from, to, flags } => {
                let (from_parent, from) = open_parent(from)?;
                let (to_parent, to) = open_parent(to)?;
                fs::renameat_with(
                    from_parent,
                    from,
                    to_parent,
                    to,
                    RenameFlags::from_bits_retain(*flags),
                )?;
            }
        }
        Ok(None)
    }
}
