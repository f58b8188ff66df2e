//! One call delays no other, and signals change no result.

use crate::support::{Host, World, each_host, eventually, hosts, require, skip};

/// Each round ends a background job while the shell expands globs and appends to a file.
fn globs_beside_ending_children(shell: &[&str], rounds: usize) {
    each_host(|world| {
        let script = format!(
            "i=0; while [ $i -lt {rounds} ]; do i=$((i+1)); /bin/true &
                for k in 1 2 3 4 5 6 7 8 9 10; do
                    set -- src/*; [ \"$1\" = src/a ] || echo empty
                    echo x >>log
                done
            done; wait; echo finished"
        );
        world.write("src/a", "");
        let run = world.command(&["permbox", "run", "--"]).args(shell);
        let output = run.args(&["-c", &script]).run();
        output.succeeds().prints_only("finished");
        assert_eq!(world.read("log").lines().count(), rounds * 10);
    });
}

#[test]
fn a_child_that_ends_changes_no_glob_or_append() {
    globs_beside_ending_children(&["sh"], 300);
}

#[test]
#[ignore = "slow: needs dash and busybox"]
fn a_hundred_thousand_globs_and_appends_give_no_error() {
    if require("dash") && require("busybox") {
        globs_beside_ending_children(&["dash"], 10_000);
        globs_beside_ending_children(&["busybox", "sh"], 10_000);
    }
}

#[test]
fn a_program_that_waits_for_sigchld_still_gets_it() {
    let program = "\
import signal, subprocess, threading
ended = threading.Event()
signal.signal(signal.SIGCHLD, lambda *_: ended.set())
child = subprocess.Popen(['sh', '-c', 'sleep 0.1; exit 3'])
ended.wait()
print(child.wait())";
    each_host(|world| {
        world.write("wait.py", program);
        world.inside("python3 wait.py").succeeds().prints_only("3");
        let line = "trap 'echo child' CHLD; (exit 4) & wait $!; echo $?";
        assert_eq!(world.inside(line).stdout, world.bare(line).stdout);
    });
}

#[test]
#[ignore = "slow: needs make"]
fn makes_job_server_works() {
    if !require("make") {
        return;
    }
    each_host(|world| {
        let makefile = ".PHONY: all\nall: a b c\na b c:\n\t+@$(MAKE) -s $(addprefix $@,1 2 3 4 5 6)\nMakefile: ;\n%:\n\t@sleep 0.02; echo $@ >>made\n";
        world.write("Makefile", makefile);
        world.inside("make -j3").succeeds();
        assert_eq!(world.read("made").lines().count(), 18);
    });
}

#[test]
#[ignore = "slow: needs root and FUSE"]
fn opens_that_hang_on_a_slow_mount_delay_no_other_call() {
    if !nix::unistd::geteuid().is_root() || !std::fs::exists("/dev/fuse").unwrap() {
        skip("mounting FUSE needs root and /dev/fuse");
        return;
    }
    for host in hosts() {
        // The mount must be made outside the filter, so the second mode is asked for by its flag.
        let world = World::on(Host::Namespaces);
        let flag = if host == Host::Docker {
            "--no-namespaces"
        } else {
            "--quiet"
        };
        let server = include_str!("../../programs/slow_fs.py");
        world
            .write("~/slow_fs.py", server)
            .mkdir("mount")
            .write("a", "text");
        let inside = "for i in $(seq 20); do cat mount/slow & done; read go; mv a b; cat b; echo ' read'; wait";
        let line = format!(
            "unshare --mount python3 ~/slow_fs.py mount ~/release setpriv --reuid {} --regid {} --clear-groups permbox run {flag} -- sh -c \"$0\"",
            world.uid, world.gid
        );
        let mut run = world.shell(&line).args(&[inside]).root().spawn();
        eventually("all the opens wait", || {
            world.exists("~/release.log") && world.read("~/release.log").lines().count() == 20
        });
        run.send("\n").wait_for("text read");
        world.write("~/release", "");
        run.finish().succeeds();
    }
}

#[test]
fn a_folder_that_is_renamed_meanwhile_loses_no_file_of_a_process_in_it() {
    let program = "\
import os
top = os.open('.', os.O_PATH)
os.chdir('a')
if os.fork() == 0:
    for _ in range(500):
        os.rename('a', 'b', src_dir_fd=top, dst_dir_fd=top)
        os.rename('b', 'a', src_dir_fd=top, dst_dir_fd=top)
    os._exit(0)
while not os.waitpid(-1, os.WNOHANG)[0]:
    open('sub/file').close()
    open('sub/file', 'a').close()
    os.mkdir('sub/new')
    os.rename('sub/new', 'sub/old')
    os.rmdir('sub/old')";
    each_host(|world| {
        world.write("a/sub/file", "").write("rename.py", program);
        world.inside("python3 rename.py").succeeds();
    });
}

#[test]
#[ignore = "slow: needs a user namespace"]
fn protected_files_are_checked_out_with_no_inotify_left() {
    each_host(|world| {
        world
            .write(".mcp.json", "{}")
            .commit()
            .setup("git switch -qc other");
        world.write(".mcp.json", "{ }").commit();
        let flag = if world.host == Host::Docker {
            "--no-namespaces"
        } else {
            "--quiet"
        };
        // The limit is set in a user namespace, so that the machine's own stays as it is.
        world.host = Host::Namespaces;
        let line = format!(
            "echo 0 >/proc/sys/user/max_inotify_instances && IS_SANDBOX=1 permbox run {flag} -- git switch main"
        );
        let run = world.command(&["unshare", "--map-root-user", "sh", "-c", &line]);
        run.run().succeeds();
        assert_eq!(world.read(".mcp.json"), "{}");
    });
}

#[test]
fn another_process_sees_a_closed_protected_file_and_its_later_write_stays() {
    let program = "\
import os, time
path = '.git/rebase-merge/git-rebase-todo'
for turn in range(20):
    (ready, tell), (done, answer) = os.pipe(), os.pipe()
    if os.fork() == 0:
        os.read(ready, 1)
        seen = open(path).read()
        with open(path, 'w') as file: file.write('# second ' + seen)
        os.write(answer, b'.')
        os._exit(0)
    with open(path, 'w') as file:
        file.write(f'# first {turn}')
        time.sleep(0.02)
    os.write(tell, b'.')
    os.read(done, 1)
    assert open(path).read() == f'# second # first {turn}', open(path).read()";
    each_host(|world| {
        world.mkdir(".git/rebase-merge").write("turns.py", program);
        world.inside("python3 turns.py").succeeds();
    });
}

#[test]
fn a_search_of_history_that_hangs_delays_no_other_call() {
    each_host(|world| {
        world.write("a", "text").setup(
            "echo uncommitted >.envrc; git add .envrc; git write-tree >tree
            echo new >.envrc; git commit -qam new",
        );
        // No commit has that version, so the search reaches this branch. git itself never does.
        let id = "1".repeat(40);
        let object = format!(".git/objects/11/{}", &id[2..]);
        world.write(".git/refs/heads/stuck", &id);
        world.setup(&format!("mkdir -p .git/objects/11; mkfifo {object}"));
        let line = "git restore -s $(cat tree) .envrc & read go; mv a b; cat b; echo ' read'; wait";
        let mut run = world.sandboxed(&[], line).spawn();
        let parent = format!("PPid:\t{}\n", run.pid());
        let search = || {
            let mut processes = std::fs::read_dir("/proc").unwrap().flatten();
            processes.any(|process| {
                let read =
                    |name| std::fs::read_to_string(process.path().join(name)).unwrap_or_default();
                let opens_fifo =
                    |place: String| place.contains("partner") || place.contains("fifo");
                read("status").contains(&parent) && opens_fifo(read("wchan"))
            })
        };
        eventually("the search waits for the object", search);
        run.send("\n").wait_for("text read");
        assert!(search(), "the other calls waited until the search gave up");
        world.setup(&format!(": <>{object}; rm {object}"));
        run.finish().succeeds();
    });
}
