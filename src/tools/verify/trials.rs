//! Decides what `verify` tries for each rule, and makes the files that this needs in a scratch folder.

use std::collections::{HashMap, VecDeque};
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use nix::unistd::AccessFlags;

use super::probe::Probe;
use crate::base::denial::Kind;
use crate::base::files;
use crate::base::path::base_name;
use crate::claude::rule::split_rule;
use crate::policy::decide::Operation;
use crate::policy::hosts::Net;
use crate::policy::path_pattern::literal_pattern;
use crate::policy::rule::FileTool;
use crate::policy::ruling::{List, Ruling, Subject};
use crate::rules::loaded::LoadedPolicy;
use crate::state::config::Config;

/// How many folder entries are searched for a file that a rule covers.
const SEARCH_LIMIT: usize = 200_000;
const CONTROL: &str = "permbox-control";
const CONTROL_HOST: &str = "permbox-control.test";

/// Something that must be refused, beside something like it that must not.
pub struct Trial {
    pub attempt: Probe,
    pub control: Probe,
    pub is_made_up: bool,
}

/// Why there is no trial.
pub type Planned = Result<Trial, &'static str>;

pub struct Planner<'a> {
    /// Writable inside.
    folder: &'a Path,
    /// The sandbox's options. A trial may add a grant for its control, or a rule for its stand-in.
    flags: &'a mut Config,
    /// A file of the user's for each rule that refuses one, by the rule's source and text.
    covered: HashMap<(String, String), PathBuf>,
    placeholders: usize,
    has_network: bool,
}

impl<'a> Planner<'a> {
    pub fn new(policy: &LoadedPolicy, folder: &'a Path, flags: &'a mut Config) -> io::Result<Self> {
        script(&folder.join(CONTROL))?;
        flags.write.push(folder.to_owned());
        flags.allow_hosts.push(CONTROL_HOST.to_owned());
        Ok(Self {
            folder,
            flags,
            covered: covered_files(policy),
            placeholders: 0,
            has_network: policy.hosts.net() != Net::None,
        })
    }

    pub fn plan(&mut self, ruling: &Ruling) -> io::Result<Planned> {
        let argument = split_rule(&ruling.rule).and_then(|(_, argument)| argument);
        let written = argument
            .filter(|_| ruling.list == List::Deny)
            .unwrap_or(&ruling.rule);
        match &ruling.subject {
            Subject::Paths { tool, .. } => self.for_path(ruling, *tool, written),
            Subject::Program(pattern) => {
                let line = written
                    .strip_suffix(":*")
                    .unwrap_or(written)
                    .replace('*', "x");
                let mut words = line.split_whitespace().map(str::to_owned);
                let name = words.next().unwrap_or_default();
                let name = if pattern.name_is_open() {
                    base_name(&name)
                } else {
                    pattern.program()
                };
                self.for_program(name, words.collect())
            }
            Subject::Host(pattern) => Ok(self.for_host(pattern)),
            Subject::None => Ok(Err("it only narrows another rule")),
        }
    }

    fn for_path(&mut self, ruling: &Ruling, tool: FileTool, written: &str) -> io::Result<Planned> {
        let probe = match tool {
            FileTool::Read => Probe::Read,
            FileTool::Edit => Probe::Write,
        };
        let trial = |path, is_made_up| Trial {
            attempt: probe(path),
            control: probe(self.folder.join(CONTROL)),
            is_made_up,
        };
        // A refusal names an entry of a sandbox list after that list.
        let names = [
            ruling.rule.clone(),
            format!("{} {}", ruling.list, ruling.rule),
        ];
        let covered = |name| self.covered.get(&(ruling.origin.to_string(), name));
        if let Some(file) = names.into_iter().find_map(covered) {
            return Ok(Ok(trial(file.clone(), false)));
        }
        let pattern: Vec<_> = written
            .trim()
            .split('/')
            .filter(|name| !["", ".", "..", "~"].contains(name))
            .collect();
        let pattern = pattern.join("/");
        let root = self.folder.join(self.placeholders.to_string());
        // In a folder, so that it also suits a rule that names only folders.
        let file = root.join(example_of(&pattern)).join("file");
        if fs::create_dir_all(file.with_file_name(""))
            .and_then(|()| fs::write(&file, ""))
            .is_err()
        {
            return Ok(Err("no file has this name, and none can be made"));
        }
        let trial = trial(file, true);
        self.placeholders += 1;
        let root = literal_pattern(&root.to_string_lossy());
        self.flags.deny.push(format!("{tool:?}(/{root}/{pattern})"));
        Ok(Ok(trial))
    }

    /// Never the real program: if the rule did not hold, it would run.
    fn for_program(&mut self, name: &str, arguments: Vec<String>) -> io::Result<Planned> {
        let folder = self.folder.join("programs");
        fs::create_dir_all(&folder)?;
        if script(&folder.join(name)).is_err() {
            return Ok(Err("no program can have this name"));
        }
        Ok(Ok(Trial {
            attempt: Probe::Start(folder.join(name), arguments.clone()),
            control: Probe::Start(self.folder.join(CONTROL), arguments),
            is_made_up: true,
        }))
    }

    fn for_host(&mut self, pattern: &str) -> Planned {
        if !self.has_network {
            return Err("no host can be reached at all");
        }
        if pattern.contains(':')
            || !pattern.contains(char::is_alphabetic)
            || pattern.ends_with("localhost")
        {
            return Err("only dialling the host would show it");
        }
        // Allowed too, or the default would refuse it with or without the rule.
        let host = pattern.replace('*', "x");
        self.flags.allow_hosts.push(host.clone());
        Ok(Trial {
            attempt: Probe::Resolve(host),
            control: Probe::Resolve(CONTROL_HOST.to_owned()),
            is_made_up: false,
        })
    }
}

fn script(path: &Path) -> io::Result<()> {
    fs::write(path, "#!/bin/sh\n")?;
    fs::set_permissions(path, Permissions::from_mode(0o700))
}

/// A path that `pattern` matches.
fn example_of(pattern: &str) -> String {
    let mut example = String::new();
    let mut rest = pattern.chars();
    while let Some(character) = rest.next() {
        match character {
            '*' | '?' => example.push('x'),
            '\\' => example.extend(rest.next()),
            '[' => {
                let members: Vec<_> = rest.by_ref().take_while(|&member| member != ']').collect();
                example.extend(members.into_iter().find(|&member| member != '\\'));
            }
            _ => example.push(character),
        }
    }
    example
}

/// Only files that the user can open outside count, so that a refusal inside is the sandbox's.
fn covered_files(policy: &LoadedPolicy) -> HashMap<(String, String), PathBuf> {
    let mut covered = HashMap::new();
    let mut queue = VecDeque::from(policy.restricted_roots());
    let mut budget = SEARCH_LIMIT;
    while let Some(path) = queue.pop_front() {
        let Ok(metadata) = path.symlink_metadata() else {
            continue;
        };
        if metadata.is_dir() && policy.may_restrict_below(&path) {
            let before = queue.len();
            let entries = files::entries(&path);
            queue.extend(entries.take(budget).map(|entry| entry.path()));
            budget -= queue.len() - before;
        } else if metadata.is_file() {
            let access = policy.access(&path, false);
            let is_denied = |operation| !access.with_owner(|| true).decide(operation).is_allowed();
            let (kind, needed) = match (is_denied(Operation::Read), is_denied(Operation::Write)) {
                (true, _) if !access.template => (Kind::Read, AccessFlags::R_OK),
                (false, true) => (Kind::Write, AccessFlags::W_OK),
                _ => continue,
            };
            if nix::unistd::access(&path, needed).is_ok() {
                let cause = policy.file_cause(&path, false, kind);
                covered.entry((cause.source, cause.rule)).or_insert(path);
            }
        }
    }
    covered
}
