//! Sends each denial where it belongs: the counts, the logs and the hook's feed.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::counts::DenialCounts;
use super::log_flag::ChosenLog;
use crate::base::denial::Denial;
use crate::claude::hook::{self, News};
use crate::state::log::entry::{Class, Entry};
use crate::state::log::writer::StoredLog;

/// The model hears of a repeat again after this long: it may be another tool call.
const RETELL_AFTER: Duration = Duration::from_secs(1);

pub struct Recorder {
    counts: DenialCounts,
    /// When each entry of the counts was last announced.
    announced: Vec<Instant>,
    stored: StoredLog,
    chosen: Option<ChosenLog>,
    /// The run's folder, if a hook reads the feed in it.
    hook_dir: Option<PathBuf>,
}

impl Recorder {
    pub fn new(stored: StoredLog, chosen: Option<ChosenLog>, hook_dir: Option<PathBuf>) -> Self {
        Self {
            counts: DenialCounts::default(),
            announced: Vec::new(),
            stored,
            chosen,
            hook_dir,
        }
    }

    pub fn entries(&self) -> &[Entry] {
        self.counts.entries()
    }

    pub fn add(&mut self, denial: Denial, class: Class) {
        let position = self.counts.add(denial, class);
        let entry = &self.counts.entries()[position];
        match self.announced.get_mut(position) {
            Some(last) if class == Class::Pending || last.elapsed() < RETELL_AFTER => return,
            Some(last) => *last = Instant::now(),
            None => {
                self.announced.push(Instant::now());
                self.stored.append(entry);
                if let Some(chosen) = self.chosen.as_mut().filter(|_| class != Class::Harmless) {
                    chosen.append(entry);
                }
            }
        }
        let news = match class {
            Class::Harmless => return,
            Class::Denied | Class::Expected => News::ForModel(entry.denial.clone()),
            Class::Pending => News::ForUser(format!(
                "{} was added during this run: {}",
                entry.denial.target, entry.denial.cause.fix
            )),
        };
        // The note is a courtesy; the log and the verdict do not depend on it.
        if let Some(run_dir) = &self.hook_dir {
            let _ = hook::announce(run_dir, &news);
        }
    }

    pub fn close_stored(&self) -> Result<()> {
        self.stored.close(self.entries())
    }

    pub fn close_chosen(&self) -> Result<()> {
        let notable = self
            .entries()
            .iter()
            .filter(|entry| entry.class != Class::Harmless);
        self.chosen
            .as_ref()
            .map_or(Ok(()), |log| log.close(notable))
    }
}
