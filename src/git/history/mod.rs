//! What git held at launch, apart from what earlier runs put there.
//!
//! The sandbox can write to the object store, so nothing in it is believed: every object is checked
//! against its hash, on a chain that starts at a ref copied before the sandbox's first change.

mod confine;
mod graph;
pub mod index;
mod inventory;
mod objects;
mod reader;
pub mod record;
mod refs;
mod search;
pub mod watch;

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use rustc_hash::FxHashMap;

use self::graph::Graph;
use self::index::Index;
use self::objects::{Format, Found, Id, Objects};
use self::reader::Reader;
use self::record::{Record, RecordFolder, root_of, version};
use self::search::{Cache, Search};
use super::checkouts::{Checkout, Places};
use super::repository::Repository;
use crate::base::files::digest;

const MAX_CACHED_ANSWERS: usize = 4096;
/// How many tips are asked whether they have a path.
const MAX_TRACKING_TIPS: usize = 1000;

pub struct History {
    /// The repository's own comes first, then its submodules'.
    snapshots: Vec<Snapshot>,
    /// Or why it cannot be told which commits were made inside.
    record: Result<Record, String>,
    answers: FxHashMap<(PathBuf, String), bool>,
}

/// A checkout's refs and index, copied before the sandbox can change them.
struct Snapshot {
    repository: Repository,
    format: Format,
    tips: Vec<Id>,
    index: Index,
    cache: Cache,
}

impl History {
    pub fn pin(places: &Places) -> Self {
        let mut snapshots = Vec::new();
        let record = Self::read(places, &mut snapshots).map_err(|error| format!("{error:#}"));
        Self {
            snapshots,
            record,
            answers: FxHashMap::default(),
        }
    }

    fn read(places: &Places, snapshots: &mut Vec<Snapshot>) -> Result<Record> {
        let Some(own) = &places.repository else {
            return Ok(Record::default());
        };
        let root = root_of(&own.common_dir);
        let format = Format::of(root);
        for repository in [own.clone()].into_iter().chain(own.submodules()) {
            snapshots.push(Snapshot {
                format,
                tips: Vec::new(),
                index: Index::copy(&repository),
                cache: Cache::default(),
                repository,
            });
        }
        let folder = RecordFolder::lock(places, root)?;
        for snapshot in snapshots.iter_mut() {
            snapshot.tips = refs::tips(places, &snapshot.repository.common_dir, format)?;
        }
        let tips: Vec<_> = snapshots.iter().flat_map(|at| at.tips.clone()).collect();
        let update = |folder: RecordFolder| folder.update(places, &mut Graph::default(), &tips);
        let record = folder.map(update).transpose();
        record.map(Option::unwrap_or_default).map_err(|error| {
            error.context("an earlier run's commits are unknown until you run `permbox trust`")
        })
    }

    /// Whether a commit that was made outside, before the launch, vouches for `content` at `path`.
    pub fn committed(&mut self, places: &Places, path: &Path, content: &[u8]) -> Result<bool> {
        self.ask(places, path, |objects, record, snapshot, relative| {
            let blobs = snapshot.format.blob_ids(content);
            Search::new(objects, record, relative, &blobs).run(&mut snapshot.cache, &snapshot.tips)
        })
    }

    /// Whether an earlier run committed or stashed `content` while the file at `path` held it.
    pub fn once_held(&self, path: &Path, content: &[u8]) -> bool {
        let version = version(path, &digest(content));
        (self.record.as_ref()).is_ok_and(|record| record.held.contains(&version))
    }

    pub fn has_inside_commits(&self) -> bool {
        self.record.as_ref().is_ok_and(|record| !record.is_empty())
    }

    /// Whether the index, or the tip of a ref, had a file at `path` at launch.
    pub fn is_tracked(&mut self, places: &Places, path: &Path) -> Result<bool> {
        self.ask(places, path, |mut objects, record, snapshot, relative| {
            if snapshot.index.entries(places)?.contains_key(relative) {
                return Ok(true);
            }
            let names: Vec<_> = relative.iter().map(|at| at.as_encoded_bytes()).collect();
            let outside = snapshot
                .tips
                .iter()
                .filter(|tip| !record.inside.contains(*tip));
            for tip in outside.take(MAX_TRACKING_TIPS) {
                if let Found::File(_) = objects.file_at(tip, &names)? {
                    return Ok(true);
                }
            }
            Ok(false)
        })
    }

    /// Whether the index or a commit had `content` at `path` at launch. In doubt, no.
    pub fn knows(&mut self, places: &Places, path: &Path, content: &[u8]) -> bool {
        let question = (path.to_owned(), digest(content));
        if let Some(answer) = self.answers.get(&question) {
            return *answer;
        }
        // An earlier run may have written the entry. If the blob is stored, git shows it anyway.
        let indexed = self.ask(places, path, |mut objects, _, snapshot, relative| {
            let blobs = snapshot.format.blob_ids(content);
            match snapshot.index.entries(places)?.get(relative) {
                Some(entry) if blobs.contains(&entry.blob) => {
                    Ok(objects.read(&entry.blob)?.is_some())
                }
                _ => Ok(false),
            }
        });
        let answer =
            indexed.unwrap_or(false) || self.committed(places, path, content).unwrap_or(false);
        if self.answers.len() >= MAX_CACHED_ANSWERS {
            self.answers.clear();
        }
        self.answers.insert(question, answer);
        answer
    }

    /// Puts `question` for each checkout around `path`, until one says yes.
    fn ask(
        &mut self,
        places: &Places,
        path: &Path,
        question: impl Fn(Objects, &Record, &mut Snapshot, &Path) -> Result<bool>,
    ) -> Result<bool> {
        let record = self.record.as_ref().map_err(|error| anyhow!("{error}"))?;
        let checkouts: Vec<_> = places.checkouts(path).collect();
        let nested = checkouts
            .iter()
            .filter_map(|checkout| Repository::discover(checkout.root));
        let repositories = places.repository.clone().into_iter().chain(nested);
        let mut stores: Vec<_> = repositories
            .flat_map(|found| stores_of(&found.common_dir))
            .collect();
        stores.dedup();
        for checkout in &checkouts {
            if let Some(snapshot) = snapshot_for(&mut self.snapshots, checkout) {
                let reader = Reader::new(places, snapshot.format, &stores)?;
                if question(Objects::new(&reader), record, snapshot, checkout.relative)? {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }
}

/// A submodule's history counts only in that submodule; the repository's also in its worktrees and clones.
fn snapshot_for<'a>(all: &'a mut [Snapshot], checkout: &Checkout) -> Option<&'a mut Snapshot> {
    let exact = all.iter().position(|at| at.repository.top == checkout.root);
    all.get_mut(exact.or(checkout.twin.as_ref().map(|_| 0))?)
}

/// A git directory's object store, and those that it borrows from.
fn stores_of(common_dir: &Path) -> Vec<PathBuf> {
    let store = common_dir.join("objects");
    let mut stores = Repository::alternates(&store);
    stores.retain(|other| other.ends_with("objects"));
    stores.insert(0, store);
    stores
}
