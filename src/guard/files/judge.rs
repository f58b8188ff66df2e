//! Decides whether a call may use a located path, from the policy and from what the run has made.

use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{self, Access};
use rustix::io::Errno;

use super::locate::Place;
use super::ownership;
use crate::base::denial::{Cause, Kind};
use crate::base::file_stat::FileStat;
use crate::base::path::{CanonicalPath, is_within};
use crate::guard::caller::Caller;
use crate::policy::access::PathAccess;
use crate::policy::decide::{Operation, Verdict};
use crate::protocol::change::Change;
use crate::protocol::messages::Request;
use crate::sys::Result;

/// A place with the policy's access to it, completed with what only the guard knows.
pub struct Judged<'a> {
    pub caller: &'a Caller<'a>,
    pub place: &'a Place,
    pub access: PathAccess,
    /// The name that a refusal is explained by.
    blamed: &'a Path,
    /// Whether this is a top entry of shared space, which must be claimed as it is created.
    pub claimable: bool,
}

/// Judges `place` as what it is.
pub fn judge<'a>(caller: &'a Caller, place: &'a Place) -> Judged<'a> {
    judge_as(caller, place, place.is_dir())
}

/// Judges a file by its path alone, if that is enough to allow every change.
pub fn judge_unrestricted<'a>(caller: &'a Caller, place: &'a Place) -> Option<Judged<'a>> {
    let access = caller.guard.policy.access(&place.path, false);
    let is_free = access.decide(Operation::Rebind) == Verdict::Allow;
    is_free.then_some(Judged {
        caller,
        place,
        access,
        blamed: &place.path,
        claimable: false,
    })
}

/// Judges `place` as the folder or file that it is about to be.
pub fn judge_as<'a>(caller: &'a Caller, place: &'a Place, is_dir: bool) -> Judged<'a> {
    let guard = caller.guard;
    let (access, blamed) = guard
        .policy
        .access_through(&place.path, &place.aliases, is_dir);
    let claimable = access.is_shared() && guard.policy.top_entry(&place.path) == Some(&place.path);
    let mut access = access.with_owner(|| ownership::owns_entry(guard, place));
    access.made_by_sandbox = access.read_denied
        && place
            .facts()
            .is_some_and(|facts| guard.files.made.is_hidden_own(facts));
    if access.read_denied && access.template && ownership::is_template(caller.guard, place) {
        access.read_denied = false;
    }
    Judged {
        caller,
        place,
        access,
        blamed,
        claimable,
    }
}

impl Judged<'_> {
    /// Refuses `operation` if the policy denies it. Every change to a named file passes here first.
    pub fn permit(&self, operation: Operation) -> Result<Verdict> {
        let kind = if operation.is_change() {
            Kind::Write
        } else {
            Kind::Read
        };
        self.permit_as(operation, kind)
    }

    /// As [`Self::permit`], with a refusal logged as one of this `kind`.
    pub fn permit_as(&self, operation: Operation, kind: Kind) -> Result<Verdict> {
        let verdict = self.access.decide(operation);
        self.require(verdict != Verdict::Deny, kind)?;
        if operation.is_change() {
            self.before_change()?;
        }
        Ok(verdict)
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

    /// Refuses an existing file that is also known by a name which forbids `kind`.
    pub fn check_other_names(&self, facts: &FileStat, kind: Kind) -> Result<()> {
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
                let cause =
                    self.caller
                        .guard
                        .policy
                        .file_cause(self.blamed, self.access.is_dir, kind);
                self.caller.refuse(kind, path.to_string_lossy(), cause)
            }
        }
    }

    /// Makes the call, here or through the supervisor.
    pub fn apply(&self, change: Change) -> Result<Option<OwnedFd>> {
        if self.access.brokered {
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
        if self.access.brokered {
            return self.creating(|| create(mode & !mask));
        }
        umask.under(mask, || self.creating(|| create(mode)))
    }

    /// The supervisor must record a repository's history before the sandbox can change it.
    fn before_change(&self) -> Result<()> {
        let (guard, path) = (self.caller.guard, &self.place.path);
        let own = guard.policy.git_dir.as_deref();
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
