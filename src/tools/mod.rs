//! The subcommands that report and advise. No enforcement uses anything here.

pub mod allow;
mod catalogue;
pub mod check;
mod commands;
pub mod doctor;
pub mod explain;
mod grants;
pub mod init;
pub mod insights;
pub mod lint;
mod rulebook;
mod secrets;
pub mod simulate;
pub mod suggest;
pub mod table;
mod transcript;
pub mod verify;

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde::Serialize;

use self::table::{print, print_json};
use self::transcript::Coverage;
use crate::base::environment::Environment;
use crate::base::text::printable;
use crate::claude::managed::MANAGED_DIR;
use crate::claude::settings::{PROJECT_FILE, Settings};
use crate::rules::workspace::find_workspace;

const NEWEST_TRANSCRIPTS: usize = 50;

/// Something that a command prints, for people or as JSON.
pub trait Report: Serialize {
    /// The text for people, a line at a time. Control characters are spelled out afterwards.
    fn lines(&self) -> Vec<String>;

    fn print(&self, as_json: bool) -> Result<()> {
        if as_json {
            return print_json(&self);
        }
        print(
            &self
                .lines()
                .iter()
                .map(|line| printable(line) + "\n")
                .collect::<String>(),
        )
    }
}

/// The folder whose `.claude` the commands write to, and the settings that Claude Code reads when started there.
pub struct Project {
    /// Its `cwd` is that folder: the start directory if it has settings of its own, else the repository's top.
    environment: Environment,
    settings: Settings,
    /// What `permbox run` keeps this project's log under. `None` where it would refuse to start.
    workspace: Option<PathBuf>,
}

impl Project {
    pub fn find(environment: &Environment) -> Result<Self> {
        let (workspace, repository) = find_workspace(environment).ok().unzip();
        let mut environment = environment.clone();
        if let Some(top) = workspace
            .as_ref()
            .filter(|_| !environment.cwd.join(PROJECT_FILE).exists())
        {
            environment.cwd.clone_from(top);
        }
        let settings = Settings::load(
            &environment,
            None,
            repository.flatten().as_ref(),
            MANAGED_DIR,
        )?;
        Ok(Self {
            environment,
            settings,
            workspace,
        })
    }

    fn workspace(&self) -> &Path {
        self.workspace.as_deref().unwrap_or(self.folder())
    }

    fn transcripts(&self) -> Vec<PathBuf> {
        transcript::newest(&self.settings.config_dir, NEWEST_TRANSCRIPTS)
    }

    fn folder(&self) -> &Path {
        &self.environment.cwd
    }

    /// In the home directory, the project's settings file would be the user's own.
    fn ensure_is_project(&self) -> Result<()> {
        ensure!(
            self.workspace.is_some(),
            "{} is not a project, so no rules were written; change to a project's folder",
            self.folder().display()
        );
        Ok(())
    }
}

fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn describe_coverage(coverage: &Coverage) -> String {
    let mut text = format!(
        "Read {} in {}; skipped {} and {}",
        counted(coverage.calls, "tool call"),
        counted(coverage.transcripts, "transcript"),
        counted(coverage.damaged_lines, "cut-off or damaged line"),
        counted(coverage.other_lines, "other line"),
    );
    if coverage.unreadable_transcripts > 0 {
        text += &format!(
            "; could not read {}",
            counted(coverage.unreadable_transcripts, "transcript")
        );
    }
    text + "."
}

/// A diff's lines, without the carriage returns and tabs that would be spelled out.
fn diff_lines(diff: &str) -> impl Iterator<Item = String> {
    diff.lines().map(|line| line.replace('\t', "    "))
}
