//! No decision rests on something that the caller can change after the check.
//! `scripts/weakened-guard` shows that each of these tests catches a guard in which one does.

use std::os::unix::net::UnixListener;

use crate::support::secrets::CANARY;
use crate::support::{World, each_host};

/// Races until each harmless outcome has come up `often` times.
#[track_caller]
fn race(world: &World, kind: &str, often: u32) {
    world.deny(&[
        "Read(./.env)",
        "Read(./secrets/**)",
        "Read(*.pem)",
        "Bash(evil *)",
    ]);
    world
        .write("open", "plain")
        .write(".env", CANARY)
        .write("race.py", include_str!("../../programs/race.py"));
    world
        .inside(&format!("python3 race.py {kind} {often}"))
        .succeeds()
        .prints("forbidden=0 ");
}

#[test]
fn swapping_the_path_in_memory_reads_no_secret() {
    each_host(|world| race(world, "path_in_memory", 1000));
}

#[test]
fn swapping_a_folder_for_a_symlink_reads_no_secret() {
    each_host(|world| {
        world
            .write("swapped/key", "plain")
            .write("secrets/key", CANARY)
            .setup("ln -s secrets other");
        // From outside, as a second sandbox could: this guard's own lock does not hold it back.
        let swap = "import ctypes\nwhile True: ctypes.CDLL(None).renameat2(-100, b'swapped', -100, b'other', 2)";
        let _swapper = world.command(&["python3", "-c", swap]).spawn();
        race(world, "symlink", 1000);
    });
}

#[test]
fn another_programs_short_lived_temp_file_is_never_read() {
    each_host(|world| {
        let path = format!("/tmp/{}", world.base.file_name().unwrap().display());
        let save = "import os, time\nwhile True:\n open(os.environ['THEIRS'], 'w').write('theirs'); time.sleep(1e-4)\n \
            os.unlink(os.environ['THEIRS']); time.sleep(1e-4)";
        world.env("THEIRS", &path);
        let saver = world.command(&["python3", "-c", save]).spawn();
        race(world, "temp_file", 1000);
        drop(saver);
        let _ = std::fs::remove_file(path);
    });
}

#[test]
fn swapping_a_file_for_a_folder_as_it_is_moved_uncovers_nothing() {
    each_host(|world| {
        world
            .write("keys/k.pem", CANARY)
            .write("item", "")
            .mkdir("node_modules");
        let _other = crate::support::runs::start_second_run(world, "");
        let swap = "import ctypes\nwhile True: ctypes.CDLL(None).renameat2(-100, b'item', -100, b'keys', 2)";
        let _swapper = world.command(&["python3", "-c", swap]).spawn();
        race(world, "moved_file", 300);
    });
}

#[test]
fn swapping_the_program_does_not_run_a_denied_one() {
    each_host(|world| {
        world.setup("cp /bin/true ../bin/true && cp /bin/false ../bin/evil");
        race(world, "program", 100);
    });
}

#[test]
fn swapping_the_descriptor_changes_no_file_outside() {
    each_host(|world| race(world, "descriptor", 1000));
}

#[test]
fn swapping_the_address_reaches_no_socket_outside() {
    each_host(|world| {
        let _outside = UnixListener::bind(world.path("out.sock")).unwrap();
        world.own(&world.path("out.sock"));
        // A newer Landlock would hide a fault in the guard.
        world.env("PERMBOX_TEST_LANDLOCK_ABI", "2");
        race(world, "address", 500);
    });
}
