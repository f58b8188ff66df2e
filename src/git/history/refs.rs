//! Reads the commits that a git directory's refs point to.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::objects::{Format, Id};
use super::reader::Reader;
use crate::base::files::{self, read_or_empty};
use crate::git::checkouts::Places;

/// What is beyond these limits is not read, and so vouches for nothing.
const MAX_FILE_BYTES: u64 = 128 << 20;
const MAX_ENTRIES: usize = 50_000;

/// Branches, tags, stashes and every worktree's `HEAD`.
pub fn tips(places: &Places, common_dir: &Path, format: Format) -> Result<Vec<Id>> {
    let mut heads = vec![common_dir.to_owned()];
    heads.extend(children(&common_dir.join("worktrees")));
    // All but the newest stash entry are only in that ref's log.
    let lists = ["logs/refs/stash", "packed-refs"].map(|name| common_dir.join(name));
    let files = heads.iter().map(|folder| folder.join("HEAD"));
    let files = files.chain(files_below(&common_dir.join("refs")));
    let ids = |path: PathBuf| format.leading_ids(&read_or_empty(&path, MAX_FILE_BYTES));
    let mut tips: Vec<_> = files.chain(lists).flat_map(ids).collect();
    for stack in heads.iter().map(|at| children(&at.join("reftable"))) {
        if stack.is_empty() {
            continue;
        }
        let stores = [common_dir.join("objects")];
        let reader = Reader::new(places, format, &stores)?.with_reftables(places)?;
        for (name, content) in copy(stack) {
            reader.put(Path::new("reftable").join(name), &content)?;
        }
        for command in [
            &["for-each-ref", "--format=%(objectname)"][..],
            &["rev-parse", "--verify", "HEAD"],
            &["rev-list", "--walk-reflogs", "refs/stash"],
        ] {
            tips.extend(format.leading_ids(&reader.listing(command, b"")?));
        }
    }
    Ok(tips)
}

/// The last name and the content of each file.
pub fn copy(paths: impl IntoIterator<Item = PathBuf>) -> Vec<(PathBuf, Vec<u8>)> {
    let named = |path: PathBuf| {
        Some((
            path.file_name()?.into(),
            read_or_empty(&path, MAX_FILE_BYTES),
        ))
    };
    paths.into_iter().filter_map(named).collect()
}

/// A folder's entries, symlinks aside.
pub fn children(folder: &Path) -> Vec<PathBuf> {
    let entries = files::entries(folder);
    let plain = entries.filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_symlink()));
    plain.take(MAX_ENTRIES).map(|entry| entry.path()).collect()
}

fn files_below(folder: &Path) -> Vec<PathBuf> {
    let (mut queue, mut files) = (vec![folder.to_owned()], Vec::new());
    for _ in 0..MAX_ENTRIES {
        match queue.pop() {
            Some(path) if path.is_dir() => queue.extend(children(&path)),
            Some(path) => files.push(path),
            None => break,
        }
    }
    files
}
