//! The last steps, in the process that becomes the command.

use std::ffi::OsStr;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, Result};
use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::{Pid, execvpe, getppid};
use rustix::io::{Errno, FdFlags, fcntl_setfd};

use super::landlock::CommandLayer;
use super::prepared::Prepared;
use crate::base::text::say;
use crate::plan::Plan;
use crate::protocol::channel::Channel;
use crate::protocol::control::{FAILED, Failure};
use crate::sys::{listener, process};

pub struct Start<'a> {
    pub plan: &'a Plan,
    pub prepared: &'a Prepared,
    pub layer: Option<&'a CommandLayer>,
    /// The signal mask that the command must start with.
    pub mask: SigSet,
    pub guard: Pid,
    pub channel: &'a Channel,
}

impl Start<'_> {
    /// Confines this process, reports to the guard, waits for its word, and becomes the command.
    /// The seccomp listener takes the place of `listener_slot`, in a table shared with the guard.
    pub fn run(&self, listener_slot: &mut OwnedFd) -> u8 {
        let channel = self.channel;
        let confined = self.confine(listener_slot);
        if channel.send(&confined, None).is_err()
            || confined.is_err()
            || channel.receive::<()>().is_err()
        {
            return FAILED;
        }
        // Rust's runtime ignores SIGPIPE, and that would be inherited.
        let Err(error) = process::restore_default(Signal::SIGPIPE)
            .and_then(|()| self.mask.thread_set_mask())
            .and_then(|()| {
                execvpe(
                    &self.prepared.program,
                    &self.prepared.arguments,
                    &self.prepared.environment,
                )
            });
        report_exec_failure(
            OsStr::from_bytes(self.prepared.arguments[0].as_bytes()),
            &error.into(),
        )
    }

    fn confine(&self, listener_slot: &mut OwnedFd) -> Result<(), Failure> {
        prctl::set_pdeathsig(Signal::SIGKILL).context("cannot tie the command to the guard")?;
        // This process holds both ends of the channel, so it would wait for a dead guard for ever.
        if getppid() != self.guard {
            return Err(Failure::Other("the guard died while starting".to_owned()));
        }
        let filter = &self.prepared.filter;
        listener::install_filter(&self.prepared.denials)
            .context("cannot install the seccomp filter")?;
        if self.plan.walls.guard {
            self.layer
                .map(CommandLayer::enter)
                .transpose()
                .context("cannot confine the command with Landlock")?;
            listener::install_trapping_filter(filter, listener_slot)
                .map_err(|error| Failure::Guard(explain_listener(error)))?;
        } else {
            listener::install_filter(filter).context("cannot install the seccomp filter")?;
        }
        process::close_others_on_exec().context("cannot close inherited descriptors")?;
        if let Some(pipe) = &self.prepared.key_pipe {
            fcntl_setfd(pipe, FdFlags::empty()).context("cannot pass on the API key")?;
        }
        Ok(())
    }
}

fn explain_listener(error: Errno) -> String {
    match error {
        Errno::BUSY => "another program already traps this process's system calls (WSL2 does with networkingMode=mirrored: use NAT; so do Sysbox, LXD and permbox itself)".to_owned(),
        Errno::INVAL => "this kernel's seccomp has no usable listener; use Linux 5.19 or later, and not gVisor".to_owned(),
        error => format!("seccomp refused the filter ({error}); allow seccomp(2) in the container's profile"),
    }
}

/// Says why `program` did not start, and returns the status that a shell would.
pub fn report_exec_failure(program: &OsStr, error: &io::Error) -> u8 {
    let is_missing = error.kind() == io::ErrorKind::NotFound;
    say(&format!("cannot run {}: {error}", program.display()));
    if is_missing { 127 } else { 126 }
}
