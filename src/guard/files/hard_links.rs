//! A hard link to a restricted file is restricted too. The files are looked for lazily, when a
//! file with several names is first used, and again whenever one may have gained a name.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use rustc_hash::FxHashMap;
use rustix::io::Errno;

use super::file_clock::FileClocks;
use crate::base::denial::{Cause, Kind};
use crate::base::file_stat::{FileId, FileStat, Time};
use crate::guard::Guard;
use crate::policy::access::Reach;
use crate::sys::{Result, from_io};

/// Packages link their own files together. A secret does not get a name there by accident.
const INSTALLED: [&str; 7] = ["/usr", "/bin", "/sbin", "/lib", "/lib64", "/opt", "/nix"];
/// How many entries are read below each read-only place that a rule names.
const OUTSIDE_LIMIT: usize = 100_000;
const CLEARED_LIMIT: usize = 1 << 18;

#[derive(Default)]
pub struct HardLinks {
    known: Mutex<Knowledge>,
    /// Held for writing by a search, which a folder that moves meanwhile would escape.
    searching: RwLock<()>,
}

#[derive(Default)]
struct Knowledge {
    /// When the last search began. A new name moves a file's change time past this.
    searched: FileClocks,
    has_searched: bool,
    /// The change times that files had just before a search, which so covered them.
    covered: FxHashMap<FileId, Time>,
    restricted: FxHashMap<FileId, Vec<PathBuf>>,
    /// The link counts of files whose change time the sandbox itself has moved.
    cleared: FxHashMap<FileId, u32>,
    /// A folder that could hide a restricted name from the search.
    unsearchable: Option<PathBuf>,
}

impl Knowledge {
    fn is_current_for(&self, facts: &FileStat) -> bool {
        self.searched.is_after(facts, facts.changed)
            || self.covered.get(&facts.identity) == Some(&facts.changed)
            || (self.cleared.get(&facts.identity)).is_some_and(|&links| facts.links <= links)
    }

    /// Whether a file of a package store had this name and content before the last search, so that
    /// the sandbox could read it then. An install elsewhere keeps adding names to such files.
    fn was_readable(&self, path: &Path, facts: &FileStat) -> bool {
        let is_older = |facts: &FileStat| self.searched.is_after(facts, facts.modified);
        let is_old_folder = |folder| {
            FileStat::at(folder).is_ok_and(|facts| self.searched.is_after(&facts, facts.changed))
        };
        facts.links > 2 && is_older(facts) && path.parent().is_some_and(is_old_folder)
    }
}

impl HardLinks {
    /// Why `kind` of access to the file at `path` is forbidden by another of its names, if it is.
    pub fn forbids(
        &self,
        guard: &Guard,
        path: &Path,
        facts: &FileStat,
        kind: Kind,
    ) -> Result<Option<Cause>> {
        let in_workspace = || path.starts_with(&guard.policy.workspace);
        if !facts.has_other_names()
            || (kind != Kind::Write
                && INSTALLED.iter().any(|tree| path.starts_with(tree))
                && !in_workspace())
        {
            return Ok(None);
        }
        let mut known = self.known.lock();
        let is_current = known.is_current_for(facts) || known.was_readable(path, facts);
        if !is_current || known.unsearchable.is_some() {
            self.search(guard, &mut known, Some((path, facts)))?;
        }
        if let Some(folder) = &known.unsearchable {
            let folder = crate::base::text::shell_word(&folder.to_string_lossy()).into_owned();
            let rule = format!(
                "a file with several names may be a denied one, and {folder} cannot be searched"
            );
            return Ok(Some(Cause::built_in(rule, format!("chmod u+rx {folder}"))));
        }
        let forbids = |name: &&PathBuf| {
            let access = guard.policy.access(name, false);
            *name != path && (access.read_denied || (kind == Kind::Write && access.is_restricted()))
        };
        let name = known
            .restricted
            .get(&facts.identity)
            .and_then(|names| names.iter().find(forbids));
        Ok(name.map(|name| guard.policy.file_cause(name, false, kind)))
    }

    /// Has the restricted files on record before a folder leaves the places that are searched.
    pub fn remember_all(&self, guard: &Guard) -> Result<()> {
        let mut known = self.known.lock();
        if !known.has_searched || known.unsearchable.is_some() {
            self.search(guard, &mut known, None)?;
        }
        Ok(())
    }

    /// Has the next use of a file with several names start a search.
    pub fn forget(&self) {
        let mut known = self.known.lock();
        *known = Knowledge {
            restricted: std::mem::take(&mut known.restricted),
            ..Knowledge::default()
        };
    }

    /// To hold while a folder is renamed.
    pub fn pause_searches(&self) -> RwLockReadGuard<'_, ()> {
        self.searching.read()
    }

    /// Finds the restricted files that have several names. `asked` is the file that it is done for.
    fn search(
        &self,
        guard: &Guard,
        known: &mut Knowledge,
        asked: Option<(&Path, &FileStat)>,
    ) -> Result<()> {
        let _searching = self.searching.write();
        let mut began = known.searched.clone();
        if let Some((path, facts)) = asked {
            let folders = [guard.run_dir.as_path(), &guard.policy.workspace];
            began.read(facts, folders.into_iter().chain(path.parent()));
        }
        known.unsearchable = None;
        for root in guard.policy.restricted_roots() {
            // Where the sandbox can write, it could push a name past any limit.
            let limit = match guard.policy.access(&root, true).reach {
                Reach::Write => usize::MAX,
                _ => OUTSIDE_LIMIT,
            };
            search_below(guard, known, root, limit)?;
        }
        (known.searched, known.has_searched) = (began, true);
        if known.covered.len() >= CLEARED_LIMIT {
            known.covered.clear();
        }
        (known.covered).extend(asked.map(|(_, facts)| (facts.identity, facts.changed)));
        Ok(())
    }

    /// Forgets a file that has just lost all but one of its names.
    pub fn note_removal(&self, before: &FileStat) {
        if before.is_file() && before.links == 2 {
            self.known.lock().cleared.remove(&before.identity);
        }
    }

    /// Notes a change that the sandbox makes, so that it does not set off another search.
    pub fn expect_change(&self, facts: &FileStat, new_links: u32) {
        if !facts.is_file() || facts.links + new_links < 2 {
            return;
        }
        let mut known = self.known.lock();
        if !facts.has_other_names() || known.is_current_for(facts) {
            if known.cleared.len() >= CLEARED_LIMIT {
                known.cleared.clear();
            }
            known
                .cleared
                .insert(facts.identity, facts.links + new_links);
        }
    }
}

fn search_below(
    guard: &Guard,
    known: &mut Knowledge,
    root: PathBuf,
    mut limit: usize,
) -> Result<()> {
    note_file(guard, known, root.clone());
    let mut folders = vec![root];
    while let Some(folder) = folders.pop().filter(|_| limit > 0) {
        // Going through "." asks for search permission as well.
        let entries = match std::fs::read_dir(folder.join(".")) {
            Ok(entries) => entries,
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                continue;
            }
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::PermissionDenied | ErrorKind::InvalidFilename
                ) =>
            {
                // The sandbox can close or bury a folder of the user's, but not one of another's.
                if FileStat::at(&folder)
                    .map_or(error.kind() == ErrorKind::InvalidFilename, |facts| {
                        facts.owner == guard.uid
                    })
                {
                    known.unsearchable = Some(folder);
                }
                continue;
            }
            Err(error) => return Err(from_io(error)),
        };
        for entry in entries.take(limit) {
            limit -= 1;
            let entry = entry.map_err(from_io)?;
            let path = folder.join(entry.file_name());
            match entry.file_type() {
                Ok(kind) if kind.is_dir() && guard.policy.may_restrict_below(&path) => {
                    folders.push(path)
                }
                Ok(kind) if kind.is_file() => note_file(guard, known, path),
                _ => {}
            }
        }
    }
    Ok(())
}

fn note_file(guard: &Guard, known: &mut Knowledge, path: PathBuf) {
    if !guard.policy.access(&path, false).is_restricted() {
        return;
    }
    match FileStat::at(&path) {
        Ok(facts) if facts.has_other_names() => {
            let names = known.restricted.entry(facts.identity).or_default();
            if !names.contains(&path) {
                names.push(path);
            }
        }
        Err(Errno::NAMETOOLONG) => known.unsearchable = path.parent().map(Path::to_owned),
        _ => {}
    }
}
