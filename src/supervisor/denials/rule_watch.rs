//! Finds the deny rules that were added after the launch. A sandbox keeps the rules that it started with.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use nix::sys::inotify::{AddWatchFlags, Inotify};

use crate::base::denial::{Cause, Denial, Kind};
use crate::base::environment::Environment;
use crate::claude::managed::MANAGED_DIR;
use crate::claude::settings::{LOCAL_FILE, PROJECT_FILE};
use crate::policy::ruling::{Ruling, Subject};
use crate::rules;
use crate::rules::loaded::LoadedPolicy;
use crate::state::config::PROJECT_CONFIG;

/// File times come from a coarse clock, and the policy was read a moment before the first look.
const SLACK: SignedDuration = SignedDuration::from_millis(100);

pub struct RuleWatch {
    pub environment: Environment,
    pub running: Arc<LoadedPolicy>,
    pub last_look: Timestamp,
}

impl RuleWatch {
    /// Has `changes` report a save of any rule file, or the making of a folder on the way to one.
    pub fn subscribe(&self, changes: &Inotify) {
        let saves =
            AddWatchFlags::IN_CLOSE_WRITE | AddWatchFlags::IN_MOVED_TO | AddWatchFlags::IN_CREATE;
        for file in rule_files(&self.environment, &self.running) {
            // The file itself may be a symlink, which its folder would not hear of.
            let _ = changes.add_watch(&file, saves);
            let mut above = file.ancestors().skip(1);
            above.find(|folder| changes.add_watch(*folder, saves).is_ok());
        }
    }

    /// Empty if no file has changed since the last look. A damaged file is left for the next launch to report.
    pub fn look(&mut self) -> Vec<Denial> {
        let (environment, running) = (&self.environment, &*self.running);
        let since = std::mem::replace(&mut self.last_look, Timestamp::now()) - SLACK;
        if !rule_files(environment, running).any(|file| has_changed(&file, since)) {
            return Vec::new();
        }
        let Ok(current) = rules::load(environment, running.flags.clone(), &running.command, None)
        else {
            return Vec::new();
        };
        let key = |ruling: &Ruling| {
            (
                ruling.list,
                ruling.rule.clone(),
                ruling.origin.source.clone(),
            )
        };
        let known: HashSet<_> = running.held_rules().map(key).collect();
        let added = current
            .held_rules()
            .filter(|ruling| !known.contains(&key(ruling)));
        added.filter_map(pending).collect()
    }
}

/// The files that were read at launch, and the usual ones that may have appeared since.
fn rule_files(environment: &Environment, policy: &LoadedPolicy) -> impl Iterator<Item = PathBuf> {
    let sources = policy.settings.sources.iter();
    let mut files: Vec<_> = sources.map(|source| PathBuf::from(&*source.name)).collect();
    for folder in [&environment.cwd, &policy.workspace] {
        files.extend([PROJECT_FILE, LOCAL_FILE, PROJECT_CONFIG].map(|name| folder.join(name)));
    }
    files.extend([
        policy.settings.user_file(),
        environment.config_dir().join("config.json"),
        MANAGED_DIR.into(),
        Path::new(MANAGED_DIR).join("managed-settings.d"),
    ]);
    files.sort();
    files.dedup();
    files.into_iter()
}

fn has_changed(file: &Path, since: Timestamp) -> bool {
    let since = (since.as_second(), i64::from(since.subsec_nanosecond()));
    file.metadata()
        .is_ok_and(|file| (file.ctime(), file.ctime_nsec()) >= since)
}

fn pending(ruling: &Ruling) -> Option<Denial> {
    let kind = match ruling.subject {
        Subject::Paths { tool, .. } => tool.into(),
        Subject::Program(_) => Kind::Exec,
        Subject::Host(_) => Kind::Connect,
        Subject::None => return None,
    };
    Some(Denial {
        kind,
        target: ruling.rule.clone(),
        program: "permbox".to_owned(),
        cause: Cause {
            rule: ruling.rule.clone(),
            source: ruling.origin.to_string(),
            fix: "restart permbox to make it hold for every process".to_owned(),
        },
    })
}
