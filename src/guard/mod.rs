//! The guard: answers the system calls that the seccomp filter traps, for the rules that Landlock
//! cannot express. It runs inside the namespaces and the Landlock floor, without capabilities.

mod caller;
pub mod calls;
mod exec;
pub mod files;
pub mod filter;
mod interpreter;
mod ipc;
mod net;
mod processes;
mod requests;
mod signals;
mod waiting;
mod workers;

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::Thread;
use std::time::{Duration, Instant};

use parking_lot::RwLock;
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use rustix::io::{Errno, retry_on_intr};

use self::caller::{Caller, Outcome, Reply};
use self::calls::{Action, Handler, Row};
use self::files::concurrent_runs;
use self::files::held::Streams;
use self::net::forward;
use self::requests::Supervisor;
use crate::base::file_stat::FileStat;
use crate::base::procfs::Proc;
use crate::plan::walls::Walls;
use crate::policy::Policy;
use crate::protocol::channel::Channel;
use crate::sys::listener::{Listener, Notification};
use crate::sys::{Result, from_io};

/// How often waiting calls are checked for signals.
const SIGNAL_CHECK: Duration = Duration::from_millis(20);

/// How often a call starts again when its file keeps being replaced.
const ATTEMPTS: usize = 16;

/// What the guard is told about its launch.
pub struct GuardConfig {
    pub policy: Arc<Policy>,
    pub walls: Walls,
    /// The folder that the command's own Landlock layer lets it list.
    pub listable: Option<PathBuf>,
    pub run_dir: PathBuf,
    pub search_path: Vec<PathBuf>,
    /// The device number of the terminal that controls the launch, or 0.
    pub launch_terminal: u64,
    pub streams: Streams,
}

pub struct Guard {
    config: GuardConfig,
    concurrent_runs: concurrent_runs::ConcurrentRuns,
    uid: u32,

    listener: Listener,
    handlers: Vec<Option<Handler>>,
    supervisor: Supervisor,
    proc: Proc,
    /// Says that there is something new to tend.
    wake: OwnedFd,
    /// Held for reading while the guard still has a copy of a file that it is handing over.
    handing_over: RwLock<()>,

    workers: workers::Workers,
    waiting: waiting::Waiting,
    files: files::Files,
    programs: exec::Programs,
    network: net::Network,
    ipc: ipc::Objects,
}

impl std::ops::Deref for Guard {
    type Target = GuardConfig;

    fn deref(&self) -> &GuardConfig {
        &self.config
    }
}

impl Guard {
    /// A guard for the calls of `rows`. It lives as long as the process. `listener` need not be one until [`Self::start`].
    pub fn new(
        config: GuardConfig,
        rows: &[Row],
        listener: OwnedFd,
        supervisor: Channel,
    ) -> Result<&'static Self> {
        let mut handlers = vec![None; calls::FIRST_UNREVIEWED as usize];
        for row in rows {
            if let Action::Trap(handler) = row.action {
                handlers[row.number as usize] = Some(handler);
            }
        }
        let policy = &config.policy;
        let guard = Box::leak(Box::new(Self {
            programs: exec::Programs::find(policy, &config.search_path),
            concurrent_runs: concurrent_runs::ConcurrentRuns::join(policy.workspaces()),
            config,
            uid: rustix::process::geteuid().as_raw(),
            listener: Listener::new(listener),
            handlers,
            supervisor: Supervisor::new(supervisor),
            proc: Proc::open()?,
            wake: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
            handing_over: RwLock::default(),
            workers: workers::Workers::new(),
            waiting: waiting::Waiting::default(),
            files: files::Files::default(),
            network: net::Network::default(),
            ipc: ipc::Objects::default(),
        }));
        workers::start(guard)?;
        Ok(guard)
    }

    pub fn start(&self) {
        self.listener.wake_on_this_processor();
        self.workers.begin();
    }

    /// The chores get a thread of their own, because the sandbox can make them slow.
    pub fn start_housekeeping(&'static self) -> Result<()> {
        spawn("housekeeping", || self.tend()).map(drop)
    }

    /// Looks after waiting calls, staged files and forwarded ports.
    fn tend(&self) -> Result<()> {
        let (mut signals_checked, mut forwards_checked) = (Instant::now(), Instant::now());
        loop {
            let forwards = self.network.forwards.current();

            let watched = forwards
                .iter()
                .map(|forward| forward.listener.as_fd())
                .chain([self.wake.as_fd()]);
            let mut watched: Vec<_> = watched
                .map(|file| PollFd::from_borrowed_fd(file, PollFlags::IN))
                .collect();
            let forward_check = (!forwards.is_empty()).then_some(forward::FORWARD_CHECK);
            let pauses = [
                self.waiting.pause(),
                self.files.staging.pause(),
                forward_check,
            ];
            let pause = pauses.into_iter().flatten().min();
            let pause = pause.and_then(|pause| Timespec::try_from(pause).ok());
            retry_on_intr(|| poll(&mut watched, pause.as_ref()))?;

            let _ = rustix::io::read(&self.wake, &mut [0; 8]);
            for (forward, _) in forwards
                .iter()
                .zip(&watched)
                .filter(|(_, file)| !file.revents().is_empty())
            {
                forward.accept();
            }
            self.files.staging.commit_closed(self, None);
            self.waiting.retry_due(self);
            if signals_checked.elapsed() >= SIGNAL_CHECK {
                self.waiting.interrupt(self);
                signals_checked = Instant::now();
            }
            if forwards_checked.elapsed() >= forward::FORWARD_CHECK {
                self.network.forwards.prune(self);
                forwards_checked = Instant::now();
            }
        }
    }

    /// Does what must be done by the time the launcher exits. Call it once the sandbox is dead.
    pub fn finish(&self) {
        self.files.staging.commit_closed(self, None);
        self.network.forwards.prune(self);
    }

    /// Holds the deny rules of the encoded policy in `file` too, from now on.
    fn tighten(&self, file: OwnedFd) -> Result<()> {
        let mut encoded = vec![0; FileStat::of(&file)?.size as usize];
        File::from(file)
            .read_exact_at(&mut encoded, 0)
            .map_err(from_io)?;
        let later = postcard::from_bytes(&encoded).map_err(|_| Errno::BADMSG)?;
        self.policy.tighten(later);
        self.programs.refresh(&self.policy, &self.search_path);
        self.files.forget_links();
        Ok(())
    }

    fn handle(&self, call: Notification) {
        let caller = Caller { guard: self, call };
        self.files.staging.commit_closed(self, Some(&caller));
        let handler = self.handlers.get(call.number as usize).copied().flatten();
        let attempt = || handler.ok_or(Errno::NOSYS)?(&caller);
        let outcome = self.programs.confirm(&caller).and_then(|()| {
            let mut attempts = std::iter::repeat_with(attempt).take(ATTEMPTS);
            let last = attempts.find(|outcome| !matches!(outcome, Ok(Reply::Again)));
            last.unwrap_or(Ok(Reply::Again))
        });
        self.reply(call, outcome);
    }

    fn reply(&self, call: Notification, outcome: Outcome) {
        // An answer fails only if the caller has been killed.
        let _ = match outcome {
            Ok(Reply::Value(value)) => self.listener.answer(call.id, Ok(value)),
            Err(error) => self.listener.answer(call.id, Err(error)),
            Ok(Reply::Again) => self.listener.answer(call.id, Err(Errno::AGAIN)),
            Ok(Reply::Resume) => self.listener.resume(call.id),
            Ok(Reply::Later(wait)) => return self.waiting.add(self, call, wait),
            Ok(Reply::OnlyCopy {
                file,
                close_on_exec,
            }) => {
                let number = self.listener.add_file(call.id, file.as_fd(), close_on_exec);
                drop(file);
                self.listener.answer(call.id, number.map(i64::from))
            }
            Ok(Reply::File {
                file,
                close_on_exec,
            }) => {
                let _handing = self.handing_over.read();
                let sent = self
                    .listener
                    .answer_with_file(call.id, file.as_fd(), close_on_exec);
                drop(file);
                sent.or_else(|error| self.listener.answer(call.id, Err(error)))
            }
        };
    }

    /// Waits until the guard has closed its copies of the files that it has handed over. Till then
    /// a program that was just written is "busy", and a closed file keeps its locks.
    fn await_handovers(&self) {
        drop(self.handing_over.write());
    }

    fn wake(&self) {
        // This fails only if the counter is full, and then a wake-up is pending anyway.
        let _ = rustix::io::write(&self.wake, &1_u64.to_ne_bytes());
    }
}

/// Runs `work` on a thread. Should it fail, the guard ends, and the sandbox with it.
///
/// No thread ever ends, so a thread ID that was the guard's stays so.
fn spawn(name: &str, work: impl FnOnce() -> Result<()> + Send + 'static) -> Result<Thread> {
    let work = || {
        if !matches!(catch_unwind(AssertUnwindSafe(work)), Ok(Ok(()))) {
            std::process::abort();
        }
        loop {
            std::thread::park();
        }
    };
    std::thread::Builder::new()
        .name(name.to_owned())
        .spawn(work)
        .map(|handle| handle.thread().clone())
        .map_err(from_io)
}
