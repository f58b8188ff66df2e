//! Starts git with no right but to read: it parses packs that the sandbox wrote.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use anyhow::{Context, Result, anyhow, ensure};
use landlock::{
    ABI, Access, AccessFs, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetStatus, Scope,
    path_beneath_rules,
};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

/// Where a program's loader and libraries are.
const SYSTEM: &str = "/usr /lib /lib64 /etc/ld.so.cache /nix/store /gnu/store \
    /home/linuxbrew/.linuxbrew";

/// `fchmodat2`, `setxattrat`, `removexattrat` and `file_setattr`, which have one number everywhere.
const NEWER_CALLS: [i64; 4] = [452, 463, 466, 469];

/// Sockets, signals, and the changes to files that Landlock does not cover on every kernel.
const REFUSED_CALLS: &[i64] = &[
    libc::SYS_socket,
    libc::SYS_connect,
    libc::SYS_sendto,
    libc::SYS_sendmsg,
    libc::SYS_sendmmsg,
    libc::SYS_io_uring_setup,
    libc::SYS_kill,
    libc::SYS_tkill,
    libc::SYS_tgkill,
    libc::SYS_rt_sigqueueinfo,
    libc::SYS_rt_tgsigqueueinfo,
    libc::SYS_pidfd_open,
    libc::SYS_keyctl,
    libc::SYS_truncate,
    libc::SYS_fchmod,
    libc::SYS_fchmodat,
    libc::SYS_fchown,
    libc::SYS_fchownat,
    libc::SYS_utimensat,
    libc::SYS_setxattr,
    libc::SYS_lsetxattr,
    libc::SYS_fsetxattr,
    libc::SYS_removexattr,
    libc::SYS_lremovexattr,
    libc::SYS_fremovexattr,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_chmod,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_chown,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_lchown,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_utime,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_utimes,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_futimesat,
];

/// Spawns `command`, which can read only `readable` and the system.
pub fn spawn(command: &mut Command, readable: &[PathBuf]) -> Result<Child> {
    // Both restrictions apply to one thread and its children, and cannot be lifted.
    std::thread::scope(|scope| {
        let confined = || {
            let program = Path::new(command.get_program());
            restrict_files(program, readable).context("cannot apply Landlock")?;
            restrict_calls().context("cannot apply seccomp")?;
            Ok(command.spawn()?)
        };
        let thread = std::thread::Builder::new().name("git".into());
        let outcome = thread.spawn_scoped(scope, confined)?.join();
        outcome.map_err(|_| anyhow!("its thread panicked"))?
    })
}

fn restrict_files(program: &Path, readable: &[PathBuf]) -> Result<()> {
    // A git from conda or the like has its libraries beside its `bin`.
    let libraries = program.ancestors().nth(2).map(|prefix| prefix.join("lib"));
    let system = SYSTEM.split(' ').map(Path::new);
    let system = system.chain([program]).chain(libraries.as_deref());
    let read = AccessFs::ReadFile | AccessFs::ReadDir;
    let status = Ruleset::default()
        .handle_access(AccessFs::from_all(ABI::V5))?
        .scope(Scope::from_all(ABI::V6))?
        .create()?
        .add_rules(path_beneath_rules(system, read | AccessFs::Execute))?
        .add_rules(path_beneath_rules(readable, read))?
        .add_rules(path_beneath_rules(
            ["/dev/null"],
            AccessFs::ReadFile | AccessFs::WriteFile,
        ))?
        .restrict_self()?;
    ensure!(
        status.ruleset != RulesetStatus::NotEnforced,
        "this kernel does not enforce it"
    );
    Ok(())
}

fn restrict_calls() -> Result<()> {
    /// On x86-64, this bit selects a second table with the same calls.
    const X32: i64 = 0x4000_0000;
    let calls = REFUSED_CALLS.iter().chain(&NEWER_CALLS);
    let calls = calls.flat_map(|&call| [call, call | X32]);
    let filter = SeccompFilter::new(
        BTreeMap::from_iter(calls.map(|call| (call, Vec::new()))),
        SeccompAction::Allow,
        SeccompAction::Errno(libc::EPERM as u32),
        std::env::consts::ARCH.try_into()?,
    )?;
    Ok(seccompiler::apply_filter(&BpfProgram::try_from(filter)?)?)
}

#[cfg(test)]
mod tests {
    use std::process::Stdio;

    use super::*;

    #[test]
    fn the_child_can_only_read_what_it_is_given() {
        let folder = tempfile::tempdir().unwrap();
        let store = folder.path().join("store");
        std::fs::create_dir(&store).unwrap();
        for name in ["store/pack", "secret"] {
            std::fs::write(folder.path().join(name), "x").unwrap();
        }
        let socket = "python3 -IS -c 'import socket; socket.socket(socket.AF_UNIX)'";
        for (line, is_allowed) in [
            ("cat store/pack && python3 -IS -c 'import socket'", true),
            ("cat secret", false),
            ("echo x >>store/pack", false),
            ("touch store/new", false),
            ("chmod 600 secret", false),
            (socket, false),
        ] {
            let mut shell = Command::new("/bin/sh");
            shell.args(["-c", line]).current_dir(&folder);
            shell.env("PATH", "/usr/local/bin:/usr/bin:/bin");
            shell.stdout(Stdio::null()).stderr(Stdio::null());
            let mut confined = spawn(&mut shell, std::slice::from_ref(&store)).unwrap();
            assert_eq!(confined.wait().unwrap().success(), is_allowed, "{line}");
            assert!(shell.status().unwrap().success(), "unconfined: {line}");
        }
    }
}
