//! Which walls one launch has. The filter and the guard make up for those that it lacks.

use serde::Serialize;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Namespaces {
    #[default]
    None,
    /// User, network and IPC. Some containers refuse the fresh /proc that a PID namespace needs.
    Network,
    /// Those, and PID and mount.
    All,
}

impl Namespaces {
    /// Also true of System V and POSIX IPC.
    pub fn isolate_network(self) -> bool {
        self != Self::None
    }

    pub fn isolate_processes(self) -> bool {
        self == Self::All
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Walls {
    /// False only under `--best-effort`, on a host where the guard cannot run.
    pub guard: bool,
    pub namespaces: Namespaces,
    /// Landlock keeps signals inside.
    pub scoped_signals: bool,
    /// Landlock keeps Unix sockets inside, those with a path as well as abstract ones.
    pub scoped_sockets: bool,
    /// pidfd_getfd(2) works.
    pub borrows_sockets: bool,
}
