//! Turns the paths that the sandbox is to reach into marks and a Landlock floor.
//!
//! A grant is made on where a path really leads, and never through a symlink that the sandbox or a
//! cloned repository could have put there.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::exemptions::{INSTALL_FOLDERS, SYSTEM_INSTALL_FOLDERS};
use super::protect::PARENT;
use crate::base::environment::Environment;
use crate::base::path::is_within;
use crate::base::resolve::{Disk, Found, Resolved};
use crate::policy::access::{Protected, Reach, TEMP_ROOTS, Tree};
use crate::policy::grant::{Grant, Purpose};
use crate::policy::matcher::{Mark, Matcher, Zone};
use crate::policy::trie::ROOT;

/// The guard narrows `/proc`, `/dev/tty` and `/dev/pts` to what is the sandbox's own.
const KERNEL_FILES: &str = "/dev/null /dev/zero /dev/full /dev/random /dev/urandom /dev/tty \
    /dev/ptmx /dev/pts /proc";

/// File modes guard these from everyone but root, which a container often runs as.
const SYSTEM_SECRETS: &str = "/etc/shadow /etc/shadow- /etc/gshadow /etc/ssl/private \
    /etc/pki/tls/private";

/// A grant whose symlinks have not been judged yet.
pub struct GrantRequest {
    pub target: Resolved,
    pub writable: bool,
    pub purpose: Purpose,
    pub source: Option<Arc<str>>,
    /// Make the folder if it is missing.
    pub create: bool,
}

/// A policy's paths while they are gathered.
pub struct Builder<'a> {
    pub environment: &'a Environment,
    pub workspace: &'a Path,
    pub disk: Disk,
    pub matcher: Matcher,
    pub floor: Vec<Tree>,
    pub grants: Vec<Grant>,
    /// Protected paths that lie at a fixed place.
    pub pinned: Vec<PathBuf>,
    /// To set in the command's environment.
    pub variables: Vec<(String, PathBuf)>,
    pub handed_files: Vec<(PathBuf, Vec<u8>)>,
    /// Files that the sandbox reads as other content, by canonical path.
    pub substitutes: Vec<(PathBuf, Vec<u8>)>,
    /// The folders from which git runs hooks.
    pub hook_folders: Vec<PathBuf>,
    pub notes: Vec<String>,
    /// Trees whose content the sandbox, or a repository, may have chosen.
    untrusted: Vec<PathBuf>,
}

impl<'a> Builder<'a> {
    pub fn new(environment: &'a Environment, workspace: &'a Path) -> Self {
        let mut disk = Disk::default();
        disk.know_folder(&environment.cwd);
        Self {
            environment,
            workspace,
            disk,
            matcher: Matcher::new(),
            floor: Vec::with_capacity(32),
            grants: Vec::with_capacity(48),
            pinned: Vec::new(),
            variables: Vec::new(),
            handed_files: Vec::new(),
            substitutes: Vec::new(),
            hook_folders: Vec::new(),
            notes: Vec::new(),
            untrusted: Vec::new(),
        }
    }

    pub fn request(&mut self, path: &Path, writable: bool, purpose: Purpose) -> GrantRequest {
        GrantRequest {
            target: self.disk.resolve(path),
            writable,
            purpose,
            source: None,
            create: false,
        }
    }

    /// Grants the workspace and all that is writable. Comes before [`Self::grant`], which must know them all.
    pub fn grant_first(&mut self, requests: Vec<GrantRequest>) {
        let places = requests.iter().map(|request| request.target.path.clone());
        self.untrusted.extend(places);
        for request in requests {
            self.grant(request);
        }
    }

    /// Makes `path` readable if it exists.
    pub fn grant_read(&mut self, path: &Path, purpose: Purpose) {
        let request = self.request(path, false, purpose);
        if purpose == Purpose::Dotfile {
            // It is within the sandbox's reach if it links to a repository that is the workspace.
            self.pin(&request.target, Protected::Tracked);
        }
        if request.target.found != Found::Missing {
            self.grant(request);
        }
    }

    pub fn grant(&mut self, request: GrantRequest) {
        if !self.is_sound(&request.target, request.source.as_deref()) {
            return;
        }
        let Resolved { path, found, .. } = request.target;
        let reach = if request.writable {
            Reach::Write
        } else {
            Reach::Read
        };
        let node = self.matcher.mark_path(&path, &[Mark::Grant(reach)]);
        // The sandbox can put any repository in a project on git's index, and `git status` then obeys it.
        let is_project = |grant: &Grant| match grant.purpose {
            Purpose::Requested => grant.writable && !is_within(&self.environment.home, &grant.path),
            purpose => purpose == Purpose::Workspace,
        };
        let holds_it = |grant: &Grant| is_project(grant) && is_within(&path, &grant.path);
        let scratch = || match self.grants.iter().any(holds_it) {
            true => Mark::Enter(Zone::Dependencies),
            false => Mark::Enter(Zone::Scratch),
        };
        let marks: &[Mark] = match request.purpose {
            Purpose::Workspace | Purpose::Git => &[Mark::Leave],
            Purpose::Requested if request.writable => &[Mark::Leave],
            Purpose::Kernel => &[Mark::Enter(Zone::Scratch)],
            Purpose::Cache => &[scratch()],
            Purpose::Temp => &[scratch(), Mark::Essential],
            Purpose::Toolchain if !self.is_untrusted(&path) => &[Mark::Enter(Zone::Dependencies)],
            _ => &[],
        };
        marks.iter().for_each(|&mark| self.matcher.mark(node, mark));
        let create = found == Found::Missing && request.create;
        if request.writable && (found == Found::Folder || create) {
            self.matcher.mark(node, PARENT);
        }
        // A file is granted by name, since an editor's save would leave a Landlock rule on the old one.
        let is_tree = match found {
            Found::Folder | Found::Device => true,
            Found::Program => !request.writable,
            _ => create,
        };
        if is_tree {
            self.add_floor(&path, request.writable, create);
        } else if found == Found::Missing && request.purpose == Purpose::Cache {
            self.allow_missing_parents(&path);
        }
        self.grants.push(Grant {
            path,
            writable: request.writable,
            purpose: request.purpose,
            source: request.source,
        });
    }

    pub fn allow_missing_parents(&mut self, path: &Path) {
        for parent in path.ancestors().skip(1) {
            if self.disk.resolve(parent).found != Found::Missing || self.is_untrusted(parent) {
                return;
            }
            self.matcher
                .mark_path(parent, &[Mark::CreatableDir, PARENT]);
        }
    }

    pub fn add_floor(&mut self, path: &Path, writable: bool, create: bool) {
        let reach = if writable { Reach::Write } else { Reach::Read };
        self.matcher.mark_path(path, &[Mark::Floor(reach)]);
        let covers = |outer: &Path, outer_writable: bool, inner: &Path, inner_writable: bool| {
            outer_writable >= inner_writable && is_within(inner, outer)
        };
        let is_covered = |tree: &Tree| covers(&tree.path, tree.writable, path, writable);
        if create || !self.floor.iter().any(is_covered) {
            self.floor
                .retain(|tree| tree.create || !covers(path, writable, &tree.path, tree.writable));
            self.floor.push(Tree {
                path: path.to_owned(),
                writable,
                create,
            });
        }
    }

    /// Whether the way to `target` is one that the user made. If not, tells whoever asked for it.
    pub fn is_sound(&mut self, target: &Resolved, source: Option<&str>) -> bool {
        let is_planted = |link: &&PathBuf| link.parent().is_some_and(|at| self.may_be_planted(at));
        let Some(link) = target.links.iter().find(is_planted) else {
            return true;
        };
        if let Some(source) = source.filter(|_| !is_within(&target.path, self.workspace)) {
            self.notes.push(format!(
                "{source}: not following {}, a symlink that the sandbox could have made; \
                 if you mean {}, name that",
                link.display(),
                target.path.display()
            ));
        }
        false
    }

    /// Whether `path` lies in the workspace or another tree that the sandbox can write.
    pub fn is_untrusted(&self, path: &Path) -> bool {
        self.untrusted.iter().any(|tree| is_within(path, tree))
    }

    pub fn holds_untrusted(&self, folder: &Path) -> bool {
        self.untrusted.iter().any(|tree| is_within(tree, folder))
    }

    /// As [`Self::is_untrusted`], or in a temp entry that an earlier run may have made.
    pub fn may_be_planted(&self, folder: &Path) -> bool {
        let in_temp = |root: &&str| {
            let Ok(below) = folder.strip_prefix(root) else {
                return false;
            };
            let entry = Path::new(root).join(below.iter().next().unwrap_or_default());
            let holds = |path: &Path| path.starts_with(&entry);
            below.as_os_str().is_empty() || !holds(&self.environment.home) && !holds(self.workspace)
        };
        self.is_untrusted(folder) || TEMP_ROOTS.iter().any(in_temp)
    }

    pub fn close(&mut self, path: &Path) {
        self.matcher.mark_path(path, &[Mark::Close]);
    }

    pub fn grant_system(&mut self, run_dir: Option<&Path>) {
        for path in KERNEL_FILES.split(' ') {
            let request = self.request(Path::new(path), true, Purpose::Kernel);
            if request.target.found != Found::Missing {
                self.grant(request);
            }
        }
        for root in TEMP_ROOTS {
            let root = self.disk.resolve(Path::new(root));
            if root.found == Found::Folder {
                self.matcher
                    .mark_path(&root.path, &[Mark::Shared(Reach::Temp)]);
                self.add_floor(&root.path, true, false);
            }
        }
        if let Some(run_dir) = run_dir {
            let mut request = self.request(run_dir, true, Purpose::Temp);
            request.target.found = Found::Folder;
            let handed = request.target.path.join(HANDED_FOLDER);
            self.grant(request);
            self.matcher
                .mark_path(&handed, &[Mark::Close, Mark::Grant(Reach::Read)]);
        }
        if self.environment.uid == 0 {
            SYSTEM_SECRETS
                .split(' ')
                .for_each(|path| self.close(Path::new(path)));
            let ssh = self.matcher.mark_path(Path::new("/etc/ssh"), &[]);
            self.matcher
                .mark_pattern(ssh, "ssh_host_*_key", &[Mark::Close]);
        }
        let installed = [Mark::Enter(Zone::Dependencies)];
        for folder in SYSTEM_INSTALL_FOLDERS.split(' ') {
            self.matcher.mark_path(Path::new(folder), &installed);
        }
        let anywhere = self.matcher.trie.add_pattern(ROOT, "**");
        for name in INSTALL_FOLDERS {
            self.matcher.mark_pattern(anywhere, name, &installed);
        }
    }

    /// Has a read of the canonical `path` give `content`, whatever the file holds.
    pub fn substitute(&mut self, path: &Path, content: Vec<u8>) {
        self.substitutes.push((path.to_owned(), content));
    }

    /// Gives the command a file of permbox's making, and points `variable` at it.
    pub fn hand_over(&mut self, run_dir: &Path, variable: &str, name: &str, content: Vec<u8>) {
        let path = run_dir.join(HANDED_FOLDER).join(name);
        self.variables.push((variable.to_owned(), path.clone()));
        self.handed_files.push((path, content));
    }
}

/// In the run's folder: readable inside, never writable.
const HANDED_FOLDER: &str = ".permbox";
