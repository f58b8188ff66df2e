//! Writes a run's log in the state folder, where `permbox log` finds it.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use jiff::Timestamp;

use super::entry::Entry;
use crate::base::files;

pub struct StoredLog {
    folder: PathBuf,
    path: PathBuf,
    file: Option<File>,
    /// After a failed write nothing more is appended: it would follow half a line.
    broken: bool,
}

impl StoredLog {
    /// The file is created by the first entry.
    pub fn new(folder: PathBuf, started: Timestamp) -> Self {
        let time = started.strftime("%Y%m%dT%H%M%S%.6fZ");
        Self {
            path: folder.join(format!("{time}-{}.jsonl", std::process::id())),
            folder,
            file: None,
            broken: false,
        }
    }

    pub fn append(&mut self, entry: &Entry) {
        let write = |file: &mut File| file.write_all(entry.line().as_bytes());
        self.broken = self.broken || self.open().and_then(write).is_err();
    }

    fn open(&mut self) -> io::Result<&mut File> {
        let file = match self.file.take() {
            Some(file) => file,
            None => create(&self.folder, &self.path)?,
        };
        Ok(self.file.insert(file))
    }

    /// Saves the final counts, and whatever could not be written at the time.
    pub fn close(&self, entries: &[Entry]) -> Result<()> {
        if !self.broken && entries.iter().all(|entry| entry.count == 1) {
            return Ok(());
        }
        let content: String = entries.iter().map(Entry::line).collect();
        files::create_private_dir(&self.folder)
            .and_then(|()| files::save(&self.path, content.as_bytes(), 0o600))
            .with_context(|| format!("cannot save the denial log in {}", self.folder.display()))
    }
}

fn create(folder: &Path, path: &Path) -> io::Result<File> {
    files::create_private_dir(folder)?;
    super::prune(folder);
    File::options()
        .append(true)
        .create_new(true)
        .mode(0o600)
        .open(path)
}
