//! The file calls. Each is resolved to a canonical path, judged, and then made by the guard on
//! that very path, so nothing that the caller changes afterwards has any effect.

pub mod attributes;
mod change;
mod company;
pub mod entries;
mod facts;
mod fifo;
mod file_clock;
mod hard_links;
pub mod held;
pub mod judge;
pub mod locate;
pub mod moves;
pub mod names;
pub mod open;
mod ownership;
mod special;
pub mod staging;
mod umask;
mod unshare;

use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use rustc_hash::FxHashSet;

pub use change::{Change, open_parent};
pub use company::Company;
pub use facts::{Facts, Identity};

#[derive(Default)]
pub struct Files {
    pub names: names::Names,
    pub staging: staging::Staging,
    made: ownership::Made,
    hard_links: hard_links::HardLinks,
    terminals: special::Terminals,
    umask: umask::Umask,
    unshare: unshare::Unshare,
    pinned_repositories: Mutex<FxHashSet<PathBuf>>,
}

pub fn bytes(path: &Path) -> &[u8] {
    path.as_os_str().as_encoded_bytes()
}
