//! Writes to a protected file. The caller gets a file in memory; once it has closed that, the
//! supervisor checks the content and commits a copy.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::fs::{self, Mode, OFlags};
use rustix::io::Errno;

use super::judge::Judged;
use super::locate;
use super::names::Paths;
use super::open::Opening;
use crate::base::denial::Kind;
use crate::base::file_stat::FileStat;
use crate::base::files::memory_file;
use crate::base::path::CanonicalPath;
use crate::guard::Guard;
use crate::guard::caller::{Caller, Outcome, Reply};
use crate::policy::access::Protected;
use crate::protocol::change::Change;
use crate::protocol::messages::Request;
use crate::sys::{self, Result, from_io};

/// How often open drafts are looked at: soon after the open, and less often as it lasts.
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);
/// How many may be open at once.
const LIMIT: usize = 256;
/// The number under which git gets a file that it checks out, so that the filter can trap
/// its `fstat` and no other. It is the highest that the usual descriptor limit allows.
pub const CHECKOUT_DESCRIPTOR: i32 = 1023;

#[derive(Default)]
pub struct Staging {
    /// Those that are open or being committed.
    drafts: Mutex<Vec<Arc<Draft>>>,
    any: AtomicBool,
}

struct Draft {
    /// Open for reading only, so that it does not count as a writer.
    content: OwnedFd,
    path: CanonicalPath,
    process: i32,
    program: String,
    kind: Protected,
    opened: Instant,
    committed: OnceLock<Result<()>>,
}

pub fn open(judged: &Judged, kind: Protected, opening: Opening) -> Outcome {
    let caller = judged.caller;
    let (guard, program) = (caller.guard, caller.program());
    // The verdict comes too late to be the writer's error. So those that have no good reason to
    // write in place are refused now, which they can see.
    let staged = match kind {
        Protected::ClaudeState | Protected::ServerSettings | Protected::GitSteps => true,
        Protected::GitConfig | Protected::GitPointer => {
            program == "git" || judged.place.found.is_none()
        }
        Protected::Tracked | Protected::Settings => program == "git",
        _ => false,
    };
    judged.require(
        staged
            && opening.flags.intersects(OFlags::ACCMODE)
            && judged.place.facts().is_none_or(|facts| facts.is_file()),
        Kind::Write,
    )?;

    let path = judged.place.canonical()?;
    let file = begin(judged, kind, opening, path.clone(), program).inspect_err(|_| {
        if kind == Protected::ServerSettings {
            // Without a file, this ends the run: the rules in it would be lost.
            let _ = guard.supervisor.ask(Request::ServerSettings, None);
        }
        // git has removed the old file by now. The writer gets the first error.
        let _ = guard.supervisor.ask(Request::Restore(path), None);
    })?;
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

/// Records a new draft of `path`, and returns the writer's descriptor for it.
fn begin(
    judged: &Judged,
    kind: Protected,
    opening: Opening,
    path: CanonicalPath,
    program: String,
) -> Result<OwnedFd> {
    let (caller, guard) = (judged.caller, judged.caller.guard);
    let mut content = File::from(memory_file(&[])?);
    if judged.place.found.is_none() {
        crate::base::path::open_parent(&path)?;
    } else if !opening.flags.contains(OFlags::TRUNC) {
        let current = judged.apply(Change::Open {
            path: path.clone(),
            flags: OFlags::NONBLOCK.bits(),
            mode: 0,
        })?;
        std::io::copy(&mut File::from(current.ok_or(Errno::NFILE)?), &mut content)
            .map_err(from_io)?;
    }
    let reopen = |flags| guard.proc.reopen(content.as_fd(), flags);
    let file = reopen(opening.flags.difference(OFlags::EXCL))?;
    let draft = Draft {
        content: reopen(OFlags::RDONLY)?,
        path,
        process: caller.process()?,
        program,
        kind,
        opened: Instant::now(),
        committed: OnceLock::new(),
    };
    fs::fchmod(
        content,
        Mode::from_raw_mode(opening.mode & !caller.umask()?),
    )?;

    let staging = &guard.files.staging;
    let mut drafts = staging.drafts.lock();
    (drafts.len() < LIMIT).ok_or(Errno::NFILE)?;
    drafts.push(draft.into());
    staging.any.store(true, Ordering::Release);
    guard.wake();
    Ok(file)
}

/// git puts the `fstat` of a file that it has written in its index. A draft's would make the committed
/// copy look modified, which stops a rebase. So this commits it and fails, and git then asks by name.
pub fn stat(caller: &Caller) -> Outcome {
    let (guard, staging) = (caller.guard, &caller.guard.files.staging);
    let asked = locate::descriptor(caller, CHECKOUT_DESCRIPTOR)
        .ok()
        .and_then(|place| Some(place.facts()?.identity));
    let is_asked = |draft: &&Arc<Draft>| {
        FileStat::of(&draft.content)
            .is_ok_and(|facts| Some(facts.identity) == asked && draft.program == "git")
    };
    let draft = staging.drafts.lock().iter().find(is_asked).cloned();
    // After a refusal the file should look modified. Resuming gives nothing away: stat is never judged.
    match draft.map(|draft| staging.commit(guard, &draft)) {
        Some(Ok(())) => Err(Errno::STALE),
        _ => Ok(Reply::Resume),
    }
}

impl Staging {
    /// How long until the open drafts should be looked at again.
    pub fn pause(&self) -> Option<Duration> {
        let age = self.drafts.lock().last()?.opened.elapsed();
        Some((age / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE))
    }

    /// Commits closed drafts. It runs before every trapped call, so that a program finds what it
    /// has just written. A search of git's history can be slow, so while the writer lives, only the
    /// writer waits for one.
    pub fn commit_closed(&self, guard: &Guard, caller: Option<&Caller>) {
        if !self.any.load(Ordering::Acquire) {
            return;
        }
        guard.await_handovers();
        let drafts = self.drafts.lock().clone();
        let process = caller.and_then(|caller| caller.process().ok());
        for draft in &drafts {
            // A zombie has no program either.
            let is_orphan = || guard.proc.link(draft.process, "exe").is_err();
            // An earlier draft of the same file goes first, or it would replace the later one.
            let is_callers =
                |own: &Arc<Draft>| Some(own.process) == process && own.path == draft.path;
            let is_awaited = !matches!(draft.kind, Protected::Tracked | Protected::Settings)
                || drafts.iter().any(is_callers)
                || is_orphan();
            // Where leases are switched off, only the writer's end shows that it is done.
            let is_open =
                || sys::has_writers(draft.content.as_fd()).unwrap_or_else(|_| !is_orphan());
            if is_awaited && !is_open() {
                // The supervisor records a failure. There is no caller left to tell.
                let _ = self.commit(guard, draft);
            }
        }
    }

    /// Commits `draft`, or waits for the thread that does.
    fn commit(&self, guard: &Guard, draft: &Arc<Draft>) -> Result<()> {
        let result = *draft.committed.get_or_init(|| {
            let _lock = guard.files.names.acquire(Paths::exclusive(&[&draft.path]));
            let request = match draft.kind {
                Protected::ServerSettings => Request::ServerSettings,
                _ => Request::Replace {
                    path: draft.path.clone(),
                    only_if_absent: false,
                    program: draft.program.clone(),
                },
            };
            let answer = guard.supervisor.ask(request, Some(draft.content.as_fd()));
            let result = answer.and_then(|later| later.map_or(Ok(()), |file| guard.tighten(file)));
            // The client obeys these rules by now, so the run must not go on without them.
            if result.is_err() && draft.kind == Protected::ServerSettings {
                sys::process::exit_now(1);
            }
            result
        });
        let mut drafts = self.drafts.lock();
        drafts.retain(|other| !Arc::ptr_eq(other, draft));
        self.any.store(!drafts.is_empty(), Ordering::Release);
        result
    }
}
