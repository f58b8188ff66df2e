//! Keeps the user's hooks, helpers and MCP servers working inside, or says at launch why one cannot.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::builder::{Builder, GrantRequest};
use super::file_kinds::{holds_key, is_key_place, is_log};
use super::loaded::LoadedPolicy;
use super::named_files::{Context, Named, Scanner, Usage, is_installed, read_text};
use super::trust::Trust;
use crate::base::denial::{Cause, Kind};
use crate::base::path::{base_name, is_within};
use crate::base::resolve::{Found, Resolved};
use crate::base::text::printable;
use crate::claude::commands::{self, Action, Command};
use crate::claude::invocation::Invocation;
use crate::claude::settings::Settings;
use crate::policy::access::Reach;
use crate::policy::grant::Purpose;
use crate::policy::hosts::host::Url;
use crate::policy::matcher::Mark;
use crate::policy::path_pattern::fold;
use crate::rules::named_files::expansion::UNKNOWN;

/// What one configured command needs. Checked once the policy is complete.
pub struct Needs {
    command: Command,
    files: Vec<Named>,
    programs: Vec<Vec<String>>,
    /// The files that only `permbox trust` can open.
    untrusted: Vec<PathBuf>,
}

impl Builder<'_> {
    /// Protects what Claude Code's configuration runs and, if it is to start, grants what that needs.
    pub fn follow_setup(
        &mut self,
        settings: &Settings,
        invocation: Option<&Invocation>,
        trust: &Trust,
        is_claude: bool,
    ) -> Vec<Needs> {
        self.protect_git_hook_scripts();
        self.protect_system_names();
        if is_claude {
            self.grant_env_blocks(settings, trust);
        }
        let mut all: Vec<_> = commands::configured(settings, invocation)
            .into_iter()
            .map(|command| self.scan(command, settings))
            .collect();
        let files = || all.iter().flat_map(|needs| &needs.files);
        files().for_each(|file| self.protect_named(file));
        let obeyed: Vec<_> = files()
            .filter(|file| matches!(file.usage, Usage::Run | Usage::Source | Usage::Load))
            .map(|file| file.target.path.clone())
            .collect();
        all.retain(|needs| is_claude && needs.command.author.is_active);
        for needs in &mut all {
            let author = &needs.command.author;
            for file in &needs.files {
                let path = &file.target.path;
                let key = match file.usage {
                    Usage::Write if obeyed.contains(path) => continue,
                    Usage::Write => "write",
                    _ => "read",
                };
                if !self.should_grant(file, &needs.command.action, settings) {
                    continue;
                }
                let is_own = !author.is_project && !file.is_planted;
                let shown = path.to_string_lossy().replace(UNKNOWN, "*");
                // A project's commands can use temp files of their own without a grant.
                let is_temp = self.matcher.access(path, false).reach == Reach::Temp;
                if is_own || is_within(path, self.workspace) {
                    self.grant_named(file, &needs.command);
                } else if !author.is_flag && !is_temp {
                    match trust.admits(&author.name, key, &shown) {
                        true => self.grant_named(file, &needs.command),
                        false => needs.untrusted.push(path.clone()),
                    }
                }
            }
        }
        all
    }

    fn scan(&mut self, command: Command, settings: &Settings) -> Needs {
        let mut context = Context::new(&settings.start_dir);
        // A project's variables must not steer what the user's commands are granted.
        let sources = settings.loaded().rev();
        let sources =
            sources.filter(|source| command.author.is_project || !source.scope.is_project());
        let project = (
            "CLAUDE_PROJECT_DIR".to_owned(),
            settings.project_dir.to_string_lossy().into(),
        );
        let variables = sources.flat_map(|source| &source.env);
        let variables = variables.chain(&command.author.variables).cloned();
        context.variables.extend(variables.chain([project]));
        // A plugin or a list of servers can lie in the workspace, and then it is the project's.
        let author = Path::new(&*command.author.name);
        context.is_planted = author.is_absolute() && {
            let target = self.disk.resolve(author);
            self.is_untrusted(&target.path) || !self.is_sound(&target, None)
        };
        let mut scanner = Scanner::new(self);
        match &command.action {
            Action::Shell(line) => scanner.line(line, &mut context),
            Action::Exec(words) => scanner.exec(words.clone(), &mut context),
            Action::Load(path) => _ = scanner.note(path, Usage::Load, &context),
            Action::Log(path) => _ = scanner.note(path, Usage::Write, &context),
            Action::Request(_) => {}
        }
        Needs {
            files: scanner.files,
            programs: scanner.programs,
            untrusted: Vec::new(),
            command,
        }
    }

    /// Whether the file is out of reach, and safe to open without asking.
    fn should_grant(&mut self, file: &Named, action: &Action, settings: &Settings) -> bool {
        let Resolved { path, found, .. } = &file.target;
        let access = self.matcher.access(path, *found == Found::Folder);
        let is_open = access.reach.is_open();
        let is_wanted = match file.usage {
            Usage::Write => {
                let is_writable = access.reach == Reach::Write && access.protected.is_none();
                // A log in a folder of hooks is only protected because its neighbours are.
                let is_read_only = is_within(path, self.workspace) && access.reach < Reach::Write;
                let is_debug_file = matches!(action, Action::Log(_)) && access.protected.is_none();
                (is_log(path) || is_debug_file)
                    && !is_writable
                    && !is_read_only
                    && matches!(found, Found::File | Found::Missing)
            }
            _ if is_open || matches!(found, Found::Missing | Found::Device) => false,
            Usage::Run | Usage::Load | Usage::Packages => true,
            Usage::Source | Usage::Read | Usage::Mention => {
                *found != Found::Folder && !holds_key(path)
            }
            Usage::ModuleFolder | Usage::Module | Usage::Unclear => false,
        };
        if !is_wanted {
            return false;
        }
        let mut is_in = |folder: &Path| is_within(path, &self.disk.resolve(folder).path);
        let is_closed =
            !is_open && is_in(&settings.config_dir) || is_in(&self.environment.state_dir());
        !is_closed
            && !self.is_too_wide(path)
            && !is_key_place(path, &self.environment.home)
            && self.is_sound(&file.target, None)
    }

    fn grant_named(&mut self, file: &Named, command: &Command) {
        let Resolved { path, found, .. } = &file.target;
        let folder = path.parent().unwrap_or(path);
        if file.usage == Usage::Write {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            self.allow_missing_parents(path);
            if name.contains(UNKNOWN) {
                let (node, pattern) = (
                    self.matcher.mark_path(folder, &[]),
                    name.replace(UNKNOWN, "*"),
                );
                let marks = [Mark::Grant(Reach::Write)];
                self.matcher.mark_pattern(node, &fold(&pattern), &marks);
                return;
            }
            self.release_log(path);
        } else if file.usage == Usage::Run {
            if *found == Found::Program && read_text(path).is_none() || is_installed(&file.target) {
                self.grant_program(path.as_os_str());
            }
            // An editor's save makes a new file, which a Landlock rule on the old one would not cover.
            if !self.is_too_wide(folder) && !is_key_place(folder, &self.environment.home) {
                self.add_floor(folder, false, false);
            }
        }
        self.grant(GrantRequest {
            target: file.target.clone(),
            writable: file.usage == Usage::Write,
            purpose: match file.usage {
                Usage::Packages => Purpose::Toolchain,
                _ => Purpose::Hook,
            },
            source: Some(command.author.name.clone()),
            create: false,
        });
    }
}

/// One reason why a command would not run as it does outside.
struct Obstacle {
    /// Such as "read /x".
    step: String,
    cause: Cause,
    stops_launch: bool,
}

impl LoadedPolicy {
    /// Fails if a command that matters cannot run. Unless `is_launch`, that is only noted.
    pub fn check_setup(mut self, all: &[Needs], is_launch: bool) -> Result<Self> {
        let invocation = self.invocation.as_ref();
        let starts_session = invocation.is_none_or(|found| found.starts_session);
        for needs in all.iter().filter(|_| starts_session) {
            let Command { title, author, .. } = &needs.command;
            for obstacle in self.obstacles(needs) {
                let Cause { rule, source, fix } = &obstacle.cause;
                let (name, step) = (&author.name, &obstacle.step);
                let problem = format!("{title} of {name} cannot {step}: {rule} ({source})");
                let (problem, fix) = (printable(&problem), printable(fix));
                if obstacle.stops_launch && is_launch {
                    bail!(
                        "{problem}\nIt would not work as it does outside. Change it or, if every \
                         command in the sandbox may do the same, {fix}"
                    );
                }
                let note = format!("{problem}; if it needs to, {fix}");
                if !self.notes.contains(&note) {
                    self.notes.push(note);
                }
            }
        }
        Ok(self)
    }

    fn obstacles(&self, needs: &Needs) -> Vec<Obstacle> {
        let Command { blocks, action, .. } = &needs.command;
        let files = needs.files.iter();
        let mut all: Vec<_> = files
            .filter_map(|file| self.file_obstacle(file, needs))
            .collect();
        let programs = needs.programs.iter().filter_map(|words| {
            let name = base_name(&words[0]);
            let arguments: Vec<_> = words[1..].iter().map(Into::into).collect();
            Some((
                format!("run {name}"),
                self.exec_cause(name.as_ref(), &arguments)?,
            ))
        });
        let request = match action {
            Action::Request(url) => Url::parse(url).ok(),
            _ => None,
        };
        let request = request.and_then(|Url { host, port, .. }| {
            Some((
                format!("reach {host}:{port}"),
                self.hosts.judge(&host, port).err()?,
            ))
        });
        all.extend(programs.chain(request).map(|(step, cause)| Obstacle {
            step,
            cause,
            stops_launch: *blocks,
        }));
        all
    }

    fn file_obstacle(&self, file: &Named, needs: &Needs) -> Option<Obstacle> {
        let Command { blocks, author, .. } = &needs.command;
        let Resolved { path, found, .. } = &file.target;
        let shown = PathBuf::from(path.to_string_lossy().replace(UNKNOWN, "*"));
        let is_dir = *found == Found::Folder;
        let access = self.access(&shown, is_dir);
        let (verb, kind, is_met) = match file.usage {
            Usage::Unclear => {
                return blocks.then(|| Obstacle {
                    step: "be checked".to_owned(),
                    cause: Cause::built_in(
                        format!(
                            "{} runs a file whose path only running it would show",
                            shown.display()
                        ),
                        "grant that file with --read, since a hook that fails does not block",
                    ),
                    stops_launch: false,
                });
            }
            Usage::Module | Usage::ModuleFolder | Usage::Packages => return None,
            Usage::Write => {
                let is_free = !access.write_denied && access.protected.is_none();
                ("write", Kind::Write, access.reach >= Reach::Own && is_free)
            }
            _ if *found == Found::Missing => return None,
            // A guard is often given the names of what it guards.
            Usage::Mention if access.read_denied || !file.is_direct => return None,
            _ => {
                let is_open = access.reach.is_open();
                let is_shared = access.reach == Reach::Temp && file.usage != Usage::Run;
                (
                    "read",
                    Kind::Read,
                    (is_open || is_shared) && !access.read_denied,
                )
            }
        };
        (!is_met).then_some(())?;
        let is_code = matches!(file.usage, Usage::Run | Usage::Source | Usage::Load);
        let is_own = !author.is_project && !file.is_planted;
        // A read-only workspace is what the user asked for.
        let is_optional =
            file.usage == Usage::Mention || kind == Kind::Write && is_within(path, &self.workspace);
        let stops_launch = !is_optional && (*blocks || is_own && (is_code || file.is_direct));
        let cause = match needs.untrusted.contains(path) {
            // The note on what the project asks for already names it.
            true if !stops_launch => return None,
            true => Cause::built_in(
                "a project's own files open nothing outside the workspace",
                "run `permbox trust`",
            ),
            false if shown != *path => Cause {
                fix: "give these files a folder of their own, and grant it with --write".to_owned(),
                ..self.file_cause(&shown, is_dir, kind)
            },
            // A grant on the file alone would not let the command make its folder.
            false => {
                let missing = path.ancestors().take_while(|at| !at.exists());
                let first_missing = missing.last().filter(|_| access.reach < Reach::Own);
                self.file_cause(first_missing.unwrap_or(path), is_dir, kind)
            }
        };
        Some(Obstacle {
            step: format!("{verb} {}", shown.display()),
            cause,
            stops_launch,
        })
    }
}
