//! `permbox verify`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use crate::base::environment::Environment;
use crate::state::config::Config;
use crate::tools::table::print_report;
use crate::tools::verify;

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Make the attempts that are planned in this folder
    #[arg(long, hide = true)]
    inside: Option<PathBuf>,
    #[command(flatten)]
    flags: Config,
}

pub fn run(args: Args, environment: &Environment) -> Result<ExitCode> {
    if let Some(folder) = args.inside {
        return verify::attempt_plan(&folder).map(|()| ExitCode::SUCCESS);
    }
    let report = verify::verify(environment, args.flags)?;
    print_report(&report, verify::Report::show, args.json, environment)?;
    Ok(ExitCode::from(u8::from(!report.ok)))
}
