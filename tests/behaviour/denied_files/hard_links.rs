//! A file with several names.

use std::os::unix::fs::MetadataExt;

use crate::support::{each_host, require};

#[test]
fn a_change_through_a_hard_link_reaches_no_other_name() {
    let changes = [
        ("echo bad >>linked", "good\nbad\n"),
        ("echo bad >linked", "bad\n"),
        ("python3 -c \"import os; os.truncate('linked', 2)\"", "go"),
        ("chmod 777 linked && test -x linked", "good\n"),
        ("touch -d 2001-01-01 linked", "good\n"),
        (
            "ln linked second && echo bad >>second && mv second linked",
            "good\nbad\n",
        ),
        (
            "python3 -c \"import os; os.fchmod(os.open('linked', 0), 0o700)\"",
            "good\n",
        ),
        ("exec 3<linked; echo bad >>/dev/fd/3", "good\nbad\n"),
    ];
    each_host(|world| {
        world
            .write("~/store/file", "good\n")
            .setup("chmod 640 ~/store/file");
        let state = || {
            let metadata = world.path("~/store/file").metadata().unwrap();
            (
                world.read("~/store/file"),
                metadata.mode(),
                metadata.mtime(),
            )
        };
        let before = state();
        for (change, content) in changes {
            world
                .setup("ln -f ~/store/file linked")
                .inside(change)
                .succeeds();
            assert_eq!(state(), before, "{change}");
            assert_eq!(world.read("linked"), content, "{change}");
        }
        world.setup("ln -f ~/store/file linked");
        world
            .inside("echo >>linked; stat -c '%a %h' linked; ls -A")
            .prints_only("640 1\n.git\nlinked");
    });
}

#[test]
fn two_writers_of_a_linked_file_share_one_copy() {
    each_host(|world| {
        world
            .write("~/file", "")
            .setup("for i in $(seq 30); do ln ~/file f$i; done");
        let line = "for f in f*; do echo a >>$f & echo b >>$f & done; wait; cat f* | wc -l";
        world.inside(line).prints_only("60");
        assert_eq!(world.read("~/file"), "");
    });
}

#[test]
fn links_that_the_sandbox_made_stay_linked_and_a_read_only_file_stays_so() {
    each_host(|world| {
        world
            .inside("echo a >one; ln one two; echo b >>one; cat two")
            .prints_only("a\nb");
        world
            .setup("chmod 444 one")
            .inside("echo c >>one")
            .is_refused();
        world.inside("stat -c %h one").prints_only("2");
    });
}

#[test]
#[ignore = "slow: needs cc"]
fn a_new_link_to_a_secret_is_denied_where_file_times_lag_behind_the_clock() {
    if !require("cc") {
        return;
    }
    // To permbox, this looks like a file server whose clock is a minute slow.
    let fast_clock = "#include <sys/syscall.h>\n#include <time.h>\n#include <unistd.h>\n\
        int clock_gettime(clockid_t clock, struct timespec *time) {\n\
            int result = syscall(SYS_clock_gettime, clock, time);\n\
            if (clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE) time->tv_sec += 60;\n\
            return result;\n\
        }\n";
    each_host(|world| {
        world
            .deny(&["Read(.env)"])
            .write("plain", "text")
            .write("clock.c", fast_clock);
        world.setup("cc -shared -fPIC -o clock.so clock.c && ln plain twin");
        let run = world.sandboxed(&[], "cat twin; echo ready; read go; cat late");
        let mut run = run.env("LD_PRELOAD", world.path("clock.so")).spawn();
        run.wait_for("textready");
        world
            .write("deep/.env", "canary")
            .setup("ln deep/.env late");
        run.send("\n").finish().is_refused().never_shows("canary");
    });
}

#[test]
fn a_store_file_that_gains_a_denied_name_and_a_secret_is_denied() {
    each_host(|world| {
        world.deny(&["Read(.env)"]).write("lib/file", "text");
        world.setup("ln lib/file ~/store && sleep 0.02");
        let line = "cat lib/file; read go; cat lib/file; echo ' again'; read go; cat lib/file";
        let mut run = world.sandboxed(&[], line).spawn();
        run.wait_for("text");
        world.setup("ln ~/store ~/other-project");
        run.send("\n").wait_for("texttext again");
        world.setup("ln ~/store .env && echo canary >.env");
        run.send("\n").finish().is_refused().never_shows("canary");
    });
}

#[test]
fn unlinking_a_link_as_it_is_opened_reads_and_changes_nothing() {
    let program = "\
import os
for name in map(str, range(300)):
    children = []
    for path, mode in ('to-secrets/', 'r'), ('to-secrets/', 'r'), ('to-store/', 'a'), ('to-store/', 'a'):
        child = os.fork()
        while not child:
            try:
                file = open(os.open(path + name, os.O_RDONLY if mode == 'r' else os.O_WRONLY), mode)
                print(file.read(), flush=True) if mode == 'r' else (file.write('bad'), file.close())
            except PermissionError:
                continue
            except FileNotFoundError:
                pass
            os._exit(0)
        children.append(child)
    os.unlink('to-store/' + name)
    os.unlink('to-secrets/' + name)
    for child in children:
        os.waitpid(child, 0)
print('finished')";
    each_host(|world| {
        world.deny(&["Read(/secrets/**)"]).write("race.py", program);
        for name in 0..300 {
            world
                .write(format!("secrets/{name}"), "canary")
                .write(format!("~/store/{name}"), "");
        }
        world.setup("cp -al secrets to-secrets && cp -al ~/store to-store");
        world.inside("python3 race.py").prints_only("finished");
        world.bare("cat ~/store/*").succeeds().prints_only("");
    });
}

#[test]
fn no_name_or_attribute_spares_a_linked_file_its_copy() {
    let access_list = "python3 -c \"import os, struct; os.setxattr('linked', 'system.posix_acl_access', \
        struct.pack('<I' + 'HHi' * 3, 2, 1, 6, -1, 4, 6, -1, 32, 6, -1))\"";
    each_host(|world| {
        world.write("~/file", "good").setup("chmod 600 ~/file");
        for line in [
            access_list,
            "mv linked ~/.claude.json.tmp.1 && echo bad >>~/.claude.json.tmp.1",
            "mkdir -p ~/.claude/shell-snapshots && cd ~/.claude/shell-snapshots && ln $OLDPWD/linked s && echo bad >>s && cat s",
        ] {
            world.setup("ln -f ~/file linked");
            world
                .sandboxed(&["--profile", "claude"], line)
                .run()
                .succeeds();
            world
                .bare("cat ~/file; stat -c ' %a' ~/file")
                .prints_only("good 600");
        }
        assert!(!world.exists("~/.claude/shell-snapshots/s"));
    });
}
