//! Which rule covers a path, and which rule covers everything that another rule does.

use std::path::{Path, PathBuf};

use crate::base::domain;
use crate::claude::rule::{Form, Rule, split_rule};
use crate::claude::settings::Settings;
use crate::claude::source::Source;
use crate::policy::path_pattern::{Anchor, PathPattern};
use crate::policy::rule::{Effect, FileTool};
use crate::tools::simulate::claude_view::ClaudeView;
use crate::tools::simulate::decision::{decide, names_tool};

/// Stands for whatever a wildcard could match. Only another wildcard matches it.
const ANYTHING: &str = "\u{1}\u{1}\u{1}";

pub struct Rulebook<'a> {
    pub settings: &'a Settings,
    paths: ClaudeView<'a>,
}

impl<'a> Rulebook<'a> {
    pub fn new(settings: &'a Settings) -> Self {
        Self {
            settings,
            paths: ClaudeView::new(settings),
        }
    }

    /// The rule of one list that governs `tool` on the file `path`. A denied read forbids editing too.
    pub fn covering(&self, effect: Effect, tool: FileTool, path: &Path) -> Option<&'a Rule> {
        let hiding = || self.paths.matching(effect, FileTool::Read, path);
        (self.paths.matching(effect, tool, path))
            .or_else(|| (effect == Effect::Deny).then(hiding)?)
    }

    /// The deny rule that hides the file `path`.
    pub fn hiding(&self, path: &Path) -> Option<&'a Rule> {
        self.covering(Effect::Deny, FileTool::Read, path)
    }

    /// The deny or ask rule that decides every call which `allow`, a rule of `source`, matches.
    pub fn shadowing(&self, source: &Source, allow: &Rule) -> Option<(Effect, &'a Rule)> {
        let settings = self.settings;
        let (tool, argument) = split_rule(&allow.text)?;
        let argument = argument.unwrap_or("*");
        let stronger = |covers: &dyn Fn(Effect) -> Option<&'a Rule>| {
            [Effect::Deny, Effect::Ask]
                .into_iter()
                .find_map(|effect| Some((effect, covers(effect)?)))
        };
        let any_rule = |covers: &dyn Fn(&Form) -> bool| {
            stronger(&|effect| settings.rules(effect).find(|rule| covers(&rule.form)))
        };
        let whole_tool = |form: &Form| matches!(form, Form::Tool { name, argument: None } if names_tool(name, &tool.replace('*', ANYTHING)));
        match &allow.form {
            Form::NoEffect { .. } => None,
            Form::Bash(_) => {
                let decision = decide(
                    settings,
                    tool,
                    &with_spaced_wildcard(argument).replace('*', ANYTHING),
                );
                decision
                    .effect
                    .filter(|effect| *effect != Effect::Allow)
                    .zip(decision.rule)
            }
            Form::Domain(host) => any_rule(&|form| {
                whole_tool(form)
                    || matches!(form, Form::Domain(other) if domain::matches(other, &host.replace('*', ANYTHING)))
            }),
            Form::Tool { .. } => any_rule(&|form| whole_tool(form) || *form == allow.form),
            Form::Path { tool, pattern } => any_rule(&whole_tool).or_else(|| {
                let sample = sample_path(settings, source, pattern, argument)?;
                stronger(&|effect| self.covering(effect, *tool, &sample))
            }),
        }
    }
}

/// A Bash pattern with the older `x:*` written as `x *`.
pub fn with_spaced_wildcard(pattern: &str) -> String {
    pattern
        .strip_suffix(":*")
        .map_or_else(|| pattern.to_owned(), |prefix| format!("{prefix} *"))
}

/// A path that an allow rule matches, with [`ANYTHING`] for each wildcard.
fn sample_path(
    settings: &Settings,
    source: &Source,
    pattern: &PathPattern,
    written: &str,
) -> Option<PathBuf> {
    if pattern.negated || written.contains(['[', '\\']) {
        return None;
    }
    let start = match pattern.anchor {
        Anchor::Relative => &settings.start_dir,
        Anchor::Source => &source.anchor,
        Anchor::Home => &settings.home,
        Anchor::Root => Path::new("/"),
    };
    let rest = written
        .trim_start_matches("./")
        .trim_start_matches("~/")
        .trim_start_matches('/');
    Some(start.join(rest.replace("**", "*/*").replace('*', ANYTHING)))
}
