//! `permbox explain`.

use std::process::ExitCode;

use anyhow::Result;

use super::options::Preview;
use crate::base::environment::Environment;
use crate::tools::explain::Explanation;
use crate::tools::table::{Page, print_json};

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
    if args.json {
        print_json(&explanation)?;
    } else {
        let mut page = Page::for_stdout(environment);
        explanation.show(&mut page, environment);
        page.print()?;
    }
    Ok(ExitCode::SUCCESS)
}
