//! The guard's process: raises the walls, forks the command, and is init to all that it starts.

use std::io::IoSliceMut;
use std::os::fd::{AsFd, OwnedFd};

use anyhow::{Context, Result};
use nix::sched::CloneFlags;
use nix::sys::prctl;
use nix::sys::signal::{Signal, kill};
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::{Pid, getppid};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{WaitOptions, wait};
use rustix::stdio;

use super::namespaces::{self, Outside};
use super::prepared::Prepared;
use super::{command, landlock, privileges, tree};
use crate::base::procfs::Proc;
use crate::base::text::say;
use crate::guard::files::held::Streams;
use crate::guard::{Guard, GuardConfig};
use crate::plan::Plan;
use crate::protocol::channel::Channel;
use crate::protocol::control::{Event, FAILED, Failure, Relay};
use crate::state::leftovers::{Kind, Leftovers};
use crate::supervisor::job::Job;
use crate::sys::process;

/// The guard rarely has more than this many open.
const USUAL_DESCRIPTORS: i32 = 256;

pub struct Init<'a> {
    pub plan: &'a Plan,
    pub prepared: &'a Prepared,
    pub job: &'a Job,
    pub outside: Outside,
    pub announce: bool,
    pub control: &'a Channel,
    pub leftovers: &'a Leftovers,
}

struct Running {
    command: Pid,
    guard: Option<&'static Guard>,
}

impl Init<'_> {
    /// `stdout` is to be the command's, in place of the inherited one.
    pub fn run(&self, requests: Channel, stdout: Option<OwnedFd>) -> u8 {
        self.leftovers.close_for_writing();
        let mut reach = tree::Reach::Search;
        let ending = self
            .confine_guard(stdout, &mut reach)
            .and_then(|()| self.start_command(requests));
        let ending = ending
            .and_then(|running| Ok((self.watch(&running).context("the guard failed")?, running)));
        tree::kill_all(reach);
        let event = match ending {
            Ok((status, running)) => {
                running.guard.map(Guard::finish);
                Event::Exited(status)
            }
            Err(failure) => Event::Failed(failure),
        };
        // The supervisor could be killed after the guard has gone. It still needs the temp folder.
        (self.leftovers).remove_quietly(|kind| matches!(kind, Kind::Reserved | Kind::Entry(_)));
        crate::base::relay::delivery::drain();
        let _ = self.control.send(&event, None);
        if matches!(event, Event::Exited(_)) {
            // A pipeline must not wait for the guard. Since the command started, stdin is /dev/null.
            let _ = stdio::dup2_stderr(stdio::stdin());
            // The supervisor can be killed at any moment before it has cleaned up.
            while self.control.receive::<Relay>().is_ok() {}
            self.leftovers.remove_quietly(|_| true);
        }
        0
    }

    fn confine_guard(
        &self,
        stdout: Option<OwnedFd>,
        reach: &mut tree::Reach,
    ) -> Result<(), Failure> {
        let (policy, walls) = (&self.plan.policy, self.plan.walls);
        namespaces::set_up(walls.namespaces, self.outside).map_err(Failure::Namespaces)?;
        // Yama lets the guard read only its descendants, so daemons must stay among them.
        prctl::set_child_subreaper(true).context("cannot become a subreaper")?;
        privileges::drop_capabilities()?;
        if let Some(stdout) = stdout {
            stdio::dup2_stdout(stdout).context("cannot redirect stdout")?;
        }
        if let Some(features) = self.plan.landlock {
            landlock::apply_floor(features, &policy.floor)
                .context("cannot lay the Landlock floor")?;
        }
        // A signal to everyone is too dangerous to send on trust.
        let is_scoped = walls.scoped_signals && kill(getppid(), None) == Err(nix::Error::EPERM);
        if Pid::this().as_raw() == 1 || is_scoped {
            *reach = tree::Reach::Scoped;
        }
        Ok(())
    }

    fn start_command(&self, requests: Channel) -> Result<Running, Failure> {
        let plan = self.plan;
        let layer = plan
            .landlock
            .filter(|_| plan.walls.guard)
            .map(|features| landlock::command_layer(features, plan.policy.listable_folder()));
        let layer = layer
            .transpose()
            .context("cannot prepare the command's Landlock layer")?;
        let (ours, theirs) = Channel::pair().context("cannot make a socket pair")?;
        let mut listener = ours
            .as_fd()
            .try_clone_to_owned()
            .context("out of descriptors")?;
        // Once it is shared, each doubling of the descriptor table takes the kernel some 10 ms.
        let _ = rustix::io::fcntl_dupfd_cloexec(&ours, USUAL_DESCRIPTORS - 1);
        let start = command::Start {
            plan,
            prepared: self.prepared,
            layer: layer.as_ref(),
            mask: self.job.inherited_mask,
            guard: Pid::this(),
            channel: &theirs,
        };
        let command = process::fork(CloneFlags::CLONE_FILES, || start.run(&mut listener))
            .context("cannot fork the command")?;
        // Where /proc is another PID namespace's, no search would find it.
        let guard = self
            .release(command, listener, &ours, requests)
            .inspect_err(|_| _ = kill(command, Signal::SIGKILL))?;
        Ok(Running { command, guard })
    }

    /// Prepares the guard while the command confines itself, and then lets the command go on.
    fn release(
        &self,
        command: Pid,
        listener: OwnedFd,
        ours: &Channel,
        requests: Channel,
    ) -> Result<Option<&'static Guard>, Failure> {
        let plan = self.plan;
        let config = self
            .config()
            .context("cannot read /proc; it must be mounted")?;
        let guard = plan
            .walls
            .guard
            .then(|| Guard::new(config, &self.prepared.rows, listener, requests));
        let guard = guard.transpose().context("cannot prepare the guard")?;
        // Later the command may have filled the process table.
        if let Some(guard) = guard {
            guard
                .start_housekeeping()
                .context("cannot start the guard's threads")?;
            crate::base::relay::event_loop::start().context("cannot start the guard's threads")?;
        }
        detach().context("cannot detach the guard")?;
        self.await_confinement(command, ours)?;

        if plan.walls.guard {
            check_memory_access(command)?;
        }
        crate::sys::process::release_streams(true).context("cannot detach the guard")?;

        // Only now is it certain which walls there are, and the command does not have the terminal yet.
        self.announce();
        guard.inspect(|guard| guard.start());
        ours.send(&(), None)
            .and_then(|()| self.control.send(&Event::Started, None))
            .context("cannot start the command")?;
        Ok(guard)
    }

    fn config(&self) -> Result<GuardConfig> {
        Ok(GuardConfig {
            policy: self.plan.policy.shared.clone(),
            walls: self.plan.walls,
            listable: self
                .plan
                .landlock
                .and(self.plan.policy.listable_folder())
                .map(Into::into),
            run_dir: self.plan.run_dir.clone(),
            search_path: self.plan.search_path.clone(),
            launch_terminal: match self.job.has_terminal() {
                true => Proc::open()?.lineage(Pid::this().as_raw())?.terminal,
                false => 0,
            },
            streams: Streams::of([stdio::stdin(), stdio::stdout(), stdio::stderr()]),
        })
    }

    /// The two share their descriptors for now, so the child's death would not close its channel.
    fn await_confinement(&self, command: Pid, channel: &Channel) -> Result<(), Failure> {
        let pid = rustix::process::Pid::from_raw(command.as_raw()).context("no process")?;
        let exit = rustix::process::pidfd_open(pid, rustix::process::PidfdFlags::empty())
            .context("cannot watch the command")?;
        let mut watched = [
            PollFd::new(channel, PollFlags::IN),
            PollFd::new(&exit, PollFlags::IN),
        ];
        poll(&mut watched, None).context("cannot watch the command")?;
        if watched[0].revents().is_empty() {
            return Err(Failure::Other(
                "the command was killed before it started".to_owned(),
            ));
        }
        channel.receive().context("cannot hear from the command")?.0
    }

    fn announce(&self) {
        let plan = self.plan;
        if self.announce {
            plan.warnings.iter().for_each(|warning| say(warning));
        }
        if self.announce && !plan.policy.run.quiet {
            plan.notes.iter().for_each(|note| say(note));
            say(&plan.launch_line());
        }
    }

    /// Reaps, forwards signals and reports stops, until the command or the supervisor ends.
    fn watch(&self, running: &Running) -> Result<u8> {
        let (mut stops, mut is_stopped) = (0, false);
        loop {
            let mut watched = [self.control.as_fd(), self.job.signals()]
                .map(|file| PollFd::from_borrowed_fd(file, PollFlags::IN));
            rustix::io::retry_on_intr(|| poll(&mut watched, None))?;
            let is_asked = !watched[0].revents().is_empty();
            // Whatever the guard itself was sent is dropped.
            self.job.signals_to_forward();
            while let Some((pid, status)) =
                wait(WaitOptions::NOHANG | WaitOptions::UNTRACED | WaitOptions::CONTINUED)?
            {
                if pid.as_raw_pid() != running.command.as_raw() {
                    continue;
                }
                if let Some(code) = status
                    .exit_status()
                    .or(status.terminating_signal().map(|signal| 128 + signal))
                {
                    return Ok(code as u8);
                }
                is_stopped = status.stopped();
                stops += u64::from(is_stopped);
                // The supervisor's death is noticed on the next turn.
                let _ = self.control.send(
                    &status
                        .stopping_signal()
                        .map_or(Event::Continued, Event::Stopped),
                    None,
                );
            }
            if !is_asked {
                continue;
            }
            let Ok((Relay { signal, stops_seen }, _)) = self.control.receive() else {
                return Ok(FAILED);
            };
            // `fg` continues the command itself, and a late copy of that must not undo its next stop.
            let is_stale =
                signal == libc::SIGCONT && stops > 0 && !(is_stopped && stops_seen == stops);
            if !is_stale {
                // The command has not been reaped, so its PID is still its own.
                let _ = process::kill(running.command.as_raw(), signal);
            }
        }
    }
}

/// Sheds what the command had to inherit, and the guard must not keep.
fn detach() -> Result<()> {
    // In a session of its own it outlives a SIGKILL to the job, and can kill what is left.
    nix::unistd::setsid()?;
    prctl::set_dumpable(false)?;
    std::env::set_current_dir("/")?;
    Ok(process::raise_descriptor_limit()?)
}

/// The guard reads each path out of its caller's memory.
fn check_memory_access(command: Pid) -> Result<(), Failure> {
    static KNOWN: u8 = 1;
    let remote = RemoteIoVec {
        base: std::ptr::from_ref(&KNOWN).addr(),
        len: 1,
    };
    process_vm_readv(command, &mut [IoSliceMut::new(&mut [0])], &[remote]).map(drop).map_err(|error| {
        Failure::Guard(format!("it may not read its own child's memory ({error}); if kernel.yama.ptrace_scope is 2 or more, set it to 1"))
    })
}
