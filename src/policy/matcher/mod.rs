//! Grants, deny rules, exemptions and protected names as marks on one trie, and what they add up to on a path.

mod backups;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::access::{PathAccess, Protected, Reach};
use super::rule::FileTool;
use super::templates::is_template;
use super::trie::{NodeId, ROOT, States, Trie};
use crate::base::path::names;

/// Whose files lie in a tree. The further down this list, the fewer names mean anything there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Zone {
    #[default]
    Project,
    /// Installed packages and toolchains.
    Dependencies,
    /// Download caches and the run's own temp folder: nobody works in them from outside.
    Scratch,
}

/// Settles which protection holds where several meet: the last of these.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Rank {
    Parent,
    Name,
    /// An exception to a name, such as `hooks/*.sample`.
    Harmless,
    Tree,
    /// `--unprotect`
    Released,
    /// permbox's own files, which no setting releases.
    Permbox,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Protection {
    /// `None` lifts a protection of lower rank.
    pub kind: Option<Protected>,
    pub rank: Rank,
    pub covers_contents: bool,
    /// The last zone in which it holds.
    pub holds_in: Zone,
}

/// What the walk needs to know of a deny rule on paths.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileRule {
    /// Its index among the policy's rulings, which is also its order in its file.
    pub ruling: u32,
    pub tool: FileTool,
    /// The index of its settings file.
    pub source: u32,
    /// For a relative rule, the folder that it starts from: `!` works among those of one folder.
    pub base: Option<NodeId>,
    pub dirs_only: bool,
    /// No exemption applies.
    pub no_exemptions: bool,
    /// An administrator's: `--except` does not apply.
    pub managed: bool,
    /// From `sandbox.filesystem`, where `allowRead` can reopen.
    pub from_sandbox_list: bool,
    /// Its last name is a glob such as `*.pem`.
    pub wildcard: bool,
    pub yields_to_dependencies: bool,
    /// Set by the walk if it matched below a [`Mark::Worktree`].
    pub in_worktree: bool,
}

/// The marks of one name take effect in the order of these variants.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Mark {
    /// Forgets the grants from further up.
    Close,
    /// Each entry of this folder belongs to whoever made it: [`Reach::Own`] or [`Reach::Temp`].
    Shared(Reach),
    Grant(Reach),
    /// This folder can be made, but that opens nothing in it.
    CreatableDir,
    Floor(Reach),
    NoSymlinks,
    Enter(Zone),
    /// Back to [`Zone::Project`], for a workspace in `/usr/lib` or `node_modules`.
    Leave,
    /// What the run cannot do without: only firm rules hold here.
    Essential,
    /// In a writable place, this one name is usable only if this very run made it.
    OwnEntry,
    Protect(Protection),
    Deny(FileRule),
    /// `!pattern`
    Negate(FileRule),
    /// Reopens `denyRead` of one source, or of all.
    AllowRead(Option<u32>),
    Except(FileTool),
    /// A checkout that git must be able to fill, also where an `Edit` rule matches.
    Worktree,
    /// A file from which Claude Code loads its rules. No `Read` rule holds for it.
    SettingsFile,
}

const GRANTS: u8 = 1;
const RESTRICTIONS: u8 = 2;
const PROTECTIONS: u8 = 4;
const CLOSINGS: u8 = 8;

impl Mark {
    pub fn of_rule(rule: FileRule, base: Option<NodeId>, negated: bool) -> Self {
        match negated {
            true => Mark::Negate(FileRule { base, ..rule }),
            false => Mark::Deny(FileRule { base, ..rule }),
        }
    }

    fn order(&self) -> u8 {
        match self {
            Mark::Close => 0,
            Mark::Shared(_) => 1,
            Mark::Grant(_) | Mark::CreatableDir | Mark::Floor(_) | Mark::NoSymlinks => 2,
            Mark::Enter(_) => 3,
            Mark::Leave | Mark::Essential => 4,
            Mark::OwnEntry | Mark::Protect(_) | Mark::Deny(_) | Mark::Negate(_) => 5,
            Mark::AllowRead(_) | Mark::Except(_) | Mark::Worktree | Mark::SettingsFile => 6,
        }
    }

    fn tags(&self) -> u8 {
        match self {
            Mark::Grant(_) => GRANTS,
            Mark::Shared(_) => GRANTS | CLOSINGS,
            Mark::Close => CLOSINGS,
            Mark::Deny(_) => RESTRICTIONS,
            Mark::Protect(protection) if protection.holds_in == Zone::Scratch => RESTRICTIONS,
            Mark::Protect(_) => PROTECTIONS,
            _ => 0,
        }
    }
}

/// What a folder hands down to everything in it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Inherited {
    reach: Reach,
    floor: Reach,
    zone: Zone,
    is_essential: bool,
    no_symlinks: bool,
    in_worktree: bool,
    protection: Option<Protection>,
    rules: SmallVec<FileRule, 6>,
}

/// The end of a walk down a path.
#[derive(Default)]
pub struct Walk {
    states: States,
    inherited: Inherited,
    depth: usize,
    /// The depth of the latest [`Mark::Shared`].
    shared_at: usize,
    /// The depth of the latest [`Mark::CreatableDir`], and of the [`Mark::Grant`] that made it writable.
    creatable_at: Option<usize>,
    writable_from: usize,
    /// The depth of the earliest `Read` rule that still holds.
    hidden_from: usize,
    /// The depth of the latest [`Mark::SettingsFile`].
    settings_at: Option<usize>,
    protection: Option<Protection>,
    tags_below: u8,
}

#[derive(Serialize, Deserialize)]
pub struct Matcher {
    pub trie: Trie<Mark>,
}

impl Matcher {
    pub fn new() -> Self {
        Self { trie: Trie::new() }
    }

    pub fn mark(&mut self, node: NodeId, mark: Mark) {
        self.trie.add_mark(node, mark, mark.tags());
    }

    pub fn mark_path(&mut self, path: &Path, marks: &[Mark]) -> NodeId {
        let node = self.trie.add_path(ROOT, path);
        marks.iter().for_each(|&mark| self.mark(node, mark));
        node
    }

    pub fn mark_pattern(&mut self, from: NodeId, pattern: &str, marks: &[Mark]) -> NodeId {
        let node = self.trie.add_pattern(from, pattern);
        marks.iter().for_each(|&mark| self.mark(node, mark));
        node
    }

    /// Applies the marks as they are written.
    pub fn walk(&self, path: &Path, is_dir: bool) -> Walk {
        self.walk_with(path, is_dir, &[])
    }

    /// As [`Self::walk`], with the `Read` rules that the sandbox enforces: a backup has those of
    /// its original too, and a settings file has none.
    pub fn walk_enforced(&self, path: &Path, is_dir: bool) -> Walk {
        if is_dir {
            return self.walk(path, true);
        }
        let name = path
            .as_os_str()
            .as_bytes()
            .rsplit(|&byte| byte == b'/')
            .next();
        let mut of_originals = Vec::new();
        backups::for_each_original(name.unwrap_or_default(), &mut |original| {
            let walk = self.walk(&path.with_file_name(OsStr::from_bytes(original)), false);
            of_originals.extend(walk.rules(FileTool::Read).copied().map(Mark::Deny));
        });
        let mut walk = self.walk_with(path, false, &of_originals);
        if walk.settings_at == Some(walk.depth) {
            walk.inherited
                .rules
                .retain(|rule| rule.tool != FileTool::Read);
        }
        walk
    }

    /// `at_end` are further marks for the last name.
    fn walk_with(&self, path: &Path, is_dir: bool, at_end: &[Mark]) -> Walk {
        let mut walk = Walk::default();
        let mut marks = SmallVec::<&Mark, 16>::new();
        let mut buffers = [self.trie.start(&mut |mark| marks.push(mark)), States::new()];
        let [mut states, mut next] = buffers.each_mut();
        walk.apply(&mut marks, true);
        let mut names = names(path).peekable();
        while let Some(name) = names.next() {
            self.trie
                .step(states, name, next, &mut |mark| marks.push(mark));
            (states, next) = (next, states);
            walk.depth += 1;
            walk.protection = walk.inherited.protection;
            if !at_end.is_empty() && names.peek().is_none() {
                marks.extend(at_end);
            }
            if !marks.is_empty() {
                walk.apply(&mut marks, is_dir || names.peek().is_some());
            }
        }
        walk.tags_below = self.trie.tags_below(states);
        walk.states = std::mem::take(states);
        walk
    }

    /// A deny rule that names the last name of `path` literally, and goes on below it.
    pub fn rule_beyond(&self, path: &Path) -> Option<FileRule> {
        let walk = self.walk(path.parent()?, true);
        let mut marks = self.trie.marks_beyond(&walk.states, names(path).last()?);
        marks.find_map(|mark| match *mark {
            // Package managers link packages under any name at all.
            Mark::Deny(rule) if rule.no_exemptions || walk.zone() == Zone::Project => Some(rule),
            _ => None,
        })
    }

    pub fn access(&self, path: &Path, is_dir: bool) -> PathAccess {
        let walk = self.walk_enforced(path, is_dir);
        let reach = walk.reach();
        let hidden = walk.rules(FileTool::Read).next().is_some();
        let name = || names(path).last().unwrap_or_default();
        let template = hidden
            && !is_dir
            && walk.hidden_from == walk.depth
            && (walk.rules(FileTool::Read)).all(|rule| rule.wildcard && !rule.no_exemptions)
            && is_template(name());
        let mut protected = match walk.protection.and_then(|protection| protection.kind) {
            _ if reach < Reach::Own => None,
            Some(Protected::GitPointer) if is_dir => Some(Protected::Parent),
            kind => kind,
        };
        let mut frozen = walk.rules(FileTool::Edit).next().is_some();
        // Only git can write a tracked file, and only with what the history has for it.
        if frozen
            && reach == Reach::Write
            && matches!(
                protected,
                None | Some(Protected::Tracked | Protected::Settings | Protected::Parent)
            )
            && walk.rules(FileTool::Edit).all(|rule| rule.in_worktree)
        {
            (frozen, protected) = (false, Some(Protected::Tracked));
        }
        let needed = match reach {
            Reach::None => Reach::None,
            Reach::List | Reach::Read => Reach::Read,
            _ => Reach::Write,
        };
        PathAccess {
            is_dir,
            made_by_sandbox: false,
            reach,
            read_denied: hidden,
            write_denied: frozen,
            template,
            protected,
            brokered: walk.inherited.floor < needed,
        }
    }
}

impl Walk {
    fn apply(&mut self, marks: &mut SmallVec<&Mark, 16>, is_dir: bool) {
        marks.sort_unstable_by_key(|mark| mark.order());
        let inherited = &mut self.inherited;
        for mark in marks.iter() {
            match **mark {
                Mark::Close => inherited.reach = Reach::None,
                Mark::Shared(reach) if inherited.reach < Reach::Write => {
                    (inherited.reach, self.shared_at) = (reach, self.depth);
                }
                Mark::Grant(reach) if inherited.reach < Reach::Write => {
                    (inherited.reach, self.writable_from) = (reach, self.depth);
                }
                Mark::Shared(_) | Mark::Grant(_) | Mark::Negate(_) => {}
                Mark::CreatableDir => self.creatable_at = Some(self.depth),
                Mark::Floor(reach) => inherited.floor = inherited.floor.max(reach),
                Mark::NoSymlinks => inherited.no_symlinks |= inherited.zone != Zone::Scratch,
                Mark::OwnEntry => {
                    if inherited.reach == Reach::Write && inherited.zone != Zone::Scratch {
                        (inherited.reach, self.shared_at) = (Reach::Own, self.depth - 1);
                    }
                }
                Mark::Enter(zone) => inherited.zone = inherited.zone.max(zone),
                Mark::Leave => (inherited.zone, inherited.no_symlinks) = (Zone::Project, false),
                Mark::Essential => {
                    inherited.is_essential = true;
                    inherited.rules.retain(|rule| rule.no_exemptions);
                }
                Mark::Protect(protection) => {
                    let outranks = |known: Protection| protection.rank > known.rank;
                    if inherited.zone <= protection.holds_in && self.protection.is_none_or(outranks)
                    {
                        self.protection = Some(protection);
                    }
                    if inherited.zone <= protection.holds_in
                        && protection.covers_contents
                        && inherited.protection.is_none_or(outranks)
                    {
                        inherited.protection = Some(protection);
                    }
                }
                Mark::Deny(rule) if inherited.obeys(rule) && rule.holds_among(marks, is_dir) => {
                    let reads = |known: &FileRule| known.tool == FileTool::Read;
                    if reads(&rule) && !inherited.rules.iter().any(reads) {
                        self.hidden_from = self.depth;
                    }
                    let rule = FileRule {
                        in_worktree: inherited.in_worktree,
                        ..rule
                    };
                    if !inherited.rules.contains(&rule) {
                        inherited.rules.push(rule);
                    }
                }
                Mark::Deny(_) => {}
                Mark::Worktree => inherited.in_worktree = true,
                Mark::SettingsFile => self.settings_at = Some(self.depth),
                Mark::AllowRead(source) => inherited.rules.retain(|rule| {
                    !(rule.from_sandbox_list && rule.tool == FileTool::Read)
                        || source.is_some_and(|source| source != rule.source)
                }),
                Mark::Except(tool) => inherited
                    .rules
                    .retain(|rule| rule.tool != tool || rule.managed),
            }
        }
        marks.clear();
    }

    pub fn reach(&self) -> Reach {
        let leads_to_grant = self.tags_below & GRANTS != 0;
        match self.inherited.reach {
            _ if self.creatable_at == Some(self.depth) => Reach::Write,
            Reach::Own | Reach::Temp if self.shared_at == self.depth => Reach::List,
            Reach::None | Reach::Temp if leads_to_grant => Reach::List,
            reach => reach,
        }
    }

    pub fn zone(&self) -> Zone {
        self.inherited.zone
    }

    pub fn protection(&self) -> Option<Protection> {
        self.protection
    }

    /// The deny rules of `tool` that hold for the path.
    pub fn rules(&self, tool: FileTool) -> impl Iterator<Item = &FileRule> {
        let rules = self.inherited.rules.iter();
        rules.filter(move |rule| rule.tool == tool)
    }

    /// How many names of the path lie below its entry in a shared folder.
    pub fn depth_below_entry(&self) -> Option<usize> {
        let is_shared = matches!(self.reach(), Reach::Own | Reach::Temp);
        is_shared.then(|| self.depth - self.shared_at - 1)
    }

    pub fn allows_symlink(&self) -> bool {
        let is_root = self.inherited.reach == Reach::Write && self.writable_from == self.depth;
        !self.inherited.no_symlinks && !is_root && self.creatable_at != Some(self.depth)
    }

    pub fn same_rules_below(mut self, mut other: Walk) -> bool {
        self.states.sort_unstable();
        other.states.sort_unstable();
        self.states == other.states && self.inherited == other.inherited
    }

    pub fn is_open_throughout(&self) -> bool {
        self.reach().is_open() && self.tags_below & CLOSINGS == 0
    }

    pub fn may_restrict_below(&self) -> bool {
        let inherited = &self.inherited;
        let may_be_writable = inherited.reach >= Reach::Own || self.tags_below & GRANTS != 0;
        let names_count = inherited.zone != Zone::Scratch || self.tags_below & GRANTS != 0;
        !inherited.rules.is_empty()
            || inherited.protection.is_some()
            || self.tags_below & RESTRICTIONS != 0
            || self.tags_below & PROTECTIONS != 0 && may_be_writable && names_count
    }
}

impl Inherited {
    fn obeys(&self, rule: FileRule) -> bool {
        rule.no_exemptions
            || !(self.is_essential || rule.yields_to_dependencies && self.zone != Zone::Project)
    }
}

impl FileRule {
    pub fn new(tool: FileTool, source: u32) -> Self {
        Self {
            tool,
            source,
            ..Self::default()
        }
    }

    /// As in gitignore, the last rule that matches a name decides about that name.
    fn holds_among(self, marks: &[&Mark], is_dir: bool) -> bool {
        let fits = |rule: &FileRule| is_dir || !rule.dirs_only;
        let negates = |later: &FileRule| {
            (later.source, later.tool, later.base) == (self.source, self.tool, self.base)
                && later.ruling > self.ruling
        };
        fits(&self)
            && !(marks.iter())
                .any(|mark| matches!(mark, Mark::Negate(later) if fits(later) && negates(later)))
    }
}
