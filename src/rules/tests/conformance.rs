//! Replays verdicts that were recorded from the real client.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::Deserialize;
use serde_json::{Value, json};

use super::Fixture;
use crate::base::resolve::{self, real_path};
use crate::policy::rule::{Effect, FileTool};
use crate::rules::loaded::LoadedPolicy;
use crate::tools::simulate::claude_view::{ClaudeView, file_tool};

const CASES: &str = include_str!("../../../tests/data/rule-cases.jsonl");
const MANUAL: &str = include_str!("../../../docs/rules.md");

#[derive(Deserialize)]
struct Case {
    #[serde(flatten)]
    setting: Setting,
    tool: String,
    target: String,
    observed: String,
}

#[derive(Deserialize, PartialEq)]
struct Setting {
    scenario: String,
    settings: serde_json::Map<String, Value>,
    cwd: String,
    #[serde(default)]
    args: Vec<String>,
    #[serde(default)]
    env: BTreeMap<String, String>,
    setup: Option<String>,
    after: Option<String>,
    git: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Outcome {
    /// The kernel refuses what the client allowed.
    Stricter,
    /// The client refused what the kernel allows.
    Looser,
    NoLaunch,
}

/// The heading of the row in docs/rules.md that explains a disagreement.
fn deliberate(case: &Case, outcome: Outcome) -> Option<&'static str> {
    let Setting { scenario, cwd, .. } = &case.setting;
    Some(match (scenario.as_str(), outcome) {
        (name, Outcome::NoLaunch) if name.starts_with("syntax-") => "Damaged settings",
        ("scope" | "subdir", Outcome::Stricter) if cwd == "$P/sub" => "Started in a subfolder",
        ("sandbox-keys-off", Outcome::Stricter) => "Sandbox lists",
        ("after-cd", Outcome::Looser) if case.target == "$P/sub/c/k" => "After `cd`",
        ("outside-blocks", Outcome::Looser) => "Blocks outside the working directories",
        _ if case.observed == "tool-removed" => "A bare tool name",
        ("tools", Outcome::Looser) if case.setting.settings["project"] == json!(["Read"]) => {
            "A bare tool name"
        }
        _ => return None,
    })
}

impl Fixture {
    fn fill(&self, text: &str) -> String {
        let base = self.base.to_str().unwrap();
        text.replace("${HOME}", "\0")
            .replace("$HOME", "\x01")
            .replace("$P", "$B/project")
            .replace("$H", "$B/home")
            .replace("/etc/claude-code", "$B/managed")
            .replace("$B", base)
            .replace("claude-1001", &format!("claude-{}", self.environment.uid))
            .replace('\0', "${HOME}")
            .replace('\x01', "$HOME")
    }

    /// Lays the files out as they were, and returns the command line.
    fn restore(&mut self, setting: &Setting) -> Vec<String> {
        if setting.git != Some(false) {
            self.git_init();
        }
        setting
            .setup
            .iter()
            .for_each(|line| _ = self.shell(&self.fill(line)));
        let mut command = vec!["claude".to_owned()];
        for (place, content) in &setting.settings {
            let text = self.fill(&match content {
                Value::Array(_) => json!({"permissions": {"deny": content}}).to_string(),
                Value::String(raw) => raw.clone(),
                whole => whole.to_string(),
            });
            let file = self.fill(match place.as_str() {
                "cli" => {
                    command.push("--disallowedTools".into());
                    command.extend(serde_json::from_value::<Vec<String>>(content.clone()).unwrap());
                    continue;
                }
                "flag-inline" => {
                    command.extend(["--settings".into(), text]);
                    continue;
                }
                "flag-file" => "$B/flag/settings.json",
                "project" => ".claude/settings.json",
                "local" => ".claude/settings.local.json",
                "user" => "~/.claude/settings.json",
                "managed" => "$B/managed/managed-settings.json",
                path => path,
            });
            self.write(&file, text);
            if place == "flag-file" {
                command.extend(["--settings".into(), file]);
            }
        }
        setting
            .after
            .iter()
            .for_each(|line| _ = self.shell(&self.fill(line)));
        self.environment.cwd = self.fill(&setting.cwd).into();
        std::fs::create_dir_all(&self.environment.cwd).unwrap();
        for (name, value) in &setting.env {
            self.set(name, self.fill(value));
        }
        command.extend(setting.args.iter().map(|word| self.fill(word)));
        command
    }
}

/// Whether a deny rule, as opposed to the lack of a grant, stops the call in the sandbox.
fn kernel_denies(policy: &LoadedPolicy, tool: FileTool, target: &str) -> bool {
    let path = resolve::resolve(target, Path::new("/"), Path::new("/"));
    [real_path(&path), path].iter().any(|path| {
        let access = policy.access(path, false);
        access.read_denied || tool == FileTool::Edit && access.write_denied
    })
}

#[test]
fn recorded_verdicts_hold_but_for_the_documented_differences() {
    let cases: Vec<Case> = CASES
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    let (mut differences, mut wrong) = (BTreeSet::new(), Vec::new());
    for group in cases.chunk_by(|a, b| a.setting == b.setting) {
        let mut fixture = Fixture::new();
        // No file mode keeps root from reading.
        if group[0].setting.scenario == "syntax-unreadable" && fixture.environment.uid == 0 {
            continue;
        }
        let command = fixture.restore(&group[0].setting);
        let words: Vec<_> = command.iter().map(String::as_str).collect();
        let loaded = fixture.try_load(json!({}), &words);
        for case in group {
            let blocked = case.observed != "allowed";
            let target = fixture.fill(&case.target);
            let mut report = |what: String| {
                wrong.push(format!(
                    "{} {:?} {}({}): {what}",
                    case.setting.scenario, case.setting.settings, case.tool, case.target
                ))
            };
            let outcome = match &loaded {
                Err(_) => (case.observed != "no-start").then_some(Outcome::NoLaunch),
                Ok(policy) => {
                    let decision = ClaudeView::new(&policy.settings).decide(&case.tool, &target);
                    let is_after_cd = deliberate(case, Outcome::Looser) == Some("After `cd`");
                    if (decision.effect == Some(Effect::Deny)) != blocked && !is_after_cd {
                        report(format!("check says {:?}", decision.effect));
                    }
                    let denies =
                        file_tool(&case.tool).map(|tool| kernel_denies(policy, tool, &target));
                    let outcome = if blocked {
                        Outcome::Looser
                    } else {
                        Outcome::Stricter
                    };
                    denies
                        .is_some_and(|denies| denies != blocked)
                        .then_some(outcome)
                }
            };
            match outcome.map(|outcome| deliberate(case, outcome).ok_or(outcome)) {
                Some(Ok(difference)) => _ = differences.insert(difference),
                Some(Err(outcome)) => report(format!("{outcome:?}")),
                None => {}
            }
        }
    }
    assert_eq!(wrong, [""; 0]);
    assert_eq!(
        differences.len(),
        6,
        "a difference no longer occurs: {differences:?}"
    );
    for difference in differences {
        assert!(
            MANUAL.contains(&format!("| {difference} |")),
            "docs/rules.md lacks {difference}"
        );
    }
}
