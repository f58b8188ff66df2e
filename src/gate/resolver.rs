//! Looks up allowed names with the machine's own resolver, off the event loop.

use std::collections::HashMap;
use std::future::poll_fn;
use std::io;
use std::net::{IpAddr, ToSocketAddrs};
use std::sync::{Arc, OnceLock};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use nix::ifaddrs::getifaddrs;
use nix::sys::socket::SockaddrStorage;
use parking_lot::Mutex;

/// Long enough for a burst of connections to share one look-up, too short to outlive a record.
const FRESH_FOR: Duration = Duration::from_secs(1);
/// Each is a thread, which outlives its client for as long as the nameserver is silent.
const MOST_LOOKUPS: usize = 1024;

#[derive(Default)]
pub struct Resolver {
    lookups: Mutex<HashMap<String, Arc<Lookup>>>,
    own_addresses: Mutex<Option<(Instant, Vec<IpAddr>)>>,
}

pub struct Lookup {
    pub started: Instant,
    answer: OnceLock<(Instant, Result<Vec<IpAddr>, String>)>,
    waiting: Mutex<Vec<Waker>>,
}

impl Resolver {
    /// Joins the look-up of `name` that is under way or fresh, or else starts one.
    pub fn look_up(&self, name: &str) -> io::Result<Arc<Lookup>> {
        let mut lookups = self.lookups.lock();
        lookups.retain(|_, lookup| {
            lookup
                .answer
                .get()
                .is_none_or(|(time, _)| time.elapsed() < FRESH_FOR)
        });
        if let Some(lookup) = lookups.get(name) {
            return Ok(Arc::clone(lookup));
        }
        let unanswered = lookups
            .values()
            .filter(|lookup| lookup.answer.get().is_none());
        if unanswered.count() >= MOST_LOOKUPS {
            return Err(io::Error::other(format!(
                "{MOST_LOOKUPS} other names are being looked up"
            )));
        }
        let lookup = Arc::new(Lookup::new());
        let (running, wanted) = (Arc::clone(&lookup), name.to_owned());
        let thread = std::thread::Builder::new().name("lookup".to_owned());
        if thread.spawn(move || running.run(&wanted)).is_err() {
            // The process table is full. Other connections wait for this look-up, but none fails.
            lookup.run(name);
        }
        lookups.insert(name.to_owned(), Arc::clone(&lookup));
        Ok(lookup)
    }

    /// Whether one of this machine's interfaces has `address`. True if that cannot be told.
    pub fn is_own(&self, address: IpAddr) -> bool {
        let mut known = self.own_addresses.lock();
        if known
            .as_ref()
            .is_none_or(|(time, _)| time.elapsed() >= FRESH_FOR)
        {
            *known = getifaddrs().ok().map(|interfaces| {
                let addresses = interfaces.filter_map(|interface| ip_of(&interface.address?));
                (Instant::now(), addresses.collect())
            });
        }
        known.as_ref().is_none_or(|(_, own)| own.contains(&address))
    }
}

impl Lookup {
    fn new() -> Self {
        Self {
            started: Instant::now(),
            answer: OnceLock::new(),
            waiting: Mutex::default(),
        }
    }

    fn run(&self, name: &str) {
        let addresses = match (name, 0).to_socket_addrs() {
            Ok(found) => Ok(found.map(|address| address.ip().to_canonical()).collect()),
            Err(error) => Err(error.to_string()),
        };
        self.answer.get_or_init(|| (Instant::now(), addresses));
        self.waiting.lock().drain(..).for_each(Waker::wake);
    }

    pub async fn addresses(&self) -> io::Result<Vec<IpAddr>> {
        let mut is_waiting = false;
        poll_fn(|context| {
            let mut waiting = self.waiting.lock();
            if let Some((_, addresses)) = self.answer.get() {
                return Poll::Ready(addresses.clone().map_err(io::Error::other));
            }
            if !std::mem::replace(&mut is_waiting, true) {
                waiting.push(context.waker().clone());
            }
            Poll::Pending
        })
        .await
    }
}

fn ip_of(address: &SockaddrStorage) -> Option<IpAddr> {
    let v4 = address.as_sockaddr_in().map(|address| address.ip().into());
    v4.or_else(|| Some(address.as_sockaddr_in6()?.ip().into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unanswered_lookups_are_bounded() {
        let resolver = Resolver::default();
        let unanswered = |number| (format!("{number}.test"), Arc::new(Lookup::new()));
        resolver
            .lookups
            .lock()
            .extend((0..MOST_LOOKUPS).map(unanswered));
        assert!(resolver.look_up("7.test").is_ok());
        assert!(resolver.look_up("127.0.0.1").is_err());
        resolver.lookups.lock().remove("7.test");
        assert!(resolver.look_up("127.0.0.1").is_ok());
    }
}
