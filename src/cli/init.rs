//! `permbox init`

use std::process::ExitCode;

use crate::base::environment::Environment;
use crate::tools::{Project, Report, init};

#[derive(clap::Args)]
pub struct Args {
    /// Instead, turn off bypass mode in your own ~/.claude/settings.json
    #[arg(long)]
    user: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, environment: &Environment) -> anyhow::Result<ExitCode> {
    let outcome = match args.user {
        true => init::user(environment)?,
        false => init::project(&Project::find(environment)?)?,
    };
    outcome.print(args.json)?;
    Ok(ExitCode::SUCCESS)
}
