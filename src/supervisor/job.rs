//! Keeps the supervisor out of the way of signals and job control.
//!
//! The command stays in the supervisor's process group, so the terminal signals it directly, and
//! a pipeline or a calling script behaves as it would without permbox.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use anyhow::{Context, Result};
use nix::sys::signal::{SigSet, SigmaskHow, Signal, killpg, raise};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{Pid, getpgrp, getsid, tcgetpgrp, tcsetpgrp};
use rustix::fs::{self, Mode, OFlags};

use crate::sys::process;

pub struct Job {
    /// The mask that the command must start with.
    pub inherited_mask: SigSet,
    signals: SignalFd,
    terminal: Option<OwnedFd>,
    started_in_foreground: bool,
}

impl Job {
    /// Blocks every signal. The guard inherits that, and so does each thread.
    pub fn begin() -> Result<Self> {
        let inherited_mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        // Were it ignored, children would vanish with their status.
        process::restore_default(Signal::SIGCHLD)?;
        let signals = SignalFd::with_flags(
            &SigSet::all(),
            SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK,
        )
        .context("cannot watch signals")?;
        let terminal = fs::open(
            c"/dev/tty",
            OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC,
            Mode::empty(),
        )
        .ok();
        let mut job = Self {
            inherited_mask,
            signals,
            terminal,
            started_in_foreground: false,
        };
        job.started_in_foreground = job.foreground() == Some(getpgrp());
        Ok(job)
    }

    /// Becomes readable when a signal is pending for the process that polls it.
    pub fn signals(&self) -> BorrowedFd<'_> {
        self.signals.as_fd()
    }

    /// Takes the pending signals, and returns those that the command has not received too.
    pub fn signals_to_forward(&self) -> Vec<i32> {
        let pending = std::iter::from_fn(|| self.signals.read_signal().ok().flatten());
        let forwarded = pending.filter(|info| match info.ssi_signo.cast_signed() {
            libc::SIGCHLD => false,
            // A hang-up goes to the session's leader alone. The kernel's other signals go to the group.
            libc::SIGHUP | libc::SIGCONT if info.ssi_code == libc::SI_KERNEL => {
                getsid(None) == Ok(Pid::this())
            }
            // The supervisor's own failed writes raise these.
            libc::SIGPIPE | libc::SIGXFSZ => info.ssi_pid != std::process::id(),
            _ => info.ssi_code <= libc::SI_USER,
        });
        forwarded.map(|info| info.ssi_signo.cast_signed()).collect()
    }

    /// Stops as the command has, so that the shell sees it, until continued or until there is
    /// news on `guard`: someone may continue the command alone.
    pub fn stop_with_command(&self, signal: Signal, guard: BorrowedFd) -> Result<()> {
        let holder = self.foreground();
        // Unlike SIGSTOP these can be held pending, and a SIGCONT that comes first cancels them.
        let signal = if signal == Signal::SIGSTOP {
            Signal::SIGTSTP
        } else {
            signal
        };
        raise(signal)?;
        process::continue_on_input(guard)?;
        fs::fcntl_setfl(guard, OFlags::ASYNC)?;
        if super::is_readable(guard) {
            raise(Signal::SIGCONT)?;
        }
        SigSet::from(signal).thread_unblock()?;
        SigSet::from(signal).thread_block()?;
        fs::fcntl_setfl(guard, OFlags::empty())?;
        // A shell inside runs in a group of its own, which the shell outside knows nothing of.
        if let Some(holder) =
            holder.filter(|_| self.started_in_foreground && self.foreground() == Some(getpgrp()))
        {
            self.give_terminal(holder);
        }
        Ok(())
    }

    /// Takes the terminal back from a process group that died with the sandbox.
    pub fn reclaim_terminal(&self) {
        let is_gone = |group| group != getpgrp() && killpg(group, None) == Err(nix::Error::ESRCH);
        if self.started_in_foreground && self.foreground().is_some_and(is_gone) {
            self.give_terminal(getpgrp());
        }
    }

    pub fn has_terminal(&self) -> bool {
        self.terminal.is_some()
    }

    pub fn is_in_foreground(&self) -> bool {
        self.foreground() == Some(getpgrp())
    }

    fn foreground(&self) -> Option<Pid> {
        tcgetpgrp(self.terminal.as_ref()?).ok()
    }

    fn give_terminal(&self, group: Pid) {
        if let Some(terminal) = &self.terminal {
            // After a hang-up there is no terminal to give.
            let _ = tcsetpgrp(terminal, group);
        }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        // What is still pending was meant for the command.
        self.signals_to_forward();
        let _ = self.inherited_mask.thread_set_mask();
    }
}
