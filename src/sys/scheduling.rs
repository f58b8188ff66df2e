//! A thread's scheduling policy; see sched(7). Threads that it starts later inherit it.

use rustix::io::Errno;

use super::checked;

#[derive(Clone, Copy)]
#[repr(i32)]
pub enum Class {
    /// Gets its usual share of the processor, but does not interrupt another thread when it wakes.
    Batch = libc::SCHED_BATCH,
    /// Runs when nothing else wants the processor. There is no way back without privileges.
    Idle = libc::SCHED_IDLE,
}

/// Moves the calling thread to `class`. Fails if the user has chosen a policy, as with chrt(1).
pub fn join(class: Class) -> Result<(), Errno> {
    // SAFETY: it takes only an integer.
    let current = checked(unsafe { libc::syscall(libc::SYS_sched_getscheduler, 0) })?;
    if ![libc::SCHED_OTHER, libc::SCHED_BATCH].contains(&(current as i32)) {
        return Err(Errno::PERM);
    }
    let priority: libc::c_int = 0;
    // SAFETY: the kernel's `sched_param` is this one integer, which it only reads.
    checked(unsafe {
        libc::syscall(
            libc::SYS_sched_setscheduler,
            0,
            class as i32,
            &raw const priority,
        )
    })
    .map(drop)
}
