//! `permbox hook`: what Claude Code runs, inside the sandbox, after a batch of tool calls.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};

use crate::base::environment::Environment;
use crate::claude::hook;

#[derive(clap::Args)]
pub struct Args {
    /// The run's private folder
    run_dir: PathBuf,
}

pub fn run(args: Args, _environment: &Environment) -> Result<ExitCode> {
    let answer = hook::answer(&args.run_dir)
        .with_context(|| format!("cannot read the refusals in {}", args.run_dir.display()))?;
    if let Some(answer) = answer {
        writeln!(io::stdout(), "{answer}")?;
    }
    Ok(ExitCode::SUCCESS)
}
