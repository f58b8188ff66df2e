//! The gate: the sandbox's only way out, run by the supervisor.
//!
//! The guard hands over the far end of each outbound TCP connection, with the address that was asked
//! for. That is the HTTP proxy, the nameserver, the made-up address of a name, or a real address.

mod dial;
pub mod hello;
pub mod message;
mod names;
mod nameserver;
mod proxy;
mod resolver;
#[cfg(test)]
mod tests;
mod tunnel;
mod upstream;

use std::cell::Cell;
use std::fmt;
use std::io::{self, Write};
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::Result;
use nix::errno::Errno;
use parking_lot::{Mutex, MutexGuard};
use rustix::process::{Resource, getrlimit};

use self::names::Names;
use self::resolver::Resolver;
use self::upstream::Upstream;
use crate::base::denial::{Cause, Denial, Kind};
use crate::base::environment::Environment;
use crate::base::files::read_or_empty;
use crate::base::relay::delivery::Delivery;
use crate::base::relay::event_loop;
use crate::base::relay::socket::Socket;
use crate::policy::hosts::host::Host;
use crate::policy::hosts::{Grant, Hosts, Net};
use crate::protocol::addresses::{NAMESERVER, PROXY, destination, is_synthetic};
use crate::state::hosts::Remembered;
use crate::sys::tcp_listeners::is_listening;

/// Lists that block advertising make it tens of megabytes long.
const LARGEST_HOSTS_FILE: u64 = 64 << 20;
const MOST_CONNECTIONS: u64 = 4096;
/// Descriptors left for the rest of the supervisor when the hard limit is low.
const RESERVED_DESCRIPTORS: u64 = 128;

#[derive(Clone)]
pub struct Gate(Arc<Shared>);

struct Shared {
    hosts: Mutex<Hosts>,
    net: Net,
    remembered: Remembered,
    upstream: Upstream,
    resolver: Resolver,
    names: Mutex<Names>,
    report: Arc<dyn Fn(Denial) + Send + Sync>,
    most_connections: u64,
    open_connections: AtomicU64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    host: Host,
    port: u16,
}

enum Failure {
    Refused(Cause),
    /// The user's own proxy refused or failed.
    Upstream(Cause),
    Unreachable(io::Error),
}

/// One connection from the sandbox, counted as open while it lives.
struct Connection {
    gate: Arc<Shared>,
    program: String,
    delivery: Cell<Option<Delivery>>,
}

impl Gate {
    /// Starts no thread and touches no file.
    pub fn new(
        hosts: Hosts,
        environment: &Environment,
        workspace: &Path,
        report: Arc<dyn Fn(Denial) + Send + Sync>,
    ) -> Result<Self> {
        let descriptors = getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX);
        Ok(Self(Arc::new(Shared {
            net: hosts.net(),
            upstream: match hosts.net() {
                Net::None => Upstream::default(),
                Net::Gate | Net::Open => Upstream::new(hosts.upstream())?,
            },
            hosts: Mutex::new(hosts),
            remembered: Remembered::of(environment, workspace),
            resolver: Resolver::default(),
            names: Mutex::default(),
            report,
            most_connections: MOST_CONNECTIONS
                .min(descriptors.saturating_sub(RESERVED_DESCRIPTORS) / 2),
            open_connections: AtomicU64::new(0),
        })))
    }

    /// Answers the sandbox's `connect(to)`, where `to` is no server of its own. Never waits for the network.
    pub fn admit(&self, to: SocketAddr, program: &str) -> Result<(), Errno> {
        let to = destination(to);
        if to == PROXY.into() || to == NAMESERVER.into() {
            return Ok(());
        }
        let target = self.0.target_at(to).ok_or(Errno::ECONNREFUSED)?;
        // Programs wait for their own server by trying its port, which is not worth a denial.
        if to.ip().is_loopback() && !is_synthetic(to.ip()) && !is_listening(to) {
            return Err(Errno::ECONNREFUSED);
        }
        let verdict = self.0.judge(&target).and_then(|grant| match target.host {
            Host::Address(address) => self.0.judge_address(&target, grant, address),
            Host::Name(_) => Ok(()),
        });
        verdict.map_err(|cause| {
            self.0.report(&target, program, cause);
            Errno::EACCES
        })
    }

    /// Takes the far end of the sandbox's connection to `to`, and judges it afresh. Returns at once.
    pub fn serve(&self, mut client: TcpStream, to: SocketAddr, program: String) {
        let to = destination(to);
        let (connection, open) = Connection::begin(&self.0, program.clone());
        let outcome = if open > self.0.most_connections {
            let excess = format!("more than {} connections are open", self.0.most_connections);
            if to == PROXY.into() {
                // A new socket has room for this, so it cannot block.
                client.write_all(&proxy::reply(503, &excess)).ok();
            }
            Err(excess)
        } else {
            let started = event_loop::spawn(move || connection.run(client, to));
            started.map_err(|error| format!("the gate cannot start: {error}"))
        };
        if let Err(rule) = outcome {
            self.0.report(
                &to,
                &program,
                Cause::built_in(rule, "keep fewer connections open at once"),
            );
        }
    }

    pub fn tighten(&self, later: &Hosts) {
        self.0.hosts.lock().tighten(later);
    }

    /// The sandbox's `/etc/hosts`, for resolvers that cannot ask the nameserver over TCP.
    pub fn hosts_file(&self) -> String {
        let own_file = read_or_empty("/etc/hosts".as_ref(), LARGEST_HOSTS_FILE);
        let hostname = nix::unistd::gethostname().unwrap_or_default();
        let hosts = self.0.current_hosts();
        let is_allowed = |name: &&str| hosts.judge_lookup(&Host::Name((*name).to_owned())).is_ok();
        self.0.names.lock().hosts_file(
            &String::from_utf8_lossy(&own_file),
            hosts.exact_names().filter(is_allowed),
            &hostname.to_string_lossy(),
        )
    }
}

impl Shared {
    /// The lists, with what `permbox allow` has stored at this moment.
    fn current_hosts(&self) -> MutexGuard<'_, Hosts> {
        // A file damaged since the launch allows nothing; the next launch names the damage.
        let stored = self.remembered.read().unwrap_or_default();
        let mut hosts = self.hosts.lock();
        hosts.set_remembered(&stored).ok();
        hosts
    }

    fn judge(&self, target: &Target) -> Result<Grant, Cause> {
        self.current_hosts().judge(&target.host, target.port)
    }

    fn judge_address(&self, target: &Target, grant: Grant, address: IpAddr) -> Result<(), Cause> {
        let is_own = grant < Grant::Name && self.resolver.is_own(address);
        self.hosts
            .lock()
            .judge_address(&target.host, target.port, grant, address, is_own)
    }

    /// `None` for a made-up address that was never given out.
    fn target_at(&self, to: SocketAddr) -> Option<Target> {
        let host = if is_synthetic(to.ip()) {
            Host::Name(self.names.lock().name_at(to.ip())?.to_owned())
        } else {
            to.ip().into()
        };
        Some(Target {
            host,
            port: to.port(),
        })
    }

    fn report(&self, target: &dyn fmt::Display, program: &str, cause: Cause) {
        (self.report)(Denial {
            kind: Kind::Connect,
            target: target.to_string(),
            program: program.to_owned(),
            cause,
        });
    }
}

impl Connection {
    /// Also returns how many connections are open, with this one.
    fn begin(gate: &Arc<Shared>, program: String) -> (Self, u64) {
        let connection = Self {
            gate: Arc::clone(gate),
            program,
            delivery: Cell::new(Some(Delivery::begin())),
        };
        (
            connection,
            gate.open_connections.fetch_add(1, Ordering::Relaxed) + 1,
        )
    }

    async fn run(self, client: TcpStream, to: SocketAddr) {
        let Ok(client) = Socket::adopt(client) else {
            return;
        };
        if to == PROXY.into() {
            self.proxy(&client).await;
        } else if to == NAMESERVER.into() {
            self.nameserver(&client).await.ok();
        } else if let Some(target) = self.gate.target_at(to) {
            self.transparent(&client, &target).await;
        }
    }

    fn report(&self, target: &dyn fmt::Display, cause: Cause) {
        self.gate.report(target, &self.program, cause);
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.gate.open_connections.fetch_sub(1, Ordering::Relaxed);
    }
}

impl fmt::Display for Target {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{}", self.host, self.port)
    }
}

impl From<Cause> for Failure {
    fn from(cause: Cause) -> Self {
        Self::Refused(cause)
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Unreachable(error)
    }
}
