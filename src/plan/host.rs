//! What a host supports.

use serde::Serialize;

#[derive(Clone, Debug, Serialize)]
pub struct Host {
    /// Or why it cannot be used, and what to do about it.
    pub landlock: Result<Landlock, String>,
    /// Whether pidfd_getfd(2) works. Docker's default filter refuses it.
    pub borrows_sockets: bool,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Landlock {
    /// As reported. Nothing is inferred from it.
    pub abi: i64,
    pub truncate: bool,
    pub tcp: bool,
    /// Signals and abstract sockets.
    pub scopes: bool,
    pub socket_paths: bool,
}
