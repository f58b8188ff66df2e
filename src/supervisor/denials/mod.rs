//! The record of what a run was refused: the log, the note to the model, the summary and the CI verdict.

mod classify;
mod client_denials;
mod counts;
mod github;
mod log_flag;
mod recorder;
mod rule_watch;
pub mod summary;
mod tap;

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::Timestamp;
use nix::sys::inotify::{InitFlags, Inotify};
use parking_lot::Mutex;

use self::classify::Classifier;
use self::client_denials::ToolWatch;
use self::log_flag::ChosenLog;
use self::recorder::Recorder;
use self::rule_watch::RuleWatch;
use self::summary::Places;
use crate::base::denial::Denial;
use crate::base::environment::Environment;
use crate::base::text::say;
use crate::claude::hook::{self, Plugin};
use crate::rules::loaded::LoadedPolicy;
use crate::state::log;
use crate::state::log::entry::{Class, Entry};
use crate::state::log::writer::StoredLog;

/// `--fail-on-denial` saw a denial: EX_NOPERM.
const DENIED: u8 = 77;
/// `--fail-on-denial` cannot vouch for the run.
const UNKNOWN: u8 = 125;
const START_UP: Duration = Duration::from_secs(10);
/// The least time between two looks for deny rules that were added.
const LOOK_INTERVAL: Duration = Duration::from_millis(500);
const SUMMARY_LENGTH: usize = 5;
const VERDICT_LENGTH: usize = 50;

pub struct DenialLog {
    environment: Environment,
    policy: Arc<LoadedPolicy>,
    run_dir: PathBuf,
    started: Timestamp,
    classifier: Classifier,
    recorder: Arc<Mutex<Recorder>>,
    /// Taken when the run ends.
    rules: Arc<Mutex<Option<RuleWatch>>>,
    /// Only with `--fail-on-denial`.
    tools: Mutex<Option<ToolWatch>>,
}

impl DenialLog {
    /// Touches no file unless `--log` was given.
    pub fn new(
        environment: &Environment,
        policy: Arc<LoadedPolicy>,
        run_dir: &Path,
    ) -> Result<Self> {
        let started = Timestamp::now();
        let watch = || ToolWatch::new(policy.invocation.as_ref());
        let tools = policy.run.fail_on_denial.then(watch).transpose()?;
        let is_exposed = |path: &Path| policy.may_be_written(path, false);
        let create = |path| ChosenLog::create(&environment.cwd.join(path), &is_exposed);
        let recorder = Recorder::new(
            StoredLog::new(log::folder(environment, &policy.workspace), started),
            policy.run.log.as_ref().map(create).transpose()?,
            runs_hook(&policy).then(|| run_dir.to_owned()),
        );
        let is_interactive =
            (policy.invocation.as_ref()).is_some_and(|invocation| !invocation.print);
        Ok(Self {
            classifier: Classifier {
                home: environment.home.clone(),
                workspace: policy.workspace.clone(),
                starting_until: is_interactive.then(|| Instant::now() + START_UP),
                expected: policy.run.expected_denials.clone(),
            },
            environment: environment.clone(),
            run_dir: run_dir.to_owned(),
            recorder: Arc::new(Mutex::new(recorder)),
            tools: Mutex::new(tools),
            rules: Arc::new(Mutex::new(Some(RuleWatch {
                environment: environment.clone(),
                running: policy.clone(),
                last_look: started,
            }))),
            started,
            policy,
        })
    }

    /// The hook that tells the model why, if the command is a Claude Code that would run it.
    pub fn for_claude(&self) -> Option<Plugin> {
        let permbox = runs_hook(&self.policy).then(std::env::current_exe)?.ok()?;
        Some(hook::plugin(&self.environment, &permbox, &self.run_dir))
    }

    /// What the command's stdout must be, if not permbox's own. Close it after the fork.
    pub fn take_stdout(&self) -> Option<OwnedFd> {
        self.tools.lock().as_mut()?.take_stdout()
    }

    /// Call it after the fork, as it starts threads.
    pub fn start(&self) -> std::io::Result<()> {
        self.tools.lock().as_mut().map_or(Ok(()), ToolWatch::start)
    }

    /// From now on, records an added deny rule at once. Should that fail, [`Self::finish`] still finds it.
    pub fn watch_rules(&self) {
        let (rules, recorder) = (self.rules.clone(), self.recorder.clone());
        let thread = std::thread::Builder::new().name("rules".to_owned());
        let _ = thread.spawn(move || -> Option<()> {
            let changes = Inotify::init(InitFlags::IN_CLOEXEC).ok()?;
            loop {
                {
                    let mut rules = rules.lock();
                    let rules = rules.as_mut()?;
                    rules.subscribe(&changes);
                    record_added(rules, &recorder);
                }
                changes.read_events().ok()?;
                std::thread::sleep(LOOK_INTERVAL);
            }
        });
    }

    pub fn record(&self, denial: Denial) {
        let class = self.classifier.class(&denial);
        self.recorder.lock().add(denial, class);
    }

    /// Reports on the run and gives its exit status. The sandbox must be gone, and `run_dir` still there.
    pub fn finish(&self, status: u8) -> u8 {
        let mut doubts = Vec::new();
        if let Some(tools) = self.tools.lock().take() {
            let found = tools.finish(self, status);
            found
                .denials
                .into_iter()
                .for_each(|denial| self.record(denial));
            doubts.extend(found.doubt);
        }
        if let Some(mut rules) = self.rules.lock().take() {
            record_added(&mut rules, &self.recorder);
        }

        let recorder = self.recorder.lock();
        let of_class = |class| -> Vec<_> {
            let entries = recorder.entries().iter();
            entries.filter(|entry| entry.class == class).collect()
        };
        let denied = of_class(Class::Denied);
        self.report(&denied, &of_class(Class::Pending));
        if let Some(hint) = self.policy.withheld_hint(status)
            && !self.policy.run.quiet
        {
            say(&hint);
        }
        if let Err(error) = recorder.close_stored() {
            say(&format!("{error:#}"));
        }
        doubts.extend(recorder.close_chosen().err());
        doubts.iter().for_each(|doubt| say(&format!("{doubt:#}")));

        match status {
            0 if self.policy.run.fail_on_denial && !denied.is_empty() => DENIED,
            0 if self.policy.run.fail_on_denial && !doubts.is_empty() => UNKNOWN,
            status => status,
        }
    }

    fn report(&self, denied: &[&Entry], pending: &[&Entry]) {
        let options = &self.policy.run;
        let places = Places {
            workspace: &self.policy.workspace,
            home: &self.environment.home,
        };
        if !denied.is_empty() && options.fail_on_denial {
            say(&places.summary(denied, VERDICT_LENGTH));
            github::report(&self.environment, denied, &places);
        } else if !denied.is_empty() && !options.quiet {
            say(&places.summary(denied, SUMMARY_LENGTH));
        }
        if !pending.is_empty() && !options.quiet {
            say(&places.pending(pending, SUMMARY_LENGTH));
        }
    }
}

fn record_added(rules: &mut RuleWatch, recorder: &Mutex<Recorder>) {
    for rule in rules.look() {
        recorder.lock().add(rule, Class::Pending);
    }
}

fn runs_hook(policy: &LoadedPolicy) -> bool {
    let forbids_plugins =
        |source: &crate::claude::source::Source| source.is_true(&["disableSideloadFlags"]);
    (policy.invocation.as_ref()).is_some_and(|invocation| !invocation.skips_hooks)
        && !policy.settings.loaded().any(forbids_plugins)
}
