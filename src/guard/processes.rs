//! Calls aimed at another process, where Landlock does not keep them inside.

use rustix::io::Errno;

use super::caller::{Caller, DONE, Outcome, Reply};
use crate::sys::process;

/// Lets the call run if `pid`, which is in a register, names a thread of the sandbox.
pub fn only_inside(caller: &Caller, pid: i32) -> Outcome {
    let inside =
        pid == 0 || pid == caller.thread() || (pid > 0 && caller.guard.proc.is_inside(pid)?);
    inside.then_some(Reply::Resume).ok_or(Errno::PERM)
}

/// setpgid(2). A terminal stops a whole group when one member reads it from the background.
pub fn join_group(caller: &Caller) -> Outcome {
    let (proc, group) = (&caller.guard.proc, caller.int(1));
    let is_member = |pid| {
        proc.lineage(pid)
            .is_ok_and(|lineage| lineage.group == group)
    };
    let is_ours = group < 0
        || proc.is_inside(group) == Ok(true)
        || proc.sandboxed_processes()?.any(is_member);
    is_ours.then_some(Reply::Resume).ok_or(Errno::PERM)
}

/// kill(2). A signal for a group, or for everyone, reaches only the members that are inside.
pub fn kill(caller: &Caller) -> Outcome {
    let (proc, signal) = (&caller.guard.proc, caller.int(1));
    let own = caller.process()?;
    let group = match caller.int(0) {
        pid @ 1.. => return only_inside(caller, pid),
        0 => Some(proc.lineage(own)?.group),
        -1 => None,
        group => Some(group.wrapping_neg()),
    };
    let is_member = |&pid: &i32| match group {
        Some(group) => proc
            .lineage(pid)
            .is_ok_and(|lineage| lineage.group == group),
        None => pid != own,
    };
    let members: Vec<_> = proc.sandboxed_processes()?.filter(is_member).collect();
    caller.still_waiting()?;
    let results = members.into_iter().map(|pid| process::kill(pid, signal));
    results
        .reduce(Result::or)
        .unwrap_or(Err(Errno::SRCH))
        .and(DONE)
}
