//! The threads that receive trapped calls: one at first, up to one for each processor as calls
//! come in, and more while all of those are blocked, as on a slow network file system.
//!
//! Even a single busy caller wants two. Handing over a file makes a thread wait for the caller, and
//! the caller's next call should not wait for that thread in turn.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Once, OnceLock};
use std::thread::Thread;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::thread::sched_getaffinity;

use super::{Guard, spawn};
use crate::sys::{Result, scheduling};

/// A command that makes fewer calls is over before a second thread has paid for itself.
const CALLS_BEFORE_GROWING: usize = 32;
/// The kernel wakes every listening thread for each call, so the others rest.
const MOST_LISTENING: usize = 3;
const MOST_RUNNING: usize = 16;
const MOST_WITH_BLOCKED: usize = 512;
/// If no worker has listened for this long, all are taken to be blocked.
const STALL: Duration = Duration::from_millis(10);

pub struct Workers {
    processors: usize,
    begun: Once,
    started: AtomicUsize,
    listening: AtomicUsize,
    received: AtomicUsize,
    resting: Mutex<()>,
    needed: Condvar,
    watchdog: OnceLock<Thread>,
}

impl Workers {
    pub fn new() -> Self {
        let processors = sched_getaffinity(None).map_or(MOST_RUNNING, |set| set.count() as usize);
        Self {
            processors: processors.clamp(2, MOST_RUNNING),
            begun: Once::new(),
            started: AtomicUsize::new(0),
            listening: AtomicUsize::new(0),
            received: AtomicUsize::new(0),
            resting: Mutex::new(()),
            needed: Condvar::new(),
            watchdog: OnceLock::new(),
        }
    }

    /// Lets the threads receive calls.
    pub fn begin(&self) {
        self.begun.call_once(|| {});
    }
}

/// Starts the first worker, and the thread that watches for a stall.
pub fn start(guard: &'static Guard) -> Result<()> {
    let watchdog = spawn("watchdog", move || watch(guard))?;
    guard.workers.watchdog.get_or_init(|| watchdog);
    guard.workers.started.store(1, Relaxed);
    spawn("worker", move || work(guard)).map(drop)
}

/// Has one more thread listen, if one rests or fewer than `most` exist.
fn add_listener(guard: &'static Guard, most: usize) {
    let workers = &guard.workers;
    let one_more = |started| (started < most).then_some(started + 1);
    if !workers.needed.notify_one()
        && (workers.started.try_update(Relaxed, Relaxed, one_more)).is_ok()
        && spawn("worker", move || work(guard)).is_err()
    {
        // The process table is full, so the threads that there are must do the work.
        workers.started.fetch_sub(1, Relaxed);
    }
}

fn work(guard: &'static Guard) -> Result<()> {
    // If a worker may interrupt its caller as it wakes, ripgrep takes over half as long again.
    let _ = scheduling::become_batch();
    let workers = &guard.workers;
    workers.begun.wait();
    let is_spare = || workers.listening.load(Relaxed) >= MOST_LISTENING;
    loop {
        if is_spare() {
            (workers.needed).wait_while(&mut workers.resting.lock(), |()| is_spare());
        }
        workers.listening.fetch_add(1, Relaxed);
        let call = guard.listener.receive();
        let was_last = workers.listening.fetch_sub(1, Relaxed) == 1;
        let calls = workers.received.fetch_add(1, Relaxed);
        if was_last {
            if calls >= CALLS_BEFORE_GROWING {
                add_listener(guard, workers.processors);
            }
            // This makes no system call while the watchdog is awake.
            workers.watchdog.wait().unpark();
        }
        match call {
            Ok(call) => guard.handle(call),
            Err(_) if has_no_callers(guard) => return Ok(()),
            // The caller was interrupted.
            Err(_) => {}
        }
    }
}

/// Sleeps until no worker listens. Then adds workers for as long as no call is received.
fn watch(guard: &'static Guard) -> Result<()> {
    let workers = &guard.workers;
    loop {
        if workers.listening.load(Relaxed) > 0 || !workers.begun.is_completed() {
            std::thread::park();
        }
        let received = workers.received.load(Relaxed);
        std::thread::sleep(STALL);
        if workers.listening.load(Relaxed) == 0 && workers.received.load(Relaxed) == received {
            if has_no_callers(guard) {
                return Ok(());
            }
            add_listener(guard, MOST_WITH_BLOCKED);
        }
    }
}

fn has_no_callers(guard: &Guard) -> bool {
    let mut listener = [PollFd::new(&guard.listener, PollFlags::IN)];
    poll(&mut listener, Some(&Default::default())).is_ok()
        && listener[0].revents().contains(PollFlags::HUP)
}
