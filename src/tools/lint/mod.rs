//! `permbox lint`: settings that do less, or more, than their author meant.

mod files;
mod rules;

use std::path::Path;

use serde::Serialize;

use super::rulebook::Rulebook;
use super::{Report, counted};
use crate::base::environment::Environment;
use crate::base::json::{self, Flaw, Position};
use crate::claude::managed::MANAGED_DIR;
use crate::claude::rule::Rule;
use crate::claude::settings::Settings;
use crate::claude::source::{Damage, Source};
use crate::git::repository::Repository;
use crate::policy::rule::Scope;
use crate::rules::workspace::find_workspace;

/// Of one kind in one file. Finding a position means reading the file again.
const MAX_FINDINGS: usize = 500;

/// How much of a long line is shown.
const EXCERPT_CHARACTERS: usize = 120;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// A protection that the author counts on is not there.
    #[default]
    Error,
    Warning,
    Note,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Finding {
    code: &'static str,
    severity: Severity,
    file: String,
    line: Option<u32>,
    column: Option<u32>,
    rule: Option<String>,
    message: String,
    fix: String,
    /// The source line, and under it a line that marks the place.
    #[serde(skip)]
    excerpt: Option<(String, String)>,
}

#[derive(Serialize)]
pub struct Findings {
    findings: Vec<Finding>,
    /// The settings files that were checked.
    files: Vec<String>,
}

/// Checks every scope, as Claude Code would load them here, and the project's files.
pub fn everything(environment: &Environment) -> Findings {
    let repository = Repository::discover(&environment.cwd);
    let (settings, damage) = Settings::survey(
        environment,
        None,
        repository.as_ref(),
        Path::new(MANAGED_DIR),
    );
    let mut findings = check_settings(&settings, &damage);
    findings.extend(
        settings
            .sources
            .iter()
            .filter_map(|source| files::loading(&settings, source, repository.as_ref())),
    );
    // With a file unread, any secret might well be covered.
    if damage.is_empty() && find_workspace(environment).is_ok() {
        findings.extend(files::uncovered_secrets(&settings));
    }
    Findings::new(findings, &settings)
}

/// Checks one file by itself, as if it were installed in `scope`.
pub fn file(environment: &Environment, path: &Path, scope: Scope) -> Findings {
    let (settings, damage) = Settings::survey_file(environment, path, scope);
    Findings::new(check_settings(&settings, &damage), &settings)
}

fn check_settings(settings: &Settings, damage: &[Damage]) -> Vec<Finding> {
    let mut findings: Vec<_> = damage.iter().map(damaged).collect();
    let rulebook = Rulebook::new(settings);
    for source in &settings.sources {
        findings.extend(files::keys(source));
        findings.extend(rules::check(&rulebook, source));
    }
    findings
}

fn damaged(
    Damage {
        scope,
        source,
        flaw,
    }: &Damage,
) -> Finding {
    let consequence = match scope {
        Scope::Managed => "Claude Code cannot use this file",
        _ => "Claude Code silently ignores the whole file, deny rules included",
    };
    let document = json::read(Path::new(&**source))
        .ok()
        .flatten()
        .unwrap_or_default();
    Finding::new(
        Severity::Error,
        "damaged-file",
        format!("{}: {consequence}", flaw.cause),
        "correct it, or remove the file",
    )
    .at(source, &document, flaw.position, 1)
}

impl Finding {
    fn new(
        severity: Severity,
        code: &'static str,
        message: impl Into<String>,
        fix: impl Into<String>,
    ) -> Self {
        let (message, fix) = (message.into(), fix.into());
        Self {
            code,
            severity,
            message,
            fix,
            ..Self::default()
        }
    }

    /// Points at `width` characters of a document.
    fn at(mut self, file: &str, document: &str, position: Option<Position>, width: usize) -> Self {
        file.clone_into(&mut self.file);
        let Some(Position { line, column }) = position else {
            return self;
        };
        (self.line, self.column) = (Some(line), Some(column));
        self.excerpt = document
            .trim_start_matches('\u{feff}')
            .lines()
            .nth(line as usize - 1)
            .map(|text| {
                let before = column as usize - 1;
                let skipped = before.saturating_sub(EXCERPT_CHARACTERS / 3);
                let shown: String = text
                    .chars()
                    .skip(skipped)
                    .take(EXCERPT_CHARACTERS)
                    .collect();
                let marks = "^".repeat(width.min(EXCERPT_CHARACTERS - (before - skipped)));
                (
                    shown.replace('\t', " "),
                    " ".repeat(before - skipped) + &marks,
                )
            });
        self
    }

    fn at_node(self, source: &Source, node: json::Node) -> Self {
        let Flaw { position, .. } = node.flaw("");
        let width = node
            .text()
            .lines()
            .next()
            .unwrap_or_default()
            .chars()
            .count();
        self.at(&source.name, &source.document, position, width)
    }

    fn about(mut self, rule: &Rule) -> Self {
        self.rule = Some(rule.text.clone());
        self
    }
}

impl Findings {
    fn new(mut findings: Vec<Finding>, settings: &Settings) -> Self {
        findings.sort_by(|a, b| (&a.file, a.line, a.column).cmp(&(&b.file, b.line, b.column)));
        Self {
            findings,
            files: settings
                .sources
                .iter()
                .map(|source| source.name.to_string())
                .collect(),
        }
    }

    pub fn count(&self, severity: Severity) -> u64 {
        self.findings
            .iter()
            .filter(|finding| finding.severity == severity)
            .count() as u64
    }
}

impl Report for Findings {
    fn lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for Finding {
            code,
            severity,
            file,
            line,
            column,
            message,
            fix,
            excerpt,
            ..
        } in &self.findings
        {
            let place: String = [line, column]
                .into_iter()
                .flatten()
                .map(|number| format!(":{number}"))
                .collect();
            let severity = format!("{severity:?}").to_lowercase();
            lines.push(format!("{file}{place}: {severity}[{code}]: {message}"));
            if let (Some(line), Some((text, marks))) = (line, excerpt) {
                lines.extend([format!("{line:>5} | {text}"), format!("      | {marks}")]);
            }
            lines.extend([format!("      = fix: {fix}"), String::new()]);
        }
        let counts = [
            (Severity::Error, "error"),
            (Severity::Warning, "warning"),
            (Severity::Note, "note"),
        ];
        lines.push(match (self.findings.len(), self.files.len()) {
            (0, 0) => "There are no settings here; `permbox init` writes some.".to_owned(),
            (0, files) => format!("No findings in {}.", counted(files as u64, "settings file")),
            _ => {
                counts
                    .map(|(severity, noun)| counted(self.count(severity), noun))
                    .join(", ")
                    + "."
            }
        });
        lines
    }
}
