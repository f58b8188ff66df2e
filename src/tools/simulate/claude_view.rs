//! What Claude Code itself decides about a tool call, with its rules on paths taken as written.

use std::path::{Path, PathBuf};

use super::decision::{self, Decision};
use super::operands::{files_named, placed};
use crate::base::resolve::{self, Disk, real_path};
use crate::base::shell;
use crate::claude::rule::{Form, Rule};
use crate::claude::settings::Settings;
use crate::policy::matcher::{FileRule, Mark, Matcher};
use crate::policy::rule::{Effect, FileTool};
use crate::rules::placement::{Anchors, Place};

/// The kind of rule that governs the path which `tool` takes, if it takes one.
pub fn file_tool(tool: &str) -> Option<FileTool> {
    match tool {
        "Read" | "Grep" | "Glob" => Some(FileTool::Read),
        "Edit" | "Write" | "MultiEdit" | "NotebookEdit" => Some(FileTool::Edit),
        _ => None,
    }
}

pub struct ClaudeView<'a> {
    settings: &'a Settings,
    /// The start directory and the additional ones.
    folders: Vec<PathBuf>,
    /// One for each of [`Effect::ALL`].
    matchers: [Matcher; 3],
    rules: Vec<&'a Rule>,
}

impl<'a> ClaudeView<'a> {
    pub fn new(settings: &'a Settings) -> Self {
        let mut disk = Disk::default();
        let folders = Vec::from_iter(
            settings
                .working_dirs()
                .map(|folder| disk.resolve(folder).path),
        );
        let mut rules = Vec::new();
        let matchers = Effect::ALL.map(|effect| {
            let mut matcher = Matcher::new();
            for (index, source) in settings.loaded().enumerate() {
                let anchors = Anchors {
                    relative: &folders,
                    source: &source.anchor,
                    home: &settings.home,
                };
                for rule in source.rules(effect) {
                    let Form::Path { tool, pattern } = &rule.form else {
                        continue;
                    };
                    let file_rule = FileRule {
                        ruling: rules.len() as u32,
                        dirs_only: pattern.dirs_only,
                        ..FileRule::new(*tool, index as u32)
                    };
                    rules.push(rule);
                    for place in Place::all(pattern, anchors, &mut disk) {
                        place.mark(&mut matcher, |base| {
                            Mark::of_rule(file_rule, base, pattern.negated)
                        });
                    }
                }
            }
            matcher
        });
        Self {
            settings,
            folders,
            matchers,
            rules,
        }
    }

    /// `input` is a path, a command line, a URL, or whatever else a rule has in its parentheses.
    pub fn decide(&self, tool: &str, input: &str) -> Decision<'a> {
        let by_name = decision::decide(self.settings, tool, input);
        let script = (tool == "Bash").then(|| shell::parse(input).ok()).flatten();
        let Settings {
            start_dir, home, ..
        } = self.settings;
        let commands = script
            .iter()
            .flat_map(|script| placed(script, start_dir, home));
        let mut files: Vec<_> = commands
            .flat_map(|(command, folder)| files_named(command, &folder, home))
            .collect();
        let mut decisions = vec![by_name];
        if let Some(kind) = file_tool(tool) {
            files.push((kind, self.absolute(input)));
            decisions.push(self.by_place(kind, input));
        }
        for effect in [Effect::Deny, Effect::Ask] {
            let rules = files
                .iter()
                .filter_map(|(kind, path)| self.rule_for(effect, *kind, path));
            decisions.extend(rules.map(|rule| by_rule(effect, rule)));
        }
        // What cannot be read cannot be edited either.
        if matches!(tool, "Edit" | "Write" | "MultiEdit") {
            let whole_tool = decision::decide(self.settings, "Read", input);
            decisions.extend((whole_tool.effect == Some(Effect::Deny)).then_some(whole_tool));
            let rule = self.rule_for(Effect::Deny, FileTool::Read, &self.absolute(input));
            decisions.extend(rule.map(|rule| by_rule(Effect::Deny, rule)));
        }
        let decided = decisions
            .into_iter()
            .filter(|decision| decision.effect.is_some());
        decided
            .min_by_key(|decision| decision.effect)
            .unwrap_or_default()
    }

    /// What holds for a file when no deny or ask rule does.
    fn by_place(&self, kind: FileTool, written: &str) -> Decision<'a> {
        let path = real_path(&self.absolute(written));
        let is_inside = self.folders.iter().any(|folder| path.starts_with(folder));
        let switch = match kind {
            FileTool::Read => "blockReadsOutsideWorkingDirectories",
            FileTool::Edit => "blockWritesOutsideWorkingDirectories",
        };
        let is_blocked = self
            .settings
            .loaded()
            .any(|source| source.is_true(&["permissions", switch]));
        if is_blocked && !is_inside {
            return Decision {
                effect: Some(Effect::Deny),
                rule: None,
            };
        }
        let rule = self.matching(Effect::Allow, kind, &path);
        let is_allowed = rule.is_some() || is_inside && kind == FileTool::Read;
        Decision {
            effect: is_allowed.then_some(Effect::Allow),
            rule,
        }
    }

    /// A deny or ask rule matches the path as it is written, or where it leads.
    fn rule_for(&self, effect: Effect, kind: FileTool, path: &Path) -> Option<&'a Rule> {
        let through_links = || self.matching(effect, kind, &real_path(path));
        self.matching(effect, kind, path).or_else(through_links)
    }

    /// The rule of one list that matches `path` as it is written.
    pub fn matching(&self, effect: Effect, kind: FileTool, path: &Path) -> Option<&'a Rule> {
        // Claude Code never looks whether the path itself is a folder.
        let walk = self.matchers[effect as usize].walk(path, false);
        let first = walk.rules(kind).map(|rule| rule.ruling).min()?;
        Some(self.rules[first as usize])
    }

    fn absolute(&self, written: &str) -> PathBuf {
        resolve::resolve(written, &self.settings.start_dir, &self.settings.home)
    }
}

fn by_rule(effect: Effect, rule: &Rule) -> Decision<'_> {
    Decision {
        effect: Some(effect),
        rule: Some(rule),
    }
}
