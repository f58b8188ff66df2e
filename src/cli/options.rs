//! The options that `run`, `explain`, `check` and `verify` share.

use std::ffi::OsString;

use anyhow::Result;

use crate::base::environment::Environment;
use crate::rules;
use crate::rules::loaded::LoadedPolicy;
use crate::state::config::Config;

// Not a doc comment, which clap would print as the help of each subcommand.
// Each flag is a key of [`Config`], so flags and config files cannot drift apart.
#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    config: Config,
}

impl Options {
    pub fn into_config(self) -> Config {
        self.config
    }
}

// A run that is asked about rather than started.
#[derive(clap::Args)]
pub struct Preview {
    /// The command that would be run, whose flags may add rules
    #[arg(last = true, value_name = "COMMAND", default_value = "claude")]
    command: Vec<OsString>,

    #[command(flatten)]
    options: Options,
}

impl Preview {
    pub fn load(self, environment: &Environment) -> Result<LoadedPolicy> {
        rules::load(environment, self.options.into_config(), &self.command, None)
    }
}
