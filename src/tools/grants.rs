//! Goes through the denial log with today's policy, and finds the narrowest change for each refusal.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::Path;

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;

use super::{Project, secrets};
use crate::base::denial::{BUILT_IN, Cause, Denial, Kind};
use crate::claude::settings::Settings;
use crate::policy::access::Reach;
use crate::policy::decide::Operation;
use crate::policy::hosts::host::{Host, parse_authority};
use crate::rules;
use crate::rules::loaded::LoadedPolicy;
use crate::state::config::Config;
use crate::state::log::{self, entry};

/// Refusals that one change would remove.
#[derive(Clone, Debug, Serialize)]
pub struct Refusal {
    pub kind: Kind,
    /// The first of them.
    pub target: String,
    pub count: u64,
    /// The deny rule that refuses it and where that is written, unless a default does.
    pub rule: Option<String>,
    /// The grant, or why there should be none.
    pub change: String,
    /// The change is a grant that undoes no deny rule and opens no credential.
    #[serde(skip)]
    pub advisable: bool,
}

pub struct Review {
    /// Those that would still happen, most frequent first.
    pub refusals: Vec<Refusal>,
    /// When each refusal in the log happened, and how often.
    pub times: Vec<(Timestamp, u64)>,
}

pub fn review(project: &Project) -> Result<Review> {
    let mut entries = log::denials(&project.environment, project.workspace())?;
    // Calls that Claude Code itself refused are in its transcripts.
    entries.retain(|entry| entry.denial.kind != Kind::Tool);
    let times = entries
        .iter()
        .map(|entry| (entry.time, entry.count))
        .collect();
    if entries.is_empty() {
        return Ok(Review {
            refusals: Vec::new(),
            times,
        });
    }
    let policy = rules::load(&project.environment, Config::default(), &[], None)?;
    let mut by_change = BTreeMap::new();
    for entry in entries
        .iter()
        .filter(|entry| entry.class == entry::Class::Denied)
    {
        let Some(refusal) = judge(&policy, &entry.denial) else {
            continue;
        };
        let key = (
            refusal.change.clone(),
            (!refusal.advisable && refusal.rule.is_none()).then(|| refusal.target.clone()),
        );
        by_change.entry(key).or_insert(refusal).count += entry.count;
    }
    let mut refusals = Vec::from_iter(by_change.into_values());
    refusals.sort_by_key(|refusal| Reverse(refusal.count));
    Ok(Review { refusals, times })
}

/// `None` if it has been allowed since.
fn judge(policy: &LoadedPolicy, denial: &Denial) -> Option<Refusal> {
    let (cause, objection) = match denial.kind {
        Kind::Read | Kind::Write if denial.target.starts_with('/') => judge_file(policy, denial)?,
        Kind::Connect => judge_connection(policy, denial)?,
        _ => (denial.cause.clone(), None),
    };
    let rule = (cause.source != BUILT_IN).then(|| format!("{} ({})", cause.rule, cause.source));
    let by_rule = rule
        .as_ref()
        .map(|rule| format!("a grant would undo {rule}"));
    let objection = by_rule.or(objection.map(str::to_owned));
    Some(Refusal {
        kind: denial.kind,
        target: denial.target.clone(),
        count: 0,
        rule,
        advisable: objection.is_none(),
        change: objection.unwrap_or(cause.fix),
    })
}

fn judge_file(policy: &LoadedPolicy, denial: &Denial) -> Option<(Cause, Option<&'static str>)> {
    let path = Path::new(&denial.target);
    let access = policy.access(path, path.is_dir());
    let writes = denial.kind == Kind::Write;
    let is_denied = access.read_denied || writes && access.write_denied;
    let is_protected = writes && access.protected.is_some();
    if access
        .decide(if writes {
            Operation::Create { reads: false }
        } else {
            Operation::Read
        })
        .is_allowed()
        && !is_denied
    {
        return None;
    }
    let Settings {
        home,
        config_dir,
        state_file,
        ..
    } = &policy.settings;
    // What is readable but not writable is the system or a toolchain. Hidden files at home are setup, caches aside.
    let is_setup = access.reach == Reach::Read
        || path.starts_with("/etc")
        || path.strip_prefix(home).is_ok_and(|rest| {
            rest.to_string_lossy().starts_with('.') && !rest.starts_with(".cache")
        });
    let objection = if is_protected || writes && is_setup {
        Some("programs outside the sandbox may run or obey this file")
    } else if secrets::is_named_like_secret(path) || secrets::is_in_credential_folder(path) {
        Some("it looks like a credential; grant it only if you mean to")
    } else if home.starts_with(path) || path.starts_with(config_dir) || path == state_file {
        Some("a grant would open your other projects or sessions")
    } else {
        None
    };
    Some((
        policy.file_cause(path, path.is_dir(), denial.kind),
        objection,
    ))
}

fn judge_connection(
    policy: &LoadedPolicy,
    denial: &Denial,
) -> Option<(Cause, Option<&'static str>)> {
    let Ok((host, port)) = parse_authority(&denial.target) else {
        let objection = "a socket can lead out of the sandbox; `permbox log` shows how to allow it";
        return Some((denial.cause.clone(), Some(objection)));
    };
    let verdict = match port {
        Some(port) => policy.hosts.judge(&host, port).map(drop),
        None => policy.hosts.judge_lookup(&host),
    };
    let is_link_local =
        matches!(host, Host::Address(IpAddr::V4(address)) if address.is_link_local());
    let objection =
        is_link_local.then_some("a cloud machine's credentials are served at such an address");
    Some((verdict.err()?, objection))
}
