//! `permbox explain`.

use std::process::ExitCode;

use anyhow::Result;

use super::options::Preview;
use crate::base::environment::Environment;
use crate::tools::explain::Explanation;
use crate::tools::table::print_report;

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    preview: Preview,
}

pub fn run(args: Args, environment: &Environment) -> Result<ExitCode> {
    let policy = args.preview.load(environment)?.into();
    let explanation = Explanation::new(environment, &policy);
    print_report(&explanation, Explanation::show, args.json, environment)?;
    Ok(ExitCode::SUCCESS)
}
