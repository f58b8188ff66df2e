//! Without a network namespace, ports, abstract names and devices are shared with the host.
//! What is true of them when the guard looks need not be true a moment later.

use std::io::Write;
use std::net::TcpListener;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};

use super::servers::Server;
use super::{each_kernel, python};
use crate::support::lab::in_lab;
use crate::support::{Command, each_host, eventually};

#[test]
#[ignore = "slow: needs ip"]
fn a_waiting_connection_does_not_reach_the_ports_next_owner() {
    in_lab(&[], |world, _| {
        // The second client finds the backlog full, so its SYN is sent again a second later.
        let program = python(
            "l = s.create_server(('127.0.0.1', 8000), backlog=0)
first = s.create_connection(('127.0.0.1', 8000))
c = s.socket(); c.setblocking(False); c.connect_ex(('127.0.0.1', 8000))
l.close(); print('closed'); input()
c.setblocking(True); print(c.recv(9))",
        );
        let hears_the_host = |command: Command| {
            let mut process = command.spawn();
            process.wait_for("closed");
            // With a namespace the port is still forwarded for a moment.
            eventually("the port is free", || {
                TcpListener::bind("127.0.0.1:8000").is_ok()
            });
            let _host = Server::greeter("127.0.0.1:8000");
            process.send("\n").finish().stdout.contains("hello")
        };
        assert!(!hears_the_host(world.sandboxed(&[], &program)));
        eventually("the control wins its race", || {
            hears_the_host(world.shell(&program))
        });
    });
}

#[test]
fn a_full_backlog_inside_only_delays_a_client() {
    each_host(|world| {
        let program = python(
            "l = s.create_server(('127.0.0.1', 0), backlog=0)
clients = [s.socket() for _ in range(2)]
for c in clients: c.setblocking(False); c.connect_ex(l.getsockname())
for c in clients: l.accept()[0].send(b'served')
for c in clients: c.setblocking(True); print(c.recv(9).decode())",
        );
        world
            .inside(&program)
            .succeeds()
            .prints_only(&"served\n".repeat(2));
    });
}

#[test]
#[ignore = "slow: needs ip"]
fn choosing_a_device_sends_nothing_through_it() {
    in_lab(&[], |world, _| {
        world.env("PERMBOX_TEST_LANDLOCK_ABI", "2");
        let program = python(
            "l = s.create_server(('0.0.0.0', 8000)); c = s.socket(); c.settimeout(0.3); print('trying')
c.setsockopt(s.SOL_SOCKET, s.SO_BINDTODEVICE, b'lab0'); c.connect(('127.1.2.3', 8000))",
        );
        let neighbours = || world.bare("ip -4 neighbour show dev lab0 nud all").stdout;
        world.inside(&program).fails().prints("trying");
        assert!(!neighbours().contains("127.1.2.3"));
        world.bare(&program.replace("127.1.2.3", "127.4.5.6"));
        assert!(neighbours().contains("127.4.5.6"));
    });
}

#[test]
fn a_server_inside_cannot_join_a_port_of_the_host() {
    // The other process clears the option and sets it again, to slip past a check of it.
    let join = |port: &str| {
        python(&format!(
            "import os, time
share = lambda on: l.setsockopt(s.SOL_SOCKET, s.SO_REUSEPORT, on)
l = s.socket(); share(1); l.bind(('127.0.0.1', {port})); toggler = os.fork()
while not toggler: share(0); share(1)
for _ in range(1000):
    try: l.listen(); print('port', l.getsockname()[1], 'joined'); break
    except OSError: time.sleep(0.0002)
os.kill(toggler, 9)"
        ))
    };
    each_host(|world| {
        let serve = python(
            "l = s.create_server(('127.0.0.1', 0), reuse_port=True); print(l.getsockname()[1]); input()",
        );
        let mut host = world.shell(&serve).spawn();
        let line = join(host.wait_for("\n").stdout().trim());
        world.inside(&line).never_shows("joined\n");
        world.bare(&line).prints("joined");
        world.inside(&join("0")).prints("joined");
    });
}

#[test]
fn an_abstract_name_is_open_only_while_a_socket_inside_has_it() {
    each_kernel(|world| {
        let name = world.base.display().to_string();
        // The look-alike differs only in its type.
        let program = python(&format!(
            "at = '\\0{name}'
def hear(): c = s.socket(s.AF_UNIX); c.connect(at); return c
l = s.socket(s.AF_UNIX); l.bind(at); l.listen(0); first = hear()
alike = s.socket(s.AF_UNIX, s.SOCK_SEQPACKET); alike.bind(at); alike.listen()
l.close(); print('closed'); input(); print(hear().recv(9))"
        ));
        for (command, is_heard) in [
            (world.sandboxed(&[], &program), false),
            (world.shell(&program), true),
        ] {
            let mut process = command.spawn();
            process.wait_for("closed");
            let host =
                UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
            process.send("\n");
            if is_heard {
                host.accept().unwrap().0.write_all(b"hello").unwrap();
                process.finish().prints("hello");
            } else {
                process.finish().fails();
                host.set_nonblocking(true).unwrap();
                assert!(host.accept().is_err());
            }
        }
    });
}

#[test]
#[ignore = "slow: races 1,000 binds"]
fn a_socket_swapped_in_during_a_bind_stays_closed() {
    each_host(|world| {
        // A newer Landlock would hide a fault in the guard.
        world.env("PERMBOX_TEST_LANDLOCK_ABI", "2");
        // From outside, as a second sandbox could: this guard's own lock does not hold it back.
        let swap = python(
            "import os, threading as t
l = s.socket(s.AF_UNIX); l.bind('out.sock'); l.listen(); print('listening')
def accept():
    while True: l.accept()
t.Thread(target=accept).start()
while True:
    if os.path.exists('in.sock'):
        try: os.link('out.sock', 'next'); os.rename('next', 'in.sock')
        except OSError: os.unlink('next')",
        );
        let mut swapper = world.shell(&format!("exec {swap}")).spawn();
        swapper.wait_for("listening");
        let program = python(
            "import os
for _ in range(1000):
    try: s.socket(s.AF_UNIX).bind('in.sock'); os.unlink('in.sock')
    except OSError: os.path.exists('in.sock') and os.unlink('in.sock')
print('raced'); s.socket(s.AF_UNIX).connect('out.sock')",
        );
        world.inside(&program).prints("raced").is_refused();
        world.bare(&program).succeeds();
    });
}
