//! The table of system calls: which ones fail at once, and which ones the guard answers.
//! A call with no row runs untouched.

use libc::*;

use super::caller::{Caller, Outcome, Reply};
use super::{exec, ipc, net, processes, signals};
use crate::guard::files::{attributes, entries, moves, open, staging};
use crate::plan::walls::Walls;
use crate::sys::ipc::Family;

/// Calls from here on fail with ENOSYS, as on an older kernel. The first of them is `setxattrat`.
pub const FIRST_UNREVIEWED: u32 = 463;

// The same on every architecture, but missing from libc on some.
pub const FCHMODAT2: c_long = 452;
const STATMOUNT: c_long = 457;
const LISTMOUNT: c_long = 458;

const F_SETOWN_EX: c_int = 15;
const FIOSETOWN: u32 = 0x8901;
const SIOCSPGRP: u32 = 0x8902;
const IOPRIO_WHO_PROCESS: c_int = 1;

/// Requests that change a file through a read-only descriptor, which Landlock does not see.
const FILE_CHANGING_IOCTLS: [u32; 7] = [
    0x4008_6602, // FS_IOC_SETFLAGS
    0x4008_7602, // FS_IOC_SETVERSION
    0x4008_6604, // EXT4_IOC_SETVERSION
    0x401c_5820, // FS_IOC_FSSETXATTR
    0x4080_6685, // FS_IOC_ENABLE_VERITY
    0x800c_6613, // FS_IOC_SET_ENCRYPTION_POLICY
    0xc040_6618, // FS_IOC_REMOVE_ENCRYPTION_KEY
];
/// btrfs creates, snapshots and deletes whole subvolumes by ioctl. It shares this type with FICLONE.
const BTRFS_IOCTL_TYPE: u32 = 0x9400;
const FICLONE_NUMBERS: [u32; 2] = [9, 13];

pub type Handler = fn(&Caller) -> Outcome;

#[derive(Clone, Copy)]
pub enum Action {
    /// Fails with this errno; 0 feigns success.
    Fail(c_int),
    Trap(Handler),
}

/// Holds if `argument & mask == value` is as `equal` says.
#[derive(Clone, Copy)]
pub struct Test {
    pub argument: u32,
    pub mask: u32,
    pub value: u32,
    pub equal: bool,
}

pub struct Row {
    pub number: c_long,
    pub tests: Vec<Test>,
    pub action: Action,
}

fn is(argument: u32, value: c_int) -> Test {
    masked(argument, u32::MAX, value.cast_unsigned())
}

fn has(argument: u32, bits: c_int) -> Test {
    not(masked(argument, bits.cast_unsigned(), 0))
}

fn masked(argument: u32, mask: u32, value: u32) -> Test {
    Test {
        argument,
        mask,
        value,
        equal: true,
    }
}

fn not(test: Test) -> Test {
    Test {
        equal: !test.equal,
        ..test
    }
}

#[derive(Default)]
struct Table(Vec<Row>);

/// The rows for a sandbox with these walls, sorted by number.
pub fn table(walls: &Walls) -> Vec<Row> {
    let mut table = Table::default();
    table.close_side_doors();
    table.close_network_side_doors(walls);
    if walls.guard {
        table.trap_files();
        #[cfg(target_arch = "x86_64")]
        table.trap_legacy_file_calls();
        table.trap_sockets(walls);
        let sets_child_action = [is(0, SIGCHLD), not(is(1, 0))];
        table.trap_if(
            SYS_rt_sigaction,
            &sets_child_action,
            signals::restart_after_child,
        );
        table.trap_other_processes(walls);
    }
    if walls.guard && !walls.namespaces.isolate_network() {
        table.trap_system_v_ipc();
    }
    table.0.sort_by_key(|row| row.number);
    table.0
}

impl Table {
    fn fail(&mut self, errno: c_int, numbers: &[c_long]) {
        numbers
            .iter()
            .for_each(|&number| self.fail_if(errno, number, &[]));
    }

    fn fail_if(&mut self, errno: c_int, number: c_long, tests: &[Test]) {
        self.0.push(Row {
            number,
            tests: tests.to_vec(),
            action: Action::Fail(errno),
        });
    }

    fn trap(&mut self, number: c_long, handler: Handler) {
        self.trap_if(number, &[], handler);
    }

    /// Rows for one number must share their handler.
    fn trap_if(&mut self, number: c_long, tests: &[Test], handler: Handler) {
        self.0.push(Row {
            number,
            tests: tests.to_vec(),
            action: Action::Trap(handler),
        });
    }

    fn close_side_doors(&mut self) {
        // Namespaces, mounts and roots would give paths another meaning.
        let namespaces = CLONE_NEWUSER
            | CLONE_NEWNS
            | CLONE_NEWNET
            | CLONE_NEWPID
            | CLONE_NEWIPC
            | CLONE_NEWUTS
            | CLONE_NEWCGROUP;
        self.fail_if(EPERM, SYS_clone, &[has(0, namespaces)]);
        self.fail_if(EPERM, SYS_unshare, &[has(0, namespaces | CLONE_NEWTIME)]);
        self.fail(
            EPERM,
            &[
                SYS_setns,
                SYS_chroot,
                SYS_pivot_root,
                SYS_mount,
                SYS_umount2,
            ],
        );
        self.fail(EPERM, &[SYS_open_tree, SYS_move_mount, SYS_mount_setattr]);
        self.fail(EPERM, &[SYS_fsopen, SYS_fsconfig, SYS_fsmount, SYS_fspick]);
        // Its flags are in memory, out of a filter's sight. Callers fall back to clone.
        self.fail(ENOSYS, &[SYS_clone3]);
        // Its operations never pass through seccomp. Runtimes fall back on ENOSYS.
        self.fail(
            ENOSYS,
            &[
                SYS_io_uring_setup,
                SYS_io_uring_enter,
                SYS_io_uring_register,
            ],
        );
        self.fail(ENOSYS, &[STATMOUNT, LISTMOUNT]);
        // Other ways to reach a file than by its name.
        self.fail(
            EPERM,
            &[
                SYS_open_by_handle_at,
                SYS_fanotify_init,
                SYS_acct,
                SYS_swapon,
            ],
        );
        // The user's keyrings hold credentials.
        self.fail(ENOSYS, &[SYS_add_key, SYS_request_key, SYS_keyctl]);
        // Kernel attack surface. A userfault could also stall the guard as it reads a path.
        self.fail(
            EPERM,
            &[SYS_bpf, SYS_perf_event_open, SYS_userfaultfd, SYS_syslog],
        );
        // The newest listener wins, so a second one could answer for a guard that has died.
        let new_listener = SECCOMP_FILTER_FLAG_NEW_LISTENER as c_int;
        self.fail_if(
            EBUSY,
            SYS_seccomp,
            &[
                is(0, SECCOMP_SET_MODE_FILTER as c_int),
                has(1, new_listener),
            ],
        );
        // Typing into the terminal runs commands in the user's shell.
        let terminal = [TIOCSTI as u32, TIOCLINUX as u32, TIOCSETD as u32];
        for request in terminal.into_iter().chain(FILE_CHANGING_IOCTLS) {
            self.fail_if(EPERM, SYS_ioctl, &[masked(1, u32::MAX, request)]);
        }
        let [clone, clone_range] = FICLONE_NUMBERS.map(|number| not(masked(1, 0xff, number)));
        self.fail_if(
            ENOTTY,
            SYS_ioctl,
            &[masked(1, 0xff00, BTRFS_IOCTL_TYPE), clone, clone_range],
        );
    }

    fn close_network_side_doors(&mut self, walls: &Walls) {
        // Fast Open connects without connect(2).
        for (number, flags) in [(SYS_sendto, 3), (SYS_sendmsg, 2), (SYS_sendmmsg, 3)] {
            self.fail_if(EOPNOTSUPP, number, &[has(flags, MSG_FASTOPEN)]);
        }
        self.fail_if(
            ENOPROTOOPT,
            SYS_setsockopt,
            &[is(1, IPPROTO_TCP), is(2, TCP_FASTOPEN_CONNECT)],
        );
        if walls.namespaces.isolate_network() {
            return;
        }
        // A routing header sends a packet elsewhere than to the address that was judged, and
        // joining a group announces an address of the caller's choice on the link.
        let ipv4 = [
            IP_OPTIONS,
            IP_ADD_MEMBERSHIP,
            IP_ADD_SOURCE_MEMBERSHIP,
            MCAST_JOIN_GROUP,
            MCAST_JOIN_SOURCE_GROUP,
        ];
        let ipv6 = [
            IPV6_RTHDR,
            IPV6_2292PKTOPTIONS,
            IPV6_ADD_MEMBERSHIP,
            MCAST_JOIN_GROUP,
            MCAST_JOIN_SOURCE_GROUP,
        ];
        for (level, options) in [(IPPROTO_IP, ipv4), (IPPROTO_IPV6, ipv6)] {
            for option in options {
                self.fail_if(EPERM, SYS_setsockopt, &[is(1, level), is(2, option)]);
            }
        }
        // Without an IPC namespace these names are the host's.
        self.fail(ENOSYS, &[SYS_mq_open, SYS_mq_unlink]);
    }

    fn trap_files(&mut self) {
        // An O_PATH descriptor gives no access, and each later use of it is judged.
        self.trap_if(SYS_openat, &[not(has(2, O_PATH))], |c| {
            open::open(c, c.name_at(0)?, c.int(2), c.mode(3))
        });
        // Its flags are in memory. Callers fall back to openat.
        self.fail(ENOSYS, &[SYS_openat2]);
        self.trap(SYS_mkdirat, |c| {
            entries::make_dir(c, c.name_at(0)?, c.mode(2))
        });
        self.trap(SYS_mknodat, |c| {
            entries::make_node(c, c.name_at(0)?, c.mode(2))
        });
        self.trap(SYS_symlinkat, |c| {
            entries::symlink(c, c.path(0)?, c.name_at(1)?)
        });
        self.trap(SYS_unlinkat, |c| {
            entries::remove(c, c.name_at(0)?, c.int(2))
        });
        self.trap(SYS_linkat, |c| {
            moves::link(c, c.name_at(0)?, c.name_at(2)?, c.int(4))
        });
        self.trap(RENAMEAT, |c| {
            moves::rename(c, c.name_at(0)?, c.name_at(2)?, 0)
        });
        self.trap(SYS_renameat2, |c| {
            moves::rename(c, c.name_at(0)?, c.name_at(2)?, c.mode(4))
        });

        for number in [SYS_fstat, SYS_newfstatat, SYS_statx] {
            self.trap_if(
                number,
                &[is(0, staging::CHECKOUT_DESCRIPTOR)],
                staging::stat,
            );
        }

        use attributes::Subject::{Descriptor, Link, Named, Target};
        self.trap(SYS_truncate, |c| {
            attributes::truncate(c, Target(c.name(0)?))
        });
        self.trap(SYS_fchmod, |c| {
            attributes::chmod(c, Descriptor(c.int(0)), c.mode(1))
        });
        self.trap(SYS_fchmodat, |c| {
            attributes::chmod(c, Target(c.name_at(0)?), c.mode(2))
        });
        self.trap(FCHMODAT2, |c| {
            attributes::chmod(c, Named(c.name_at(0)?, c.int(3)), c.mode(2))
        });
        self.trap(SYS_fchown, |c| {
            attributes::chown(c, Descriptor(c.int(0)), 1)
        });
        self.trap(SYS_fchownat, |c| {
            attributes::chown(c, Named(c.name_at(0)?, c.int(4)), 2)
        });
        self.trap(SYS_utimensat, attributes::utimensat);
        self.trap(SYS_setxattr, |c| {
            attributes::set_xattr(c, Target(c.name(0)?))
        });
        self.trap(SYS_lsetxattr, |c| {
            attributes::set_xattr(c, Link(c.name(0)?))
        });
        self.trap(SYS_fsetxattr, |c| {
            attributes::set_xattr(c, Descriptor(c.int(0)))
        });
        self.trap(SYS_removexattr, |c| {
            attributes::remove_xattr(c, Target(c.name(0)?))
        });
        self.trap(SYS_lremovexattr, |c| {
            attributes::remove_xattr(c, Link(c.name(0)?))
        });
        self.trap(SYS_fremovexattr, |c| {
            attributes::remove_xattr(c, Descriptor(c.int(0)))
        });

        // A file that its owner has closed keeps its locks until the guard's copy is closed too.
        self.trap_if(SYS_flock, &[has(1, LOCK_NB)], lock);
        for command in [F_OFD_GETLK, F_OFD_SETLK] {
            self.trap_if(SYS_fcntl, &[is(1, command)], fcntl);
        }

        self.trap(SYS_execve, |c| exec::exec(c, c.name(0)?, 1, 0));
        self.trap(SYS_execveat, |c| exec::exec(c, c.name_at(0)?, 2, c.int(4)));
        // The guard cannot read the memory of a process that is not dumpable.
        self.fail_if(0, SYS_prctl, &[is(0, PR_SET_DUMPABLE), is(1, 0)]);
        // The guard opens files with its own rights, so a nested ruleset would silently not hold.
        self.fail(EOPNOTSUPP, &[SYS_landlock_create_ruleset]);
    }

    #[cfg(target_arch = "x86_64")]
    fn trap_legacy_file_calls(&mut self) {
        use attributes::Subject::{Link, Target};
        self.trap_if(SYS_open, &[not(has(1, O_PATH))], |c| {
            open::open(c, c.name(0)?, c.int(1), c.mode(2))
        });
        self.trap(SYS_creat, |c| {
            open::open(c, c.name(0)?, O_CREAT | O_WRONLY | O_TRUNC, c.mode(1))
        });
        self.trap(SYS_mkdir, |c| entries::make_dir(c, c.name(0)?, c.mode(1)));
        self.trap(SYS_mknod, |c| entries::make_node(c, c.name(0)?, c.mode(1)));
        self.trap(SYS_symlink, |c| entries::symlink(c, c.path(0)?, c.name(1)?));
        self.trap(SYS_unlink, |c| entries::remove(c, c.name(0)?, 0));
        self.trap(SYS_rmdir, |c| entries::remove(c, c.name(0)?, AT_REMOVEDIR));
        self.trap(SYS_link, |c| moves::link(c, c.name(0)?, c.name(1)?, 0));
        self.trap(SYS_rename, |c| moves::rename(c, c.name(0)?, c.name(1)?, 0));
        self.trap(SYS_chmod, |c| {
            attributes::chmod(c, Target(c.name(0)?), c.mode(1))
        });
        self.trap(SYS_chown, |c| attributes::chown(c, Target(c.name(0)?), 1));
        self.trap(SYS_lchown, |c| attributes::chown(c, Link(c.name(0)?), 1));
        self.trap(SYS_utime, attributes::utime);
        self.trap(SYS_utimes, |c| attributes::utimes(c, Target(c.name(0)?), 1));
        self.trap(SYS_futimesat, |c| {
            attributes::utimes(c, attributes::Subject::optional_name(c, 0)?, 2)
        });
        self.fail(ENOSYS, &[SYS_uselib]);
    }

    fn trap_sockets(&mut self, walls: &Walls) {
        if walls.borrows_sockets {
            // Every socket but plain TCP, which the guard would only wave through.
            let is_not_stream = not(masked(1, net::KIND_BITS as u32, SOCK_STREAM as u32));
            self.trap_if(
                SYS_socket,
                &[not(is(0, AF_INET)), not(is(0, AF_INET6))],
                net::socket,
            );
            self.trap_if(SYS_socket, &[is_not_stream], net::socket);
            self.trap_if(
                SYS_socket,
                &[not(is(2, 0)), not(is(2, IPPROTO_TCP))],
                net::socket,
            );
        } else {
            self.trap(SYS_socket, net::socket);
        }
        self.fail_if(EOPNOTSUPP, SYS_socketpair, &[not(is(0, AF_UNIX))]);
        if !walls.scoped_sockets {
            let [stream, packets] = [SOCK_STREAM, SOCK_SEQPACKET]
                .map(|kind| not(masked(1, net::KIND_BITS as u32, kind as u32)));
            self.trap_if(SYS_socketpair, &[stream, packets], net::datagram_pair);
        }
        self.trap(SYS_connect, net::connect);
        self.trap(SYS_bind, net::bind);
        self.trap(SYS_listen, net::listen);
    }

    fn trap_other_processes(&mut self, walls: &Walls) {
        // Landlock covers none of these, and a PID namespace still holds the guard.
        for number in [
            SYS_prlimit64,
            SYS_sched_setaffinity,
            SYS_sched_setscheduler,
            SYS_sched_setparam,
            SYS_sched_setattr,
        ] {
            self.trap_if(number, &[not(is(0, 0))], |c| {
                processes::only_inside(c, c.int(0))
            });
        }
        for (number, one_process) in [
            (SYS_setpriority, PRIO_PROCESS as c_int),
            (SYS_ioprio_set, IOPRIO_WHO_PROCESS),
        ] {
            self.fail_if(EPERM, number, &[not(is(0, one_process))]);
            self.trap_if(number, &[not(is(1, 0))], |c| {
                processes::only_inside(c, c.int(1))
            });
        }
        if !walls.namespaces.isolate_processes() {
            self.trap_if(SYS_setpgid, &[not(is(1, 0))], processes::join_group);
        }
        if walls.scoped_signals {
            return;
        }
        // Even in a PID namespace, the command shares its process group with the outside.
        self.trap(SYS_kill, processes::kill);
        // A terminal sends this signal to its foreground group. nginx insists on the ioctl.
        self.fail_if(EPERM, SYS_fcntl, &[is(1, F_SETFL), has(2, O_ASYNC)]);
        self.fail_if(0, SYS_ioctl, &[masked(1, u32::MAX, FIOASYNC as u32)]);
        if walls.namespaces.isolate_processes() {
            return;
        }
        for number in [
            SYS_tkill,
            SYS_tgkill,
            SYS_rt_sigqueueinfo,
            SYS_rt_tgsigqueueinfo,
        ] {
            self.trap(number, |c| processes::only_inside(c, c.int(0)));
        }
        self.trap_if(SYS_fcntl, &[is(1, F_SETOWN)], fcntl);
        // These name their target in memory or by a descriptor, which could be swapped.
        self.fail(ENOSYS, &[SYS_pidfd_send_signal]);
        self.fail_if(EPERM, SYS_fcntl, &[is(1, F_SETOWN_EX)]);
        for request in [FIOSETOWN, SIOCSPGRP] {
            self.fail_if(EPERM, SYS_ioctl, &[masked(1, u32::MAX, request)]);
        }
    }

    fn trap_system_v_ipc(&mut self) {
        self.trap(SYS_shmget, |c| {
            ipc::get(c, Family::Memory, c.argument(1), c.int(2))
        });
        self.trap(SYS_semget, |c| {
            ipc::get(c, Family::Semaphores, c.argument(1), c.int(2))
        });
        self.trap(SYS_msgget, |c| ipc::get(c, Family::Queue, 0, c.int(1)));
        for number in [SYS_shmat, SYS_shmctl] {
            self.trap(number, |c| ipc::only_own(c, Family::Memory));
        }
        for number in [SYS_semop, SYS_semtimedop, SYS_semctl] {
            self.trap(number, |c| ipc::only_own(c, Family::Semaphores));
        }
        for number in [SYS_msgsnd, SYS_msgrcv, SYS_msgctl] {
            self.trap(number, |c| ipc::only_own(c, Family::Queue));
        }
    }
}

fn lock(caller: &Caller) -> Outcome {
    caller.guard.await_handovers();
    Ok(Reply::Resume)
}

fn fcntl(caller: &Caller) -> Outcome {
    match caller.int(1) {
        F_SETOWN => processes::only_inside(caller, caller.int(2)),
        _ => lock(caller),
    }
}

#[cfg(target_arch = "x86_64")]
const RENAMEAT: c_long = SYS_renameat;
#[cfg(target_arch = "aarch64")]
const RENAMEAT: c_long = 38;
