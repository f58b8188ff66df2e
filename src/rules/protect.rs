//! The files that Claude Code, git, the shell, an editor or permbox would obey outside the sandbox.

use std::path::Path;

use super::builder::Builder;
use super::layers::Layers;
use crate::base::files::SAVE_PREFIX;
use crate::base::path::is_within;
use crate::base::resolve::{Found, Resolved, links_in};
use crate::claude::settings;
use crate::git::repository::Repository;
use crate::policy::access::Protected::{
    self, GitConfig, GitPointer, GitSteps, Parent, Sealed, Settings, Tracked,
};
use crate::policy::grant::Purpose;
use crate::policy::matcher::{Mark, Protection, Rank, Zone};
use crate::policy::rule;
use crate::policy::trie::{NodeId, ROOT};
use crate::state::config::PROJECT_CONFIG;

/// Protected at any depth, in any letter case. A name that ends in `/` covers all that is in it.
const NAMES: [(&str, Protected); 31] = [
    (".mcp.json", Tracked),
    (PROJECT_CONFIG, Tracked),
    (".envrc", Tracked),
    (".direnv/", Tracked),
    (".husky/", Tracked),
    (".githooks/", Tracked),
    (".pre-commit-config.yaml", Tracked),
    ("lefthook.yml", Tracked),
    ("lefthook.yaml", Tracked),
    ("lefthook.toml", Tracked),
    ("lefthook.json", Tracked),
    ("lefthook-local.*", Tracked),
    (".lefthook*/", Tracked),
    (".devcontainer/", Tracked),
    (".devcontainer.json", Tracked),
    ("*.code-workspace", Tracked),
    (".vscode/tasks.json", Tracked),
    (".vscode/launch.json", Tracked),
    (".vscode/settings.json", Tracked),
    (".vscode/mcp.json", Tracked),
    (".idea/workspace.xml", Tracked),
    (".idea/watchertasks.xml", Tracked),
    (".idea/runconfigurations/", Tracked),
    (".zed/", Tracked),
    (".nvim.lua", Tracked),
    (".nvimrc", Tracked),
    (".exrc", Tracked),
    (".helix/", Tracked),
    (".cursor/hooks.json", Tracked),
    (".cursor/mcp.json", Tracked),
    (".pre-commit-config.yml", Tracked),
];

/// In a `.claude` folder, and in the user's folder whatever its name.
const CLAUDE_NAMES: [(&str, Protected); 12] = [
    ("settings.json", Settings),
    ("settings.local.json", Settings),
    ("agents/", Tracked),
    ("commands/", Tracked),
    ("hooks/", Tracked),
    ("plugins/", Tracked),
    ("skills/", Tracked),
    ("workflows/", Tracked),
    ("launch.json", Tracked),
    ("scheduled_tasks.json", Tracked),
    ("remote-settings.json", Sealed),
    // The former name of ~/.claude.json, which still wins if it exists.
    (".config.json", Sealed),
];

const GIT_NAMES: [(&str, Protected); 11] = [
    ("config", GitConfig),
    ("config.worktree", GitConfig),
    ("commondir", GitPointer),
    ("gitdir", GitPointer),
    ("hooks", Parent),
    ("modules", Parent),
    ("worktrees", Parent),
    ("rebase-merge/git-rebase-todo", GitSteps),
    ("rebase-merge/strategy", GitSteps),
    ("rebase-apply/apply-opt", GitSteps),
    ("sequencer/opts", GitSteps),
];

/// For the temp file through which a protected one is saved. Were it an outside program's, a
/// descriptor to it would become one to the protected file.
pub const DRAFT: [Mark; 2] = [Mark::OwnEntry, Mark::NoSymlinks];

pub const PARENT: Mark = protect(Some(Parent), Rank::Parent, false, Zone::Scratch);

/// For one name at a fixed place, and not for what a folder of that name holds.
pub const NAME: Mark = protect(Some(Tracked), Rank::Name, false, Zone::Scratch);

const fn protect(
    kind: Option<Protected>,
    rank: Rank,
    covers_contents: bool,
    holds_in: Zone,
) -> Mark {
    Mark::Protect(Protection {
        kind,
        rank,
        covers_contents,
        holds_in,
    })
}

/// git's names hold among dependencies too: `git status` enters any repository that the index names.
const fn in_git(kind: Option<Protected>, rank: Rank) -> Mark {
    protect(kind, rank, false, Zone::Dependencies)
}

impl Builder<'_> {
    pub fn protect_names(&mut self, repository: Option<&Repository>) {
        let anywhere = self.matcher.trie.add_pattern(ROOT, "**");
        self.mark_names(anywhere, &NAMES);
        let parent = protect(Some(Parent), Rank::Parent, false, Zone::Project);
        let claude = self.matcher.mark_pattern(anywhere, ".claude", &[parent]);
        self.mark_names(claude, &CLAUDE_NAMES);
        let save = protect(Some(Sealed), Rank::Permbox, false, Zone::Dependencies);
        self.matcher
            .mark_pattern(anywhere, &format!("{SAVE_PREFIX}*"), &[save]);

        self.matcher
            .mark_pattern(anywhere, ".git", &[in_git(Some(GitPointer), Rank::Name)]);
        // git writes through a symlink, such as one named COMMIT_EDITMSG, wherever it leads.
        self.matcher
            .mark_pattern(anywhere, ".git/*", &[Mark::NoSymlinks]);
        let git_dir = self.matcher.trie.add_pattern(anywhere, "*.git");
        self.mark_git_dir(git_dir);
        // Any folder with a HEAD can pass for a bare repository, whose config git would obey.
        let head = self.matcher.trie.add_path(anywhere, Path::new("HEAD"));
        self.matcher.mark(
            head,
            protect(Some(Tracked), Rank::Name, false, Zone::Project),
        );
        if let Some(found) = repository {
            if !found.common_dir.ends_with(".git") {
                let common_dir = self.matcher.mark_path(&found.common_dir, &[]);
                self.matcher
                    .mark_pattern(common_dir, "*", &[Mark::NoSymlinks]);
            }
            if found
                .common_dir
                .file_name()
                .is_none_or(|name| !name.as_encoded_bytes().ends_with(b".git"))
            {
                let common_dir = self.matcher.mark_path(&found.common_dir, &[PARENT]);
                self.mark_git_dir(common_dir);
            }
        }
        self.pin_linked_names(self.workspace);
        if self.environment.cwd != self.workspace {
            self.pin_linked_names(&self.environment.cwd);
        }
    }

    fn mark_names(&mut self, from: NodeId, names: &[(&str, Protected)]) {
        for &(name, kind) in names {
            let (name, rank) = match name.strip_suffix('/') {
                Some(folder) => (folder, Rank::Tree),
                None => (name, Rank::Name),
            };
            let mark = protect(Some(kind), rank, rank == Rank::Tree, Zone::Project);
            self.matcher.mark_pattern(from, name, &[mark]);
            if kind == Settings || name == ".mcp.json" {
                self.matcher
                    .mark_pattern(from, &format!("{name}.tmp.*"), &DRAFT);
            }
            if let Some((folder, _)) = name.split_once('/') {
                let parent = protect(Some(Parent), Rank::Parent, false, Zone::Project);
                self.matcher.mark_pattern(from, folder, &[parent]);
            }
        }
    }

    fn mark_git_dir(&mut self, top: NodeId) {
        let parent = [in_git(Some(Parent), Rank::Parent)];
        let harmless = [in_git(None, Rank::Harmless)];
        let hook = [protect(Some(Sealed), Rank::Name, true, Zone::Dependencies)];
        let worktree = self.matcher.mark_pattern(top, "worktrees/*", &parent);
        // A submodule's name may have slashes, and it may have submodules and worktrees of its own.
        let modules = [top, worktree].map(|from| {
            self.matcher
                .mark_pattern(from, "modules/*", &[parent[0], Mark::NoSymlinks]);
            self.matcher.trie.add_pattern(from, "modules/*/**")
        });
        for git_dir in [top, worktree].into_iter().chain(modules) {
            for (name, kind) in GIT_NAMES {
                self.matcher
                    .mark_pattern(git_dir, name, &[in_git(Some(kind), Rank::Name)]);
                if matches!(kind, GitConfig | GitSteps) {
                    self.matcher
                        .mark_pattern(git_dir, &format!("{name}.lock"), &DRAFT);
                }
            }
            self.matcher.mark_pattern(git_dir, "hooks/*", &hook);
            self.matcher
                .mark_pattern(git_dir, "hooks/*.sample", &harmless);
            for folder in [git_dir]
                .into_iter()
                .chain(["refs/**", "logs/**"].map(|up| self.matcher.trie.add_pattern(git_dir, up)))
            {
                let head = self.matcher.trie.add_path(folder, Path::new("HEAD"));
                self.matcher.mark(head, harmless[0]);
            }
        }
        // The old way to define a remote, whose address can name a program.
        for remotes in ["remotes", "branches"] {
            let folder = self.matcher.mark_pattern(top, remotes, &parent);
            self.matcher.mark_pattern(folder, "*", &hook);
        }
    }

    /// Where a protected name in `folder` is a symlink, what it leads to is obeyed just the same.
    fn pin_linked_names(&mut self, folder: &Path) {
        let claude = self.disk.resolve(&folder.join(".claude"));
        if !claude.links.is_empty() {
            self.protect_claude_folder(&claude);
        }
        let in_claude = CLAUDE_NAMES
            .iter()
            .filter(|_| claude.found == Found::Folder);
        let in_claude = in_claude.map(|(name, kind)| (claude.path.join(name), *kind));
        let names = NAMES.iter().filter(|(name, _)| !name.contains('*'));
        for (path, kind) in names
            .map(|(name, kind)| (folder.join(name), *kind))
            .chain(in_claude)
        {
            let target = self.disk.resolve(&path);
            if !target.links.is_empty() {
                self.pin(&target, kind);
            }
        }
    }

    fn protect_claude_folder(&mut self, folder: &Resolved) {
        self.pin(folder, Parent);
        if !folder.path.ends_with(".claude") {
            let node = self.matcher.mark_path(&folder.path, &[]);
            self.mark_names(node, &CLAUDE_NAMES);
        }
    }

    /// `hooks` may be a symlink to a folder of the project, and so may each hook.
    pub fn pin_linked_hooks(&mut self, hooks: &Path) {
        let folder = self.disk.resolve(hooks);
        self.hook_folders.push(folder.path.clone());
        if !folder.links.is_empty() {
            self.pin(&folder, Tracked);
        }
        for hook in links_in(&folder.path) {
            self.pin_path(&hook, Tracked);
        }
    }

    /// Protects `relative` in every worktree that Claude Code may add.
    pub fn pin_in_claude_worktrees(&mut self, relative: &Path) {
        let top = self.matcher.mark_path(self.workspace, &[]);
        let mut node = self.matcher.trie.add_pattern(top, ".claude/worktrees/*");
        let mut names = relative.iter().filter(|name| *name != ".").peekable();
        while let Some(name) = names.next() {
            node = self.matcher.trie.add_path(node, Path::new(name));
            let mark = match names.peek() {
                Some(_) => PARENT,
                None => protect(Some(Tracked), Rank::Tree, true, Zone::Scratch),
            };
            self.matcher.mark(node, mark);
        }
    }

    /// Claude Code's settings and state, and all that permbox itself relies on.
    pub fn protect_own_files(&mut self, settings: &settings::Settings, layers: &Layers) {
        let folder = self.disk.resolve(&settings.config_dir);
        self.close(&folder.path);
        self.protect_claude_folder(&folder);
        self.pin_path(&settings.state_file, Protected::ClaudeState);
        self.pin_path(&settings.user_file(), Settings);
        for source in settings.sources.iter().filter(|source| source.is_file()) {
            let kind = match source.scope {
                rule::Scope::Managed => Sealed,
                _ => Settings,
            };
            self.pin_path(Path::new(&*source.name), kind);
        }

        let state = self.disk.resolve(&self.environment.state_dir());
        self.close(&state.path);
        self.pin_at(&state, Sealed, Rank::Permbox);
        let log = layers.last(|layer| layer.path(layer.config.log.as_ref()?, self.environment));
        let binary = std::env::current_exe().ok();
        let config = self.environment.config_dir();
        for path in [&config]
            .into_iter()
            .chain(&layers.files)
            .chain(&log)
            .chain(&binary)
        {
            let target = self.disk.resolve(path);
            self.pin_at(&target, Sealed, Rank::Permbox);
        }
        if let Some(binary) = binary {
            // Claude Code runs it as a hook.
            self.grant_read(&binary, Purpose::System);
            self.matcher.mark_path(&binary, &[Mark::Essential]);
        }

        for (layer, written) in layers.items(|config| &config.unprotect) {
            let Some(path) = layer.path(written, self.environment) else {
                continue;
            };
            let target = self.disk.resolve(&path);
            if self.is_sound(&target, Some(&layer.source("--unprotect"))) {
                let released = protect(None, Rank::Released, true, Zone::Scratch);
                self.matcher.mark_path(&target.path, &[released]);
            }
        }
    }

    /// Lets a hook write its log in a protected folder, such as the one that holds the hook.
    pub fn release_log(&mut self, path: &Path) {
        let released = protect(None, Rank::Released, false, Zone::Scratch);
        self.matcher.mark_path(path, &[released]);
    }

    pub fn pin_path(&mut self, path: &Path, kind: Protected) {
        let target = self.disk.resolve(path);
        self.pin(&target, kind);
    }

    pub fn pin(&mut self, target: &Resolved, kind: Protected) {
        self.pin_at(target, kind, Rank::Tree);
    }

    /// Protects a path that the sandbox could write, and every name on the way to it.
    fn pin_at(&mut self, target: &Resolved, kind: Protected, rank: Rank) {
        if self.is_untrusted(&target.path) || rank == Rank::Permbox && self.may_be_written(target) {
            self.mark_pinned(&target.path, kind, rank);
        }
        let on_the_way = match rank {
            Rank::Permbox => protect(Some(Parent), rank, false, Zone::Scratch),
            _ => PARENT,
        };
        let links = target.links.iter().map(|link| link.as_path());
        for start in target.path.parent().into_iter().chain(links) {
            for folder in start.ancestors() {
                if !self.is_untrusted(folder) {
                    break;
                }
                self.matcher.mark_path(folder, &[on_the_way]);
            }
        }
    }

    fn may_be_written(&self, target: &Resolved) -> bool {
        self.holds_untrusted(&target.path)
            || target.found != Found::Device && self.may_be_planted(&target.path)
    }

    pub fn mark_pinned(&mut self, path: &Path, kind: Protected, rank: Rank) {
        // Hooks that are kept at the top of the workspace must not freeze all of it.
        let covers_contents =
            kind != Parent && (kind == Sealed || !is_within(self.workspace, path));
        let rank = if kind == Parent { Rank::Parent } else { rank };
        self.matcher.mark_path(
            path,
            &[protect(Some(kind), rank, covers_contents, Zone::Scratch)],
        );
        self.pinned.push(path.to_owned());
    }
}
