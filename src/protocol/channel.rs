//! The messages between the guard and the supervisor, and the socket that carries them.

use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketFlags, SocketType,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::sys::Result;

/// Holds two paths of the greatest length as JSON numbers, or a denial with its texts cut short.
const MESSAGE_LIMIT: usize = 128 * 1024;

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

    pub fn send_all(&self, message: &impl Serialize, files: &[BorrowedFd]) -> Result<()> {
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
