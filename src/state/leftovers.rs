//! The record of what must be removed when a run ends.
//!
//! The supervisor writes each path here before it exists. If the supervisor is killed, the guard
//! removes what it can. If both are, the record is no longer locked, and the next launch does it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use rustix::fs::{FlockOperation, MemfdFlags, OFlags, flock, memfd_create};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use crate::base::environment::Environment;
use crate::base::file_stat::{FileId, FileStat};
use crate::base::files;
use crate::base::path::{open_canonical, path_of};
use crate::base::remove::{discard, remove_tree, trash_name};
use crate::base::resolve::real_path;
use crate::base::text::{say, shell_word};

/// A record's name carries the version of its format: a JSON `[path, kind]` on each line.
const PREFIX: &str = "run-v1-";
const ATTEMPTS: usize = 4;
const FIRST_COMPACTION_AT: u64 = 1 << 20;
const SIZE_LIMIT: u64 = 64 << 20;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    /// The run's temp folder.
    Temp,
    /// A folder that had to exist, for Landlock to grant it or to hold this record. It is removed only if it is empty.
    Placeholder,
    /// An entry that the sandbox is about to make.
    Reserved,
    /// An entry that the sandbox has made. Another file that takes its name later is left alone.
    Entry(FileId),
}

type Entries = BTreeMap<PathBuf, Kind>;

pub struct Leftovers {
    /// `None` if the state folder cannot be written. Then only this run's processes can clean up.
    path: Option<PathBuf>,
    /// Holds a shared lock for as long as the supervisor or the guard lives.
    reader: File,
    writer: Mutex<Option<Writer>>,
    /// What [`Self::note`] could not write.
    unwritten: Mutex<Entries>,
}

struct Writer {
    file: File,
    size: u64,
    compact_at: u64,
}

impl Leftovers {
    pub fn create(environment: &Environment) -> io::Result<Self> {
        let folder = environment.state_dir();
        let missing: Vec<_> = (folder.ancestors())
            .take_while(|folder| folder.symlink_metadata().is_err())
            .collect();
        // A missing home directory is not permbox's to make.
        let attempts = if missing.contains(&environment.home.as_path()) {
            0
        } else {
            ATTEMPTS
        };
        // An attempt fails if another launch is cleaning up at the same moment.
        let leftovers = match (0..attempts).find_map(|_| Self::on_disk(&folder).ok()) {
            Some(on_disk) => on_disk,
            None => {
                let file = File::from(memfd_create(c"permbox", MemfdFlags::CLOEXEC)?);
                Self::new(None, File::open(path_of(&file))?, file)
            }
        };
        for folder in missing.into_iter().filter(|folder| folder.exists()) {
            leftovers.note(&real_path(folder), Kind::Placeholder);
        }
        Ok(leftovers)
    }

    fn on_disk(folder: &Path) -> io::Result<Self> {
        files::create_private_dir(folder)?;
        let mut file = tempfile::Builder::new()
            .prefix(PREFIX)
            .tempfile_in(folder)?;
        let reader = File::open(file.path())?;
        reader.lock_shared()?;
        // Until it was locked, another launch could take it for a killed run's.
        (reader.metadata()?.nlink() > 0).ok_or(Errno::NOENT)?;
        // This fails on a full disk, which must not stop the launch.
        file.write_all(b"\n")?;
        let (file, path) = file.keep()?;
        Ok(Self::new(Some(path), reader, file))
    }

    fn new(path: Option<PathBuf>, reader: File, file: File) -> Self {
        let writer = Writer {
            file,
            size: 0,
            compact_at: FIRST_COMPACTION_AT,
        };
        Self {
            path,
            reader,
            writer: Mutex::new(Some(writer)),
            unwritten: Mutex::default(),
        }
    }

    /// Records the canonical `path`. A later line for a path replaces an earlier one.
    pub fn add(&self, path: &Path, kind: Kind) -> io::Result<()> {
        let mut writer = self.writer.lock();
        let writer = writer.as_mut().ok_or(Errno::BADF)?;
        // One entry is made at a time, so by now each earlier one exists, or never will.
        if kind == Kind::Reserved && writer.size >= writer.compact_at {
            writer.compact()?;
        }
        writer.append(&line(path, kind)?)
    }

    /// As [`Self::add`], for the launch's own folders. Failing to record them stops no launch.
    pub fn note(&self, path: &Path, kind: Kind) {
        if self.add(path, kind).is_err() {
            self.unwritten.lock().insert(path.to_owned(), kind);
        }
    }

    fn entries(&self) -> io::Result<Entries> {
        let mut entries = read(&self.reader)?;
        entries.extend(self.unwritten.lock().clone());
        Ok(entries)
    }

    /// For the guard, which must not choose what the supervisor or a later launch removes.
    pub fn close_for_writing(&self) {
        *self.writer.lock() = None;
    }

    /// The guard's share: removes what its Landlock ruleset lets it. Whoever closes the record
    /// tries again, and reports failures.
    pub fn remove_quietly(&self, is_chosen: impl Fn(Kind) -> bool) {
        let mut entries = self.entries().unwrap_or_default();
        entries.retain(|_, kind| is_chosen(*kind));
        remove_all(&entries);
    }

    /// Removes everything, and then the record.
    pub fn close(&self) {
        close(self.entries(), self.path.as_deref());
    }
}

impl Writer {
    fn append(&mut self, lines: &[u8]) -> io::Result<()> {
        // A full record refuses new entries, while it still has room to be compacted.
        let size = self.size + lines.len() as u64;
        (size <= SIZE_LIMIT / 2).ok_or(Errno::NOSPC)?;
        self.file.write_all_at(lines, self.size)?;
        self.size = size;
        Ok(())
    }

    /// Drops the entries that are gone.
    fn compact(&mut self) -> io::Result<()> {
        let mut lines = Vec::new();
        for (path, kind) in read(&self.file)? {
            if is_present(&path, kind) {
                lines.extend(line(&path, kind)?);
            }
        }
        // The copy at the end keeps the record whole, should this process be killed halfway.
        self.file.write_all_at(&lines, self.size)?;
        self.file.write_all_at(&lines, 0)?;
        self.size = lines.len() as u64;
        self.compact_at = FIRST_COMPACTION_AT.max(2 * self.size);
        self.file.set_len(self.size)
    }
}

/// Cleans up after every run whose supervisor and guard were both killed.
pub fn remove_abandoned(environment: &Environment) {
    let listing = environment.state_dir().read_dir();
    for entry in listing.into_iter().flatten().flatten() {
        if entry.file_name().to_string_lossy().starts_with(PREFIX)
            && entry.file_type().is_ok_and(|kind| kind.is_file())
            && let Ok(file) = File::options().read(true).write(true).open(entry.path())
            && file.try_lock().is_ok()
        {
            close(read(&file), Some(&entry.path()));
        }
    }
}

/// After a failure the record stays, so that the next launch tries again.
fn close(entries: io::Result<Entries>, path: Option<&Path>) {
    let entries = match entries {
        Ok(entries) => entries,
        Err(error) => {
            let name = path.unwrap_or("memory".as_ref()).display();
            return say(&format!(
                "cannot read the list of a run's temporary files in {name}: {error}"
            ));
        }
    };
    let failures = remove_all(&entries);
    for (path, error) in &failures {
        let word = shell_word(&path.to_string_lossy()).into_owned();
        say(&format!(
            "cannot remove {word}, which a sandbox wrote: {error}; delete it before a program outside uses it"
        ));
    }
    if let Some(path) = path.filter(|_| failures.is_empty()) {
        let _ = fs::remove_file(path);
    }
    remove_placeholders(&entries);
}

fn line(path: &Path, kind: Kind) -> io::Result<Vec<u8>> {
    // The line break in front ends what a failed write has left.
    let json = serde_json::to_string(&(path.as_os_str(), kind))?;
    Ok(format!("\n{json}\n").into_bytes())
}

fn read(record: &File) -> io::Result<Entries> {
    let mut content = vec![0; record.metadata()?.len().min(SIZE_LIMIT) as usize];
    record.read_exact_at(&mut content, 0)?;
    // A line that was cut short names nothing that was made.
    let lines = content.split(|&byte| byte == b'\n');
    let entries = lines.filter_map(|line| serde_json::from_slice::<(OsString, Kind)>(line).ok());
    let mut latest = BTreeMap::new();
    latest.extend(entries.map(|(path, kind)| (path.into(), kind)));
    Ok(latest)
}

fn is_present(path: &Path, kind: Kind) -> bool {
    match (FileStat::at(path), kind) {
        (Ok(facts), Kind::Entry(made)) => facts.identity == made,
        (Err(Errno::NOENT | Errno::NOTDIR | Errno::NAMETOOLONG), _) => false,
        _ => true,
    }
}

/// Removes all but the placeholders. Returns what is still there, and why.
fn remove_all(entries: &Entries) -> Vec<(PathBuf, Errno)> {
    let mut trees = Vec::new();
    // Every name goes first, since emptying a folder can take long, or fail.
    for (path, &kind) in entries
        .iter()
        .filter(|(_, kind)| **kind != Kind::Placeholder)
    {
        if is_present(path, kind) && discard(path).is_err() {
            trees.push(path.clone());
        }
        trees.push(trash_name(path));
    }
    let failure = |tree: PathBuf| match remove_tree(&tree) {
        Ok(()) | Err(Errno::NOENT | Errno::NOTDIR) => None,
        Err(error) => Some((tree, error)),
    };
    trees.retain(|tree| is_present(tree, Kind::Reserved));
    trees.into_iter().filter_map(failure).collect()
}

fn remove_placeholders(entries: &Entries) {
    // In reverse order, a folder comes after those in it.
    let placeholders = entries
        .iter()
        .filter(|(_, kind)| **kind == Kind::Placeholder);
    for (path, _) in placeholders.rev() {
        // Another run holds a shared lock on a placeholder that it was granted.
        if let Ok(folder) = open_canonical(path, OFlags::DIRECTORY, 0)
            && flock(&folder, FlockOperation::NonBlockingLockExclusive).is_ok()
        {
            // This fails, as it should, once a tool has put something there.
            let _ = fs::remove_dir(path);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn compaction_keeps_what_exists_and_a_cut_line_loses_nothing_else() {
        let folder = tempfile::tempdir().unwrap();
        let folder = folder.path().canonicalize().unwrap();
        let file = tempfile::tempfile().unwrap();
        let record = Leftovers::new(None, file.try_clone().unwrap(), file);
        let [early, late, unlisted] = ["early", "late", "unlisted"].map(|name| folder.join(name));
        for path in [&early, &late, &unlisted] {
            fs::write(path, "").unwrap();
        }
        record.add(&early, Kind::Reserved).unwrap();
        for number in 0..3000 {
            let gone = folder.join(format!("{number:0200}"));
            record.add(&gone, Kind::Reserved).unwrap();
        }
        assert!(record.reader.metadata().unwrap().len() < FIRST_COMPACTION_AT + 4096);
        let cut = line(&unlisted, Kind::Reserved).unwrap();
        let mut writer = record.writer.lock();
        writer
            .as_mut()
            .unwrap()
            .append(&cut[..cut.len() - 3])
            .unwrap();
        drop(writer);
        record.add(&late, Kind::Reserved).unwrap();

        record.close();

        assert!(!early.exists() && !late.exists() && unlisted.exists());
    }
}
