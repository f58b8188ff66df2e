//! Finds the git repository around a folder without running git, believing no pointer that does not point back.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::config;
use crate::base::files::{self, read_bounded};

const MAX_POINTER_BYTES: u64 = 8 << 10;
const MAX_ALTERNATES: usize = 16;
const MAX_FOLDERS: usize = 50_000;

/// All paths are free of symlinks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Repository {
    /// The top of the working tree.
    pub top: PathBuf,
    pub git_dir: PathBuf,
    /// Where objects, refs and config live: `git_dir`, except in a linked worktree.
    pub common_dir: PathBuf,
    /// For a linked worktree, the checkout that it was added to, unless that repository is bare.
    pub main_checkout: Option<PathBuf>,
}

impl Repository {
    /// `start` is absolute and free of symlinks. The nearest `.git` decides: if it is a pointer that cannot be
    /// verified, there is no repository, so a planted `.git` never leads to a grant elsewhere.
    pub fn discover(start: &Path) -> Option<Repository> {
        Self::nearest(start).and_then(|(found, is_verified)| is_verified.then_some(found))
    }

    /// As [`Self::discover`], and also one whose git directory does not point back, as after
    /// `git init --separate-git-dir`. Nothing may be granted on the word of such a pointer.
    pub fn discover_unverified(start: &Path) -> Option<Repository> {
        Self::nearest(start).map(|(found, _)| found)
    }

    fn nearest(start: &Path) -> Option<(Self, bool)> {
        for top in start.ancestors() {
            let dot_git = top.join(".git");
            let Ok(entry) = dot_git.symlink_metadata() else {
                continue;
            };
            if !entry.is_dir() {
                return Self::follow(top, &dot_git, entry.is_symlink());
            }
            if is_git_dir(&dot_git) {
                return Some((Self::standalone(top, dot_git), true));
            }
        }
        None
    }

    /// Its checked-out submodules at any depth.
    pub fn submodules(&self) -> Vec<Repository> {
        let found =
            |folder: PathBuf| Some(Self::standalone(&configured_worktree(&folder)?, folder));
        let folders = Self::submodule_git_dirs(&self.git_dir);
        folders.into_iter().filter_map(found).collect()
    }

    /// The git directories of submodules below `git_dir`, at any depth.
    pub fn submodule_git_dirs(git_dir: &Path) -> Vec<PathBuf> {
        let (mut all, mut folders) = (Vec::new(), folders_in(&git_dir.join("modules")));
        for _ in 0..MAX_FOLDERS {
            let Some(folder) = folders.pop() else { break };
            // A submodule's name may have slashes.
            if !folder.join("config").is_file() {
                folders.extend(folders_in(&folder));
                continue;
            }
            folders.extend(folders_in(&folder.join("modules")));
            all.push(folder);
        }
        all
    }

    /// The object stores that `store` borrows from, as after `git clone --shared`. Nothing is verified.
    pub fn alternates(store: &Path) -> Vec<PathBuf> {
        let mut stores = vec![store.to_owned()];
        for index in 0..MAX_ALTERNATES {
            let Some(store) = stores.get(index).cloned() else {
                break;
            };
            let list = files::read_or_empty(&store.join("info/alternates"), MAX_POINTER_BYTES);
            let lines = list.split(|&byte| byte == b'\n');
            let lines = lines.filter(|line| !line.is_empty() && !line.starts_with(b"#"));
            let paths = lines.map(|line| store.join(OsStr::from_bytes(line)));
            stores.extend(paths.filter_map(|path| path.canonicalize().ok()));
        }
        stores.split_off(1)
    }

    /// The tops of all its linked worktrees.
    pub fn linked_worktrees(&self) -> Vec<PathBuf> {
        let entries = folders_in(&self.common_dir.join("worktrees"));
        let top = |entry: PathBuf| Some(pointer(&entry.join("gitdir"), "")?.parent()?.to_owned());
        entries.into_iter().filter_map(top).collect()
    }

    fn standalone(top: &Path, git_dir: PathBuf) -> Self {
        Self {
            top: top.to_owned(),
            common_dir: git_dir.clone(),
            git_dir,
            main_checkout: None,
        }
    }

    fn follow(top: &Path, dot_git: &Path, is_symlink: bool) -> Option<(Self, bool)> {
        let git_dir = match is_symlink {
            true => dot_git.canonicalize().ok()?,
            false => pointer(dot_git, "gitdir: ")?,
        };
        if !is_git_dir(&git_dir) {
            return None;
        }
        let Some(common_dir) = pointer(&git_dir.join("commondir"), "") else {
            // A submodule names its working tree. A `.bare` folder beside the pointer is in the tree anyway.
            let belongs = git_dir.starts_with(top)
                || configured_worktree(&git_dir).is_some_and(|tree| tree == top);
            return Some((Self::standalone(top, git_dir), belongs));
        };
        // Only someone who can write to the repository can put a folder there that points back here.
        let registered = git_dir.parent()? == common_dir.join("worktrees")
            && pointer(&git_dir.join("gitdir"), "")? == dot_git
            && is_git_dir(&common_dir);
        let main_checkout = match common_dir.ends_with(".git") {
            true => common_dir.parent().map(Path::to_owned),
            false => configured_worktree(&common_dir),
        };
        let found = Self {
            top: top.to_owned(),
            git_dir,
            common_dir,
            main_checkout,
        };
        registered.then_some((found, true))
    }
}

/// A sandbox can remove `HEAD` but not the others. That must not make a wider repository the next workspace.
fn is_git_dir(folder: &Path) -> bool {
    let has = |name| folder.join(name).symlink_metadata().is_ok();
    ["HEAD", "config", "commondir"].into_iter().any(has)
}

/// The real folders in `folder`.
fn folders_in(folder: &Path) -> Vec<PathBuf> {
    let entries = files::entries(folder);
    let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    folders.take(MAX_FOLDERS).map(|at| at.path()).collect()
}

/// The existing path that a one-line file names after `prefix`, relative to the file's folder.
fn pointer(file: &Path, prefix: &str) -> Option<PathBuf> {
    let content = read_bounded(file, MAX_POINTER_BYTES).ok()??;
    let target = content.strip_prefix(prefix.as_bytes())?.trim_ascii_end();
    file.parent()?
        .join(OsStr::from_bytes(target))
        .canonicalize()
        .ok()
}

/// `core.worktree`, as git writes it for a submodule.
fn configured_worktree(git_dir: &Path) -> Option<PathBuf> {
    let entries = config::of_repository(git_dir);
    let tree = config::last_value(&entries, "core.worktree")?;
    git_dir.join(OsStr::from_bytes(tree)).canonicalize().ok()
}
