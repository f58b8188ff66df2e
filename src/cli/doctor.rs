//! `permbox doctor`.

use std::process::ExitCode;

use anyhow::Result;

use crate::base::environment::Environment;
use crate::tools::doctor;
use crate::tools::table::print_report;

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, environment: &Environment) -> Result<ExitCode> {
    let report = doctor::examine(environment);
    print_report(&report, doctor::Report::show, args.json, environment)?;
    Ok(ExitCode::from(u8::from(!report.ok)))
}
