//! Locks on paths, so that a path means the same when it is judged and when it is used.
//!
//! A call that renames or links holds an exclusive lock on its paths and all below them. Other
//! calls hold a shared lock on theirs. So a slow call delays only the calls that could disturb it.
//! A thread holds one lock at a time, and locks are granted in order of arrival, so none deadlocks.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::{Condvar, Mutex};
use smallvec::SmallVec;

use crate::base::path::is_within;
use crate::policy::path_pattern::fold;
use crate::sys::Result;

/// The paths that a call will use.
#[derive(PartialEq)]
pub struct Paths {
    paths: SmallVec<PathBuf, 2>,
    exclusive: bool,
}

impl Paths {
    pub fn shared(path: &Path) -> Self {
        Self::new(&[path], false)
    }

    pub fn exclusive(paths: &[&Path]) -> Self {
        Self::new(paths, true)
    }

    pub fn new(paths: &[&Path], exclusive: bool) -> Self {
        // On some file systems, names that differ only in case are one file.
        let folded = |path: &&Path| PathBuf::from(&*fold(&path.to_string_lossy()));
        let paths = paths.iter().map(folded).collect();
        Self { paths, exclusive }
    }

    fn excludes(&self, other: &Self) -> bool {
        let covers = |path: &PathBuf| self.paths.iter().any(|top| is_within(path, top));
        self.exclusive && other.paths.iter().any(covers)
    }

    fn conflicts_with(&self, other: &Self) -> bool {
        self.excludes(other) || other.excludes(self)
    }
}

#[derive(Default)]
pub struct Names {
    queue: Mutex<Queue>,
    released: Condvar,
    /// How many exclusive locks have been released.
    renames: AtomicU64,
}

/// The locks that are held or waited for, oldest first.
#[derive(Default)]
struct Queue {
    entries: Vec<(u64, Paths)>,
    last_id: u64,
}

pub struct Lock<'a> {
    names: &'a Names,
    id: u64,
}

impl Names {
    /// Runs `find`, and locks the `paths` of what it found. Which paths those are is known only
    /// after the search, so the search is repeated whenever a rename could have outdated it.
    pub fn lock<T>(
        &self,
        find: impl Fn() -> Result<T>,
        paths: impl Fn(&T) -> Paths,
    ) -> Result<(T, Lock<'_>)> {
        let mut held: Option<Lock> = None;
        let mut has_failed = false;
        loop {
            let renames = self.renames.load(Ordering::Acquire);
            let is_current = || self.renames.load(Ordering::Acquire) == renames;
            let found = match find() {
                Err(_) if !is_current() && !std::mem::replace(&mut has_failed, true) => continue,
                found => found?,
            };
            let wanted = paths(&found);
            if let Some(lock) = held.take().filter(|lock| lock.is_on(&wanted)) {
                return Ok((found, lock));
            }
            // Under a shared lock others could replace a file by a folder, which a rename must know.
            let is_shared = !wanted.exclusive;
            let lock = self.acquire(wanted);
            if is_shared && is_current() {
                return Ok((found, lock));
            }
            held = Some(lock);
        }
    }

    pub fn acquire(&self, paths: Paths) -> Lock<'_> {
        let mut queue = self.queue.lock();
        queue.last_id += 1;
        let id = queue.last_id;
        queue.entries.push((id, paths));
        self.released.wait_while(&mut queue, |queue| {
            let position = queue.position(id);
            let (earlier, own) = (&queue.entries[..position], &queue.entries[position].1);
            earlier.iter().any(|(_, other)| other.conflicts_with(own))
        });
        Lock { names: self, id }
    }
}

impl Queue {
    fn position(&self, id: u64) -> usize {
        self.entries.partition_point(|(other, _)| *other < id)
    }
}

impl Lock<'_> {
    fn is_on(&self, paths: &Paths) -> bool {
        let queue = self.names.queue.lock();
        queue.entries[queue.position(self.id)].1 == *paths
    }
}

impl Drop for Lock<'_> {
    fn drop(&mut self) {
        let mut queue = self.names.queue.lock();
        let position = queue.position(self.id);
        if queue.entries.remove(position).1.exclusive {
            self.names.renames.fetch_add(1, Ordering::Release);
        }
        self.names.released.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[test]
    fn a_rename_conflicts_only_with_calls_at_or_below_its_paths() {
        let rename = Paths::exclusive(&[Path::new("/p/a"), Path::new("/p/b")]);
        for (path, with_shared, with_exclusive) in [
            ("/p/a", true, true),
            ("/p/b/x", true, true),
            ("/p/B/x", true, true),
            ("/p", false, true),
            ("/p/ab", false, false),
        ] {
            let other = |exclusive| Paths::new(&[Path::new(path)], exclusive);
            assert_eq!(other(false).conflicts_with(&rename), with_shared, "{path}");
            assert_eq!(rename.conflicts_with(&other(true)), with_exclusive);
        }
    }

    #[test]
    fn a_search_that_a_rename_overtook_is_repeated() {
        let (names, searches) = (Names::default(), Cell::new(0));
        let find = || {
            if searches.replace(searches.get() + 1) > 0 {
                return Ok(Path::new("/new/x"));
            }
            drop(names.acquire(Paths::exclusive(&[Path::new("/old")])));
            Ok(Path::new("/old/x"))
        };
        let (found, lock) = names.lock(find, |path| Paths::shared(path)).unwrap();
        assert_eq!(found, Path::new("/new/x"));
        assert!(lock.is_on(&Paths::shared(found)));
    }
}
