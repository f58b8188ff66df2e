//! A trie over path names, run as a nondeterministic automaton.
//!
//! Patterns share their common beginnings, and a name finds its edges by hashing, so a step costs
//! the same however many patterns there are. A glob is found by its literal start or end or, like
//! `*token*`, by a few bytes from its middle.

use std::hash::Hasher;
use std::ops::Range;
use std::path::Path;

use rustc_hash::{FxHashMap, FxHasher};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::path_pattern::{Glob, Segment, fold};
use crate::base::path::names;

pub type NodeId = u32;
pub type States = SmallVec<NodeId, 16>;

/// The node of `/`. No edge leads to it, so it also stands for "none".
pub const ROOT: NodeId = 0;
/// A glob is found by at most this many bytes of its literal start or end.
const MAX_AFFIX: usize = 31;
/// Or by this many from its middle.
const PIECE: usize = 3;
/// Adding a glob looks at no more than this many with the same key. A duplicate does no harm.
const MAX_COMPARED: usize = 64;

#[derive(Clone, Copy)]
enum Edge {
    Exact,
    Folded,
    GlobStart,
    GlobEnd,
    GlobMiddle,
}

#[derive(Default, Serialize, Deserialize)]
struct Node {
    parent: NodeId,
    /// What leads here: a name's bytes in `Trie::names`, or for a glob its index as `start`.
    label: Range<u32>,
    /// The next node with the same key in `Trie::edges`.
    collision: NodeId,
    /// The `**` that follows this node.
    any_depth: NodeId,
    is_any_depth: bool,
    has_edges: bool,
    /// For each kind of edge, the bytes that a name can start with (or end with), modulo 64.
    bytes: [u64; 5],
    /// The lengths of the literal starts and ends of its globs, one bit each.
    start_lengths: u32,
    end_lengths: u32,
    /// One more than the index of its latest mark.
    mark: u32,
    /// The tags of all marks further down.
    tags_below: u8,
}

#[derive(Serialize, Deserialize)]
pub struct Trie<M> {
    nodes: Vec<Node>,
    edges: FxHashMap<(u32, u64), NodeId>,
    names: Vec<u8>,
    globs: Vec<Glob>,
    /// Each with the link to its node's previous one.
    marks: Vec<(M, u32)>,
}

fn key(from: NodeId, edge: Edge, bytes: &[u8]) -> (u32, u64) {
    let mut hasher = FxHasher::default();
    hasher.write(bytes);
    (from << 3 | edge as u32, hasher.finish())
}

fn bit(byte: Option<&u8>) -> u64 {
    byte.map_or(u64::MAX, |byte| 1 << (byte % 64))
}

/// The set bits of `mask` that are at most `limit`.
fn lengths(mut mask: u32, limit: usize) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let length = mask.trailing_zeros() as usize;
        mask &= mask.checked_sub(1)?;
        (length <= limit).then_some(length)
    })
}

impl<M> Trie<M> {
    pub fn new() -> Self {
        let mut nodes = Vec::with_capacity(224);
        nodes.push(Node::default());
        Self {
            nodes,
            edges: FxHashMap::with_capacity_and_hasher(224, Default::default()),
            names: Vec::with_capacity(2048),
            globs: Vec::new(),
            marks: Vec::with_capacity(224),
        }
    }

    /// The node for exactly `path` below `from`, in this letter case.
    pub fn add_path(&mut self, from: NodeId, path: &Path) -> NodeId {
        names(path).fold(from, |node, name| self.add_name(node, Edge::Exact, name))
    }

    /// The node for `segments` below `from`, in any letter case.
    pub fn add_segments(&mut self, from: NodeId, segments: &[Segment]) -> NodeId {
        segments.iter().fold(from, |node, segment| match segment {
            Segment::AnyDepth => self.add_any_depth(node),
            Segment::Name(name) => self.add_name(node, Edge::Folded, name.as_bytes()),
            Segment::Glob(glob) => self.add_glob(node, glob),
        })
    }

    /// As [`Self::add_segments`], for a lower-case pattern from one of permbox's own tables.
    pub fn add_pattern(&mut self, from: NodeId, pattern: &str) -> NodeId {
        pattern.split('/').fold(from, |node, name| match name {
            "**" => self.add_any_depth(node),
            _ if name.contains('*') => self.add_glob(node, &Glob::of_stars(name)),
            _ => self.add_name(node, Edge::Folded, name.as_bytes()),
        })
    }

    pub fn add_mark(&mut self, node: NodeId, mark: M, tags: u8) {
        let node = &mut self.nodes[node as usize];
        self.marks.push((mark, node.mark));
        node.mark = self.marks.len() as u32;
        let mut above = node.parent;
        while self.nodes[above as usize].tags_below & tags != tags {
            let node = &mut self.nodes[above as usize];
            node.tags_below |= tags;
            above = node.parent;
        }
    }

    fn add_any_depth(&mut self, from: NodeId) -> NodeId {
        if self.node(from).is_any_depth {
            return from;
        }
        if self.node(from).any_depth == ROOT {
            self.nodes[from as usize].any_depth = self.nodes.len() as NodeId;
            self.nodes.push(Node {
                parent: from,
                is_any_depth: true,
                has_edges: true,
                ..Node::default()
            });
        }
        self.node(from).any_depth
    }

    fn add_name(&mut self, from: NodeId, edge: Edge, name: &[u8]) -> NodeId {
        if let Some(known) = self.find_name(from, edge, name) {
            return known;
        }
        let start = self.names.len() as u32;
        self.names.extend_from_slice(name);
        self.nodes[from as usize].bytes[edge as usize] |= bit(name.first());
        self.link(from, key(from, edge, name), start..self.names.len() as u32)
    }

    fn add_glob(&mut self, from: NodeId, glob: &Glob) -> NodeId {
        let (start, end) = (glob.prefix().as_bytes(), glob.suffix().as_bytes());
        // The rarest piece, so that few globs are tried for a name that has it.
        let rivals = |piece: &[u8; PIECE]| {
            self.candidates(key(from, Edge::GlobMiddle, piece))
                .take(MAX_COMPARED)
                .count()
        };
        let piece = (start.len().max(end.len()) < PIECE)
            .then(|| glob.pieces().min_by_key(rivals))
            .flatten();
        let node = &mut self.nodes[from as usize];
        let key = if let Some(piece) = piece {
            node.bytes[Edge::GlobMiddle as usize] |= bit(piece.first());
            key(from, Edge::GlobMiddle, &piece)
        } else if start.len() >= end.len() {
            let start = &start[..start.len().min(MAX_AFFIX)];
            node.start_lengths |= 1 << start.len();
            node.bytes[Edge::GlobStart as usize] |= bit(start.first());
            key(from, Edge::GlobStart, start)
        } else {
            let end = &end[end.len().saturating_sub(MAX_AFFIX)..];
            node.end_lengths |= 1 << end.len();
            node.bytes[Edge::GlobEnd as usize] |= bit(end.last());
            key(from, Edge::GlobEnd, end)
        };
        if let Some(known) = self
            .candidates(key)
            .take(MAX_COMPARED)
            .find(|&node| self.glob(node) == glob)
        {
            return known;
        }
        let index = self.globs.len() as u32;
        self.globs.push(glob.clone());
        self.link(from, key, index..index)
    }

    fn link(&mut self, from: NodeId, key: (u32, u64), label: Range<u32>) -> NodeId {
        let id = self.nodes.len() as NodeId;
        self.nodes[from as usize].has_edges = true;
        self.nodes.push(Node {
            parent: from,
            label,
            collision: self.edges.insert(key, id).unwrap_or(ROOT),
            ..Node::default()
        });
        id
    }

    fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id as usize]
    }

    fn glob(&self, id: NodeId) -> &Glob {
        &self.globs[self.node(id).label.start as usize]
    }

    fn candidates(&self, key: (u32, u64)) -> impl Iterator<Item = NodeId> {
        let next = |&id: &NodeId| Some(self.node(id).collision).filter(|&next| next != ROOT);
        std::iter::successors(self.edges.get(&key).copied(), next)
    }

    fn find_name(&self, from: NodeId, edge: Edge, name: &[u8]) -> Option<NodeId> {
        if self.node(from).bytes[edge as usize] & bit(name.first()) == 0 {
            return None;
        }
        self.candidates(key(from, edge, name)).find(|&id| {
            let Range { start, end } = self.node(id).label;
            &self.names[start as usize..end as usize] == name
        })
    }

    /// The states at `/`, whose marks go to `on_mark`.
    pub fn start<'a>(&'a self, on_mark: &mut impl FnMut(&'a M)) -> States {
        let mut states = States::new();
        self.enter(ROOT, &mut states, on_mark);
        states
    }

    /// Fills `next` with the states one `name` further down. The marks there go to `on_mark`.
    pub fn step<'a>(
        &'a self,
        states: &States,
        name: &[u8],
        next: &mut States,
        on_mark: &mut impl FnMut(&'a M),
    ) {
        let mut buffer = SmallVec::<u8, 256>::new();
        let folded = folded(name, &mut buffer);
        next.clear();
        for &from in states {
            let node = self.node(from);
            if node.is_any_depth && !next.contains(&from) {
                next.push(from);
            }
            for (edge, name) in [(Edge::Exact, name), (Edge::Folded, folded)] {
                if let Some(to) = self.find_name(from, edge, name) {
                    self.enter(to, next, on_mark);
                }
            }
            let mut try_globs = |edge, affix: &[u8]| {
                for to in self.candidates(key(from, edge, affix)) {
                    if str::from_utf8(folded).is_ok_and(|name| self.glob(to).matches(name)) {
                        self.enter(to, next, on_mark);
                    }
                }
            };
            if node.bytes[Edge::GlobStart as usize] & bit(folded.first()) != 0 {
                for length in lengths(node.start_lengths, folded.len()) {
                    try_globs(Edge::GlobStart, &folded[..length]);
                }
            }
            if node.bytes[Edge::GlobEnd as usize] & bit(folded.last()) != 0 {
                for length in lengths(node.end_lengths, folded.len()) {
                    try_globs(Edge::GlobEnd, &folded[folded.len() - length..]);
                }
            }
            let middles = node.bytes[Edge::GlobMiddle as usize];
            if middles != 0 {
                let pieces = folded.windows(PIECE);
                pieces
                    .filter(|piece| middles & bit(piece.first()) != 0)
                    .for_each(|piece| try_globs(Edge::GlobMiddle, piece));
            }
        }
    }

    /// A node that leads nowhere is left out, so that equal states mean equal futures more often.
    fn enter<'a>(&'a self, id: NodeId, states: &mut States, on_mark: &mut impl FnMut(&'a M)) {
        let node = self.node(id);
        self.marks_of(node).for_each(on_mark);
        if node.has_edges && !states.contains(&id) {
            states.push(id);
        }
        if node.any_depth != ROOT && !states.contains(&node.any_depth) {
            states.push(node.any_depth);
        }
    }

    /// The marks of the patterns that have `name` as a literal step from `states`, and go on below it.
    pub fn marks_beyond(&self, states: &States, name: &[u8]) -> impl Iterator<Item = &M> {
        let mut buffer = SmallVec::new();
        let folded = folded(name, &mut buffer);
        let steps: States = (states.iter())
            .filter_map(|&from| self.find_name(from, Edge::Folded, folded))
            .filter(|&step| self.node(step).tags_below != 0)
            .collect();
        let first = steps
            .iter()
            .min()
            .map_or(self.nodes.len(), |&id| id as usize);
        let is_beyond = move |node: &&Node| {
            let up = |&id: &NodeId| (id != ROOT).then(|| self.node(id).parent);
            std::iter::successors(Some(node.parent), up).any(|id| steps.contains(&id))
        };
        let beyond = self.nodes[first..].iter().filter(is_beyond);
        beyond.flat_map(|node| self.marks_of(node))
    }

    fn marks_of(&self, node: &Node) -> impl Iterator<Item = &M> {
        let at = |link: u32| self.marks.get(link.checked_sub(1)? as usize);
        std::iter::successors(at(node.mark), move |(_, previous)| at(*previous))
            .map(|(mark, _)| mark)
    }

    /// The tags of every mark that a path below these states can reach.
    pub fn tags_below(&self, states: &States) -> u8 {
        states
            .iter()
            .fold(0, |tags, &id| tags | self.node(id).tags_below)
    }
}

/// `name` as rules see it: valid UTF-8 in folded case. Allocates only beyond ASCII.
fn folded<'a>(name: &'a [u8], buffer: &'a mut SmallVec<u8, 256>) -> &'a [u8] {
    if !name.is_ascii() {
        buffer.extend(fold(&String::from_utf8_lossy(name)).as_bytes());
    } else if name.iter().any(u8::is_ascii_uppercase) {
        buffer.extend(name);
        buffer.make_ascii_lowercase();
    } else {
        return name;
    }
    buffer
}
