//! Where a path lies, relative to the workspace and its repository.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use rustc_hash::FxHashSet;
use tempfile::TempDir;

use super::repository::Repository;
use crate::base::resolve::way_to;
use crate::policy::access::{PathAccess, Protected, Reach, TEMP_ROOTS};

/// How many checkouts around one file are considered.
const MAX_NESTED_CHECKOUTS: usize = 6;
const MAX_FORMER_TOPS: usize = 1024;

type Judge = Box<dyn Fn(&Path, bool) -> PathAccess + Send>;

pub struct Places {
    pub workspace: PathBuf,
    pub repository: Option<Repository>,
    /// Where runs record their commits. Without it, only this run's are left out of the history.
    pub state_dir: Option<PathBuf>,
    access: Judge,
    /// The tops of checkouts that are being removed, whose `.git` may go before their files.
    former_tops: FxHashSet<PathBuf>,
}

/// A working tree around a file.
pub struct Checkout<'a> {
    pub root: &'a Path,
    /// The file, from `root`.
    pub relative: &'a Path,
    /// In a tree other than the repository's own: the same place in that one, if it is protected or denied to `Edit` too.
    pub twin: Option<PathBuf>,
}

impl Places {
    pub fn new(workspace: &Path, repository: Option<&Repository>, access: Judge) -> Self {
        Self {
            workspace: workspace.to_owned(),
            repository: repository.cloned(),
            state_dir: None,
            access,
            former_tops: FxHashSet::default(),
        }
    }

    pub fn access(&self, path: &Path, is_dir: bool) -> PathAccess {
        (self.access)(path, is_dir)
    }

    pub fn protection(&self, file: &Path) -> Option<Protected> {
        self.access(file, false).protected
    }

    /// Whether the sandbox could put something at this path or below it.
    pub fn is_writable(&self, path: &Path) -> bool {
        self.access(path, true).reach > Reach::Read
    }

    /// A new temp folder that the sandbox cannot write to.
    pub fn closed_temp_dir(&self, prefix: &str) -> Option<TempDir> {
        let is_closed = |root: &&Path| self.access(&root.join("any"), true).reach != Reach::Write;
        let mut roots = TEMP_ROOTS.iter().map(Path::new).filter(is_closed);
        roots.find_map(|root| TempDir::with_prefix_in(prefix, root).ok())
    }

    /// Whether it lies in temp space, where the user keeps no repository to push from.
    pub fn is_throwaway(&self, path: &Path) -> bool {
        self.access(path, false).reach == Reach::Temp
    }

    /// Whether a push to this path runs no hook of the sandbox's: it leads to the workspace's own
    /// repository or out of reach, and passes no name that the sandbox could swap for a symlink.
    pub fn is_fixed_repository(&self, text: &[u8]) -> bool {
        let path = Path::new(OsStr::from_bytes(text));
        let is_own = |path: &Path| {
            let own = self.repository.as_ref();
            own.is_some_and(|own| path == own.top || path == own.common_dir)
        };
        let is_fixed =
            |step: &PathBuf| is_own(step) || *step == self.workspace || !self.is_writable(step);
        let is_closed = |path: &Path| !way_to(path).iter().any(|step| self.is_writable(step));
        // git also tries the name with `.git` added.
        let is_safe =
            || is_own(path) || is_closed(path) && is_closed(&path.with_added_extension("git"));
        path.is_absolute()
            && path.ancestors().all(|at| way_to(at).iter().all(is_fixed))
            && is_safe()
    }

    /// Whether git reads this config or pointer file when the user runs it at the workspace's top.
    pub fn is_own_git_file(&self, path: &Path) -> bool {
        let (Some(own), Some(folder)) = (&self.repository, path.parent()) else {
            return false;
        };
        [&own.top, &own.git_dir, &own.common_dir]
            .map(PathBuf::as_path)
            .contains(&folder)
    }

    /// Whether it configures the workspace's repository, in any of its worktrees.
    pub fn is_own_config(&self, path: &Path) -> bool {
        let worktrees = self
            .repository
            .as_ref()
            .map(|own| own.common_dir.join("worktrees"));
        self.is_own_git_file(path)
            || worktrees.is_some() && path.ancestors().nth(2) == worktrees.as_deref()
    }

    /// The working trees around `path` whose top the sandbox can write to, innermost first.
    ///
    /// So a home directory that is itself a repository lends no history to the user's own settings.
    pub fn checkouts<'a>(&'a self, path: &'a Path) -> impl Iterator<Item = Checkout<'a>> {
        let folders = path.ancestors().skip(1);
        let reachable = folders.take_while(|folder| self.is_writable(folder));
        let roots = reachable.filter(|folder| {
            folder.join(".git").symlink_metadata().is_ok() || self.former_tops.contains(*folder)
        });
        roots.take(MAX_NESTED_CHECKOUTS).filter_map(|root| {
            let relative = path.strip_prefix(root).ok()?;
            let other = self.repository.as_ref().filter(|own| own.top != root);
            // Else a `.git` planted in `.claude` would pass the top's `settings.json` off as settings.
            let twin = other.map(|own| own.top.join(relative)).filter(|twin| {
                let access = self.access(twin, false);
                access.protected.is_some() || access.template || access.write_denied
            });
            Some(Checkout {
                root,
                relative,
                twin,
            })
        })
    }

    /// Notes that `file`, a pointer or a git directory's config, is being removed.
    pub fn dismantle(&mut self, file: &Path) {
        if self.former_tops.len() >= MAX_FORMER_TOPS {
            self.former_tops.clear();
        }
        let dot_git = file.ancestors().take(2).find(|at| at.ends_with(".git"));
        let top = dot_git.and_then(Path::parent);
        self.former_tops.extend(top.map(Path::to_owned));
    }

    pub fn is_in_removed_checkout(&self, path: &Path) -> bool {
        let mut folders = path.ancestors();
        folders.any(|folder| self.former_tops.contains(folder) && !folder.exists())
    }

    pub fn is_in_other_checkout(&self, path: &Path) -> bool {
        let innermost = self.checkouts(path).next();
        innermost.is_some_and(|checkout| checkout.twin.is_some())
    }
}

/// Where `text` leads from `folder`, provided that no symlink is on the way.
///
/// `..` may only come first: after a name, its meaning would depend on what that name becomes.
pub fn resolve_plainly(folder: &Path, text: &[u8]) -> Option<PathBuf> {
    if text.is_empty() || text.iter().any(u8::is_ascii_control) {
        return None;
    }
    let (mut path, mut descending) = (folder.to_owned(), false);
    for component in Path::new(OsStr::from_bytes(text)).components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir if descending || !path.pop() => return None,
            Component::ParentDir => {}
            name => {
                descending = true;
                path.push(name);
                if path.is_symlink() || path.as_os_str().len() >= libc::PATH_MAX as usize {
                    return None;
                }
            }
        }
    }
    Some(path)
}
