//! Finds a commit that vouches for a file's content.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::graph::{Graph, Node, Walk};
use super::objects::{Found, Id, Objects};
use super::record::Record;

const FIRST_BATCH: usize = 16;
const MAX_BATCH: usize = 16_384;
/// Most versions last for many commits. So past the newest ones, only a sample is asked at first.
const NEWEST: usize = 256;
const SAMPLE_EVERY: usize = 32;
const MAX_POSTPONED: usize = 100_000;

/// What git says that each root tree has under one name.
type Entries = FxHashMap<Id, Option<Id>>;

/// What one run's searches in one repository share.
#[derive(Default)]
pub struct Cache {
    pub graph: Graph,
    /// By the name at the top of the tree.
    entries: FxHashMap<Vec<u8>, Entries>,
    /// The next file most likely comes from the same commit as the last.
    last_found: Option<Candidate>,
}

#[derive(Clone)]
struct Candidate {
    node: Arc<Node>,
    /// Whether it is known to have no ancestor that was made inside.
    is_clean: bool,
}

pub struct Search<'a> {
    objects: Objects<'a>,
    record: &'a Record,
    names: Vec<&'a [u8]>,
    blobs: &'a [Id],
    /// Whether each entry at the top of a tree leads to one of the blobs.
    leads: FxHashMap<Id, bool>,
}

impl<'a> Search<'a> {
    pub fn new(objects: Objects<'a>, record: &'a Record, path: &'a Path, blobs: &'a [Id]) -> Self {
        Self {
            objects,
            record,
            names: path.iter().map(|name| name.as_encoded_bytes()).collect(),
            blobs,
            leads: FxHashMap::default(),
        }
    }

    /// Walks back from `tips` for a commit from outside that has one of the blobs at the path.
    pub fn run(mut self, cache: &mut Cache, tips: &[Id]) -> Result<bool> {
        // Content that git has never stored is the usual refusal, and needs no walk.
        let mut is_stored = false;
        for blob in self.blobs {
            is_stored |= self.objects.read(blob)?.is_some();
        }
        let Some(&first) = self.names.first().filter(|_| is_stored) else {
            return Ok(false);
        };
        if let Some(last) = &cache.last_found
            && self.vouches(last)?
        {
            return Ok(true);
        }
        let entries = cache.entries.entry(first.to_vec()).or_default();
        let mut walk = Walk::new(&mut cache.graph);
        for tip in tips {
            self.add(&mut walk, tip, self.record.is_empty())?;
        }
        cache.last_found = self.find(&mut walk, entries)?;
        Ok(cache.last_found.is_some())
    }

    fn find(&mut self, walk: &mut Walk, entries: &mut Entries) -> Result<Option<Candidate>> {
        // git is most likely switching to a branch or a tag, however old.
        let tips = walk.queued().flat_map(|(_, node, is_clean)| {
            let targets = node.parents.iter().filter(|_| node.tree.is_none());
            targets.map(move |id| (id.clone(), is_clean))
        });
        for (target, is_clean) in Vec::from_iter(tips) {
            self.add(walk, &target, is_clean)?;
        }
        let tips = walk
            .queued()
            .filter_map(|(id, node, is_clean)| self.candidate(id, node, is_clean));
        let (mut batch, mut postponed) = (Vec::from_iter(tips), Vec::new());
        let (mut size, mut count) = (FIRST_BATCH, 0);
        loop {
            if let Some(found) = self.find_among(std::mem::take(&mut batch), entries)? {
                return Ok(Some(found));
            }
            for _ in 0..size {
                let Some((id, node, is_clean)) = walk.pop() else {
                    batch.append(&mut postponed);
                    return self.find_among(batch, entries);
                };
                for parent in &node.parents {
                    self.add(walk, parent, is_clean)?;
                }
                count += 1;
                match !is_clean || count <= NEWEST || count % SAMPLE_EVERY == 0 {
                    true => batch.extend(self.candidate(&id, &node, is_clean)),
                    false => postponed.extend(self.candidate(&id, &node, is_clean)),
                }
            }
            if postponed.len() >= MAX_POSTPONED {
                batch.append(&mut postponed);
            }
            size = (4 * size).min(MAX_BATCH);
        }
    }

    fn candidate(&self, id: &Id, node: &Arc<Node>, is_clean: bool) -> Option<Candidate> {
        let counts = node.tree.is_some() && !self.record.inside.contains(id);
        counts.then(|| Candidate {
            node: node.clone(),
            is_clean,
        })
    }

    fn find_among(
        &mut self,
        all: Vec<Candidate>,
        entries: &mut Entries,
    ) -> Result<Option<Candidate>> {
        for batch in all.chunks(MAX_BATCH) {
            let trees = || batch.iter().filter_map(|at| at.node.tree.as_ref());
            let new: Vec<_> = trees().filter(|at| !entries.contains_key(*at)).collect();
            let query = |tree: &&Id| [tree.as_bytes(), b":", self.names[0]].concat();
            let queries: Vec<_> = new.iter().map(query).collect();
            let answers = self.objects.reader.look_up(&queries)?.into_iter();
            let answers = answers.map(|answer| answer.map(|(id, _)| id));
            entries.extend(new.into_iter().cloned().zip(answers));
            // The oldest commit with the content is the likeliest to have introduced it.
            for (candidate, tree) in batch.iter().rev().zip(trees().rev()) {
                if let Some(entry) = &entries[tree]
                    && self.leads_to_blob(entry)?
                    && self.vouches(candidate)?
                {
                    return Ok(Some(candidate.clone()));
                }
            }
        }
        Ok(None)
    }

    fn add(&mut self, walk: &mut Walk, id: &Id, is_clean: bool) -> Result<()> {
        if self.record.unread.contains(id) {
            return Ok(());
        }
        let is_clean = is_clean || self.record.baseline.contains(id);
        walk.add(&mut self.objects, id, is_clean)
    }

    fn leads_to_blob(&mut self, entry: &Id) -> Result<bool> {
        if let Some(&known) = self.leads.get(entry) {
            return Ok(known);
        }
        let found = self.objects.file_at(entry, &self.names[1..])?;
        let leads = matches!(found, Found::File(blob) if self.blobs.contains(&blob));
        self.leads.insert(entry.clone(), leads);
        Ok(leads)
    }

    /// A commit on top of one from inside inherits its files, so it vouches only for what it changed.
    fn vouches(&mut self, candidate: &Candidate) -> Result<bool> {
        let Some(tree) = &candidate.node.tree else {
            return Ok(false);
        };
        let found = self.objects.file_at(tree, &self.names)?;
        let Found::File(blob) = &found else {
            return Ok(false);
        };
        if !self.blobs.contains(blob) || candidate.is_clean {
            return Ok(self.blobs.contains(blob));
        }
        for parent in &candidate.node.parents {
            let inherited = self.objects.file_at(parent, &self.names)?;
            if inherited == found || inherited == Found::Unknown {
                return Ok(false);
            }
        }
        Ok(!self.record.staged.contains(blob))
    }
}
