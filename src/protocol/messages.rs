//! What the guard tells the supervisor, and what it asks for.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use super::change::Change;
use crate::base::denial::Denial;
use crate::base::file_stat::FileId;
use crate::base::path::CanonicalPath;

#[derive(Serialize, Deserialize)]
pub enum Message {
    Notice(Notice),
    Request(Request),
}

/// What the guard tells the supervisor. It gets no answer.
#[derive(Serialize, Deserialize)]
pub enum Notice {
    Denied(Denial),
    /// With the far end of a connection that the sandbox made to `to`.
    Serve {
        to: SocketAddr,
        program: String,
    },
    ClaimTemp {
        entry: FileId,
        path: CanonicalPath,
    },
    ReleaseTemp(FileId),
}

/// What the guard needs from outside the walls. It comes with a socket for its answer, which is
/// an errno, or success and perhaps a descriptor. So a slow request delays no other.
#[derive(Serialize, Deserialize)]
pub enum Request {
    OwnsTemp(FileId),
    Admit {
        to: SocketAddr,
        program: String,
    },
    /// For a listener on the host, through which a server inside is reached.
    Listen(SocketAddr),
    /// With a socket, to be connected to one that `--allow-socket` names.
    ConnectUnix(CanonicalPath),
    /// Succeeds if no socket is bound to this socket file any more.
    IsStaleSocket(CanonicalPath),
    HostsFile,
    /// For the supervisor's controlling terminal, opened with these flags.
    Terminal(u32),
    /// A change to a path that is granted by name, which no Landlock rule can do.
    Change(Change),
    /// Comes before the sandbox makes an entry that must not outlive the run.
    Reserve(CanonicalPath),
    /// Comes before the first change in this git directory.
    PinRepository(CanonicalPath),
    /// With a file whose content may become that of the protected `path`.
    Replace {
        path: CanonicalPath,
        only_if_absent: bool,
        program: String,
    },
    RemoveProtected {
        path: CanonicalPath,
        program: String,
    },
    /// A write to this protected file has failed, so what git removed for it must come back.
    Restore(CanonicalPath),
    /// With the server-managed settings that the client has fetched. If they add deny rules, the
    /// answer is a file that holds a policy with them.
    ServerSettings,
    /// With the template at this path.
    IsIndexed(CanonicalPath),
}
