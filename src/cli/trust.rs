//! `permbox trust`.

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use serde_json::json;

use crate::base::environment::Environment;
use crate::base::text::say;
use crate::rules;
use crate::rules::loaded::LoadedPolicy;
use crate::rules::workspace::find_workspace;
use crate::state::config::Config;
use crate::state::trust::TrustRecord;
use crate::supervisor::protected_files::validator::WriteValidator;
use crate::tools::explain::request_rows;
use crate::tools::table::{Page, print_json};

#[derive(clap::Args)]
#[command(
    after_help = "A project's .claude/settings*.json and .permbox.json always tighten the sandbox. \
    What they allow is ignored until it is trusted, and so is whatever they add later. \
    Commits that appeared during a run cannot change protected files until they are trusted."
)]
pub struct Args {
    /// Only show what the project asks for, and exit 1 if some of it is not trusted
    #[arg(long, conflicts_with = "revoke")]
    show: bool,

    /// Forget what was trusted
    #[arg(long)]
    revoke: bool,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, environment: &Environment) -> Result<ExitCode> {
    let (workspace, _) = find_workspace(environment)?;
    let record = TrustRecord::of(environment, &workspace);
    // As if trusted: one entry can make Claude Code read another, such as a provider's region.
    let policy = (!args.revoke).then(|| load(environment, !args.show));
    let policy = policy.transpose()?.map(Arc::new);
    let requests = policy
        .as_ref()
        .map_or_default(|policy| &policy.requests[..]);
    let inside = policy
        .clone()
        .map(|policy| WriteValidator::of(environment, policy).inside_commits());
    let inside = inside.transpose()?.flatten();
    let (commits, is_unknown) = match inside.as_ref().map(|inside| &inside.commits) {
        Some(Ok(commits)) => (&commits[..], false),
        Some(Err(error)) => {
            say(&format!(
                "cannot list the commits that appeared during runs: {error:#}"
            ));
            (&[][..], true)
        }
        None => (&[][..], false),
    };
    let outcome = if args.revoke {
        match record.remove()? {
            true => "This project's files now only tighten the sandbox.",
            false => "Nothing was trusted in this project.",
        }
    } else if args.show {
        "`permbox trust` trusts all of these."
    } else {
        if let Some(inside) = &inside {
            inside.trust()?;
        }
        match requests.is_empty() {
            true => _ = record.remove()?,
            false => record.save(
                requests
                    .iter()
                    .map(|asked| asked.widening.clone())
                    .collect(),
            )?,
        }
        match commits.is_empty() {
            true => "These apply from the next launch. `permbox trust --revoke` undoes this.",
            false => {
                "These apply from the next launch. `permbox trust --revoke` undoes this, but not for commits."
            }
        }
    };
    if args.json {
        let commits = commits
            .iter()
            .map(|(id, subject)| json!({ "id": id, "subject": subject }));
        print_json(&json!({
            "workspace": workspace.to_string_lossy(),
            "requests": requests,
            "commits": Vec::from_iter(commits),
        }))?;
    } else {
        let mut page = Page::for_stdout(environment);
        page.table(request_rows(requests, environment));
        if !commits.is_empty() {
            page.heading(
                "Commits that appeared during runs. Once trusted, they can change protected files",
            );
            page.table(
                commits
                    .iter()
                    .map(|(id, subject)| [id[..12].into(), subject[..].into()]),
            );
        }
        page.line(
            match requests.is_empty() && commits.is_empty() && !args.revoke {
                true => "This project's files ask for nothing that needs trust.",
                false => outcome,
            },
        );
        page.print()?;
    }
    Ok(ExitCode::from(u8::from(
        requests.iter().any(|asked| !asked.trusted)
            || args.show && (is_unknown || !commits.is_empty()),
    )))
}

fn load(environment: &Environment, trust_project: bool) -> Result<LoadedPolicy> {
    let flags = Config {
        trust_project,
        ..Config::default()
    };
    rules::load(environment, flags, &["claude".into()], None)
}
