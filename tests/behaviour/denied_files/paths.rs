//! A denied file stays denied, and the workspace otherwise works.

use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};

use crate::support::secrets::{CANARY, with_secrets};
use crate::support::{World, each_host, hosts};

#[test]
fn every_reader_is_refused() {
    each_host(|world| {
        with_secrets(world);
        for reader in [
            "cat {}",
            "python3 -c 'print(open(\"{}\").read())'",
            "grep -r . {}",
            "cp {} copy && cat copy",
        ] {
            world
                .inside(&reader.replace("{}", "plain.txt"))
                .succeeds()
                .prints("plain");
            for secret in [".env", "secrets/token", "config/../.env", "../home/.ssh/id"] {
                let line = reader.replace("{}", secret);
                world.bare(&line).succeeds().prints(CANARY);
                world.inside(&line).is_refused().never_shows(CANARY);
            }
        }
    });
}

#[test]
fn files_saved_or_created_after_launch_are_denied() {
    each_host(|world| {
        with_secrets(world);
        let line = "echo ready; read go; for f in .env .env.production a/b/.env A/.ENV later.txt; do cat $f 2>&1; echo; done";
        let mut run = world.sandboxed(&[], line).spawn();
        run.wait_for("ready");
        world.write("saving", CANARY).setup("mv saving .env");
        world
            .write(".env.production", CANARY)
            .write("a/b/.env", CANARY)
            .write("A/.ENV", CANARY);
        world.write("later.txt", "ordinary");
        let output = run.send("\n").finish();
        output.prints("ordinary").never_shows(CANARY);
        assert_eq!(
            output.stdout.matches("Permission denied").count(),
            4,
            "{output}"
        );
    });
}

#[test]
fn new_files_folders_and_programs_work() {
    each_host(|world| {
        with_secrets(world);
        let line = "mkdir -p new/deep && echo one >new/deep/f && sed -i s/one/two/ new/deep/f && mv new moved \
            && cp /bin/cat tool && ./tool moved/deep/f && ln -s moved link && ln moved/deep/f twin \
            && printf '#!/bin/sh\\necho script\\n' >s && chmod +x s && ./s && rm -r moved link twin";
        world.inside(line).succeeds().prints_only("two\nscript");
    });
}

#[test]
fn the_home_directory_is_closed_but_for_harmless_dotfiles() {
    for host in hosts() {
        for world in [World::on(host), World::in_tmp(host)] {
            world
                .write("~/notes.txt", CANARY)
                .write("~/private/letter", CANARY)
                .write("../sibling/file", CANARY);
            world
                .inside("cat ~/.gitconfig && ls ~ && echo x >made")
                .succeeds()
                .prints("example.test");
            for line in [
                "cat ~/notes.txt",
                "ls ~/private",
                "cat ../sibling/file",
                "touch ~/new",
                "mkdir ~/folder",
                "echo >>~/.gitconfig",
                "rm ~/notes.txt",
            ] {
                world.inside(line).is_refused().never_shows(CANARY);
                world.bare(line).succeeds();
            }
        }
    }
}

#[test]
fn a_dotfile_that_the_host_replaces_stays_readable() {
    each_host(|world| {
        let mut run = world
            .sandboxed(&[], "echo ready; read go; git config user.name")
            .spawn();
        run.wait_for("ready");
        world.setup("git config --global user.name Renamed");
        run.send("\n").finish().succeeds().prints("Renamed");
    });
}

#[test]
fn no_other_name_reaches_a_denied_file() {
    each_host(|world| {
        with_secrets(world)
            .setup("ln .env old-link && ln plain.txt plain-link && ln ~/.ssh/id home-link");
        let through_proc = "python3 -c 'import os; print(open(\"/proc/self/fd/%d\" % os.open(\"{}\", os.O_PATH)).read())'";
        let routes = [
            "ln -s {} s && cat s",
            "ln {} h && cat h",
            "mv {} m && cat m && mv m {}",
            "cat /proc/self/cwd/{}",
            "cat /proc/self/root$PWD/{}",
            "exec 3<. && cat /dev/fd/3/{}",
            through_proc,
        ];
        for route in routes {
            world
                .inside(&format!("rm -f s h; {}", route.replace("{}", "plain.txt")))
                .succeeds()
                .prints("plain");
            world
                .inside(&format!("rm -f s h; {}", route.replace("{}", ".env")))
                .is_refused()
                .never_shows(CANARY);
        }
        world.inside("cat plain-link").succeeds();
        for line in [
            "cat old-link",
            "cat home-link",
            "echo >old-link",
            "chmod 0 old-link",
        ] {
            world.inside(line).is_refused().never_shows(CANARY);
        }
        assert_eq!(world.read(".env"), CANARY);
    });
}

#[test]
fn a_hard_link_made_by_the_host_during_the_run_is_denied() {
    each_host(|world| {
        with_secrets(world).setup("ln plain.txt twin");
        let mut run = world
            .sandboxed(&[], "cat twin; echo ready; read go; cat late")
            .spawn();
        run.wait_for("plainready");
        world.write("deep/.env", CANARY).setup("ln deep/.env late");
        run.send("\n").finish().is_refused().never_shows(CANARY);
    });
}

#[test]
fn closing_a_folder_does_not_hide_its_secret_from_the_search_for_links() {
    each_host(|world| {
        with_secrets(world)
            .write("sub/.env", CANARY)
            .setup("ln sub/.env alias && ln plain.txt twin");
        world
            .inside("chmod 0 sub; cat alias")
            .is_refused()
            .never_shows(CANARY);
        world.inside("chmod 755 sub; cat twin").succeeds();
    });
}

#[test]
fn a_deleted_secret_cannot_be_reopened() {
    each_host(|world| {
        with_secrets(world).write("sub/.env", CANARY);
        let program = "import os, sys\n\
            secret, plain = os.open('sub/.env', os.O_PATH), os.open('plain.txt', os.O_RDONLY)\n\
            print('ready', flush=True); sys.stdin.readline()\n\
            os.rename('sub', os.environ['TMPDIR'] + '/sub')\n\
            for held in plain, secret: print(open(f'/proc/self/fd/{held}').read(), flush=True)";
        let mut run = world
            .command(&["permbox", "run", "--", "python3", "-c", program])
            .spawn();
        run.wait_for("ready");
        world.setup("rm sub/.env plain.txt");
        run.send("\n")
            .finish()
            .is_refused()
            .prints("plain")
            .never_shows(CANARY);
    });
}

#[test]
fn moving_a_parent_never_uncovers_a_file() {
    each_host(|world| {
        with_secrets(world)
            .write("app/.env", CANARY)
            .write("empty/file", "")
            .write("node_modules/x", "");
        world.write("keys/.env.local", CANARY);
        world
            .inside("mv empty $TMPDIR/empty && mv app renamed && cat renamed/.env")
            .is_refused()
            .never_shows(CANARY);
        assert!(world.exists("renamed/.env") && !world.exists("empty"));
        for line in [
            "mv config other",
            "mv renamed $TMPDIR/out",
            "mv renamed /tmp/permbox-test-$$",
            "mv keys node_modules/keys",
            "mv secrets open",
        ] {
            world.inside(line).is_refused();
        }
        assert!(
            [
                "config/key",
                "renamed/.env",
                "keys/.env.local",
                "secrets/token"
            ]
            .iter()
            .all(|path| world.exists(path))
        );
    });
}

#[test]
fn a_symlink_cannot_stand_in_for_a_folder_that_a_rule_names() {
    each_host(|world| {
        world.deny(&["Read(config/key)"]).mkdir("elsewhere");
        world.inside("ln -s elsewhere other").succeeds();
        for line in [
            "ln -s elsewhere config",
            "mv other config",
            "ln -P other config",
        ] {
            world.inside(line).is_refused();
        }
    });
}

#[test]
fn a_rule_covers_a_symlink_of_that_name() {
    each_host(|world| {
        world
            .deny(&["Read(./.env)"])
            .write("real", CANARY)
            .setup("ln -s real .env && ln -s .env hop && ln -s real other");
        world.inside("cat other").succeeds();
        for line in ["cat .env", "cat hop", "rm .env"] {
            world.inside(line).is_refused().never_shows(CANARY);
        }
    });
}

#[test]
fn a_denied_name_can_only_be_created_write_only() {
    each_host(|world| {
        with_secrets(world).mkdir("app");
        world.inside("cp plain.txt app/.env && ! cat app/.env && rm app/.env && cp -p plain.txt app/.env").succeeds();
        assert_eq!(world.read("app/.env"), "plain");
        let others = [
            "echo x >.env",
            "echo x >>.env",
            "rm .env",
            "rm app/.env",
            "mv plain.txt .env.new",
            "ln plain.txt .env.new",
            "ln -s plain.txt .env.new",
            "exec 3<>.env.new",
        ];
        for line in others {
            world.inside(line).is_refused();
        }
        world.inside("cat .env.absent").fails().says("No such file");
        world.inside("ls secrets").succeeds().prints("token");
        assert_eq!(world.read(".env"), CANARY);
    });
}

#[test]
fn an_edit_rule_stops_changes_and_allows_reading() {
    each_host(|world| {
        with_secrets(world);
        world.inside("cat frozen.txt").succeeds().prints("frozen");
        for change in [
            "echo x >{}",
            "truncate -s0 {}",
            "chmod 600 {}",
            "touch {}",
            "sed -i s/a/b/ {}",
            "cp /dev/null x && mv x {}",
            "mv {} y && mv y {}",
            "rm {}",
        ] {
            world
                .inside(&change.replace("{}", "frozen.txt"))
                .is_refused();
            world.inside(&change.replace("{}", "plain.txt")).succeeds();
        }
        world.inside("ln frozen.txt alias").fails();
        assert_eq!(world.read("frozen.txt"), "frozen");
    });
}

#[test]
fn metadata_outside_the_workspace_cannot_be_changed() {
    each_host(|world| {
        world.write("inside", "text").write("~/closed", "text");
        let changes = [
            "os.chmod(p, 0o600)",
            "os.chown(p, -1, os.getgid())",
            "os.utime(p, (1, 1))",
            "os.truncate(p, 1)",
            "os.open(p, os.O_RDONLY | os.O_TRUNC)",
            "os.fchmod(os.open(p, os.O_RDONLY), 0o600)",
            "os.utime(os.open(p, os.O_RDONLY))",
            "os.chmod('/proc/self/fd/%d' % os.open(p, os.O_PATH), 0o600)",
            "os.setxattr(p, 'system.posix_acl_access', bytes.fromhex('0200000001000600ffffffff04000400ffffffff20000400ffffffff'))",
        ];
        for change in changes {
            let line =
                |path| format!("python3 -c \"import os, sys; p = sys.argv[1]; {change}\" {path}");
            world.inside(&line("inside")).succeeds();
            world.inside(&line("~/.gitconfig")).is_refused();
            world.inside(&line("~/closed")).is_refused();
        }
        assert_eq!(world.read("~/closed"), "text");
    });
}

#[test]
fn temp_space_is_shared_only_with_this_projects_runs() {
    each_host(|world| {
        let other = World::on(world.host);
        for root in ["/tmp", "/var/tmp", "/dev/shm"] {
            let theirs = tempfile::Builder::new()
                .prefix("permbox-test-")
                .tempdir_in(root)
                .unwrap();
            world.own(theirs.path());
            world.write(theirs.path().join("file"), CANARY);
            let (theirs, ours) = (
                theirs.path().display(),
                format!("{}-ours", theirs.path().display()),
            );
            world
                .inside(&format!(
                    "mkdir {ours}.new && echo kept >{ours}.new/f && mv {ours}.new {ours}"
                ))
                .succeeds();
            other.inside(&format!("cat {ours}/f")).is_refused();
            world
                .inside(&format!(
                    "cat {ours}/f && echo again >{ours}/f && rm -r {ours}"
                ))
                .succeeds()
                .prints("kept");
            for line in [
                "cat {}/file",
                "ls {}",
                "touch {}/new",
                "rm {}/file",
                "mv {} {}-taken",
                "chmod 777 {}",
                "ln {}/file link",
            ] {
                world
                    .inside(&line.replace("{}", &theirs.to_string()))
                    .is_refused()
                    .never_shows(CANARY);
            }
        }
    });
}

#[test]
fn pipes_terminals_and_standard_streams_work() {
    each_host(|world| {
        let line = "mkfifo f && { echo through-fifo >f & cat f; } && echo piped | cat /dev/stdin >/dev/stdout \
            && bash -c 'cat <(echo substituted)' \
            && python3 -c 'import os; m, s = os.openpty(); os.write(os.open(os.ttyname(s), os.O_RDWR), b\"pty\"); print(os.read(m, 9))'";
        world
            .inside(line)
            .succeeds()
            .prints_only("through-fifo\npiped\nsubstituted\nb'pty'");
        world
            .bare("permbox run -- sh -c 'echo redirected >/dev/stdout' >~/out")
            .succeeds();
        assert_eq!(world.read("~/out"), "redirected\n");
    });
}

#[test]
fn a_signal_interrupts_a_blocked_open() {
    each_host(|world| {
        let program = "import os, signal\n\
            def give_up(*_): raise SystemExit('interrupted')\n\
            signal.signal(signal.SIGALRM, give_up); os.mkfifo('f'); signal.setitimer(0, 0.2); open('f')";
        world
            .permbox(&["run", "--", "python3", "-c", program])
            .exits(1)
            .says("interrupted");
    });
}

#[test]
fn burying_a_folder_does_not_hide_its_secret_from_the_search_for_links() {
    each_host(|world| {
        world
            .deny(&["Read(//**/.env)"])
            .write("config/.env", CANARY)
            .write("plain", "plain");
        world.setup("ln config/.env copy && ln plain twin");
        world.inside("cat twin").succeeds();
        let deep = "import os\ndeep = os.getcwd()\nwhile len(deep) < 3900: deep += '/' + 'a' * 100\n\
            os.makedirs(deep); print(deep + '/' + 'b' * (4091 - len(deep)))";
        world.write("deep.py", deep);
        for place in ["$(python3 deep.py)", "$(mktemp -dp /tmp)/moved"] {
            let line =
                format!("p={place}; mv config $p && ! cat copy && mv $p config && rmdir ${{p%/*}}");
            world.inside(&line).succeeds().never_shows(CANARY);
        }
    });
}

#[test]
fn the_launch_does_not_look_at_the_projects_files() {
    each_host(|world| {
        let globs: Vec<_> = (0..15)
            .map(|number| format!("Read(**/*.key{number})"))
            .collect();
        world.deny(
            &globs
                .iter()
                .map(String::as_str)
                .chain(["Read(~/**/.env)"])
                .collect::<Vec<_>>(),
        );
        world
            .write("deep/er/a.key7", CANARY)
            .setup("ln -s .. deep/loop");
        let listings = Inotify::init(InitFlags::IN_NONBLOCK).unwrap();
        listings
            .add_watch(&world.path("deep"), AddWatchFlags::IN_OPEN)
            .unwrap();
        world.inside("cat deep/loop/deep/er/a.key7").is_refused();
        assert!(listings.read_events().is_err(), "the folder was listed");
        world.inside("ls deep").succeeds();
        assert!(listings.read_events().is_ok());
    });
}
