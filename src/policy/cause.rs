//! Why the policy refuses something, and the narrowest way to allow it.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use super::Policy;
use super::access::{Protected, Reach};
use super::command_pattern::BashPattern;
use super::grant::Purpose;
use super::matcher::{FileRule, Rank};
use super::path_pattern::literal_pattern;
use super::rule::{FileTool, Scope};
use super::ruling::{List, Ruling, Status, Subject};
use crate::base::denial::{Cause, Kind};
use crate::base::path::is_within;
use crate::base::text::shell_word;

fn with_flag(flag: &str, value: &str) -> String {
    format!("run with {flag} {}", shell_word(value))
}

fn of_rule(ruling: &Ruling, exception: &str) -> Cause {
    let rule = match ruling.list {
        List::Deny => ruling.rule.clone(),
        list => format!("{list} {}", ruling.rule),
    };
    let fix = match ruling.origin.scope {
        Scope::Managed => "ask your administrator, who set this rule".to_owned(),
        _ => with_flag("--except", exception),
    };
    Cause {
        rule,
        source: ruling.origin.to_string(),
        fix,
    }
}

impl Policy {
    /// Why reading, writing or running `path` is refused. Only for a path that is.
    pub fn file_cause(&self, path: &Path, is_dir: bool, kind: Kind) -> Cause {
        let walk = self.matcher.walk_enforced(path, is_dir);
        let writes = kind == Kind::Write;
        // An administrator's rule first: no exception would get past it.
        for policy in self.with_later() {
            let walk = policy.matcher.walk_enforced(path, is_dir);
            let edits = walk.rules(FileTool::Edit).filter(|_| writes);
            if let Some(rule) = edits
                .chain(walk.rules(FileTool::Read))
                .min_by_key(|rule| !rule.managed)
            {
                return policy.of_file_rule(rule, path);
            }
        }
        let shown = path.to_string_lossy();
        let flag = if writes { "--write" } else { "--read" };
        let protection = walk.protection().filter(|_| writes);
        if protection.is_some_and(|protection| protection.rank == Rank::Permbox) {
            return Cause::built_in(
                "permbox's own files are protected",
                "change it outside the sandbox",
            );
        }
        let in_agent_folder = (self.grants.iter())
            .any(|grant| grant.purpose == Purpose::Claude && is_within(path, &grant.path));
        let protected = self.access(path, is_dir).protected.filter(|_| writes);
        if let Some(protected) = protected {
            let fix = format!(
                "change it outside the sandbox, or {}",
                with_flag("--unprotect", &shown)
            );
            return Cause::built_in(describe(protected, path), fix);
        }
        let rule = match walk.reach() {
            Reach::Write if writes && !walk.allows_symlink() => {
                let rule = "programs outside the sandbox would follow a symlink here";
                return Cause::built_in(rule, "make it outside the sandbox");
            }
            Reach::Own if !in_agent_folder => {
                let fix = "wait until that program is done, or remove it outside the sandbox";
                return Cause::built_in("it is another program's lock or temp file", fix);
            }
            Reach::Own | Reach::Temp if in_agent_folder => {
                "it belongs to another Claude Code session"
            }
            Reach::Own | Reach::Temp => "it is another program's temp file",
            Reach::Read if in_agent_folder => "Claude Code's setup is read-only",
            _ if in_agent_folder => {
                "it belongs to another project or to Claude Code's background service"
            }
            Reach::Read if is_within(path, &self.workspace) => "the workspace is read-only",
            _ if writes => "only the workspace is writable",
            _ => "it is outside the workspace, the system and the toolchains",
        };
        Cause::built_in(rule, with_flag(flag, &shown))
    }

    /// The deny rule that a symlink at `path` would defeat: one that names `path` and goes on below it.
    pub fn leads_to_restriction(&self, path: &Path) -> Option<Cause> {
        self.with_later().find_map(|policy| {
            let ruling = &policy.rulings[policy.matcher.rule_beyond(path)?.ruling as usize];
            Some(of_rule(ruling, &ruling.rule))
        })
    }

    fn of_file_rule(&self, rule: &FileRule, path: &Path) -> Cause {
        let exception = format!(
            "{:?}(/{})",
            rule.tool,
            literal_pattern(&path.to_string_lossy())
        );
        of_rule(&self.rulings[rule.ruling as usize], &exception)
    }

    /// `name` is a program's base name, and `arguments` is argv[1..].
    pub fn exec_cause(&self, name: &OsStr, arguments: &[OsString]) -> Option<Cause> {
        self.program_cause(name)
            .or_else(|| self.matching_program(Status::AtExec, name, arguments))
    }

    /// As [`Self::exec_cause`], for the rules on a whole program.
    pub fn program_cause(&self, name: &OsStr) -> Option<Cause> {
        self.matching_program(Status::Enforced, name, &[])
    }

    fn matching_program(
        &self,
        status: Status,
        name: &OsStr,
        arguments: &[OsString],
    ) -> Option<Cause> {
        let matches_argv = BashPattern::argv_matcher(name, arguments);
        let matches = |ruling: &&Ruling| match &ruling.subject {
            Subject::Program(pattern) => ruling.status == status && matches_argv(pattern),
            _ => false,
        };
        let ruling = self.rulings_with_later().find(matches)?;
        Some(of_rule(ruling, &ruling.rule))
    }
}

fn describe(protected: Protected, path: &Path) -> &'static str {
    match protected {
        Protected::Tracked if path.ends_with("HEAD") => {
            "a HEAD file makes a folder a git repository; name a bare one NAME.git"
        }
        Protected::Sealed | Protected::Tracked => "programs outside the sandbox obey this file",
        Protected::Settings | Protected::ServerSettings => "Claude Code's settings are protected",
        Protected::ClaudeState => "Claude Code's MCP servers and trust are protected",
        Protected::GitConfig => "git's config is protected",
        Protected::GitSteps => "git would follow these steps outside the sandbox",
        Protected::GitPointer => "git's pointer files are protected",
        Protected::Parent => "it holds files that programs outside the sandbox obey",
    }
}
