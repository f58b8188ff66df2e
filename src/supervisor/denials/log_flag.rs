//! Writes the log that `--log FILE` asks for.
//!
//! The file may lie where the sandbox can write. So permbox follows no link that a sandbox or a cloned
//! repository could have planted, never reads the file, and writes it afresh once the sandbox is gone.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail};
use rustix::fs::{AtFlags, CWD, Mode, OFlags, ResolveFlags, openat, openat2, unlinkat};

use crate::state::log::entry::Entry;

const LINK_LIMIT: usize = 40;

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
            let path = resolve(path, is_exposed, LINK_LIMIT)?;
            let file = open_empty(&open_parent(&path)?, &path)?;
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
            let parent = open_parent(path)?;
            let mut file = open_empty(&parent, path).or_else(|_| {
                unlinkat(
                    &parent,
                    path.file_name().unwrap_or_default(),
                    AtFlags::empty(),
                )?;
                open_empty(&parent, path)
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
fn resolve(path: &Path, is_exposed: &dyn Fn(&Path) -> bool, links_left: usize) -> Result<PathBuf> {
    let mut resolved = PathBuf::new();
    for component in path.components() {
        if component == Component::ParentDir {
            resolved.pop();
            continue;
        }
        resolved.push(component);
        let Ok(target) = resolved.read_link() else {
            continue;
        };
        if is_exposed(&resolved) {
            let link = resolved.display();
            bail!("{link} is a symlink in a place that the sandbox can write; name the real file");
        }
        let links_left = links_left
            .checked_sub(1)
            .context("its symlinks form a loop")?;
        resolved.pop();
        resolved = resolve(&resolved.join(target), is_exposed, links_left)?;
    }
    Ok(resolved)
}

fn open_parent(path: &Path) -> io::Result<OwnedFd> {
    let parent = path.parent().ok_or(io::ErrorKind::IsADirectory)?;
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    Ok(openat2(
        CWD,
        parent,
        flags,
        Mode::empty(),
        ResolveFlags::NO_SYMLINKS,
    )?)
}

fn open_empty(parent: &OwnedFd, path: &Path) -> Result<File> {
    let name = path.file_name().unwrap_or_default();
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
