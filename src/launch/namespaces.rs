//! The namespaces: a second wall, used wherever they really work.
//!
//! Ubuntu lets a user namespace be created and then refuses each step inside it, so the only
//! probe that can be trusted is the set-up itself.

use std::net::{Ipv4Addr, Ipv6Addr};

use anyhow::{Context, Result, anyhow};
use nix::mount::{MsFlags, mount};
use nix::sched::CloneFlags;
use nix::sys::wait::waitpid;
use nix::unistd::{Gid, Pid, Uid};

use crate::plan::walls::Namespaces;
use crate::protocol::channel::Channel;
use crate::protocol::control::Refusal;
use crate::sys::{process, socket};

/// The outer IDs, which cannot be asked for from inside until they are mapped.
#[derive(Clone, Copy)]
pub struct Outside {
    user: Uid,
    group: Gid,
    supervisor: Pid,
}

impl Outside {
    pub fn current() -> Self {
        Self {
            user: Uid::effective(),
            group: Gid::effective(),
            supervisor: Pid::this(),
        }
    }
}

pub fn clone_flags(namespaces: Namespaces) -> CloneFlags {
    let network = CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWIPC;
    match namespaces {
        Namespaces::None => CloneFlags::empty(),
        Namespaces::Network => network,
        Namespaces::All => network | CloneFlags::CLONE_NEWPID | CloneFlags::CLONE_NEWNS,
    }
}

/// Furnishes the namespaces that this process was cloned into.
pub fn set_up(namespaces: Namespaces, outside: Outside) -> Result<(), Refusal> {
    let refusal = |network_works| {
        move |error| Refusal {
            reason: format!("{error:#}"),
            network_works,
        }
    };
    if namespaces.isolate_network() {
        set_up_network(outside).map_err(refusal(false))?;
    }
    if namespaces.isolate_processes() {
        set_up_processes(outside).map_err(refusal(true))?;
    }
    Ok(())
}

fn set_up_network(Outside { user, group, .. }: Outside) -> Result<()> {
    // After a change of user, these files belong to root until this is set again.
    nix::sys::prctl::set_dumpable(true)?;
    write("/proc/self/setgroups", "deny")?;
    write("/proc/self/uid_map", &format!("{user} {user} 1"))?;
    write("/proc/self/gid_map", &format!("{group} {group} 1"))?;
    socket::raise_loopback().context("cannot bring up loopback")?;
    // With AI_ADDRCONFIG, glibc looks up only the families that have an address besides 127.0.0.1
    // and ::1. Nothing else depends on these, and the kernel may lack IPv6.
    let _ = add_to_loopback(libc::AF_INET, &Ipv4Addr::new(127, 0, 0, 2).octets());
    let _ = add_to_loopback(
        libc::AF_INET6,
        &Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 1).octets(),
    );
    Ok(())
}

/// Sends RTM_NEWADDR, which the kernel has carried out by the time that the write returns.
fn add_to_loopback(family: i32, address: &[u8]) -> rustix::io::Result<()> {
    const LOOPBACK_INDEX: u32 = 1;
    let flags = (libc::NLM_F_REQUEST | libc::NLM_F_CREATE) as u16;
    let after_length = [
        // nlmsghdr: type, flags, sequence number and port.
        &libc::RTM_NEWADDR.to_ne_bytes()[..],
        &flags.to_ne_bytes(),
        &[0; 8],
        // ifaddrmsg: family, prefix length, flags, scope and interface.
        &[
            family as u8,
            8 * address.len() as u8,
            0,
            libc::RT_SCOPE_HOST,
        ],
        &LOOPBACK_INDEX.to_ne_bytes(),
        // One attribute: length, type and value.
        &(4 + address.len() as u16).to_ne_bytes(),
        &libc::IFA_LOCAL.to_ne_bytes(),
        address,
    ]
    .concat();
    let length = (4 + after_length.len() as u32).to_ne_bytes();
    let socket = socket::create(libc::AF_NETLINK, libc::SOCK_RAW, libc::NETLINK_ROUTE)?;
    rustix::io::write(socket, &[&length[..], &after_length].concat()).map(drop)
}

fn set_up_processes(outside: Outside) -> Result<()> {
    let flags = MsFlags::MS_NOSUID | MsFlags::MS_NODEV | MsFlags::MS_NOEXEC;
    mount(Some("proc"), "/proc", Some("proc"), flags, None::<&str>)
        .context("cannot mount a fresh /proc")?;
    // Programs name shared state by their PID, so the command takes the supervisor's, which no
    // other live process has. A kernel without this file only loses that courtesy.
    let _ = write(
        "/proc/sys/kernel/ns_last_pid",
        &(outside.supervisor.as_raw() - 1).to_string(),
    );
    Ok(())
}

fn write(path: &str, content: &str) -> Result<()> {
    std::fs::write(path, content).with_context(|| format!("cannot write {path}"))
}

/// The namespaces that a launch would get here or, if none, the step that fails.
pub fn try_namespaces() -> Result<Namespaces> {
    let (outside, (ours, theirs)) = (Outside::current(), Channel::pair()?);
    let attempt = || {
        u8::from(
            theirs
                .send(&set_up(Namespaces::All, outside), None)
                .is_err(),
        )
    };
    let child = process::fork(clone_flags(Namespaces::All), attempt)
        .context("cannot create a user namespace")?;
    drop(theirs);
    let outcome = ours.receive::<Result<(), Refusal>>();
    waitpid(child, None)?;
    match outcome?.0 {
        Ok(()) => Ok(Namespaces::All),
        Err(refusal) if refusal.network_works => Ok(Namespaces::Network),
        Err(refusal) => Err(anyhow!(refusal.reason)),
    }
}
