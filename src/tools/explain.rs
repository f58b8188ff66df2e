//! The whole policy, spelled out: each rule's status, what is reachable, and this host's walls.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Serialize;
use serde_json::Value;

use super::table::{Cell, Page, Tone, short_path};
use crate::base::environment::Environment;
use crate::claude::rule::split_rule;
use crate::launch::namespaces::try_namespaces;
use crate::plan::Plan;
use crate::plan::host::Host;
use crate::plan::walls::Namespaces;
use crate::policy::access::TEMP_ROOTS;
use crate::policy::grant::{Grant, Purpose};
use crate::policy::hosts::Net;
use crate::policy::path_pattern::Segment;
use crate::policy::ruling::{List, Ruling, Status, Subject};
use crate::rules::exemptions::EXEMPTIONS;
use crate::rules::loaded::LoadedPolicy;
use crate::rules::trust::Request;
use crate::rules::variables::Withheld;

#[derive(Serialize)]
pub struct Explanation<'a> {
    workspace: String,
    profiles: Vec<Profile<'a>>,
    rules: Vec<RuleRow>,
    /// What holds within the enforced rules.
    exemptions: &'static [&'static str],
    grants: &'a [Grant],
    net: Net,
    hosts: Vec<HostRow<'a>>,
    sockets: Vec<String>,
    withheld: Vec<Withheld>,
    /// What the project's own files ask to allow.
    requests: &'a [Request],
    walls: Vec<Wall>,
    /// The command as it would be launched, and the variables that permbox would set.
    command: Vec<String>,
    variables: BTreeMap<String, String>,
    notes: Vec<String>,
}

#[derive(Serialize)]
struct Profile<'a> {
    name: &'a str,
    description: &'a str,
}

#[derive(Serialize)]
struct RuleRow {
    rule: String,
    source: String,
    line: Option<u32>,
    status: Status,
    reason: String,
    list: List,
    /// The absolute patterns that a rule on paths comes to.
    paths: Vec<String>,
}

#[derive(Serialize)]
struct HostRow<'a> {
    host: String,
    allowed: bool,
    source: &'a str,
}

#[derive(Serialize)]
struct Wall {
    name: &'static str,
    available: bool,
    detail: String,
}

fn text(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}

/// The name under which an enum's variant appears in the JSON.
fn label(variant: impl Serialize) -> String {
    match serde_json::to_value(variant) {
        Ok(Value::String(name)) => name,
        _ => String::new(),
    }
}

impl RuleRow {
    fn new(ruling: Ruling) -> Self {
        let paths = match &ruling.subject {
            Subject::Paths {
                roots, segments, ..
            } => {
                let below = spelled(&ruling, segments);
                roots
                    .iter()
                    .map(|root| {
                        text(
                            &below
                                .iter()
                                .fold(root.clone(), |path, name| path.join(name)),
                        )
                    })
                    .collect()
            }
            _ => Vec::new(),
        };
        Self {
            source: ruling.origin.source.to_string(),
            line: ruling.origin.line,
            status: ruling.status,
            reason: ruling.reason.into_owned(),
            list: ruling.list,
            rule: ruling.rule,
            paths,
        }
    }

    fn place(&self, environment: &Environment) -> String {
        let line = self.line.map(|line| format!(":{line}"));
        short_path(&self.source, environment) + &line.unwrap_or_default()
    }
}

/// The names of `segments`, taken from the end of the rule so that they keep their spelling.
fn spelled(ruling: &Ruling, segments: &[Segment]) -> Vec<PathBuf> {
    let written = match ruling.list {
        List::Deny => split_rule(&ruling.rule).and_then(|(_, path)| path),
        _ => None,
    };
    let written = written.unwrap_or(&ruling.rule).trim_end();
    let mut names = written
        .rsplit('/')
        .filter(|name| !matches!(*name, "" | "**" | "." | "~"));
    let name = |segment: &Segment| match segment {
        Segment::AnyDepth => "**".into(),
        _ => names.next().unwrap_or("*").into(),
    };
    let mut spelled: Vec<_> = segments.iter().rev().map(name).collect();
    spelled.reverse();
    spelled
}

fn walls(policy: &LoadedPolicy, host: Host) -> Vec<Wall> {
    let wall = |name, outcome: Result<String, String>| Wall {
        name,
        available: outcome.is_ok(),
        detail: outcome.unwrap_or_else(|why| why),
    };
    let landlock = host.landlock.map(|found| format!("ABI {}", found.abi));
    let namespaces = match (!policy.run.no_namespaces).then(try_namespaces) {
        None => Err("switched off".to_owned()),
        Some(Ok(Namespaces::All)) => Ok("user, network, IPC, PID and mount".to_owned()),
        Some(Ok(_)) => Ok("user, network and IPC".to_owned()),
        Some(Err(error)) => Err(format!("{error:#}; every rule holds without them")),
    };
    vec![wall("Landlock", landlock), wall("namespaces", namespaces)]
}

impl<'a> Explanation<'a> {
    pub fn new(environment: &Environment, policy: &'a Arc<LoadedPolicy>) -> Self {
        let (host, run_dir) = (Host::probe(), Path::new("$TMPDIR"));
        let plan = Plan::new(
            environment,
            policy.clone(),
            host.clone(),
            &policy.command,
            run_dir,
            None,
        );
        let (command, forced, notes) = match plan {
            Ok(plan) => (
                plan.command,
                plan.forced,
                [plan.warnings, plan.notes].concat(),
            ),
            Err(error) => (
                Vec::new(),
                Vec::new(),
                [&policy.notes[..], &[format!("{error:#}")]].concat(),
            ),
        };
        let profiles = policy
            .profiles
            .iter()
            .map(|(name, description)| Profile { name, description });
        let hosts = policy.hosts.entries().map(|entry| HostRow {
            host: entry.pattern.to_string(),
            allowed: entry.allows,
            source: &entry.source,
        });
        Self {
            workspace: text(&policy.workspace),
            profiles: profiles.collect(),
            rules: policy.all_rulings().into_iter().map(RuleRow::new).collect(),
            exemptions: if policy.has_exemptions {
                &EXEMPTIONS
            } else {
                &[]
            },
            grants: &policy.grants,
            net: policy.hosts.net(),
            hosts: hosts.collect(),
            sockets: policy.sockets.iter().map(|socket| text(socket)).collect(),
            withheld: policy.withheld_variables(),
            requests: &policy.requests,
            walls: walls(policy, host),
            command: command.iter().map(|word| text(word.as_ref())).collect(),
            variables: forced.into_iter().collect(),
            notes,
        }
    }

    pub fn show(&self, page: &mut Page, environment: &Environment) {
        page.heading(&format!(
            "Workspace {}",
            short_path(&self.workspace, environment)
        ));
        page.table(self.profiles.iter().map(|profile| {
            [
                format!("profile {}", profile.name).into(),
                Tone::Dim.on(profile.description),
            ]
        }));
        self.show_rules(page, environment);
        self.show_files(page, environment);
        self.show_network(page, environment);
        section(
            page,
            "Variables withheld (--env NAME passes one)",
            self.withheld
                .iter()
                .map(|variable| [Cell::from(&variable.name), Tone::Dim.on(variable.reason)]),
        );
        section(
            page,
            "Asked for by the project's files",
            request_rows(self.requests, environment),
        );
        let walls = self.walls.iter().map(|wall| {
            let state = if wall.available {
                Tone::Good.on("yes")
            } else {
                Tone::Warning.on("no")
            };
            [wall.name.into(), state, Cell::from(&wall.detail)]
        });
        section(
            page,
            "Walls on this host (`permbox doctor` tries them all)",
            walls,
        );
        let set = (self.variables.iter()).map(|(name, value)| [name.into(), Tone::Dim.on(value)]);
        section(
            page,
            &format!("Variables set for `{}`", self.command.join(" ")),
            set,
        );
        section(
            page,
            "Notes",
            self.notes.iter().map(|note| [Tone::Warning.on(note)]),
        );
    }

    /// Rules that share a status and a reason stand under it, so that the reason is read once.
    fn show_rules(&self, page: &mut Page, environment: &Environment) {
        page.heading("Rules");
        let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for row in &self.rules {
            groups
                .entry((row.status, !row.list.denies(), &row.reason))
                .or_default()
                .push(row);
        }
        if groups.is_empty() {
            page.table([["none; `permbox init` writes a starting set".into()]]);
        }
        for ((status, _, reason), rows) in groups {
            let tone = match status {
                Status::Enforced => Tone::Good,
                Status::AtExec => Tone::Warning,
                Status::ClaudeOnly => Tone::Plain,
                Status::NoEffect => Tone::Bad,
            };
            page.line(tone.on(format!("{}: {reason}", label(status))));
            page.table(rows.into_iter().map(|row| {
                let rule = match row.list {
                    List::Deny => row.rule.clone(),
                    list => format!("{list} {}", row.rule),
                };
                let paths = row
                    .paths
                    .iter()
                    .map(|path| match short_path(path, environment) {
                        short if short.starts_with(['/', '~']) => short,
                        short => format!("./{short}"),
                    });
                [
                    rule.into(),
                    paths.collect::<Vec<_>>().join(" ").into(),
                    Tone::Dim.on(row.place(environment)),
                ]
            }));
        }
        let exemptions = self.exemptions.iter().map(|text| ["-".into(), text.into()]);
        section(
            page,
            "Exemptions within enforced rules (--enforce RULE or --profile strict ends them)",
            exemptions,
        );
    }

    fn show_files(&self, page: &mut Page, environment: &Environment) {
        for (title, writable) in [("Writable", true), ("Readable", false)] {
            let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
            for grant in self
                .grants
                .iter()
                .filter(|grant| grant.writable == writable)
            {
                let paths = groups.entry((grant.purpose, &grant.source)).or_default();
                let path = short_path(&grant.path, environment);
                let is_covered = |known: &String| Path::new(&path).starts_with(known);
                if !paths.iter().any(is_covered) {
                    paths.push(path);
                }
            }
            let rows = groups.into_iter().map(|((purpose, source), paths)| {
                let name = source
                    .as_ref()
                    .map_or(label(purpose), |source| short_path(&**source, environment));
                let limit = match writable && purpose == Purpose::Claude {
                    true => " (harmless changes only); its login; this project's transcripts",
                    false => "",
                };
                [Tone::Dim.on(name), (paths.join(" ") + limit).into()]
            });
            let temp = format!(
                "its own TMPDIR, and what this project's runs made in {}",
                TEMP_ROOTS.join(" ")
            );
            section(
                page,
                title,
                rows.chain(writable.then(|| [Tone::Dim.on("temp"), temp.into()])),
            );
        }
    }

    fn show_network(&self, page: &mut Page, environment: &Environment) {
        page.heading(&format!("Reachable (--net {})", label(self.net)));
        let hosts = self.hosts.iter().map(|row| {
            let verdict = if row.allowed {
                Tone::Good.on("allow")
            } else {
                Tone::Bad.on("deny")
            };
            [
                verdict,
                Cell::from(&row.host),
                Tone::Dim.on(short_path(row.source, environment)),
            ]
        });
        let sockets = self.sockets.iter().map(|socket| {
            [
                Tone::Good.on("allow"),
                socket.into(),
                Tone::Dim.on("Unix socket"),
            ]
        });
        let rows: Vec<_> = hosts.chain(sockets).collect();
        match self.net {
            Net::Gate if rows.is_empty() => {
                page.table([["nothing; `permbox allow HOST` adds a host".into()]])
            }
            Net::Open => {
                page.table([["every host that is not denied, except this machine".into()]])
            }
            Net::None => page.table([["no host, whatever is listed".into()]]),
            Net::Gate => {}
        }
        page.table(rows);
    }
}

/// Left out if there is nothing in it.
fn section<const N: usize>(page: &mut Page, title: &str, rows: impl Iterator<Item = [Cell; N]>) {
    let mut rows = rows.peekable();
    if rows.peek().is_some() {
        page.heading(title);
        page.table(rows);
    }
}

pub fn request_rows(
    requests: &[Request],
    environment: &Environment,
) -> impl Iterator<Item = [Cell; 4]> {
    requests.iter().map(|Request { widening, trusted }| {
        let state = if *trusted {
            Tone::Good.on("trusted")
        } else {
            Tone::Warning.on("ignored")
        };
        let file = Tone::Dim.on(short_path(&widening.file, environment));
        [
            state,
            Cell::from(&widening.key),
            Cell::from(&widening.value),
            file,
        ]
    })
}
