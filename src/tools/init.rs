//! `permbox init`: a safe set of starting rules for the languages that a project uses.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Serialize;
use serde_json::json;

use super::rulebook::Rulebook;
use super::secrets::TEMPLATES;
use super::{Project, Report, diff_lines};
use crate::base::environment::Environment;
use crate::base::json;
use crate::claude::editor::SettingsFile;
use crate::claude::rule::Rule;
use crate::claude::settings::{PROJECT_FILE, Settings};
use crate::claude::source::Source;
use crate::policy::rule::{Effect, Scope};

const ALLOW: [&str; 2] = ["git add *", "git commit *"];
const ASK: [&str; 2] = ["git push *", "docker *"];
const DENY: [&str; 9] = [
    "Read(./.env)",
    "Read(./secrets/**)",
    "Read(~/.ssh/**)",
    "Read(~/.aws/**)",
    "Bash(curl *)",
    "Bash(wget *)",
    "Bash(sudo *)",
    "Bash(rm -rf *)",
    "Bash(rm -fr *)",
];
const DENY_ENV_VARIANTS: &str = "Read(./.env.*)";

/// The commands of one language.
struct Language {
    name: &'static str,
    /// Exact, because an added argument (`--config`, `-exec`, `-p`) can make any of them run anything.
    allow: Vec<String>,
    /// With any arguments.
    ask: &'static [&'static str],
}

#[derive(Serialize)]
pub struct Outcome {
    file: PathBuf,
    languages: Vec<&'static str>,
    added: Vec<Added>,
    /// Allow rules that were not added, because a deny or ask rule would overrule them.
    overruled: Vec<String>,
    diff: String,
}

#[derive(Serialize)]
struct Added {
    list: Effect,
    rule: String,
}

/// Merges the starting rules into the project's settings.
pub fn project(project: &Project) -> Result<Outcome> {
    project.ensure_is_project()?;
    let folder = project.folder();
    let languages: Vec<_> = [node, python, rust, go]
        .iter()
        .filter_map(|detect| detect(folder))
        .collect();
    let mut file = SettingsFile::open(&folder.join(PROJECT_FILE))?;

    let rulebook = Rulebook::new(&project.settings);
    let source = Source::empty(Scope::Project, PROJECT_FILE.into(), folder);
    let is_overruled = |text: &String| {
        let rule = Rule::parse(text, Effect::Allow, source.origin(None));
        rulebook.shadowing(&source, &rule).is_some()
    };
    let allow = languages
        .iter()
        .flat_map(|language| &language.allow)
        .map(String::as_str)
        .chain(ALLOW);
    let (overruled, allow): (_, Vec<_>) = allow
        .map(|command| format!("Bash({command})"))
        .partition(is_overruled);
    let installs = languages
        .iter()
        .flat_map(|language| language.ask)
        .map(|command| format!("{command} *"));
    let ask = ASK
        .map(str::to_owned)
        .into_iter()
        .chain(installs)
        .map(|pattern| format!("Bash({pattern})"));

    let wanted = [
        (Effect::Allow, allow),
        (Effect::Ask, ask.collect()),
        (Effect::Deny, deny_rules(&rulebook, folder)),
    ];
    let wanted = wanted
        .into_iter()
        .flat_map(|(list, rules)| rules.into_iter().map(move |rule| Added { list, rule }));
    let added = wanted
        .filter(|Added { list, rule }| file.add_rule(*list, rule))
        .collect();
    let languages = languages.iter().map(|language| language.name).collect();
    finish(&file, languages, added, overruled)
}

/// Turns off the mode that skips every prompt, in the user's own settings.
pub fn user(environment: &Environment) -> Result<Outcome> {
    let mut file = SettingsFile::open(&Settings::located(environment).user_file())?;
    file.set(
        &["permissions", "disableBypassPermissionsMode"],
        &json!("disable"),
    );
    finish(&file, Vec::new(), Vec::new(), Vec::new())
}

fn finish(
    file: &SettingsFile,
    languages: Vec<&'static str>,
    added: Vec<Added>,
    overruled: Vec<String>,
) -> Result<Outcome> {
    file.save()?;
    Ok(Outcome {
        file: file.path().to_owned(),
        languages,
        added,
        overruled,
        diff: file.diff(),
    })
}

fn deny_rules(rulebook: &Rulebook, folder: &Path) -> Vec<String> {
    // A `!` rule would also reopen a template that an existing rule closes.
    let is_open = |name: &&str| rulebook.hiding(&folder.join(name)).is_none();
    let reopened = TEMPLATES
        .into_iter()
        .filter(is_open)
        .map(|name| format!("Read(!{name})"));
    let mut rules = DENY.map(str::to_owned).to_vec();
    rules.splice(
        1..1,
        std::iter::once(DENY_ENV_VARIANTS.to_owned()).chain(reopened),
    );
    rules
}

fn has_any(folder: &Path, names: &str) -> bool {
    names.split(' ').any(|name| folder.join(name).exists())
}

fn text_of(folder: &Path, name: &str) -> String {
    json::read(&folder.join(name))
        .ok()
        .flatten()
        .unwrap_or_default()
}

fn node(folder: &Path) -> Option<Language> {
    has_any(folder, "package.json").then_some(())?;
    let manifest = text_of(folder, "package.json");
    let manifest = json::root(&manifest);
    let declared = manifest
        .and_then(|root| root.get("packageManager")?.as_str())
        .unwrap_or_default();
    let managers: [(&str, &str, &[&str]); 3] = [
        (
            "pnpm",
            "pnpm-lock.yaml",
            &["pnpm install", "pnpm i", "pnpm add", "npm install"],
        ),
        (
            "yarn",
            "yarn.lock",
            &["yarn install", "yarn add", "npm install"],
        ),
        (
            "bun",
            "bun.lock bun.lockb",
            &["bun install", "bun add", "npm install"],
        ),
    ];
    let chosen = managers
        .into_iter()
        .find(|(name, locks, _)| declared.starts_with(name) || has_any(folder, locks));
    let (manager, _, ask) = chosen.unwrap_or(("npm", "", &["npm install", "npm i", "npm ci"]));
    let mut allow = Vec::new();
    for script in ["test", "lint", "typecheck", "build"] {
        if manifest
            .and_then(|root| root.at(&["scripts", script]))
            .is_some()
        {
            let has_short_form =
                matches!((manager, script), ("pnpm" | "yarn", _) | ("npm", "test"));
            allow.extend(has_short_form.then(|| format!("{manager} {script}")));
            allow.push(format!("{manager} run {script}"));
        }
    }
    Some(Language {
        name: "Node",
        allow,
        ask,
    })
}

fn python(folder: &Path) -> Option<Language> {
    let files = "pyproject.toml setup.py setup.cfg requirements.txt requirements-dev.txt Pipfile";
    has_any(folder, files).then_some(())?;
    let configuration = String::from_iter(files.split(' ').map(|name| text_of(folder, name)));
    let (runner, ask): (_, &[&str]) = if has_any(folder, "uv.lock") {
        (
            "uv run ",
            &["uv add", "uv sync", "uv pip install", "pip install"],
        )
    } else if has_any(folder, "poetry.lock") {
        (
            "poetry run ",
            &["poetry add", "poetry install", "pip install"],
        )
    } else {
        (
            "",
            &[
                "pip install",
                "pip3 install",
                "python -m pip install",
                "python3 -m pip install",
            ],
        )
    };
    let checkers = [
        ("ruff", "ruff check"),
        ("ruff", "ruff check ."),
        ("mypy", "mypy ."),
        ("flake8", "flake8"),
    ];
    let is_used = |tool: &str| {
        configuration.contains(tool) || has_any(folder, &format!("{tool}.toml {tool}.ini"))
    };
    let checkers = checkers
        .into_iter()
        .filter(|(tool, _)| is_used(tool))
        .map(|(_, command)| command);
    let mut allow: Vec<_> = std::iter::once("pytest")
        .chain(checkers)
        .map(|command| format!("{runner}{command}"))
        .collect();
    match runner.split_once(' ') {
        Some((manager, _)) => allow.push(format!("{manager} build")),
        None => allow.extend(["python -m pytest", "python3 -m pytest"].map(str::to_owned)),
    }
    Some(Language {
        name: "Python",
        allow,
        ask,
    })
}

fn rust(folder: &Path) -> Option<Language> {
    let allow = [
        "cargo test",
        "cargo check",
        "cargo clippy",
        "cargo clippy --all-targets",
        "cargo fmt --check",
        "cargo build",
    ];
    let language = Language {
        name: "Rust",
        allow: allow.map(str::to_owned).to_vec(),
        ask: &["cargo add", "cargo install"],
    };
    has_any(folder, "Cargo.toml").then_some(language)
}

fn go(folder: &Path) -> Option<Language> {
    let mut allow = ["go test ./...", "go vet ./...", "go build ./..."]
        .map(str::to_owned)
        .to_vec();
    if has_any(folder, ".golangci.yml .golangci.yaml .golangci.toml") {
        allow.push("golangci-lint run".to_owned());
    }
    has_any(folder, "go.mod go.work").then_some(Language {
        name: "Go",
        allow,
        ask: &["go get", "go install"],
    })
}

impl Report for Outcome {
    fn lines(&self) -> Vec<String> {
        let file = self.file.display();
        let mut lines: Vec<_> = diff_lines(&self.diff).collect();
        lines.push(match &self.languages[..] {
            _ if self.diff.is_empty() => format!("Nothing to add to {file}."),
            [] => format!("Wrote {file}."),
            languages => format!("Wrote {file}, for {}.", languages.join(" and ")),
        });
        if !self.overruled.is_empty() {
            lines.push(format!(
                "Not added, because a deny or ask rule overrules them: {}",
                self.overruled.join(", ")
            ));
        }
        if !self.added.is_empty() {
            lines.push(
                "Next: `permbox lint` checks the result, and `permbox run -- claude` enforces it."
                    .to_owned(),
            );
        }
        lines
    }
}
