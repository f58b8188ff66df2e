//! Interrupts a call that was not meant to block.

use std::cell::RefCell;
use std::time::Duration;

use nix::sys::signal::{
    SaFlags, SigAction, SigEvent, SigHandler, SigSet, SigevNotify, Signal, sigaction,
};
use nix::sys::timer::{Expiration, Timer, TimerSetTimeFlags};
use nix::time::ClockId;
use rustix::io::Errno;

use super::from_nix;

const SIGNAL: Signal = Signal::SIGVTALRM;
const TIMEOUT: Duration = Duration::from_millis(20);

thread_local! {
    static TIMER: RefCell<Option<Timer>> = const { RefCell::new(None) };
}

/// Runs `call`, in which a system call that sleeps for more than a moment fails with `EINTR`.
pub fn interrupting<T>(call: impl FnOnce() -> Result<T, Errno>) -> Result<T, Errno> {
    ring_every(TIMEOUT).map_err(from_nix)?;
    let result = call();
    ring_every(Duration::ZERO).map_err(from_nix)?;
    result
}

/// Zero stops it. It repeats, because the first signal may come before the call.
fn ring_every(period: Duration) -> nix::Result<()> {
    TIMER.with_borrow_mut(|timer| {
        let timer = match timer {
            Some(timer) => timer,
            None => timer.insert(timer_for_this_thread()?),
        };
        timer.set(
            Expiration::Interval(period.into()),
            TimerSetTimeFlags::empty(),
        )
    })
}

fn timer_for_this_thread() -> nix::Result<Timer> {
    extern "C" fn ignore(_: libc::c_int) {}
    let action = SigAction::new(
        SigHandler::Handler(ignore),
        SaFlags::empty(),
        SigSet::empty(),
    );
    // SAFETY: the handler does nothing, and the one that it replaces is never called from here.
    unsafe { sigaction(SIGNAL, &action) }?;
    SigSet::from(SIGNAL).thread_unblock()?;
    let event = SigEvent::new(SigevNotify::SigevThreadId {
        signal: SIGNAL,
        thread_id: nix::unistd::gettid().as_raw(),
        si_value: Default::default(),
    });
    Timer::new(ClockId::CLOCK_MONOTONIC, event)
}
