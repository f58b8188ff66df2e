//! `permbox verify`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use super::options::Options;
use crate::base::environment::Environment;
use crate::tools::table::print_json;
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
    options: Options,
}

pub fn run(args: Args, environment: &Environment) -> Result<ExitCode> {
    if let Some(folder) = args.inside {
        return verify::attempt_plan(&folder).map(|()| ExitCode::SUCCESS);
    }
    let report = verify::verify(environment, args.options.into_config())?;
    match args.json {
        true => print_json(&report)?,
        false => report.print(environment)?,
    }
    Ok(ExitCode::from(u8::from(!report.ok)))
}
