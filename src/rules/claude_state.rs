//! Claude Code's own state: what it may change from inside, by name.
//!
//! The rest of its folder is readable, except what belongs to other projects, other runs or the
//! background service.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::builder::{Builder, GrantRequest};
use super::protect::{DRAFT, PARENT};
use crate::base::files;
use crate::base::path::is_within;
use crate::base::resolve::{Found, links_in};
use crate::base::text::listed;
use crate::claude::managed::SERVER_CACHE;
use crate::claude::settings::Settings;
use crate::git::repository::Repository;
use crate::policy::access::{Protected, Reach, TEMP_ROOTS};
use crate::policy::grant::{Grant, Purpose};
use crate::policy::matcher::{Mark, Rank};
use crate::policy::path_pattern::fold;
use crate::policy::trie::NodeId;

/// Each is saved through siblings named `NAME.*`: a temp file, a lock, a lock's owner.
const SAVED_FILES: &str = ".credentials.json history.jsonl stats-cache.json \
    mcp-needs-auth-cache.json policy-limits.json .last-cleanup .oauth_refresh.lock \
    .cloud_sessions_oauth_refresh.lock .storage-write.lock";
const WRITABLE: &str = "cache statsig telemetry";
/// One entry for each session: a resumed session needs its own again.
const PER_PROJECT: &str = "file-history plans todos tasks debug paste-cache image-cache \
    uploads feedback-bundles";
/// Claude Code runs or restores what it finds in these, so nothing may outlive the run.
const PER_RUN: &str = "shell-snapshots session-env sessions backups rm-guard";
/// No plugin's hook runs unless its data folder can be made. What is in there may be code, so it stays read-only.
const PLUGIN_DATA: [&str; 3] = ["plugins", "plugins/data", "plugins/data/*"];
const CLOSED: [&str; 4] = ["daemon", "daemon.*", "jobs", "teams"];

/// People link entries of these to a repository of dotfiles.
const LINKED_FOLDERS: &str = "agents commands hooks output-styles rules skills";
/// Read in every folder above the workspace.
const INSTRUCTIONS: [&str; 4] = ["CLAUDE.md", "CLAUDE.local.md", "AGENTS.md", ".mcp.json"];
const MAX_SLUG: usize = 200;

const NEEDED: [Mark; 2] = [Mark::Grant(Reach::Write), Mark::Essential];

/// The name of a folder's transcripts. Claude Code counts in UTF-16.
fn slug(folder: &Path) -> String {
    let plain = |unit: u16| u8::try_from(unit).ok().filter(u8::is_ascii_alphanumeric);
    let text = folder.to_string_lossy();
    let units = text.encode_utf16();
    units
        .map(|unit| plain(unit).map_or('-', char::from))
        .collect()
}

fn is_state_name(name: &str) -> bool {
    let lists = [SAVED_FILES, WRITABLE, PER_PROJECT, PER_RUN, "projects"];
    lists.iter().any(|list| listed(list, name))
}

impl Builder<'_> {
    /// Where Claude Code logs what this project's MCP servers print.
    pub fn agent_cache_request(&mut self) -> Option<GrantRequest> {
        let logs = self.expand("$XDG_CACHE_HOME/claude-cli-nodejs")?;
        let name = slug(&self.environment.cwd);
        (name.len() <= MAX_SLUG).then(|| self.request(&logs.join(name), true, Purpose::Cache))
    }

    pub fn grant_agent_state(
        &mut self,
        settings: &Settings,
        repository: Option<&Repository>,
        with_ide: bool,
    ) -> Result<()> {
        let target = self.disk.resolve(&settings.config_dir);
        ensure!(
            self.is_sound(&target, None) && !is_within(&self.environment.home, &target.path),
            "cannot open Claude Code's folder {}: it leads to {} through a symlink that the sandbox \
             could have made, or holds the home directory; set CLAUDE_CONFIG_DIR to a folder of its own",
            settings.config_dir.display(),
            target.path.display()
        );
        let folder = target.path;
        let marks = [
            Mark::Grant(Reach::Read),
            Mark::CreatableDir,
            PARENT,
            Mark::NoSymlinks,
        ];
        let top = self.matcher.mark_path(&folder, &marks);
        self.add_floor(&folder, true, target.found == Found::Missing);
        for name in SAVED_FILES.split(' ') {
            self.mark_saved_file(top, name);
        }
        for name in WRITABLE.split(' ') {
            self.matcher.mark_pattern(top, name, &NEEDED);
        }
        for (names, reach) in [(PER_PROJECT, Reach::Temp), (PER_RUN, Reach::Own)] {
            let marks = [
                Mark::Close,
                Mark::Shared(reach),
                Mark::CreatableDir,
                PARENT,
                Mark::Essential,
            ];
            for name in names.split(' ') {
                self.matcher.mark_pattern(top, name, &marks);
            }
        }
        for name in PLUGIN_DATA {
            self.matcher
                .mark_pattern(top, name, &[Mark::CreatableDir, PARENT]);
        }
        for name in CLOSED.iter().chain((!with_ide).then_some(&"ide")) {
            self.matcher.mark_pattern(top, name, &[Mark::Close]);
        }
        self.grant_transcripts(top, repository);
        for path in [&settings.config_dir, &folder] {
            self.matcher
                .mark_path(&path.with_added_extension("lock"), &NEEDED);
        }
        self.grant_validated_file(&settings.user_file(), Protected::Settings, &[]);
        self.grant_validated_file(
            &settings.state_file,
            Protected::ClaudeState,
            &[Mark::Essential],
        );
        let cache = folder.join(SERVER_CACHE);
        let written = [Mark::Grant(Reach::Write), Mark::Essential];
        self.matcher.mark_path(&cache, &written);
        self.mark_pinned(&cache, Protected::ServerSettings, Rank::Tree);
        self.grant_agent_inputs(settings, &folder);
        self.grants.push(Grant {
            path: folder,
            writable: false,
            purpose: Purpose::Claude,
            source: None,
        });
        Ok(())
    }

    fn mark_saved_file(&mut self, folder: NodeId, name: &str) {
        self.matcher.mark_pattern(folder, name, &NEEDED);
        self.matcher
            .mark_pattern(folder, &format!("{name}.*"), &NEEDED);
    }

    fn grant_transcripts(&mut self, top: NodeId, repository: Option<&Repository>) {
        let marks = [Mark::Close, Mark::CreatableDir, PARENT, Mark::Essential];
        let projects = self.matcher.mark_pattern(top, "projects", &marks);
        let main = repository.and_then(|found| found.main_checkout.as_deref());
        for folder in [&self.environment.cwd, self.workspace]
            .into_iter()
            .chain(main)
        {
            let name = slug(folder);
            let worktrees = format!("{name}--claude-worktrees-");
            let cut = |name: &str| format!("{}*", fold(&name[..name.len().min(MAX_SLUG)]));
            let own = match name.len() > MAX_SLUG {
                true => self.matcher.trie.add_pattern(projects, &cut(&name)),
                false => self.matcher.trie.add_path(projects, Path::new(&name)),
            };
            self.matcher.mark(own, Mark::Grant(Reach::Write));
            self.matcher
                .mark_pattern(projects, &cut(&worktrees), &NEEDED);
        }
    }

    /// The lock is taken beside the name, and the temp file is written beside where it leads.
    fn grant_validated_file(&mut self, path: &Path, kind: Protected, marks: &[Mark]) {
        let target = self.disk.resolve(path);
        if !self.is_sound(&target, None) {
            return;
        }
        let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else {
            return;
        };
        let named = self.disk.resolve(folder).path.join(name);
        for file in [&named, &target.path] {
            let folder = self.matcher.mark_path(file.parent().unwrap_or(file), &[]);
            let name = file.file_name().unwrap_or_default().to_string_lossy();
            for sibling in ["lock", "tmp.*"] {
                let pattern = format!("{}.{sibling}", fold(&name));
                let node = self.matcher.mark_pattern(folder, &pattern, &NEEDED);
                if sibling != "lock" {
                    DRAFT.iter().for_each(|&mark| self.matcher.mark(node, mark));
                }
            }
            self.matcher.mark_path(file, &[Mark::Grant(Reach::Write)]);
            self.matcher.mark_path(file, marks);
        }
        self.mark_pinned(&target.path, kind, Rank::Tree);
        if named != target.path {
            self.matcher.mark_path(&named, &[PARENT]);
        }
        self.grants.push(Grant {
            path: target.path,
            writable: true,
            purpose: Purpose::Claude,
            source: None,
        });
    }

    /// What Claude Code reads outside its folder and the workspace.
    fn grant_agent_inputs(&mut self, settings: &Settings, folder: &Path) {
        let is_planted = |link: &PathBuf| {
            let name = link.file_name().unwrap_or_default().to_string_lossy();
            is_state_name(&name) || name.starts_with("settings.json") || name.starts_with('.')
        };
        let mut links = links_in(folder);
        links.retain(|link| !is_planted(link));
        let folders = LINKED_FOLDERS.split(' ').map(|name| folder.join(name));
        links.extend(folders.flat_map(|folder| links_in(&folder)));
        for link in links {
            self.grant_read(&link, Purpose::Dotfile);
        }
        for source in settings.sources.iter().filter(|source| source.is_file()) {
            self.grant_read(Path::new(&*source.name), Purpose::Claude);
        }
        if let Some(profiles) = self.expand("$XDG_CONFIG_HOME/anthropic") {
            self.grant_read(&profiles, Purpose::Claude);
        }
        let is_shared = |above: &&Path| TEMP_ROOTS.iter().any(|root| above.as_os_str() == *root);
        for above in self
            .workspace
            .ancestors()
            .skip(1)
            .filter(|at| !is_shared(at))
        {
            for name in INSTRUCTIONS {
                self.grant_read(&above.join(name), Purpose::Claude);
            }
        }
    }

    /// Whether a rule that starts at `root` is aimed at state that Claude Code needs.
    pub fn is_agent_state(&mut self, root: &Path, settings: &Settings) -> bool {
        let folder = self.disk.resolve(&settings.config_dir).path;
        let first = root.strip_prefix(folder).map(|below| below.iter().next());
        first.is_ok_and(|name| name.is_none_or(|name| is_state_name(&name.to_string_lossy())))
            || root == self.disk.resolve(&settings.state_file).path
    }
}

/// The loopback ports of the editors that have announced themselves to Claude Code.
pub fn editor_ports(settings: &Settings) -> Vec<u16> {
    let entries = files::entries(&settings.config_dir.join("ide"));
    let port = |name: std::ffi::OsString| name.to_str()?.strip_suffix(".lock")?.parse().ok();
    entries
        .filter_map(|entry| port(entry.file_name()))
        .collect()
}
