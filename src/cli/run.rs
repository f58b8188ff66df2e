//! `permbox run`.

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Result;

use crate::base::environment::Environment;
use crate::launch;
use crate::state::config::Config;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    flags: Config,

    /// The command to run, and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

pub fn run(args: Args, environment: &Environment) -> Result<ExitCode> {
    let status = launch::run(environment, args.flags, &args.command)?;
    // Nothing is left to do but free memory, and the user is waiting.
    std::process::exit(status.into())
}
