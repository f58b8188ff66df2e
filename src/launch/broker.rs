//! The few things that the supervisor does for the guard, because no floor can grant them.
//! It judges each again: it has none of the walls around it.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{self, Mode, OFlags};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType, sockopt};

use super::protected::ProtectedFiles;
use super::shared_space::SharedSpace;
use crate::denial::Denial;
use crate::environment::Environment;
use crate::gate::Gate;
use crate::guard::channel::{Channel, Message, Notice, Request};
use crate::guard::files::Change;
use crate::guard::files::judge::is_restricted;
use crate::guard::{Result, memory_file};
use crate::journal::Journal;
use crate::pinned::{open_canonical, path_of};
use crate::policy::{Policy, Reach};
use crate::sys::{self, from_nix};

pub type Report = Arc<dyn Fn(Denial) + Send + Sync>;

pub struct Broker {
    policy: Arc<Policy>,
    report: Report,
    gate: Gate,
    protected: ProtectedFiles,
    shared_space: SharedSpace,
}

impl Broker {
    pub fn new(
        environment: &Environment,
        policy: Arc<Policy>,
        journal: Option<Arc<Journal>>,
    ) -> anyhow::Result<Self> {
        let report: Report = Arc::new(move |denial| {
            journal
                .as_ref()
                .map_or((), |journal| journal.record(denial))
        });
        Ok(Self {
            gate: Gate::new(
                policy.hosts.clone(),
                environment,
                &policy.workspace,
                report.clone(),
            )?,
            protected: ProtectedFiles::new(environment, policy.clone(), report.clone()),
            shared_space: SharedSpace::new(environment, policy.clone()),
            policy,
            report,
        })
    }

    /// Serves one message.
    pub fn serve(&mut self, guard: &Channel) -> Result<()> {
        let (message, file) = guard.receive()?;
        let file = file.ok_or(Errno::NFILE);
        match message {
            Message::Notice(Notice::Denied(denial)) => (self.report)(denial),
            Message::Notice(Notice::Serve { to, program }) => {
                self.gate.serve(file?.into(), to, program)
            }
            Message::Notice(Notice::ClaimTemp { entry, path }) => {
                self.shared_space.claim(entry, path.into())
            }
            Message::Notice(Notice::ReleaseTemp(entry)) => self.shared_space.release(entry),
            Message::Request(request) => guard.answer(self.answer(request, file))?,
        }
        Ok(())
    }

    fn answer(&mut self, request: Request, file: Result<OwnedFd>) -> Result<Option<OwnedFd>> {
        let nothing = |()| None;
        match request {
            Request::OwnsTemp(entry) => self
                .shared_space
                .owns(entry)
                .then_some(None)
                .ok_or(Errno::ACCESS),
            Request::Admit { to, program } => {
                self.gate.admit(to, &program).map(nothing).map_err(from_nix)
            }
            Request::Listen(address) => self.listen(address).map(Some),
            Request::ConnectUnix(path) => file
                .and_then(|socket| self.connect_unix(&socket, path.as_ref()))
                .map(nothing),
            Request::IsStaleSocket(path) => is_stale(path.as_ref()).map(nothing),
            Request::HostsFile => memory_file(self.gate.hosts_file().as_bytes()).map(Some),
            Request::Terminal(flags) => fs::open(
                c"/dev/tty",
                OFlags::from_bits_retain(flags) | OFlags::CLOEXEC,
                Mode::empty(),
            )
            .map(Some),
            Request::Change(change) => self.check(&change).and_then(|()| change.apply()),
            Request::PinRepository => {
                self.protected.pin();
                Ok(None)
            }
            Request::Replace {
                path,
                only_if_absent,
                program,
            } => file
                .and_then(|file| {
                    self.protected
                        .replace(path.as_ref(), file, only_if_absent, program)
                })
                .map(nothing),
            Request::RemoveProtected { path, program } => {
                self.protected.remove(path.as_ref(), program).map(nothing)
            }
            Request::IsIndexed(path) => file
                .and_then(|file| self.protected.require_indexed(path.as_ref(), file))
                .map(nothing),
        }
    }

    /// Cleans up once the sandbox is dead. Returns the allow rules that it could not save.
    pub fn finish(self, quiet: bool) -> Vec<(PathBuf, String)> {
        crate::gate::drain();
        self.shared_space.finish();
        self.protected.finish(quiet)
    }

    fn check(&self, change: &Change) -> Result<()> {
        let permits = |path: &Path, is_dir, writes| {
            let standing = self.policy.standing(path, is_dir);
            if writes {
                standing.reach > Reach::Read && (is_dir || !is_restricted(&standing))
            } else {
                standing.reach >= Reach::Read && !standing.hidden
            }
        };
        let allowed = match change {
            Change::Open { path, flags, .. } => {
                let writes = OFlags::from_bits_retain(*flags)
                    .intersects(OFlags::ACCMODE | OFlags::CREATE | OFlags::TRUNC);
                permits(path.as_ref(), false, writes)
            }
            Change::MakeDir { path, .. } => permits(path.as_ref(), true, true),
            Change::Remove { path, is_dir } => permits(path.as_ref(), *is_dir, true),
            Change::Rename { from, to, .. } => [from, to]
                .iter()
                .all(|path| permits(path.as_ref(), false, true)),
        };
        allowed.ok_or(Errno::ACCESS)
    }

    /// A listener on the host: on loopback, or on every address if its port is published.
    fn listen(&self, mut address: SocketAddr) -> Result<OwnedFd> {
        if !address.ip().is_loopback() {
            return Err(Errno::ADDRNOTAVAIL);
        }
        if self.policy.run.publish.contains(&address.port()) {
            address.set_ip(if address.is_ipv4() {
                Ipv4Addr::UNSPECIFIED.into()
            } else {
                Ipv6Addr::UNSPECIFIED.into()
            });
        }
        let family = if address.is_ipv4() {
            AddressFamily::INET
        } else {
            AddressFamily::INET6
        };
        let listener = net::socket_with(
            family,
            SocketType::STREAM,
            SocketFlags::CLOEXEC | SocketFlags::NONBLOCK,
            None,
        )?;
        sockopt::set_socket_reuseaddr(&listener, true)?;
        if address.is_ipv6() {
            sockopt::set_ipv6_v6only(&listener, true)?;
        }
        net::bind(&listener, &address)?;
        net::listen(&listener, libc::SOMAXCONN)?;
        Ok(listener)
    }

    fn connect_unix(&self, socket: &OwnedFd, path: &Path) -> Result<()> {
        if !self.policy.allows_socket(path) {
            return Err(Errno::ACCESS);
        }
        connect_to_file(socket, path)
    }
}

fn connect_to_file(socket: &OwnedFd, path: &Path) -> Result<()> {
    let pinned = open_canonical(path, OFlags::PATH, 0)?;
    let address = SocketAddrUnix::new(path_of(&pinned))?;
    // The socket's owner can make it a blocking one.
    match sys::alarm::interrupting(|| net::connect(socket, &address)) {
        Err(Errno::INTR) => Err(Errno::AGAIN),
        result => result,
    }
}

/// Aiming a datagram socket sends nothing, so a live server never learns of it.
fn is_stale(path: &Path) -> Result<()> {
    let probe = net::socket_with(
        AddressFamily::UNIX,
        SocketType::DGRAM,
        SocketFlags::CLOEXEC,
        None,
    )?;
    (connect_to_file(&probe, path) == Err(Errno::CONNREFUSED)).ok_or(Errno::ACCESS)
}
