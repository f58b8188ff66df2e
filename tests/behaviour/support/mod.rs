//! What every behaviour test shares: a scratch [`World`], and ways to run things in it.
//!
//! ```ignore
//! each_host(|world| {
//!     world.deny(&["Read(./.env)"]).write(".env", "canary");
//!     world.bare("cat .env").succeeds().prints("canary");
//!     world.inside("cat .env").is_refused().never_shows("canary");
//! });
//! ```
//!
//! A test that takes long, or needs more than sh, git, python3 and curl, is marked
//! `#[ignore = "slow: needs …"]` and starts with [`require`].
//!
//! | Variable | Effect |
//! |---|---|
//! | `PERMBOX_TEST_BINARY` | the binary under test, for a test program that was copied elsewhere |
//! | `PERMBOX_TEST_HOSTS` | the host modes to run: `namespaces`, `docker`, or both with a comma; by default all that work here |
//! | `PERMBOX_TEST_DIR` | where worlds are made; by default the home directory, or `/home` for root |
//! | `PERMBOX_TEST_PATH` | more folders for the worlds' PATH, for tools installed elsewhere |
//! | `PERMBOX_TEST_CLAUDE` | the real client, if it is not on that PATH |
//! | `PERMBOX_TEST_LANDLOCK_ABI`, `PERMBOX_TEST_WEAKENING` | passed on to permbox |
//! | `CI` | when `true`, a missing tool fails the test instead of skipping it |

pub mod claude;
mod docker;
pub mod lab;
mod output;
mod process;
pub mod runs;
pub mod secrets;
pub mod session;
mod terminal;
mod world;

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

pub use output::Output;
pub use process::{Command, Process};
pub use terminal::Terminal;
pub use world::World;

/// How long anything may take before it counts as a hang. Generous, for emulated machines.
const PATIENCE: Duration = Duration::from_secs(180);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Host {
    /// The machine as it is, which should allow user namespaces.
    Namespaces,
    /// Under a seccomp filter that refuses what Docker's default profile refuses. A machine that
    /// refuses user namespaces by itself is taken as it is.
    Docker,
}

/// The host modes of this test run.
pub fn hosts() -> Vec<Host> {
    let Ok(names) = std::env::var("PERMBOX_TEST_HOSTS") else {
        return match require_user_namespaces() {
            true => vec![Host::Namespaces, Host::Docker],
            false => vec![Host::Docker],
        };
    };
    let parse = |name| match name {
        "namespaces" => Host::Namespaces,
        "docker" => Host::Docker,
        other => panic!("PERMBOX_TEST_HOSTS: `{other}` is neither `namespaces` nor `docker`"),
    };
    names.split(',').map(parse).collect()
}

/// Whether an ordinary user can use them. Not so in Docker or on Ubuntu 24.04.
fn has_user_namespaces() -> bool {
    static FOUND: LazyLock<bool> = LazyLock::new(|| {
        let mut attempt = std::process::Command::new("unshare");
        attempt.args(["--map-root-user", "--net", "true"]);
        let (_, uid, gid) = world::ordinary_user();
        let outcome = attempt
            .uid(uid)
            .gid(gid)
            .env("PATH", system_path())
            .output();
        outcome.is_ok_and(|output| output.status.success())
    });
    *FOUND
}

pub fn require_user_namespaces() -> bool {
    has_user_namespaces() || skip("this machine refuses user namespaces")
}

/// Whether [`Command::root`] works here. Use like [`require`].
#[must_use]
pub fn can_be_root() -> bool {
    nix::unistd::geteuid().is_root() || require_user_namespaces()
}

/// Runs `test` once for each host mode, in a fresh world each time.
pub fn each_host(test: impl Fn(&mut World)) {
    for host in hosts() {
        test(&mut World::on(host));
    }
}

/// Whether `tool` is on the worlds' PATH. Use as `if !require("make") { return; }`.
#[must_use]
pub fn require(tool: &str) -> bool {
    which(tool).is_some() || skip(&format!("`{tool}` is not installed"))
}

/// Says why a test cannot run here and returns false. In CI that is a failure.
pub fn skip(reason: &str) -> bool {
    let in_ci = std::env::var("CI").is_ok_and(|value| value == "true");
    assert!(!in_ci, "this test may not be skipped in CI: {reason}");
    eprintln!("skipped: {reason}");
    false
}

pub fn which(tool: &str) -> Option<PathBuf> {
    std::env::split_paths(&system_path())
        .map(|folder| folder.join(tool))
        .find(|path| Path::is_file(path))
}

fn system_path() -> String {
    const SYSTEM: &str = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin";
    match std::env::var("PERMBOX_TEST_PATH") {
        Ok(more) => format!("{more}:{SYSTEM}"),
        Err(_) => SYSTEM.to_owned(),
    }
}

/// Waits until `condition` holds, and fails if it never does.
#[track_caller]
pub fn eventually(what: &str, condition: impl FnMut() -> bool) {
    assert!(holds_in_time(condition), "gave up waiting until {what}");
}

fn holds_in_time(mut condition: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + PATIENCE;
    while !condition() {
        if Instant::now() > deadline {
            return false;
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    true
}
