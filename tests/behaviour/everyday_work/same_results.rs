//! For everything that is allowed, the guard gives what the kernel gives.

use crate::support::each_host;
use crate::support::secrets::with_secrets;

#[test]
fn random_file_calls_give_the_same_results_as_the_kernel() {
    let seeds = std::env::var("PERMBOX_TEST_SEEDS").map_or(4, |count| count.parse().unwrap());
    each_host(|world| {
        with_secrets(world).write("paths.py", include_str!("../../programs/paths.py"));
        for seed in 0..seeds {
            let line = format!("rm -rf tree && python3 paths.py {seed} 1000");
            let (bare, inside) = (world.bare(&line), world.inside(&line));
            for (expected, actual) in bare.succeeds().stdout.lines().zip(inside.stdout.lines()) {
                assert_eq!(actual, expected, "seed {seed}");
            }
            inside.succeeds().prints_only(&bare.stdout);
            assert!(
                bare.stdout.matches("-> None").count() > 100,
                "too few calls succeed to show anything"
            );
        }
    });
}

#[test]
fn a_default_acl_overrides_the_umask() {
    each_host(|world| {
        let program = "import os; os.mkdir('shared'); os.umask(0o077)\n\
            os.setxattr('shared', 'system.posix_acl_default', bytes.fromhex('0200000001000700ffffffff04000700ffffffff20000500ffffffff'))\n\
            print(oct(os.fstat(os.open('shared/f', os.O_CREAT, 0o666)).st_mode))";
        world
            .permbox(&["run", "--", "python3", "-c", program])
            .prints_only("0o100664");
    });
}

#[test]
fn a_closed_file_gives_up_its_lock_and_can_be_run_at_once() {
    let program = "import fcntl, os\nfor round in range(3000):\n \
        with open('lock', 'w') as lock: fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)\n \
        if round % 30: continue\n \
        with open(os.open('script', os.O_WRONLY | os.O_CREAT), 'w') as script: script.write('#!/bin/true')\n \
        os.waitpid(os.posix_spawn('script', ['script'], {}), 0)";
    each_host(|world| {
        world
            .write("locks.py", program)
            .inside("python3 locks.py")
            .succeeds();
    });
}

#[test]
fn a_lock_file_in_temp_space_can_be_fought_over() {
    let program = "import contextlib, os, sys\nother = os.fork()\nfor _ in range(1500):\n \
        os.close(os.open(sys.argv[1], os.O_CREAT | os.O_RDWR))\n \
        with contextlib.suppress(FileNotFoundError): os.unlink(sys.argv[1])\nif other: sys.exit(os.wait()[1] != 0)";
    each_host(|world| {
        world
            .write("fight.py", program)
            .inside("python3 fight.py $(mktemp -up /tmp)")
            .succeeds();
    });
}
