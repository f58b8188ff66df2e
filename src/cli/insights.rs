//! `permbox insights`

use std::path::PathBuf;
use std::process::ExitCode;

use crate::base::environment::Environment;
use crate::tools::{Project, Report, insights};

#[derive(clap::Args)]
pub struct Args {
    /// Where to write the page [default: in permbox's state folder, away from the repository]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Also print the figures, as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, environment: &Environment) -> anyhow::Result<ExitCode> {
    insights::write(&Project::find(environment)?, args.output.as_deref())?.print(args.json)?;
    Ok(ExitCode::SUCCESS)
}
