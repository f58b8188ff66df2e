//! git's ignore lists outside the working tree. A change to one hides files from review and shows nowhere.

use std::path::{Path, PathBuf};

use super::config::MAX_FILE_BYTES;
use crate::base::files::read_bounded;
use crate::base::text::note;

/// Each list, with its patterns at launch.
pub struct ExcludeFiles(Vec<(PathBuf, Option<String>)>);

impl ExcludeFiles {
    pub fn read(paths: &[PathBuf]) -> Self {
        Self(paths.iter().map(|at| (at.clone(), text(at))).collect())
    }

    pub fn notes(&self) -> impl Iterator<Item = String> {
        self.0.iter().filter_map(|(path, before)| {
            let heading = format!("git's ignore list {} changed", path.display());
            let after = text(path);
            let (Some(before), Some(after)) = (before, &after) else {
                return (*before != after).then_some(heading);
            };
            let (before, after) = (patterns(before), patterns(after));
            let (old, new) = (set(&before), set(&after));
            let change = |verb, line: &str| format!("{verb} {line:.80}");
            let added = after.iter().filter(|line| !old.contains(*line));
            let removed = before.iter().filter(|line| !new.contains(*line));
            let changes = added.map(|line| change("added", line));
            let changes = changes.chain(removed.map(|line| change("removed", line)));
            note(&heading, changes).or((before != after).then_some(heading))
        })
    }
}

/// None if it cannot be read.
fn text(path: &Path) -> Option<String> {
    let content = read_bounded(path, MAX_FILE_BYTES).ok()?;
    Some(String::from_utf8_lossy_owned(content.unwrap_or_default()))
}

fn patterns(text: &str) -> Vec<&str> {
    let is_pattern = |line: &&str| !line.is_empty() && !line.starts_with('#');
    text.lines().filter(is_pattern).collect()
}

fn set<'a>(lines: &[&'a str]) -> rustc_hash::FxHashSet<&'a str> {
    lines.iter().copied().collect()
}
