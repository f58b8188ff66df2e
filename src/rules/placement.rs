//! Where on disk a path pattern applies, and its marks there.

use std::path::{Path, PathBuf};

use crate::base::resolve::{Disk, Resolved};
use crate::claude::source::SandboxPath;
use crate::policy::matcher::{Mark, Matcher};
use crate::policy::path_pattern::{Anchor, PathPattern, Segment};
use crate::policy::trie::{NodeId, ROOT};

/// The folders that patterns start from.
#[derive(Clone, Copy)]
pub struct Anchors<'a> {
    pub relative: &'a [PathBuf],
    pub source: &'a Path,
    pub home: &'a Path,
}

/// One place where a pattern applies: what `segments` match below `root`.
pub struct Place<'a> {
    pub root: PathBuf,
    pub segments: &'a [Segment],
    /// For an anchored pattern: where its leading names really lead, and how many they are.
    pub literal: Option<(Resolved, usize)>,
}

impl<'a> Place<'a> {
    pub fn all(pattern: &'a PathPattern, anchors: Anchors, disk: &mut Disk) -> Vec<Self> {
        let place = |root, literal| Self {
            root,
            segments: &pattern.segments,
            literal,
        };
        let anchor = match pattern.anchor {
            Anchor::Source => anchors.source,
            Anchor::Home => anchors.home,
            Anchor::Root => Path::new("/"),
            Anchor::Relative => {
                let roots = anchors.relative.iter();
                return roots.map(|root| place(root.clone(), None)).collect();
            }
        };
        let root = disk.resolve(anchor).path;
        let real = disk.resolve(&root.join(&pattern.literal));
        vec![place(root, Some((real, pattern.literal.iter().count())))]
    }

    pub fn of_sandbox_path(entry: &'a SandboxPath, disk: &mut Disk) -> Self {
        Self {
            root: entry.base.clone(),
            segments: &entry.segments,
            literal: Some((disk.resolve(&entry.base), 0)),
        }
    }

    /// The deepest path that is known by name, and what must match below it.
    pub fn narrowed(&self) -> (&Path, &'a [Segment]) {
        match &self.literal {
            Some((real, count)) => (&real.path, &self.segments[*count..]),
            None => (&self.root, self.segments),
        }
    }

    /// Marks the pattern as written and, if it names a symlink, where that leads.
    /// `mark` is given the node of a relative pattern's folder.
    pub fn mark(&self, matcher: &mut Matcher, mark: impl Fn(Option<NodeId>) -> Mark) {
        let written = (&*self.root, self.segments);
        let is_linked = (self.literal.as_ref()).is_some_and(|(real, _)| !real.links.is_empty());
        for (root, segments) in [written]
            .into_iter()
            .chain(is_linked.then(|| self.narrowed()))
        {
            let root = matcher.trie.add_path(ROOT, root);
            let node = matcher.trie.add_segments(root, segments);
            matcher.mark(node, mark(self.literal.is_none().then_some(root)));
        }
    }
}
