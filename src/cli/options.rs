//! The options that `explain` and `check` share.

use std::ffi::OsString;

use anyhow::Result;

use crate::base::environment::Environment;
use crate::rules;
use crate::rules::loaded::LoadedPolicy;
use crate::state::config::Config;

// Not a doc comment, which clap would print as the help of each subcommand.
// A run that is asked about rather than started.
#[derive(clap::Args)]
pub struct Preview {
    /// The command that would be run, whose flags may add rules
    #[arg(last = true, value_name = "COMMAND", default_value = "claude")]
    command: Vec<OsString>,

    #[command(flatten)]
    flags: Config,
}

impl Preview {
    pub fn load(self, environment: &Environment) -> Result<LoadedPolicy> {
        rules::load(environment, self.flags, &self.command, None)
    }
}
