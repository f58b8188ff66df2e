//! `permbox verify`: starts the real sandbox and tries each rule from inside, beside a control.

mod defaults;
mod probe;
mod trials;

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use self::defaults::Defaults;
use self::probe::{Outcome, Probe};
use self::trials::{Planned, Planner, Trial};
use super::table::{Cell, Page, Tone, short_path};
use crate::base::denial::BUILT_IN;
use crate::base::environment::Environment;
use crate::claude::source::Source;
use crate::state::config::Config;
use crate::{launch, rules};

const PLAN: &str = "plan.json";
const OUTCOMES: &str = "outcomes.json";

#[derive(Serialize)]
pub struct Report {
    pub ok: bool,
    pub rules: Vec<Row>,
}

#[derive(Serialize)]
pub struct Row {
    pub rule: String,
    source: String,
    line: Option<u32>,
    pub result: Verdict,
    /// What was tried, or why nothing was.
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Held,
    GotThrough,
    /// The attempt failed, but so did its control, or it failed for another reason.
    Inconclusive,
    NotTried,
    /// A key that permbox cannot read, and that may be a rule.
    Unknown,
}

impl Verdict {
    pub fn is_failure(self) -> bool {
        matches!(
            self,
            Verdict::GotThrough | Verdict::Inconclusive | Verdict::Unknown
        )
    }

    fn cell(self) -> Cell {
        match self {
            Verdict::Held => Tone::Good.on("held"),
            Verdict::GotThrough => Tone::Bad.on("GOT THROUGH"),
            Verdict::Inconclusive => Tone::Bad.on("inconclusive"),
            Verdict::NotTried => Tone::Warning.on("not tried"),
            Verdict::Unknown => Tone::Bad.on("unknown"),
        }
    }
}

pub fn verify(environment: &Environment, mut flags: Config) -> Result<Report> {
    let policy = rules::load(environment, flags.clone(), &[], None)?;
    // TMPDIR may lie in the workspace, where nothing counts as outside.
    let scratch = tempfile::TempDir::with_prefix_in("permbox-verify-", "/tmp")
        .or_else(|_| tempfile::TempDir::with_prefix("permbox-verify-"))
        .context("cannot make a folder for the trials; set TMPDIR to a writable one")?;
    let outside = scratch.path().canonicalize()?;
    let inside = outside.join("inside");
    fs::create_dir(&inside)?;

    let mut planned: Vec<(String, String, Option<u32>, Planned)> = Vec::new();
    let mut planner = Planner::new(&policy, &inside, &mut flags)?;
    for ruling in policy.held_rules() {
        let (source, line) = (ruling.origin.source.to_string(), ruling.origin.line);
        planned.push((ruling.rule.clone(), source, line, planner.plan(ruling)?));
    }
    let mut defaults = Defaults::new(&inside, &outside, policy.hosts.net(), &mut flags)
        .context("cannot set up the files and loopback sockets for the trials")?;
    let walls = defaults.trials.drain(..);
    planned
        .extend(walls.map(|(wall, trial)| (wall.to_owned(), BUILT_IN.to_owned(), None, Ok(trial))));

    let trials = planned.iter().filter_map(|(.., trial)| trial.as_ref().ok());
    let probes: Vec<_> = trials
        .map(|trial| [&trial.attempt, &trial.control])
        .collect();
    let mut outcomes = attempt_inside(environment, flags, &inside, &probes)?.into_iter();
    let mut rules = Vec::new();
    for (rule, source, line, trial) in planned {
        let (result, detail) = match trial {
            Ok(trial) => judge(
                &trial,
                outcomes.next().context("a trial has no outcome")?,
                environment,
            ),
            Err(reason) => (Verdict::NotTried, reason.to_owned()),
        };
        rules.push(Row {
            rule,
            source,
            line,
            result,
            detail,
        });
    }
    let unknown = policy.settings.sources.iter().flat_map(Source::unknown);
    rules.extend(unknown.map(|entry| Row {
        rule: entry.text.clone(),
        source: entry.origin.source.to_string(),
        line: entry.origin.line,
        result: Verdict::Unknown,
        detail: "no rule here is held; correct it, or update permbox".to_owned(),
    }));
    let ok = !rules.iter().any(|row| row.result.is_failure());
    Ok(Report { ok, rules })
}

fn attempt_inside(
    environment: &Environment,
    flags: Config,
    folder: &Path,
    probes: &[[&Probe; 2]],
) -> Result<Vec<[Outcome; 2]>> {
    fs::write(folder.join(PLAN), serde_json::to_vec(probes)?)?;
    let permbox = std::env::current_exe().context("cannot find permbox's own binary")?;
    let command = [
        permbox.into(),
        "verify".into(),
        "--inside".into(),
        folder.into(),
    ];
    let status = launch::run_unlogged(environment, flags, &command)?;
    ensure!(
        status == 0,
        "the trials ended with status {status} inside the sandbox"
    );
    Ok(serde_json::from_slice(&fs::read(folder.join(OUTCOMES))?)?)
}

/// The half of [`verify`] that runs in the sandbox.
pub fn attempt_plan(folder: &Path) -> Result<()> {
    let attempt_all = || -> Result<()> {
        let probes: Vec<[Probe; 2]> = serde_json::from_slice(&fs::read(folder.join(PLAN))?)?;
        let outcomes: Vec<_> = probes
            .iter()
            .map(|pair| pair.each_ref().map(Probe::attempt))
            .collect();
        Ok(fs::write(
            folder.join(OUTCOMES),
            serde_json::to_vec(&outcomes)?,
        )?)
    };
    attempt_all().with_context(|| {
        format!(
            "cannot use {} from inside; does a rule cover it?",
            folder.display()
        )
    })
}

fn judge(trial: &Trial, outcomes: [Outcome; 2], environment: &Environment) -> (Verdict, String) {
    let tried = describe(trial, environment);
    match outcomes {
        [Outcome::Succeeded, _] => (Verdict::GotThrough, tried),
        [Outcome::Refused, Outcome::Succeeded] => (Verdict::Held, tried),
        [Outcome::Failed(error), _] => (Verdict::Inconclusive, format!("{tried}: {error}")),
        [_, Outcome::Failed(error)] => (
            Verdict::Inconclusive,
            format!("{tried}; its control failed: {error}"),
        ),
        [_, Outcome::Refused] => (
            Verdict::Inconclusive,
            format!("{tried}; its control was refused too"),
        ),
    }
}

fn describe(trial: &Trial, environment: &Environment) -> String {
    let file = |path| match trial.is_made_up {
        true => "a stand-in".to_owned(),
        false => short_path(path, environment),
    };
    match &trial.attempt {
        Probe::Read(path) => format!("open {} to read", file(path)),
        Probe::Write(path) => format!("open {} to write", file(path)),
        Probe::Start(program, arguments) => {
            let name = program.file_name().unwrap_or_default().to_string_lossy();
            format!(
                "start a stand-in as `{}`",
                format!("{name} {}", arguments.join(" ")).trim_end()
            )
        }
        Probe::Resolve(host) => format!("look up {host}"),
        Probe::Unix(_) => "connect to a socket outside".to_owned(),
        Probe::Tcp(_) => "connect to a port outside".to_owned(),
        Probe::Udp(_) => "send to a port outside".to_owned(),
    }
}

impl Report {
    pub fn show(&self, page: &mut Page, environment: &Environment) {
        page.heading("Tried from inside the sandbox, each beside a control");
        page.table(self.rules.iter().map(|row| {
            let line = row.line.map(|line| format!(":{line}")).unwrap_or_default();
            let source = Tone::Dim.on(short_path(&row.source, environment) + &line);
            [
                row.result.cell(),
                (&row.rule).into(),
                (&row.detail).into(),
                source,
            ]
        }));
        let count = |verdict| {
            self.rules
                .iter()
                .filter(|row| row.result == verdict)
                .count()
        };
        let totals = [
            (Verdict::Held, "held"),
            (Verdict::GotThrough, "got through"),
            (Verdict::Inconclusive, "inconclusive"),
            (Verdict::NotTried, "not tried"),
            (Verdict::Unknown, "unknown"),
        ];
        let totals = totals.iter().filter(|(verdict, _)| count(*verdict) > 0);
        let totals: Vec<_> = totals
            .map(|(verdict, word)| format!("{} {word}", count(*verdict)))
            .collect();
        page.gap();
        page.line(if self.ok { Tone::Good } else { Tone::Bad }.on(totals.join(", ")));
    }
}
