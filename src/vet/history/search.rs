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

/// What one run's searches in one repository share.
#[derive(Default)]
pub struct Cache {
    pub graph: Graph,
    /// For a name at the top of the tree: what git says that each root tree has there.
    entries: FxHashMap<Vec<u8>, FxHashMap<Id, Option<Id>>>,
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
        let mut size = FIRST_BATCH;
        loop {
            let mut batch = Vec::new();
            while batch.len() < size
                && let Some((id, node, is_clean)) = walk.pop()
            {
                for parent in &node.parents {
                    self.add(&mut walk, parent, is_clean)?;
                }
                if node.tree.is_some() && !self.record.inside.contains(&id) {
                    batch.push(Candidate { node, is_clean });
                }
            }
            if batch.is_empty() {
                return Ok(false);
            }
            let trees = || batch.iter().filter_map(|at| at.node.tree.as_ref());
            let new: Vec<_> = trees().filter(|at| !entries.contains_key(*at)).collect();
            let query = |tree: &&Id| [tree.as_bytes(), b":", first].concat();
            let queries: Vec<_> = new.iter().map(query).collect();
            let answers = self.objects.reader.look_up(&queries)?.into_iter();
            let answers = answers.map(|answer| answer.map(|(id, _)| id));
            entries.extend(new.into_iter().cloned().zip(answers));
            // The oldest commit with the content is the likeliest to have introduced it.
            for (candidate, tree) in batch.iter().rev().zip(trees().rev()) {
                let is_likely = match &entries[tree] {
                    Some(entry) => self.leads_to_blob(entry)?,
                    None => false,
                };
                if is_likely && self.vouches(candidate)? {
                    cache.last_found = Some(candidate.clone());
                    return Ok(true);
                }
            }
            size = (4 * size).min(MAX_BATCH);
        }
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
