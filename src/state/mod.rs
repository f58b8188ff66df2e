//! What permbox stores, and the one reader that checks a format's version.
//!
//! A JSON file holds its version as a key, and a folder has it in its name. The record of commits
//! that were made inside, `history-v1`, is in `git::history::record`.

pub mod config;
pub mod hosts;
pub mod leftovers;
pub mod log;
pub mod removed_files;
pub mod removed_rules;
pub mod temp_ownership;
pub mod trust;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::base::environment::Environment;
use crate::base::files::{self, digest};

/// The version of every JSON format. A reader refuses a higher one.
pub const VERSION: u32 = 1;
const LARGEST_FILE: u64 = 16 << 20;

/// The state folder of the project whose workspace is `root`. It may not exist yet.
pub fn project_dir(environment: &Environment, root: &Path) -> PathBuf {
    let digest = digest(root.as_os_str().as_encoded_bytes());
    environment.state_dir().join("projects").join(&digest[..24])
}

pub fn check_version(version: u64) -> Result<()> {
    ensure!(
        version <= VERSION.into(),
        "it has version {version}, from a newer permbox; this one reads version {VERSION}"
    );
    Ok(())
}

/// Checks the version first, since a newer format may not fit `T`. `None` if there is only white space.
pub fn parse<T: DeserializeOwned>(content: &[u8]) -> Result<Option<T>> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u64,
    }
    let content = content.trim_prefix("\u{feff}".as_bytes());
    if content.trim_ascii().is_empty() {
        return Ok(None);
    }
    check_version(serde_json::from_slice::<Versioned>(content)?.version)?;
    Ok(Some(serde_json::from_slice(content)?))
}

fn read<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    match files::read_bounded(path, LARGEST_FILE) {
        // Nothing can have been stored in a folder that this user cannot enter.
        Err(_) if path.symlink_metadata().is_err() => Ok(None),
        content => parse(&content?.unwrap_or_default()),
    }
}

fn save(path: &Path, value: &impl Serialize) -> Result<()> {
    files::create_private_dir(path.parent().context("it is in no folder")?)?;
    let text = serde_json::to_string_pretty(value)? + "\n";
    Ok(files::save(path, text.as_bytes(), 0o600)?)
}
