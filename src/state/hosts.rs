//! The hosts that `permbox allow` stored for a project, out of the sandbox's reach.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::base::environment::Environment;
use crate::base::files;
use crate::state;

const VERSION: u32 = 1;
const LARGEST_FILE: u64 = 16 << 20;

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    #[serde(default)]
    hosts: Vec<String>,
}

/// What `permbox allow` stored for the project at `workspace`.
pub fn remembered(environment: &Environment, workspace: &Path) -> Result<Vec<String>> {
    Remembered::of(environment, workspace).read()
}

/// One project's list on disk.
pub struct Remembered {
    path: PathBuf,
}

impl Remembered {
    pub fn of(environment: &Environment, workspace: &Path) -> Self {
        let path = state::project_dir(environment, workspace).join("hosts.json");
        Self { path }
    }

    pub fn read(&self) -> Result<Vec<String>> {
        let hosts = match files::read_bounded(&self.path, LARGEST_FILE) {
            // Nothing can have been stored in a folder that this user cannot enter.
            Err(_) if self.path.symlink_metadata().is_err() => return Ok(Vec::new()),
            Err(error) => Err(error.into()),
            Ok(content) => str::from_utf8(&content.unwrap_or_default())
                .map_err(Into::into)
                .and_then(parse),
        };
        hosts.with_context(|| {
            format!(
                "cannot read the allowed hosts in {}; repair or delete that file",
                self.path.display()
            )
        })
    }

    /// Changes the list under a lock, so that two terminals lose nothing of each other's.
    pub fn update(&self, change: impl FnOnce(&mut Vec<String>) -> Result<()>) -> Result<()> {
        let failure = || format!("cannot save the allowed hosts in {}", self.path.display());
        let folder = self.path.parent().with_context(failure)?;
        files::create_private_dir(folder).with_context(failure)?;
        let lock = std::fs::File::open(folder).with_context(failure)?;
        lock.lock().with_context(failure)?;
        let mut hosts = self.read()?;
        change(&mut hosts)?;
        let text = serde_json::to_string_pretty(&Stored {
            version: VERSION,
            hosts,
        })? + "\n";
        files::save(&self.path, text.as_bytes(), 0o600).with_context(failure)
    }
}

fn parse(text: &str) -> Result<Vec<String>> {
    let text = text.trim_start_matches('\u{feff}');
    if text.trim().is_empty() {
        return Ok(Vec::new());
    }
    let stored: Stored = serde_json::from_str(text)?;
    ensure!(
        stored.version <= VERSION,
        "it has version {}, from a newer permbox; this one reads version {VERSION}",
        stored.version
    );
    Ok(stored.hosts)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edited_file_is_read_and_a_newer_one_refused() {
        let edited = "\u{feff}{\"version\": 1,\r\n\"hosts\": [\"a.test\"]}\r\n";
        assert_eq!(parse(edited).unwrap(), ["a.test"]);
        assert!(parse(" \n").unwrap().is_empty());
        let error = parse(r#"{"version": 2}"#).unwrap_err();
        assert!(error.to_string().contains("newer permbox"));
    }
}
