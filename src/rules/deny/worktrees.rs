//! Claude Code's `--worktree` checks the project out again, and applies the project's rules there.

use super::Judge;
use crate::claude::source::SandboxPath;
use crate::policy::matcher::Mark;
use crate::policy::path_pattern::{Anchor, PathPattern, Segment};
use crate::policy::rule::FileTool;
use crate::policy::trie::NodeId;
use crate::rules::placement::Place;

const FOLDER: &str = ".claude/worktrees";

pub fn starts_in_project(pattern: &PathPattern) -> bool {
    matches!(pattern.anchor, Anchor::Relative | Anchor::Source)
}

pub fn is_relative(entry: &SandboxPath) -> bool {
    !entry.text.starts_with(['/', '~'])
}

impl Judge<'_, '_> {
    /// The node that stands for every worktree.
    pub fn worktree_node(&mut self) -> NodeId {
        let matcher = &mut self.builder.matcher;
        let top = matcher.mark_path(self.builder.workspace, &[]);
        let folder = matcher.trie.add_pattern(top, FOLDER);
        matcher.trie.add_pattern(folder, "*")
    }

    /// Marks `place`. If its pattern is written `in_project`, marks it in each worktree too.
    pub fn mark(&mut self, place: &Place, in_project: bool, mark: impl Fn(Option<NodeId>) -> Mark) {
        place.mark(&mut self.builder.matcher, &mark);
        let Ok(below) = place.root.strip_prefix(self.builder.workspace) else {
            return;
        };
        let reaches_worktrees = below.starts_with(FOLDER)
            || below.as_os_str().is_empty()
                && place
                    .segments
                    .first()
                    .is_none_or(|first| *first == Segment::AnyDepth);
        if !in_project || reaches_worktrees {
            return;
        }
        let worktree = self.worktree_node();
        let matcher = &mut self.builder.matcher;
        let root = matcher.trie.add_path(worktree, below);
        let node = matcher.trie.add_segments(root, place.segments);
        let base = (place.literal.is_none()).then(|| matcher.mark_path(&place.root, &[]));
        matcher.mark(node, mark(base));
    }

    /// Lets git check out the files that `Edit` rules match.
    pub fn mark_worktrees(&mut self) {
        let mut tools = self.rulings.iter().map(|ruling| ruling.subject.file_tool());
        if tools.any(|tool| tool == Some(FileTool::Edit)) {
            let worktree = self.worktree_node();
            self.builder.matcher.mark(worktree, Mark::Worktree);
        }
    }
}
