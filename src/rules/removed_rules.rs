//! Restrictions that a sandbox took out of a settings file, by removing it or checking out another version.
//!
//! git must be able to do that, but it must not open anything to the next run. So the supervisor keeps a
//! copy of what the file forbade, which holds until the file forbids it again or the user runs `permbox trust`.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::layers::only_tightens;
use super::trust::Trust;
use super::workspace::too_wide;
use crate::base::environment::Environment;
use crate::base::files::{self, read_bounded};
use crate::base::json::{self, Node};
use crate::base::resolve::real_path;
use crate::claude::known_keys;
use crate::claude::settings::{LOCAL_FILE, PROJECT_FILE, Settings};
use crate::claude::source::Source;
use crate::git::repository::Repository;
use crate::state::config::PROJECT_CONFIG;

/// The folder's name carries the version of its layout.
const FOLDER: &str = "kept-v1";
const MAX_COPIES: usize = 32;
const MAX_BYTES: u64 = 16 << 20;
/// A copy is made before the change, so a young one may only seem needless.
const SETTLED: Duration = Duration::from_secs(60);

/// The key under which `permbox trust` lists a removal.
pub const REMOVING: &str = "removing";

/// What restricts in `.permbox.json`.
const OWN_RESTRICTIONS: &str =
    "deny enforce profile net noExemptions privateCaches readOnly failOnDenial";

/// The chain of keys that leads to each restriction, in Claude Code's settings and in `.permbox.json`.
fn restricting_keys() -> impl Iterator<Item = Vec<&'static str>> {
    known_keys::restrictions().chain(OWN_RESTRICTIONS.split(' ').map(|key| vec![key]))
}

pub struct RemovedDenyRules {
    folder: PathBuf,
}

impl RemovedDenyRules {
    pub fn of(environment: &Environment) -> Self {
        Self {
            folder: environment.state_dir().join(FOLDER),
        }
    }

    fn folder_for(&self, file: &str) -> PathBuf {
        self.folder.join(&files::digest(file.as_bytes())[..24])
    }

    fn copies(&self, file: &str) -> Vec<PathBuf> {
        let entries = self.folder_for(file).read_dir().into_iter().flatten();
        let paths = entries.flatten().map(|entry| entry.path());
        let is_saved = |path: &PathBuf| path.extension().is_some_and(|end| end == "json");
        paths.filter(is_saved).collect()
    }

    /// To be called before the canonical `file` goes from `before` to `after`, which is empty for a removal.
    pub fn keep(&self, file: &Path, before: &[u8], after: &[u8]) -> io::Result<()> {
        let (file, before) = (file.to_string_lossy(), restrictions(before));
        if first_lost(&before, &restrictions(after)).is_none() {
            return Ok(());
        }
        let (folder, text) = (self.folder_for(&file), format!("{before:#}\n"));
        let copy = folder.join(format!("{}.json", &files::digest(text.as_bytes())[..24]));
        if !copy.exists() && self.copies(&file).len() >= MAX_COPIES {
            return Err(io::Error::other(format!("{MAX_COPIES} versions are kept")));
        }
        files::create_private_dir(&folder)?;
        files::save(&copy, text.as_bytes(), 0o600)
    }

    pub fn forget(&self, file: &str) -> io::Result<()> {
        self.copies(file).iter().try_for_each(std::fs::remove_file)
    }
}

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
        for source in settings
            .sources
            .iter()
            .filter(|at| at.name.starts_with('/'))
        {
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

fn at<'a>(document: &'a Value, keys: &[&str]) -> &'a Value {
    keys.iter().fold(document, |value, key| &value[key])
}

/// The document with nothing but its restrictions.
fn restrictions(content: &[u8]) -> Value {
    let text = String::from_utf8_lossy(content);
    let root = json::parse(&text).ok().flatten();
    let mut kept = json!({});
    for keys in restricting_keys() {
        // Item by item, so that one which only Claude Code can read does not cost the others.
        let read = |node: Node| {
            let value: Value = serde_json::from_str(node.text()).ok()?;
            let tightens = match keys[..] {
                [key] => only_tightens(key, &value),
                _ => known_keys::restricts(&keys, node),
            };
            tightens.then_some(value)
        };
        let value = match root.and_then(|root| root.at(&keys)) {
            Some(list) if list.is_array() => {
                Some(list.items().into_iter().filter_map(read).collect())
            }
            single => single.and_then(read),
        };
        if let Some(value) = value.filter(|value| !value.is_null() && *value != false) {
            *keys.iter().fold(&mut kept, |kept, key| &mut kept[key]) = value;
        }
    }
    kept
}

/// The first restriction of `before` that `after` does not have.
fn first_lost(before: &Value, after: &Value) -> Option<String> {
    let text = |value: &Value| value.as_str().map_or(value.to_string(), str::to_owned);
    restricting_keys().find_map(|keys| {
        let (old, new) = (at(before, &keys), at(after, &keys));
        let Some(old) = old.as_array().filter(|_| old != new) else {
            return (!old.is_null() && old != new).then(|| keys.join("."));
        };
        let new = new.as_array().map_or(&[][..], Vec::as_slice);
        // A `!` reopens what precedes it, so it must stay where it was.
        let last_negation = new.iter().rposition(|rule| text(rule).contains("(!"));
        let reopens = last_negation.is_some_and(|last| !old.starts_with(&new[..=last]));
        old.iter()
            .find(|rule| reopens || !new.contains(rule))
            .map(text)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_is_lost_when_it_is_missing_or_reopened() {
        let lost = |after: &[&str]| {
            first_lost(
                &json!({"deny": ["Read(a*)", "Read(!ab)", "Read(b)"]}),
                &json!({"deny": after}),
            )
        };
        assert_eq!(lost(&["Read(a*)", "Read(!ab)", "Read(c)", "Read(b)"]), None);
        assert_eq!(lost(&["Read(a*)", "Read(!ab)"]).unwrap(), "Read(b)");
        assert!(lost(&["Read(a*)", "Read(!ab)", "Read(b)", "Read(!b)"]).is_some());
        assert!(lost(&["Read(a*)", "Read(b)", "Read(!ab)"]).is_some());
        let strict = restrictions(br#"{"readOnly": true, "write": ["/srv"]}"#);
        assert_eq!(strict, json!({"readOnly": true}));
        assert_eq!(first_lost(&strict, &json!({})).unwrap(), "readOnly");
    }
}
