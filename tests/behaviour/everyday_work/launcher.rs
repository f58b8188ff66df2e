//! The launcher is transparent, refuses root, and leaves nothing behind.

use std::path::Path;

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::support::runs::{assert_nothing_outlived_the_launcher, processes_of};
use crate::support::secrets::{CANARY, with_secrets};
use crate::support::{Host, World, each_host, eventually};

#[test]
fn the_exit_status_is_the_commands() {
    each_host(|world| {
        world.write("not-a-program", "text");
        world.inside("exit 0").exits(0);
        world.inside("exit 42").exits(42);
        world.inside("kill -TERM $$").exits(143);
        world
            .permbox(&["run", "--", "no-such-program"])
            .exits(127)
            .says("no-such-program");
        world.permbox(&["run", "--", "./not-a-program"]).exits(126);
        world
            .permbox(&["run", "--no-such-option", "--", "true"])
            .exits(125);
    });
}

#[test]
fn streams_pass_through_untouched() {
    each_host(|world| {
        world.setup("head -c 3000000 /dev/urandom >data");
        world
            .bare("permbox run --quiet -- cat <data | cmp - data")
            .succeeds()
            .says_nothing();
        world
            .bare("{ permbox run --quiet -- yes; echo $? >&2; } | head -1")
            .prints_only("y")
            .says("141");
        // The reader must see the end while the command still runs.
        world.bare("mkfifo go; permbox run -- sh -c 'exec >&-; cat go >&2' | { cat; echo released >go; }").succeeds().says("released");
    });
}

#[test]
fn the_command_inherits_signal_settings_and_no_privilege_or_descriptor() {
    each_host(|world| {
        let signals = "grep -E '^(Sig(Blk|Ign)|Umask)' /proc/self/status";
        let bare = world.bare(&format!("trap '' HUP; umask 027; {signals}"));
        world
            .bare(&format!("trap '' HUP; umask 027; permbox run -- {signals}"))
            .prints_only(&bare.stdout);
        world
            .inside("cat /proc/self/status")
            .prints("NoNewPrivs:\t1")
            .prints("CapPrm:\t0000000000000000")
            .prints("Seccomp:\t2");
        // Only a user namespace gives an ordinary user the right to empty it.
        world
            .inside("grep -c 'CapBnd:.0*$' /proc/self/status")
            .prints_only(match world.host {
                Host::Namespaces => "1",
                Host::Docker => "0",
            });
        world.write("~/secret", CANARY);
        world
            .bare("exec 7<~/secret; sh -c 'cat <&7'")
            .prints(CANARY);
        world
            .bare("exec 7<~/secret; permbox run -- sh -c 'cat <&7'")
            .fails()
            .never_shows(CANARY);
        world
            .permbox(&["run", "--", "ls", "/proc/self/fd"])
            .prints_only("0\n1\n2\n3");
    });
}

#[test]
fn namespaces_are_used_where_they_work() {
    each_host(|world| {
        let line = "cd /proc/self/ns && readlink user net pid ipc mnt";
        let outside = world.bare(line).stdout;
        let shared = |options| {
            world
                .sandboxed(options, line)
                .run()
                .succeeds()
                .stdout
                .lines()
                .filter(|name| outside.contains(name))
                .count()
        };
        assert_eq!(
            shared(&[]),
            if world.host == Host::Namespaces { 0 } else { 5 }
        );
        assert_eq!(shared(&["--no-namespaces"]), 5);
        world.inside("id -u").prints_only(&world.uid.to_string());
        assert_ne!(
            world.inside("echo $$").stdout,
            world.inside("echo $$").stdout
        );
    });
}

#[test]
fn signals_for_the_launcher_reach_the_command() {
    each_host(|world| {
        for signal in [
            Signal::SIGTERM,
            Signal::SIGINT,
            Signal::SIGHUP,
            Signal::SIGUSR1,
        ] {
            let line = format!(
                "trap 'echo caught; exit 7' {}; echo ready; while :; do sleep 0.05; done",
                signal as i32
            );
            // The tests may have been started with some ignored, and a shell cannot trap those.
            let launch = [
                "env",
                "--default-signal",
                "permbox",
                "run",
                "--",
                "sh",
                "-c",
                &line,
            ];
            let mut run = world.command(&launch).spawn();
            run.wait_for("ready").signal(signal);
            run.finish().exits(7).prints("caught");
        }
    });
}

#[test]
fn job_control_works_as_without_permbox() {
    each_host(|world| {
        world.write("reporter.py", include_str!("../../programs/reporter.py"));
        let mut shell = world
            .command(&["bash", "--norc", "-i"])
            .env("PS1", "prompt>")
            .terminal();
        shell
            .wait_for("prompt>")
            .send("permbox run -- python3 reporter.py\r")
            .wait_for("reporter ready");
        shell.send("\x03").wait_for("interrupt 1.");
        shell.resize(30, 111).wait_for("now 111 wide");
        shell
            .send("\x1a")
            .wait_for("Stopped")
            .send("fg\r")
            .wait_for("reporter.py");
        shell.send("one\r").wait_for("got one after 1");
        shell
            .send("suspend\r")
            .wait_for("Stopped")
            .send("fg\r")
            .wait_for("got suspend");
        shell
            .send("quit\r")
            .wait_for("prompt>")
            .send("echo status $?\r")
            .wait_for("status 5");
        shell.send("exit\r").finish().succeeds();
    });
}

#[test]
fn the_terminal_comes_back_from_a_shell_inside() {
    each_host(|world| {
        let line = "PS1='inner>' permbox run -- bash --norc -i; echo outside again; read word; echo got $word";
        let mut terminal = world.shell(line).terminal();
        terminal
            .wait_for("inner>")
            .send("kill -9 $$\r")
            .wait_for("outside again");
        terminal
            .send("this\r")
            .wait_for("got this")
            .finish()
            .succeeds();
    });
}

#[test]
fn a_command_that_is_continued_alone_wakes_the_launcher() {
    each_host(|world| {
        let line = "(sleep 0.3; kill -CONT $$) & kill -STOP $$; cat ~/.gitconfig";
        world.inside(line).succeeds().prints("example.test");
    });
}

#[test]
fn a_hang_up_ends_the_sandbox() {
    each_host(|world| {
        let line = "setsid sleep 999 & trap 'echo hung up >mark; exit' HUP; echo ready; while :; do sleep 0.05; done";
        world
            .sandboxed(&[], line)
            .terminal()
            .wait_for("ready")
            .hang_up()
            .finish();
        assert_eq!(world.read("mark"), "hung up\n");
        eventually("all have ended", || processes_of(world).is_empty());
    });
}

#[test]
fn nothing_is_left_running_or_on_disk() {
    each_host(|world| {
        with_secrets(world);
        let listing = || world.bare("find .. | sort; git status --porcelain").stdout;
        let before = listing();
        let line = "setsid sleep 999 >/dev/null 2>&1 & mkdir -p $TMPDIR/a/b && chmod 500 $TMPDIR/a && echo $TMPDIR";
        let run = world.inside(line);
        assert_nothing_outlived_the_launcher(world);
        assert!(!world.exists(run.succeeds().stdout.trim()));
        assert_eq!(listing(), before);
        world
            .inside("git status --porcelain")
            .prints_only(&world.bare("git status --porcelain").stdout);
    });
}

#[test]
fn root_is_refused_unless_it_is_in_a_sandbox_already() {
    if !crate::support::can_be_root() {
        return;
    }
    each_host(|world| {
        with_secrets(world).setup("chmod 777 . && chmod -R a+rX . ~");
        let as_root = |name: &str, value: &str| {
            world
                .sandboxed(
                    &[],
                    "cat plain.txt; grep CapPrm /proc/self/status; cat .env",
                )
                .root()
                .env(name, value)
                .run()
        };
        for (name, value) in [
            ("IS_SANDBOX", "true"),
            ("IS_SANDBOX", " 1"),
            ("CLAUDE_CODE_BUBBLEWRAP", "0"),
            ("container", "docker"),
        ] {
            as_root(name, value)
                .exits(125)
                .says("--user")
                .says("IS_SANDBOX=1")
                .never_shows("plain");
        }
        for (name, value) in [("IS_SANDBOX", "1"), ("CLAUDE_CODE_BUBBLEWRAP", " YES ")] {
            as_root(name, value)
                .is_refused()
                .prints("plain")
                .prints("CapPrm:\t0000000000000000")
                .never_shows(CANARY);
        }
    });
}

#[test]
fn root_drops_to_the_named_user() {
    each_host(|world| {
        with_secrets(world);
        let as_user =
            |name: &str| world.sandboxed(&["--user", name], "id -u; touch made; cat .env");
        as_user(&world.user)
            .run()
            .is_refused()
            .prints(&world.uid.to_string());
        as_user("no-such-user")
            .run()
            .exits(125)
            .says("no-such-user");
        if !nix::unistd::geteuid().is_root() {
            as_user("root").run().exits(125).says("only root can");
            return;
        }
        as_user(&world.user)
            .root()
            .run()
            .is_refused()
            .prints_only(&world.uid.to_string());
        as_user("root").root().run().exits(125);
        let without_capabilities = world
            .sandboxed(&[], "true")
            .root()
            .env("IS_SANDBOX", "1")
            .run();
        without_capabilities
            .exits(125)
            .says(&format!("--user {}", world.user));
    });
}

#[test]
fn where_the_guard_cannot_run_the_launch_is_refused() {
    each_host(|world| {
        with_secrets(world);
        world
            .inside("permbox run -- cat plain.txt")
            .exits(125)
            .says("already inside permbox")
            .says("--best-effort");
        let nested = world.inside("permbox run --best-effort --quiet -- cat plain.txt");
        nested
            .succeeds()
            .prints("plain")
            .says("not held: Read(./.env)");
    });
}

/// Puts what release 0.1.0 stored, or was given, where it would be in this world.
fn install_stored_files(world: &World) -> String {
    use sha2::{Digest, Sha256};
    let digest = |path: &Path| hex::encode(&Sha256::digest(path.to_str().unwrap())[..12]);
    let state = format!("~/.local/state/permbox/projects/{}", digest(&world.project));
    let kept = digest(&world.path(".claude/settings.json"));
    macro_rules! stored {
        ($name:literal) => {
            include_str!(concat!("../../data/stored-0.1.0/", $name))
                .replace("/PROJECT", world.project.to_str().unwrap())
                .replace("/HOME", world.home.to_str().unwrap())
        };
    }
    world
        .write("~/.config/permbox/config.json", stored!("config.json"))
        .write(
            "~/.config/permbox/profiles/mine.json",
            stored!("profile.json"),
        )
        .write(".permbox.json", stored!("project.json"))
        .write(format!("{state}/trust.json"), stored!("trust.json"))
        .write(format!("{state}/hosts.json"), stored!("hosts.json"))
        .write(
            format!("{state}/logs/20270105T181817.364502Z-22787.jsonl"),
            stored!("log.jsonl"),
        )
        .write(
            format!("~/.local/state/permbox/kept-v1/{kept}/798f7c2158e675e2346f446f.json"),
            stored!("kept.json"),
        );
    state
}

#[test]
fn what_the_first_release_stored_opens_whole() {
    each_host(|world| {
        let state = install_stored_files(world);
        let log = world.bare(&format!("cat {state}/logs/*")).stdout;
        let shown = world.permbox(&["log", "--json"]).stdout;
        assert_eq!((log.lines().count(), shown.lines().count()), (8, 8));
        for (stored, shown) in log.lines().zip(shown.lines()) {
            let [stored, shown] =
                [stored, shown].map(|line| serde_json::from_str::<Value>(line).unwrap());
            for (key, value) in stored.as_object().unwrap() {
                assert!(key == "version" || shown[key] == *value, "{key} in {shown}");
            }
        }

        world
            .write("~/notes/a", "note")
            .setup("touch by-config by-profile by-kept expected");
        let granted = world.inside("cat ~/notes/a; echo , $FROM_CONFIG, $FROM_PROJECT");
        granted.succeeds().prints_only("note, config, trusted");
        for file in ["by-config", "by-profile", "by-kept"] {
            world.inside(&format!("cat {file}")).is_refused();
        }
        world
            .sandboxed(&["--fail-on-denial"], "! cat expected")
            .run()
            .succeeds();
        world
            .permbox(&["trust", "--show"])
            .exits(1)
            .prints("by-kept");
        let explained = world.permbox(&["explain", "--json"]);
        for host in ["config", "trusted", "stored", "*.wild"] {
            explained.prints(&format!("{host}.example.test"));
        }
        explained.prints("localhost:8123");

        // A claim in temp-v1 is named after its entry's inode, so it cannot be a stored file.
        let entry = tempfile::NamedTempFile::new_in("/tmp").unwrap();
        world.write(entry.path(), "kept");
        let read = format!("cat {}", entry.path().display());
        world.inside(&read).is_refused();
        let claim =
            format!("mkdir {state}/temp-v1 && ln -s $0 {state}/temp-v1/$(stat -c %d-%i-%.9W $0)");
        world.shell(&claim).args(&[entry.path()]).run().succeeds();
        world.inside(&read).succeeds().prints_only("kept");
    });
}

#[test]
fn the_network_namespace_counts_as_having_both_address_families() {
    if !crate::support::hosts().contains(&Host::Namespaces) {
        return;
    }
    let program = "from socket import *\n\
        look_up = lambda name, family: getaddrinfo(name, 1, family, flags=AI_ADDRCONFIG)[0][4][0]\n\
        print(look_up('localhost', AF_INET))\n\
        assert not has_dualstack_ipv6() or look_up('::1', AF_UNSPEC) == '::1'";
    let world = World::on(Host::Namespaces);
    let run = world.permbox(&["run", "--", "python3", "-c", program]);
    run.succeeds().prints_only("127.0.0.1");
}

#[test]
fn no_zombie_is_left_in_a_container_whose_first_process_does_not_reap() {
    if !crate::support::hosts().contains(&Host::Namespaces) {
        return;
    }
    let first = "import os, subprocess\n\
        subprocess.run(['permbox', 'run', '--', 'true'], check=True)\n\
        print([name for name in os.listdir('/proc') if name.isdigit()])";
    let world = World::on(Host::Namespaces);
    let container = "unshare --map-current-user --pid --fork --mount-proc python3 -c \"$0\"";
    let run = world.shell(container).args(&[first]).run();
    run.succeeds()
        .never_shows("no namespaces")
        .prints_only("['1']");
}
