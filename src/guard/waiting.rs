//! Calls that would block. They wait here, all on one thread, so that they stall nobody else.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::io::Errno;

use super::Guard;
use super::caller::{Outcome, Reply};
use crate::base::file_stat::FileId;
use crate::sys::listener::Notification;

/// Tries the call again; `None` if it would still block.
type Attempt = Box<dyn FnMut(&Guard) -> Option<Outcome> + Send>;

/// One end of a FIFO.
#[derive(Clone, Copy, PartialEq)]
pub enum End {
    Reading(FileId),
    Writing(FileId),
}

pub struct Wait {
    /// What must be opened for the call to finish, if that is what it waits for.
    awaited: Option<End>,
    attempt: Attempt,
}

/// The reply to a call that would block.
pub fn later(
    awaited: Option<End>,
    attempt: impl FnMut(&Guard) -> Option<Outcome> + Send + 'static,
) -> Outcome {
    let attempt = Box::new(attempt);
    Ok(Reply::Later(Wait { awaited, attempt }))
}

/// The kernel's own code for an interrupted call: it restarts or fails with EINTR, as the
/// signal's handler asks.
const RESTART: i32 = 512;

const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);
/// Each may hold a descriptor in the guard.
const LIMIT: usize = 8192;

struct Waiter {
    call: Notification,
    process: i32,
    wait: Wait,
    since: Instant,
    tried: Instant,
}

impl Waiter {
    /// How long after the last attempt the next is due: soon for a new waiter, late for an old one.
    fn interval(&self) -> Duration {
        ((self.tried - self.since) / 4).min(LONGEST_PAUSE)
    }
}

#[derive(Default)]
pub struct Waiting(Mutex<Vec<Waiter>>);

impl Waiting {
    pub fn add(&self, guard: &Guard, call: Notification, wait: Wait) {
        let mut waiters = self.0.lock();
        match guard.proc.process_of(call.thread) {
            Ok(process) if waiters.len() < LIMIT => {
                let now = Instant::now();
                waiters.push(Waiter {
                    call,
                    process,
                    wait,
                    since: now,
                    tried: now,
                });
                guard.wake();
            }
            _ => guard.reply(call, Err(Errno::NFILE)),
        }
    }

    /// How long until the next attempt is due.
    pub fn pause(&self) -> Option<Duration> {
        let due = |waiter: &Waiter| waiter.tried + waiter.interval();
        let due = self.0.lock().iter().map(due).min()?;
        Some(due.duration_since(Instant::now()).max(SHORTEST_PAUSE))
    }

    pub fn retry_due(&self, guard: &Guard) {
        let now = Instant::now();
        // Those that are nearly due go along, so that waiters come to share their wake-ups.
        self.retry(guard, |waiter| waiter.tried + waiter.interval() / 2 <= now);
    }

    pub fn retry_awaiting(&self, guard: &Guard, opened: End) {
        self.retry(guard, |waiter| waiter.wait.awaited == Some(opened));
    }

    /// Answers those of the chosen calls that can now finish.
    fn retry(&self, guard: &Guard, is_chosen: impl Fn(&Waiter) -> bool) {
        self.0.lock().retain_mut(|waiter| {
            if !is_chosen(waiter) {
                return true;
            }
            waiter.tried = Instant::now();
            // Opening a FIFO for a caller that has died would wake its peer for nothing.
            if !guard.listener.is_waiting(waiter.call.id) {
                return false;
            }
            match (waiter.wait.attempt)(guard) {
                Some(Ok(Reply::Later(next))) => waiter.wait = next,
                Some(outcome) => {
                    guard.reply(waiter.call, outcome);
                    return false;
                }
                None => {}
            }
            true
        });
    }

    /// Interrupts the calls whose thread has a signal to handle, as the kernel would have.
    pub fn interrupt(&self, guard: &Guard) {
        let mut waiters = self.0.lock();
        let processes: Vec<_> = waiters.iter().map(|waiter| waiter.process).collect();
        waiters.retain_mut(|waiter| {
            let Ok(status) = guard.proc.status(waiter.call.thread) else {
                return true;
            };
            let errno = if status.signals_for_thread != 0 {
                Errno::from_raw_os_error(RESTART)
            } else if status.signals_for_process == 0 {
                return true;
            } else if waiter.call.thread == waiter.process {
                // The kernel gives a process's signal to its first thread when it can.
                Errno::from_raw_os_error(RESTART)
            } else if processes
                .iter()
                .filter(|&&process| process == waiter.process)
                .count()
                == 1
                && is_stuck(guard, waiter, status.signals_for_process)
            {
                // RESTART would reach the program as it is, were this the wrong thread.
                Errno::INTR
            } else {
                return true;
            };
            guard.reply(waiter.call, Err(errno));
            false
        });
    }
}

/// Whether no other thread has taken `signals` after a moment, so that they wait for this one.
fn is_stuck(guard: &Guard, waiter: &Waiter, signals: u64) -> bool {
    std::thread::sleep(SHORTEST_PAUSE * 5);
    guard
        .proc
        .status(waiter.call.thread)
        .is_ok_and(|status| status.signals_for_process & signals != 0)
}
