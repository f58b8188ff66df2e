//! `permbox suggest`

use std::process::ExitCode;

use crate::base::environment::Environment;
use crate::claude::settings::{LOCAL_FILE, PROJECT_FILE};
use crate::tools::{Project, Report, suggest};

#[derive(clap::Args)]
pub struct Args {
    /// Add the allow rules to the project's .claude/settings.json, and show the diff
    #[arg(long)]
    write: bool,
    /// Write to your personal .claude/settings.local.json instead
    #[arg(long, requires = "write")]
    local: bool,
    /// Print the suggestions as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, environment: &Environment) -> anyhow::Result<ExitCode> {
    let project = Project::find(environment)?;
    let mut suggestions = suggest::suggest(&project)?;
    if args.write {
        suggestions.write(&project, if args.local { LOCAL_FILE } else { PROJECT_FILE })?;
    }
    suggestions.print(args.json)?;
    Ok(ExitCode::SUCCESS)
}
