//! What git's config adds: included files, a relocated hooks folder, and an identity to commit under.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::slice::from_ref;

use anyhow::{Result, anyhow, ensure};
use rustc_hash::FxHashSet;

use super::builder::Builder;
use super::trust::Trust;
use crate::base::files::{self, read_bounded};
use crate::base::resolve::{Found, Resolved};
use crate::git::config::{self, Entry};
use crate::git::repository::Repository;
use crate::policy::access::Protected;
use crate::policy::grant::{Grant, Purpose};
use crate::policy::matcher::Mark;

const MAX_INCLUDES: usize = 1024;
const SYSTEM_CONFIG: &str = "/etc/gitconfig";

/// The ends of the keys whose value is the name of a remote.
const REMOTE_KEYS: [&[u8]; 3] = [b".remote", b".pushremote", b".pushdefault"];

/// Settings whose value is a file or folder that git reads.
const PATH_KEYS: &str = "core.excludesfile core.attributesfile core.hookspath \
    commit.template init.templatedir gpg.ssh.allowedsignersfile";

/// What git's config files say that matters once the deny rules are known.
#[derive(Default)]
pub struct UserGit {
    /// The user's own config files.
    files: Vec<PathBuf>,
    /// The name and e-mail address that those give without a condition.
    identity: Vec<Entry>,
    /// The files that a repository's or the system's config includes, with their entries.
    includes: Vec<(PathBuf, Vec<Entry>)>,
    /// The ignore lists that the sandbox can write and that `git status` does not show.
    pub exclude_files: Vec<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Owner {
    User,
    /// Included by the user's config for some repositories only.
    UserSometimes,
    /// Or anyone else whose word opens nothing.
    Repository,
}

/// A config file, and the repository that it is for, unless it is for all.
#[derive(Clone)]
struct ConfigFile<'a> {
    path: PathBuf,
    owner: Owner,
    repository: Option<&'a Repository>,
}

impl Builder<'_> {
    pub fn read_git_config(
        &mut self,
        own: Option<&Repository>,
        trust: Option<&Trust>,
    ) -> Result<UserGit> {
        let repositories = self.known_repositories(own);
        let users = match self.environment.path_var("GIT_CONFIG_GLOBAL") {
            Some(file) => [None, Some(file.to_owned())],
            None => ["$XDG_CONFIG_HOME/git/config", "~/.gitconfig"].map(|file| self.expand(file)),
        };
        let file = |path, owner, repository| ConfigFile {
            path,
            owner,
            repository,
        };
        let mut user = UserGit::default();
        let users = users.into_iter().flatten();
        let mut files: Vec<_> = users.map(|path| file(path, Owner::User, None)).collect();
        files.push(file(SYSTEM_CONFIG.into(), Owner::Repository, None));
        for found in &repositories {
            self.pin_linked_hooks(&found.common_dir.join("hooks"));
            let paths = [
                found.common_dir.join("config"),
                found.git_dir.join("config.worktree"),
            ];
            files.extend(paths.map(|path| file(path, Owner::Repository, Some(found))));
            user.exclude_files
                .push(found.common_dir.join("info/exclude"));
            self.protect_object_store(&found.common_dir.join("objects"));
            // A submodule whose config is damaged is not among the known repositories.
            for git_dir in Repository::submodule_git_dirs(&found.git_dir) {
                if !repositories.iter().any(|known| known.git_dir == git_dir) {
                    files.push(file(git_dir.join("config"), Owner::Repository, None));
                }
            }
        }
        if let Some((own, trust)) = own.zip(trust) {
            self.grant_alternates(&own.common_dir.join("objects"), trust);
        }
        user.exclude_files
            .extend(self.expand("$XDG_CONFIG_HOME/git/ignore"));
        let (first_include, mut seen) = (files.len(), FxHashSet::default());
        for index in 0.. {
            let Some(mut file) = files.get(index).cloned() else {
                break;
            };
            let target = self.disk.resolve(&file.path);
            let git_dir = file.repository.map(|found| &found.git_dir);
            let folder = file.path.parent().map(|up| self.disk.resolve(up).path);
            if !seen.insert((target.path.clone(), folder, file.owner, git_dir)) {
                continue;
            }
            ensure!(
                seen.len() <= first_include + MAX_INCLUDES,
                "git's config includes more than {MAX_INCLUDES} files, the last being {}; remove some",
                file.path.display()
            );
            if file.owner != Owner::Repository {
                self.grant_read(&file.path, Purpose::Dotfile);
            } else if !target.links.is_empty() {
                self.pin_path(&file.path, Protected::GitConfig);
            }
            let Some(entries) = self.read_entries(&target)? else {
                continue;
            };
            // Only what the user wrote can open anything.
            if self.is_untrusted(&target.path) {
                file.owner = Owner::Repository;
            }
            if let Some(found) = file.repository.filter(|found| Some(*found) == own) {
                self.pin_remote_names(&found.top, &entries);
            }
            for entry in &entries {
                files.extend(self.follow_entry(entry, &file, &repositories));
                if file.owner == Owner::User && is_identity(entry) {
                    user.identity.push(entry.clone());
                }
                if entry.key == b"core.excludesfile" {
                    let top = file.repository.map_or(self.workspace, |found| &found.top);
                    let written = entry.value.as_deref().map(|value| self.git_path(value));
                    user.exclude_files
                        .extend(written.map(|path| top.join(path)));
                }
            }
            if file.owner != Owner::Repository {
                user.files.push(target.path);
            } else if index >= first_include {
                user.includes.push((target.path, entries));
            }
        }
        user.exclude_files.retain(|path| {
            let target = self.disk.resolve(path);
            let mut way = target.links.iter().chain([&target.path]);
            way.any(|step| self.is_untrusted(step))
        });
        Ok(user)
    }

    /// None if there is no such file, or if git cannot read it either and the sandbox cannot change that.
    fn read_entries(&self, file: &Resolved) -> Result<Option<Vec<Entry>>> {
        let is_fixed = !self.is_untrusted(&file.path);
        if file.found == Found::Device || file.found == Found::Folder && is_fixed {
            return Ok(None);
        }
        let entries = match read_bounded(&file.path, config::MAX_FILE_BYTES) {
            Ok(content) => content.as_deref().map(config::parse).transpose(),
            Err(error) if error.kind() == ErrorKind::PermissionDenied && is_fixed => Ok(None),
            Err(error) => Err(error.into()),
        };
        entries.map_err(|error| {
            anyhow!(
                "cannot read the git config {}: {error}; the hooks and includes that it names \
                 would be left unprotected, so repair or remove it",
                file.path.display()
            )
        })
    }

    /// Those that can be found without a search: the workspace's, those of its direct subfolders
    /// and of added directories, and their submodules.
    fn known_repositories(&self, own: Option<&Repository>) -> Vec<Repository> {
        let is_added = |grant: &&Grant| grant.writable && grant.source.is_some();
        let added = self.grants.iter().filter(is_added);
        let mut folders: Vec<_> = added.map(|grant| grant.path.clone()).collect();
        let entries = files::entries(self.workspace);
        let real = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        let paths = real.map(|entry| entry.path());
        folders.extend(paths.filter(|folder| folder.join(".git").exists()));
        let others = folders.iter().filter_map(|at| Repository::discover(at));
        let mut all = Vec::new();
        for found in own.cloned().into_iter().chain(others) {
            if !all.contains(&found) {
                all.extend(found.submodules());
                all.push(found);
            }
        }
        all
    }

    /// Commits made inside are found by listing the store, so the sandbox may not attach another one.
    fn protect_object_store(&mut self, store: &Path) {
        self.pin_path(&store.join("info/alternates"), Protected::Sealed);
        let node = self.matcher.mark_path(store, &[]);
        for entries in ["*", "*/*"] {
            self.matcher
                .mark_pattern(node, entries, &[Mark::NoSymlinks]);
        }
    }

    /// A repository that the sandbox made can name any store, so each needs the user's trust.
    fn grant_alternates(&mut self, store: &Path, trust: &Trust) {
        let list = store.join("info/alternates");
        for other in Repository::alternates(store) {
            if !self.is_untrusted(&other)
                && !self.is_too_wide(&other)
                && trust.admits(
                    &list.to_string_lossy(),
                    "alternates",
                    &other.to_string_lossy(),
                )
            {
                self.grant_read(&other, Purpose::Requested);
            }
        }
    }

    fn git_path(&self, value: &[u8]) -> PathBuf {
        match value.strip_prefix(b"~/") {
            Some(rest) => self.environment.home.join(OsStr::from_bytes(rest)),
            None => OsStr::from_bytes(value).into(),
        }
    }

    /// Once a remote is removed, git takes its name for a path, and a push runs the hooks there.
    fn pin_remote_names(&mut self, top: &Path, entries: &[Entry]) {
        let names = entries.iter().filter_map(|entry| {
            let defined = entry.key.strip_prefix(b"remote.");
            let is_reference = REMOTE_KEYS.iter().any(|end| entry.key.ends_with(end));
            let named = entry.value.as_deref().filter(|_| is_reference);
            defined
                .and_then(|rest| rest.strip_suffix(b".url"))
                .or(named)
        });
        let names: BTreeSet<_> = names.filter(|name| !name.contains(&b'/')).collect();
        for name in names {
            let path = top.join(OsStr::from_bytes(name));
            for path in [path.with_added_extension("git"), path] {
                // What the project has under such a name stays its own.
                if self.disk.resolve(&path).found == Found::Missing {
                    self.pin_path(&path, Protected::Parent);
                }
            }
        }
    }

    /// Returns the file that the entry includes.
    fn follow_entry<'a>(
        &mut self,
        entry: &Entry,
        file: &ConfigFile<'a>,
        repositories: &[Repository],
    ) -> Option<ConfigFile<'a>> {
        let (key, value) = (
            &entry.key[..],
            entry.value.as_deref().filter(|value| !value.is_empty())?,
        );
        let is_conditional = key.starts_with(b"includeif.") && key.ends_with(b".path");
        let is_include = is_conditional || key == b"include.path";
        if !is_include && !PATH_KEYS.split(' ').any(|known| known.as_bytes() == key) {
            return None;
        }
        let written = self.git_path(value);
        if is_include {
            let path = file.path.parent()?.join(written);
            self.pin_path(&path, Protected::Tracked);
            let owner = match file.owner {
                Owner::User if is_conditional => Owner::UserSometimes,
                same => same,
            };
            return Some(ConfigFile {
                path,
                owner,
                ..*file
            });
        }
        let path = self.workspace.join(&written);
        if key == b"core.hookspath" {
            self.pin_hooks(&written, file.repository.map_or(repositories, from_ref));
        } else if key == b"init.templatedir" {
            self.pin_path(&path, Protected::Tracked);
        }
        if file.owner != Owner::Repository && !self.is_too_wide(&path) {
            self.grant_read(&path, Purpose::Requested);
        }
        None
    }

    /// A relative `core.hooksPath` starts at the top of each working tree.
    fn pin_hooks(&mut self, written: &Path, repositories: &[Repository]) {
        let mut folders = vec![written.to_owned()];
        if written.is_relative() {
            folders.clear();
            for found in repositories {
                let others = found.linked_worktrees().into_iter();
                let tops = others.chain([found.top.clone()]);
                folders.extend(tops.map(|top| top.join(written)));
                if found.top == self.workspace && !written.starts_with(".git") {
                    self.pin_in_claude_worktrees(written);
                }
            }
        }
        for folder in folders {
            self.pin_linked_hooks(&folder);
            if !folder.ends_with(".git/hooks") {
                self.pin_path(&folder, Protected::Tracked);
            }
        }
    }

    /// git stops at a config file that it cannot read. Comes after the deny rules.
    pub fn keep_git_identity(&mut self, user: UserGit, run_dir: Option<&Path>) {
        for (path, entries) in &user.includes {
            // CI services keep the job's token in such a file.
            let access = self.matcher.access(path, false);
            if access.read_denied || !access.reach.is_open() {
                self.substitute(path, identity_config(entries));
                if !entries.iter().all(is_identity) {
                    self.notes.push(format!(
                        "git's config includes {}, which is closed, so git takes only a name and e-mail address from it",
                        path.display()
                    ));
                }
            }
        }
        let is_hidden = |file: &&PathBuf| self.matcher.access(file, false).read_denied;
        let Some(hidden) = user.files.iter().find(is_hidden) else {
            return;
        };
        self.notes.push(format!(
            "a rule denies {}, so git sees only your name and e-mail address",
            hidden.display()
        ));
        if let Some(run_dir) = run_dir {
            let config = identity_config(&user.identity);
            self.hand_over(run_dir, "GIT_CONFIG_GLOBAL", "gitconfig", config);
        }
    }
}

fn is_identity(entry: &Entry) -> bool {
    matches!(&entry.key[..], b"user.name" | b"user.email")
}

/// A config file with only the name and e-mail address among `entries`.
fn identity_config(entries: &[Entry]) -> Vec<u8> {
    let mut config = String::from("[user]\n");
    for Entry { key, value } in entries.iter().filter(|entry| is_identity(entry)) {
        let name = String::from_utf8_lossy(&key["user.".len()..]);
        let value = String::from_utf8_lossy(value.as_deref().unwrap_or_default())
            .replace('\\', r"\\")
            .replace('"', "\\\"")
            .replace('\n', r"\n");
        config += &format!("\t{name} = \"{value}\"\n");
    }
    config.into()
}
