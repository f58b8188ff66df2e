//! The messages between the guard and the supervisor, and the socket that carries them.

use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketFlags, SocketType,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Result;
use super::files::{Change, Identity};
use crate::denial::Denial;
use crate::pinned::CanonicalPath;

/// Holds two paths of the greatest length as JSON numbers, or a denial with its texts cut short.
const MESSAGE_LIMIT: usize = 128 * 1024;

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
        entry: Identity,
        path: CanonicalPath,
    },
    ReleaseTemp(Identity),
}

/// What the guard needs from outside the walls. It comes with a socket for its answer, which is
/// an errno, or success and perhaps a descriptor. So a slow request delays no other.
#[derive(Serialize, Deserialize)]
pub enum Request {
    OwnsTemp(Identity),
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
    /// With the template at this path.
    IsIndexed(CanonicalPath),
}

/// One end of a socket that carries JSON values, each with at most two descriptors.
pub struct Channel(OwnedFd);

impl Channel {
    pub fn pair() -> Result<(Self, Self)> {
        let (a, b) = net::socketpair(
            AddressFamily::UNIX,
            SocketType::SEQPACKET,
            SocketFlags::CLOEXEC,
            None,
        )?;
        Ok((Self(a), Self(b)))
    }

    pub fn send(&self, message: &impl Serialize, file: Option<BorrowedFd>) -> Result<()> {
        self.send_all(message, file.as_slice())
    }

    fn send_all(&self, message: &impl Serialize, files: &[BorrowedFd]) -> Result<()> {
        let bytes = serde_json::to_vec(message).map_err(|_| Errno::INVAL)?;
        if bytes.len() > MESSAGE_LIMIT {
            return Err(Errno::MSGSIZE);
        }
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !files.is_empty() {
            control.push(SendAncillaryMessage::ScmRights(files));
        }
        retry_on_intr(|| {
            net::sendmsg(
                &self.0,
                &[IoSlice::new(&bytes)],
                &mut control,
                SendFlags::NOSIGNAL,
            )
        })
        .map(drop)
    }

    /// The next message. Fails with `EPIPE` once the other end has closed.
    pub fn receive<T: DeserializeOwned>(&self) -> Result<(T, Option<OwnedFd>)> {
        let (message, mut files) = self.receive_all()?;
        Ok((message, files.pop()))
    }

    pub fn receive_all<T: DeserializeOwned>(&self) -> Result<(T, Vec<OwnedFd>)> {
        let (_, size) = retry_on_intr(|| {
            net::recv(&self.0, &mut [0_u8; 0], RecvFlags::PEEK | RecvFlags::TRUNC)
        })?;
        if size == 0 {
            return Err(Errno::PIPE);
        }
        let mut bytes = vec![0; size];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        net::recvmsg(
            &self.0,
            &mut [IoSliceMut::new(&mut bytes)],
            &mut control,
            RecvFlags::CMSG_CLOEXEC,
        )?;
        let files = control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(files) => Some(files.collect()),
            _ => None,
        });
        let message = serde_json::from_slice(&bytes).map_err(|_| Errno::BADMSG)?;
        Ok((message, files.unwrap_or_default()))
    }

    pub fn answer(self, answer: Result<Option<OwnedFd>>) {
        let sent = answer.and_then(|file| self.send(&0, file.as_ref().map(AsFd::as_fd)));
        // If this fails too, the asker sees the socket close.
        let _ = sent.or_else(|errno| self.send(&errno.raw_os_error(), None));
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl From<OwnedFd> for Channel {
    fn from(socket: OwnedFd) -> Self {
        Self(socket)
    }
}

/// The guard's end of the channel, shared by its threads.
pub struct Supervisor(Channel);

impl Supervisor {
    pub fn new(channel: Channel) -> Self {
        Self(channel)
    }

    pub fn tell(&self, notice: Notice, file: Option<BorrowedFd>) {
        // A notice always fits, so this fails only once the supervisor is gone. Then the sandbox
        // is being killed.
        let _ = self.0.send(&Message::Notice(notice), file);
    }

    pub fn ask(&self, request: Request, file: Option<BorrowedFd>) -> Result<Option<OwnedFd>> {
        let (answers, theirs) = Channel::pair()?;
        let files: Vec<_> = [theirs.as_fd()].into_iter().chain(file).collect();
        self.0.send_all(&Message::Request(request), &files)?;
        drop(theirs);
        // Without an answer, the supervisor had no room for the socket or did not understand.
        match answers.receive().map_err(|_| Errno::NFILE)? {
            (0, file) => Ok(file),
            (errno, _) => Err(Errno::from_raw_os_error(errno)),
        }
    }

    pub fn ask_for_file(&self, request: Request) -> Result<OwnedFd> {
        // The kernel drops a descriptor for which the receiver has no room.
        self.ask(request, None)?.ok_or(Errno::NFILE)
    }
}
