//! Changes to protected files: each is vetted, and what is committed is the supervisor's own copy.

use std::fs::{File, Permissions};
use std::io::{BufRead, BufReader, IsTerminal, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustc_hash::FxHashMap;
use rustix::fs::OFlags;
use rustix::io::Errno;

use super::broker::Report;
use crate::claude::{Effect, SettingsFile};
use crate::denial::{Cause, Denial, Kind};
use crate::environment::Environment;
use crate::guard::Result;
use crate::guard::files::{Change, Facts, open_parent};
use crate::pinned::{open_canonical, path_of};
use crate::policy::{KeptRules, PROJECT_CONFIG, Policy, Protected, Reach, real_path};
use crate::sys::from_io;
use crate::text::{printable, say};
use crate::vet::Vetter;

const SIZE_LIMIT: u64 = 16 << 20;

pub struct ProtectedFiles {
    policy: Arc<Policy>,
    report: Report,
    vetter: Vetter,
    kept: KeptRules,
    /// git unlinks a file before it writes it. If the new content is refused, the old is put back.
    removed: FxHashMap<PathBuf, Content>,
}

struct Content {
    bytes: Vec<u8>,
    permissions: u32,
}

impl ProtectedFiles {
    pub fn new(environment: &Environment, policy: Arc<Policy>, report: Report) -> Self {
        let judge = policy.clone();
        let vetter = Vetter::new(
            &policy.workspace,
            policy.repository.as_ref(),
            move |path: &Path, is_dir| judge.standing(path, is_dir),
        );
        Self {
            policy,
            report,
            vetter,
            kept: KeptRules::of(environment),
            removed: FxHashMap::default(),
        }
    }

    pub fn pin(&mut self) {
        self.vetter.pin();
    }

    pub fn replace(
        &mut self,
        path: &Path,
        candidate: OwnedFd,
        only_if_absent: bool,
        program: String,
    ) -> Result<()> {
        let kind = self.kind(path)?;
        let current = self.current(path, &program)?;
        if only_if_absent && current.is_some() {
            return Err(Errno::EXIST);
        }
        let candidate = read(candidate).map_err(|error| self.unreadable(path, &program, error))?;
        let removed = self.removed.remove(path).filter(|_| current.is_none());
        match self.vetter.replace(
            path,
            kind,
            current.as_ref().map(|current| current.bytes.as_slice()),
            candidate.bytes,
        ) {
            Ok(bytes) => {
                if let Some(current) = &current {
                    self.keep_rules(path, kind, &current.bytes, &bytes, &program)?;
                }
                // Claude Code ignores settings that it cannot read.
                let permissions = current
                    .map_or(candidate.permissions & 0o775 | 0o400, |current| {
                        current.permissions
                    });
                commit(path, &Content { bytes, permissions })
            }
            Err(cause) => {
                removed.map(|removed| commit(path, &removed)).transpose()?;
                Err(self.refuse(path, &program, cause))
            }
        }
    }

    pub fn remove(&mut self, path: &Path, program: String) -> Result<()> {
        let kind = self.kind(path)?;
        let current = self.current(path, &program)?.ok_or(Errno::NOENT)?;
        self.vetter
            .remove(path, kind, &current.bytes, program == "git")
            .map_err(|cause| self.refuse(path, &program, cause))?;
        self.keep_rules(path, kind, &current.bytes, &[], &program)?;
        Change::Remove {
            path: path.into(),
            is_dir: false,
        }
        .apply()?;
        if matches!(kind, Protected::Tracked | Protected::Settings) {
            self.removed.insert(path.to_owned(), current);
        }
        Ok(())
    }

    /// Puts back a file that git removed in order to write it anew, after that write has failed.
    pub fn restore(&mut self, path: &Path) -> Result<()> {
        let removed = self.removed.remove(path);
        let removed = removed.filter(|_| path.symlink_metadata().is_err());
        removed.map_or(Ok(()), |removed| commit(path, &removed))
    }

    pub fn require_indexed(&mut self, path: &Path, template: OwnedFd) -> Result<()> {
        self.vetter
            .is_indexed(path, &read(template)?.bytes)
            .ok_or(Errno::ACCESS)
    }

    /// Says what has changed for good, and returns the allow rules that could not be saved.
    pub fn finish(self, quiet: bool) -> Vec<(PathBuf, String)> {
        self.vetter.notes().iter().for_each(|note| say(note));
        if quiet {
            Vec::new()
        } else {
            self.vetter.offered_rules()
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
        let standing = self.policy.standing(path, false);
        standing
            .protected
            .filter(|_| standing.reach > Reach::Read && !standing.frozen)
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
            "a protected file is vetted only if it is a plain file of at most {} MiB ({error})",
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

fn read(file: OwnedFd) -> Result<Content> {
    use std::io::Seek;
    let facts = Facts::of(&file)?;
    if !facts.is_file() {
        return Err(Errno::INVAL);
    }
    let (mut file, mut bytes) = (File::from(file), Vec::new());
    file.rewind()
        .and_then(|()| file.take(SIZE_LIMIT + 1).read_to_end(&mut bytes))
        .map_err(from_io)?;
    (bytes.len() as u64 <= SIZE_LIMIT)
        .then_some(Content {
            bytes,
            permissions: facts.permissions,
        })
        .ok_or(Errno::FBIG)
}

/// Replaces `path` in one step. Unlike `store::save`, it follows no symlink.
fn commit(path: &Path, content: &Content) -> Result<()> {
    let (parent, name) = open_parent(path)?;
    let folder = path_of(&parent);
    let mut copy = tempfile::Builder::new()
        .prefix(crate::store::SAVE_PREFIX)
        .tempfile_in(&folder)
        .map_err(from_io)?;
    copy.write_all(&content.bytes)
        .and_then(|()| {
            copy.as_file()
                .set_permissions(Permissions::from_mode(content.permissions))
        })
        .and_then(|()| copy.as_file().sync_data())
        .and_then(|()| Ok(copy.persist(folder.join(name)).map(drop)?))
        .map_err(from_io)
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
