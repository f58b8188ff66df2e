//! `trust.json`: what the user has let a project's own files allow.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::removed_rules::{REMOVING, RemovedDenyRules};
use crate::base::environment::Environment;
use crate::state;

/// One thing that a project's file asks to allow.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Widening {
    pub file: String,
    pub key: String,
    pub value: String,
}

#[derive(Serialize, Deserialize)]
pub struct Record {
    version: u32,
    workspace: String,
    trusted: Vec<Widening>,
}

/// One project's pins on disk.
pub struct TrustRecord<'a> {
    pub environment: &'a Environment,
    pub workspace: &'a Path,
}

impl<'a> TrustRecord<'a> {
    pub fn of(environment: &'a Environment, workspace: &'a Path) -> Self {
        Self {
            environment,
            workspace,
        }
    }

    fn path(&self) -> PathBuf {
        state::project_dir(self.environment, self.workspace).join("trust.json")
    }

    pub fn read(&self) -> Result<Vec<Widening>> {
        let path = self.path();
        state::read(&path)
            .map(|record| record.map_or_default(|record: Record| record.trusted))
            .with_context(|| {
                format!(
                    "cannot read the trust record {}; `permbox trust --revoke` removes it",
                    path.display()
                )
            })
    }

    /// Pins exactly these. A removal is accepted this once, so that the next one is noticed.
    pub fn save(&self, mut trusted: Vec<Widening>) -> Result<()> {
        for removal in trusted.extract_if(.., |widening| widening.key == REMOVING) {
            RemovedDenyRules::of(self.environment)
                .forget(&removal.file)
                .with_context(|| format!("cannot drop the rules kept for {}", removal.file))?;
        }
        let path = self.path();
        let record = Record {
            version: state::VERSION,
            workspace: self.workspace.to_string_lossy().into_owned(),
            trusted,
        };
        state::save(&path, &record)
            .with_context(|| format!("cannot save the trust record {}", path.display()))
    }

    /// Returns whether there was one.
    pub fn remove(&self) -> Result<bool> {
        let path = self.path();
        match std::fs::remove_file(&path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(false),
            removed => removed
                .map(|()| true)
                .with_context(|| format!("cannot remove the trust record {}", path.display())),
        }
    }
}
