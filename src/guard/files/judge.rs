//! Decides whether a call may use a located path, from the policy and from what the run has made.

use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{self, Access};
use rustix::io::Errno;

use super::locate::Place;
use super::{Change, Facts, ownership};
use crate::denial::{Cause, Kind};
use crate::guard::Result;
use crate::guard::caller::Caller;
use crate::guard::channel::Request;
use crate::pinned::CanonicalPath;
use crate::policy::{Protected, Reach, Standing, is_within};

/// A place with its standing, in which the reach is never `Temp` or `Own`: those are settled.
pub struct Judged<'a> {
    pub caller: &'a Caller<'a>,
    pub place: &'a Place,
    pub standing: Standing,
    is_dir: bool,
    /// The name that a refusal is explained by.
    blamed: &'a Path,
    /// Whether this is a top entry of shared space, which must be claimed as it is created.
    pub claimable: bool,
}

pub fn is_restricted(standing: &Standing) -> bool {
    standing.hidden || standing.frozen || standing.protected.is_some()
}

/// Judges `place` as what it is.
pub fn judge<'a>(caller: &'a Caller, place: &'a Place) -> Judged<'a> {
    judge_as(caller, place, place.is_dir())
}

/// Judges a file by its path alone, if that is enough to allow every change.
pub fn judge_unrestricted<'a>(caller: &'a Caller, place: &'a Place) -> Option<Judged<'a>> {
    let standing = caller.guard.policy.standing(&place.path, false);
    let is_free = standing.reach == Reach::Write && !standing.brokered && !is_restricted(&standing);
    is_free.then_some(Judged {
        caller,
        place,
        standing,
        is_dir: false,
        blamed: &place.path,
        claimable: false,
    })
}

/// Judges `place` as the folder or file that it is about to be.
pub fn judge_as<'a>(caller: &'a Caller, place: &'a Place, is_dir: bool) -> Judged<'a> {
    let policy = &caller.guard.policy;
    let mut standing = policy.standing(&place.path, is_dir);
    let mut blamed = place.path.as_path();
    for alias in &place.aliases {
        let theirs = policy.standing(alias, is_dir);
        let sealed = !is_dir
            && standing.protected.is_none()
            && theirs.protected.is_some()
            && standing.reach > Reach::Read;
        if (theirs.hidden && !standing.hidden)
            || (!is_restricted(&standing) && (theirs.frozen || sealed))
        {
            blamed = alias;
        }
        standing.template &= !theirs.hidden || theirs.template;
        standing.hidden |= theirs.hidden;
        standing.frozen |= theirs.frozen;
        if sealed {
            standing.protected = Some(Protected::Sealed);
        }
    }
    let mut claimable = false;
    if matches!(standing.reach, Reach::Temp | Reach::Own) {
        claimable = policy.top_entry(&place.path) == Some(&place.path);
        standing.reach = ownership::settle(caller.guard, place);
    }
    if standing.hidden && standing.template && ownership::is_template(caller.guard, place) {
        standing.hidden = false;
    }
    Judged {
        caller,
        place,
        standing,
        is_dir,
        blamed,
        claimable,
    }
}

impl Judged<'_> {
    pub fn may_list(&self) -> Result<()> {
        self.require(self.standing.reach >= Reach::List, Kind::Read)
    }

    /// May its content be read, or run?
    pub fn may_read(&self, kind: Kind) -> Result<()> {
        self.require(
            self.standing.reach >= Reach::Read && !self.standing.hidden,
            kind,
        )
    }

    /// May it be changed, leaving aside whether it is protected?
    pub fn may_change(&self) -> Result<()> {
        let made_here = || {
            self.place
                .facts()
                .is_some_and(|facts| self.caller.guard.files.made.is_hidden_own(facts))
        };
        self.may_create()?;
        self.require(!self.standing.hidden || made_here(), Kind::Write)
    }

    /// May a new file or folder take this name, leaving aside whether it is hidden or protected?
    pub fn may_create(&self) -> Result<()> {
        self.require(
            self.standing.reach == Reach::Write && !self.standing.frozen,
            Kind::Write,
        )?;
        self.pin_repository()
    }

    /// A deleted file's folder may have been moved since, so its former name proves nothing.
    pub fn require_name(&self, kind: Kind) -> Result<()> {
        if self.place.named {
            return Ok(());
        }
        let cause = Cause::built_in(
            "a pipe from outside or a deleted file can be used only as it was opened",
            "none: open it that way in the first place",
        );
        Err(self
            .caller
            .refuse(kind, self.place.path.to_string_lossy(), cause))
    }

    pub fn require_unprotected(&self) -> Result<()> {
        self.require(self.standing.protected.is_none(), Kind::Write)
    }

    pub fn require_visible(&self) -> Result<()> {
        self.require(!self.standing.hidden, Kind::Write)
    }

    /// Refuses an existing file that is also known by a name which forbids `kind`.
    pub fn check_other_names(&self, facts: &Facts, kind: Kind) -> Result<()> {
        match self.caller.guard.files.hard_links.forbids(
            self.caller.guard,
            &self.place.path,
            facts,
            kind,
        )? {
            Some(cause) => Err(self
                .caller
                .refuse(kind, self.place.path.to_string_lossy(), cause)),
            None => Ok(()),
        }
    }

    pub fn require(&self, allowed: bool, kind: Kind) -> Result<()> {
        if allowed {
            Ok(())
        } else {
            Err(self.refuse(kind))
        }
    }

    /// The error for a refused call. What would have failed anyway is not blamed on permbox.
    pub fn refuse(&self, kind: Kind) -> Errno {
        let path = &self.place.path;
        let parent = path.parent().unwrap_or(path);
        let bare = match (kind, &self.place.found) {
            (Kind::Write, None) => fs::access(parent, Access::WRITE_OK),
            (Kind::Write, Some(found)) if found.facts.owner == self.caller.guard.uid => Ok(()),
            (Kind::Write, Some(_)) => {
                fs::access(path, Access::WRITE_OK).or_else(|_| fs::access(parent, Access::WRITE_OK))
            }
            (Kind::Exec, _) => fs::access(path, Access::EXEC_OK),
            _ => fs::access(path, Access::READ_OK),
        };
        match bare {
            Err(error) if self.place.named => error,
            _ => {
                let cause = self
                    .caller
                    .guard
                    .policy
                    .file_cause(self.blamed, self.is_dir, kind);
                self.caller.refuse(kind, path.to_string_lossy(), cause)
            }
        }
    }

    /// Makes the call, here or through the supervisor.
    pub fn apply(&self, change: Change) -> Result<Option<OwnedFd>> {
        if self.standing.brokered {
            return self
                .caller
                .guard
                .supervisor
                .ask(Request::Change(change), None);
        }
        change.apply()
    }

    /// Runs `create`, which must fail if the name exists, and notes what it made as this run's.
    pub fn creating<T>(&self, create: impl FnOnce() -> Result<T>) -> Result<T> {
        self.caller.still_waiting()?;
        ownership::creating(self.caller.guard, self, create)
    }

    /// As [`Self::creating`], under the caller's umask. `create` is given the mode to ask for.
    pub fn creating_with_mode<T>(
        &self,
        mode: u32,
        create: impl FnOnce(u32) -> Result<T>,
    ) -> Result<T> {
        let umask = &self.caller.guard.files.umask;
        let mask = self.caller.umask()?;
        if self.standing.brokered {
            return self.creating(|| create(mode & !mask));
        }
        umask.under(mask, || self.creating(|| create(mode)))
    }

    /// The supervisor must record a repository's history before the sandbox can change it.
    fn pin_repository(&self) -> Result<()> {
        let (guard, path) = (self.caller.guard, &self.place.path);
        let own = guard.policy.repository.as_ref().map(|own| &*own.common_dir);
        let outermost = || path.ancestors().filter(|at| at.ends_with(".git")).last();
        let Some(git_dir) = own.filter(|own| is_within(path, own)).or_else(outermost) else {
            return Ok(());
        };
        let pinned = &guard.files.pinned_repositories;
        if !pinned.lock().contains(git_dir) {
            let request = Request::PinRepository(CanonicalPath::new(git_dir)?);
            guard.supervisor.ask(request, None)?;
            pinned.lock().insert(git_dir.to_owned());
        }
        Ok(())
    }
}
