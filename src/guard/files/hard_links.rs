//! A hard link to a restricted file is restricted too. The files are looked for lazily, when a
//! file with several names is first used, and again whenever one may have gained a name.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use nix::time::ClockId;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use rustix::io::Errno;

use super::facts::Time;
use super::judge::is_restricted;
use super::{Facts, Identity};
use crate::denial::{Cause, Kind};
use crate::guard::{Guard, Result};
use crate::policy::Reach;
use crate::sys::{from_io, from_nix};

/// Packages link their own files together. A secret does not get a name there by accident.
const INSTALLED: [&str; 7] = ["/usr", "/bin", "/sbin", "/lib", "/lib64", "/opt", "/nix"];
/// How many entries are read below each read-only place that a rule names.
const OUTSIDE_LIMIT: usize = 100_000;
const CLEARED_LIMIT: usize = 1 << 18;

#[derive(Default)]
pub struct HardLinks(Mutex<Knowledge>);

#[derive(Default)]
struct Knowledge {
    /// When the last search began. A new name moves a file's change time past this.
    searched: Time,
    restricted: FxHashMap<Identity, Vec<PathBuf>>,
    /// The link counts of files whose change time the sandbox itself has moved.
    cleared: FxHashMap<Identity, u32>,
    /// A folder that could hide a restricted name from the search.
    unsearchable: Option<PathBuf>,
}

impl Knowledge {
    fn is_current_for(&self, facts: &Facts) -> bool {
        facts.changed < self.searched
            || self
                .cleared
                .get(&facts.identity)
                .is_some_and(|&links| facts.links <= links)
    }
}

impl HardLinks {
    /// Why `kind` of access to the file at `path` is forbidden by another of its names, if it is.
    pub fn forbids(
        &self,
        guard: &Guard,
        path: &Path,
        facts: &Facts,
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
        let mut known = self.0.lock();
        if !known.is_current_for(facts) || known.unsearchable.is_some() {
            search(guard, &mut known)?;
        }
        if let Some(folder) = &known.unsearchable {
            let folder = crate::text::shell_word(&folder.to_string_lossy()).into_owned();
            let rule = format!(
                "a file with several names may be a denied one, and {folder} cannot be searched"
            );
            return Ok(Some(Cause::built_in(rule, format!("chmod u+rx {folder}"))));
        }
        let forbids = |name: &&PathBuf| {
            let standing = guard.policy.standing(name, false);
            *name != path && (standing.hidden || (kind == Kind::Write && is_restricted(&standing)))
        };
        let name = known
            .restricted
            .get(&facts.identity)
            .and_then(|names| names.iter().find(forbids));
        Ok(name.map(|name| guard.policy.file_cause(name, false, kind)))
    }

    /// Has the restricted files on record before a folder leaves the places that are searched.
    pub fn remember_all(&self, guard: &Guard) -> Result<()> {
        let mut known = self.0.lock();
        if known.searched == Time::default() || known.unsearchable.is_some() {
            search(guard, &mut known)?;
        }
        Ok(())
    }

    /// Forgets a file that has just lost all but one of its names.
    pub fn note_removal(&self, before: &Facts) {
        if before.is_file() && before.links == 2 {
            self.0.lock().cleared.remove(&before.identity);
        }
    }

    /// Notes a change that the sandbox makes, so that it does not set off another search.
    pub fn expect_change(&self, facts: &Facts, new_links: u32) {
        if !facts.is_file() || facts.links + new_links < 2 {
            return;
        }
        let mut known = self.0.lock();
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

fn search(guard: &Guard, known: &mut Knowledge) -> Result<()> {
    // The clock that file times come from.
    let began = ClockId::CLOCK_REALTIME_COARSE.now().map_err(from_nix)?;
    known.unsearchable = None;
    for root in guard.policy.restricted_roots() {
        // Where the sandbox can write, it could push a name past any limit.
        let limit = if guard.policy.standing(&root, true).reach == Reach::Write {
            usize::MAX
        } else {
            OUTSIDE_LIMIT
        };
        search_below(guard, known, root, limit)?;
    }
    known.searched = (began.tv_sec(), began.tv_nsec());
    Ok(())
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
                if Facts::at(&folder).map_or(error.kind() == ErrorKind::InvalidFilename, |facts| {
                    facts.owner == guard.uid
                }) {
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
    if !is_restricted(&guard.policy.standing(&path, false)) {
        return;
    }
    match Facts::at(&path) {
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
