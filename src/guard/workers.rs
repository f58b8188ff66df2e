//! The threads that receive trapped calls: one at first, and up to one for each processor.
//!
//! Even a single busy caller wants two. Handing over a file makes a thread wait for the caller, and
//! the caller's next call should not wait for that thread in turn.

use std::sync::Once;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::{Condvar, Mutex};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::thread::sched_getaffinity;

use super::{Guard, Result, spawn};
use crate::sys::scheduling;

/// A command that makes fewer calls is over before a second thread has paid for itself.
const CALLS_BEFORE_GROWING: usize = 32;
/// The kernel wakes every listening thread for each call, so the others rest.
const MOST_LISTENING: usize = 3;
const MOST_THREADS: usize = 16;

pub struct Workers {
    most: usize,
    begun: Once,
    started: AtomicUsize,
    listening: AtomicUsize,
    resting: Mutex<()>,
    needed: Condvar,
}

impl Workers {
    pub fn new() -> Self {
        let processors = sched_getaffinity(None).map_or(MOST_THREADS, |set| set.count() as usize);
        Self {
            most: processors.clamp(2, MOST_THREADS),
            begun: Once::new(),
            started: AtomicUsize::new(0),
            listening: AtomicUsize::new(0),
            resting: Mutex::new(()),
            needed: Condvar::new(),
        }
    }

    /// Lets the threads receive calls.
    pub fn begin(&self) {
        self.begun.call_once(|| {});
    }
}

/// Starts one more thread, if there is room for it.
pub fn add(guard: &'static Guard) -> Result<()> {
    let workers = &guard.workers;
    let one_more = |started| (started < workers.most).then_some(started + 1);
    match workers.started.try_update(Relaxed, Relaxed, one_more) {
        Ok(number) => spawn(move || work(guard, number)),
        Err(_) => Ok(()),
    }
}

fn work(guard: &'static Guard, number: usize) -> Result<()> {
    // If a worker may interrupt its caller as it wakes, ripgrep takes over half as long again.
    let _ = scheduling::become_batch();
    let workers = &guard.workers;
    workers.begun.wait();
    let is_spare = || workers.listening.load(Relaxed) >= MOST_LISTENING;
    let mut calls = if number == 0 { 0 } else { CALLS_BEFORE_GROWING };
    loop {
        if is_spare() {
            (workers.needed).wait_while(&mut workers.resting.lock(), |()| is_spare());
        }
        workers.listening.fetch_add(1, Relaxed);
        let call = guard.listener.receive();
        let was_last = workers.listening.fetch_sub(1, Relaxed) == 1;
        calls = calls.saturating_add(1);
        if was_last && calls > CALLS_BEFORE_GROWING && !is_spare() && !workers.needed.notify_one() {
            // The threads that there are can do the work.
            let _ = add(guard);
        }
        match call {
            Ok(call) => {
                guard.handle(call);
            }
            Err(_) if has_no_callers(guard) => return Ok(()),
            // The caller was interrupted.
            Err(_) => {}
        }
    }
}

fn has_no_callers(guard: &Guard) -> bool {
    let mut listener = [PollFd::new(&guard.listener, PollFlags::IN)];
    poll(&mut listener, Some(&Default::default())).is_ok()
        && listener[0].revents().contains(PollFlags::HUP)
}
