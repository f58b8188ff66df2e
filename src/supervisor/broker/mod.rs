//! The few things that the supervisor does for the guard, because no floor can grant them.
//! The supervisor has no wall around it, so it trusts no request and judges each by itself.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::thread::JoinHandle;

use parking_lot::Mutex;
use rustix::fs::{self, Mode, OFlags};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType, sockopt};

use super::denials::DenialLog;
use super::protected_files::ProtectedFiles;
use super::server_settings::ServerSettings;
use crate::base::denial::Denial;
use crate::base::environment::Environment;
use crate::base::file_stat::FileStat;
use crate::base::files::memory_file;
use crate::base::path::{CanonicalPath, open_canonical, path_of};
use crate::gate::Gate;
use crate::policy::decide::{Operation, Verdict};
use crate::protocol::change::Change;
use crate::protocol::channel::Channel;
use crate::protocol::messages::{Message, Notice, Request};
use crate::rules::loaded::LoadedPolicy;
use crate::state::leftovers::Leftovers;
use crate::state::temp_ownership::TempOwnership;
use crate::sys::{Result, alarm, from_nix};

pub type Report = Arc<dyn Fn(Denial) + Send + Sync>;

pub struct Broker {
    policy: Arc<LoadedPolicy>,
    report: Report,
    gate: Gate,
    server_settings: ServerSettings,
    protected: Arc<Mutex<ProtectedFiles>>,
    /// Checks of protected files can take seconds, so they have a thread, started on first use.
    checker: Option<(Sender<Check>, JoinHandle<()>)>,
    temp_ownership: TempOwnership,
    /// Why the run must end, and who waits for that.
    failure: Option<(anyhow::Error, Channel)>,
}

type Check = Box<dyn FnOnce() + Send>;

impl Broker {
    pub fn new(
        environment: &Environment,
        policy: Arc<LoadedPolicy>,
        denial_log: Option<Arc<DenialLog>>,
    ) -> anyhow::Result<Self> {
        let report: Report = Arc::new(move |denial| {
            denial_log
                .as_ref()
                .map_or((), |denial_log| denial_log.record(denial))
        });
        let gate = Gate::new(
            policy.hosts.clone(),
            environment,
            &policy.workspace,
            report.clone(),
        )?;
        Ok(Self {
            server_settings: ServerSettings::new(environment, policy.clone(), gate.clone()),
            gate,
            protected: Arc::new(
                ProtectedFiles::new(environment, policy.clone(), report.clone()).into(),
            ),
            checker: None,
            failure: None,
            temp_ownership: TempOwnership::new(environment, policy.shared.clone()),
            policy,
            report,
        })
    }

    pub fn record_in(&mut self, leftovers: Arc<Leftovers>) {
        self.temp_ownership.record_in(leftovers);
    }

    /// Fails if the run must end.
    pub fn check_rules_hold(&self) -> anyhow::Result<()> {
        match &self.failure {
            None => Ok(()),
            Some((error, _)) => anyhow::bail!(
                "cannot hold the settings that Claude Code has fetched from its server, so the run ends: {error:#}"
            ),
        }
    }

    /// Serves one message. A request that cannot be decoded loses its socket, which fails it.
    pub fn serve(&mut self, guard: &Channel) -> Result<()> {
        let (message, files) = guard.receive_all()?;
        let mut files = files.into_iter();
        let mut file = || files.next().ok_or(Errno::NFILE);
        match message {
            Message::Notice(Notice::Denied(denial)) => (self.report)(denial),
            Message::Notice(Notice::Serve { to, program }) => {
                self.gate.serve(file()?.into(), to, program)
            }
            Message::Notice(Notice::ClaimTemp { entry, path }) => {
                // What the supervisor makes it claims itself. An entry that has been renamed since is claimed again.
                let is_there = FileStat::at(&path).is_ok_and(|facts| facts.identity == entry);
                if is_there
                    && self.policy.top_entry(&path) == Some(&path)
                    && !self.policy.access(&path, false).brokered
                {
                    self.temp_ownership.claim(entry, path.to_path_buf());
                }
            }
            Message::Notice(Notice::ReleaseTemp(entry)) => self.temp_ownership.release(entry),
            Message::Request(request) => self.answer(request, file()?.into(), file()),
        }
        Ok(())
    }

    fn answer(&mut self, request: Request, asker: Channel, file: Result<OwnedFd>) {
        let nothing = |()| None;
        let answer = match request {
            Request::OwnsTemp(entry) => self
                .temp_ownership
                .owns(entry)
                .ok_or(Errno::ACCESS)
                .map(nothing),
            Request::Reserve(path) => self.temp_ownership.reserve(&path).map(nothing),
            Request::Admit { to, program } => {
                self.gate.admit(to, &program).map(nothing).map_err(from_nix)
            }
            Request::Listen(address) => self.listen(address).map(Some),
            Request::ConnectUnix(path) => file
                .and_then(|socket| self.connect_unix(&socket, &path))
                .map(nothing),
            Request::IsStaleSocket(path) => is_stale(&path).map(nothing),
            Request::HostsFile => memory_file(self.gate.hosts_file().as_bytes()).map(Some),
            Request::Terminal(flags) => {
                let flags = OFlags::from_bits_retain(flags) & (OFlags::ACCMODE | OFlags::NONBLOCK);
                fs::open(c"/dev/tty", flags | OFlags::CLOEXEC, Mode::empty()).map(Some)
            }
            Request::ServerSettings => match self.server_settings.hold(file) {
                Ok(later) => Ok(later),
                // Without an answer the sandbox waits, until it is killed.
                Err(error) => return self.failure = Some((error, asker)),
            },
            Request::Change(change) => self.change(change),
            Request::PinRepository(git_dir) => {
                return self.check(asker, move |files| files.before_git_change(&git_dir));
            }
            Request::Replace {
                path,
                only_if_absent,
                program,
            } => {
                return self.check(asker, move |files| {
                    files.replace(&path, file?, only_if_absent, program)
                });
            }
            Request::RemoveProtected { path, program } => {
                return self.check(asker, move |files| files.remove(&path, program));
            }
            Request::Restore(path) => return self.check(asker, move |files| files.restore(&path)),
            Request::IsIndexed(path) => {
                return self.check(asker, move |files| files.require_indexed(&path, file?));
            }
        };
        asker.answer(answer);
    }

    /// Runs `work` off the supervisor's loop, which must go on relaying signals and other requests.
    fn check(
        &mut self,
        asker: Channel,
        work: impl FnOnce(&mut ProtectedFiles) -> Result<()> + Send + 'static,
    ) {
        let files = self.protected.clone();
        let check = move || asker.answer(work(&mut files.lock()).map(|()| None));
        if self.checker.is_none() {
            let (sender, checks) = mpsc::channel::<Check>();
            let thread = std::thread::Builder::new().name("protected-files".to_owned());
            let thread = thread.spawn(|| checks.into_iter().for_each(|check| check()));
            self.checker = thread.ok().map(|thread| (sender, thread));
        }
        match &self.checker {
            // The thread ends only when the sender is dropped.
            Some((sender, _)) => _ = sender.send(Box::new(check)),
            // The process table is full.
            None => check(),
        }
    }

    /// Cleans up once the sandbox is dead. Returns the allow rules that it could not save.
    pub fn finish(self, quiet: bool) -> Vec<(PathBuf, String)> {
        crate::base::relay::delivery::drain();
        self.temp_ownership.finish();
        self.server_settings.finish();
        if let Some((sender, thread)) = self.checker {
            drop(sender);
            let _ = thread.join();
        }
        Arc::into_inner(self.protected).map_or_default(|files| files.into_inner().finish(quiet))
    }

    /// Makes a call that the Landlock floor keeps the guard from making, if the policy allows it.
    fn change(&mut self, mut change: Change) -> Result<Option<OwnedFd>> {
        let changing = OFlags::ACCMODE | OFlags::CREATE | OFlags::TRUNC;
        let (source, target, is_dir, operation) = match &change {
            Change::Open { path, flags, .. } if flags & changing.bits() == 0 => {
                (None, path, false, Operation::Read)
            }
            Change::Open { path, .. } => (None, path, false, Operation::Write),
            Change::MakeDir { path, .. } => (None, path, true, Operation::MakeDir),
            Change::Remove { path, is_dir } => (None, path, *is_dir, Operation::Remove),
            Change::Rename { from, to, .. } => (Some(from), to, false, Operation::Rebind),
        };
        let is_new_entry = self.policy.top_entry(target) == Some(target)
            && FileStat::at(target).err() == Some(Errno::NOENT);
        let is_own = |entry: &Path| {
            is_new_entry && entry == &**target || self.temp_ownership.owns_path(entry)
        };
        let decide = |path: &CanonicalPath| {
            let access = self.policy.access(path, is_dir);
            let mut access = access.with_owner(|| self.policy.top_entry(path).is_some_and(is_own));
            // An empty folder holds no secret, so the guard is believed that the sandbox made it.
            access.made_by_sandbox = is_dir;
            access.decide(operation)
        };
        // One end of a rename may be within the guard's own reach.
        match (source.map(decide), decide(target)) {
            (None | Some(Verdict::Allow | Verdict::Broker), Verdict::Broker)
            | (Some(Verdict::Broker), Verdict::Allow) => {}
            _ => return Err(Errno::ACCESS),
        }

        // A file that is granted by name is changed in place, so it must not be another one's link.
        let is_linked =
            |path: &CanonicalPath| FileStat::at(path).is_ok_and(|file| file.has_other_names());
        if let Change::Rename { from, to, flags } = &change
            && (is_linked(from) || *flags == libc::RENAME_EXCHANGE && is_linked(to))
        {
            return Err(Errno::XDEV);
        }
        let entry = self
            .policy
            .top_entry(target)
            .filter(|entry| *entry == &**target)
            .map(Path::to_owned);
        // Another program may have made the entry since it was found absent.
        match &mut change {
            Change::Open { flags, .. } if is_new_entry => {
                (*flags & OFlags::CREATE.bits() != 0).ok_or(Errno::NOENT)?;
                *flags |= OFlags::EXCL.bits();
            }
            Change::Rename { flags, .. } if is_new_entry => *flags = libc::RENAME_NOREPLACE,
            Change::Remove { .. } if is_new_entry => return Err(Errno::NOENT),
            _ => {}
        }
        let is_claimed = is_new_entry || matches!(change, Change::Rename { .. });
        let file = change.apply()?;
        if let Some(entry) = entry.filter(|_| is_claimed)
            && let Ok(facts) = FileStat::at(&entry)
        {
            self.temp_ownership.claim(facts.identity, entry);
        }
        Ok(file)
    }

    /// A listener on the host: on loopback, or on every address if its port is published.
    fn listen(&self, mut address: SocketAddr) -> Result<OwnedFd> {
        if !address.ip().is_loopback() {
            return Err(Errno::ADDRNOTAVAIL);
        }
        let (family, everywhere) = match address {
            SocketAddr::V4(_) => (AddressFamily::INET, Ipv4Addr::UNSPECIFIED.into()),
            SocketAddr::V6(_) => (AddressFamily::INET6, Ipv6Addr::UNSPECIFIED.into()),
        };
        if self.policy.published_ports.contains(&address.port()) {
            address.set_ip(everywhere);
        }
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
    match alarm::interrupting(|| net::connect(socket, &address)) {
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

#[cfg(test)]
mod tests;
