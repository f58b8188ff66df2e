//! `permbox log`: what this project's runs were refused.

use std::collections::HashMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use anyhow::Result;

use crate::base::environment::Environment;
use crate::base::text::say;
use crate::rules::workspace::find_workspace;
use crate::state::log;
use crate::state::log::entry::{Class, Entry};
use crate::supervisor::denials::summary::Places;

const FOLLOW_INTERVAL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Args {
    /// Keep printing refusals as they happen
    #[arg(long, short)]
    follow: bool,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
    /// Show this many of the latest runs that were refused something
    #[arg(long, value_name = "N", default_value_t = 5)]
    runs: usize,
    /// Include harmless probes by Claude Code and toolchains
    #[arg(long)]
    probes: bool,
}

pub fn run(args: Args, environment: &Environment) -> Result<ExitCode> {
    let (workspace, _) = find_workspace(environment)?;
    let mut reader = Reader {
        environment,
        workspace: &workspace,
        probes: args.probes,
        seen: HashMap::new(),
    };
    let places = Places {
        workspace: &workspace,
        home: &environment.home,
    };
    let mut runs = reader.news()?;
    runs.drain(..runs.len().saturating_sub(args.runs));
    if runs.is_empty() && !args.json {
        say(&format!(
            "no refusals are on record for {}",
            workspace.display()
        ));
    }
    loop {
        let show = |entries: &Vec<Entry>| match args.json {
            true => entries.iter().map(Entry::line).collect(),
            false => text(entries, &places),
        };
        let shown: Vec<String> = runs.iter().map(show).collect();
        let between_runs = if args.json { "" } else { "\n" };
        io::stdout().write_all(shown.join(between_runs).as_bytes())?;
        if !args.follow {
            return Ok(ExitCode::SUCCESS);
        }
        std::thread::sleep(FOLLOW_INTERVAL);
        runs = reader.news()?;
    }
}

fn text(entries: &[Entry], places: &Places) -> String {
    let show = |entry: &Entry| {
        let time = entry.time.strftime("%F %TZ").to_string();
        let margin = format!("\n{}  ", " ".repeat(time.len()));
        format!("{time}  {}\n", places.describe(entry).join(&margin))
    };
    entries.iter().map(show).collect()
}

struct Reader<'a> {
    environment: &'a Environment,
    workspace: &'a Path,
    probes: bool,
    seen: HashMap<PathBuf, Seen>,
}

#[derive(Default)]
struct Seen {
    /// The file's size and time, which spare reading it again.
    stamp: Option<(u64, SystemTime)>,
    /// A log keeps its order when its final counts are saved.
    entries: usize,
}

impl Reader<'_> {
    /// The entries that earlier calls did not give, run by run.
    fn news(&mut self) -> Result<Vec<Vec<Entry>>> {
        let mut runs = Vec::new();
        for log in log::runs(self.environment, self.workspace)? {
            let stamp = log
                .metadata()
                .and_then(|file| Ok((file.len(), file.modified()?)))
                .ok();
            let seen = self.seen.entry(log.clone()).or_default();
            if std::mem::replace(&mut seen.stamp, stamp) == stamp {
                continue;
            }
            let mut fresh: Vec<_> = log::read(&log)?.into_iter().skip(seen.entries).collect();
            seen.entries += fresh.len();
            fresh.retain(|entry| self.probes || entry.class != Class::Harmless);
            if !fresh.is_empty() {
                runs.push(fresh);
            }
        }
        Ok(runs)
    }
}
