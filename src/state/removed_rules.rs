//! `kept-v1`: copies of the restrictions that a sandbox took out of a settings file.

use std::io;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::config::only_tightens;
use crate::base::environment::Environment;
use crate::base::files;
use crate::base::json::{self, Node};
use crate::claude::known_keys;

/// The folder's name carries the version of its layout.
pub const FOLDER: &str = "kept-v1";

pub const MAX_COPIES: usize = 32;

/// The key under which `permbox trust` lists a removal.
pub const REMOVING: &str = "removing";

/// What restricts in `.permbox.json`.
pub const OWN_RESTRICTIONS: &str =
    "deny enforce profile net noExemptions privateCaches readOnly failOnDenial";

/// The chain of keys that leads to each restriction, in Claude Code's settings and in `.permbox.json`.
pub fn restricting_keys() -> impl Iterator<Item = Vec<&'static str>> {
    known_keys::restrictions().chain(OWN_RESTRICTIONS.split(' ').map(|key| vec![key]))
}

pub struct RemovedDenyRules {
    pub folder: PathBuf,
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

    pub fn copies(&self, file: &str) -> Vec<PathBuf> {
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

pub fn at<'a>(document: &'a Value, keys: &[&str]) -> &'a Value {
    keys.iter().fold(document, |value, key| &value[key])
}

/// The document with nothing but its restrictions.
pub fn restrictions(content: &[u8]) -> Value {
    let text = String::from_utf8_lossy(content);
    let root = json::root(&text);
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
pub fn first_lost(before: &Value, after: &Value) -> Option<String> {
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
