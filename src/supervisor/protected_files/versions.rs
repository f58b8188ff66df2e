//! What protected files held during this run: so that git can put it back, and the user hears what lasted.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use crate::base::files::{digest, read_bounded};
use crate::base::text::{MAX_LISTED, note};
use crate::git::config_changes::Routes;

const MAX_FILE_BYTES: u64 = 16 << 20;
const MAX_FILES: usize = 20_000;
const MAX_REROUTED: usize = 100;
const MAX_VERSIONS: usize = 32;
const MAX_REMOVED_BYTES: usize = 256 << 10;
const MAX_REMOVED_TOTAL: usize = 16 << 20;

#[derive(Default)]
pub struct FileVersions {
    files: BTreeMap<PathBuf, Record>,
    /// The size of all the records' `removed_content`.
    removed_bytes: usize,
    routes: BTreeMap<PathBuf, [Routes; 2]>,
    withheld: BTreeMap<PathBuf, BTreeSet<String>>,
}

/// Contents are kept as digests; None is no file.
struct Record {
    /// Whether this run made the file.
    is_new: bool,
    /// What the user knows it to hold: its first content, or a harmless change of that.
    expected: Option<String>,
    /// Kept after a removal, because the supervisor puts the file back if its successor is refused.
    latest: Option<String>,
    earlier: Vec<String>,
    removed_content: Option<Vec<u8>>,
}

impl FileVersions {
    pub fn once_held(&self, path: &Path, content: &[u8]) -> bool {
        let record = self.files.get(path);
        record.is_some_and(|record| record.earlier.contains(&digest(content)))
    }

    /// The versions that files have lost, as path and digest.
    pub fn earlier_versions(&self) -> impl Iterator<Item = (&Path, &str)> {
        let files = self.files.iter();
        files.flat_map(|(path, record)| record.earlier.iter().map(|digest| (&**path, &**digest)))
    }

    /// Whether this run has seen a file there that it did not make.
    pub fn existed(&self, path: &Path) -> bool {
        self.files.get(path).is_some_and(|record| !record.is_new)
    }

    pub fn is_new(&self, path: &Path) -> bool {
        self.files.get(path).is_some_and(|record| record.is_new)
    }

    pub fn removed_content(&self, path: &Path) -> Option<&[u8]> {
        self.files.get(path)?.removed_content.as_deref()
    }

    /// Records that `path` goes from `current` to `next`. Unless that `is_news`, it gets no note.
    pub fn record(
        &mut self,
        path: &Path,
        current: Option<&[u8]>,
        next: Option<&[u8]>,
        is_news: bool,
    ) -> Result<(), String> {
        if self.files.len() >= MAX_FILES && !self.files.contains_key(path) {
            return Err(format!("this run has changed {MAX_FILES} of them"));
        }
        let (before, after) = (current.map(digest), next.map(digest));
        let record = self.files.entry(path.to_owned()).or_insert_with(|| Record {
            is_new: current.is_none(),
            expected: before.clone(),
            latest: before.clone(),
            earlier: Vec::new(),
            removed_content: None,
        });
        if before.is_some() && before != record.latest {
            // The user saved it from outside, and it is theirs now.
            (record.is_new, record.expected) = (false, before.clone());
            record.latest = before.clone();
        }
        if let Some(before) = before.filter(|before| !record.earlier.contains(before)) {
            if record.earlier.len() == MAX_VERSIONS {
                record.earlier.remove(1);
            }
            record.earlier.push(before);
        }
        self.removed_bytes -= record.removed_content.as_ref().map_or_default(Vec::len);
        let room = MAX_REMOVED_BYTES.min(MAX_REMOVED_TOTAL - self.removed_bytes);
        let is_kept = |content: &&[u8]| next.is_none() && content.len() <= room;
        record.removed_content = current
            .filter(is_kept)
            .filter(|_| !record.is_new)
            .map(Vec::from);
        self.removed_bytes += record.removed_content.as_ref().map_or_default(Vec::len);
        if !is_news && record.is_new {
            record.expected = after.clone();
        }
        record.latest = after.or(record.latest.take());
        Ok(())
    }

    /// Records a change of harmless keys, which neither earns a note nor hides one.
    pub fn record_harmless(
        &mut self,
        path: &Path,
        current: Option<&[u8]>,
        next: &[u8],
    ) -> Result<(), String> {
        let is_as_expected = self.files.get(path).is_none_or(|record| {
            let before = current.or(record.removed_content.as_deref());
            record.expected == before.map(digest)
        });
        self.record(path, current, Some(next), true)?;
        if let Some(record) = self.files.get_mut(path).filter(|_| is_as_expected) {
            record.expected = record.latest.clone();
        }
        Ok(())
    }

    pub fn rerouted(&mut self, path: &Path, [before, after]: [Routes; 2]) -> Result<(), String> {
        if before == after {
            return Ok(());
        }
        if self.routes.len() >= MAX_REROUTED && !self.routes.contains_key(path) {
            return Err(format!(
                "this run has changed the remotes in {MAX_REROUTED} files"
            ));
        }
        let first_and_last = self.routes.entry(path.to_owned());
        first_and_last.or_insert([before, Routes::new()])[1] = after;
        Ok(())
    }

    pub fn withheld(&mut self, path: &Path, keys: Vec<String>) {
        for mut key in keys {
            let listed = self.withheld.entry(path.to_owned()).or_default();
            if listed.len() <= MAX_LISTED {
                key.truncate(key.floor_char_boundary(80));
                listed.insert(key);
            }
        }
    }

    /// A file that `went_with_its_checkout` is not missed.
    pub fn notes(&self, went_with_its_checkout: impl Fn(&Path) -> bool) -> Vec<String> {
        let is_missed = |path: &Path| !went_with_its_checkout(path);
        let differing = |is_there: bool| {
            let files = self
                .files
                .iter()
                .filter(move |(path, record)| match path.exists() {
                    true => {
                        is_there
                            && record.latest != record.expected
                            && !holds(path, &record.expected)
                    }
                    false => !is_there && !record.is_new && is_missed(path),
                });
            files.map(|(path, _)| path.display().to_string())
        };
        let mut notes = Vec::new();
        notes.extend(note("git removed protected files", differing(false)));
        let heading = "protected files now hold another version from git's history";
        notes.extend(note(heading, differing(true)));
        for (path, [first, last]) in &self.routes {
            let added = last.difference(first).map(|route| format!("added {route}"));
            let removed = first
                .difference(last)
                .map(|route| format!("removed {route}"));
            let heading = format!("remotes changed in {}", path.display());
            notes.extend(note(&heading, added.chain(removed).map(without_password)));
        }
        for (path, keys) in &self.withheld {
            let heading = format!("changes to these keys were left out of {}", path.display());
            notes.extend(note(&heading, keys.iter().cloned()));
        }
        notes
    }
}

/// An accepted write may have failed afterwards.
fn holds(path: &Path, expected: &Option<String>) -> bool {
    let content = read_bounded(path, MAX_FILE_BYTES).ok().flatten();
    content.is_some_and(|content| Some(digest(&content)) == *expected)
}

/// A remote's URL can carry a token, and notes end up in CI logs.
fn without_password(route: String) -> String {
    let shown = route.split_once("://").and_then(|(front, rest)| {
        let authority = rest.split('/').next()?;
        Some(format!("{front}://…{}", &rest[authority.rfind('@')?..]))
    });
    shown.unwrap_or(route)
}
