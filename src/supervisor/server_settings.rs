//! Holds the deny rules that Claude Code fetches from its server during the run.
//!
//! The client writes them to its cache. That write is never stored: the cache can hold hooks, and
//! any program inside could have made it up. It is believed only where it denies something.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use anyhow::{Result, ensure};

use crate::base::environment::Environment;
use crate::base::files::memory_file;
use crate::base::json;
use crate::claude::managed::Managed;
use crate::gate::Gate;
use crate::policy::ruling::Ruling;
use crate::rules::load_with_managed;
use crate::rules::loaded::LoadedPolicy;

const MAX_BYTES: usize = 4 << 20;
/// Each one makes every file call a little slower.
const MAX_UPDATES: usize = 16;

pub struct ServerSettings {
    pub environment: Environment,
    pub running: Arc<LoadedPolicy>,
    pub gate: Gate,
}

impl ServerSettings {
    /// Tightens the supervisor's policy and the gate. Returns the policy for the guard, if `cache` adds a rule.
    pub fn hold(&self, cache: OwnedFd) -> Result<Option<OwnedFd>> {
        let (cache, running) = (File::from(cache), &self.running);
        let size = cache.metadata()?.len() as usize;
        ensure!(
            size <= MAX_BYTES,
            "they are larger than {} MiB",
            MAX_BYTES >> 20
        );
        let mut document = vec![0; size];
        cache.read_exact_at(&mut document, 0)?;
        let document = String::from_utf8_lossy_owned(document);
        // The client obeys no rule from a document that is empty or cannot be parsed.
        if !matches!(json::parse(&document), Ok(Some(root)) if !root.members().is_empty()) {
            return Ok(None);
        }
        let managed = Managed {
            server_document: Some(&document),
            ..Managed::default()
        };
        let (flags, run_dir) = (running.flags.clone(), running.run_dir.as_deref());
        let later =
            load_with_managed(&self.environment, flags, &running.command, run_dir, managed)?;
        self.gate.tighten(&later.hosts);

        let key = |ruling: &Ruling| (ruling.list, ruling.rule.clone(), ruling.origin.scope);
        let known: std::collections::HashSet<_> = running.held_rules().map(key).collect();
        if later
            .held_rules()
            .all(|ruling| known.contains(&key(ruling)))
        {
            return Ok(None);
        }
        ensure!(
            running.with_later().count() <= MAX_UPDATES,
            "they have changed {MAX_UPDATES} times"
        );
        let encoded = postcard::to_stdvec(&*later.shared)?;
        running.tighten(postcard::from_bytes(&encoded)?);
        Ok(Some(memory_file(&encoded)?))
    }
}
