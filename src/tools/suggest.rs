//! `permbox suggest`: allow rules for the read-only calls that keep coming back, and grants for what the sandbox refused.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::Result;
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::commands::{Group, Reason, group_command, group_mcp_tool, label};
use super::grants::{self, Refusal};
use super::secrets::internal_hosts;
use super::transcript::{self, Call, Coverage, Outcome};
use super::{Project, Report, counted, describe_coverage, diff_lines};
use crate::base::shell;
use crate::base::text::shell_word;
use crate::claude::editor::SettingsFile;
use crate::claude::settings::Settings;
use crate::policy::rule::Effect;
use crate::tools::simulate::decision::decide;

const MIN_COUNT: u64 = 3;
const MAX_RULES: usize = 20;
/// Distinct groups that one thread counts, so that no history can exhaust memory.
const MAX_GROUPS: usize = 20_000;
/// How many names a line about left-out calls shows.
const NAMES_SHOWN: usize = 6;

#[derive(Serialize)]
pub struct Suggestions {
    rules: Vec<Offer>,
    left_out: Vec<LeftOut>,
    /// What the sandbox refused, grouped by the change that would allow it.
    grants: Vec<Refusal>,
    /// What it refused for a good reason.
    not_granted: Vec<Refusal>,
    read: Coverage,
    /// The change that `--write` made.
    diff: Option<String>,
}

#[derive(Serialize)]
struct Offer {
    rule: String,
    count: u64,
    internal_hosts: Vec<String>,
}

#[derive(Serialize)]
struct LeftOut {
    name: String,
    count: u64,
    reason: &'static str,
}

/// The group of each part of a Bash call, or that of an MCP call.
pub fn groups(settings: &Settings, call: &Call) -> Vec<Group> {
    let is_decided = |input: &str| {
        call.outcome == Outcome::Denied || decide(settings, &call.tool, input).rule.is_some()
    };
    if call.tool.starts_with("mcp__") {
        return vec![match group_mcp_tool(&call.tool) {
            Group::Offer(name) if is_decided("") => Group::LeftOut(Reason::Decided, name),
            group => group,
        }];
    }
    if call.tool != "Bash" {
        return Vec::new();
    }
    let Ok(script) = shell::parse(&call.input) else {
        return vec![Group::LeftOut(
            Reason::Unmatchable,
            "a malformed command".to_owned(),
        )];
    };
    let group =
        |command: &shell::Command| match group_command(command, call.outcome == Outcome::Prompted)?
        {
            group @ Group::LeftOut(Reason::BuiltIn, _) => Some(group),
            _ if is_decided(&command.written.join(" ")) => {
                Some(Group::LeftOut(Reason::Decided, label(command.unwrapped())))
            }
            group => Some(group),
        };
    script.commands.iter().filter_map(group).collect()
}

pub fn suggest(project: &Project) -> Result<Suggestions> {
    let settings = &project.settings;
    let (parts, read) = transcript::read(
        &project.transcripts(),
        |counts: &mut FxHashMap<Group, u64>, call| {
            for mut group in groups(settings, call) {
                if counts.len() >= MAX_GROUPS && !counts.contains_key(&group) {
                    group = Group::LeftOut(Reason::Rare, "other".to_owned());
                }
                *counts.entry(group).or_default() += 1;
            }
        },
    );
    let mut counts = BTreeMap::<_, u64>::new();
    for (group, count) in parts.into_iter().flatten() {
        *counts.entry(group).or_default() += count;
    }
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|(_, count)| Reverse(*count));

    let (mut rules, mut left_out) = (Vec::new(), Vec::new());
    for (group, count) in counts {
        match group {
            Group::LeftOut(reason, name) => left_out.push((reason, name, count)),
            Group::Offer(rule) if count < MIN_COUNT => left_out.push((Reason::Rare, rule, count)),
            Group::Offer(rule) if rules.len() == MAX_RULES => {
                left_out.push((Reason::BeyondTop, rule, count))
            }
            Group::Offer(rule) => rules.push(Offer {
                internal_hosts: internal_hosts(&rule),
                rule,
                count,
            }),
        }
    }
    left_out.sort_by_key(|(reason, ..)| *reason);
    let left_out = left_out
        .into_iter()
        .map(|(reason, name, count)| LeftOut {
            name,
            count,
            reason: reason.text(),
        })
        .collect();
    let (grants, not_granted) = grants::review(project)?
        .refusals
        .into_iter()
        .partition(|refusal| refusal.advisable);
    Ok(Suggestions {
        rules,
        left_out,
        grants,
        not_granted,
        read,
        diff: None,
    })
}

impl Suggestions {
    /// Adds the allow rules to `file`, which is relative to the project's folder.
    pub fn write(&mut self, project: &Project, file: &str) -> Result<()> {
        project.ensure_is_project()?;
        let mut file = SettingsFile::open(&project.folder().join(file))?;
        for offer in &self.rules {
            file.add_rule(Effect::Allow, &offer.rule);
        }
        self.diff = Some(file.diff());
        file.save()
    }

    fn rule_lines(&self) -> Vec<String> {
        if self.rules.is_empty() {
            return vec![format!(
                "No read-only call that needs a rule was seen {MIN_COUNT} times or more."
            )];
        }
        let mut lines = vec!["Read-only calls that you could allow:".to_owned()];
        for Offer {
            rule,
            count,
            internal_hosts,
        } in &self.rules
        {
            lines.push(format!("{count:>7}  {rule}"));
            lines.extend(internal_hosts.iter().map(|host| {
                format!("         names the internal host {host}; --local keeps it out of the shared file")
            }));
        }
        lines
    }

    fn left_out_lines(&self) -> Vec<String> {
        let line = |same_reason: &[LeftOut]| {
            let shown = same_reason.iter().take(NAMES_SHOWN);
            let mut names: Vec<_> = shown
                .map(|entry| format!("{} ({})", entry.name, entry.count))
                .collect();
            if same_reason.len() > NAMES_SHOWN {
                names.push(format!("and {} more", same_reason.len() - NAMES_SHOWN));
            }
            format!("  {}: {}", same_reason[0].reason, names.join(", "))
        };
        titled(
            "Left out, because:",
            self.left_out
                .chunk_by(|a, b| a.reason == b.reason)
                .map(line),
        )
    }
}

fn refusal_lines(title: &str, refusals: &[Refusal]) -> Vec<String> {
    let lines = |refusal: &Refusal| {
        let first = format!("{:>7}  {}", refusal.count, shell_word(&refusal.target));
        [first, format!("         {}", refusal.change)]
    };
    let rest = (refusals.len() > MAX_RULES)
        .then(|| format!("         and {} more", refusals.len() - MAX_RULES));
    titled(
        title,
        refusals.iter().take(MAX_RULES).flat_map(lines).chain(rest),
    )
}

/// Nothing, if there are no lines.
fn titled(title: &str, lines: impl Iterator<Item = String>) -> Vec<String> {
    let mut lines = lines.peekable();
    let heading = lines.peek().map(|_| [String::new(), title.to_owned()]);
    heading.into_iter().flatten().chain(lines).collect()
}

impl Report for Suggestions {
    fn lines(&self) -> Vec<String> {
        let rules = counted(self.rules.len() as u64, "rule");
        let ending = match &self.diff {
            _ if self.rules.is_empty() => Vec::new(),
            Some(diff) => titled(&format!("Added {rules}:"), diff_lines(diff)),
            None => vec![
                String::new(),
                format!(
                    "`permbox suggest --write` adds the {rules}; with --local, to your personal file."
                ),
            ],
        };
        [
            vec![describe_coverage(&self.read), String::new()],
            self.rule_lines(),
            self.left_out_lines(),
            refusal_lines(
                "Refused by the sandbox, with the narrowest grant:",
                &self.grants,
            ),
            refusal_lines(
                "Refused by the sandbox, and best left so:",
                &self.not_granted,
            ),
            ending,
        ]
        .concat()
    }
}
