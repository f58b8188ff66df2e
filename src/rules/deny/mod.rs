//! Gives each deny rule its status, and puts the enforced ones on paths into the matcher.

mod settings_files;
mod worktrees;

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};

use self::worktrees::{is_relative, starts_in_project};
use super::builder::Builder;
use super::exemptions;
use super::layers::{Author, Layer, Layers};
use super::network::Network;
use super::placement::{Anchors, Place};
use super::trust::Trust;
use super::workspace::is_admitted;
use crate::base::path::is_within;
use crate::claude::rule::{Form, Rule};
use crate::claude::settings::Settings;
use crate::claude::source::{SandboxPath, Source};
use crate::policy::command_pattern::{BashKind, BashPattern};
use crate::policy::grant::Purpose;
use crate::policy::matcher::{FileRule, Mark, Zone};
use crate::policy::path_pattern::{PathPattern, Segment};
use crate::policy::rule::{Effect, FileTool, Origin, Scope};
use crate::policy::ruling::{List, Ruling, Status, Subject};

/// Rules with wildcards may have to be tried one by one, on each call that is judged.
const MAX_WILDCARD_RULES: usize = 10_000;

pub struct Judge<'a, 'b> {
    pub builder: &'a mut Builder<'b>,
    pub network: &'a mut Network,
    pub settings: &'a Settings,
    pub layers: &'a Layers,
    pub trust: &'a Trust<'a>,
    /// The base names that the command is launched under.
    pub launched: Vec<String>,
    pub is_claude: bool,
    pub rulings: Vec<Ruling>,
}

/// What is the same for all the rules of one file.
#[derive(Clone, Copy)]
struct Context<'a> {
    source: u32,
    anchors: Anchors<'a>,
    /// From permbox's own `deny`, which Claude Code never sees.
    is_own: bool,
    excepted: &'a [Rule],
    enforced: &'a [Rule],
}

/// The rules of one of permbox's own lists.
fn own_rules<'a>(
    layers: &'a Layers,
    flag: &str,
    list: impl Fn(&'a crate::state::config::Config) -> &'a Vec<String>,
) -> Result<(Vec<&'a Layer>, Vec<Rule>)> {
    let parse = |(layer, text): (&'a Layer, &String)| {
        let origin = Origin {
            scope: Scope::CommandLine,
            source: layer.source(flag),
            line: None,
        };
        let rule = Rule::parse(text, Effect::Deny, origin);
        if matches!(rule.form, Form::NoEffect { .. } | Form::Tool { .. }) {
            let reason = rule.left_to_claude(Effect::Deny).reason;
            bail!("{}: cannot use {text}: {reason}", rule.origin);
        }
        Ok((layer, rule))
    };
    layers.items(list).map(parse).collect()
}

impl Judge<'_, '_> {
    pub fn run(mut self) -> Result<Vec<Ruling>> {
        let (settings, home) = (self.settings, &self.builder.environment.home);
        let (except_layers, excepted) = own_rules(self.layers, "--except", |c| &c.except)?;
        let (enforce_layers, enforced) = own_rules(self.layers, "--enforce", |c| &c.enforce)?;
        let (deny_layers, denied) = own_rules(self.layers, "--deny", |config| &config.deny)?;
        check_wildcard_count(settings, &denied)?;
        let bases = self.bases();
        let context = |source: usize, anchor, is_own| Context {
            source: source as u32,
            anchors: Anchors {
                relative: &bases,
                source: anchor,
                home,
            },
            is_own,
            excepted: &excepted,
            enforced: &enforced,
        };
        for (index, source) in settings.sources.iter().enumerate() {
            let context = context(index, &source.anchor, false);
            source.deny.iter().for_each(|rule| self.deny(rule, context));
            self.sandbox_lists(source, context.source);
            (self.network).allow_from(source, settings, self.trust, &mut self.rulings);
        }
        for (layer, rule) in deny_layers.iter().zip(&denied) {
            // Each layer is a file of its own, so that one's `!` cannot undo another's rule.
            let position = self
                .layers
                .iter()
                .position(|other| std::ptr::eq(other, *layer));
            let index = settings.sources.len() + position.unwrap_or_default();
            self.deny(rule, context(index, &layer.start, true));
            if let Some(ruling) = self.rulings.last().filter(|last| {
                last.status == Status::ClaudeOnly || why_dead(rule, &layer.start).is_some()
            }) {
                bail!(
                    "{}: cannot enforce {}: {}",
                    rule.origin,
                    rule.text,
                    ruling.reason
                );
            }
        }
        for (layer, rule) in except_layers.iter().zip(&excepted) {
            self.except(rule, context(0, &layer.start, true).anchors)?;
        }
        let named = (enforce_layers.iter().zip(&enforced)).chain(
            (except_layers.iter().zip(&excepted))
                .filter(|(_, rule)| !matches!(rule.form, Form::Path { .. })),
        );
        for (_, rule) in named.filter(|(layer, _)| layer.author == Author::Flags) {
            let mut all = settings
                .sources
                .iter()
                .flat_map(|source| &source.deny)
                .chain(&denied);
            ensure!(
                all.any(|known| known.form == rule.form),
                "{}: there is no deny rule {}; `permbox explain` lists them",
                rule.origin,
                rule.text
            );
        }
        self.mark_worktrees();
        self.open_settings_files()?;
        self.builder.notes.extend(dead_rules_note(settings));
        Ok(self.rulings)
    }

    /// Where relative rules start: the start directory, the workspace and each additional directory.
    fn bases(&self) -> Vec<PathBuf> {
        let mut bases = vec![self.builder.environment.cwd.clone()];
        for grant in &self.builder.grants {
            if grant.purpose == Purpose::Workspace && !bases.contains(&grant.path) {
                bases.push(grant.path.clone());
            }
        }
        bases
    }

    fn deny(&mut self, rule: &Rule, context: Context) {
        let names_it = |other: &&Rule| other.form == rule.form;
        let no_exemptions = context.enforced.iter().any(|other| names_it(&other))
            || self.layers.any(|config| config.no_exemptions);
        let may_be_exempt = !no_exemptions && !context.is_own;
        let ruling =
            |status, reason| Ruling::new(&rule.text, &rule.origin, List::Deny, status, reason);
        let exception = (context.excepted.iter().find(names_it))
            .filter(|_| rule.origin.scope != Scope::Managed);
        let mut ruling = match (&rule.form, exception) {
            (_, Some(exception)) => {
                let status = match context.is_own {
                    true => Status::NoEffect,
                    false => Status::ClaudeOnly,
                };
                let reason = format!("excepted by {}", exception.origin);
                Ruling::new(&rule.text, &rule.origin, List::Deny, status, reason)
            }
            (Form::Path { tool, pattern }, _) => {
                let places = Place::all(pattern, context.anchors, &mut self.builder.disk);
                let exemption = (may_be_exempt && !pattern.negated)
                    .then(|| self.path_exemption(*tool, pattern, &places));
                match exemption.flatten() {
                    Some(reason) => ruling(Status::ClaudeOnly, reason),
                    None => {
                        let file_rule = FileRule {
                            dirs_only: pattern.dirs_only,
                            no_exemptions,
                            ..self.file_rule(*tool, context.source, &rule.origin)
                        };
                        self.enforce_pattern(rule, pattern, &places, file_rule)
                    }
                }
            }
            (Form::Bash(pattern), _) => {
                let exemption = may_be_exempt.then(|| self.program_exemption(rule, pattern));
                let (status, reason) = match (pattern.kind(), exemption.flatten()) {
                    (BashKind::Text(text), _) => (Status::ClaudeOnly, text.reason()),
                    (_, Some(reason)) => (Status::ClaudeOnly, reason),
                    (BashKind::Program, _) => (
                        Status::Enforced,
                        "the program cannot be run or read, by any path; an applet of a multi-call \
                         binary such as busybox is refused only by its name",
                    ),
                    (BashKind::Arguments, _) => (
                        Status::AtExec,
                        "matched against the arguments of every program that starts",
                    ),
                };
                Ruling {
                    subject: Subject::Program(pattern.clone()),
                    ..ruling(status, reason)
                }
            }
            (Form::Domain(host), _) => {
                self.network
                    .deny(host, &rule.text, &rule.origin, List::Deny, may_be_exempt)
            }
            _ => rule.left_to_claude(Effect::Deny),
        };
        // Its marks stay, since Claude Code too applies it to whatever it does match.
        if let Some((reason, _)) = why_dead(rule, context.anchors.source)
            && ruling.status.is_held()
        {
            (ruling.status, ruling.reason) = (Status::NoEffect, reason.into());
        }
        self.rulings.push(ruling);
    }

    fn path_exemption(
        &mut self,
        tool: FileTool,
        pattern: &PathPattern,
        places: &[Place],
    ) -> Option<&'static str> {
        let anchored = places.first().filter(|place| place.literal.is_some());
        if let Some((root, rest)) = anchored.map(Place::narrowed) {
            let is_whole = (rest.iter())
                .all(|segment| !is_wildcard(segment) && !matches!(segment, Segment::Name(_)));
            if is_whole && self.is_claude && self.builder.is_agent_state(root, self.settings) {
                return Some(
                    "it is aimed at Claude Code's own state, without which it cannot log in or save",
                );
            }
            if is_whole && self.builder.is_cache(root) {
                return Some(
                    "it is aimed at a download cache; what is beside the cache stays closed",
                );
            }
        }
        exemptions::for_path(tool, pattern)
    }

    fn program_exemption(&mut self, rule: &Rule, pattern: &BashPattern) -> Option<&'static str> {
        let is_launched = pattern.kind() == BashKind::Program
            && (self.launched.iter()).any(|name| pattern.matches_argv(name.as_ref(), &[]));
        let underneath = exemptions::for_program(&rule.text, pattern);
        if is_launched && underneath.is_none() && !self.is_claude {
            self.builder.notes.push(format!(
                "{} ({}) is not enforced, because it names the command that you launched",
                rule.text, rule.origin
            ));
        }
        underneath.or(is_launched.then_some("it names the command that is launched"))
    }

    fn file_rule(&self, tool: FileTool, source: u32, origin: &Origin) -> FileRule {
        FileRule {
            ruling: self.rulings.len() as u32,
            managed: origin.scope == Scope::Managed,
            ..FileRule::new(tool, source)
        }
    }

    fn enforce_pattern(
        &mut self,
        rule: &Rule,
        pattern: &PathPattern,
        places: &[Place],
        file_rule: FileRule,
    ) -> Ruling {
        let ruling = |reason| {
            Ruling::new(
                &rule.text,
                &rule.origin,
                List::Deny,
                Status::Enforced,
                reason,
            )
        };
        for place in places {
            let file_rule = self.fitted(file_rule, place);
            let mark = |base| Mark::of_rule(file_rule, base, pattern.negated);
            self.mark(place, starts_in_project(pattern), mark);
        }
        match pattern.negated {
            true => ruling("it reopens what earlier relative rules of its file match"),
            false => Ruling {
                subject: subject(file_rule, places),
                ..ruling(effect_of(file_rule.tool))
            },
        }
    }

    /// A wildcard gives way in dependencies that it meets on its way down, not in those that it starts in.
    fn fitted(&self, file_rule: FileRule, place: &Place) -> FileRule {
        let wildcard = place.segments.last().is_some_and(is_wildcard);
        let starts_outside =
            || self.builder.matcher.walk(place.narrowed().0, true).zone() == Zone::Project;
        FileRule {
            wildcard,
            yields_to_dependencies: wildcard
                && place.segments.contains(&Segment::AnyDepth)
                && starts_outside(),
            ..file_rule
        }
    }

    fn sandbox_lists(&mut self, source: &Source, index: u32) {
        let no_exemptions = self.layers.any(|config| config.no_exemptions);
        let lists = [
            (List::DenyRead, FileTool::Read, &source.deny_read),
            (List::DenyWrite, FileTool::Edit, &source.deny_write),
        ];
        for (list, tool, entries) in lists {
            for entry in entries {
                let place = Place::of_sandbox_path(entry, &mut self.builder.disk);
                let file_rule = FileRule {
                    from_sandbox_list: true,
                    no_exemptions,
                    ..self.file_rule(tool, index, &entry.origin)
                };
                let file_rule = self.fitted(file_rule, &place);
                self.mark(&place, is_relative(entry), |_| Mark::Deny(file_rule));
                self.rulings.push(Ruling {
                    subject: subject(file_rule, &[place]),
                    ..Ruling::new(
                        &entry.text,
                        &entry.origin,
                        list,
                        Status::Enforced,
                        effect_of(tool),
                    )
                });
            }
        }
        source
            .allow_read
            .iter()
            .for_each(|entry| self.allow_read(entry, index));
        for entry in &source.denied_domains {
            let ruling = self.network.deny(
                &entry.text,
                &entry.text,
                &entry.origin,
                List::DeniedDomains,
                !no_exemptions,
            );
            self.rulings.push(ruling);
        }
        let idle =
            |text, origin, list, reason| Ruling::new(text, origin, list, Status::NoEffect, reason);
        for entry in source
            .allow_write
            .iter()
            .filter(|entry| !entry.segments.is_empty())
        {
            let reason = "on Linux, Claude Code skips a wildcard in this list; name a folder";
            self.rulings
                .push(idle(&entry.text, &entry.origin, List::AllowWrite, reason));
        }
        for entry in &source.excluded_commands {
            let reason = "no command can leave the sandbox; grant what it needs instead";
            self.rulings.push(idle(
                &entry.text,
                &entry.origin,
                List::ExcludedCommands,
                reason,
            ));
        }
    }

    fn allow_read(&mut self, entry: &SandboxPath, index: u32) {
        let place = Place::of_sandbox_path(entry, &mut self.builder.disk);
        // Within the workspace, it needs trust only if there is another file's list to undo.
        let mut others = self.settings.sources.iter().enumerate();
        let widens = !is_within(place.narrowed().0, self.builder.workspace)
            || others.any(|(other, source)| other as u32 != index && !source.deny_read.is_empty());
        let (scope, reason) = match widens && is_admitted(self.trust, "allowRead", entry) {
            true => (None, "it reopens within denyRead"),
            false => (
                Some(index),
                "it reopens within the denyRead of its own file",
            ),
        };
        self.reopen(place, is_relative(entry), Mark::AllowRead(scope));
        let ruling = Ruling::new(
            &entry.text,
            &entry.origin,
            List::AllowRead,
            Status::Enforced,
            reason,
        );
        self.rulings.push(ruling);
    }

    fn except(&mut self, rule: &Rule, anchors: Anchors) -> Result<()> {
        if let Form::Path { tool, pattern } = &rule.form {
            ensure!(
                !pattern.negated,
                "{}: cannot use {}: an exception takes no `!`",
                rule.origin,
                rule.text
            );
            for place in Place::all(pattern, anchors, &mut self.builder.disk) {
                self.reopen(place, starts_in_project(pattern), Mark::Except(*tool));
            }
        }
        Ok(())
    }

    /// What reopens must not follow a symlink that was planted to point at a secret.
    fn reopen(&mut self, mut place: Place, in_project: bool, mark: Mark) {
        place
            .literal
            .take_if(|(real, _)| !self.builder.is_sound(real, None));
        self.mark(&place, in_project, |_| mark);
    }
}

fn check_wildcard_count(settings: &Settings, own: &[Rule]) -> Result<()> {
    let has_glob = |segments: &[Segment]| segments.iter().any(|s| matches!(s, Segment::Glob(_)));
    let rules = settings.sources.iter().flat_map(|source| &source.deny);
    let rules = rules.chain(own).filter(|rule| match &rule.form {
        Form::Path { pattern, .. } => has_glob(&pattern.segments),
        Form::Bash(pattern) => !pattern.is_exact(),
        _ => false,
    });
    let entries = (settings.sources.iter())
        .flat_map(|source| source.deny_read.iter().chain(&source.deny_write))
        .filter(|entry| has_glob(&entry.segments));
    let mut origins = (rules.map(|rule| &rule.origin)).chain(entries.map(|entry| &entry.origin));
    match origins.nth(MAX_WILDCARD_RULES) {
        Some(origin) => bail!(
            "{origin}: there are more than {MAX_WILDCARD_RULES} deny rules with a wildcard, \
             which would slow every command down; replace them with fewer, wider ones"
        ),
        None => Ok(()),
    }
}

/// Why a deny rule denies nothing, if that is so, and the spelling that works.
fn why_dead(rule: &Rule, anchor: &Path) -> Option<(String, Option<String>)> {
    if let Form::NoEffect { spelling, .. } = &rule.form {
        let reason = rule.left_to_claude(Effect::Deny).reason;
        return Some((reason.into_owned(), spelling.clone()));
    }
    let mistake = rule.mistake(anchor).filter(|mistake| mistake.is_certain)?;
    let reason = format!("{}; write {}", mistake.message, mistake.spelling);
    Some((reason, Some(mistake.spelling)))
}

/// One line on the deny rules that deny nothing, unless their working spelling is there too.
fn dead_rules_note(settings: &Settings) -> Option<String> {
    let rules = || {
        (settings.sources.iter())
            .flat_map(|source| source.deny.iter().map(|rule| (rule, &source.anchor)))
    };
    let written: HashSet<_> = rules().map(|(rule, _)| &rule.text).collect();
    let mut dead = rules().filter_map(|(rule, anchor)| {
        let (reason, spelling) = why_dead(rule, anchor)?;
        (!spelling.is_some_and(|text| written.contains(&text))).then_some((rule, reason))
    });
    let (first, reason) = dead.next()?;
    let others = match dead.count() {
        0 => String::new(),
        count => format!(" (`permbox lint` lists {count} more)"),
    };
    Some(format!(
        "{}: {:?} denies nothing: {reason}{others}",
        first.origin, first.text
    ))
}

/// `*.pem`, as opposed to a name or to `*`.
fn is_wildcard(segment: &Segment) -> bool {
    matches!(segment, Segment::Glob(glob) if !glob.matches(""))
}

fn effect_of(tool: FileTool) -> &'static str {
    match tool {
        FileTool::Read => "no process can read, change, link, move or delete a match",
        FileTool::Edit => "no process can create, change, move or delete a match",
    }
}

fn subject(file_rule: FileRule, places: &[Place]) -> Subject {
    let segments = places.first().map(|place| place.narrowed().1.to_vec());
    Subject::Paths {
        tool: file_rule.tool,
        roots: places
            .iter()
            .map(|place| place.narrowed().0.to_owned())
            .collect(),
        segments: segments.unwrap_or_default(),
        dirs_only: file_rule.dirs_only,
    }
}
