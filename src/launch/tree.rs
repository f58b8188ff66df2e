//! Ending every process below this one. The caller must be a subreaper or an init.

use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
use rustc_hash::FxHashMap;

use crate::base::procfs::Proc;

/// How the processes are found.
#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    /// A signal to everyone reaches only the sandbox, and no fork can slip past it.
    Scoped,
    Search,
}

pub fn kill_all(reach: Reach) {
    loop {
        match waitpid(None, Some(WaitPidFlag::WNOHANG | WaitPidFlag::__WALL)) {
            Err(Errno::ECHILD) => return,
            Ok(WaitStatus::StillAlive) => {}
            _ => continue,
        }
        let targets = if reach == Reach::Scoped {
            vec![-1]
        } else {
            descendants()
        };
        for target in targets {
            // It fails only for a process that has just ended.
            let _ = kill(Pid::from_raw(target), Signal::SIGKILL);
        }
        // A blocking wait could last for ever, on a child that was forked after the search.
        std::thread::sleep(std::time::Duration::from_micros(200));
    }
}

fn descendants() -> Vec<i32> {
    let mut children: FxHashMap<i32, Vec<i32>> = FxHashMap::default();
    if let Ok(proc) = Proc::open() {
        for pid in proc.numbers(".").unwrap_or_default() {
            if let Ok(lineage) = proc.lineage(pid) {
                children.entry(lineage.parent).or_default().push(pid);
            }
        }
    }
    let mut found = children.remove(&Pid::this().as_raw()).unwrap_or_default();
    let mut next = 0;
    while let Some(pid) = found.get(next) {
        found.extend(children.remove(pid).unwrap_or_default());
        next += 1;
    }
    found
}
