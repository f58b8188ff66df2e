//! Decides what the sandbox may do. The guard, the supervisor, `check` and `verify` all ask one [`Policy`].

pub mod access;
mod cause;
pub mod command_pattern;
pub mod decide;
pub mod grant;
pub mod hosts;
pub mod matcher;
pub mod path_pattern;
pub mod rule;
pub mod ruling;
pub mod templates;
pub mod trie;

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

use self::access::{PathAccess, Reach, Tree};
use self::grant::{Grant, Purpose};
use self::matcher::Matcher;
use self::path_pattern::Segment;
use self::ruling::{Ruling, Status, Subject};
use crate::base::path::is_within;

/// A plain value: no method makes a system call, and it can be sent to a running guard.
#[derive(Serialize, Deserialize)]
pub struct Policy {
    pub workspace: PathBuf,
    pub home: PathBuf,
    /// The git directory that the worktrees of the workspace's repository share.
    pub git_dir: Option<PathBuf>,
    pub grants: Vec<Grant>,
    /// What Landlock must grant.
    pub floor: Vec<Tree>,
    /// Unix sockets made outside, or folders of them, that may be connected to.
    pub sockets: Vec<PathBuf>,
    /// The ports that other machines may connect to.
    pub published_ports: Vec<u16>,
    /// Protected paths that lie at a fixed place.
    pub pinned: Vec<PathBuf>,
    /// Files that the sandbox reads as other content, by canonical path.
    pub substitutes: Vec<(PathBuf, Vec<u8>)>,
    /// The deny rules, and the allow rules that open something.
    pub rulings: Vec<Ruling>,
    pub matcher: Matcher,
    /// A policy that was loaded during the run. Only its deny rules count, so it can open nothing.
    #[serde(skip)]
    pub later: OnceLock<Box<Policy>>,
}

impl Policy {
    /// `path` is absolute, normalised and free of symlinks; it need not exist. Makes no system call.
    pub fn access(&self, path: &Path, is_dir: bool) -> PathAccess {
        let mut access = self.matcher.access(path, is_dir);
        for later in self.with_later().skip(1) {
            access.add_denials(&later.matcher.access(path, is_dir));
        }
        access
    }

    /// Holds the deny rules of `later` too, from now on.
    pub fn tighten(&self, later: Policy) {
        if let Err(later) = self.later.set(Box::new(later)) {
            self.later.wait().tighten(*later);
        }
    }

    /// This policy, then those that have tightened it.
    pub fn with_later(&self) -> impl Iterator<Item = &Policy> {
        std::iter::successors(Some(self), |policy| policy.later.get().map(Box::as_ref))
    }

    fn rulings_with_later(&self) -> impl Iterator<Item = &Ruling> {
        self.with_later().flat_map(|policy| &policy.rulings)
    }

    /// The workspace, if every folder in it may be listed, so that Landlock alone can allow that.
    pub fn listable_folder(&self) -> Option<&Path> {
        let is_open = self
            .matcher
            .walk(&self.workspace, true)
            .is_open_throughout();
        is_open.then_some(&self.workspace)
    }

    /// Whether the sandbox could have put something at this path, in this run or an earlier one.
    pub fn may_be_written(&self, path: &Path, is_dir: bool) -> bool {
        self.access(path, is_dir).reach > Reach::Read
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
    pub fn same_rules_below(&self, a: &Path, b: &Path) -> bool {
        self.with_later().all(|policy| {
            let [a, b] = [a, b].map(|folder| policy.matcher.walk(folder, true));
            a.same_rules_below(b)
        })
    }

    /// False only if nothing below `dir` can be hidden, frozen or protected.
    pub fn may_restrict_below(&self, dir: &Path) -> bool {
        self.with_later()
            .any(|policy| policy.matcher.walk(dir, true).may_restrict_below())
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
            .rulings_with_later()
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

    /// The programs that are denied as a whole.
    pub fn denied_programs(&self) -> impl Iterator<Item = &str> {
        self.rulings_with_later()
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

    /// What the sandbox reads in place of the file at the canonical `path`.
    pub fn substitute(&self, path: &Path) -> Option<&[u8]> {
        let mut all = self.substitutes.iter();
        all.find(|(known, _)| known.as_os_str() == path.as_os_str())
            .map(|(_, content)| &content[..])
    }

    /// The deny rules that hold for every process.
    pub fn held_rules(&self) -> impl Iterator<Item = &Ruling> {
        let is_held = |ruling: &&Ruling| ruling.list.denies() && ruling.status.is_held();
        self.rulings_with_later().filter(is_held)
    }

    /// A `!` rule only narrows another, and does not count.
    pub fn enforced_rules(&self) -> usize {
        let denies = |ruling: &&Ruling| !matches!(ruling.subject, Subject::None);
        self.held_rules().filter(denies).count()
    }
}
