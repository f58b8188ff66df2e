//! The hosts that `permbox allow` stored for a project, out of the sandbox's reach.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::VERSION;
use crate::base::environment::Environment;
use crate::base::files;
use crate::state;

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    #[serde(default)]
    hosts: Vec<String>,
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
        let hosts = state::read(&self.path)
            .map(|stored| stored.map_or_default(|stored: Stored| stored.hosts));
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
        let version = VERSION;
        state::save(&self.path, &Stored { version, hosts }).with_context(failure)
    }
}
