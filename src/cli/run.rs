//! `permbox run`.

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Result;

use super::options::Options;
use crate::base::environment::Environment;
use crate::launch;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    options: Options,

    /// The command to run, and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

pub fn run(args: Args, environment: &Environment) -> Result<ExitCode> {
    let status = launch::run(environment, args.options.into_config(), &args.command)?;
    // Nothing is left to do but free memory, and the user is waiting.
    std::process::exit(status.into())
}
