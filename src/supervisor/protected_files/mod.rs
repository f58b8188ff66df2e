//! Changes to protected files: each is validated, and what is committed is the supervisor's own copy.

#[cfg(test)]
mod tests;
pub mod validator;
mod versions;

use std::fs::File;
use std::io::{BufRead, BufReader, IsTerminal};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::OFlags;
use rustix::io::Errno;

use self::validator::WriteValidator;
use super::broker::Report;
use crate::base::denial::{Cause, Denial, Kind};
use crate::base::environment::Environment;
use crate::base::path::{open_canonical, open_parent};
use crate::base::resolve::real_path;
use crate::base::text::{note, printable, say};
use crate::claude::editor::SettingsFile;
use crate::git::excludes::ExcludeFiles;
use crate::git::history::record::is_read_only;
use crate::policy::access::{Protected, Reach};
use crate::policy::rule::Effect;
use crate::rules::loaded::LoadedPolicy;
use crate::state::config::PROJECT_CONFIG;
use crate::state::removed_files::{Content, Removed, SIZE_LIMIT, commit, read};
use crate::state::removed_rules::RemovedDenyRules;
use crate::sys::{Result, from_io};

pub struct ProtectedFiles {
    policy: Arc<LoadedPolicy>,
    report: Report,
    validator: WriteValidator,
    kept: RemovedDenyRules,
    excludes: ExcludeFiles,
    /// Where this project's runs keep the files that git removed.
    removed_dir: PathBuf,
    /// Made on first use.
    removed: Option<Removed>,
    /// Stands in for a state directory that is read-only.
    temp_dir: Option<tempfile::TempDir>,
}

impl ProtectedFiles {
    pub fn new(environment: &Environment, policy: Arc<LoadedPolicy>, report: Report) -> Self {
        let project_dir = crate::state::project_dir(environment, &policy.workspace);
        let files = Self {
            validator: WriteValidator::of(environment, policy.clone()),
            kept: RemovedDenyRules::of(environment),
            excludes: ExcludeFiles::read(&policy.git_excludes),
            removed_dir: real_path(&project_dir).join("removed-v1"),
            removed: None,
            temp_dir: None,
            policy,
            report,
        };
        for removed in Removed::abandoned(&files.removed_dir) {
            files.put_back_unfinished(&removed);
        }
        files
    }

    /// Must succeed before the sandbox's first change to `git_dir`.
    pub fn before_git_change(&mut self, git_dir: &Path) -> Result<()> {
        self.validator.before_git_change(git_dir).map_err(|error| {
            let rule = format!("the commits that are made inside cannot be recorded: {error:#}");
            let fix = "free some space or repair that path, outside the sandbox";
            self.refuse(git_dir, "git", Cause::built_in(rule, fix))
        })
    }

    /// If this fails for any reason, a version that git has just removed is put back.
    pub fn replace(
        &mut self,
        path: &Path,
        candidate: OwnedFd,
        only_if_absent: bool,
        program: String,
    ) -> Result<()> {
        let outcome = self.validate_and_commit(path, candidate, only_if_absent, &program);
        match (&outcome, &self.removed) {
            (Ok(()), Some(removed)) => removed.discard(path),
            // If this fails too, it is tried again and reported when the run ends.
            _ => _ = self.restore(path),
        }
        outcome
    }

    fn validate_and_commit(
        &mut self,
        path: &Path,
        candidate: OwnedFd,
        only_if_absent: bool,
        program: &str,
    ) -> Result<()> {
        let kind = self.kind(path)?;
        let current = self.current(path, program)?;
        if only_if_absent && current.is_some() {
            return Err(Errno::EXIST);
        }
        let candidate = read(candidate).map_err(|error| self.unreadable(path, program, error))?;
        let before = current.as_ref().map(|current| current.bytes.as_slice());
        let verdict =
            (self.validator).replace(path, kind, before, candidate.bytes, program == "git");
        let bytes = verdict.map_err(|cause| self.refuse(path, program, cause))?;
        if let Some(before) = before {
            self.keep_rules(path, kind, before, &bytes, program)?;
        }
        // Claude Code ignores settings that it cannot read.
        let permissions = current.map_or(candidate.permissions & 0o775 | 0o400, |current| {
            current.permissions
        });
        commit(path, &Content { bytes, permissions })
            .inspect_err(|&error| self.report_failure(path, program, "it cannot be saved", error))
    }

    pub fn remove(&mut self, path: &Path, program: String) -> Result<()> {
        let kind = self.kind(path)?;
        let current = self.current(path, &program)?.ok_or(Errno::NOENT)?;
        self.validator
            .remove(path, kind, &current.bytes, program == "git")
            .map_err(|cause| self.refuse(path, &program, cause))?;
        self.keep_rules(path, kind, &current.bytes, &[], &program)?;
        if program == "git" && matches!(kind, Protected::Tracked | Protected::Settings) {
            let taken = self
                .removed()
                .and_then(|removed| removed.take(path, &current));
            let step = "its old version cannot be set aside in permbox's state directory";
            return taken.inspect_err(|&error| self.report_failure(path, &program, step, error));
        }
        let (parent, name) = open_parent(path)?;
        rustix::fs::unlinkat(parent, name, rustix::fs::AtFlags::empty())
    }

    /// Puts back a file that git removed in order to write it anew, after that write has failed.
    pub fn restore(&mut self, path: &Path) -> Result<()> {
        let removed = self.removed.as_ref();
        removed.map_or(Ok(()), |removed| removed.put_back(path).map(drop))
    }

    fn removed(&mut self) -> Result<&Removed> {
        let removed = match self.removed.take() {
            Some(removed) => removed,
            None => match Removed::create(&self.removed_dir) {
                Err(error) if is_read_only(&error) => {
                    self.temp_dir = self.validator.closed_temp_dir();
                    let folder = self.temp_dir.as_ref().ok_or(Errno::ROFS)?;
                    Removed::create(&real_path(folder.path()))
                }
                created => created,
            }
            .map_err(from_io)?,
        };
        Ok(self.removed.insert(removed))
    }

    /// If git's index still has a file that git removed, git meant to write it again or was stopped.
    fn put_back_unfinished(&self, removed: &Removed) {
        let (mut paths, mut restored) = (removed.paths(), Vec::new());
        paths.sort();
        let absent = paths.iter().filter(|path| path.symlink_metadata().is_err());
        let expected = self.validator.expected_by_git(absent.cloned().collect());
        for path in &paths {
            match expected.binary_search(path).map(|_| removed.put_back(path)) {
                Ok(Ok(true)) => restored.push(path.display().to_string()),
                Ok(Err(error)) => say(&format!(
                    "cannot put back {}, which git removed and did not write again: {error}; \
                     the next launch tries again, and until then it is at {}",
                    printable(&path.to_string_lossy()),
                    removed.place(path).display()
                )),
                _ => removed.discard(path),
            }
        }
        let heading =
            "git removed these protected files and did not write them again, so they were put back";
        note(heading, restored.into_iter()).inspect(|note| say(note));
    }

    fn report_failure(&self, path: &Path, program: &str, step: &str, error: Errno) {
        let rule = format!("{step} ({error}), so it keeps its content");
        let fix = "remove that cause, such as a full disk, and try again";
        self.refuse(path, program, Cause::built_in(rule, fix));
    }

    pub fn require_indexed(&mut self, path: &Path, template: OwnedFd) -> Result<()> {
        self.validator
            .is_indexed(path, &read(template)?.bytes)
            .ok_or(Errno::ACCESS)
    }

    /// Says what has changed for good, and returns the allow rules that could not be saved.
    pub fn finish(mut self, quiet: bool) -> Vec<(PathBuf, String)> {
        if let Some(removed) = self.removed.take() {
            self.put_back_unfinished(&removed);
        }
        let notes = self
            .validator
            .finish()
            .into_iter()
            .chain(self.excludes.notes());
        notes.for_each(|note| say(&note));
        if quiet {
            Vec::new()
        } else {
            self.validator.offered_rules()
        }
    }

    /// No change may leave the next run with fewer restrictions.
    fn keep_rules(
        &self,
        path: &Path,
        kind: Protected,
        before: &[u8],
        after: &[u8],
        program: &str,
    ) -> Result<()> {
        let is_config = || path == real_path(&self.policy.workspace.join(PROJECT_CONFIG));
        if kind != Protected::Settings && !path.ends_with(PROJECT_CONFIG) && !is_config() {
            return Ok(());
        }
        self.kept.keep(path, before, after).map_err(|error| {
            let rule = format!("its deny rules cannot be kept for later runs ({error})");
            let fix = "change it outside the sandbox, run `permbox trust`, or make XDG_STATE_HOME writable";
            self.refuse(path, program, Cause::built_in(rule, fix))
        })
    }

    fn kind(&self, path: &Path) -> Result<Protected> {
        let access = self.policy.access(path, false);
        access
            .protected
            .filter(|_| access.reach > Reach::Read && !access.write_denied)
            .ok_or(Errno::ACCESS)
    }

    fn current(&self, path: &Path, program: &str) -> Result<Option<Content>> {
        match open_canonical(path, OFlags::NONBLOCK | OFlags::NOCTTY, 0).and_then(read) {
            Err(Errno::NOENT) => Ok(None),
            content => content
                .map(Some)
                .map_err(|error| self.unreadable(path, program, error)),
        }
    }

    fn unreadable(&self, path: &Path, program: &str, error: Errno) -> Errno {
        let rule = format!(
            "a protected file is checked only if it is a plain file of at most {} MiB ({error})",
            SIZE_LIMIT >> 20
        );
        self.refuse(
            path,
            program,
            Cause::built_in(rule, "change it outside the sandbox"),
        )
    }

    fn refuse(&self, path: &Path, program: &str, cause: Cause) -> Errno {
        (self.report)(Denial {
            kind: Kind::Write,
            target: path.to_string_lossy().into(),
            program: program.to_owned(),
            cause,
        });
        Errno::ACCESS
    }
}

/// Offers to save the rules that were approved with "don't ask again". The sandbox could have
/// made them up, so each needs the user's yes, given out here.
pub fn offer_rules(rules: &[(PathBuf, String)], can_ask: bool) {
    let asks = !rules.is_empty() && can_ask && std::io::stderr().is_terminal();
    let terminal = asks.then(|| File::open("/dev/tty").ok()).flatten();
    // A folder on the way may have become a symlink since, to the user's own settings for one.
    for (path, rule) in rules.iter().filter(|(path, _)| real_path(path) == *path) {
        let rule_in_file = format!(
            "the allow rule {} in {}",
            printable(rule),
            printable(&path.to_string_lossy())
        );
        let Some(terminal) = &terminal else {
            say(&format!("not saved: {rule_in_file}"));
            continue;
        };
        // Keys that were typed, or that the terminal was made to send, before the question do not count.
        let _ = nix::sys::termios::tcflush(terminal, nix::sys::termios::FlushArg::TCIFLUSH);
        say(&format!("save {rule_in_file}? [y/N]"));
        let answer = BufReader::new(terminal)
            .lines()
            .next()
            .and_then(std::io::Result::ok)
            .unwrap_or_default();
        if ["y", "yes"].contains(&answer.trim().to_ascii_lowercase().as_str()) {
            let saved = SettingsFile::open(path).and_then(|mut file| {
                file.add_rule(Effect::Allow, rule);
                file.save()
            });
            saved.unwrap_or_else(|error| say(&format!("{error:#}")));
        }
    }
}
