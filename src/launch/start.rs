//! Starts the guard with the strongest walls that work, has it served, and cleans up.

use std::os::fd::OwnedFd;

use anyhow::{Context, Result, bail};
use nix::sys::prctl;
use nix::sys::wait::waitpid;
use rustix::fs::{self};
use rustix::io::Errno;

use super::init::Init;
use super::namespaces::{self, Outside};
use super::prepared::Prepared;
use super::scratch::Scratch;
use super::{privileges, tree};
use crate::base::environment::Environment;
use crate::plan::Plan;
use crate::plan::walls::Namespaces;
use crate::protocol::channel::Channel;
use crate::protocol::control::{Event, Failure, explain};
use crate::state::leftovers::Leftovers;
use crate::supervisor::broker::Broker;
use crate::supervisor::denials::DenialLog;
use crate::supervisor::job::Job;
use crate::supervisor::{Sandbox, is_readable, serve};
use crate::sys::process::{self, release_streams};

pub fn supervise(
    environment: &Environment,
    plan: &mut Plan,
    job: Job,
    mut broker: Broker,
    denial_log: Option<&DenialLog>,
    scratch: Scratch,
) -> Result<u8> {
    // Should the guard die, its orphans come here.
    prctl::set_child_subreaper(true).context("cannot become a subreaper")?;
    let mut stdout = denial_log.and_then(DenialLog::take_stdout);
    let sandbox = start(
        environment,
        plan,
        &job,
        &scratch.leftovers,
        &mut stdout,
        denial_log.is_some(),
    )
    .map_err(explain)?;
    let status = drop_privileges(denial_log, stdout)
        .map_err(explain)
        .and_then(|()| serve(&sandbox, &job, &mut broker, denial_log));
    if status.is_err() {
        tree::kill_all(tree::Reach::Search);
    }
    job.reclaim_terminal();
    // Refusals may still be queued behind the exit.
    while is_readable(&sandbox.requests) && broker.serve(&sandbox.requests).is_ok() {}
    let offers = broker.finish(plan.policy.run.quiet);
    let status =
        status.map(|status| denial_log.map_or(status, |denial_log| denial_log.finish(status)));
    drop((scratch, sandbox.control));
    // The guard has only the namespaces left to take down, which the kernel is slow about.
    if plan.walls.namespaces == Namespaces::None || !orphans_are_reaped() {
        let _ = waitpid(sandbox.guard, None);
    }
    let can_ask = job.is_in_foreground();
    drop(job);
    crate::supervisor::protected_files::offer_rules(&offers, can_ask);
    status
}

/// A machine's init reaps them. A container's first process may be `sleep`, which does not.
fn orphans_are_reaped() -> bool {
    const INITIAL_PID_NAMESPACE: u64 = 0xEFFF_FFFC;
    fs::stat(c"/proc/self/ns/pid").is_ok_and(|namespace| namespace.st_ino == INITIAL_PID_NAMESPACE)
}

/// Starts the guard with the strongest walls that work here.
fn start(
    environment: &Environment,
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
            prepared: &Prepared::new(plan, environment)?,
            job,
            outside: Outside::current(),
            announce,
            control: &their_control,
            leftovers,
        };
        let mut ours = Some((control, requests));
        let forked = process::fork(namespaces::clone_flags(plan.walls.namespaces), || {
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
            Failure::Namespaces(refusal) => {
                plan.walls.namespaces = match refusal.network_works {
                    true => Namespaces::Network,
                    false => Namespaces::None,
                }
            }
            Failure::Guard(reason) => plan.give_up_guard(&reason)?,
            Failure::Other(message) => bail!(message),
        }
    }
}

/// The supervisor acts for the sandbox now and then, so it keeps no more rights than that takes.
fn drop_privileges(denial_log: Option<&DenialLog>, stdout: Option<OwnedFd>) -> Result<()> {
    privileges::drop_capabilities()?;
    if let Some(denial_log) = denial_log {
        release_streams(stdout.is_none())?;
        drop(stdout);
        denial_log
            .start()
            .context("cannot pass on the command's output")?;
        // Later the command may have filled the process table.
        crate::base::relay::event_loop::start().context("cannot start the gate")?;
    }
    Ok(())
}
