//! `permbox insights`: where prompts and denials come from, and the change that would remove each.

mod page;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use jiff::civil::Date;
use jiff::tz::TimeZone;
use serde::Serialize;

use super::commands::{Group, Reason};
use super::grants::{self, Refusal};
use super::rulebook::Rulebook;
use super::transcript::{self, Call, Coverage, Outcome};
use super::{Project, Report, counted, describe_coverage, suggest};
use crate::base::denial::Kind;
use crate::base::files;
use crate::claude::rule::{Rule, host_of};
use crate::claude::settings::Settings;
use crate::policy::rule::{Effect, FileTool};
use crate::state;
use crate::tools::simulate::claude_view::file_tool;
use crate::tools::simulate::decision::decide;

const MAX_ROWS: usize = 15;
/// Distinct rows that one thread counts, so that no history can exhaust memory.
const MAX_DISTINCT_ROWS: usize = 20_000;

#[derive(Serialize)]
pub struct Insights {
    page: PathBuf,
    project: PathBuf,
    total: Counts,
    /// Days on which something happened, in UTC.
    days: BTreeMap<Date, Counts>,
    commands: Vec<Row>,
    rules: Vec<Row>,
    hosts: Vec<Row>,
    files: Vec<Row>,
    /// Calls whose transcript records no decision, which were judged by today's rules.
    estimated_calls: u64,
    read: Coverage,
}

#[derive(Clone, Copy, Default, Serialize)]
struct Counts {
    prompts: u64,
    /// By Claude Code's own rules.
    denials: u64,
    /// By the sandbox.
    refusals: u64,
}

#[derive(Serialize)]
struct Row {
    name: String,
    count: u64,
    change: String,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Table {
    Commands,
    Rules,
    Hosts,
    Files,
}

/// A row's table, name and change.
type Key = (Table, String, String);

#[derive(Default)]
struct Tally {
    days: BTreeMap<Option<Date>, Counts>,
    rows: BTreeMap<Key, u64>,
    estimated_calls: u64,
}

/// Writes the page to `output`, or into the project's state folder.
pub fn write(project: &Project, output: Option<&Path>) -> Result<Insights> {
    let rulebook = Rulebook::new(&project.settings);
    let (parts, read) = transcript::read(&project.transcripts(), |tally: &mut Tally, call| {
        tally.add_call(&rulebook, call)
    });
    let mut tally = parts.into_iter().fold(Tally::default(), Tally::merge);
    let review = grants::review(project)?;
    for (time, count) in review.times {
        tally
            .days
            .entry(Some(TimeZone::UTC.to_datetime(time).date()))
            .or_default()
            .refusals += count;
    }
    for refusal in review.refusals {
        let count = refusal.count;
        tally.add_row(refusal_row(refusal), count);
    }

    let page = match output {
        Some(path) => path.to_owned(),
        None => {
            let folder = state::project_dir(&project.environment, project.workspace());
            files::create_private_dir(&folder)
                .with_context(|| format!("cannot create {}", folder.display()))?;
            folder.join("insights.html")
        }
    };
    let insights = Insights {
        page,
        project: project.folder().to_owned(),
        total: tally
            .days
            .values()
            .copied()
            .fold(Counts::default(), Counts::plus),
        days: tally
            .days
            .iter()
            .filter_map(|(day, counts)| Some(((*day)?, *counts)))
            .collect(),
        commands: tally.top(Table::Commands),
        rules: tally.top(Table::Rules),
        hosts: tally.top(Table::Hosts),
        files: tally.top(Table::Files),
        estimated_calls: tally.estimated_calls,
        read,
    };
    page::save(&insights).with_context(|| {
        format!(
            "cannot write {}; name another file with --output",
            insights.page.display()
        )
    })?;
    Ok(insights)
}

impl Counts {
    fn plus(self, other: Counts) -> Counts {
        Counts {
            prompts: self.prompts + other.prompts,
            denials: self.denials + other.denials,
            refusals: self.refusals + other.refusals,
        }
    }
}

impl Tally {
    fn add_call(&mut self, rulebook: &Rulebook, call: &Call) {
        let is_judged_by_text =
            matches!(call.tool.as_str(), "Bash" | "WebFetch") || call.tool.starts_with("mcp__");
        let is_denial = match call.outcome {
            Outcome::Denied => true,
            Outcome::Prompted => false,
            Outcome::Unknown if is_judged_by_text => {
                self.estimated_calls += 1;
                match decide(rulebook.settings, &call.tool, &call.input).effect {
                    Some(Effect::Allow) => return,
                    effect => effect == Some(Effect::Deny),
                }
            }
            Outcome::Allowed | Outcome::Unknown => return,
        };
        let day = self.days.entry(call.day).or_default();
        *(if is_denial {
            &mut day.denials
        } else {
            &mut day.prompts
        }) += 1;
        for row in call_rows(rulebook, call, is_denial) {
            self.add_row(row, 1);
        }
    }

    fn add_row(&mut self, row: Key, count: u64) {
        if self.rows.len() < MAX_DISTINCT_ROWS || self.rows.contains_key(&row) {
            *self.rows.entry(row).or_default() += count;
        }
    }

    fn merge(mut self, other: Tally) -> Tally {
        for (day, counts) in other.days {
            let known = self.days.entry(day).or_default();
            *known = known.plus(counts);
        }
        other
            .rows
            .into_iter()
            .for_each(|(row, count)| self.add_row(row, count));
        self.estimated_calls += other.estimated_calls;
        self
    }

    fn top(&self, wanted: Table) -> Vec<Row> {
        let rows = self.rows.iter().filter(|((table, ..), _)| *table == wanted);
        let mut rows: Vec<_> = rows
            .map(|((_, name, change), &count)| Row {
                name: name.clone(),
                count,
                change: change.clone(),
            })
            .collect();
        rows.sort_by_key(|row| Reverse(row.count));
        rows.truncate(MAX_ROWS);
        rows
    }
}

const KEEP_OR_NARROW: &str = "Keep it if it guards something, and say so in CLAUDE.md so that Claude stops trying. Otherwise narrow it.";

/// The deny or ask rule that stops `call` today.
fn stopping_rule<'a>(rulebook: &Rulebook<'a>, call: &Call, effect: Effect) -> Option<&'a Rule> {
    let decision = decide(rulebook.settings, &call.tool, &call.input);
    let by_path = || rulebook.covering(effect, file_tool(&call.tool)?, Path::new(&call.input));
    decision
        .rule
        .filter(|_| decision.effect == Some(effect))
        .or_else(by_path)
}

fn call_rows(rulebook: &Rulebook, call: &Call, is_denial: bool) -> Vec<Key> {
    let settings = rulebook.settings;
    let row = |table, name: &str, change: &str| vec![(table, name.to_owned(), change.to_owned())];
    let effect = if is_denial { Effect::Deny } else { Effect::Ask };
    if let Some(rule) = stopping_rule(rulebook, call, effect) {
        let change = if is_denial {
            KEEP_OR_NARROW
        } else {
            "Narrow this ask rule, or move it to `allow`."
        };
        return row(
            Table::Rules,
            &format!("{} ({})", rule.text, rule.origin),
            change,
        );
    }
    let host = host_of(&call.input);
    match (call.tool.as_str(), file_tool(&call.tool)) {
        (tool, _) if is_denial => {
            let change = "No rule here names the call: it was a file rule, another project's, or one since removed.";
            row(Table::Rules, &format!("Other denials of {tool}"), change)
        }
        ("WebFetch", _) if decide(settings, "WebFetch", &call.input).rule.is_some() => {
            row(Table::Hosts, host, ALLOWED_SINCE)
        }
        ("WebFetch", _) => row(
            Table::Hosts,
            host,
            &format!("Allow `WebFetch(domain:{host})`."),
        ),
        (_, Some(FileTool::Edit)) => row(
            Table::Commands,
            "File edits",
            "Use `--permission-mode acceptEdits`; deny rules still hold.",
        ),
        (_, Some(FileTool::Read)) => row(
            Table::Commands,
            "File reads",
            "Add the folder to `additionalDirectories`.",
        ),
        (tool, None) if tool == "Bash" || tool.starts_with("mcp__") => command_rows(settings, call),
        (tool, None) => row(
            Table::Commands,
            tool,
            &format!("Allow `{tool}`, if you trust every use of it."),
        ),
    }
}

const ALLOWED_SINCE: &str = "None: a rule allows it now.";

/// A row for each part of a call that caused its prompt.
fn command_rows(settings: &Settings, call: &Call) -> Vec<Key> {
    let mut groups = suggest::groups(settings, call);
    let is_innocent =
        |group: &Group| matches!(group, Group::LeftOut(Reason::BuiltIn | Reason::Decided, _));
    if groups.iter().all(is_innocent) {
        groups.truncate(1);
    } else {
        groups.retain(|group| !is_innocent(group));
    }
    groups.sort();
    groups.dedup();
    let is_allowed = || decide(settings, &call.tool, &call.input).effect == Some(Effect::Allow);
    let row = |group| match group {
        Group::Offer(rule) => {
            let name = rule
                .strip_prefix("Bash(")
                .map_or(&*rule, |rest| rest.trim_end_matches([' ', '*', ')']));
            (
                Table::Commands,
                name.to_owned(),
                format!("It only reads: allow `{rule}`."),
            )
        }
        Group::LeftOut(reason, name) => {
            let change = match reason {
                Reason::BuiltIn | Reason::Decided if is_allowed() => ALLOWED_SINCE,
                Reason::BuiltIn | Reason::Decided => {
                    "It named a path outside the project, or used `$(…)` or a loop. Add the folder, or ask for plain commands."
                }
                Reason::RunsProjectCode if !name.ends_with(" run") => &format!(
                    "Allow `Bash({name} *)`. It runs the project's code, so use `permbox run`."
                ),
                Reason::RunsProjectCode => {
                    "Allow the exact command; `permbox init` does for the usual ones."
                }
                Reason::Credential => {
                    "Move the credential into a variable, then allow the exact command."
                }
                Reason::Unknown | Reason::Unmatchable => {
                    "Allow the exact command, if you know that it is safe."
                }
                _ => {
                    "No narrow rule is safe. Keep the prompt, or use auto mode under `permbox run`."
                }
            };
            (Table::Commands, name, change.to_owned())
        }
    };
    groups.into_iter().map(row).collect()
}

fn refusal_row(
    Refusal {
        kind,
        target,
        rule,
        change,
        advisable,
        ..
    }: Refusal,
) -> Key {
    let change = match advisable {
        true => format!("`{change}`"),
        false => format!("Best left so: {change}."),
    };
    match (rule, kind) {
        (Some(rule), _) => (Table::Rules, rule, KEEP_OR_NARROW.to_owned()),
        (None, Kind::Connect) => (Table::Hosts, target, change),
        (None, _) => (Table::Files, target, change),
    }
}

impl Report for Insights {
    fn lines(&self) -> Vec<String> {
        let Counts {
            prompts,
            denials,
            refusals,
        } = self.total;
        let counts = [
            (prompts, "prompt"),
            (denials, "rule denial"),
            (refusals, "sandbox refusal"),
        ];
        vec![
            describe_coverage(&self.read),
            counts.map(|(count, noun)| counted(count, noun)).join(", ") + ".",
            format!("Wrote {}", self.page.display()),
        ]
    }
}
