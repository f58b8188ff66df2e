//! Restrictions that a sandbox took out of a settings file, by removing it or checking out another version.
//!
//! git must be able to do that, but it must not open anything to the next run. So the supervisor keeps a
//! copy of what the file forbade, which holds until the file forbids it again or the user runs `permbox trust`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::Value;

use super::trust::Trust;
use super::workspace::too_wide;
use crate::base::files::read_bounded;
use crate::base::resolve::real_path;
use crate::claude::settings::{LOCAL_FILE, PROJECT_FILE, Settings};
use crate::claude::source::Source;
use crate::git::repository::Repository;
use crate::state::config::PROJECT_CONFIG;
use crate::state::removed_rules::{REMOVING, RemovedDenyRules, first_lost, restrictions};

const MAX_BYTES: u64 = 16 << 20;
/// A copy is made before the change, so a young one may only seem needless.
const SETTLED: Duration = Duration::from_secs(60);

impl Trust<'_> {
    /// The copies of what `file` once forbade and now does not, unless the user accepts that.
    fn kept_copies(&self, file: &Path) -> Result<Vec<PathBuf>> {
        let kept = RemovedDenyRules::of(self.environment());
        if !kept.folder.exists() {
            return Ok(Vec::new());
        }
        let file = real_path(file);
        let read = |path: &Path| -> Result<Value> {
            let content = read_bounded(path, MAX_BYTES)
                .with_context(|| format!("cannot read {}", path.display()))?;
            Ok(restrictions(&content.unwrap_or_default()))
        };
        let (name, mut needed) = (file.to_string_lossy(), Vec::new());
        for copy in kept.copies(&name) {
            match first_lost(&read(&copy)?, &read(&file)?) {
                Some(rule) if !self.admits(&name, REMOVING, &rule) => needed.push(copy),
                None if is_settled(&copy) => _ = std::fs::remove_file(copy),
                _ => {}
            }
        }
        Ok(needed)
    }

    /// The tops of the repositories around the workspace. With `git init`, a sandbox can make
    /// any folder a workspace of its own, so their restrictions hold there too.
    fn outer_tops(&self) -> impl Iterator<Item = &Path> {
        let home = &self.environment().home;
        let above = self.workspace().ancestors().skip(1);
        above
            .take_while(|folder| too_wide(folder, home).is_none())
            .filter(|folder| folder.join(".git").symlink_metadata().is_ok())
    }

    /// More files like `.permbox.json`, which can only tighten, each with the folder that it is for.
    pub fn inherited_configs(&self) -> Result<Vec<(PathBuf, &Path)>> {
        let mut all = Vec::new();
        for folder in self.outer_tops().chain([self.workspace()]) {
            let file = folder.join(PROJECT_CONFIG);
            let copies = self.kept_copies(&file)?.into_iter();
            let outer = (folder != self.workspace()).then_some(file);
            all.extend(copies.chain(outer).map(|file| (file, folder)));
        }
        Ok(all)
    }

    /// Adds the restrictions of outer repositories, and the kept ones of every file that counts or would if it existed.
    pub fn keep_removed_rules(
        &self,
        settings: &mut Settings,
        repository: Option<&Repository>,
    ) -> Result<()> {
        let cwd = self.environment().cwd.as_path();
        let mut anchors = BTreeMap::from([(settings.user_file(), settings.config_dir.clone())]);
        let main = repository.and_then(|found| found.main_checkout.as_deref());
        anchors.extend(main.map(|main| (main.join(LOCAL_FILE), cwd.to_owned())));
        let mut outer = Vec::new();
        for folder in self.outer_tops().chain([self.workspace(), cwd]) {
            let files = [PROJECT_FILE, LOCAL_FILE].map(|name| folder.join(name));
            anchors.extend(files.clone().map(|file| (file, folder.to_owned())));
            if !folder.starts_with(self.workspace()) {
                outer.extend(files);
            }
        }
        for source in settings.sources.iter().filter(|at| at.is_file()) {
            anchors.insert(PathBuf::from(&*source.name), source.anchor.clone());
            outer.retain(|file| file != Path::new(&*source.name));
        }
        for (file, anchor) in anchors {
            if outer.contains(&file) && file.exists() {
                let name = format!("the outer {}", file.display());
                settings
                    .sources
                    .extend(self.restricting(&file, &anchor, &name)?);
            }
            for copy in self.kept_copies(&file)? {
                let name = format!("an earlier {}", file.display());
                settings
                    .sources
                    .extend(self.restricting(&copy, &anchor, &name)?);
            }
        }
        Ok(())
    }

    /// What a settings file forbids, and nothing else.
    fn restricting(&self, file: &Path, anchor: &Path, name: &str) -> Result<Option<Source>> {
        let source = Settings::restrictions_of(self.environment(), file, anchor)?;
        Ok(source.map(|source| Source {
            name: name.into(),
            ..source
        }))
    }
}

fn is_settled(copy: &Path) -> bool {
    let modified = copy.metadata().and_then(|facts| facts.modified());
    modified.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > SETTLED))
}
