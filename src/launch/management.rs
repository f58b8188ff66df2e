//! Claude Code's management subcommands, such as `update` and `mcp add`. They exist to change the
//! files that the sandbox protects, so when the user types one it runs outside.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};

use super::command::report_exec_failure;
use crate::base::environment::Environment;
use crate::base::resolve::way_to;
use crate::base::text::say;
use crate::policy::access::TEMP_ROOTS;
use crate::rules::{self, workspace};
use crate::state::config::Config;

/// Becomes `command`, unless a sandbox could have written the program.
pub fn run_outside(environment: &Environment, flags: Config, command: &[OsString]) -> Result<u8> {
    // The home directory is no workspace, but a fine place to type these.
    let has_workspace = workspace::find_workspace(environment).is_ok();
    let policy = has_workspace
        .then(|| rules::load(environment, flags, command, None))
        .transpose()?;
    let is_writable = |path: &Path| match &policy {
        // A profile may make the workspace read-only now, but not for the run before.
        Some(policy) => policy.may_be_written(path, false) || path.starts_with(&policy.workspace),
        None => TEMP_ROOTS.iter().any(|root| path.starts_with(root)),
    };
    let is_exposed = |path: &Path| way_to(path).iter().any(|step| is_writable(step));

    let (name, arguments) = command.split_first().context("no command was given")?;
    let Some(program) = environment.which(name) else {
        return Ok(report_exec_failure(name, &rustix::io::Errno::NOENT.into()));
    };
    if is_exposed(&program) {
        bail!(
            "this subcommand must run outside the sandbox, but a sandbox can write {}; if you trust it, run it without permbox",
            program.display()
        );
    }
    // It starts helpers of its own, npm among them.
    let search_path: Vec<PathBuf> = environment
        .search_path()
        .filter(|folder| !is_exposed(&folder.join("npm")))
        .collect();
    say("this subcommand changes Claude Code's own set-up, so it runs outside the sandbox");
    let mut outside = Command::new(program);
    outside
        .arg0(name)
        .args(arguments)
        .env_clear()
        .envs(&environment.vars)
        .env("PATH", std::env::join_paths(search_path)?);
    // The project's .npmrc would choose where a download comes from.
    let has = |words: &[OsString], wanted: &[&str]| {
        words
            .iter()
            .any(|word| wanted.iter().any(|one| word == one))
    };
    let verbs = &arguments[..arguments.len().min(2)];
    let names_project = has(
        arguments,
        &["project", "local", "--scope=project", "--scope=local"],
    );
    if has(verbs, &["install", "i", "update", "upgrade"]) && !names_project {
        outside.current_dir("/");
    }
    Ok(report_exec_failure(name, &outside.exec()))
}
