//! Decides what a protected file may hold. Runs outside the sandbox, on content that the sandbox chose.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustc_hash::FxHashMap;
use rustix::fs::OFlags;

use super::versions::FileVersions;
use crate::base::denial::Cause;
use crate::base::environment::Environment;
use crate::base::files::read_bounded;
use crate::base::path::{open_canonical, path_of};
use crate::base::text::shell_word;
use crate::claude::{settings_changes, state_file};
use crate::git::checkouts::Places;
use crate::git::history::History;
use crate::git::history::index::Index;
use crate::git::history::watch::{InsideCommits, Watch};
use crate::git::repository::Repository;
use crate::git::{config_changes, pointer, steps};
use crate::policy::access::{PathAccess, Protected};
use crate::rules::loaded::LoadedPolicy;

const MAX_OFFERED_RULES: usize = 200;

pub struct WriteValidator {
    places: Places,
    history: Option<History>,
    watch: Watch,
    versions: FileVersions,
    offered: BTreeSet<(PathBuf, String)>,
}

impl WriteValidator {
    /// Touches no file. `access` is the policy's.
    pub fn new(
        workspace: &Path,
        repository: Option<&Repository>,
        access: impl Fn(&Path, bool) -> PathAccess + Send + 'static,
    ) -> Self {
        Self {
            places: Places::new(workspace, repository, Box::new(access)),
            history: None,
            watch: Watch::default(),
            versions: FileVersions::default(),
            offered: BTreeSet::new(),
        }
    }

    /// As [`Self::new`], and it shares the record of commits that were made inside with other runs.
    pub fn of(environment: &Environment, policy: Arc<LoadedPolicy>) -> Self {
        let judge = policy.clone();
        let access = move |path: &Path, is_dir| judge.access(path, is_dir);
        let mut validator = Self::new(&policy.workspace, policy.repository.as_ref(), access);
        validator.places.state_dir = Some(environment.state_dir());
        validator
    }

    /// Fixes the refs and the index that count. Must precede the sandbox's first change to `git_dir`.
    pub fn before_git_change(&mut self, git_dir: &Path) -> anyhow::Result<()> {
        let own = self.places.repository.as_ref();
        if own.is_some_and(|own| own.common_dir.starts_with(git_dir)) {
            self.history();
        } else if self
            .places
            .access(&git_dir.join("config"), false)
            .protected
            .is_none()
        {
            // Nothing is protected in a cache or in the run's temp folder, so a commit adds no power.
            return Ok(());
        }
        self.watch.open(&self.places, git_dir)
    }

    /// Records the commits that the run made, once the sandbox is dead. Returns what the user should hear.
    pub fn finish(&mut self) -> Vec<String> {
        let held = self.versions.earlier_versions();
        let mut notes = self.watch.close(&self.places, self.history.as_mut(), held);
        notes.extend(self.notes());
        notes
    }

    pub fn inside_commits(&self) -> anyhow::Result<Option<InsideCommits>> {
        InsideCommits::read(&self.places)
    }

    /// Those of `paths` that git's index now expects in the working tree. In doubt, it does.
    pub fn expected_by_git(&self, mut paths: Vec<PathBuf>) -> Vec<PathBuf> {
        let mut indexes = FxHashMap::default();
        paths.retain(|path| {
            let Some(checkout) = self.places.checkouts(path).next() else {
                return false;
            };
            let copy = || {
                Repository::discover_unverified(checkout.root)
                    .filter(|found| found.top == checkout.root)
                    .map(|found| Index::copy(&found))
            };
            let index = indexes.entry(checkout.root.to_owned()).or_insert_with(copy);
            index
                .as_mut()
                .is_some_and(|index| match index.entries(&self.places) {
                    Ok(entries) => entries
                        .get(checkout.relative)
                        .is_some_and(|at| !at.skips_worktree),
                    Err(_) => true,
                })
        });
        paths
    }

    pub fn closed_temp_dir(&self) -> Option<tempfile::TempDir> {
        self.places.closed_temp_dir("permbox-removed-")
    }

    fn history(&mut self) -> (&mut History, &Places) {
        let places = &self.places;
        (
            self.history.get_or_insert_with(|| History::pin(places)),
            places,
        )
    }

    /// The bytes to store at `path`, which holds `current`, when the sandbox wants it to hold `candidate`.
    pub fn replace(
        &mut self,
        path: &Path,
        kind: Protected,
        current: Option<&[u8]>,
        candidate: Vec<u8>,
        by_git: bool,
    ) -> Result<Vec<u8>, Cause> {
        if kind != Protected::Sealed && current == Some(&candidate) {
            return Ok(candidate);
        }
        let verdict = match kind {
            Protected::Sealed | Protected::Parent | Protected::ServerSettings => {
                Err("it is never written".to_owned())
            }
            Protected::GitPointer => pointer::validate(&self.places, path, &candidate),
            Protected::GitConfig => self.validate_git_config(path, current, &candidate),
            Protected::Tracked => self.validate_tracked(path, kind, current, &candidate, by_git),
            Protected::Settings => self.validate_settings(path, current, &candidate, by_git),
            Protected::GitSteps => {
                return steps::validate(path, current.unwrap_or_default(), candidate)
                    .map_err(|reason| refusal(path, &reason));
            }
            Protected::ClaudeState => {
                let saved = state_file::validate(&self.places, current, candidate)
                    .map_err(|reason| refusal(path, &reason))?;
                self.versions.withheld(path, saved.withheld);
                return Ok(saved.content);
            }
        };
        verdict
            .map(|()| candidate)
            .map_err(|reason| refusal(path, &reason))
    }

    /// Whether `path`, which holds `current`, may be removed. If so, that content may come back.
    pub fn remove(
        &mut self,
        path: &Path,
        kind: Protected,
        current: &[u8],
        by_git: bool,
    ) -> Result<(), Cause> {
        let verdict = match kind {
            Protected::Sealed
            | Protected::Parent
            | Protected::ServerSettings
            | Protected::ClaudeState => Err("it is never removed".to_owned()),
            Protected::GitConfig | Protected::GitPointer if self.places.is_own_git_file(path) => {
                Err("this repository depends on it".to_owned())
            }
            Protected::GitConfig | Protected::GitPointer => {
                self.places.dismantle(path);
                Ok(())
            }
            Protected::GitSteps => Ok(()),
            Protected::Tracked | Protected::Settings => {
                self.validate_removal(path, current, by_git)
            }
        };
        verdict.map_err(|reason| refusal(path, &reason))
    }

    /// Whether git already had `content` for `path` at launch, in its index or in a commit.
    pub fn is_indexed(&mut self, path: &Path, content: &[u8]) -> bool {
        let (history, places) = self.history();
        history.knows(places, path, content)
    }

    /// Allow rules that refused changes would have added, each with its settings file.
    pub fn offered_rules(&self) -> Vec<(PathBuf, String)> {
        self.offered.iter().cloned().collect()
    }

    /// What the user should hear at the end: accepted changes that will matter outside.
    pub fn notes(&self) -> Vec<String> {
        self.versions
            .notes(|path| self.places.is_in_removed_checkout(path))
    }

    fn validate_git_config(
        &mut self,
        path: &Path,
        current: Option<&[u8]>,
        candidate: &[u8],
    ) -> Result<(), String> {
        let change =
            config_changes::validate(&self.places, path, current.unwrap_or_default(), candidate)?;
        // A new clone's first remote is no news.
        let had_remotes = !change[0].is_empty() && !self.places.is_throwaway(path);
        if had_remotes || self.places.is_own_config(path) {
            self.versions.rerouted(path, change)?;
        }
        Ok(())
    }

    fn validate_tracked(
        &mut self,
        path: &Path,
        kind: Protected,
        current: Option<&[u8]>,
        candidate: &[u8],
        by_git: bool,
    ) -> Result<(), String> {
        if !self.versions.once_held(path, candidate) && !self.is_copy_of_twin(path, candidate) {
            by_git.ok_or("only git may give it another version, from its history")?;
            let is_new = current.is_none() && !self.versions.existed(path);
            self.require_history(path, kind, candidate, is_new)?;
        }
        // What appears in a new worktree or clone is no news.
        let is_news = current.is_some() || !self.places.is_in_other_checkout(path);
        self.versions
            .record(path, current, Some(candidate), is_news)
    }

    fn require_history(
        &mut self,
        path: &Path,
        kind: Protected,
        content: &[u8],
        is_new: bool,
    ) -> Result<(), String> {
        let (history, places) = self.history();
        let failed = |error| format!("git's history cannot be searched: {error:#}");
        let was_held = history.once_held(path, content);
        // `git stash -u` may have taken the file away in an earlier run.
        if was_held && is_new {
            return Ok(());
        }
        if !was_held && !history.committed(places, path, content).map_err(failed)? {
            return Err(match history.has_inside_commits() {
                true => {
                    "no commit had this content for it at launch, apart from any that \
                         appeared during a run: `permbox trust --show` lists those"
                }
                false => "no commit had this content for it at launch",
            }
            .into());
        }
        // Settings that were committed once by mistake, and are now ignored, would come back unseen.
        let is_seen =
            kind != Protected::Settings || history.is_tracked(places, path).map_err(failed)?;
        is_seen.ok_or_else(|| "no branch tracks it any more".into())
    }

    /// Whether this is a worktree's or a clone's copy of what the main checkout has in the same place.
    fn is_copy_of_twin(&self, path: &Path, candidate: &[u8]) -> bool {
        // Through a symlink, the twin could be any file that the sandbox wrote.
        let read = |twin: PathBuf| {
            let file = open_canonical(&twin, OFlags::PATH, 0).ok()?;
            read_bounded(&path_of(&file), candidate.len() as u64).ok()?
        };
        let twins = self.places.checkouts(path).filter_map(|at| at.twin);
        twins.filter_map(read).any(|content| content == candidate)
    }

    fn validate_settings(
        &mut self,
        path: &Path,
        current: Option<&[u8]>,
        candidate: &[u8],
        by_git: bool,
    ) -> Result<(), String> {
        // git removes a file before it writes a merged version.
        let before = current.or(self.versions.removed_content(path));
        let Err(objection) = settings_changes::validate(before.unwrap_or_default(), candidate)
        else {
            return self.versions.record_harmless(path, current, candidate);
        };
        let Err(reason) =
            self.validate_tracked(path, Protected::Settings, current, candidate, by_git)
        else {
            return Ok(());
        };
        let room = MAX_OFFERED_RULES.saturating_sub(self.offered.len());
        let rules = objection.added_allow_rules.into_iter().take(room);
        self.offered
            .extend(rules.map(|rule| (path.to_owned(), rule)));
        Err(match by_git {
            true => format!("{reason}; {}", objection.reason),
            false => objection.reason,
        })
    }

    fn validate_removal(
        &mut self,
        path: &Path,
        current: &[u8],
        by_git: bool,
    ) -> Result<(), String> {
        let is_checked_out = by_git && self.places.checkouts(path).next().is_some();
        // An `Edit` rule holds in a worktree even if this run made it.
        let is_frozen = |twin: PathBuf| self.places.access(&twin, false).write_denied;
        let is_denied = self
            .places
            .checkouts(path)
            .any(|at| at.twin.is_some_and(is_frozen));
        if !is_checked_out && (is_denied || !self.versions.is_new(path)) {
            return Err("only git may remove it, from a checkout".into());
        }
        self.versions.record(path, Some(current), None, true)
    }
}

fn refusal(path: &Path, reason: &str) -> Cause {
    // A reason can quote a key, and the sandbox chose its length.
    let reason = &reason[..reason.floor_char_boundary(300)];
    let path = path.to_string_lossy();
    let fix = format!(
        "change it outside the sandbox, or run with --unprotect {}",
        shell_word(&path)
    );
    Cause::built_in(
        format!("programs outside obey this file, and {reason}"),
        fix,
    )
}
