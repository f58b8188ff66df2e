//! The verdict on a file operation. The guard, the supervisor, `check` and `verify` all get it here.

use std::path::{Path, PathBuf};

use super::Policy;
use super::access::{PathAccess, Protected, Reach};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    List,
    /// Read a file, or run it.
    Read,
    /// Open an existing file for writing.
    Write,
    /// Create a file. A denied name may be given to one that cannot be read back.
    Create {
        reads: bool,
    },
    MakeDir,
    /// Rename or link a file to this name.
    Replace,
    /// Move this name away, or give it to a folder, symlink, socket or FIFO. No check of content
    /// could make these safe, so the name must be free of all restrictions.
    Rebind,
    Remove,
    Truncate,
    SetMode {
        old: u32,
        new: u32,
    },
    /// Change the group, or an attribute that could change who may read the file.
    SetAccess,
    /// Change times, or an attribute that grants nothing.
    SetMetadata,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Deny,
    /// The guard makes the call.
    Allow,
    /// The supervisor makes the call, since Landlock keeps the guard from it.
    Broker,
    /// The file is protected. The supervisor checks the change, and makes it if it is harmless.
    Check(Protected),
}

impl Operation {
    pub fn is_change(self) -> bool {
        !matches!(self, Self::List | Self::Read)
    }
}

impl Verdict {
    /// Whether the call is made as it was asked for.
    pub fn is_allowed(self) -> bool {
        matches!(self, Self::Allow | Self::Broker)
    }
}

impl PathAccess {
    /// A path in a shared folder is closed until [`Self::with_owner`] has said whose it is.
    pub fn decide(&self, operation: Operation) -> Verdict {
        use Operation::*;
        use Protected::{GitConfig, Parent, Sealed, ServerSettings};

        let is_visible = !self.read_denied;
        // What the sandbox made under a denied name, it may change and remove again.
        let is_known = is_visible || self.made_by_sandbox;
        let is_granted = match operation {
            List => matches!(self.reach, Reach::List | Reach::Read | Reach::Write),
            Read => self.reach.is_open(),
            _ => self.reach == Reach::Write && !self.write_denied,
        };
        let passes_read_rules = match operation {
            List | MakeDir => true,
            Create { reads } => is_visible || !reads,
            Read | Write | Replace | Rebind | Truncate => is_visible,
            Remove | SetMode { .. } | SetAccess | SetMetadata => is_known,
        };
        if !is_granted || !passes_read_rules {
            return Verdict::Deny;
        }
        let allow_if = |is_harmless| match is_harmless {
            true if self.brokered => Verdict::Broker,
            true => Verdict::Allow,
            false => Verdict::Deny,
        };
        let Some(kind) = self.protected.filter(|_| operation.is_change()) else {
            return allow_if(true);
        };
        match (kind, operation) {
            (ServerSettings, Write | Create { .. }) => Verdict::Check(kind),
            (Sealed | ServerSettings, _) | (_, Rebind | Truncate | SetAccess) => Verdict::Deny,
            (_, List | Read | MakeDir | SetMetadata) => allow_if(true),
            (_, Remove) if self.is_dir => allow_if(true),
            // Claude Code ignores settings that it cannot read, and git runs a hook once it may.
            (_, SetMode { new, .. }) if self.is_dir => allow_if(new & 0o500 == 0o500),
            // `git init` flips its config's execute bit, to learn whether modes are kept.
            (GitConfig, SetMode { new, .. }) => allow_if(new & 0o400 != 0),
            (_, SetMode { old, new }) => allow_if(new & 0o500 == old & 0o500),
            (Parent, _) => Verdict::Deny,
            (_, Write | Create { .. } | Replace | Remove) => Verdict::Check(kind),
        }
    }

    /// Settles a path in a shared folder: it is writable if the sandbox owns its top entry.
    pub fn with_owner(mut self, is_owner: impl FnOnce() -> bool) -> Self {
        if self.is_shared() {
            self.reach = if is_owner() {
                Reach::Write
            } else {
                Reach::None
            };
        }
        self
    }

    pub fn is_shared(&self) -> bool {
        matches!(self.reach, Reach::Own | Reach::Temp)
    }

    /// Whether a deny rule or a protection applies.
    pub fn is_restricted(&self) -> bool {
        self.read_denied || self.write_denied || self.protected.is_some()
    }
}

impl Policy {
    /// The access to `path` when it was reached through the symlinks `aliases`, whose rules hold
    /// too. Also returns the name that explains a refusal.
    pub fn access_through<'a>(
        &self,
        path: &'a Path,
        aliases: &'a [PathBuf],
        is_dir: bool,
    ) -> (PathAccess, &'a Path) {
        let (mut access, mut blamed) = (self.access(path, is_dir), path);
        for alias in aliases {
            let theirs = self.access(alias, is_dir);
            let is_sealed = !is_dir
                && access.protected.is_none()
                && theirs.protected.is_some()
                && access.reach > Reach::Read;
            if (theirs.read_denied && !access.read_denied)
                || (!access.is_restricted() && (theirs.write_denied || is_sealed))
            {
                blamed = alias;
            }
            // A link that is named like a template does not make its target one.
            let template = access.template && (!theirs.read_denied || theirs.template);
            access.add_denials(&theirs);
            access.template = template;
            if is_sealed {
                access.protected = Some(Protected::Sealed);
            }
        }
        (access, blamed)
    }
}

#[cfg(test)]
mod tests {
    use super::Operation::*;
    use super::*;

    const CHANGES: [Operation; 10] = [
        Write,
        Create { reads: false },
        MakeDir,
        Replace,
        Rebind,
        Remove,
        Truncate,
        SetMode {
            old: 0o644,
            new: 0o664,
        },
        SetAccess,
        SetMetadata,
    ];

    fn allowed(access: PathAccess) -> Vec<Operation> {
        let all = [List, Read, Create { reads: true }]
            .into_iter()
            .chain(CHANGES);
        all.filter(|&operation| access.decide(operation).is_allowed())
            .collect()
    }

    #[test]
    fn each_restriction_leaves_only_what_is_safe() {
        let open = PathAccess {
            reach: Reach::Write,
            ..PathAccess::default()
        };
        assert_eq!(allowed(open).len(), 3 + CHANGES.len());
        let read_denied = PathAccess {
            read_denied: true,
            ..open
        };
        assert_eq!(
            allowed(read_denied),
            [List, Create { reads: false }, MakeDir]
        );
        for read_only in [
            PathAccess {
                write_denied: true,
                ..open
            },
            PathAccess {
                reach: Reach::Read,
                ..open
            },
            PathAccess {
                protected: Some(Protected::Sealed),
                ..open
            },
        ] {
            assert_eq!(allowed(read_only), [List, Read]);
        }
        let tracked = PathAccess {
            protected: Some(Protected::Tracked),
            ..open
        };
        assert_eq!(
            allowed(tracked),
            [List, Read, MakeDir, CHANGES[7], SetMetadata]
        );
        assert_eq!(tracked.decide(Replace), Verdict::Check(Protected::Tracked));
    }

    #[test]
    fn a_shared_path_is_closed_until_its_owner_is_known() {
        let shared = PathAccess {
            reach: Reach::Temp,
            ..PathAccess::default()
        };
        assert_eq!(allowed(shared), []);
        assert_eq!(allowed(shared.with_owner(|| false)), []);
        assert_eq!(shared.with_owner(|| true).decide(Write), Verdict::Allow);
    }
}
