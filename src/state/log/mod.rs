//! The stored logs of a project: one file for each run that was refused something.

pub mod entry;
pub mod writer;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};

use self::entry::{Class, Entry};
use crate::base::environment::Environment;
use crate::base::files;
use crate::base::files::read_bounded;
use crate::state;

const LARGEST_LOG: u64 = 64 << 20;
const KEPT_RUNS: usize = 200;
const KEPT_FOR: Duration = Duration::from_secs(30 * 24 * 60 * 60);

pub fn folder(environment: &Environment, workspace: &Path) -> PathBuf {
    state::project_dir(environment, workspace).join("logs")
}

/// The project's log files, oldest run first.
pub fn runs(environment: &Environment, workspace: &Path) -> Result<Vec<PathBuf>> {
    let folder = folder(environment, workspace);
    list(&folder).with_context(|| format!("cannot list the denial logs in {}", folder.display()))
}

/// What the project's kept runs were refused, oldest first. Harmless probes are left out.
pub fn denials(environment: &Environment, workspace: &Path) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for run in runs(environment, workspace)? {
        entries.extend(read(&run)?);
    }
    entries.retain(|entry| matches!(entry.class, Class::Denied | Class::Expected));
    Ok(entries)
}

/// Every entry of one log. One that another run has just pruned is empty.
pub fn read(log: &Path) -> Result<Vec<Entry>> {
    let content =
        read_bounded(log, LARGEST_LOG).map_err(|error| anyhow!("{error}; delete the file"));
    let entries = content.and_then(|content| parse(&content.unwrap_or_default()));
    entries.with_context(|| format!("cannot read the denial log {}", log.display()))
}

fn parse(content: &[u8]) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for (index, line) in content.split_inclusive(|&byte| byte == b'\n').enumerate() {
        // A line with no ending is still being written, or was cut by a full disk.
        if !line.ends_with(b"\n") {
            continue;
        }
        let unread = || {
            format!(
                "line {} cannot be read; upgrade permbox, or delete the file",
                index + 1
            )
        };
        entries.extend(state::parse(line).with_context(unread)?);
    }
    Ok(entries)
}

/// Names start with the time of launch, so they sort by age.
fn list(folder: &Path) -> std::io::Result<Vec<PathBuf>> {
    let mut logs = Vec::from_iter(files::list(folder)?.iter().map(|entry| entry.path()));
    logs.retain(|log| log.extension().is_some_and(|ending| ending == "jsonl"));
    logs.sort();
    Ok(logs)
}

/// Makes room for one more log. Failing to is no reason to lose that one.
pub fn prune(folder: &Path) {
    let logs = list(folder).unwrap_or_default();
    let surplus = (logs.len() + 1).saturating_sub(KEPT_RUNS);
    let age = |log: &Path| log.metadata().ok()?.modified().ok()?.elapsed().ok();
    for (index, log) in logs.iter().enumerate() {
        if index < surplus || age(log).is_some_and(|age| age > KEPT_FOR) {
            let _ = std::fs::remove_file(log);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::time::SystemTime;

    use super::entry::sample;
    use super::*;
    use crate::base::denial::Kind;

    fn line() -> String {
        Entry::now(sample(Kind::Read, "/p/.env"), Class::Denied).line()
    }

    #[test]
    fn a_line_that_is_still_being_written_is_left_for_later() {
        let content = line() + &line()[..30];
        let entries = parse(content.as_bytes()).unwrap();
        assert_eq!(entries.len(), 1);
        assert_eq!(entries[0].denial, sample(Kind::Read, "/p/.env"));
    }

    #[test]
    fn a_newer_format_and_a_damaged_line_are_named() {
        let error = |content: &str| parse(content.as_bytes()).unwrap_err().to_string();
        assert!(error("{\"version\":2}\n").contains("upgrade permbox"));
        assert!(error(&(line() + "oops\n")).contains("line 2"));
    }

    #[test]
    fn pruning_drops_the_oldest_runs_and_stale_ones() {
        let folder = tempfile::tempdir().unwrap();
        let log = |index: usize| folder.path().join(format!("{index:04}.jsonl"));
        for index in 0..KEPT_RUNS + 5 {
            File::create(log(index)).unwrap();
        }
        let long_ago = SystemTime::now() - KEPT_FOR * 2;
        File::open(log(50)).unwrap().set_modified(long_ago).unwrap();

        prune(folder.path());

        let kept = list(folder.path()).unwrap();
        assert_eq!(kept[0], log(6));
        assert!(!kept.contains(&log(50)));
        assert_eq!(kept.len(), KEPT_RUNS - 2);
    }
}
