//! Tells the denials that matter from expected ones and from harmless probes.

use std::path::{Path, PathBuf};
use std::time::Instant;

use crate::base::denial::{BUILT_IN, Denial, Kind};
use crate::base::text::matches_pieces;
use crate::state::log::entry::Class;

const HARMLESS: &str = include_str!("harmless.txt");
const KINDS: [Kind; 5] = [
    Kind::Read,
    Kind::Write,
    Kind::Exec,
    Kind::Connect,
    Kind::Tool,
];

pub struct Classifier {
    pub home: PathBuf,
    pub workspace: PathBuf,
    /// When the launched terminal interface of Claude Code will have finished starting.
    pub starting_until: Option<Instant>,
    /// Patterns of the form `[kind:]text`, matched against a denial's target or its rule.
    pub expected: Vec<String>,
}

impl Classifier {
    pub fn class(&self, denial: &Denial) -> Class {
        if self.is_harmless(denial) {
            Class::Harmless
        } else if self
            .expected
            .iter()
            .any(|pattern| self.matches(pattern, denial))
        {
            Class::Expected
        } else {
            Class::Denied
        }
    }

    /// What a written rule refused, or a protected file in the workspace, is never harmless.
    fn is_harmless(&self, denial: &Denial) -> bool {
        // Python tries to save a compiled copy of each module that a hook imports.
        let in_workspace = Path::new(&denial.target).starts_with(&self.workspace)
            && !denial.target.contains("/__pycache__/");
        let is_starting = self.starting_until.is_some_and(|end| Instant::now() < end);
        let is_program = |program: &str| match program.strip_suffix("@start") {
            Some(program) => is_starting && program == program_name(denial),
            None => wildcard(program, program_name(denial)),
        };
        let lists = |line: &str| {
            let mut words = line.split(' ');
            let mut programs = words.next().unwrap_or_default().split(',');
            programs.any(is_program) && words.any(|pattern| self.matches(pattern, denial))
        };
        let mut lines = HARMLESS.lines().filter(|line| !line.starts_with('#'));
        denial.cause.source == BUILT_IN && !in_workspace && lines.any(lists)
    }

    fn matches(&self, pattern: &str, denial: &Denial) -> bool {
        let text = match pattern.trim().split_once(':') {
            Some((kind, text)) if kind == "*" || kind == denial.kind.as_ref() => text.trim(),
            Some((kind, _)) if KINDS.iter().any(|known| known.as_ref() == kind) => return false,
            _ => pattern.trim(),
        };
        let below = |prefix, folder: &PathBuf| {
            let rest = denial
                .target
                .strip_prefix(folder.to_str()?)?
                .strip_prefix('/')?;
            Some(wildcard(text.strip_prefix(prefix)?, rest))
        };
        let host = denial
            .target
            .rsplit_once(':')
            .filter(|_| denial.kind == Kind::Connect);
        text == denial.cause.rule
            || wildcard(text, &denial.target)
            || host.is_some_and(|(host, _port)| wildcard(text, host))
            || below("~/", &self.home) == Some(true)
            || below("./", &self.workspace) == Some(true)
    }
}

/// Claude Code's binary is `claude.exe` when npm installed it, and named by its version otherwise.
fn program_name(denial: &Denial) -> &str {
    let is_version = |name: &str| {
        name.split('.')
            .filter(|part| part.parse::<u32>().is_ok())
            .count()
            == 3
    };
    match denial.program.as_str() {
        name if name == "claude.exe" || is_version(name) => "claude",
        name => name,
    }
}

/// `*` stands for any text, slashes included.
fn wildcard(pattern: &str, text: &str) -> bool {
    matches_pieces(pattern.split('*'), text)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::log::entry::sample;

    fn classifier(expected: &[&str]) -> Classifier {
        Classifier {
            home: "/h".into(),
            workspace: "/h/p".into(),
            starting_until: None,
            expected: expected.iter().map(|pattern| pattern.to_string()).collect(),
        }
    }

    fn class(expected: &[&str], denial: &Denial) -> Class {
        classifier(expected).class(denial)
    }

    #[test]
    fn the_changelog_host_is_harmless_only_while_the_interface_starts() {
        let mut fetch = sample(Kind::Connect, "raw.githubusercontent.com:443");
        fetch.program = "claude".to_owned();
        let mut classifier = classifier(&[]);
        classifier.starting_until = Some(Instant::now() + std::time::Duration::from_secs(3600));
        assert_eq!(classifier.class(&fetch), Class::Harmless);
        classifier.starting_until = Some(Instant::now());
        assert_eq!(classifier.class(&fetch), Class::Denied);
    }

    #[test]
    fn expected_denials_are_named_by_target_or_rule() {
        for (kind, target, pattern, expected) in [
            (Kind::Read, "/h/p/.env", "./.env", true),
            (Kind::Read, "/h/p/.env", " read: ./.env ", true),
            (Kind::Read, "/h/p/.env", "write:./.env", false),
            (Kind::Read, "/h/p/sub/.env", "./.env", false),
            (Kind::Read, "/h/p/.env", "a rule", true),
            (Kind::Read, "/h/.aws/config", "~/.aws/*", true),
            (Kind::Read, "/hh/.aws/config", "~/*", false),
            (Kind::Connect, "a.example.test:443", "*.example.test", true),
            (
                Kind::Connect,
                "a.example.test:443",
                "a.example.test:80",
                false,
            ),
            (Kind::Tool, "Bash(touch a:b)", "Bash(touch *:b)", true),
        ] {
            let found = class(&[pattern], &sample(kind, target)) == Class::Expected;
            assert_eq!(found, expected, "{pattern} on {target}");
        }
    }

    #[test]
    fn a_probe_is_harmless_only_from_its_program_and_under_no_written_rule() {
        let mut probe = sample(Kind::Read, "/h/CLAUDE.md");
        assert_eq!(class(&[], &probe), Class::Denied);
        for program in ["claude", "claude.exe", "2.1.358"] {
            probe.program = program.to_owned();
            assert_eq!(class(&[], &probe), Class::Harmless);
        }
        probe.cause.source = "settings.json:3".to_owned();
        assert_eq!(class(&[], &probe), Class::Denied);
    }
}
