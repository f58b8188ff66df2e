//! What a project's own files may allow: only what the user has seen and pinned with `permbox trust`.

use std::cell::{OnceCell, RefCell};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use serde::{Deserialize, Serialize};

use super::removed_rules::{REMOVING, RemovedDenyRules};
use crate::base::environment::Environment;
use crate::base::{files, json};
use crate::state;

const VERSION: u32 = 1;

/// One thing that a project's file asks to allow.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Widening {
    pub file: String,
    pub key: String,
    pub value: String,
}

#[derive(Clone, Debug, Serialize)]
pub struct Request {
    #[serde(flatten)]
    pub widening: Widening,
    pub trusted: bool,
}

#[derive(Deserialize)]
struct Versioned {
    version: u32,
}

#[derive(Serialize, Deserialize)]
struct Record {
    version: u32,
    workspace: String,
    trusted: Vec<Widening>,
}

/// One project's pins on disk.
pub struct TrustRecord<'a> {
    environment: &'a Environment,
    workspace: &'a Path,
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

    fn read(&self) -> Result<Vec<Widening>> {
        let path = self.path();
        if path.symlink_metadata().is_err() {
            return Ok(Vec::new());
        }
        json::read(&path)
            .map_err(|flaw| anyhow!(flaw.cause))
            .and_then(|text| parse(&text.unwrap_or_default()))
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
            version: VERSION,
            workspace: self.workspace.to_string_lossy().into_owned(),
            trusted,
        };
        let text = serde_json::to_string_pretty(&record)? + "\n";
        files::create_private_dir(&state::project_dir(self.environment, self.workspace))
            .and_then(|()| files::save(&path, text.as_bytes(), 0o600))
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

fn parse(text: &str) -> Result<Vec<Widening>> {
    let text = text.trim_start_matches('\u{feff}');
    if text.trim().is_empty() {
        return Ok(Vec::new());
    }
    let Versioned { version } = serde_json::from_str(text)?;
    ensure!(
        version <= VERSION,
        "it has version {version}, from a newer permbox; this one reads version {VERSION}"
    );
    Ok(serde_json::from_str::<Record>(text)?.trusted)
}

/// Answers a project's requests while a policy is built, and remembers them.
pub struct Trust<'a> {
    record: TrustRecord<'a>,
    /// `--trust-project`
    blanket: bool,
    /// Read at the first request: most projects make none.
    pinned: OnceCell<Result<Vec<Widening>>>,
    requests: RefCell<Vec<Request>>,
}

impl<'a> Trust<'a> {
    pub fn new(record: TrustRecord<'a>, blanket: bool) -> Self {
        Self {
            record,
            blanket,
            pinned: OnceCell::new(),
            requests: RefCell::default(),
        }
    }

    pub fn environment(&self) -> &Environment {
        self.record.environment
    }

    pub fn workspace(&self) -> &Path {
        self.record.workspace
    }

    pub fn admits(&self, file: &str, key: &str, value: &str) -> bool {
        let widening = Widening {
            file: file.to_owned(),
            key: key.to_owned(),
            value: value.to_owned(),
        };
        let is_pinned = || {
            let pinned = self.pinned.get_or_init(|| self.record.read());
            pinned.as_ref().is_ok_and(|all| all.contains(&widening))
        };
        let trusted = self.blanket || is_pinned();
        let mut requests = self.requests.borrow_mut();
        if !requests.iter().any(|asked| asked.widening == widening) {
            requests.push(Request { widening, trusted });
        }
        trusted
    }

    /// As [`Self::admits`], for an entry of Claude Code's settings. The user's own need no trust.
    pub fn admits_from(
        &self,
        origin: &crate::policy::rule::Origin,
        key: &str,
        value: &str,
    ) -> bool {
        !origin.scope.is_project() || self.admits(&origin.source, key, value)
    }

    pub fn into_requests(self) -> Result<Vec<Request>> {
        self.pinned.into_inner().transpose()?;
        Ok(self.requests.into_inner())
    }
}
