//! Nothing leaves except to allowed hosts, and what is allowed works. Every server is the test's own.

mod allow;
mod clients;
mod company_proxy;
mod load;
mod login;
mod loopback;
mod names;
mod neighbours;
mod servers;
mod unix;

use crate::support::{Output, World, each_host};

/// curl as a client of the gate's proxy, loopback included.
const PROXIED: &str = "curl -sS --fail-with-body --noproxy ''";
/// curl as a client that knows nothing of proxies.
const DIRECT: &str = "curl -sS --fail-with-body --noproxy '*'";

/// Runs `test` in each host mode, with and without Landlock's control of Unix sockets.
fn each_kernel(test: impl Fn(&mut World)) {
    each_host(&test);
    each_host(|world| test(world.env("PERMBOX_TEST_LANDLOCK_ABI", "4")));
}

/// Runs a shell line in a sandbox that allows these hosts.
#[track_caller]
fn allowing(world: &World, hosts: &[&str], line: &str) -> Output {
    let options: Vec<_> = hosts
        .iter()
        .flat_map(|host| ["--allow-host", host])
        .collect();
    world.sandboxed(&options, line).run()
}

/// A shell line that runs `program`, in which `s` is the `socket` module.
fn python(program: &str) -> String {
    format!(
        "python3 -uc {}",
        permbox::for_tests::shell_word(&format!("import socket as s, sys\n{program}"))
    )
}
