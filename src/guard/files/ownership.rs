//! What the sandbox made itself: entries in shared space, files under denied names, and templates.

use parking_lot::Mutex;
use rustc_hash::FxHashSet;
use rustix::fs::OFlags;

use super::judge::Judged;
use super::locate::Place;
use crate::base::file_stat::{FileId, FileStat};
use crate::guard::Guard;
use crate::policy::access::Reach;
use crate::protocol::messages::{Notice, Request};
use crate::sys::Result;

/// Past this many a set starts afresh, which can only take rights away.
const LIMIT: usize = 1 << 16;

#[derive(Default)]
pub struct Made {
    /// Top entries of shared space. The supervisor has the full list.
    shared: Set,
    read_denied: Set,
    templates: Set,
}

#[derive(Default)]
struct Set(Mutex<FxHashSet<FileId>>);

fn remember(set: &mut FxHashSet<FileId>, identity: FileId) {
    if set.len() >= LIMIT {
        set.clear();
    }
    set.insert(identity);
}

impl Made {
    pub fn is_hidden_own(&self, facts: &FileStat) -> bool {
        self.read_denied.0.lock().contains(&facts.identity)
    }

    /// Notes that the sandbox has written a template, which from now on differs from git's index.
    pub fn wrote_template(&self, facts: &FileStat) {
        remember(&mut self.templates.0.lock(), facts.identity);
    }
}

/// Whether the top entry of a path in a shared folder is the sandbox's, or is yet to be made.
pub fn owns_entry(guard: &Guard, place: &Place) -> bool {
    let Some(top) = guard.policy.top_entry(&place.path) else {
        return false;
    };
    // Locked first, so that an entry is never seen between its creation and its claim.
    let mut shared = guard.files.made.shared.0.lock();
    let pinned = place.facts().map(|facts| facts.identity);
    let now_at = |path| FileStat::at(path).ok().map(|facts| facts.identity);
    let identity = match pinned {
        // Creating it fails if it has appeared since.
        None if top == place.path => return true,
        Some(identity) if top == place.path => identity,
        // The file was pinned earlier, perhaps below another entry of that name.
        _ => match now_at(top) {
            Some(identity) if pinned.is_none() || now_at(&place.path) == pinned => identity,
            _ => return false,
        },
    };
    if !shared.contains(&identity) {
        if guard
            .supervisor
            .ask(Request::OwnsTemp(identity), None)
            .is_err()
        {
            return false;
        }
        remember(&mut shared, identity);
    }
    true
}

pub fn creating<T>(
    guard: &Guard,
    judged: &Judged,
    create: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let (made, path) = (&guard.files.made, &judged.place.path);
    let shared = judged.claimable.then(|| made.shared.0.lock());
    if judged.claimable && guard.policy.access(path, false).reach == Reach::Own {
        guard
            .supervisor
            .ask(Request::Reserve(judged.place.canonical()?), None)?;
    }
    let created = create()?;
    if (judged.claimable || judged.access.read_denied || judged.access.template)
        && let Ok(facts) = FileStat::at(path)
    {
        if let Some(mut shared) = shared {
            remember(&mut shared, facts.identity);
            guard.supervisor.tell(
                Notice::ClaimTemp {
                    entry: facts.identity,
                    path: judged.place.canonical()?,
                },
                None,
            );
        }
        if judged.access.read_denied {
            remember(&mut made.read_denied.0.lock(), facts.identity);
        } else if judged.access.template {
            made.wrote_template(&facts);
        }
    }
    Ok(created)
}

/// Drops the claim on an entry whose name has just been removed or replaced.
pub fn release(guard: &Guard, judged: &Judged) {
    if judged.claimable
        && let Some(facts) = judged
            .place
            .facts()
            .filter(|facts| !facts.has_other_names())
    {
        guard.files.made.shared.0.lock().remove(&facts.identity);
        guard
            .supervisor
            .tell(Notice::ReleaseTemp(facts.identity), None);
    }
}

/// Whether a file that is named like a template holds nothing but what git or the sandbox put there.
pub fn is_template(guard: &Guard, place: &Place) -> bool {
    let Some(found) = &place.found else {
        return true;
    };
    let is_indexed = || {
        let content = guard.proc.reopen(found.file(), OFlags::RDONLY)?;
        guard.supervisor.ask(
            Request::IsIndexed(place.canonical()?),
            Some(std::os::fd::AsFd::as_fd(&content)),
        )
    };
    let written_here = guard
        .files
        .made
        .templates
        .0
        .lock()
        .contains(&found.facts.identity);
    written_here || (found.facts.is_file() && is_indexed().is_ok())
}
