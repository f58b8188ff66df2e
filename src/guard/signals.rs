//! Keeps the end of a background job from interrupting a shell's trapped call.
//!
//! Until the guard has received a call, a signal interrupts it. Most such calls never fail with
//! `EINTR` on a bare kernel, so programs do not retry: dash would take a folder for empty. With
//! `SA_RESTART` the kernel repeats the call instead.
//!
//! Other programs keep their own flags: Python and Perl run a handler only once a blocking call has
//! failed with `EINTR`, and would hang.

use super::caller::{Caller, Outcome, Reply};
use crate::base::path::base_name;
use crate::base::text::listed;

/// The shells that handle SIGCHLD without `SA_RESTART`, by the name of their file.
const SHELLS: &str = "sh dash ash busybox ksh ksh93 mksh yash posh";

fn is_shell(caller: &Caller) -> bool {
    let program = caller
        .guard
        .proc
        .link(caller.thread(), "exe")
        .unwrap_or_default();
    listed(SHELLS, base_name(&String::from_utf8_lossy(&program)))
}

/// rt_sigaction(2) for SIGCHLD. Adds `SA_RESTART` to a handler's flags, which follow its address.
pub fn restart_after_child(caller: &Caller) -> Outcome {
    let action = caller.argument(1);
    let restart = i64::from(libc::SA_RESTART);
    // No rule rests on this, so on any failure the kernel takes the action as it is.
    if let Ok([handler, flags]) = caller.words(action)
        && ![libc::SIG_DFL, libc::SIG_IGN].contains(&(handler as usize))
        && flags & restart == 0
        && is_shell(caller)
    {
        let _ = caller.write(action.wrapping_add(8), &(flags | restart).to_ne_bytes());
    }
    Ok(Reply::Resume)
}
