//! Writes to a protected file. The caller gets a file in memory; once it has closed that, the
//! supervisor vets the content and commits a copy.

use std::ffi::OsString;
use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, WatchDescriptor};
use parking_lot::Mutex;
use rustix::fs::{self, Mode, OFlags};
use rustix::io::Errno;

use super::judge::Judged;
use super::open::Opening;
use super::{Change, Facts, locate};
use crate::denial::Kind;
use crate::guard::caller::{Caller, Outcome, Reply};
use crate::guard::channel::Request;
use crate::guard::{Guard, Result, memory_file};
use crate::pinned::path_of;
use crate::policy::Protected;
use crate::sys::{from_io, from_nix};

/// How many may be open at once.
const LIMIT: usize = 256;
/// The number under which git gets a file that it checks out, so that the filter can trap
/// its `fstat` and no other. It is the highest that the usual descriptor limit allows.
pub const CHECKOUT_DESCRIPTOR: i32 = 1023;

#[derive(Default)]
pub struct Staging {
    closes: OnceLock<Inotify>,
    drafts: Mutex<Vec<Draft>>,
    any: AtomicBool,
}

struct Draft {
    watch: WatchDescriptor,
    content: OwnedFd,
    path: OsString,
    program: String,
}

pub fn open(judged: &Judged, opening: Opening) -> Outcome {
    let caller = judged.caller;
    let (guard, program) = (caller.guard, caller.program());
    // The verdict comes too late to be the writer's error. So those that have no good reason to
    // write in place are refused now, which they can see.
    let staged = match judged.standing.protected {
        Some(Protected::ClaudeState | Protected::GitSteps) => true,
        Some(Protected::GitConfig | Protected::GitPointer) => {
            program == "git" || judged.place.found.is_none()
        }
        Some(Protected::Tracked | Protected::Settings) => program == "git",
        _ => false,
    };
    judged.require(
        staged
            && opening.flags.intersects(OFlags::ACCMODE)
            && judged.place.facts().is_none_or(|facts| facts.is_file()),
        Kind::Write,
    )?;

    let mut content = File::from(memory_file(&[])?);
    let path = judged.place.os_string();
    if judged.place.found.is_none() {
        super::open_parent(&judged.place.path)?;
    } else if !opening.flags.contains(OFlags::TRUNC) {
        let current = judged.apply(Change::Open {
            path: path.clone(),
            flags: OFlags::NONBLOCK.bits(),
            mode: 0,
        })?;
        std::io::copy(&mut File::from(current.ok_or(Errno::NFILE)?), &mut content)
            .map_err(from_io)?;
    }
    let file = guard
        .proc
        .reopen(content.as_fd(), opening.flags.difference(OFlags::EXCL))?;
    let mode = Mode::from_raw_mode(opening.mode & !caller.umask()?);

    let staging = &guard.files.staging;
    let mut drafts = staging.drafts.lock();
    if drafts.len() >= LIMIT {
        return Err(Errno::NFILE);
    }
    let watch = staging
        .watcher()?
        .add_watch(&path_of(&content), AddWatchFlags::IN_CLOSE_WRITE)
        .map_err(from_nix)?;
    // Not earlier, because a watch needs the right to read.
    fs::fchmod(&content, mode)?;
    drafts.push(Draft {
        watch,
        content: content.into(),
        path,
        program,
    });
    staging.any.store(true, Ordering::Release);
    guard.wake();
    drop(drafts);
    if opening.flags.contains(OFlags::EXCL)
        && locate::descriptor(caller, CHECKOUT_DESCRIPTOR).is_err()
    {
        let (id, close_on_exec) = (caller.call.id, opening.flags.contains(OFlags::CLOEXEC));
        if let Ok(number) =
            guard
                .listener
                .set_file(id, file.as_fd(), close_on_exec, CHECKOUT_DESCRIPTOR)
        {
            return Ok(Reply::Value(number.into()));
        }
    }
    opening.hand_over(file)
}

/// git puts the `fstat` of a file that it has written in its index. A draft's would make the committed
/// copy look modified, which stops a rebase. So this commits it and fails, and git then asks by name.
pub fn stat(caller: &Caller) -> Outcome {
    let (guard, staging) = (caller.guard, &caller.guard.files.staging);
    let _names = guard.files.names.write();
    let asked = locate::descriptor(caller, CHECKOUT_DESCRIPTOR)
        .ok()
        .and_then(|place| Some(place.facts()?.identity));
    let is_asked = |draft: &mut Draft| {
        Facts::of(&draft.content)
            .is_ok_and(|facts| Some(facts.identity) == asked && draft.program == "git")
    };
    let draft = staging.drafts.lock().extract_if(.., is_asked).next();
    // After a refusal the file should look modified. Resuming gives nothing away: stat is never judged.
    match draft.map(|draft| staging.commit(guard, draft)) {
        Some(Ok(())) => Err(Errno::STALE),
        _ => Ok(Reply::Resume),
    }
}

impl Staging {
    /// Becomes readable when a draft is closed.
    pub fn closes(&self) -> Option<BorrowedFd<'_>> {
        self.closes.get().map(AsFd::as_fd)
    }

    /// Commits the drafts that have been closed. It runs before every other trapped call, so that
    /// a program finds what it has just written.
    pub fn commit_closed(&self, guard: &Guard) {
        let Some(closes) = self
            .closes
            .get()
            .filter(|_| self.any.load(Ordering::Acquire))
        else {
            return;
        };
        guard.await_handovers();
        let _names = guard.files.names.write();
        let mut drafts = self.drafts.lock();
        while let Ok(events) = closes.read_events() {
            for draft in drafts.extract_if(.., |draft| {
                events.iter().any(|event| event.wd == draft.watch)
            }) {
                // The supervisor records a refusal. There is no caller left to tell.
                let _ = self.commit(guard, draft);
            }
        }
        self.any.store(!drafts.is_empty(), Ordering::Release);
    }

    fn commit(&self, guard: &Guard, draft: Draft) -> Result<()> {
        // The event that this causes matches no draft.
        let _ = self.closes.get().map(|closes| closes.rm_watch(draft.watch));
        let request = Request::Replace {
            path: draft.path,
            only_if_absent: false,
            program: draft.program,
        };
        guard
            .supervisor
            .ask(request, Some(draft.content.as_fd()))
            .map(drop)
    }

    /// The caller holds the lock on the drafts.
    fn watcher(&self) -> Result<&Inotify> {
        if let Some(watcher) = self.closes.get() {
            return Ok(watcher);
        }
        let watcher =
            Inotify::init(InitFlags::IN_CLOEXEC | InitFlags::IN_NONBLOCK).map_err(from_nix)?;
        Ok(self.closes.get_or_init(|| watcher))
    }
}
