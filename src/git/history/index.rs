//! A copy of a checkout's index.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use rustc_hash::FxHashMap;

use super::objects::{Format, Id};
use super::reader::Reader;
use super::refs::{children, copy};
use crate::git::checkouts::Places;
use crate::git::repository::Repository;

/// By the path from the checkout's top.
pub type Entries = FxHashMap<PathBuf, Entry>;

#[derive(PartialEq)]
pub struct Entry {
    pub blob: Id,
    pub skips_worktree: bool,
    pub is_assumed_unchanged: bool,
}

pub struct Index {
    files: Vec<(PathBuf, Vec<u8>)>,
    common_dir: PathBuf,
    /// Decoded on first use.
    entries: Option<Entries>,
}

impl Index {
    pub fn copy(repository: &Repository) -> Self {
        let is_index = |path: &PathBuf| {
            path.ends_with("index") || path.file_stem().is_some_and(|stem| stem == "sharedindex")
        };
        Self {
            files: copy(children(&repository.git_dir).into_iter().filter(is_index)),
            common_dir: repository.common_dir.clone(),
            entries: None,
        }
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        self.files == other.files
    }

    pub fn entries(&mut self, places: &Places) -> Result<&Entries> {
        let entries = match self.entries.take() {
            Some(entries) => entries,
            None if self.files.is_empty() => Entries::default(),
            None => self.decode(places)?,
        };
        Ok(self.entries.insert(entries))
    }

    fn decode(&self, places: &Places) -> Result<Entries> {
        let format = Format::of(&self.common_dir);
        // A sparse index names trees, which git has to read.
        let reader = Reader::new(places, format, &[self.common_dir.join("objects")])?;
        for (name, content) in &self.files {
            reader.put(name, content)?;
        }
        let mut git = reader.feed(&["ls-files", "--stage", "-v", "-z"], b"")?;
        let listing = git.rest()?;
        ensure!(!git.has_failed(), "git cannot read the index");
        let entry = |line: &[u8]| {
            let (fields, path) = line.split_at(memchr::memchr(b'\t', line)?);
            let tag = fields.first()?;
            let entry = Entry {
                blob: format.parse_id(fields.split(|&byte| byte == b' ').nth(2)?)?,
                skips_worktree: tag.eq_ignore_ascii_case(&b's'),
                is_assumed_unchanged: tag.is_ascii_lowercase(),
            };
            Some((Path::new(OsStr::from_bytes(&path[1..])).to_owned(), entry))
        };
        Ok(listing.split(|&byte| byte == 0).filter_map(entry).collect())
    }
}
