//! Opens and closes this run's entry in the record of each repository that it changes.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use rustix::fs::OFlags;

use super::graph::Graph;
use super::index::Index;
use super::objects::{Format, Id, Objects};
use super::reader::Reader;
use super::record::{OpenRun, Record, RecordFolder, root_of, version};
use super::search::Search;
use super::{History, stores_of};
use crate::base::files::{digest, read_bounded};
use crate::base::path::{open_canonical, path_of};
use crate::base::text::note;
use crate::git::checkouts::Places;
use crate::policy::access::Protected;

const MAX_REPOSITORIES: usize = 256;
const MAX_FILE_BYTES: u64 = 16 << 20;

#[derive(Default)]
pub struct Watch {
    /// By git directory. None where the state directory is read-only.
    runs: BTreeMap<PathBuf, Option<OpenRun>>,
}

/// What a run changed in the indexes of the workspace's checkout and its submodules.
#[derive(Default)]
struct IndexChanges {
    staged: Vec<Id>,
    held: Vec<String>,
    flagged: Vec<String>,
}

impl Watch {
    /// Must precede the first change to `git_dir`.
    pub fn open(&mut self, places: &Places, git_dir: &Path) -> Result<()> {
        let root = root_of(git_dir);
        if places.state_dir.is_none() || self.runs.contains_key(root) {
            return Ok(());
        }
        if self.runs.len() >= MAX_REPOSITORIES {
            // Test suites make and remove many repositories.
            for (root, run) in self.runs.extract_if(.., |root, _| !root.exists()) {
                if let Some((folder, run)) = RecordFolder::lock(places, &root)?.zip(run) {
                    folder.close_run(places, &mut Graph::default(), run)?;
                }
            }
        }
        ensure!(
            self.runs.len() < 16 * MAX_REPOSITORIES,
            "this run has changed too many repositories"
        );
        let folder = RecordFolder::lock(places, root)?;
        let run = folder.map(|folder| folder.open_run(places)).transpose()?;
        self.runs.insert(root.to_owned(), run);
        Ok(())
    }

    /// Records what the dead sandbox has added, and returns what the user should hear.
    /// `held` has the versions that protected files have lost during the run, as path and digest.
    pub fn close<'a>(
        &mut self,
        places: &Places,
        mut history: Option<&mut History>,
        held: impl Iterator<Item = (&'a Path, &'a str)>,
    ) -> Vec<String> {
        let (mut notes, mut changes) = (Vec::new(), IndexChanges::default());
        if let Some(history) = &mut history
            && let Err(error) = changes.collect(places, history)
        {
            notes.push(format!(
                "cannot check git's index for hidden changes: {error:#}"
            ));
        }
        changes.flagged.sort();
        let heading =
            "git status no longer shows changes to these files (assume-unchanged or skip-worktree)";
        notes.extend(note(heading, changes.flagged.iter().cloned()));
        changes
            .held
            .extend(held.map(|(path, digest)| version(path, digest)));

        let own_root = (places.repository.as_ref()).map(|own| root_of(&own.common_dir));
        let own_snapshot = history.and_then(|history| history.snapshots.first_mut());
        let mut graph = own_snapshot.map_or_default(|at| std::mem::take(&mut at.cache.graph));
        for (root, run) in std::mem::take(&mut self.runs) {
            let close = || -> Result<()> {
                let Some((folder, run)) = RecordFolder::lock(places, &root)?.zip(run) else {
                    anyhow::bail!("the state directory is read-only; set XDG_STATE_HOME");
                };
                let saved = folder.close_run(places, &mut graph, run)?;
                let mut record = saved.clone();
                if own_root == Some(&root) {
                    record.staged.extend(changes.staged.iter().cloned());
                    if !record.is_empty() {
                        record.held.extend(changes.held.iter().cloned());
                    }
                }
                if record != saved {
                    folder.save(&record)?;
                }
                Ok(())
            };
            if let Err(error) = { close }() {
                let root = root.display();
                notes.push(format!(
                    "cannot record this run's commits in {root}: {error:#}"
                ));
            }
        }
        notes
    }
}

impl IndexChanges {
    fn collect(&mut self, places: &Places, history: &mut History) -> Result<()> {
        let unknown = Record::default();
        let record = history.record.as_ref().unwrap_or(&unknown);
        for snapshot in &mut history.snapshots {
            let repository = &snapshot.repository;
            let mut now = Index::copy(repository);
            if now.is_same_as(&snapshot.index) {
                continue;
            }
            let before = snapshot.index.entries(places)?;
            for (relative, entry) in now.entries(places)? {
                let old = before.get(relative);
                if old == Some(entry) {
                    continue;
                }
                let path = repository.top.join(relative);
                // A sparse checkout flags the files that it leaves out.
                let skips = entry.skips_worktree && path.symlink_metadata().is_ok();
                if skips && old.is_none_or(|old| !old.skips_worktree)
                    || entry.is_assumed_unchanged && old.is_none_or(|old| !old.is_assumed_unchanged)
                {
                    self.flagged.push(path.display().to_string());
                }
                let is_validated = matches!(
                    places.protection(&path),
                    Some(Protected::Tracked | Protected::Settings)
                );
                if !is_validated || old.is_some_and(|old| old.blob == entry.blob) {
                    continue;
                }
                let file = open_canonical(&path, OFlags::PATH, 0).ok();
                let content =
                    file.and_then(|file| read_bounded(&path_of(&file), MAX_FILE_BYTES).ok()?);
                let is_staged =
                    |content: &Vec<u8>| snapshot.format.blob_ids(content).contains(&entry.blob);
                if let Some(content) = content.filter(is_staged) {
                    self.held.push(version(&path, &digest(&content)));
                    continue;
                }
                // The user's next commit would bring this in as their own change.
                let reader =
                    Reader::new(places, snapshot.format, &stores_of(&repository.common_dir))?;
                let blobs = std::slice::from_ref(&entry.blob);
                let search = Search::new(Objects::new(&reader), record, relative, blobs);
                if !search
                    .run(&mut snapshot.cache, &snapshot.tips)
                    .unwrap_or(false)
                {
                    self.staged.push(entry.blob.clone());
                }
            }
        }
        Ok(())
    }
}

/// The commits that appeared in the workspace's repository during runs, for `permbox trust`.
pub struct InsideCommits {
    folder: RecordFolder,
    /// The name and subject of each that still exists, or why they cannot be listed.
    pub commits: Result<Vec<(Id, String)>>,
}

impl InsideCommits {
    pub fn read(places: &Places) -> Result<Option<Self>> {
        let Some(own) = &places.repository else {
            return Ok(None);
        };
        let root = root_of(&own.common_dir);
        let Some(folder) = RecordFolder::lock(places, root)? else {
            return Ok(None);
        };
        let list = |record: Record| {
            if record.inside.is_empty() {
                return Ok(Vec::new());
            }
            let stores = super::inventory::git_dirs(root);
            let stores: Vec<_> = stores.iter().flat_map(|at| stores_of(at)).collect();
            let reader = Reader::new(places, Format::of(root), &stores)?;
            let ids = Vec::from_iter(record.inside).join("\n");
            let list = "rev-list --no-walk --oneline --no-abbrev-commit --ignore-missing --stdin";
            let list = Vec::from_iter(list.split(' '));
            let listing = String::from_utf8_lossy_owned(reader.listing(&list, ids.as_bytes())?);
            let lines = listing
                .lines()
                .map(|line| line.split_once(' ').unwrap_or((line, "")));
            Ok(lines
                .map(|(id, subject)| (id.into(), subject.into()))
                .collect())
        };
        let commits = folder
            .update(places, &mut Graph::default(), &[])
            .and_then(list);
        Ok(Some(Self { folder, commits }))
    }

    /// From now on they count like any other commit.
    pub fn trust(&self) -> Result<()> {
        self.folder.forget()
    }
}
