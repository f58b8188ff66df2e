//! Starting the sandbox and seeing it to its end.
//!
//! The supervisor (this process) plans the run and forks the guard, which raises the walls and
//! forks the command. Read `run`, then `init` and `command`, for the order of the steps.

mod broker;
mod command;
mod host;
mod init;
mod job;
mod landlock;
mod leftovers;
mod management;
mod namespaces;
mod plan;
pub mod privileges;
mod protected;
mod remove;
mod scratch;
mod shared_space;
mod supervisor;
mod tree;

use std::ffi::OsString;
use std::sync::Arc;

use anyhow::Result;

pub use host::{Host, Landlock};
pub use namespaces::try_namespaces;
pub use shared_space::SharedSpace;

use crate::claude::Invocation;
use crate::environment::Environment;
pub use crate::guard::Namespaces;
use crate::journal::Journal;
use crate::policy::{self, Config, Reach};

/// The status when permbox itself refuses or fails.
pub const FAILED: u8 = 125;
/// Set to `1` for the command, so that a prompt or a script can tell where it runs.
pub const INSIDE: &str = "PERMBOX";

/// Runs `command` in the sandbox, and returns the status to exit with.
pub fn run(environment: &Environment, flags: Config, command: &[OsString]) -> Result<u8> {
    if Invocation::parse(command).is_some_and(|invocation| invocation.manages_installation()) {
        return management::run_outside(environment, flags, command);
    }
    launch(environment, flags, command, true)
}

/// The same sandbox as [`run`] gives, with nothing said and no refusal recorded.
pub fn rehearse(environment: &Environment, flags: Config, command: &[OsString]) -> Result<u8> {
    launch(environment, flags, command, false)
}

fn launch(
    environment: &Environment,
    flags: Config,
    command: &[OsString],
    recorded: bool,
) -> Result<u8> {
    // From here on no signal ends this process before it has cleaned up.
    let job = job::Job::begin()?;
    let mut scratch = scratch::Scratch::create(environment)?;
    let policy = Arc::new(policy::load(
        environment,
        flags.clone(),
        command,
        Some(scratch.run_dir()),
    )?);

    if policy.standing(&policy.workspace, true).reach == Reach::Write {
        privileges::require_writable_for_root(&policy.workspace)?;
    }
    let journal = recorded
        .then(|| {
            Journal::new(
                environment,
                policy.clone(),
                flags,
                command,
                scratch.run_dir(),
            )
        })
        .transpose()?
        .map(Arc::new);
    let mut plan = plan::Plan::new(
        environment,
        policy.clone(),
        Host::probe(),
        command,
        scratch.run_dir(),
        journal.as_deref(),
    )?;
    scratch.furnish(&plan)?;
    let mut broker = broker::Broker::new(environment, policy, journal.clone())?;
    broker.record_in(scratch.leftovers.clone());
    supervisor::supervise(&mut plan, job, broker, journal.as_deref(), scratch)
}
