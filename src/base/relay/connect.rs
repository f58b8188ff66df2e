//! Connects to the first of several addresses that answers.

use std::future::poll_fn;
use std::io;
use std::io::ErrorKind;
use std::net::{IpAddr, SocketAddr};
use std::task::Poll;
use std::time::Duration;

use super::event_loop::within;
use super::socket::Socket;

pub const CONNECT_LIMIT: Duration = Duration::from_secs(30);

/// How long an address has to itself before the next one is tried as well.
pub const HEAD_START: Duration = Duration::from_millis(250);

/// The first of `addresses` to answer. A dead one, such as broken IPv6, delays the next only briefly.
pub async fn connect(addresses: &[IpAddr], port: u16) -> io::Result<Socket> {
    let mut attempts = Vec::new();
    let mut outcome = Err(ErrorKind::AddrNotAvailable.into());
    for (index, address) in addresses.iter().enumerate() {
        match Socket::dial(SocketAddr::new(*address, port)) {
            Ok(socket) => attempts.push(socket),
            Err(error) => outcome = Err(error),
        }
        if !attempts.is_empty() {
            let is_last = index + 1 == addresses.len();
            let timeout = if is_last { CONNECT_LIMIT } else { HEAD_START };
            outcome = within(timeout, first_connected(&mut attempts)).await;
        }
        if outcome.is_ok() {
            break;
        }
    }
    outcome
}

/// Fails once every attempt has.
pub async fn first_connected(attempts: &mut Vec<Socket>) -> io::Result<Socket> {
    poll_fn(|_| {
        for index in (0..attempts.len()).rev() {
            match attempts[index].is_connected() {
                Ok(false) => {}
                Ok(true) => return Poll::Ready(Ok(attempts.remove(index))),
                Err(error) => {
                    attempts.remove(index);
                    if attempts.is_empty() {
                        return Poll::Ready(Err(error));
                    }
                }
            }
        }
        Poll::Pending
    })
    .await
}
