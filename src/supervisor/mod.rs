//! The supervisor: the one process outside the sandbox. It serves the guard's requests, relays
//! signals and stops, keeps the denial log, and cleans up.

pub mod broker;
pub mod denials;
pub mod job;
pub mod protected_files;
mod server_settings;

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use nix::sys::signal::Signal;
use nix::sys::wait::waitpid;
use nix::unistd::Pid;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use self::broker::Broker;
use self::denials::DenialLog;
use self::job::Job;
use crate::protocol::channel::Channel;
use crate::protocol::control::{Event, Failure, Relay};

/// A run this short is spared the watching of its settings, which the kernel is slow to end.
pub const SHORT_RUN: Duration = Duration::from_millis(250);

pub struct Sandbox {
    pub guard: Pid,
    pub control: Channel,
    pub requests: Channel,
}

pub fn serve(
    sandbox: &Sandbox,
    job: &Job,
    broker: &mut Broker,
    mut denial_log: Option<&DenialLog>,
) -> Result<u8> {
    let mut stops_seen = 0;
    let settled = Instant::now() + SHORT_RUN;
    let mut watched = vec![
        job.signals(),
        sandbox.control.as_fd(),
        sandbox.requests.as_fd(),
    ];
    loop {
        let mut files: Vec<_> = watched
            .iter()
            .map(|file| PollFd::new(file, PollFlags::IN))
            .collect();
        if let Some(denial_log) = denial_log.take_if(|_| Instant::now() >= settled) {
            denial_log.watch_rules();
        }
        let timeout = denial_log.and_then(|_| {
            Timespec::try_from(settled.saturating_duration_since(Instant::now())).ok()
        });
        rustix::io::retry_on_intr(|| poll(&mut files, timeout.as_ref()))?;
        let is_ready = |index: usize| {
            files
                .get(index)
                .is_some_and(|file| !file.revents().is_empty())
        };
        let [signalled, has_event, has_request] = [0, 1, 2].map(is_ready);
        if has_request && broker.serve(&sandbox.requests) == Err(Errno::PIPE) {
            watched.pop();
        }
        broker.check_rules_hold()?;
        if signalled {
            // If the guard is gone, the next event says so.
            for signal in job.signals_to_forward() {
                let _ = sandbox.control.send(&Relay { signal, stops_seen }, None);
            }
            reap_strays(sandbox.guard);
        }
        if has_event {
            match sandbox
                .control
                .receive()
                .map_err(|_| anyhow!("the guard was killed, so the sandbox was too"))?
                .0
            {
                Event::Exited(status) => return Ok(status),
                Event::Stopped(signal) => {
                    stops_seen += 1;
                    job.stop_with_command(Signal::try_from(signal)?, sandbox.control.as_fd())?
                }
                Event::Failed(Failure::Other(message)) => bail!(message),
                _ => {}
            }
        }
    }
}

/// As a container's first process, the supervisor inherits everyone's orphans.
pub fn reap_strays(guard: Pid) {
    use nix::sys::wait::{Id, WaitPidFlag, waitid};
    let peek = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
    while let Some(stray) = waitid(Id::All, peek)
        .ok()
        .and_then(|status| status.pid())
        .filter(|&pid| pid != guard)
    {
        let _ = waitpid(stray, None);
    }
}

pub fn is_readable(channel: impl AsFd) -> bool {
    poll(
        &mut [PollFd::new(&channel, PollFlags::IN)],
        Some(&Timespec::default()),
    )
    .is_ok_and(|ready| ready > 0)
}
