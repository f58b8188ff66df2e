//! Which entries of /tmp and its like this project's runs have made.
//!
//! Each claim is a symlink in the project's state folder, named by the entry's identity and
//! pointing at its path. That is safe among concurrent runs, and survives a killed one.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustc_hash::FxHashSet;
use rustix::io::Errno;

use super::leftovers::{Kind, Leftovers};
use crate::base::environment::Environment;
use crate::base::file_stat::{FileId, FileStat};
use crate::base::files;
use crate::policy::Policy;
use crate::policy::access::Reach;
use crate::state;
use crate::sys::from_io;

/// The folder's name carries the version of its layout.
const FOLDER: &str = "temp-v1";

pub struct TempOwnership {
    policy: Arc<Policy>,
    folder: PathBuf,
    has_claimed: bool,
    /// Entries that no later run may find, such as shell snapshots.
    for_this_run: FxHashSet<FileId>,
    leftovers: Option<Arc<Leftovers>>,
}

impl TempOwnership {
    pub fn new(environment: &Environment, policy: Arc<Policy>) -> Self {
        let folder = state::project_dir(environment, &policy.workspace).join(FOLDER);
        Self {
            policy,
            folder,
            has_claimed: false,
            for_this_run: FxHashSet::default(),
            leftovers: None,
        }
    }

    /// Without this, no entry can be reserved.
    pub fn record_in(&mut self, leftovers: Arc<Leftovers>) {
        self.leftovers = Some(leftovers);
    }

    /// Records a name that the sandbox is about to take, so that the entry is removed however the run ends.
    pub fn reserve(&self, path: &Path) -> Result<(), Errno> {
        // Whatever is there already is either recorded or somebody else's.
        match FileStat::at(path) {
            Err(Errno::NOENT) => {}
            Ok(facts) if self.for_this_run.contains(&facts.identity) => {}
            Ok(_) => return Err(Errno::EXIST),
            Err(error) => return Err(error),
        }
        self.record(path, Kind::Reserved)
    }

    fn record(&self, path: &Path, kind: Kind) -> Result<(), Errno> {
        let is_per_run = self.policy.access(path, false).reach == Reach::Own
            && self.policy.top_entry(path) == Some(path);
        let leftovers = self.leftovers.as_ref().filter(|_| is_per_run);
        leftovers
            .ok_or(Errno::ACCESS)?
            .add(path, kind)
            .map_err(from_io)
    }

    pub fn claim(&mut self, entry: FileId, path: PathBuf) {
        if self.policy.access(&path, false).reach == Reach::Own {
            // If this fails, the reservation stands, and the entry is removed all the same.
            let _ = self.record(&path, Kind::Entry(entry));
            self.for_this_run.insert(entry);
            return;
        }
        self.has_claimed = true;
        let claim = self.claim_path(entry);
        // A rename leaves the old claim behind. If the disk is full, later runs are refused the entry.
        let _ = fs::remove_file(&claim);
        if std::os::unix::fs::symlink(&path, &claim).is_err() {
            let _ = files::create_private_dir(&self.folder)
                .and_then(|()| std::os::unix::fs::symlink(path, claim));
        }
    }

    pub fn release(&mut self, entry: FileId) {
        if !self.for_this_run.remove(&entry) {
            let _ = fs::remove_file(self.claim_path(entry));
        }
    }

    pub fn owns(&self, entry: FileId) -> bool {
        self.for_this_run.contains(&entry) || self.claim_path(entry).is_symlink()
    }

    pub fn owns_path(&self, entry: &Path) -> bool {
        FileStat::at(entry).is_ok_and(|facts| self.owns(facts.identity))
    }

    /// Removes the claims on entries that are gone.
    pub fn finish(&self) {
        if !self.has_claimed {
            return;
        }
        for claim in files::entries(&self.folder).map(|claim| claim.path()) {
            let current = fs::read_link(&claim)
                .ok()
                .and_then(|path| FileStat::at(&path).ok());
            if current.is_none_or(|entry| self.claim_path(entry.identity) != claim) {
                let _ = fs::remove_file(claim);
            }
        }
    }

    fn claim_path(&self, entry: FileId) -> PathBuf {
        let (device, inode, (seconds, nanoseconds)) = (entry.device, entry.inode, entry.born);
        self.folder
            .join(format!("{device}-{inode}-{seconds}.{nanoseconds:09}"))
    }
}
