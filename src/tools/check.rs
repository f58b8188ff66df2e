//! What Claude Code and the kernel would each decide about one tool call.

use std::ffi::OsString;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use serde::Serialize;

use super::table::{Cell, Page, Tone, short_path};
use crate::base::denial::Cause;
use crate::base::environment::Environment;
use crate::base::files::read_bounded;
use crate::base::path::base_name;
use crate::base::resolve::{self, real_path};
use crate::base::shell::{self, Command};
use crate::claude::rule::split_rule;
use crate::policy::decide::Operation;
use crate::policy::hosts::host::Url;
use crate::policy::rule::{Effect, FileTool};
use crate::rules::loaded::LoadedPolicy;
use crate::state::temp_ownership::TempOwnership;
use crate::supervisor::protected_files::validator::WriteValidator;
use crate::tools::simulate::claude_view::{ClaudeView, file_tool};
use crate::tools::simulate::decision::Decision;
use crate::tools::simulate::operands::{files_named, placed};

const SHELLS: [&str; 4] = ["sh", "bash", "dash", "zsh"];
/// They lead to what the caller already holds, not to what they mean for `check` itself.
const OWN_STREAMS: &str = "/dev/stdin /dev/stdout /dev/stderr /dev/fd /proc/self/fd";
const MAX_NESTED_SHELLS: usize = 8;
const MAX_TEMPLATE_BYTES: u64 = 1 << 20;

#[derive(Serialize)]
pub struct Verdict {
    call: String,
    /// `deny`, `ask`, `allow` or `default`
    claude: &'static str,
    /// `deny` or `allow`
    kernel: &'static str,
    claude_rule: Option<String>,
    claude_source: Option<String>,
    kernel_rule: Option<String>,
    kernel_source: Option<String>,
    fix: Option<String>,
}

pub fn check(environment: &Environment, policy: Arc<LoadedPolicy>, call: &str) -> Result<Verdict> {
    let (tool, input) = split_call(call.trim()).with_context(|| {
        format!(
            "cannot check {call:?}: write a call as 'Read(path)', 'Edit(path)', \
             'Bash(command line)', 'WebFetch(url)' or a tool's name"
        )
    })?;
    let Decision { effect, rule } = ClaudeView::new(&policy.settings).decide(tool, input);
    let kernel = Kernel {
        environment,
        policy: &policy,
    };
    let Environment { cwd, home, .. } = environment;
    let refusal = match (tool, file_tool(tool)) {
        (_, Some(kind)) => kernel.file(kind, &resolve::resolve(input, cwd, home)),
        ("Bash", _) => kernel.line(input, cwd, 0)?,
        ("WebFetch", _) => kernel.fetch(input)?,
        _ => None,
    };
    let part = |of: fn(&Cause) -> &String| refusal.as_ref().map(of).cloned();
    Ok(Verdict {
        call: call.trim().to_owned(),
        claude: effect.map_or("default", Effect::key),
        kernel: if refusal.is_some() { "deny" } else { "allow" },
        claude_rule: rule.map(|rule| rule.text.clone()),
        claude_source: rule.map(|rule| rule.origin.to_string()),
        kernel_rule: part(|cause| &cause.rule),
        kernel_source: part(|cause| &cause.source),
        fix: part(|cause| &cause.fix),
    })
}

fn split_call(call: &str) -> Option<(&str, &str)> {
    let (tool, input) = split_rule(call)?;
    let is_name = (tool.starts_with(char::is_uppercase) || tool.starts_with("mcp__"))
        && tool
            .chars()
            .all(|c| c.is_alphanumeric() || "_-".contains(c));
    let input = input.unwrap_or_default();
    let needs_input = file_tool(tool).is_some() || matches!(tool, "Bash" | "WebFetch");
    (is_name && !(needs_input && input.trim().is_empty())).then_some((tool, input))
}

impl Verdict {
    pub fn is_denied(&self) -> bool {
        self.claude == "deny" || self.kernel == "deny"
    }

    pub fn show(&self, page: &mut Page, environment: &Environment) {
        let without_rule = match self.claude {
            "deny" => "the settings block files outside the working directories",
            "allow" => "it only reads, within the working directories",
            _ => "no rule applies, so the permission mode decides",
        };
        let row = |who: &str, verdict, rule: &str, source: &Option<String>| {
            let tone = match verdict {
                "deny" => Tone::Bad,
                "allow" => Tone::Good,
                _ => Tone::Warning,
            };
            let source = source
                .as_ref()
                .map(|source| short_path(source, environment));
            let source = Tone::Dim.on(source.unwrap_or_default());
            [Cell::from(who), tone.on(verdict), rule.into(), source]
        };
        let claude_rule = self.claude_rule.as_deref().unwrap_or(without_rule);
        let unhindered = match self.claude {
            "deny" => "only Claude Code applies that rule here",
            _ => "nothing that the call shows is refused",
        };
        let kernel_rule = self.kernel_rule.as_deref().unwrap_or(unhindered);
        page.line(Tone::Strong.on(&self.call));
        page.table([
            row("Claude Code", self.claude, claude_rule, &self.claude_source),
            row("kernel", self.kernel, kernel_rule, &self.kernel_source),
        ]);
        if let Some(fix) = &self.fix {
            page.line(format!("For the kernel to allow it: {fix}"));
        }
    }
}

/// Asks the policy what the guard and the gate would ask it. `None` is an allowed call.
struct Kernel<'a> {
    environment: &'a Environment,
    policy: &'a Arc<LoadedPolicy>,
}

impl Kernel<'_> {
    fn file(&self, tool: FileTool, named: &Path) -> Option<Cause> {
        if OWN_STREAMS
            .split(' ')
            .any(|stream| named.starts_with(stream))
        {
            return None;
        }
        let real = real_path(named);
        let (exists, is_dir) = (real.exists(), real.is_dir());
        let operation = match (tool, exists) {
            (FileTool::Read, _) => Operation::Read,
            (FileTool::Edit, true) => Operation::Write,
            (FileTool::Edit, false) => Operation::Create { reads: false },
        };
        // A rule holds for the name that was asked for as well as for where it leads.
        let aliases = [named.to_owned()];
        let (access, blamed) = self.policy.access_through(&real, &aliases, is_dir);
        let mut access = access.with_owner(|| self.may_use_entry(&real));
        access.read_denied &= !(access.template && self.is_indexed(&real));
        let is_listed = is_dir && tool == FileTool::Read && !access.read_denied;
        let verdict = access.decide(if is_listed {
            Operation::List
        } else {
            operation
        });
        let blamed = (!verdict.is_allowed()).then_some(blamed);
        let of_program = || self.program_file(&real).filter(|_| tool == FileTool::Read);
        blamed
            .map(|path| self.policy.file_cause(path, is_dir, tool.into()))
            .or_else(of_program)
    }

    fn is_indexed(&self, path: &Path) -> bool {
        let mut validator = WriteValidator::of(self.environment, self.policy.clone());
        let content = read_bounded(path, MAX_TEMPLATE_BYTES).ok().flatten();
        content.is_some_and(|content| validator.is_indexed(path, &content))
    }

    /// An entry of shared space is usable if it is yet to be made, or this project's runs made it.
    fn may_use_entry(&self, path: &Path) -> bool {
        let space = TempOwnership::new(self.environment, self.policy.shared.clone());
        let entry = self.policy.top_entry(path);
        entry.is_some_and(|entry| entry.symlink_metadata().is_err() || space.owns_path(entry))
    }

    /// The file of a denied program cannot be read, or it could be copied and run.
    fn program_file(&self, real: &Path) -> Option<Cause> {
        let is_it = |name: &&str| {
            let installed = self.environment.which(name.as_ref());
            real.ends_with(name) && installed.is_some_and(|file| real_path(&file) == real)
        };
        let name = self.policy.denied_programs().find(is_it)?;
        self.policy.program_cause(name.as_ref())
    }

    /// Only what the line shows: a script or an interpreter may go on to meet other walls.
    fn line(&self, line: &str, start: &Path, depth: usize) -> Result<Option<Cause>> {
        let script = shell::parse(line).context("cannot parse the command line")?;
        let home = &self.environment.home;
        for (command, folder) in placed(&script, start, home) {
            let on_files = || {
                files_named(command, &folder, home)
                    .into_iter()
                    .find_map(|(tool, path)| self.file(tool, &path))
            };
            let mut cause = command
                .layers()
                .find_map(|start| self.program(&command.words[start..], &folder))
                .or_else(on_files);
            if let Some(inner) =
                inner_line(command).filter(|_| cause.is_none() && depth < MAX_NESTED_SHELLS)
            {
                cause = self.line(inner, &folder, depth + 1)?;
            }
            if cause.is_some() {
                return Ok(cause);
            }
        }
        Ok(None)
    }

    fn program(&self, words: &[String], folder: &Path) -> Option<Cause> {
        let (program, arguments) = words.split_first()?;
        let arguments: Vec<_> = arguments.iter().map(OsString::from).collect();
        let by_name = self
            .policy
            .exec_cause(base_name(program).as_ref(), &arguments);
        by_name.or_else(|| {
            let file = match program.contains('/') {
                true => resolve::resolve(program, folder, &self.environment.home),
                false => self.environment.which(program.as_ref())?,
            };
            file.exists().then(|| self.file(FileTool::Read, &file))?
        })
    }

    fn fetch(&self, url: &str) -> Result<Option<Cause>> {
        let bare = url.trim().trim_start_matches("domain:");
        let scheme = if bare.contains("://") { "" } else { "https://" };
        let whole = format!("{scheme}{bare}");
        let url = Url::parse(&whole).with_context(|| format!("cannot parse the URL {bare:?}"))?;
        Ok(self.policy.hosts.judge(&url.host, url.port).err())
    }
}

/// The line in `sh -c LINE`.
fn inner_line<'a>(command: &'a Command) -> Option<&'a str> {
    let (program, arguments) = command.unwrapped().split_first()?;
    let is_flag =
        |word: &&String| word.starts_with('-') && !word.starts_with("--") && word.ends_with('c');
    let line = arguments.iter().skip_while(|word| !is_flag(word)).nth(1)?;
    SHELLS.contains(&base_name(program)).then_some(line)
}
