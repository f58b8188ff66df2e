//! Starting the sandbox and seeing it to its end.
//!
//! The supervisor (this process) plans the run and forks the guard, which raises the walls and
//! forks the command. Read `run`, then `init` and `command`, for the order of the steps.

mod command;
mod init;
mod landlock;
mod management;
pub mod namespaces;
mod prepared;
pub mod privileges;
mod probe;
mod scratch;
mod start;
mod tree;

use std::ffi::OsString;
use std::sync::Arc;

use anyhow::Result;

use crate::base::environment::Environment;
use crate::claude::invocation::Invocation;
use crate::plan::host::Host;
use crate::policy::access::Reach;
use crate::state::config::Config;
use crate::supervisor::denials::DenialLog;
use crate::supervisor::{broker, job};
use crate::{plan, rules};

/// Runs `command` in the sandbox, and returns the status to exit with.
pub fn run(environment: &Environment, flags: Config, command: &[OsString]) -> Result<u8> {
    if Invocation::parse(command).is_some_and(|invocation| invocation.manages_installation()) {
        return management::run_outside(environment, flags, command);
    }
    launch(environment, flags, command, true)
}

/// The same sandbox as [`run`] gives, with nothing said and no refusal recorded.
pub fn run_unlogged(environment: &Environment, flags: Config, command: &[OsString]) -> Result<u8> {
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
    let policy = Arc::new(rules::load(
        environment,
        flags,
        command,
        Some(scratch.run_dir()),
    )?);

    if policy.access(&policy.workspace, true).reach == Reach::Write {
        privileges::require_writable_for_root(&policy.workspace)?;
    }
    let denial_log = recorded
        .then(|| DenialLog::new(environment, policy.clone(), scratch.run_dir()))
        .transpose()?
        .map(Arc::new);
    let mut plan = plan::Plan::new(
        environment,
        policy.clone(),
        Host::probe(),
        command,
        scratch.run_dir(),
        denial_log.as_deref().and_then(DenialLog::for_claude),
    )?;
    scratch.write_files(&plan)?;
    let mut broker = broker::Broker::new(environment, policy, denial_log.clone())?;
    broker.record_in(scratch.leftovers.clone());
    start::supervise(
        environment,
        &mut plan,
        job,
        broker,
        denial_log.as_deref(),
        scratch,
    )
}
