//! Holds the deny rules that Claude Code fetches from its server during the run.
//!
//! The client writes them to its cache. That write is never stored: the cache can hold hooks, and
//! any program inside could have made it up. It is believed only where it denies something.

use std::collections::BTreeSet;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::base::environment::Environment;
use crate::base::files::memory_file;
use crate::base::json;
use crate::base::json::Node;
use crate::base::text::say;
use crate::claude::managed::Managed;
use crate::gate::Gate;
use crate::rules::load_with_managed;
use crate::rules::loaded::LoadedPolicy;
use crate::state::removed_files;
use crate::state::removed_rules::restrictions;
use crate::sys;

/// What restricts besides the lists of deny rules. Only denials are taken from the policy that
/// they give, so an allow rule can do no more than keep a host open.
const OTHER_KEYS: &str = "policyHelpers permissions.allow sandbox.allowUnsandboxedCommands \
    sandbox.network.allow sandbox.network.allowedDomains \
    sandbox.network.allowManagedDomainsOnly sandbox.network.strictAllowlist";
/// What takes effect only at a launch.
const LAUNCH_KEYS: [&str; 2] = ["hooks", "sandbox.credentials.preset"];
/// Each one makes every file call a little slower.
const MAX_UPDATES: usize = 16;

pub struct ServerSettings {
    environment: Environment,
    running: Arc<LoadedPolicy>,
    gate: Gate,
    /// The restrictions of each document that is held.
    held: Vec<Value>,
    /// The launch keys that have changed.
    too_late: BTreeSet<&'static str>,
}

impl ServerSettings {
    pub fn new(environment: &Environment, running: Arc<LoadedPolicy>, gate: Gate) -> Self {
        Self {
            environment: environment.clone(),
            running,
            gate,
            held: Vec::new(),
            too_late: BTreeSet::new(),
        }
    }

    /// Tightens the supervisor's policy and the gate. Returns the policy for the guard, if `cache` adds to it.
    pub fn hold(&mut self, cache: sys::Result<OwnedFd>) -> Result<Option<OwnedFd>> {
        let content = removed_files::read(cache?)
            .context("they cannot be read")?
            .bytes;
        let text = String::from_utf8_lossy(&content);
        // The client obeys no rule from a document that cannot be parsed.
        let Ok(Some(root)) = json::parse(&text) else {
            return Ok(None);
        };
        let running = &self.running;
        let cached = running
            .settings
            .sources
            .iter()
            .find(|source| source.is_server_managed());
        self.too_late.extend(LAUNCH_KEYS.into_iter().filter(|key| {
            let keys = Vec::from_iter(key.split('.'));
            let known = cached
                .and_then(|source| source.value(&keys))
                .map(Node::text);
            root.at(&keys).is_some_and(|new| Some(new.text()) != known)
        }));

        // Nothing else is loaded: to follow a hook, the supervisor would read the files that it names.
        let mut document = restrictions(&content);
        for keys in OTHER_KEYS
            .split(' ')
            .map(|keys| Vec::from_iter(keys.split('.')))
        {
            if let Some(Ok(value)) = root.at(&keys).map(|node| serde_json::from_str(node.text())) {
                *keys.iter().fold(&mut document, |at, key| &mut at[key]) = value;
            }
        }
        if document == json!({}) || self.held.contains(&document) {
            return Ok(None);
        }
        ensure!(
            self.held.len() < MAX_UPDATES,
            "they have changed {MAX_UPDATES} times"
        );
        let text = document.to_string();
        self.held.push(document);
        let managed = Managed {
            server_document: Some(&text),
            ..Managed::default()
        };
        let (flags, run_dir) = (running.flags.clone(), running.run_dir.as_deref());
        let later =
            load_with_managed(&self.environment, flags, &running.command, run_dir, managed)?;
        self.gate.tighten(&later.hosts);
        let encoded = postcard::to_stdvec(&*later.shared)?;
        running.tighten(postcard::from_bytes(&encoded)?);
        Ok(Some(memory_file(&encoded)?))
    }

    pub fn finish(&self) {
        for key in &self.too_late {
            say(&format!(
                "your organisation's `{key}` setting arrived after the launch, so permbox granted and closed nothing for it; start Claude Code once without permbox to store it"
            ));
        }
    }
}
