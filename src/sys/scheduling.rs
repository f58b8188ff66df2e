//! A thread's scheduling policy; see sched(7).

use rustix::io::Errno;

use super::checked;

/// Keeps the calling thread's share of the processor, but has it interrupt no other when it wakes.
/// Leaves alone a policy that the user has chosen, as with chrt(1).
pub fn become_batch() -> Result<(), Errno> {
    // SAFETY: it takes only an integer.
    if checked(unsafe { libc::sched_getscheduler(0) })? != i64::from(libc::SCHED_OTHER) {
        return Ok(());
    }
    let priority: libc::c_int = 0;
    // SAFETY: the kernel's `sched_param` is one int, which it only reads.
    checked(unsafe {
        libc::syscall(
            libc::SYS_sched_setscheduler,
            0,
            libc::SCHED_BATCH,
            &raw const priority,
        )
    })
    .map(drop)
}
