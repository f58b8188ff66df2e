//! Walks commits from the newest to the oldest. Each is read, and checked against its hash, once per run.

use std::collections::BinaryHeap;
use std::sync::Arc;

use anyhow::{Result, ensure};
use rustc_hash::{FxHashMap, FxHashSet};

use super::objects::{Id, Object, Objects};

const MAX_COMMITS: usize = 500_000;
/// After this many single reads, it pays to start two more gits and read ahead.
const SINGLE_READS: usize = 64;
const MAX_READ_AHEAD: usize = 65_536;

/// A commit, or a tag with its target for a parent.
pub struct Node {
    pub tree: Option<Id>,
    pub parents: Vec<Id>,
    time: u64,
}

impl From<Object> for Node {
    fn from(object: Object) -> Self {
        let (tree, parents, time) = match object {
            Object::Commit {
                tree,
                parents,
                time,
            } => (Some(tree), parents, time),
            Object::Tag(target) => (None, vec![target], u64::MAX),
            Object::Blob | Object::Tree(_) => (None, Vec::new(), u64::MAX),
        };
        Self {
            tree,
            parents,
            time,
        }
    }
}

pub type Graph = FxHashMap<Id, Arc<Node>>;

/// A walk in which a commit can carry a mark. The caller passes marks on to the parents.
pub struct Walk<'a> {
    graph: &'a mut Graph,
    /// Marked commits come first among those of one second, so a mark arrives before its commit's turn.
    queue: BinaryHeap<(u64, bool, Id)>,
    /// Every commit that was added, and whether it is marked.
    pub marks: FxHashMap<Id, bool>,
    unmarked_in_queue: FxHashSet<Id>,
    single_reads: usize,
}

impl<'a> Walk<'a> {
    pub fn new(graph: &'a mut Graph) -> Self {
        Self {
            graph,
            queue: BinaryHeap::new(),
            marks: FxHashMap::default(),
            unmarked_in_queue: FxHashSet::default(),
            single_reads: 0,
        }
    }

    /// A commit that gets its mark late is visited again.
    pub fn add(&mut self, objects: &mut Objects, id: &Id, is_marked: bool) -> Result<()> {
        if self.marks.get(id).is_some_and(|&had| had || !is_marked) {
            return Ok(());
        }
        ensure!(
            self.marks.len() < MAX_COMMITS,
            "it has more than {MAX_COMMITS} commits"
        );
        self.marks.insert(id.clone(), is_marked);
        self.unmarked_in_queue.remove(id);
        if let Some(node) = self.read(objects, id)? {
            self.queue.push((node.time, is_marked, id.clone()));
            if !is_marked {
                self.unmarked_in_queue.insert(id.clone());
            }
        }
        Ok(())
    }

    pub fn pop(&mut self) -> Option<(Id, Arc<Node>, bool)> {
        loop {
            let (_, is_marked, id) = self.queue.pop()?;
            if is_marked || self.unmarked_in_queue.remove(&id) {
                let node = self.graph.get(&id)?.clone();
                return Some((id, node, is_marked));
            }
        }
    }

    /// The commits that wait for their turn, each with its mark.
    pub fn queued(&self) -> impl Iterator<Item = (&Id, &Arc<Node>, bool)> {
        let queue = self.queue.iter();
        queue.filter_map(|(_, is_marked, id)| Some((id, self.graph.get(id)?, *is_marked)))
    }

    pub fn has_unmarked(&self) -> bool {
        !self.unmarked_in_queue.is_empty()
    }

    fn read(&mut self, objects: &mut Objects, id: &Id) -> Result<Option<Arc<Node>>> {
        // While the starting points are being added, nothing is known about what comes next.
        let is_under_way = self.marks.len() > 2 * self.queue.len();
        if !self.graph.contains_key(id) && self.single_reads >= SINGLE_READS && is_under_way {
            let queued = self.queue.iter().map(|(.., id)| id.as_str());
            let starts: Vec<_> = queued.chain([id.as_str()]).collect();
            let count = (8 * self.marks.len()).min(MAX_READ_AHEAD);
            let ahead = objects.read_ahead(&starts, count)?.into_iter();
            self.graph
                .extend(ahead.map(|(id, commit)| (id, Arc::new(commit.into()))));
            self.single_reads = 0;
        }
        if !self.graph.contains_key(id) {
            self.single_reads += 1;
            let node = objects.read(id)?.map(|object| Arc::new(object.into()));
            self.graph.extend(node.map(|node| (id.clone(), node)));
        }
        Ok(self.graph.get(id).cloned())
    }
}
