//! Writes the log that `--log FILE` asks for.
//!
//! The file may lie where the sandbox can write. So permbox follows no link that a sandbox or a cloned
//! repository could have planted, never reads the file, and writes it afresh once the sandbox is gone.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use rustix::fs::{AtFlags, Mode, OFlags, openat, unlinkat};

use crate::base::path::open_parent;
use crate::base::resolve::Disk;
use crate::state::log::entry::Entry;

pub struct ChosenLog {
    file: File,
    /// Free of symlinks. `None` for a stream such as `/dev/stderr`, which cannot be rewritten.
    path: Option<PathBuf>,
}

impl ChosenLog {
    /// `path` is absolute. `is_exposed` tells whether the sandbox may write a path.
    pub fn create(path: &Path, is_exposed: &dyn Fn(&Path) -> bool) -> Result<Self> {
        let open = || -> Result<Self> {
            if is_stream(path) {
                let file = File::options().append(true).open(path)?;
                return Ok(Self { file, path: None });
            }
            let path = resolve(path, is_exposed)?;
            let file = open_empty(&path)?;
            let path = Some(path);
            Ok(Self { file, path })
        };
        open().with_context(|| format!("cannot write --log {}", path.display()))
    }

    /// A failure here is made good, or reported, by [`Self::close`].
    pub fn append(&mut self, entry: &Entry) {
        let _ = self.file.write_all(entry.line().as_bytes());
    }

    /// Replaces whatever now has the file's name with the true record.
    pub fn close<'a>(&self, entries: impl Iterator<Item = &'a Entry>) -> Result<()> {
        let Some(path) = &self.path else {
            return Ok(());
        };
        let content: String = entries.map(Entry::line).collect();
        let rewrite = || -> Result<()> {
            let mut file = open_empty(path).or_else(|_| {
                let (parent, name) = open_parent(path)?;
                unlinkat(parent, name, AtFlags::empty())?;
                open_empty(path)
            })?;
            Ok(file.write_all(content.as_bytes())?)
        };
        rewrite()
            .with_context(|| format!("cannot save --log {}; do not rely on it", path.display()))
    }
}

fn is_stream(path: &Path) -> bool {
    let is_one_of = |path: &Path, names: &[&str]| names.iter().any(|name| path == Path::new(name));
    is_one_of(path, &["/dev/null", "/dev/stdout", "/dev/stderr"])
        || (path.parent()).is_some_and(|folder| is_one_of(folder, &["/dev/fd", "/proc/self/fd"]))
}

/// Follows only the symlinks that are out of the sandbox's reach.
fn resolve(path: &Path, is_exposed: &dyn Fn(&Path) -> bool) -> Result<PathBuf> {
    let target = Disk::default().resolve(path);
    if let Some(link) = target.links.iter().find(|link| is_exposed(link)) {
        let link = link.display();
        bail!("{link} is a symlink in a place that the sandbox can write; name the real file");
    }
    Ok(target.path)
}

fn open_empty(path: &Path) -> Result<File> {
    let (parent, name) = open_parent(path)?;
    let flags = OFlags::WRONLY | OFlags::APPEND | OFlags::CREATE | OFlags::CLOEXEC;
    let flags = flags | OFlags::NOFOLLOW | OFlags::NONBLOCK;
    let file = File::from(openat(parent, name, flags, Mode::from(0o666))?);
    let metadata = file.metadata()?;
    if !metadata.is_file() || metadata.nlink() > 1 {
        bail!("it is a special file or has a second name; choose another");
    }
    file.set_len(0)?;
    Ok(file)
}
