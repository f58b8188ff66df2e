//! The file calls. Each is resolved to a canonical path, judged, and then made by the guard on
//! that very path, so nothing that the caller changes afterwards has any effect.

pub mod attributes;
pub mod concurrent_runs;
pub mod entries;
mod fifo;
mod file_clock;
mod hard_links;
pub mod held;
pub mod judge;
pub mod locate;
pub mod moves;
mod names;
pub mod open;
mod ownership;
mod special;
pub mod staging;
mod umask;
mod unshare;

use std::path::PathBuf;

use parking_lot::Mutex;
use rustc_hash::FxHashSet;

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

impl Files {
    /// What was found under the former rules does not cover new ones.
    pub fn forget_links(&self) {
        self.hard_links.forget();
    }
}
