//! A policy, with what it was made from and what else a launch needs.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::ops::Deref;
use std::path::PathBuf;
use std::sync::Arc;

use super::trust::Request;
use super::variables::Withheld;
use crate::claude::invocation::Invocation;
use crate::claude::rule::Form;
use crate::claude::settings::Settings;
use crate::git::repository::Repository;
use crate::policy::Policy;
use crate::policy::hosts::Hosts;
use crate::policy::rule::Effect;
use crate::policy::ruling::Ruling;
use crate::state::config::Config;

pub struct LoadedPolicy {
    /// The part that the guard gets.
    pub shared: Arc<Policy>,
    /// The part that the gate gets.
    pub hosts: Hosts,
    /// What it was loaded from, so that it can be loaded again.
    pub flags: Config,
    pub command: Vec<OsString>,
    pub run_dir: Option<PathBuf>,
    pub repository: Option<Repository>,
    pub settings: Settings,
    pub invocation: Option<Invocation>,
    pub run: RunOptions,
    /// To say at launch.
    pub notes: Vec<String>,
    /// The name and description of each profile in use.
    pub profiles: Vec<(String, String)>,
    /// What the project's own files ask to allow.
    pub requests: Vec<Request>,
    /// git's ignore lists that the sandbox can write and that `git status` does not show.
    pub git_excludes: Vec<PathBuf>,
    /// The command's environment.
    pub variables: BTreeMap<OsString, OsString>,
    pub withheld: Vec<Withheld>,
    /// Whether the exemptions within enforced rules apply.
    pub has_exemptions: bool,
    /// To write in the run's folder before the command starts.
    pub handed_files: Vec<(PathBuf, Vec<u8>)>,
}

impl Deref for LoadedPolicy {
    type Target = Policy;

    fn deref(&self) -> &Policy {
        &self.shared
    }
}

impl LoadedPolicy {
    /// Every rule, with its status.
    pub fn all_rulings(&self) -> Vec<Ruling> {
        let mut all = self.rulings.clone();
        for source in &self.settings.sources {
            for effect in [Effect::Ask, Effect::Allow] {
                let is_left =
                    |form: &Form| effect == Effect::Ask || !matches!(form, Form::Domain(_));
                let rules = source
                    .rules(effect)
                    .iter()
                    .filter(|rule| is_left(&rule.form));
                all.extend(rules.map(|rule| rule.left_to_claude(effect)));
            }
        }
        all
    }
}

/// The options that shape a run rather than what it may touch.
#[derive(Clone, Debug, Default)]
pub struct RunOptions {
    pub no_namespaces: bool,
    pub best_effort: bool,
    pub fail_on_denial: bool,
    pub quiet: bool,
    pub log: Option<PathBuf>,
    pub expected_denials: Vec<String>,
}
