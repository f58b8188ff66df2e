//! Decides what the sandbox may do. The guard, `explain`, `check` and `verify` all ask this one [`Policy`].

mod agent;
mod cause;
mod claude_view;
mod config;
mod credential_stores;
mod disk;
mod exemptions;
mod file_kinds;
mod git;
mod grants;
pub mod hosts;
mod kept;
mod layers;
mod load;
mod matcher;
mod named_files;
mod network;
mod operands;
mod placement;
mod protect;
mod rules;
mod ruling;
mod shadowing;
mod standing;
#[cfg(test)]
mod tests;
mod tools;
mod trie;
mod trust;
mod user_setup;
mod variables;
mod workspace;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

pub use self::claude_view::{ClaudeView, file_tool, real_path};
pub use self::config::Config;
pub use self::disk::{is_within, way_to};
pub use self::exemptions::EXEMPTIONS;
pub use self::grants::{Grant, Purpose};
pub use self::kept::KeptRules;
pub use self::layers::{PROJECT_CONFIG, configured_user};
pub use self::load::{load, load_with_managed};
use self::matcher::Matcher;
pub use self::operands::{files_named, placed};
pub use self::ruling::{Ruling, Status, Subject};
pub use self::standing::{Protected, Reach, Standing, TEMP_ROOTS, Tree};
pub use self::trust::{Request, TrustRecord, Widening};
pub use self::variables::Withheld;
pub use self::workspace::find_workspace;
use crate::claude::{Effect, Form, Invocation, Repository, Segment, Settings};

/// The options that shape a run rather than what it may touch.
#[derive(Clone, Debug, Default)]
pub struct RunOptions {
    pub no_namespaces: bool,
    pub best_effort: bool,
    pub fail_on_denial: bool,
    pub quiet: bool,
    pub log: Option<PathBuf>,
    pub publish: Vec<u16>,
    pub expected_denials: Vec<String>,
}

pub struct Policy {
    pub workspace: PathBuf,
    pub repository: Option<Repository>,
    pub settings: Settings,
    pub invocation: Option<Invocation>,
    pub hosts: hosts::Hosts,
    pub run: RunOptions,
    /// To say at launch.
    pub notes: Vec<String>,
    pub grants: Vec<Grant>,
    /// The name and description of each profile in use.
    pub profiles: Vec<(String, String)>,
    /// What the project's own files ask to allow.
    pub requests: Vec<Request>,
    /// Unix sockets made outside, or folders of them, that may be connected to.
    pub sockets: Vec<PathBuf>,
    /// git's ignore lists that the sandbox can write and that `git status` does not show.
    pub git_excludes: Vec<PathBuf>,
    pub withheld: Vec<Withheld>,
    /// Whether [`EXEMPTIONS`] apply.
    pub has_exemptions: bool,
    home: PathBuf,
    matcher: Matcher,
    floor: Vec<Tree>,
    pinned: Vec<PathBuf>,
    handed_files: Vec<(PathBuf, Vec<u8>)>,
    substitutes: Vec<(PathBuf, Vec<u8>)>,
    variables: BTreeMap<OsString, OsString>,
    rulings: Vec<Ruling>,
}

impl Policy {
    /// `path` is absolute, normalised and free of symlinks; it need not exist. Makes no system call.
    pub fn standing(&self, path: &Path, is_dir: bool) -> Standing {
        self.matcher.standing(path, is_dir)
    }

    /// For [`Reach::Own`] and [`Reach::Temp`]: the start of `path` whose maker decides who may use it.
    pub fn top_entry<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        let below = self.matcher.walk(path, true).depth_below_entry()?;
        path.ancestors().nth(below)
    }

    /// False where a later launch, or Claude Code outside, would follow a symlink without a second look.
    pub fn allows_symlink(&self, path: &Path) -> bool {
        self.matcher.walk(path, false).allows_symlink()
    }

    /// True only if every possible path below `a` stands exactly as its twin below `b`.
    pub fn alike_below(&self, a: &Path, b: &Path) -> bool {
        let [a, b] = [a, b].map(|folder| self.matcher.walk(folder, true));
        a.has_same_future(b)
    }

    /// False only if nothing below `dir` can be hidden, frozen or protected.
    pub fn may_restrict_below(&self, dir: &Path) -> bool {
        self.matcher.walk(dir, true).may_restrict_below()
    }

    /// The workspace, the folders added to it, and their git directories.
    pub fn workspaces(&self) -> impl Iterator<Item = &Path> + Clone {
        let is_workspace =
            |grant: &&Grant| matches!(grant.purpose, Purpose::Workspace | Purpose::Git);
        self.grants
            .iter()
            .filter(is_workspace)
            .map(|grant| grant.path.as_path())
    }

    /// Where to look for restricted files: the workspace folders, then the fixed places of rules and
    /// protections outside them. A rule such as `//**/.env` adds no place, or the search would have no end.
    pub fn restricted_roots(&self) -> Vec<PathBuf> {
        let of_rules = self
            .rulings
            .iter()
            .flat_map(|ruling| match &ruling.subject {
                Subject::Paths {
                    roots, segments, ..
                } => {
                    let is_endless = segments.is_empty() || segments.contains(&Segment::AnyDepth);
                    let is_bounded = |root: &&PathBuf| !is_endless || !is_within(&self.home, root);
                    roots.iter().filter(is_bounded).collect()
                }
                _ => Vec::new(),
            });
        let mut roots: Vec<PathBuf> = Vec::new();
        for root in self
            .workspaces()
            .chain(of_rules.chain(&self.pinned).map(PathBuf::as_path))
        {
            if !roots.iter().any(|known| is_within(root, known)) {
                roots.push(root.to_owned());
            }
        }
        roots
    }

    /// What Landlock must grant.
    pub fn floor(&self) -> &[Tree] {
        &self.floor
    }

    /// The programs that are denied as a whole.
    pub fn denied_programs(&self) -> impl Iterator<Item = &str> {
        self.rulings
            .iter()
            .filter_map(|ruling| match &ruling.subject {
                Subject::Program(pattern) if ruling.status == Status::Enforced => {
                    Some(pattern.program())
                }
                _ => None,
            })
    }

    /// `path` is where a Unix socket that was made outside really is.
    pub fn allows_socket(&self, path: &Path) -> bool {
        self.sockets.iter().any(|allowed| is_within(path, allowed))
    }

    /// The command's environment.
    pub fn variables(&self) -> BTreeMap<OsString, OsString> {
        self.variables.clone()
    }

    /// To write in the run's folder before the command starts.
    pub fn handed_files(&self) -> Vec<(PathBuf, Vec<u8>)> {
        self.handed_files.clone()
    }

    /// What the sandbox reads in place of the file at the canonical `path`.
    pub fn substitute(&self, path: &Path) -> Option<&[u8]> {
        let mut all = self.substitutes.iter();
        all.find(|(known, _)| known.as_os_str() == path.as_os_str())
            .map(|(_, content)| &content[..])
    }

    /// The deny rules that hold for every process.
    pub fn held_rules(&self) -> impl Iterator<Item = &Ruling> {
        let is_held = |ruling: &&Ruling| ruling.is_denial() && ruling.status.is_held();
        self.rulings.iter().filter(is_held)
    }

    /// A `!` rule only narrows another, and does not count.
    pub fn enforced_rules(&self) -> usize {
        let denies = |ruling: &&Ruling| !matches!(ruling.subject, Subject::None);
        self.held_rules().filter(denies).count()
    }

    /// Every rule, with its status.
    pub fn rulings(&self) -> Vec<Ruling> {
        let mut all = self.rulings.clone();
        for source in &self.settings.sources {
            for effect in [Effect::Ask, Effect::Allow] {
                let is_left =
                    |form: &Form| effect == Effect::Ask || !matches!(form, Form::Domain(_));
                let rules = source
                    .rules(effect)
                    .iter()
                    .filter(|rule| is_left(&rule.form));
                all.extend(rules.map(|rule| Ruling::left_to_claude(rule, effect)));
            }
        }
        all
    }
}
