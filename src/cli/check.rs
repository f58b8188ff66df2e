//! `permbox check`.

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;

use super::options::Preview;
use crate::base::environment::Environment;
use crate::tools::check::{Verdict, check};
use crate::tools::table::print_report;

#[derive(clap::Args)]
#[command(after_help = "Exits 1 if either denies.")]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,

    /// 'Read(path)', 'Edit(path)', 'Bash(command line)', 'WebFetch(url)', or a tool's name
    call: String,

    #[command(flatten)]
    preview: Preview,
}

pub fn run(args: Args, environment: &Environment) -> Result<ExitCode> {
    let policy = Arc::new(args.preview.load(environment)?);
    let verdict = check(environment, policy, &args.call)?;
    print_report(&verdict, Verdict::show, args.json, environment)?;
    Ok(ExitCode::from(u8::from(verdict.is_denied())))
}
