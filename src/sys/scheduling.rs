//! A thread's scheduling policy; see sched(7). Threads that it starts later inherit it.

use std::time::Duration;

use rustix::io::Errno;

use super::checked;

/// The shortest turn on a processor that a thread can ask for.
const SHORTEST_SLICE: Duration = Duration::from_micros(100);

/// Keeps the calling thread's share of the processor, but has it interrupt no other when it wakes.
pub fn become_batch() -> Result<(), Errno> {
    change(libc::SCHED_BATCH, Duration::ZERO)
}

/// Has the calling thread run only when nothing else wants its processor. There is no way back.
///
/// Beside busy threads, such a thread waits some 340 of its own slices for each of them. So this
/// fails before Linux 6.12, where slices cannot be shortened.
pub fn become_idle() -> Result<(), Errno> {
    change(libc::SCHED_BATCH, SHORTEST_SLICE)?;
    if u128::from(current()?.sched_runtime) != SHORTEST_SLICE.as_nanos() {
        return Err(Errno::NOTSUP);
    }
    change(libc::SCHED_IDLE, SHORTEST_SLICE)
}

/// Fails if the user has chosen another policy, as with chrt(1).
fn change(policy: libc::c_int, slice: Duration) -> Result<(), Errno> {
    let mut settings = current()?;
    if ![libc::SCHED_OTHER, libc::SCHED_BATCH].contains(&settings.sched_policy.cast_signed()) {
        return Err(Errno::PERM);
    }
    settings.sched_policy = policy.cast_unsigned();
    settings.sched_runtime = slice.as_nanos() as u64;
    // SAFETY: the kernel reads `size` bytes, which it has itself set to no more than the struct's.
    checked(unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const settings, 0) }).map(drop)
}

fn current() -> Result<libc::sched_attr, Errno> {
    // SAFETY: the struct holds only integers.
    let mut settings: libc::sched_attr = unsafe { std::mem::zeroed() };
    let size = size_of_val(&settings);
    // SAFETY: the kernel writes at most `size` bytes.
    checked(unsafe { libc::syscall(libc::SYS_sched_getattr, 0, &raw mut settings, size, 0) })?;
    Ok(settings)
}
