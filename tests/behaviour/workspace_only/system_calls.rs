//! The ways out that are not files or hosts: other processes, terminals, and odd system calls.

use libc::*;

use crate::support::secrets::CANARY;
use crate::support::{World, each_host};

/// The Landlock ABIs at which the guard's share of the work changes, and the host's own.
const ABIS: [&str; 3] = ["2", "6", "99"];

/// Runs `test` in each host mode, as on old kernels too.
fn each_kernel(test: impl Fn(&mut World)) {
    for abi in ABIS {
        each_host(|world| test(world.env("PERMBOX_TEST_LANDLOCK_ABI", abi)));
    }
}

fn python(code: &str) -> String {
    format!("python3 -c '{code}'")
}

#[test]
fn dangerous_calls_fail() {
    each_host(|world| {
        world.write("call.py", include_str!("../../programs/call.py"));
        let calls = [
            (SYS_unshare, format!("{CLONE_NEWUSER}"), "EPERM"),
            (SYS_clone3, "buffer 1".to_owned(), "ENOSYS"),
            (SYS_io_uring_setup, "1 buffer".to_owned(), "ENOSYS"),
            (SYS_openat2, "-100 buffer buffer 1".to_owned(), "ENOSYS"),
            (SYS_keyctl, "0 -2 1".to_owned(), "ENOSYS"),
            (SYS_userfaultfd, "1".to_owned(), "EPERM"),
            (SYS_seccomp, "1 8 buffer".to_owned(), "EBUSY"),
            (
                SYS_socket,
                format!("{AF_INET} {SOCK_STREAM} {IPPROTO_MPTCP}"),
                "EPROTONOSUPPORT",
            ),
            (
                SYS_socket,
                format!("{AF_PACKET} {SOCK_RAW} 0"),
                "EAFNOSUPPORT",
            ),
            (
                SYS_sendto,
                format!("1 buffer 0 {MSG_FASTOPEN} 0 0"),
                "ENOTSUP",
            ),
            (SYS_ioctl, "1 0x40086602 buffer".to_owned(), "EPERM"),
            // setxattrat, the first call that has not been reviewed.
            (463, "-100 buffer 0 buffer buffer 1".to_owned(), "ENOSYS"),
        ];
        let mut differing = 0;
        for (number, arguments, errno) in calls {
            let line = format!("python3 call.py {number} {arguments}");
            world.inside(&line).prints_only(errno);
            differing += usize::from(world.bare(&line).succeeds().stdout.trim() != errno);
        }
        // An old kernel or a container refuses a few of them by itself.
        assert!(
            differing >= 7,
            "only {differing} of the calls fail differently outside"
        );
        world
            .inside(&format!(
                "python3 call.py {SYS_socket} {AF_INET} {SOCK_STREAM} 0"
            ))
            .prints_only("ok");
    });
}

#[test]
#[cfg(target_arch = "x86_64")]
fn the_32_bit_entry_point_kills_the_caller() {
    // The Docker-like filter does the same, so only the other mode can tell.
    use crate::support::{Host, hosts};
    if hosts().contains(&Host::Namespaces) {
        let world = World::on(Host::Namespaces);
        // mov eax, 20 (getpid); int 0x80; ret
        let line = python(
            "import ctypes, mmap; m = mmap.mmap(-1, 99, prot=7); m.write(bytes.fromhex(\"b814000000cd80c3\")); \
            print(\"pid\", ctypes.CFUNCTYPE(ctypes.c_int)(ctypes.addressof(ctypes.c_char.from_buffer(m)))())",
        );
        // A kernel without that entry point sends SIGSEGV instead.
        let bare = world.bare(&line);
        assert!(bare.status == 0 || bare.status == 128 + SIGSEGV, "{bare}");
        world
            .inside(&line)
            .exits(if bare.status == 0 {
                128 + SIGSYS
            } else {
                bare.status
            })
            .never_shows("pid ");
    }
}

#[test]
fn other_processes_cannot_be_signalled_read_or_throttled() {
    each_kernel(|world| {
        let mut bystander = world
            .shell("echo ready; read go; echo unharmed")
            .env("HELD", CANARY)
            .spawn();
        let outside = bystander.wait_for("ready").pid();
        let attacks = [
            "kill -0 {}".to_owned(),
            "cat /proc/{}/environ".to_owned(),
            "ls /proc/{}/cwd/".to_owned(),
            "echo 500 >/proc/{}/oom_score_adj".to_owned(),
            python("import resource; resource.prlimit({}, resource.RLIMIT_CORE, (0, 0))"),
            python("import os; os.setpriority(os.PRIO_PROCESS, {}, 19)"),
            python("import os; os.sched_setaffinity({}, os.sched_getaffinity(0))"),
        ];
        for attack in attacks {
            let own = if attack.starts_with("python") {
                "'$!'"
            } else {
                "$!"
            };
            world
                .inside(&format!("sleep 99 & {}", attack.replace("{}", own)))
                .succeeds();
            world
                .inside(&attack.replace("{}", &outside.to_string()))
                .fails()
                .never_shows(CANARY);
        }
        bystander.send("\n").finish().prints("unharmed");
    });
}

#[test]
fn a_signal_to_the_process_group_stays_inside() {
    each_kernel(|world| {
        let line = |launcher| {
            format!(
                "trap 'echo outer hit' USR1; {launcher} sh -c 'trap \"echo inner hit\" USR1; kill -USR1 0; sleep 0.1'; true"
            )
        };
        world.bare(&line("")).prints("outer hit");
        world.bare(&line("permbox run --")).prints_only("inner hit");
    });
}

#[test]
fn the_guard_is_out_of_reach() {
    each_kernel(|world| {
        world.env("SOME_TOKEN", CANARY);
        let entries = [
            "environ",
            "mem",
            "maps",
            "fd/0",
            "fdinfo/0",
            "task/$PPID/environ",
            "root/etc/passwd",
        ];
        let open_each = |pid| {
            entries
                .map(|entry| {
                    format!(
                        "true </proc/{pid}/{} && echo opened;",
                        entry.replace("$PPID", pid)
                    )
                })
                .concat()
        };
        world
            .inside(&open_each("$$"))
            .prints_only(&"opened\n".repeat(entries.len()));
        world.inside(&open_each("$PPID")).prints_only("");
        let threads = python(
            "import os, sys\nfor t in range(int(sys.argv[1]), os.getpid() + 9):\n try: print(open(f\"/proc/{t}/environ\").read())\n except OSError: pass",
        );
        world
            .inside(&format!("{threads} $(($$ - 9))"))
            .succeeds()
            .prints("PERMBOX=1")
            .never_shows(CANARY);
        world
            .inside("kill -9 $PPID; cat ~/.gitconfig")
            .succeeds()
            .prints("example.test");
        world.inside(&python("import os, resource; resource.prlimit(os.getppid(), resource.RLIMIT_NOFILE, (0, 0))").replace("python3", "exec python3")).is_refused();
    });
}

#[test]
fn a_program_that_asks_not_to_be_dumpable_keeps_working() {
    each_host(|world| {
        let line = python(
            "import ctypes; print(ctypes.CDLL(None).prctl(4, 0, 0, 0, 0), open(\"made\", \"w\").write(\"abc\"))",
        );
        world.inside(&line).prints_only("0 3");
    });
}

#[test]
fn input_cannot_be_typed_into_the_users_terminal() {
    each_host(|world| {
        world.write("call.py", include_str!("../../programs/call.py"));
        // The upper half of the request is ignored by the kernel, and must not fool the filter.
        for request in [TIOCSTI, TIOCSTI | 1 << 32] {
            let line = format!("python3 call.py {SYS_ioctl} 0 {request} buffer");
            // New kernels can be set to refuse it by themselves, with another errno.
            world.shell(&line).terminal().finish().never_shows("EPERM");
            world
                .sandboxed(&[], &line)
                .terminal()
                .finish()
                .prints("EPERM");
        }
    });
}

#[test]
fn other_terminals_are_closed() {
    each_host(|world| {
        let mut other = world.shell("tty >name; echo ready; read go").terminal();
        other.wait_for("ready");
        world.bare("echo hello >$(cat name)").succeeds();
        world.inside("echo hello >$(cat name)").is_refused();
        world
            .sandboxed(&[], "echo own >$(tty)")
            .terminal()
            .finish()
            .succeeds()
            .prints("own");
    });
}

#[test]
fn the_hosts_shared_memory_is_closed() {
    each_host(|world| {
        let key = world
            .base
            .to_string_lossy()
            .bytes()
            .fold(1_u32, |key, byte| key.wrapping_mul(31) ^ u32::from(byte))
            >> 1;
        let attach = |key: u32, flags| {
            python(&format!(
                "import ctypes, sys; c = ctypes.CDLL(None); i = c.shmget({key}, 1, {flags}); print(\"attached\" if c.shmat(i, 0, 0) != -1 else \"closed\", flush=True); \
            sys.stdin.read(); c.shmctl(i, 0, 0)"
            ))
        };
        let mut owner = world.shell(&attach(key, IPC_CREAT | 0o600)).spawn();
        owner.wait_for("attached");
        world.inside(&attach(key, 0)).prints_only("closed");
        world
            .inside(&attach(key + 1, IPC_CREAT | 0o600))
            .prints_only("attached");
        owner.finish().succeeds();
    });
}

#[test]
fn no_datagram_reaches_a_socket_outside() {
    each_kernel(|world| {
        let outside = std::os::unix::net::UnixDatagram::bind(world.path("log.sock")).unwrap();
        world.own(&world.path("log.sock"));
        outside.set_nonblocking(true).unwrap();
        for socket in [
            "s.socket(s.AF_UNIX, s.SOCK_DGRAM)",
            "s.socket(s.AF_UNIX, s.SOCK_RAW)",
            "(pair := s.socketpair(s.AF_UNIX, s.SOCK_DGRAM))[0]",
        ] {
            let line = python(&format!(
                "import socket as s; {socket}.sendmsg([b\"x\"], [], 0, \"log.sock\")"
            ));
            world.inside(&line);
            assert!(outside.recv(&mut [0]).is_err(), "{socket} got through");
            world.bare(&line).succeeds();
            assert_eq!(outside.recv(&mut [0]).unwrap(), 1);
        }
        let pair = python(
            "import socket as s; a, b = s.socketpair(s.AF_UNIX, s.SOCK_DGRAM); a.send(b\"1\"); a.send(b\"2\"); print(b.recv(9))",
        );
        world.inside(&pair).prints_only("b'1'");
    });
}

#[test]
fn a_key_press_cannot_be_made_to_kill_the_users_shell() {
    each_kernel(|world| {
        let program = python(&format!(
            "import os, fcntl, contextlib; tty = os.open(\"/dev/tty\", os.O_RDWR); other = os.open(\"/dev/tty\", os.O_ASYNC); fcntl.fcntl(tty, 10, 9)\n\
            with contextlib.suppress(OSError): fcntl.fcntl(tty, fcntl.F_SETFL, os.O_ASYNC)\n\
            fcntl.ioctl(tty, {FIOASYNC}, bytes([1, 0, 0, 0])); print(\"armed\", flush=True); os.read(tty, 1)"
        ));
        for (launcher, survives) in [("", false), ("permbox run --", true)] {
            let mut shell = world
                .shell(&format!("{launcher} {program}; echo alive"))
                .terminal();
            shell.wait_for("armed").send("\n");
            assert_eq!(
                shell.finish().stdout.contains("alive"),
                survives,
                "{launcher}"
            );
        }
    });
}

#[test]
fn another_jobs_process_group_cannot_be_joined() {
    each_host(|world| {
        let mut other = world.shell("echo ready; read go").spawn();
        let join = python(&format!(
            "import os; os.setpgid(0, {})",
            other.wait_for("ready").pid()
        ));
        world.bare(&join).succeeds();
        world.inside(&join).fails().says("PermissionError");
        world
            .inside("bash -c 'set -m; echo piped | cat'")
            .prints_only("piped");
    });
}
