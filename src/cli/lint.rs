//! `permbox lint`

use std::path::PathBuf;
use std::process::ExitCode;

use crate::base::environment::Environment;
use crate::policy::rule::Scope;
use crate::tools::Report;
use crate::tools::lint::{self, Severity};

#[derive(clap::Args)]
pub struct Args {
    /// Check only this settings file, instead of every scope and the project
    file: Option<PathBuf>,
    /// The scope that FILE is meant for
    #[arg(long, value_enum, default_value_t, requires = "file")]
    scope: FileScope,
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum FileScope {
    #[default]
    Project,
    User,
    Managed,
}

pub fn run(args: Args, environment: &Environment) -> anyhow::Result<ExitCode> {
    let scope = match args.scope {
        FileScope::Project => Scope::Project,
        FileScope::User => Scope::User,
        FileScope::Managed => Scope::Managed,
    };
    let findings = match &args.file {
        Some(path) => lint::file(environment, path, scope),
        None => lint::everything(environment),
    };
    findings.print(args.json)?;
    Ok(u8::from(findings.count(Severity::Error) > 0).into())
}
