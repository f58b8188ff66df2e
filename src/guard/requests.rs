//! The guard's end of the channel to the supervisor.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::io::Errno;

use crate::protocol::channel::Channel;
use crate::protocol::messages::{Message, Notice, Request};
use crate::sys::Result;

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
