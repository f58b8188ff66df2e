//! What this host supports, found by trying it. Some vendor kernels report a Landlock version
//! whose features they then refuse.

use std::os::fd::AsRawFd;

use landlock::{
    ABI, Access, AccessFs, AccessNet, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetError,
    Scope,
};
use rustix::io::Errno;
use rustix::process::{PidfdFlags, PidfdGetfdFlags, getpid, pidfd_getfd, pidfd_open};

use crate::plan::host::{Host, Landlock};
use crate::sys;

impl Host {
    pub fn probe() -> Self {
        let own = pidfd_open(getpid(), PidfdFlags::empty());
        let borrowed =
            own.and_then(|own| pidfd_getfd(&own, own.as_raw_fd(), PidfdGetfdFlags::empty()));
        Self {
            landlock: probe_landlock(),
            borrows_sockets: borrowed.is_ok(),
        }
    }
}

fn probe_landlock() -> Result<Landlock, String> {
    let abi = sys::landlock_version().map_err(|error| match error {
        _ if std::env::var_os(crate::base::environment::INSIDE).is_some() => "this is already inside permbox; run the command directly".to_owned(),
        Errno::NOSYS => "this kernel has no Landlock; use Linux 5.19 or later, built with CONFIG_SECURITY_LANDLOCK".to_owned(),
        Errno::OPNOTSUPP => "Landlock is switched off; add it to the lsm= list on the kernel's command line and reboot".to_owned(),
        error => format!("Landlock is blocked ({error}); allow the landlock_* calls in the container's seccomp profile"),
    })?;
    let abi = abi.min(cap_for_tests().unwrap_or(abi));
    let works = |since: i64, handle: fn(Ruleset) -> Result<Ruleset, RulesetError>| {
        abi >= since
            && handle(Ruleset::default().set_compatibility(CompatLevel::HardRequirement))
                .and_then(Ruleset::create)
                .is_ok()
    };
    if !works(2, |ruleset| {
        ruleset.handle_access(AccessFs::from_all(ABI::V2))
    }) {
        return Err(format!(
            "Landlock ABI {abi} cannot move files between folders; use Linux 5.19 or later"
        ));
    }
    let scopes = works(6, |ruleset| {
        ruleset.scope(Scope::Signal | Scope::AbstractUnixSocket)
    });
    Ok(Landlock {
        abi,
        truncate: works(3, |ruleset| ruleset.handle_access(AccessFs::Truncate)),
        tcp: works(4, |ruleset| {
            ruleset.handle_access(AccessNet::BindTcp | AccessNet::ConnectTcp)
        }),
        scopes,
        socket_paths: scopes && works(9, |ruleset| ruleset.handle_access(AccessFs::ResolveUnix)),
    })
}

/// Lets the tests cover the ABIs that no packaged kernel has. A release build has no such switch.
fn cap_for_tests() -> Option<i64> {
    std::env::var("PERMBOX_TEST_LANDLOCK_ABI")
        .ok()
        .filter(|_| cfg!(debug_assertions))?
        .parse()
        .ok()
}
