//! What the policy says about one path.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

pub const TEMP_ROOTS: [&str; 3] = ["/tmp", "/var/tmp", "/dev/shm"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PathAccess {
    pub is_dir: bool,
    /// The grant that covers the path.
    pub reach: Reach,
    /// An enforced `Read` or `denyRead` rule matches it or a parent.
    pub read_denied: bool,
    /// An enforced `Edit` or `denyWrite` rule does.
    pub write_denied: bool,
    /// Hidden only by a wildcard and named like a template: readable if git's index holds its content.
    pub template: bool,
    /// Programs outside obey it. Only ever set where the reach allows writing.
    pub protected: Option<Protected>,
    /// The floor does not cover its reach, so only the supervisor can make the call.
    pub brokered: bool,
    /// The sandbox created this very file under a denied name. Only the guard can know that.
    pub made_by_sandbox: bool,
}

impl Reach {
    /// Whether it can be read, whoever made it.
    pub fn is_open(self) -> bool {
        matches!(self, Self::Read | Self::Write)
    }
}

impl PathAccess {
    /// Adds the deny rules that hold for `other`.
    pub fn add_denials(&mut self, other: &Self) {
        let is_secret = |access: &Self| access.read_denied && !access.template;
        self.template = (self.template || other.template) && !is_secret(self) && !is_secret(other);
        self.read_denied |= other.read_denied;
        self.write_denied |= other.write_denied;
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Reach {
    #[default]
    None,
    /// An ancestor of a grant, or a temp root itself.
    List,
    Read,
    /// Usable if this very run made its top entry, which is removed when the run ends.
    Own,
    /// Usable if one of this project's runs made its top entry.
    Temp,
    Write,
}

/// How a protected path may change. Every kind but `Sealed` lets `mkdir` and `rmdir` through.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Protected {
    /// Never written or removed.
    Sealed,
    /// Only with content that git's history already had for this path.
    Tracked,
    /// Claude Code's settings: as `Tracked`, or a change of harmless keys.
    Settings,
    /// The cache of server-managed settings. A write is never stored, but its deny rules are held.
    ServerSettings,
    /// `~/.claude.json`
    ClaudeState,
    /// The config of a git directory.
    GitConfig,
    /// The to-do list or options of an unfinished rebase, cherry-pick or `git am`.
    GitSteps,
    /// A `.git` file, `commondir` or `gitdir`.
    GitPointer,
    /// A folder that holds protected names: no symlink, file or rename may take or leave its name.
    Parent,
}

/// One rule of the Landlock floor: a folder, a device or a program.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tree {
    pub path: PathBuf,
    pub writable: bool,
    /// A missing cache or state folder: made for the run, and removed if it stays empty.
    pub create: bool,
}
