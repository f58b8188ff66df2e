//! The command line: one file per subcommand.

mod allow;
mod check;
mod doctor;
mod explain;
mod hook;
mod init;
mod insights;
mod lint;
mod log;
mod options;
mod run;
mod suggest;
mod trust;
mod verify;

use std::process::ExitCode;

use anyhow::Result;
use clap::error::ErrorKind;
use clap::{Arg, ArgMatches, CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::base::environment::Environment;
use crate::base::text::say;
use crate::launch::privileges;
use crate::protocol::control::FAILED;

const START: &str = "To run a command in the sandbox: permbox run -- claude";

/// Run Claude Code with its deny rules held by the kernel
#[derive(Parser)]
#[command(name = "permbox", version, arg_required_else_help = true, after_help = START)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    /// Run a command in the sandbox
    Run(run::Args),
    /// Show each rule's status, and what the sandbox can reach
    Explain(explain::Args),
    /// Ask what Claude Code and the kernel would decide about one call
    Check(check::Args),
    /// Let this project's own files widen the sandbox
    Trust(trust::Args),
    /// Write safe starting rules for this project
    Init(init::Args),
    /// Find rules that do less, or more, than was meant
    Lint(lint::Args),
    /// Propose allow rules and grants from your history
    Suggest(suggest::Args),
    /// Write a page that shows where prompts and denials come from
    Insights(insights::Args),
    /// Allow a host for this project, running sandboxes included
    Allow(allow::Args),
    /// Show what this project's runs were refused
    Log(log::Args),
    /// Start the sandbox and try each rule from inside
    Verify(verify::Args),
    /// Find out what this machine supports
    Doctor(doctor::Args),
    #[command(hide = true)]
    Hook(hook::Args),
}

const USER: &str = "drop-to-user";

/// The whole definition, from which help, man pages and completions all come.
pub fn definition() -> clap::Command {
    let user = Arg::new(USER)
        .long("user")
        .value_name("NAME")
        .help("When started by root, drop to this user first");
    // Not a global option, because `init --user` means the user's settings file.
    Cli::command().arg(&user).mut_subcommands(|subcommand| {
        if subcommand.get_name() == "init" {
            subcommand
        } else {
            subcommand.arg(&user)
        }
    })
}

pub fn main() -> ExitCode {
    #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
    crate::sys::use_built_in_name_services();

    crate::sys::share_one_heap();

    let outcome = match definition().try_get_matches() {
        Ok(matches) => dispatch(&matches),
        Err(usage) => {
            // clap's own status, 2, could be taken for the command's.
            let _ = usage.print();
            if usage.kind() == ErrorKind::InvalidSubcommand {
                eprintln!("{START}");
            }
            Ok(ExitCode::from(if usage.use_stderr() { FAILED } else { 0 }))
        }
    };
    outcome.unwrap_or_else(|error| {
        // A reader such as `head` has simply seen enough.
        if error
            .downcast_ref::<std::io::Error>()
            .is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe)
        {
            return ExitCode::from(128 + libc::SIGPIPE as u8);
        }
        say(&format!("{error:#}"));
        ExitCode::from(FAILED)
    })
}

fn dispatch(matches: &ArgMatches) -> Result<ExitCode> {
    let environment = &enter(matches)?;
    match Cli::from_arg_matches(matches)?.command {
        Command::Run(args) => run::run(args, environment),
        Command::Explain(args) => explain::run(args, environment),
        Command::Check(args) => check::run(args, environment),
        Command::Trust(args) => trust::run(args, environment),
        Command::Init(args) => init::run(args, environment),
        Command::Lint(args) => lint::run(args, environment),
        Command::Suggest(args) => suggest::run(args, environment),
        Command::Insights(args) => insights::run(args, environment),
        Command::Allow(args) => allow::run(args, environment),
        Command::Log(args) => log::run(args, environment),
        Command::Verify(args) => verify::run(args, environment),
        Command::Doctor(args) => doctor::run(args, environment),
        Command::Hook(args) => hook::run(args, environment),
    }
}

/// Drops to `--user`, and applies the root check.
fn enter(matches: &ArgMatches) -> Result<Environment> {
    let mut environment = Environment::current()?;
    let levels = matches
        .subcommand()
        .map(|(_, inner)| inner)
        .into_iter()
        .chain([matches]);
    let user = levels
        .filter_map(|level| level.try_get_one::<String>(USER).ok().flatten())
        .next()
        .cloned();
    let user = match user {
        None if environment.uid == 0 => crate::rules::layers::configured_user(&environment)?,
        given => given,
    };
    if let Some(user) = user {
        privileges::become_user(&user, &mut environment)?;
    }
    // The hook runs inside the sandbox, where the variables that excused root may be withheld.
    // `doctor` reports root as one of its findings.
    if !matches!(matches.subcommand_name(), Some("hook" | "doctor")) {
        privileges::refuse_root(&environment)?;
    }
    Ok(environment)
}
