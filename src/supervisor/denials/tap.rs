//! Passes Claude Code's JSON output on as it comes, and looks for the result in it.

use std::io::{self, ErrorKind, PipeReader, Read};
use std::os::fd::AsFd;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use crate::claude::results::{LINE_LIMIT, Refusals};

pub struct Tapped {
    pub refusals: Refusals,
    /// Whether all of it reached its destination.
    pub delivery: io::Result<()>,
}

/// Copies until `source` ends. It keeps reading after a failed write, so that the command never blocks.
pub fn copy(mut source: PipeReader, destination: impl AsFd) -> Tapped {
    let (mut refusals, mut delivery) = (Refusals::default(), Ok(()));
    let (mut buffer, mut line) = (vec![0; 64 * 1024], Vec::new());
    loop {
        let chunk = match source.read(&mut buffer) {
            Ok(0) => break,
            Ok(length) => &buffer[..length],
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            Err(error) => {
                delivery = Err(error);
                break;
            }
        };
        delivery = delivery.and_then(|()| write_all(&destination, chunk));
        for piece in chunk.split_inclusive(|&byte| byte == b'\n') {
            if line.len() < LINE_LIMIT {
                line.extend_from_slice(piece);
            }
            if piece.ends_with(b"\n") {
                refusals.read_output(&std::mem::take(&mut line));
            }
        }
    }
    refusals.read_output(&line);
    Tapped { refusals, delivery }
}

/// Whoever started permbox may have left the descriptor non-blocking.
fn write_all(destination: impl AsFd, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match nix::unistd::write(&destination, bytes) {
            Ok(written) => bytes = &bytes[written..],
            Err(Errno::EAGAIN | Errno::EINTR) => {
                let writable = PollFd::new(destination.as_fd(), PollFlags::POLLOUT);
                let _ = poll(&mut [writable], PollTimeout::NONE);
            }
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}
