//! The supervisor's loop: starts the guard, serves it, relays signals and stops, and cleans up.

use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use nix::sys::prctl;
use nix::sys::signal::Signal;
use nix::sys::wait::waitpid;
use nix::unistd::Pid;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{self, Mode, OFlags};
use rustix::io::Errno;
use rustix::stdio;

use super::broker::Broker;
use super::init::{Event, Failure, Init, Relay, explain};
use super::job::Job;
use super::leftovers::Leftovers;
use super::namespaces::{self, Outside};
use super::plan::Plan;
use super::scratch::Scratch;
use super::{privileges, tree};
use crate::guard::Namespaces;
use crate::guard::channel::Channel;
use crate::journal::Journal;
use crate::sys;

/// A run this short is spared the watching of its settings, which the kernel is slow to end.
const SHORT_RUN: Duration = Duration::from_millis(250);

struct Sandbox {
    guard: Pid,
    control: Channel,
    requests: Channel,
}

pub fn supervise(
    plan: &mut Plan,
    job: Job,
    mut broker: Broker,
    journal: Option<&Journal>,
    scratch: Scratch,
) -> Result<u8> {
    // Should the guard die, its orphans come here.
    prctl::set_child_subreaper(true).context("cannot become a subreaper")?;
    let mut stdout = journal.and_then(Journal::take_stdout);
    let sandbox = start(
        plan,
        &job,
        &scratch.leftovers,
        &mut stdout,
        journal.is_some(),
    )
    .map_err(explain)?;
    let status = settle_in(journal, stdout)
        .map_err(explain)
        .and_then(|()| serve(&sandbox, &job, &mut broker, journal));
    if status.is_err() {
        tree::kill_all(tree::Reach::Search);
    }
    job.reclaim_terminal();
    // Refusals may still be queued behind the exit.
    while is_readable(&sandbox.requests) && broker.serve(&sandbox.requests).is_ok() {}
    let offers = broker.finish(plan.policy.run.quiet);
    let status = status.map(|status| journal.map_or(status, |journal| journal.finish(status)));
    drop((scratch, sandbox.control));
    // The guard has only the namespaces left to take down, which the kernel is slow about.
    if plan.walls.namespaces == Namespaces::None || !orphans_are_reaped() {
        let _ = waitpid(sandbox.guard, None);
    }
    let can_ask = job.is_in_foreground();
    drop(job);
    super::protected::offer_rules(&offers, can_ask);
    status
}

/// A machine's init reaps them. A container's first process may be `sleep`, which does not.
fn orphans_are_reaped() -> bool {
    const INITIAL_PID_NAMESPACE: u64 = 0xEFFF_FFFC;
    fs::stat(c"/proc/self/ns/pid").is_ok_and(|namespace| namespace.st_ino == INITIAL_PID_NAMESPACE)
}

/// Starts the guard with the strongest walls that work here.
fn start(
    plan: &mut Plan,
    job: &Job,
    leftovers: &Leftovers,
    stdout: &mut Option<OwnedFd>,
    announce: bool,
) -> Result<Sandbox> {
    loop {
        let ((control, their_control), (requests, their_requests)) =
            (Channel::pair()?, Channel::pair()?);
        let init = Init {
            plan,
            prepared: &plan.prepare()?,
            job,
            outside: Outside::current(),
            announce,
            control: &their_control,
            leftovers,
        };
        let mut ours = Some((control, requests));
        let forked = sys::process::fork(namespaces::clone_flags(plan.walls.namespaces), || {
            // With these open, the guard would not notice the supervisor's death.
            ours = None;
            init.run(their_requests, stdout.take())
        });
        drop(their_control);
        let (control, requests) = ours.context("the channels are gone")?;
        let guard = match forked {
            // Neither says anything about namespaces, so neither is a reason to go without them.
            Err(error @ (Errno::DEADLK | Errno::AGAIN)) => {
                return Err(error).context("cannot fork the guard");
            }
            Err(_) if plan.walls.namespaces != Namespaces::None => {
                plan.walls.namespaces = Namespaces::None;
                continue;
            }
            Err(Errno::NOENT) => bail!("cannot fork the guard; is /proc mounted?"),
            forked => forked.context("cannot fork the guard")?,
        };
        let failure = match control.receive() {
            Ok((Event::Started, _)) => {
                return Ok(Sandbox {
                    guard,
                    control,
                    requests,
                });
            }
            Ok((Event::Failed(failure), _)) => failure,
            _ => Failure::Other("the guard died while starting".to_owned()),
        };
        waitpid(guard, None)?;
        match failure {
            Failure::Namespaces(refusal) => plan.walls.namespaces = refusal.fallback(),
            Failure::Guard(reason) => plan.give_up_guard(&reason)?,
            Failure::Other(message) => bail!(message),
        }
    }
}

/// The supervisor acts for the sandbox now and then, so it keeps no more rights than that takes.
fn settle_in(journal: Option<&Journal>, stdout: Option<OwnedFd>) -> Result<()> {
    privileges::drop_capabilities()?;
    if let Some(journal) = journal {
        release_streams(stdout.is_none())?;
        drop(stdout);
        journal
            .start()
            .context("cannot pass on the command's output")?;
        // Later the command may have filled the process table.
        crate::gate::start().context("cannot start the gate")?;
    }
    Ok(())
}

/// Lets go of stdin and stdout, so that a pipeline sees them close when the command closes them.
pub fn release_streams(also_stdout: bool) -> Result<(), Errno> {
    let nothing = fs::open(c"/dev/null", OFlags::RDWR | OFlags::CLOEXEC, Mode::empty())?;
    stdio::dup2_stdin(&nothing)?;
    if also_stdout {
        stdio::dup2_stdout(&nothing)
    } else {
        Ok(())
    }
}

fn serve(
    sandbox: &Sandbox,
    job: &Job,
    broker: &mut Broker,
    mut journal: Option<&Journal>,
) -> Result<u8> {
    let mut stops_seen = 0;
    let settled = Instant::now() + SHORT_RUN;
    let mut watched = vec![
        job.signals(),
        sandbox.control.as_fd(),
        sandbox.requests.as_fd(),
    ];
    loop {
        let mut files: Vec<_> = watched
            .iter()
            .map(|file| PollFd::new(file, PollFlags::IN))
            .collect();
        if let Some(journal) = journal.take_if(|_| Instant::now() >= settled) {
            journal.watch_rules();
        }
        let patience = journal.and_then(|_| {
            Timespec::try_from(settled.saturating_duration_since(Instant::now())).ok()
        });
        rustix::io::retry_on_intr(|| poll(&mut files, patience.as_ref()))?;
        let is_ready = |index: usize| {
            files
                .get(index)
                .is_some_and(|file| !file.revents().is_empty())
        };
        let [signalled, has_event, has_request] = [0, 1, 2].map(is_ready);
        if has_request && broker.serve(&sandbox.requests) == Err(Errno::PIPE) {
            watched.pop();
        }
        if signalled {
            // If the guard is gone, the next event says so.
            for signal in job.signals_to_forward() {
                let _ = sandbox.control.send(&Relay { signal, stops_seen }, None);
            }
            reap_strays(sandbox.guard);
        }
        if has_event {
            match sandbox
                .control
                .receive()
                .map_err(|_| anyhow!("the guard was killed, so the sandbox was too"))?
                .0
            {
                Event::Exited(status) => return Ok(status),
                Event::Stopped(signal) => {
                    stops_seen += 1;
                    job.stop_with_command(Signal::try_from(signal)?, sandbox.control.as_fd())?
                }
                Event::Failed(Failure::Other(message)) => bail!(message),
                _ => {}
            }
        }
    }
}

/// As a container's first process, the supervisor inherits everyone's orphans.
fn reap_strays(guard: Pid) {
    use nix::sys::wait::{Id, WaitPidFlag, waitid};
    let peek = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
    while let Some(stray) = waitid(Id::All, peek)
        .ok()
        .and_then(|status| status.pid())
        .filter(|&pid| pid != guard)
    {
        let _ = waitpid(stray, None);
    }
}

fn is_readable(channel: &Channel) -> bool {
    poll(
        &mut [PollFd::new(channel, PollFlags::IN)],
        Some(&Timespec::default()),
    )
    .is_ok_and(|ready| ready > 0)
}
