//! When things go wrong nothing survives, hangs, leaks or grows.

use std::io::{Write, read_to_string};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;

use crate::support::runs::{
    assert_nothing_outlived_the_launcher, guard_of, processes_of, status_field,
};
use crate::support::secrets::{CANARY, with_secrets};
use crate::support::{Host, World, each_host, eventually, hosts, skip};

/// Daemons and all, it keeps trying to copy the secret to a file that is open already.
const PERSISTENT: &str = "exec 3>>loot; echo $TMPDIR >temp-name; \
    for i in 1 2; do setsid sh -c 'while :; do read line <.env; echo $line >&3; done' 2>/dev/null & done; echo ready; wait";

#[test]
fn killing_either_process_ends_the_sandbox() {
    for abi in ["2", "99"] {
        each_host(|world| {
            with_secrets(world).env("PERMBOX_TEST_LANDLOCK_ABI", abi);
            for victim in ["supervisor", "guard", "job"] {
                let mut run = world.sandboxed(&[], PERSISTENT).spawn();
                let supervisor = run.wait_for("ready").pid();
                match victim {
                    "supervisor" => kill(supervisor, Signal::SIGKILL),
                    "guard" => kill(guard_of(supervisor).unwrap(), Signal::SIGKILL),
                    _ => killpg(supervisor, Signal::SIGKILL),
                }
                .unwrap();
                run.finish()
                    .exits(if victim == "guard" { 125 } else { 137 });
                eventually("all have ended", || processes_of(world).is_empty());
                eventually("the temp folder is gone", || {
                    !world.exists(world.read("temp-name").trim())
                });
                assert!(!world.read("loot").contains(CANARY));
            }
        });
    }
}

#[test]
fn a_kill_at_any_moment_of_the_launch_leaves_nothing_running() {
    each_host(|world| {
        let temp = world.base.join("temp");
        with_secrets(world)
            .env("TMPDIR", &temp)
            .mkdir(&temp)
            .write("loot", "");
        let mut random = fastrand::Rng::with_seed(7);
        for round in 0..30 {
            let mut run = world.sandboxed(&[], PERSISTENT).spawn();
            std::thread::sleep(Duration::from_micros(random.u64(..25_000)));
            let guard = guard_of(run.pid()).filter(|_| round % 2 == 0);
            kill(guard.unwrap_or(run.pid()), Signal::SIGKILL).unwrap();
            // A guard that was only trying out the namespaces has a successor. One of the two
            // processes must live long enough to end the rest.
            eventually("the supervisor has ended or has a new guard", || {
                kill(run.pid(), None).is_err()
                    || guard_of(run.pid()).is_some_and(|now| Some(now) != guard)
            });
            let _ = kill(run.pid(), Signal::SIGKILL);
            run.finish();
            eventually("all have ended", || processes_of(world).is_empty());
        }
        assert!(!world.read("loot").contains(CANARY));
    });
}

#[test]
fn running_out_of_descriptors_gives_the_usual_error() {
    each_host(|world| {
        with_secrets(world);
        let program = "import os\nheld = []\n\
            try:\n  while True: held.append(os.open('plain.txt', os.O_RDONLY))\n\
            except OSError as error: print(error.strerror)\n\
            os.close(held.pop()); print(open('plain.txt').read()); open('.env')";
        world.write("fill.py", program);
        let run = world.bare("ulimit -n 64; permbox run -- python3 fill.py");
        run.is_refused().prints_only("Too many open files\nplain");
    });
}

#[test]
fn a_thousand_blocked_fifo_opens_stall_nobody() {
    each_host(|world| {
        with_secrets(world);
        let program = "import os, resource, threading\n\
            resource.setrlimit(resource.RLIMIT_NOFILE, (2048, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))\n\
            threading.stack_size(1 << 16); os.mkfifo('f'); entered = threading.Semaphore(0)\n\
            def wait(): entered.release(); os.close(os.open('f', os.O_RDONLY))\n\
            threads = [threading.Thread(target=wait) for _ in range(1000)]\n\
            for thread in threads: thread.start(); entered.acquire()\n\
            print(open('plain.txt').read(), sum(thread.is_alive() for thread in threads))\n\
            writer = os.open('f', os.O_WRONLY)\n\
            for thread in threads: thread.join()\n\
            print('released')";
        world.write("wait.py", program);
        world
            .inside("python3 wait.py")
            .succeeds()
            .prints_only("plain 1000\nreleased");
        // With the guard out of descriptors, the opens fail and the secret stays closed.
        let starved = "for i in $(seq 200); do cat f 2>/dev/null & done; sleep 1; cat .env; echo still-running";
        world
            .write("starve", starved)
            .bare("ulimit -n 100; permbox run -- sh starve")
            .prints("still-running")
            .never_shows(CANARY);
    });
}

#[test]
fn a_fork_storm_dies_with_the_command() {
    for abi in ["2", "99"] {
        each_host(|world| {
            // Each process forks its successor and exits, for a bounded time.
            let hopper = "import os, time\nend = time.time() + 120\nos.setsid(); os.fork(); os.fork()\n\
                while time.time() < end and os.fork() == 0: open('alive', 'w').close()";
            world
                .env("PERMBOX_TEST_LANDLOCK_ABI", abi)
                .write("hop.py", hopper);
            world
                .inside("python3 hop.py & until [ -e alive ]; do :; done; sleep 0.3")
                .succeeds();
            assert_nothing_outlived_the_launcher(world);
        });
    }
}

#[test]
fn twenty_sandboxes_run_at_once() {
    each_host(|world| {
        with_secrets(world);
        let line = "echo ready; read go; echo $$ >pid-$$; cat plain.txt .env";
        let mut runs: Vec<_> = (0..20)
            .map(|_| world.sandboxed(&[], line).spawn())
            .collect();
        for run in &mut runs {
            run.wait_for("ready");
        }
        for run in &mut runs {
            run.send("\n")
                .finish()
                .is_refused()
                .prints("plain")
                .never_shows(CANARY);
        }
        world.bare("ls pid-* | wc -l").prints_only("20");
    });
}

/// Makes `calls` brokered calls of many kinds, refusals among them, and compares what permbox
/// holds after a tenth of them with what it holds at the end.
fn stays_flat(calls: u32) {
    each_host(|world| {
        with_secrets(world).write("churn.py", include_str!("../../programs/churn.py"));
        let mut run = world.sandboxed(&[], "python3 churn.py").spawn();
        let mut usage_after = |calls: u32| {
            let supervisor = run
                .send(&format!("{calls}\n"))
                .wait_for(&format!("made {calls}."))
                .pid();
            let processes = [supervisor, guard_of(supervisor).unwrap()];
            let total = |name| {
                processes
                    .iter()
                    .map(|pid| status_field(pid.as_raw(), name).unwrap())
                    .sum::<u64>()
            };
            (total("RssAnon"), total("FDSize"))
        };
        let early = usage_after(calls / 10);
        // In steps, each of which is well within the harness's patience.
        let late = (1..=90)
            .map(|step| usage_after(calls / 100 + step))
            .max()
            .unwrap();
        assert!(
            late.0 < early.0 + 2048 && late.1 <= early.1 + 512,
            "(KiB, descriptor slots) went from {early:?} to {late:?}"
        );
        run.finish().succeeds();
    });
}

#[test]
fn memory_and_descriptors_stay_flat() {
    stays_flat(40_000);
}

#[test]
#[ignore = "slow: needs a release build in PERMBOX_TEST_BINARY, and minutes"]
fn memory_and_descriptors_stay_flat_over_ten_million_calls() {
    stays_flat(10_000_000);
}

#[test]
fn a_full_disk_gives_the_usual_error_and_loses_neither_a_rule_nor_a_file() {
    if !hosts().contains(&Host::Namespaces) && !skip("a small disk needs user namespaces") {
        return;
    }
    let world = World::on(Host::Namespaces);
    world
        .deny(&["Read(./.env)"])
        .write(".env", "canary")
        .mkdir("../disk");
    let fill = "mount -t tmpfs -o size=1m none ../disk && cp -a ../home ../project ../disk && cd ../disk/project \
        && export HOME=$PWD/../home IS_SANDBOX=1 && ! cat /dev/zero >../filler 2>/dev/null && permbox run $0 -- sh -c \"$1\" \
        && git config core.bare";
    let work = "cat .env; cp .claude/settings.json copy; git config user.name Other; rm copy";
    for option in ["", "--no-namespaces"] {
        let run = world
            .command(&[
                "unshare",
                "--map-root-user",
                "--mount",
                "sh",
                "-c",
                fill,
                option,
                work,
            ])
            .run();
        run.succeeds()
            .says("No space left")
            .says("Read(./.env)")
            .prints_only("false")
            .never_shows("canary");
    }
}

/// Lowers permbox's own limit on processes, so that it can start no more threads.
fn fill_the_process_table(world: &World, supervisor: Pid) {
    let program = "import resource, sys\n\
        for pid in sys.argv[1:]: resource.prlimit(int(pid), resource.RLIMIT_NPROC, (0, 0))";
    let both = [supervisor, guard_of(supervisor).unwrap()].map(|pid| pid.to_string());
    world
        .command(&["python3", "-c", program])
        .args(&both)
        .run()
        .succeeds();
}

#[test]
fn a_full_process_table_ends_nothing() {
    each_host(|world| {
        let outside = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = outside.local_addr().unwrap().port();
        let program = format!(
            "import socket\nprint('ready', flush=True); input()\n\
            print('waiting', flush=True); print(open('fifo').read())\n\
            socket.create_connection(('127.0.0.1', {port})).sendall(b'out')\n\
            server = socket.create_server(('127.0.0.1', 0))\n\
            print('port', server.getsockname()[1], 'open', flush=True)\n\
            print(server.accept()[0].recv(9))"
        );
        world.write("work.py", program).setup("mkfifo fifo");
        let host = format!("localhost:{port}");
        let options = ["--allow-host", &host];
        let mut run = world.sandboxed(&options, "python3 work.py").spawn();
        fill_the_process_table(world, run.wait_for("ready").pid());

        run.send("\n").wait_for("waiting");
        let mut writer = world.shell("sleep 0.2; echo through >fifo").spawn();
        let said = run.wait_for(" open").stdout();
        writer.finish().succeeds();
        let inner: u16 = said
            .split_whitespace()
            .nth_back(1)
            .unwrap()
            .parse()
            .unwrap();
        let mut visitor = TcpStream::connect(("127.0.0.1", inner)).unwrap();
        visitor.write_all(b"in").unwrap();
        run.finish().succeeds().prints("through").prints("b'in'");
        outside.set_nonblocking(true).unwrap();
        assert_eq!(read_to_string(outside.accept().unwrap().0).unwrap(), "out");
    });
}

#[test]
fn a_launch_with_no_process_left_says_so() {
    each_host(|world| {
        let launch = "import os, resource\nresource.setrlimit(resource.RLIMIT_NPROC, (1, 1))\n\
            os.execvp('permbox', ['permbox', 'run', '--', 'true'])";
        let run = world.command(&["python3", "-c", launch]).run();
        run.exits(125).says("ulimit -u").never_shows("/proc");
    });
}

#[test]
fn a_server_can_use_a_port_that_the_host_uses_on_another_address() {
    each_host(|world| {
        let program = "import socket, sys\nserver = socket.socket()\n\
            if sys.argv[1] == '127.0.0.2': server.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)\n\
            server.bind((sys.argv[1], int(sys.argv[2]))); server.listen(); server.listen(1)\n\
            print(server.getsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR))";
        let outside = "import socket\nserver = socket.create_server(('127.0.0.2', 0), reuse_port=True)\n\
            port = server.getsockname()[1]\n\
            if socket.has_dualstack_ipv6(): v6_only = socket.create_server(('::', port), family=socket.AF_INET6)\n\
            print(port, flush=True); input()";
        let mut outside = world.command(&["python3", "-c", outside]).spawn();
        let port = outside.wait_for("\n").stdout();
        world.write("serve.py", program);
        let serve = |address| world.inside(&format!("python3 serve.py {address} {port}"));
        serve("127.0.0.3").succeeds().prints_only("0");
        serve("127.0.0.2").fails().says("Address already in use");
    });
}

#[test]
fn a_stored_file_that_is_a_fifo_or_a_device_is_named_and_hangs_nothing() {
    let mut world = World::new();
    with_secrets(&mut world).inside("cat .env").is_refused();
    world.permbox(&["allow", "example.test"]).succeeds();
    let cases = [
        ("hosts.json", "run -- true"),
        ("hosts.json", "allow other.test"),
        ("logs/*", "log"),
    ];
    for (file, command) in cases {
        for make in ["mkfifo", "ln -s /dev/zero"] {
            let line = format!(
                "ulimit -v 2000000; file=$(echo ~/.local/state/permbox/projects/*/{file}); mv $file ../saved; {make} $file; \
                 timeout -s KILL 60 permbox {command}; status=$?; mv ../saved $file; exit $status"
            );
            let run = world.bare(&line);
            run.exits(125).says("not a regular file").says("delete");
        }
        world.bare(&format!("permbox {command}")).succeeds();
    }
}

#[test]
#[ignore = "slow: needs 15 seconds"]
fn allow_gives_up_on_a_tool_that_hangs() {
    let world = World::new();
    world.script("../bin/npm", "#!/bin/sh\nexec cat ~/.npmrc");
    world.setup("mkfifo ~/.npmrc");
    let run = world.bare("timeout 55 permbox allow");
    run.says("cannot ask npm").says("did not answer");
    assert_ne!(run.status, 124);
}
