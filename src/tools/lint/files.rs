//! The lints that look at a settings file as a whole, and at the project around it.

use std::path::Path;

use super::Severity::{Error, Note, Warning};
use super::{Finding, MAX_FINDINGS};
use crate::base::text::listed;
use crate::base::{files, json};
use crate::claude::keys::ignored_keys;
use crate::claude::schema;
use crate::claude::settings::Settings;
use crate::claude::source::Source;
use crate::git::repository::Repository;
use crate::policy::path_pattern::literal_pattern;
use crate::policy::rule::Scope;
use crate::tools::rulebook::Rulebook;
use crate::tools::{counted, secrets};

const MAX_STATE_BYTES: u64 = 256 << 20;

pub fn keys(source: &Source) -> Vec<Finding> {
    let Ok(Some(root)) = json::parse(&source.document) else {
        return Vec::new();
    };
    let mut findings = Vec::new();
    let mut report = |finding: Finding, node| {
        if findings.len() < MAX_FINDINGS {
            findings.push(finding.at_node(source, node));
        }
    };
    for ignored in ignored_keys(root) {
        let severity = if ignored.may_hold_denials {
            Error
        } else {
            Warning
        };
        report(
            Finding::new(severity, ignored.code, ignored.cause, ignored.fix),
            ignored.key,
        );
    }
    if let Some(mode) = root
        .at(&["permissions", "defaultMode"])
        .filter(|_| source.scope.is_project())
        && mode
            .as_str()
            .is_some_and(|mode| listed("auto bypassPermissions", &mode))
    {
        let message = format!(
            "Claude Code ignores a `defaultMode` of {} in a project's settings",
            mode.text()
        );
        report(
            Finding::new(
                Warning,
                "ignored-mode",
                message,
                "set it in your user settings, or pass --permission-mode",
            ),
            mode,
        );
    }
    if source.scope == Scope::Managed {
        findings.extend(schema::check(root).into_iter().map(|flaw| {
            Finding::new(
                Warning,
                "ignored-value",
                format!("{}, so Claude Code ignores it", flaw.cause),
                "correct or remove it",
            )
            .at(&source.name, &source.document, flaw.position, 1)
        }));
    }
    findings
}

/// Whether Claude Code, started here, applies all of a project's file.
pub fn loading(
    settings: &Settings,
    source: &Source,
    repository: Option<&Repository>,
) -> Option<Finding> {
    if !source.loaded_by_claude {
        let message = "started in this subfolder, Claude Code does not read this file; only `permbox run` applies its deny rules";
        let fix = format!("start Claude Code in {}", source.anchor.display());
        return Some(Finding::new(Warning, "not-loaded", message, fix).at(
            &source.name,
            "",
            None,
            0,
        ));
    }
    let first = source
        .allow
        .first()
        .filter(|_| source.scope == Scope::Project)?;
    let mut folders = vec![&settings.start_dir];
    folders.extend(
        repository
            .into_iter()
            .flat_map(|found| found.main_checkout.iter().chain([&found.top])),
    );
    let state = files::read_or_empty(&settings.state_file, MAX_STATE_BYTES);
    let state = String::from_utf8_lossy(&state);
    let projects = json::root(&state).and_then(|root| root.get("projects"));
    let is_trusted = |folder: &Path| {
        let answer = projects
            .and_then(|projects| projects.at(&[folder.to_str()?, "hasTrustDialogAccepted"]));
        answer.is_some_and(|answer| answer.text() == "true")
    };
    if folders.iter().any(|folder| is_trusted(folder)) {
        return None;
    }
    let rules = counted(source.allow.len() as u64, "allow rule");
    let message = format!(
        "Claude Code has not been told to trust this folder, and ignores this file's {rules} until it is"
    );
    let finding = Finding::new(
        Note,
        "untrusted-folder",
        message,
        "run `claude` here once and accept the trust dialog",
    );
    let list = source.value(&["permissions", "allow"])?;
    Some(finding.about(first).at_node(source, *list.items().first()?))
}

pub fn uncovered_secrets(settings: &Settings) -> Vec<Finding> {
    let folder = &settings.start_dir;
    let (found, is_complete) = secrets::find(folder);
    let rulebook = Rulebook::new(settings);
    let uncovered = found.iter().filter(|path| rulebook.hiding(path).is_none());
    let finding = |path: &std::path::PathBuf| {
        let relative = path.strip_prefix(folder).unwrap_or(path).to_string_lossy();
        let fix = format!(
            "add `Read(./{})` to the deny list",
            literal_pattern(&relative)
        );
        Finding::new(
            Warning,
            "uncovered-secret",
            "this looks like a secret, and no deny rule covers it",
            fix,
        )
        .at(&path.to_string_lossy(), "", None, 0)
    };
    let mut findings: Vec<_> = uncovered.map(finding).collect();
    if !is_complete {
        let message =
            "the project has too many files, so its deepest folders were not searched for secrets";
        let unfinished = Finding::new(
            Note,
            "uncovered-secret",
            message,
            "run `permbox lint` in its subfolders",
        );
        findings.push(unfinished.at(&folder.to_string_lossy(), "", None, 0));
    }
    findings
}
