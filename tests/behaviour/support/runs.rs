//! The processes of a run, and a second run beside it.

use nix::unistd::Pid;

use crate::support::{Process, World, eventually};

/// The live processes whose command line or start directory is in the world.
pub fn processes_of(world: &World) -> Vec<(i32, String)> {
    let entries = std::fs::read_dir("/proc").unwrap().flatten();
    let belongs = |entry: &std::fs::DirEntry| {
        ["cwd", "exe"].iter().any(|link| {
            entry
                .path()
                .join(link)
                .read_link()
                .is_ok_and(|path| path.starts_with(&world.base))
        })
    };
    let describe = |entry: std::fs::DirEntry| {
        Some((
            entry.file_name().to_str()?.parse().ok()?,
            std::fs::read_to_string(entry.path().join("comm")).ok()?,
        ))
    };
    entries.filter(belongs).filter_map(describe).collect()
}

/// Only the guard may end a moment after the launcher.
#[track_caller]
pub fn assert_nothing_outlived_the_launcher(world: &World) {
    let mut others = processes_of(world);
    others.retain(|(_, name)| name != "permbox\n");
    assert_eq!(others, []);
    eventually("the guard has ended", || processes_of(world).is_empty());
}

pub fn guard_of(supervisor: Pid) -> Option<Pid> {
    let is_guard = |(pid, name): &(i32, String)| {
        name == "permbox\n" && status_field(*pid, "PPid") == Some(supervisor.as_raw() as u64)
    };
    // The guard is not dumpable, so an ordinary user cannot see its links.
    let pids = std::fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let mut named = pids.filter_map(|pid: i32| {
        Some((
            pid,
            std::fs::read_to_string(format!("/proc/{pid}/comm")).ok()?,
        ))
    });
    named.find(is_guard).map(|(pid, _)| Pid::from_raw(pid))
}

pub fn start_second_run(world: &World, folder: &str) -> Process {
    let mut other = world
        .sandboxed(&[], "echo ready; read go")
        .cwd(folder)
        .spawn();
    other.wait_for("ready");
    other
}

pub fn status_field(pid: i32, name: &str) -> Option<u64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let line = status
        .lines()
        .find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
    line.split_whitespace().next()?.parse().ok()
}
