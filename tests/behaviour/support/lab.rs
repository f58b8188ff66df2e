//! A network of the test's own, for names and for addresses beyond loopback. Nothing can leave it.
//!
//! The test runs again in new user, mount and network namespaces. There, 203.0.113.0/24,
//! 2001:db8::/64 and 10.9.0.0/24 stand for other machines, and [`OWN_ADDRESS`] is this one's.

use std::collections::BTreeMap;
use std::net::{IpAddr, UdpSocket};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::thread;

use simple_dns::rdata::RData;
use simple_dns::{CLASS, Packet, PacketFlag, QTYPE, RCODE, ResourceRecord, TYPE};

use crate::support::{World, each_host, require, require_user_namespaces, which};

pub const OWN_ADDRESS: &str = "198.51.100.1";
const MARKER: &str = "PERMBOX_TEST_IN_LAB";

const SET_UP: &str = r#"
set -e
PATH=$PATH:/usr/sbin:/sbin
ip link set lo up
ip link add lab0 type veth peer name lab1
ip link set lab0 up
ip address add 198.51.100.1/32 dev lab0
for network in 203.0.113.0/24 10.9.0.0/24 2001:db8::/64; do ip route add local $network dev lo; done
echo 0 >/proc/sys/net/ipv4/ip_unprivileged_port_start
replace() { printf "$2" >"$0/$1" && mount --bind "$0/$1" "/etc/$1"; }
replace hosts '127.0.0.1 localhost\n::1 localhost\n'
replace resolv.conf 'nameserver 127.0.0.1\nsearch .\n'
replace nsswitch.conf 'hosts: files dns\npasswd: files\ngroup: files\n'
replace passwd 'tester:*:1000:1000::/:/bin/sh\n'
if [ -d /run/nscd ]; then mount -t tmpfs none /run/nscd; fi
exec setpriv --inh-caps=-all --ambient-caps=-all "$@"
"#;

const RECORDS: [(&str, &str); 10] = [
    ("web.example.test", "203.0.113.10"),
    ("other.example.test", "203.0.113.11"),
    ("six.example.test", "2001:db8::10"),
    // The first address of this one has no route.
    ("patchy.example.test", "192.0.2.1 203.0.113.12"),
    ("public.wild.test", "203.0.113.20"),
    ("private.wild.test", "10.9.0.20"),
    ("own.wild.test", OWN_ADDRESS),
    ("loop.wild.test", "127.0.0.1"),
    ("mapped.wild.test", "::ffff:127.0.0.1"),
    ("proxy.example.test", "10.9.0.8"),
];

/// Runs `test` in each host mode, in a lab. `tools` are the programs that it needs.
pub fn in_lab(tools: &[&str], test: impl Fn(&mut World, &Resolver)) {
    if std::env::var_os(MARKER).is_some() {
        UdpSocket::bind((OWN_ADDRESS, 0)).expect("to be in the lab");
        let resolver = Resolver::start();
        return each_host(|world| {
            resolver.queries();
            test(world, &resolver);
        });
    }
    if !["unshare", "ip", "mount", "setpriv"]
        .iter()
        .chain(tools)
        .all(|tool| require(tool))
    {
        return;
    }
    if !require_user_namespaces() {
        return;
    }
    let files = tempfile::tempdir().unwrap();
    let mut command = Command::new(which("unshare").unwrap());
    command.args([
        "--map-user=1000",
        "--map-group=1000",
        "--keep-caps",
        "--mount",
        "--net",
    ]);
    command
        .args(["sh", "-c", SET_UP])
        .arg(files.path())
        .arg(std::env::current_exe().unwrap());
    command.args([
        "--include-ignored",
        "--exact",
        thread::current().name().unwrap(),
    ]);
    if nix::unistd::geteuid().is_root() && std::env::var_os("PERMBOX_TEST_DIR").is_none() {
        command.env("PERMBOX_TEST_DIR", "/home");
    }
    let output = command.env(MARKER, "1").output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.success() && report.contains(" 1 passed"),
        "{report}"
    );
}

/// The lab's only nameserver.
#[derive(Clone, Default)]
pub struct Resolver {
    records: Arc<Mutex<BTreeMap<String, String>>>,
    queries: Arc<Mutex<Vec<String>>>,
}

impl Resolver {
    fn start() -> Self {
        let resolver = Self::default();
        for (name, addresses) in RECORDS {
            resolver.set(name, addresses);
        }
        let (socket, serving) = (UdpSocket::bind("127.0.0.1:53").unwrap(), resolver.clone());
        thread::spawn(move || {
            let mut buffer = [0; 1024];
            while let Ok((length, client)) = socket.recv_from(&mut buffer) {
                socket
                    .send_to(&serving.answer(&buffer[..length]), client)
                    .unwrap();
            }
        });
        resolver
    }

    pub fn set(&self, name: &str, addresses: &str) {
        self.records
            .lock()
            .unwrap()
            .insert(name.into(), addresses.into());
    }

    /// The names asked for since the last call, each once.
    pub fn queries(&self) -> Vec<String> {
        let mut names = std::mem::take(&mut *self.queries.lock().unwrap());
        names.sort();
        names.dedup();
        names
    }

    fn answer(&self, query: &[u8]) -> Vec<u8> {
        let mut reply = Packet::parse(query).unwrap().into_reply();
        reply.set_flags(PacketFlag::RECURSION_AVAILABLE);
        let question = reply.questions[0].clone();
        let name = question.qname.to_string();
        let addresses = self.records.lock().unwrap().get(&name).cloned();
        self.queries.lock().unwrap().push(name);
        if addresses.is_none() {
            *reply.rcode_mut() = RCODE::NameError;
        }
        for address in addresses.unwrap_or_default().split_whitespace() {
            let data = match (address.parse().unwrap(), question.qtype) {
                (IpAddr::V4(address), QTYPE::TYPE(TYPE::A)) => RData::A(address.into()),
                (IpAddr::V6(address), QTYPE::TYPE(TYPE::AAAA)) => RData::AAAA(address.into()),
                _ => continue,
            };
            reply.answers.push(ResourceRecord::new(
                question.qname.clone(),
                CLASS::IN,
                0,
                data,
            ));
        }
        reply.build_bytes_vec().unwrap()
    }
}
