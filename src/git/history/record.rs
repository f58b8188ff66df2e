//! Remembers which commits were made inside, so that they vouch for nothing in later runs either.
//!
//! Before a run first changes a git directory, it saves an inventory of the repository. At its end it
//! adds what is new to the record and deletes the inventory. Whoever finds another run's inventory
//! adds what is new since that one too, which covers runs that were killed or are still going.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::graph::Graph;
use super::inventory::Inventory;
use super::objects::Id;
use crate::base::files::{self, read_bounded};
use crate::git::checkouts::Places;

const MAX_BYTES: u64 = 256 << 20;
const RECORD: &str = "record.json";
const RUN_PREFIX: &str = "run-";

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// Commits and tags that appeared during a run.
    pub inside: BTreeSet<Id>,
    /// Those whose objects were missing. Their parents are unknown, so no walk passes them.
    pub unread: BTreeSet<Id>,
    /// Blobs that a run staged for a protected path without the file holding them.
    pub staged: BTreeSet<Id>,
    /// The tips from before the first of all these.
    pub baseline: BTreeSet<Id>,
    /// The digests of versions that protected files really held. See [`version`].
    pub held: BTreeSet<String>,
}

impl Record {
    pub fn is_empty(&self) -> bool {
        self.inside.is_empty() && self.unread.is_empty() && self.staged.is_empty()
    }
}

/// Identifies the file at `path` with the content that has this digest.
pub fn version(path: &Path, digest: &str) -> String {
    files::digest(&[digest.as_bytes(), path.as_os_str().as_encoded_bytes()].concat())
}

#[derive(Serialize, Deserialize)]
struct Start {
    inventory: Inventory,
    /// Whether nothing from inside was in the repository.
    is_clean: bool,
}

/// A run's inventory. Its lock tells others that the run is alive.
pub struct OpenRun {
    path: PathBuf,
    _lock: File,
}

/// One repository's folder in the state directory, locked while this exists.
pub struct RecordFolder {
    root: PathBuf,
    path: PathBuf,
    _lock: File,
}

/// A submodule shares the record of the outermost repository that holds its git directory.
pub fn root_of(common_dir: &Path) -> &Path {
    let holds_it = |up: &&Path| {
        let is_below = |name| common_dir.starts_with(up.join(name));
        (is_below("modules") || is_below("worktrees")) && up.join("config").is_file()
    };
    let outer = common_dir.ancestors().filter(holds_it).last();
    outer.unwrap_or(common_dir)
}

impl RecordFolder {
    /// None if there is no state directory, or it is read-only and has no record.
    pub fn lock(places: &Places, root: &Path) -> Result<Option<Self>> {
        let Some(state_dir) = &places.state_dir else {
            return Ok(None);
        };
        let digest = files::digest(root.as_os_str().as_encoded_bytes());
        let path = state_dir.join("history-v1").join(&digest[..24]);
        let locked = lock_folder(&path);
        match locked {
            Err(error) if is_read_only(&error) && !path.exists() => Ok(None),
            locked => Ok(Some(Self {
                _lock: locked.with_context(|| format!("cannot lock {}", path.display()))?,
                root: root.to_owned(),
                path,
            })),
        }
    }

    /// The record, with all that unfinished runs have added so far. `tips` were read under this lock.
    pub fn update(&self, places: &Places, graph: &mut Graph, tips: &[Id]) -> Result<Record> {
        let mut record: Record = load(&self.path.join(RECORD))?.unwrap_or_default();
        let runs = self.runs()?;
        if runs.is_empty() {
            return Ok(record);
        }
        // A run that is dead by now has made all its changes before the inventory is taken.
        let dead: Vec<_> = runs.iter().filter(|run| is_dead(run)).collect();
        let (saved, mut now) = (record.clone(), Inventory::take(places, &self.root)?);
        now.tips.extend(tips.iter().cloned());
        for run in &runs {
            let Some(start) = load::<Start>(run)? else {
                continue;
            };
            let was_empty = record.is_empty();
            now.record_since(&start.inventory, places, &self.root, graph, &mut record)?;
            if was_empty && start.is_clean && !record.is_empty() {
                record.baseline = start.inventory.tips;
            }
        }
        if record != saved {
            self.save(&record)?;
        }
        dead.into_iter().try_for_each(fs::remove_file)?;
        Ok(record)
    }

    /// Must precede the run's first change to the repository.
    pub fn open_run(&self, places: &Places) -> Result<OpenRun> {
        let inventory = Inventory::take(places, &self.root)?;
        let tips = Vec::from_iter(inventory.tips.iter().cloned());
        // If this fails, the other run's inventory stays, and so does the error for any search.
        let record = self.update(places, &mut Graph::default(), &tips);
        let start = Start {
            inventory,
            is_clean: record.is_ok_and(|record| record.is_empty()),
        };
        let save = || -> Result<_> {
            let mut file = tempfile::NamedTempFile::new_in(&self.path)?;
            io::Write::write_all(&mut file, &serde_json::to_vec(&start)?)?;
            file.as_file().lock()?;
            let name = file.path().file_name().unwrap_or_default().display();
            let path = self.path.join(format!("{RUN_PREFIX}{name}"));
            let _lock = file.persist_noclobber(&path)?;
            Ok(OpenRun { path, _lock })
        };
        save().with_context(|| format!("cannot write in {}", self.path.display()))
    }

    /// Must follow the sandbox's death.
    pub fn close_run(&self, places: &Places, graph: &mut Graph, run: OpenRun) -> Result<Record> {
        let OpenRun { path, _lock } = run;
        let record = self.update(places, graph, &[])?;
        fs::remove_file(path)?;
        if !self.root.exists() && self.runs()?.is_empty() {
            self.forget()?;
        }
        Ok(record)
    }

    pub fn save(&self, record: &Record) -> Result<()> {
        let path = self.path.join(RECORD);
        let saved = files::save(&path, &serde_json::to_vec(record)?, 0o600);
        saved.with_context(|| format!("cannot write {}", path.display()))
    }

    /// Trusts what is recorded. A run that is still going stays under watch from its start.
    pub fn forget(&self) -> Result<()> {
        let dead = self.runs()?.into_iter().filter(|run| is_dead(run));
        for path in dead
            .chain([self.path.join(RECORD)])
            .filter(|at| at.exists())
        {
            fs::remove_file(&path).with_context(|| format!("cannot remove {}", path.display()))?;
        }
        Ok(())
    }

    fn runs(&self) -> Result<Vec<PathBuf>> {
        let mut runs = files::list(&self.path)?;
        runs.retain(|entry| entry.file_name().to_string_lossy().starts_with(RUN_PREFIX));
        Ok(runs.iter().map(|entry| entry.path()).collect())
    }
}

fn load<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let read = || -> Result<_> {
        let content = read_bounded(path, MAX_BYTES)?;
        Ok(content.map(|at| serde_json::from_slice(&at)).transpose()?)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

impl Drop for RecordFolder {
    fn drop(&mut self) {
        // These succeed only if nothing is recorded.
        for folder in self.path.ancestors().take(2) {
            let _ = fs::remove_dir(folder);
        }
    }
}

/// Makes and locks the folder, again if another run has removed it meanwhile.
fn lock_folder(path: &Path) -> io::Result<File> {
    let mut attempts = 1..100;
    loop {
        let locked = files::create_private_dir(path).and_then(|()| {
            let folder = File::open(path)?;
            folder.lock()?;
            let is_same = folder.metadata()?.ino() == path.metadata()?.ino();
            is_same.then_some(folder).ok_or(ErrorKind::NotFound.into())
        });
        let is_gone = |error: &io::Error| {
            matches!(error.kind(), ErrorKind::NotFound | ErrorKind::AlreadyExists)
        };
        if !locked.as_ref().is_err_and(is_gone) || attempts.next().is_none() {
            return locked;
        }
    }
}

fn is_dead(run: &Path) -> bool {
    File::open(run).is_ok_and(|file| file.try_lock().is_ok())
}

/// Unlike a full disk, this is nothing that the sandbox can bring about.
pub fn is_read_only(error: &io::Error) -> bool {
    use ErrorKind::{NotADirectory, NotFound, PermissionDenied, ReadOnlyFilesystem};
    matches!(
        error.kind(),
        NotADirectory | NotFound | PermissionDenied | ReadOnlyFilesystem
    )
}
