//! Keeps a thread that makes many file calls in a row, as tar, git and Python do, on one processor.
//!
//! When the kernel hands a caller a file, it wakes the caller on an idle processor. That costs more
//! than the call itself. A processor counts as idle if it runs only `SCHED_IDLE` threads, so such a
//! caller is served by one, the sprinter, while the workers rest.
//!
//! On a busy machine the sprinter would starve. There the caller stays put anyway, so no sprint
//! begins. In case the machine becomes busy, the sprinter does only brief work, and a thread of
//! ordinary priority, the coach, ends the sprint when the calls slow down.

mod streak;

use std::cell::Cell;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicI32, AtomicU32, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::thread::{CpuSet, Pid, gettid, sched_getaffinity, sched_getcpu, sched_setaffinity};

use self::streak::{Streak, is_brief};
use super::{Guard, Result, spawn};
use crate::sys::listener::Notification;
use crate::sys::scheduling;

/// A sprint ends after a lap with fewer calls than this.
const SLOWEST_PACE: u32 = 2;
const LAP: Duration = Duration::from_millis(8);
/// A sprint of fewer calls has cost more than it saved, and the next one must wait twice as long.
const WORTHWHILE: u32 = 32;
const LONGEST_BREAK: Duration = Duration::from_secs(2);
/// Then the caller must show again that there is an idle processor.
const MOST_LAPS: u32 = 25;
const NOBODY: i32 = 0;

thread_local! {
    static IS_SPRINTER: Cell<bool> = const { Cell::new(false) };
}

#[derive(Default)]
pub struct Sprint {
    /// The thread that the sprinter serves, or [`NOBODY`].
    caller: AtomicI32,
    served: AtomicU32,
    streak: Mutex<Streak>,
    started: Condvar,
    /// `None` where a sprint cannot work.
    coach: OnceLock<Option<Sender<Order>>>,
}

enum Order {
    Start(i32),
    /// Ends the sprint, then does what the sprinter must not.
    TakeOver(Box<dyn FnOnce(&Guard) + Send>),
}

impl Sprint {
    pub fn is_on(&self) -> bool {
        self.caller.load(Relaxed) != NOBODY
    }

    /// Starts a sprint if `call`, which a worker has just received, completes a streak.
    pub fn consider(&self, guard: &'static Guard, call: Notification) {
        // The kernel has woken the worker on the caller's processor.
        let is_due = (self.streak.try_lock())
            .is_some_and(|mut streak| streak.is_due(call, sched_getcpu(), Instant::now))
            || is_forced_by_tests();
        if is_due && let Some(coach) = self.coach.get_or_init(|| start_threads(guard).ok()) {
            let _ = coach.send(Order::Start(call.thread));
        }
    }

    /// Runs `work`, which may take long, on a thread that does not starve.
    pub fn at_full_priority<T: Send + 'static>(
        &self,
        guard: &Guard,
        work: impl FnOnce(&Guard) -> T + Send + 'static,
    ) -> Result<T> {
        if !IS_SPRINTER.get() {
            return Ok(work(guard));
        }
        let (sender, result) = channel();
        let work = move |guard: &Guard| drop(sender.send(work(guard)));
        if let Some(Some(coach)) = self.coach.get() {
            let _ = coach.send(Order::TakeOver(Box::new(work)));
        }
        result.recv().map_err(|_| Errno::PIPE)
    }

    fn serve(&self, caller: i32) {
        let _streak = self.streak.lock();
        self.caller.store(caller, Relaxed);
        self.started.notify_one();
    }
}

/// Tests keep every processor busy, and would never see a sprint. A release build has no such switch.
fn is_forced_by_tests() -> bool {
    cfg!(debug_assertions) && std::env::var_os("PERMBOX_TEST_SPRINT").is_some()
}

fn start_threads(guard: &'static Guard) -> Result<Sender<Order>> {
    let processors = sched_getaffinity(None)?;
    if processors.count() < 2 {
        return Err(Errno::NOTSUP);
    }
    let (report, readiness) = channel();
    spawn(move || {
        let joined = scheduling::become_idle();
        let _ = report.send(joined.map(|()| gettid()));
        joined.map_or(Ok(()), |()| sprint(guard))
    })?;
    let (coach, orders) = channel();
    spawn(move || {
        if let Ok(Ok(sprinter)) = readiness.recv() {
            coach_sprints(guard, &orders, sprinter, &processors);
        }
        Ok(())
    })?;
    Ok(coach)
}

fn coach_sprints(guard: &Guard, orders: &Receiver<Order>, sprinter: Pid, processors: &CpuSet) {
    let (sprint, mut pause) = (&guard.sprint, Duration::ZERO);
    for mut order in orders {
        if let Order::Start(caller) = order {
            let (served, interruption) = time_laps(guard, orders, sprinter, caller);
            sprint.caller.store(NOBODY, Relaxed);
            guard.workers.rouse();
            // It may be stuck behind its caller, with a lock or a file in its hands.
            let _ = move_away(sprinter, processors);
            pause = match served {
                WORTHWHILE.. => Duration::ZERO,
                _ => (pause * 2).clamp(LAP, LONGEST_BREAK),
            };
            sprint.streak.lock().not_before = Some(Instant::now() + pause);
            let Some(interruption) = interruption else {
                continue;
            };
            order = interruption;
        }
        if let Order::TakeOver(work) = order {
            work(guard);
        }
    }
}

/// Runs one sprint. Returns how many calls it had, and the order that ended it.
fn time_laps(
    guard: &Guard,
    orders: &Receiver<Order>,
    sprinter: Pid,
    caller: i32,
) -> (u32, Option<Order>) {
    let (sprint, mut served) = (&guard.sprint, 0_u32);
    for _ in 0..MOST_LAPS {
        if keep_beside(guard, sprinter, caller).is_err() {
            break;
        }
        sprint.serve(caller);
        let order = orders.recv_timeout(LAP).ok();
        let lap = sprint.served.swap(0, Relaxed);
        served = served.saturating_add(lap);
        match order {
            Some(Order::Start(_)) => {}
            None if lap >= SLOWEST_PACE => {}
            order => return (served, order),
        }
    }
    (served, None)
}

/// Ties the sprinter to the caller's processor. Otherwise the caller would wake it on an idle one.
fn keep_beside(guard: &Guard, sprinter: Pid, caller: i32) -> Result<()> {
    let processor = guard.proc.lineage(caller)?.processor;
    if processor >= CpuSet::MAX_CPU {
        return Err(Errno::RANGE);
    }
    let mut beside = CpuSet::new();
    beside.set(processor);
    sched_setaffinity(Some(sprinter), &beside)
}

/// Unties the sprinter. The kernel moves a thread at once only if it may not stay.
fn move_away(sprinter: Pid, processors: &CpuSet) -> Result<()> {
    let (tied, mut others) = (sched_getaffinity(Some(sprinter))?, *processors);
    (0..CpuSet::MAX_CPU)
        .filter(|&number| tied.is_set(number))
        .for_each(|number| others.unset(number));
    let _ = sched_setaffinity(Some(sprinter), &others);
    sched_setaffinity(Some(sprinter), processors)
}

fn sprint(guard: &Guard) -> Result<()> {
    IS_SPRINTER.set(true);
    let sprint = &guard.sprint;
    let lap = Timespec::try_from(LAP).map_err(|_| Errno::INVAL)?;
    loop {
        if !sprint.is_on() {
            (sprint.started).wait_while(&mut sprint.streak.lock(), |_| !sprint.is_on());
        }
        // Left waiting in `receive`, it would be woken for every call long after the sprint.
        let mut listener = [PollFd::new(&guard.listener, PollFlags::IN)];
        if poll(&mut listener, Some(&lap)).is_err() || listener[0].revents() != PollFlags::IN {
            continue;
        }
        match guard.listener.receive() {
            Ok(call) if call.thread == sprint.caller.load(Relaxed) && is_brief(call.number) => {
                guard.handle(call);
                sprint.served.fetch_add(1, Relaxed);
            }
            // It waits meanwhile. Otherwise it could take a lock that the coach needs, and then need the coach.
            Ok(call) => sprint.at_full_priority(guard, move |guard| guard.handle(call))?,
            // The caller was interrupted.
            Err(_) => {}
        }
    }
}
