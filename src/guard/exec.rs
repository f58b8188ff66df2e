//! Program rules. execve(2) cannot be made for the caller, so it is checked, let through, and the
//! new image is checked again at its next trapped call.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::{Mutex, RwLock};
use rustc_hash::FxHashMap;
use rustix::fs::{self, Access, OFlags};
use rustix::io::Errno;

use super::caller::{Caller, Name, Outcome, Reply};
use super::{Guard, interpreter};
use crate::base::denial::{Cause, Kind};
use crate::base::file_stat::{FileId, FileStat};
use crate::guard::files::held;
use crate::guard::files::judge::judge;
use crate::guard::files::locate::{self, Follow, Place};
use crate::policy::Policy;
use crate::policy::access::Reach;
use crate::policy::decide::Operation;
use crate::sys::{Result, process};

/// Searched as well as PATH, which often lacks the `sbin` ones.
const USUAL_FOLDERS: &str = "/usr/local/bin /usr/local/sbin /usr/bin /usr/sbin /bin /sbin";
/// Programs that run the tool named by their first argument.
const TOOLBOXES: [&str; 3] = ["busybox", "toybox", "coreutils"];
/// A file with more names than this is a multi-call binary.
const MOST_NAMES: u32 = 8;

/// Argument rules see this many arguments, and this much of each.
const MOST_ARGUMENTS: usize = 256;
const LONGEST_ARGUMENT: usize = 128 * 1024;
/// How much of a command line goes into the log.
const SHOWN: usize = 500;
const PRUNE_AT: usize = 1024;
/// As many scripts as the kernel lets run one another, and a loader.
const MOST_INTERPRETERS: usize = 6;

pub struct Programs {
    /// The installed files of denied programs, with their names.
    installed: RwLock<FxHashMap<FileId, OsString>>,
    /// Threads that were let through to execve and have not been seen since, with their process.
    unconfirmed: Mutex<FxHashMap<i32, i32>>,
    any_unconfirmed: AtomicBool,
}

pub fn exec(caller: &Caller, name: Name, arguments_at: usize, flags: i32) -> Outcome {
    let guard = caller.guard;
    let flags = flags & (libc::AT_SYMLINK_NOFOLLOW | libc::AT_EMPTY_PATH);
    let (place, _) = locate::shared(caller, || locate::locate_with(caller, &name, flags))?;
    check(caller, &place, || {
        read_arguments(caller, caller.argument(arguments_at))
    })?;
    check_interpreters(caller, place)?;

    let (programs, process) = (&guard.programs, caller.process()?);
    let mut unconfirmed = programs.unconfirmed.lock();
    if unconfirmed.len() >= PRUNE_AT {
        unconfirmed.retain(|_, process| guard.proc.lineage(*process).is_ok());
    }
    unconfirmed.insert(caller.thread(), process);
    programs.any_unconfirmed.store(true, Ordering::Release);
    drop(unconfirmed);
    guard.await_handovers();
    Ok(Reply::Resume)
}

/// Judges a program by its file, by each name that it goes by, and by its arguments.
fn check(
    caller: &Caller,
    place: &Place,
    arguments: impl FnOnce() -> Result<Vec<OsString>>,
) -> Result<()> {
    let (guard, found) = (caller.guard, place.existing()?);
    let facts = &found.facts;
    if !facts.is_file() {
        // The kernel has the right error for it.
        return Ok(());
    }
    let judged = judge(caller, place);
    if place.named || !held::rights(caller, place, found).read {
        judged.require_name(Kind::Exec)?;
        judged.permit_as(Operation::Read, Kind::Exec)?;
        judged.check_other_names(facts, Kind::Exec)?;
    }
    let arguments = arguments()?;
    let paths = place
        .aliases
        .iter()
        .map(Path::new)
        .chain([place.path.as_path()])
        .chain(arguments.first().map(Path::new));
    let rest = arguments.get(1..).unwrap_or_default();
    let by_name = |path: &Path| match (path.file_name()?, rest) {
        (name, [tool, rest @ ..]) if is_toolbox(name) => guard.policy.exec_cause(tool, rest),
        (name, _) => guard.policy.exec_cause(name, rest),
    };
    match paths
        .filter_map(by_name)
        .next()
        .or_else(|| guard.programs.denies_file(guard, &place.path, facts))
    {
        None => Ok(()),
        Some(cause) => {
            let words = [place.path.as_os_str()]
                .into_iter()
                .chain(rest.iter().map(OsString::as_os_str));
            let line = words
                .map(OsStr::to_string_lossy)
                .collect::<Vec<_>>()
                .join(" ");
            Err(caller.refuse(Kind::Exec, &line[..line.floor_char_boundary(SHOWN)], cause))
        }
    }
}

/// Judges what the kernel will load to run the program at `place`.
fn check_interpreters(caller: &Caller, mut place: Place) -> Result<()> {
    for _ in 0..MOST_INTERPRETERS {
        let found = place.existing()?;
        if !found.facts.is_program() {
            break;
        }
        let program = match caller.guard.proc.reopen(found.file(), OFlags::RDONLY) {
            // The kernel would hide its memory from the guard.
            Err(Errno::ACCESS) if fs::access(&place.path, Access::EXEC_OK).is_ok() => {
                let cause =
                    Cause::built_in("a program must be readable", "make it so, with chmod a+r");
                return Err(caller.refuse(Kind::Exec, place.path.to_string_lossy(), cause));
            }
            program => program?,
        };
        let Some(path) = interpreter::of(&program.into())
            .map_err(|_| Errno::NOEXEC)?
            .filter(|path| !path.is_empty())
        else {
            break;
        };
        let arguments = vec![OsString::from_vec(path.clone()), place.path.clone().into()];

        let name = Name {
            start: libc::AT_FDCWD,
            path,
        };
        (place, _) = locate::shared(caller, || locate::locate(caller, &name, Follow::Always))?;
        check(caller, &place, || Ok(arguments))?;
    }
    Ok(())
}

fn is_toolbox(name: &OsStr) -> bool {
    TOOLBOXES.iter().any(|toolbox| name == *toolbox)
}

fn read_arguments(caller: &Caller, list: u64) -> Result<Vec<OsString>> {
    let mut arguments = Vec::new();
    while list != 0 && arguments.len() < MOST_ARGUMENTS {
        let [address] = caller.words(list.wrapping_add(8 * arguments.len() as u64))?;
        if address == 0 {
            break;
        }
        let argument = caller.string(address.cast_unsigned(), LONGEST_ARGUMENT);
        arguments.push(OsString::from_vec(argument.map_err(|error| {
            if error == Errno::NAMETOOLONG {
                Errno::TOOBIG
            } else {
                error
            }
        })?));
    }
    Ok(arguments)
}

impl Programs {
    pub fn find(policy: &Policy, search_path: &[PathBuf]) -> Self {
        Self {
            installed: find_installed(policy, search_path).into(),
            unconfirmed: Mutex::default(),
            any_unconfirmed: AtomicBool::new(false),
        }
    }

    pub fn refresh(&self, policy: &Policy, search_path: &[PathBuf]) {
        self.installed
            .write()
            .extend(find_installed(policy, search_path));
    }

    /// The rule that denies this file as a program, under whatever name it was reached.
    pub fn denies_file(&self, guard: &Guard, path: &Path, facts: &FileStat) -> Option<Cause> {
        if !facts.is_program() {
            return None;
        }
        if let Some(name) = self.installed.read().get(&facts.identity) {
            return guard.policy.program_cause(name);
        }
        // One that is off PATH, or was installed after the search. The project's own files may
        // be read whatever they are called.
        let cause = guard.policy.program_cause(path.file_name()?)?;
        (facts.links <= MOST_NAMES && guard.policy.access(path, false).reach == Reach::Read)
            .then_some(cause)
    }

    /// Kills the caller if an execve that was let through has loaded something that is denied.
    pub fn confirm(&self, caller: &Caller) -> Result<()> {
        if !self.any_unconfirmed.load(Ordering::Acquire) {
            return Ok(());
        }
        let (proc, thread) = (&caller.guard.proc, caller.thread());
        // A thread that execs takes over its process's ID, and loses its own.
        let is_callers = |&(&execing, &process): &(&i32, &i32)| {
            execing == thread || (process == thread && proc.lineage(execing).is_err())
        };
        let Some((&execing, _)) = self.unconfirmed.lock().iter().find(is_callers) else {
            return Ok(());
        };
        let arguments = || {
            let line = proc.read(thread, "cmdline")?;
            let words = line
                .strip_suffix(&[0])
                .unwrap_or(&line)
                .split(|&byte| byte == 0);
            Ok(words
                .take(MOST_ARGUMENTS)
                .map(|word| OsStr::from_bytes(word).to_owned())
                .collect())
        };
        let verdict = locate::held(caller, thread, "exe".to_owned())
            .and_then(|image| check(caller, &image, arguments));
        // Otherwise the exec has just killed the caller, and what was read is the old image.
        caller.still_waiting()?;
        let mut unconfirmed = self.unconfirmed.lock();
        unconfirmed.remove(&execing);
        self.any_unconfirmed
            .store(!unconfirmed.is_empty(), Ordering::Release);
        verdict.or_else(|error| process::kill(thread, libc::SIGKILL).and(Err(error)))
    }
}

fn find_installed(policy: &Policy, search_path: &[PathBuf]) -> FxHashMap<FileId, OsString> {
    let mut installed = FxHashMap::default();
    let mut folders: Vec<_> = search_path
        .iter()
        .map(Path::new)
        .chain(USUAL_FOLDERS.split(' ').map(Path::new))
        .collect();
    folders.sort_unstable();
    folders.dedup();
    for name in policy.denied_programs() {
        for path in folders
            .iter()
            .map(|folder| folder.join(name))
            .filter(|path| path.exists())
        {
            // `nc` may lead to `nc.openbsd`, which is the same program, or to `busybox`, which is not.
            let Ok(real) = path.canonicalize() else {
                continue;
            };
            let is_itself = real
                .file_name()
                .is_some_and(|real| real.as_bytes().starts_with(name.as_bytes()));
            if let Some(facts) = FileStat::at(&real)
                .ok()
                .filter(|facts| is_itself && facts.links <= MOST_NAMES)
            {
                installed.insert(facts.identity, name.into());
            }
        }
    }
    installed
}
