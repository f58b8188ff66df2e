//! The root check, `--user`, and giving up capabilities.

use std::ffi::{CString, OsStr};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, bail};
use caps::{CapSet, Capability};
use nix::unistd::{self, Uid, User};
use rustix::fs::{Access, AtFlags, CWD};
use rustix::io::Errno;
use rustix::thread::{CapabilitySet, remove_capability_from_bounding_set};

use crate::base::environment::{Environment, is_truthy};

/// Refuses uid 0, unless Claude Code's own test says that this is a sandbox already.
pub fn refuse_root(environment: &Environment) -> Result<()> {
    let excused = environment.var("IS_SANDBOX") == Some("1")
        || environment
            .var("CLAUDE_CODE_BUBBLEWRAP")
            .is_some_and(is_truthy);
    if environment.uid == 0 && !excused {
        bail!(
            "refusing to run as root; pass --user NAME to drop to an ordinary user or, in a throwaway container, set IS_SANDBOX=1"
        );
    }
    Ok(())
}

/// Becomes the user with this name or number, and gives `environment` that user's home.
pub fn become_user(name: &str, environment: &mut Environment) -> Result<()> {
    let user = name.parse().map_or_else(
        |_| User::from_name(name),
        |uid| User::from_uid(Uid::from_raw(uid)),
    );
    let user = user
        .ok()
        .flatten()
        .with_context(|| format!("--user {name}: there is no such user in /etc/passwd"))?;
    if user.uid.as_raw() == environment.uid {
        return Ok(());
    }
    unistd::initgroups(&CString::new(user.name.as_str())?, user.gid)
        .and_then(|()| unistd::setresgid(user.gid, user.gid, user.gid))
        .and_then(|()| unistd::setresuid(user.uid, user.uid, user.uid))
        .with_context(|| format!("--user {name}: only root can change user"))?;
    // A change of user hands this process's /proc entries to root.
    nix::sys::prctl::set_dumpable(true)?;

    // Folders of the former user's would be out of reach, or would take the new user's state.
    let former_home = std::mem::replace(
        &mut environment.home,
        user.dir.canonicalize().unwrap_or(user.dir.clone()),
    );
    let is_former = |name: &OsStr, value: &Path| {
        name == "XDG_RUNTIME_DIR"
            || (name.as_encoded_bytes().starts_with(b"XDG_")
                && former_home != Path::new("/")
                && value.starts_with(&former_home))
    };
    environment
        .vars
        .retain(|name, value| !is_former(name, Path::new(value)));
    environment.vars.insert("HOME".into(), user.dir.into());
    environment
        .vars
        .extend(["USER", "LOGNAME"].map(|variable| (variable.into(), (&user.name).into())));
    environment.uid = user.uid.as_raw();
    Ok(())
}

/// Gives up every capability, for good.
pub fn drop_capabilities() -> Result<()> {
    nix::sys::prctl::set_no_new_privs().context("cannot set no_new_privs")?;
    if caps::has_cap(None, CapSet::Effective, Capability::CAP_SETPCAP)? {
        clear_bounding_set().context("cannot clear the bounding set")?;
    }
    // Emptying these two empties the effective and ambient sets as well.
    caps::clear(None, CapSet::Inheritable)?;
    caps::clear(None, CapSet::Permitted).context("cannot drop capabilities")
}

/// By number, so that a capability newer than this program goes too.
fn clear_bounding_set() -> Result<(), Errno> {
    for number in 0..u64::BITS {
        match remove_capability_from_bounding_set(CapabilitySet::from_bits_retain(1 << number)) {
            Err(Errno::INVAL) if number > 0 => break,
            removed => removed?,
        }
    }
    Ok(())
}

/// Root without capabilities has only the rights of any user over files that are not its own.
pub fn require_writable_for_root(workspace: &Path) -> Result<()> {
    if !Uid::effective().is_root() {
        return Ok(());
    }
    let held = caps::read(None, CapSet::Effective)?;
    caps::clear(None, CapSet::Effective)?;
    let access = rustix::fs::accessat(CWD, workspace, Access::WRITE_OK, AtFlags::EACCESS);
    caps::set(None, CapSet::Effective, &held)?;
    if access != Err(Errno::ACCESS) {
        return Ok(());
    }
    let owner = workspace.metadata()?.uid();
    let name = User::from_uid(Uid::from_raw(owner))
        .ok()
        .flatten()
        .map_or(owner.to_string(), |user| user.name);
    bail!(
        "{} is not writable once root's capabilities are dropped; pass --user {name}",
        workspace.display()
    )
}
