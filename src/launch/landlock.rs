//! The two Landlock layers: the floor, which binds the guard too, and the command's own.

use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use anyhow::{Context, Result};
use landlock::{
    ABI, Access, AccessFs, AccessNet, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset,
    RulesetAttr, RulesetCreated, RulesetCreatedAttr, Scope,
};
use rustix::fs::{self, FileType, OFlags};
use rustix::io::Errno;
use rustix::stdio;

use crate::base::path::open_canonical;
use crate::plan::host::Landlock;
use crate::policy::access::Tree;

fn file_rights(features: Landlock) -> BitFlags<AccessFs> {
    AccessFs::from_all(if features.truncate { ABI::V3 } else { ABI::V2 })
}

fn strict_ruleset() -> Ruleset {
    Ruleset::default().set_compatibility(CompatLevel::HardRequirement)
}

/// Confines this process, and so the command, to `trees`.
pub fn apply_floor(features: Landlock, trees: &[Tree]) -> Result<()> {
    let read = AccessFs::from_read(ABI::V2);
    let write = file_rights(features) & !(AccessFs::MakeChar | AccessFs::MakeBlock);
    let mut ruleset = strict_ruleset().handle_access(file_rights(features))?;
    if features.scopes {
        ruleset = ruleset.scope(Scope::Signal | Scope::AbstractUnixSocket)?;
    }
    if features.socket_paths {
        ruleset = ruleset.handle_access(AccessFs::ResolveUnix)?;
    }
    let mut floor = ruleset.create()?;
    // Listing an ancestor of a grant takes the right to list all below it. The guard narrows that.
    grant_path(&mut floor, Path::new("/"), AccessFs::ReadDir.into())?;
    for tree in trees {
        grant_path(
            &mut floor,
            &tree.path,
            if tree.writable { write } else { read },
        )?;
    }
    for stream in [stdio::stdin(), stdio::stdout(), stdio::stderr()] {
        grant_reopening(&mut floor, stream, write)?;
    }
    floor.restrict_self()?;
    Ok(())
}

/// Leaves the command only what execve(2) needs, and the listing of the workspace. All else it must
/// get from the guard, so a call that the filter has missed fails.
pub struct CommandLayer(RulesetCreated);

impl CommandLayer {
    pub fn enter(&self) -> Result<()> {
        self.0.try_clone()?.restrict_self()?;
        Ok(())
    }
}

pub fn command_layer(features: Landlock, listable: Option<&Path>) -> Result<CommandLayer> {
    let mut ruleset = strict_ruleset().handle_access(file_rights(features))?;
    if features.tcp {
        ruleset = ruleset.handle_access(AccessNet::BindTcp | AccessNet::ConnectTcp)?;
    }
    if features.scopes {
        ruleset = ruleset.scope(Scope::Signal)?;
    }
    let mut layer = ruleset.create()?;
    grant_path(
        &mut layer,
        Path::new("/"),
        AccessFs::Execute | AccessFs::ReadFile,
    )?;
    if let Some(folder) = listable {
        grant_path(&mut layer, folder, AccessFs::ReadDir.into())?;
    }
    Ok(CommandLayer(layer))
}

fn grant_path(ruleset: &mut RulesetCreated, path: &Path, rights: BitFlags<AccessFs>) -> Result<()> {
    let granted = match open_canonical(path, OFlags::PATH, 0) {
        // What cannot be reached needs no grant, and none follows a symlink that was planted.
        Err(Errno::NOENT | Errno::NOTDIR | Errno::ACCESS | Errno::LOOP) => Ok(()),
        file => file
            .map_err(Into::into)
            .and_then(|file| grant(ruleset, file.as_fd(), rights)),
    };
    granted.with_context(|| format!("cannot grant {}", path.display()))
}

/// /dev/stdout and its like open the file again, wherever the user has redirected them to.
fn grant_reopening(
    ruleset: &mut RulesetCreated,
    stream: BorrowedFd,
    write: BitFlags<AccessFs>,
) -> Result<()> {
    let kind = FileType::from_raw_mode(fs::fstat(stream)?.st_mode);
    if matches!(
        kind,
        FileType::RegularFile | FileType::CharacterDevice | FileType::Fifo
    ) {
        let is_writable = fs::fcntl_getfl(stream)?.intersects(OFlags::ACCMODE);
        // A pipe or a memfd takes no rule, and needs none.
        let _ = grant(
            ruleset,
            stream,
            if is_writable {
                write
            } else {
                AccessFs::ReadFile.into()
            },
        );
    }
    Ok(())
}

fn grant(
    ruleset: &mut RulesetCreated,
    file: BorrowedFd,
    mut rights: BitFlags<AccessFs>,
) -> Result<()> {
    if FileType::from_raw_mode(fs::fstat(file)?.st_mode) != FileType::Directory {
        rights &= AccessFs::from_file(ABI::V3);
    }
    ruleset.add_rule(PathBeneath::new(file, rights))?;
    Ok(())
}
