//! A caller that makes file calls back to back is served by a thread of idle priority, and gets the same answers.

use nix::unistd::Pid;

use crate::faults::{guard_of, status_field};
use crate::files::{CANARY, with_secrets};
use crate::support::{each_host, eventually, skip};

/// How often the guard's thread of idle priority has waited: about once for each file that it handed over.
fn sprinters_waits(guard: Pid) -> Option<u64> {
    let threads = std::fs::read_dir(format!("/proc/{guard}/task")).ok()?;
    threads.flatten().find_map(|thread| {
        let stat = std::fs::read_to_string(thread.path().join("stat")).ok()?;
        let fields: Vec<_> = stat.split(' ').collect();
        let is_idle = fields[40] == libc::SCHED_IDLE.to_string();
        status_field(fields[0].parse().ok()?, "voluntary_ctxt_switches").filter(|_| is_idle)
    })
}

fn can_sprint() -> bool {
    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let version: Vec<u32> = release
        .split('.')
        .map_while(|part| part.parse().ok())
        .collect();
    let processors = rustix::thread::sched_getaffinity(None).unwrap().count();
    (version >= vec![6, 12] && processors > 1)
        || skip("a sprint needs Linux 6.12 and two processors")
}

#[test]
fn rules_and_results_are_the_same_during_a_sprint() {
    if !can_sprint() {
        return;
    }
    each_host(|world| {
        with_secrets(world)
            .env("PERMBOX_TEST_SPRINT", "1")
            .write("burst.py", include_str!("../programs/burst.py"))
            .setup(
                "ln .env linked-secret && cp plain.txt copy && ln copy linked-plain && touch moved",
            );
        let scheduling =
            "import os; print(os.sched_getscheduler(0), sorted(os.sched_getaffinity(0)))";
        let outside = world.command(&["python3", "-c", scheduling]).run();

        let mut run = world.sandboxed(&[], "python3 burst.py").spawn();
        let guard = guard_of(run.wait_for("started").pid()).unwrap();
        eventually("the sprinter has been at work", || {
            sprinters_waits(guard).is_some_and(|waits| waits > 5000)
        });
        run.send("\n")
            .finish()
            .succeeds()
            .prints(&format!("checked True {}", outside.stdout))
            .never_shows(CANARY);
    });
}
