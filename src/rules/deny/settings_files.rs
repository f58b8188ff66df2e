//! Keeps Claude Code's settings files readable. It ignores one that it cannot read, and so would
//! lose the deny rules and hooks in it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::Judge;
use crate::base::resolve::Found;
use crate::claude::settings::{LOCAL_FILE, PROJECT_FILE};
use crate::policy::matcher::Mark;
use crate::policy::path_pattern::Segment;
use crate::policy::rule::{FileTool, Scope};
use crate::policy::ruling::{Ruling, Status, Subject};

impl Judge<'_, '_> {
    /// Comes after the deny rules, since it changes the status of those that match such a file.
    pub fn open_settings_files(&mut self) -> Result<()> {
        let reads = |ruling: &Ruling| ruling.subject.file_tool() == Some(FileTool::Read);
        if !self.is_claude || !self.rulings.iter().any(reads) {
            return Ok(());
        }
        let worktree = self.worktree_node();
        for name in [PROJECT_FILE, LOCAL_FILE] {
            let node = self.builder.matcher.trie.add_path(worktree, name.as_ref());
            self.builder.matcher.mark(node, Mark::SettingsFile);
        }
        let mut by_rule: BTreeMap<usize, Vec<PathBuf>> = BTreeMap::new();
        let mut existing = Vec::new();
        for file in self.settings_files() {
            let target = self.builder.disk.resolve(&file);
            // A symlink that the sandbox could have made must not open what it leads to.
            if !self.builder.is_sound(&target, None)
                && let Some(&index) = self.rules_hiding(&target.path).first()
            {
                let Ruling { rule, origin, .. } = &self.rulings[index];
                bail!(
                    "{} leads to {}, which {rule} ({origin}) denies, so Claude Code would lose the \
                     rules in it; replace the symlink with a copy",
                    file.display(),
                    target.path.display()
                );
            }
            let mut names = vec![file, target.path];
            names.dedup();
            for name in names {
                for index in self.rules_hiding(&name) {
                    by_rule.entry(index).or_default().push(name.clone());
                }
                self.builder.matcher.mark_path(&name, &[Mark::SettingsFile]);
                existing.extend((target.found != Found::Missing).then_some(name));
            }
        }
        for (index, files) in by_rule {
            let ruling = &mut self.rulings[index];
            restate(ruling, &files);
            let open = files.iter().filter(|file| existing.contains(file));
            let open: Vec<_> = open.map(|file| file.to_string_lossy()).collect();
            if !open.is_empty() {
                self.builder.notes.push(format!(
                    "{}: {} is not held for {}, which Claude Code must read to load its rules",
                    ruling.origin,
                    ruling.rule,
                    open.join(" and ")
                ));
            }
        }
        Ok(())
    }

    /// The files that Claude Code reads, or would read if they appeared during the run.
    fn settings_files(&self) -> Vec<PathBuf> {
        // For `--settings` it is given a copy.
        let loaded = (self.settings.loaded())
            .filter(|source| source.scope != Scope::Flag && source.is_file());
        let mut files: Vec<_> = loaded.map(|source| PathBuf::from(&*source.name)).collect();
        files.extend([PROJECT_FILE, LOCAL_FILE].map(|name| self.settings.start_dir.join(name)));
        files.extend([
            self.builder.workspace.join(LOCAL_FILE),
            self.settings.user_file(),
        ]);
        files.sort();
        files.dedup();
        files
    }

    /// The indexes of the rulings whose `Read` rules match `file`.
    fn rules_hiding(&self, file: &Path) -> Vec<usize> {
        let walk = self.builder.matcher.walk(file, false);
        let mut indexes: Vec<_> =
            (walk.rules(FileTool::Read).map(|rule| rule.ruling as usize)).collect();
        indexes.sort_unstable();
        indexes.dedup();
        indexes
    }
}

/// Corrects the status of a rule that matches the settings `files`.
fn restate(ruling: &mut Ruling, files: &[PathBuf]) {
    let Subject::Paths {
        roots, segments, ..
    } = &ruling.subject
    else {
        return;
    };
    let is_plain = segments
        .iter()
        .all(|segment| matches!(segment, Segment::Name(_)));
    let is_named = |root: &PathBuf| {
        let depth = root.iter().count() + segments.len();
        (files.iter()).any(|file| file.starts_with(root) && file.iter().count() == depth)
    };
    if is_plain && roots.iter().all(is_named) {
        ruling.status = Status::ClaudeOnly;
        ruling.reason =
            "Claude Code must read this file to load its rules, so any process can".into();
    } else {
        let exception = ", except that any process can read Claude Code's settings files";
        ruling.reason.to_mut().push_str(exception);
    }
}
