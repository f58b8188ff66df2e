//! What a repository and its submodules hold at one moment, and which commits came after it.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};

use super::graph::{Graph, Walk};
use super::objects::{Format, Id, Objects};
use super::reader::Reader;
use super::record::Record;
use super::{refs, stores_of};
use crate::base::path::open_canonical;
use crate::git::checkouts::Places;
use crate::git::repository::Repository;

const MAX_FILES: usize = 1_000_000;

#[derive(Serialize, Deserialize)]
pub struct Inventory {
    pub tips: BTreeSet<Id>,
    /// Loose objects and pack indexes, each with its inode and change time, by store.
    /// They reveal the commits that no ref points to yet.
    stores: Vec<(String, BTreeSet<String>)>,
}

/// `root` and the git directories of its submodules, in any worktree.
pub fn git_dirs(root: &Path) -> Vec<PathBuf> {
    let mut tops = refs::children(&root.join("worktrees"));
    tops.push(root.to_owned());
    let modules = tops
        .iter()
        .flat_map(|top| Repository::submodule_git_dirs(top));
    modules.chain([root.to_owned()]).collect()
}

impl Inventory {
    pub fn take(places: &Places, root: &Path) -> Result<Self> {
        let format = Format::of(root);
        let (mut tips, mut stores) = (BTreeSet::new(), Vec::new());
        for git_dir in git_dirs(root) {
            tips.extend(refs::tips(places, &git_dir, format)?);
            let store = git_dir.join("objects");
            let files = list(&store).with_context(|| format!("cannot list {}", store.display()))?;
            stores.push((store.to_string_lossy().into_owned(), files));
        }
        Ok(Self { tips, stores })
    }

    /// Adds to `record` the commits and tags that `self` has and `before` had not.
    pub fn record_since(
        &self,
        before: &Self,
        places: &Places,
        root: &Path,
        graph: &mut Graph,
        record: &mut Record,
    ) -> Result<()> {
        let mut new_files = Vec::new();
        for (store, files) in &self.stores {
            let old = before.stores.iter().find(|(name, _)| name == store);
            let is_new = |file: &&String| old.is_none_or(|(_, old)| !old.contains(*file));
            let names = files
                .iter()
                .filter(is_new)
                .filter_map(|at| at.rsplit_once(' '));
            new_files.extend(names.map(|(name, _)| (Path::new(store), name)));
        }
        let mut candidates: Vec<_> = self.tips.difference(&before.tips).cloned().collect();
        if candidates.is_empty() && new_files.is_empty() {
            return Ok(());
        }
        let stores: Vec<_> = git_dirs(root).iter().flat_map(|at| stores_of(at)).collect();
        let reader = Reader::new(places, Format::of(root), &stores)?;
        let mut new_objects = Vec::new();
        for (store, name) in new_files {
            match name.starts_with("pack/") {
                true => new_objects.extend(packed(&reader, &store.join(name))?),
                false => {
                    new_objects.extend(reader.format.parse_id(name.replace('/', "").as_bytes()))
                }
            }
        }
        let queries: Vec<_> = new_objects.into_iter().map(String::into_bytes).collect();
        let kinds = reader.look_up(&queries)?.into_iter().flatten();
        candidates.extend(kinds.filter(|(_, kind)| kind == "commit").map(|(id, _)| id));
        if candidates.is_empty() {
            return Ok(());
        }

        // What the earlier tips reach gets a mark. The rest is new.
        let (mut objects, mut walk) = (Objects::new(&reader), Walk::new(graph));
        let mut add = |walk: &mut Walk, id: &Id, is_old: bool| {
            let known = if is_old {
                &record.unread
            } else {
                &record.inside
            };
            match known.contains(id) {
                true => Ok(()),
                false => walk.add(&mut objects, id, is_old),
            }
        };
        for id in &before.tips {
            add(&mut walk, id, true)?;
        }
        for id in &candidates {
            add(&mut walk, id, false)?;
        }
        while walk.has_unmarked()
            && let Some((_, node, is_old)) = walk.pop()
        {
            for parent in &node.parents {
                add(&mut walk, parent, is_old)?;
            }
        }
        for (id, _) in walk.marks.into_iter().filter(|(_, is_old)| !is_old) {
            if graph.contains_key(&id) {
                record.unread.remove(&id);
                record.inside.insert(id);
            } else {
                record.unread.insert(id);
            }
        }
        Ok(())
    }
}

fn list(store: &Path) -> Result<BTreeSet<String>> {
    let entries = |folder: &Path| match folder.read_dir() {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(Vec::new())
        }
        entries => entries?.take(MAX_FILES).collect::<Result<Vec<_>, _>>(),
    };
    let mut files = BTreeSet::new();
    for folder in entries(store)? {
        let up = folder.file_name().to_string_lossy().into_owned();
        if up.len() != 2 && up != "pack" {
            continue;
        }
        for file in entries(&folder.path())? {
            let name = file.file_name().to_string_lossy().into_owned();
            // A file can vanish while another run's git is at work.
            if (up != "pack" || name.ends_with(".idx"))
                && let Ok(stat) = file.metadata()
            {
                let (inode, seconds, nanoseconds) = (stat.ino(), stat.ctime(), stat.ctime_nsec());
                files.insert(format!("{up}/{name} {inode}:{seconds}.{nanoseconds}"));
            }
        }
        ensure!(files.len() < MAX_FILES, "it has too many files");
    }
    Ok(files)
}

/// The objects that a pack's index names.
fn packed(reader: &Reader, index: &Path) -> Result<Vec<Id>> {
    let open = || -> Result<_> {
        let real = index.parent().unwrap_or(index).canonicalize()?;
        let real = real.join(index.file_name().unwrap_or_default());
        let file = File::from(open_canonical(&real, OFlags::NONBLOCK | OFlags::NOCTTY, 0)?);
        ensure!(file.metadata()?.is_file(), "it is not a regular file");
        Ok(file)
    };
    let file = open().with_context(|| format!("cannot read {}", index.display()))?;
    let listing = reader.start(&["show-index"], Some(file.into()))?.rest()?;
    Ok(reader.format.leading_ids(&listing))
}
