//! A TCP connection on the event loop, with the bytes that were read from it but not yet used.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::io::{self, ErrorKind, Read};
use std::net::{Shutdown, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd};
use std::task::Poll;
use std::time::Duration;

use futures_lite::future::yield_now;
use mio::net::TcpStream;
use rustix::net::{SendFlags, sockopt};

use super::event_loop::{watch, within};

/// How long a client may take over a request head, a TLS hello or a DNS query.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
const READ_SIZE: usize = 16 << 10;
/// Calls that a busy socket may make before other connections get their turn.
const CALLS_PER_TURN: u8 = 16;

/// A parser's answer: nothing while it needs more, else its result and how many bytes that used up.
pub type Parsed<T> = io::Result<Option<(T, usize)>>;

pub fn malformed(what: impl ToString) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, what.to_string())
}

pub struct Socket {
    stream: TcpStream,
    unread: RefCell<Vec<u8>>,
    calls: Cell<u8>,
}

impl Socket {
    pub fn adopt(stream: std::net::TcpStream) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        Self::new(TcpStream::from_std(stream))
    }

    /// Starts connecting; [`Self::is_connected`] tells the outcome.
    pub fn dial(address: SocketAddr) -> io::Result<Self> {
        Self::new(TcpStream::connect(address)?)
    }

    fn new(mut stream: TcpStream) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        watch(&mut stream)?;
        Ok(Self {
            stream,
            unread: RefCell::default(),
            calls: Cell::new(0),
        })
    }

    pub fn is_connected(&self) -> io::Result<bool> {
        if self.stream.peer_addr().is_ok() {
            return Ok(true);
        }
        self.stream.take_error()?.map_or(Ok(false), Err)
    }

    /// Whether the peer has neither closed nor sent anything unread.
    pub fn is_quiet(&self) -> bool {
        let waiting = |error: io::Error| error.kind() == ErrorKind::WouldBlock;
        self.unread.borrow().is_empty() && self.stream.peek(&mut [0]).is_err_and(waiting)
    }

    /// Repeats a non-blocking call on this socket until it no longer would block.
    pub async fn retry<T>(&self, mut call: impl FnMut() -> io::Result<T>) -> io::Result<T> {
        if self.calls.replace(self.calls.get() + 1) >= CALLS_PER_TURN {
            self.calls.set(0);
            yield_now().await;
        }
        poll_fn(|_| match call() {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                self.calls.set(0);
                Poll::Pending
            }
            outcome => Poll::Ready(outcome),
        })
        .await
    }

    fn read_more(&self) -> io::Result<usize> {
        let mut buffer = [0; READ_SIZE];
        let count = (&self.stream).read(&mut buffer)?;
        self.unread.borrow_mut().extend_from_slice(&buffer[..count]);
        Ok(count)
    }

    /// Waits for the peer to say something. False if it closed instead.
    pub async fn has_more(&self) -> io::Result<bool> {
        let is_empty = self.unread.borrow().is_empty();
        Ok(!is_empty || self.retry(|| self.read_more()).await? > 0)
    }

    /// Reads until `parser` is satisfied. Past `limit` bytes the error is `FileTooLarge`.
    pub async fn parse<T>(
        &self,
        limit: usize,
        parser: impl Fn(&[u8]) -> Parsed<T>,
    ) -> io::Result<T> {
        loop {
            let available = self.unread.borrow().len().min(limit);
            let parsed = parser(&self.unread.borrow()[..available])?;
            if let Some((value, used)) = parsed {
                self.take_unread(used);
                return Ok(value);
            }
            if available == limit {
                return Err(ErrorKind::FileTooLarge.into());
            }
            if self.retry(|| self.read_more()).await? == 0 {
                return Err(ErrorKind::UnexpectedEof.into());
            }
        }
    }

    /// Hands over up to `most` of the bytes read so far.
    pub fn take_unread(&self, most: usize) -> Vec<u8> {
        let mut unread = self.unread.borrow_mut();
        let count = most.min(unread.len());
        let rest = unread.split_off(count);
        std::mem::replace(&mut unread, rest)
    }

    pub fn send(&self, bytes: &[u8]) -> io::Result<usize> {
        Ok(rustix::net::send(&self.stream, bytes, SendFlags::NOSIGNAL)?)
    }

    pub async fn write_all(&self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            bytes = &bytes[self.retry(|| self.send(bytes)).await?..];
        }
        Ok(())
    }

    pub fn close_write(&self) {
        // Fails only if the connection is gone already.
        self.stream.shutdown(Shutdown::Write).ok();
    }

    /// Makes dropping this a reset, so that the peer cannot take a failure for the end of the data.
    pub fn abort(&self) {
        sockopt::set_socket_linger(&self.stream, Some(Duration::ZERO)).ok();
    }

    /// Sends last words, and keeps reading for a moment so that a peer in mid-write gets to hear them.
    pub async fn close_after(&self, words: &[u8]) {
        let parting = async {
            self.write_all(words).await?;
            self.close_write();
            while self.has_more().await? {
                self.take_unread(usize::MAX);
            }
            Ok(())
        };
        within(Duration::from_secs(1), parting).await.ok();
    }

    /// Completes once the peer can no longer receive. Only probes tell that from a half-close.
    pub async fn gone(&self) -> io::Error {
        sockopt::set_tcp_keepidle(&self.stream, Duration::from_secs(75)).ok();
        sockopt::set_socket_keepalive(&self.stream, true).ok();
        poll_fn(|_| match self.stream.take_error() {
            Ok(None) => Poll::Pending,
            Ok(Some(error)) | Err(error) => Poll::Ready(error),
        })
        .await
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.as_fd()
    }
}
