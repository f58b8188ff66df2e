//! Moves bytes between two sockets without keeping them: by `splice`, through a few shared pipes.

pub mod connect;
pub mod delivery;
pub mod event_loop;
pub mod socket;

use std::cell::{Cell, RefCell};
use std::io;
use std::net::{SocketAddr, TcpStream};
use std::os::fd::OwnedFd;
use std::pin::pin;

use futures_lite::FutureExt;
use rustix::net::{RecvFlags, recv};
use rustix::pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice};

use self::connect::connect;
use self::delivery::{Delivery, note_progress};
use self::socket::Socket;

const PIPE_SIZE: usize = 1 << 20;
/// A pipe is held only while its reader is behind. With all of them held, bytes are copied instead.
const MOST_PIPES: usize = 8;
const COPY_SIZE: usize = 64 << 10;

thread_local! {
    static SPARE_PIPES: RefCell<Vec<(OwnedFd, OwnedFd)>> = const { RefCell::new(Vec::new()) };
    static PIPES_IN_USE: Cell<usize> = const { Cell::new(0) };
}

/// Which end of a transfer failed.
pub enum Broken {
    Source,
    Destination,
}

/// Joins `client` to the server inside at `to`, if `is_inside` holds once that has answered.
/// Returns at once.
pub fn relay(
    client: TcpStream,
    to: SocketAddr,
    is_inside: impl FnOnce() -> bool + Send + 'static,
) -> io::Result<()> {
    let delivery = Delivery::begin();
    event_loop::spawn(async move || {
        let Ok(client) = Socket::adopt(client) else {
            return;
        };
        let server = connect(&[to.ip()], to.port()).await.ok();
        let Some(server) = server.filter(|_| is_inside()) else {
            return client.abort();
        };
        let outward = async {
            let _delivery = delivery;
            to_end(&server, &client).await
        };
        both_ways(&server, &client, outward).await;
    })
}

/// Runs `outward`, which carries what `near` sends, and meanwhile carries back what `far` sends.
pub async fn both_ways(
    near: &Socket,
    far: &Socket,
    outward: impl Future<Output = Result<(), Broken>>,
) {
    /// One direction has ended; the other goes on while `source` can hear it.
    async fn finish(
        ended: Result<(), Broken>,
        source: &Socket,
        other: impl Future<Output = Result<(), Broken>>,
    ) -> bool {
        let deaf = async {
            source.gone().await;
            Err(Broken::Destination)
        };
        !matches!(ended, Err(Broken::Source)) && other.or(deaf).await.is_ok() && ended.is_ok()
    }
    let (mut outward, mut inward) = (pin!(outward), pin!(to_end(far, near)));
    let first =
        async { (true, outward.as_mut().await) }.or(async { (false, inward.as_mut().await) });
    let is_clean = match first.await {
        (true, ended) => finish(ended, near, inward).await,
        (false, ended) => finish(ended, far, outward).await,
    };
    if !is_clean {
        near.abort();
        far.abort();
    }
}

/// Carries everything, and then the end of the data.
pub async fn to_end(from: &Socket, to: &Socket) -> Result<(), Broken> {
    transfer(from, to, u64::MAX).await?;
    to.close_write();
    Ok(())
}

/// Carries `most` bytes, or fewer if `from` closes. Returns how many.
pub async fn transfer(from: &Socket, to: &Socket, most: u64) -> Result<u64, Broken> {
    let as_size = |count: u64| usize::try_from(count).unwrap_or(usize::MAX);
    let unread = from.take_unread(as_size(most));
    to.write_all(&unread).await.or(Err(Broken::Destination))?;
    let mut moved = unread.len() as u64;
    drop(unread);
    while moved < most {
        let wanted = as_size(most - moved);
        let count = match from
            .retry(|| Pipe::fill(from, wanted))
            .await
            .or(Err(Broken::Source))?
        {
            Some(pipe) => pipe.empty_into(to).await,
            None => to.retry(|| copy(from, to, wanted)).await,
        };
        match count.or(Err(Broken::Destination))? {
            0 => break,
            count => moved += count as u64,
        }
    }
    Ok(moved)
}

/// Takes from `from` only what `to` accepted, so nothing has to be held.
fn copy(from: &Socket, to: &Socket, most: usize) -> io::Result<usize> {
    let mut buffer = [0; COPY_SIZE];
    let (seen, _) = recv(from, &mut buffer[..most.min(COPY_SIZE)], RecvFlags::PEEK)?;
    if seen == 0 {
        return Ok(0);
    }
    let sent = to.send(&buffer[..seen])?;
    recv(from, &mut buffer[..sent], RecvFlags::TRUNC)?;
    note_progress();
    Ok(sent)
}

/// A borrowed pipe. It goes back to the spares only if it is empty.
struct Pipe {
    ends: Option<(OwnedFd, OwnedFd)>,
    held: usize,
}

impl Pipe {
    /// Moves what `from` has into a pipe. `None` if it has something but no pipe is free.
    fn fill(from: &Socket, most: usize) -> io::Result<Option<Self>> {
        let Some(ends) = SPARE_PIPES.with_borrow_mut(Vec::pop).or_else(Self::create) else {
            recv(from, &mut [0], RecvFlags::PEEK)?;
            return Ok(None);
        };
        let filled = splice(
            from,
            None,
            &ends.1,
            None,
            most.min(PIPE_SIZE),
            SpliceFlags::NONBLOCK,
        );
        PIPES_IN_USE.set(PIPES_IN_USE.get() + 1);
        let pipe = Self {
            ends: Some(ends),
            held: filled.unwrap_or(0),
        };
        Ok(filled.map(|_| Some(pipe))?)
    }

    fn create() -> Option<(OwnedFd, OwnedFd)> {
        if PIPES_IN_USE.get() >= MOST_PIPES {
            return None;
        }
        let ends = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK).ok()?;
        // A user over the kernel's pipe quota keeps the default size, which is only slower.
        fcntl_setpipe_size(&ends.1, PIPE_SIZE).ok();
        Some(ends)
    }

    async fn empty_into(mut self, to: &Socket) -> io::Result<usize> {
        let total = self.held;
        while let Some((outlet, _)) = &self.ends
            && self.held > 0
        {
            let drain = || {
                Ok(splice(
                    outlet,
                    None,
                    to,
                    None,
                    self.held,
                    SpliceFlags::NONBLOCK,
                )?)
            };
            self.held -= to.retry(drain).await?;
            note_progress();
        }
        Ok(total)
    }
}

impl Drop for Pipe {
    fn drop(&mut self) {
        PIPES_IN_USE.set(PIPES_IN_USE.get() - 1);
        if self.held == 0 {
            SPARE_PIPES.with_borrow_mut(|spares| spares.extend(self.ends.take()));
        }
    }
}
