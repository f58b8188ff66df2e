//! Real clients reach an allowed host, whether or not they know of proxies, and no other.

use std::net::TcpStream;
use std::path::PathBuf;

use serde_json::json;

use super::servers::Server;
use super::{DIRECT, PROXIED, allowing};
use crate::support::lab::in_lab;
use crate::support::{Process, World, eventually, skip, which};

const HOST: &str = "web.example.test";

/// `line` fails while the host is not allowed, and then prints `expected`.
#[track_caller]
fn needs_the_host(world: &World, line: &str, expected: &str) {
    world
        .inside(line)
        .fails()
        .says(&format!("permbox allow {HOST}"));
    allowing(world, &[HOST], line).succeeds().prints(expected);
}

/// Serves `~/site` over HTTPS, with a private authority that the usual variables name.
fn start_site(world: &mut World) -> Process {
    world
        .write("~/site/index.html", "front page")
        .write("~/server.py", include_str!("https_server.py"));
    world.setup(
        "cd && openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out ca.pem \
         -subj /CN=lab -addext 'subjectAltName=DNS:*.example.test'",
    );
    for variable in [
        "CURL_CA_BUNDLE",
        "GIT_SSL_CAINFO",
        "NODE_EXTRA_CA_CERTS",
        "PIP_CERT",
        "npm_config_cafile",
    ] {
        world.env(variable, world.path("~/ca.pem"));
    }
    let mut server = world
        .shell("exec python3 ../server.py ../ca.pem ../key.pem")
        .cwd("~/site")
        .spawn();
    server.wait_for("listening");
    server
}

/// Starts a server and waits until its port is open.
fn start(world: &World, line: &str, port: u16) -> Process {
    let is_open = || TcpStream::connect(("127.0.0.1", port)).is_ok();
    eventually("the previous server is gone", || !is_open());
    let server = world.shell(line).spawn();
    eventually(line, is_open);
    server
}

#[test]
#[ignore = "slow: needs ip and openssl"]
fn the_tls_name_must_agree_with_the_tunnel() {
    in_lab(&["openssl"], |world, _| {
        let _site = start_site(world);
        for client in [PROXIED, DIRECT] {
            needs_the_host(world, &format!("{client} https://{HOST}"), "front page");
            let fronted = format!("{client} --connect-to ::{HOST}: https://other.example.test");
            world.bare(&fronted).prints("front page");
            allowing(world, &[HOST], &fronted)
                .fails()
                .says("access denied")
                .says("TLS server name");
        }
    });
}

#[test]
#[ignore = "slow: needs ip, openssl and node"]
fn node_fetch_works() {
    in_lab(&["openssl", "node"], |world, _| {
        let _site = start_site(world);
        let line = format!(
            "node -e 'fetch(`https://{HOST}`).then(reply => reply.text()).then(console.log)'"
        );
        needs_the_host(world, &line, "front page");
    });
}

#[test]
#[ignore = "slow: needs ip and a JDK"]
fn the_jvm_works() {
    in_lab(&["java", "javac"], |world, _| {
        let _web = Server::web("[::]:80");
        let program = "class Get { public static void main(String[] urls) throws Exception {
            java.net.InetAddress.getLocalHost();
            java.net.URI.create(urls[0]).toURL().openStream().transferTo(System.out); } }";
        world.write("Get.java", program).setup("javac Get.java");
        needs_the_host(
            world,
            &format!("java Get http://{HOST}/"),
            "served at 203.0.113.10",
        );
    });
}

#[test]
#[ignore = "slow: needs ip and openssl"]
fn git_clones_over_https() {
    in_lab(&["openssl"], |world, _| {
        let _site = start_site(world);
        world
            .write("file", "cloned")
            .commit()
            .setup("git clone -q --bare . ~/site/a.git");
        needs_the_host(
            world,
            &format!("git clone https://{HOST}/a.git copy && cat copy/file"),
            "cloned",
        );
    });
}

#[test]
#[ignore = "slow: needs ip, ssh and sshd"]
fn git_clones_over_ssh() {
    in_lab(&["ssh", "sshd"], |world, _| {
        world
            .write("file", "cloned")
            .commit()
            .setup("git clone -q --bare . ~/a.git");
        world.setup(
            "ssh-keygen -q -t ed25519 -N '' -f ~/host && ssh-keygen -q -t ed25519 -N '' -f key",
        );
        world.setup(&format!("echo {HOST} $(cat ~/host.pub) >known"));
        let sshd = which("sshd").unwrap();
        let options = "-De -f /dev/null -h ~/host -o AuthorizedKeysFile=$PWD/key.pub -o StrictModes=no -o PidFile=none";
        let _server = start(world, &format!("exec {} {options}", sshd.display()), 22);
        world.env(
            "GIT_SSH_COMMAND",
            "ssh -F /dev/null -i key -o UserKnownHostsFile=known -o BatchMode=yes",
        );
        needs_the_host(
            world,
            &format!("git clone {HOST}:$HOME/a.git copy && cat copy/file"),
            "cloned",
        );
    });
}

/// Debian keeps the server's programs off PATH.
fn postgres_folder() -> Option<PathBuf> {
    let version = std::fs::read_dir("/usr/lib/postgresql")
        .ok()
        .and_then(|mut versions| versions.next()?.ok());
    let debian = version
        .map(|version| version.path().join("bin"))
        .filter(|bin| bin.join("initdb").exists());
    debian.or_else(|| Some(which("initdb")?.parent()?.to_owned()))
}

#[test]
#[ignore = "slow: needs ip and PostgreSQL"]
fn psql_works() {
    let Some(folder) = postgres_folder() else {
        skip("PostgreSQL's server is not installed");
        return;
    };
    in_lab(&["psql"], |world, _| {
        let bin = folder.display();
        world.setup(&format!(
            "{bin}/initdb -N ~/db && echo 'host all all all trust' >~/db/pg_hba.conf"
        ));
        let mut server = start(
            world,
            &format!("exec {bin}/postgres -D ~/db -h '*' -k ''"),
            5432,
        );
        eventually("the database is up", || {
            world.bare("psql -h localhost -c '' postgres").status == 0
        });
        needs_the_host(
            world,
            &format!("psql -h {HOST} -Atc 'select inet_server_addr()' postgres"),
            "203.0.113.10",
        );
        allowing(
            world,
            &["localhost:5432"],
            "psql -h localhost -Atc 'select 6 * 7' postgres",
        )
        .prints("42");
        server.signal(nix::sys::signal::Signal::SIGINT);
        server.finish().succeeds();
    });
}

#[test]
#[ignore = "slow: needs ip, openssl and npm"]
fn npm_installs() {
    in_lab(&["openssl", "npm"], |world, _| {
        let _site = start_site(world);
        let mut package = json!({"name": "tiny", "version": "1.0.0"});
        world
            .write("~/package/package.json", package.to_string())
            .write("~/package/index.js", "console.log('installed')");
        world
            .setup("cd && tar czf site/tiny.tgz package")
            .write("package.json", "{}");
        package["dist"] = json!({"tarball": format!("https://{HOST}/tiny.tgz")});
        let listing = json!({"name": "tiny", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": package}});
        world.write("~/site/tiny", listing.to_string());
        let line = format!(
            "npm install --no-audit --registry https://{HOST} tiny && node -e 'require(`tiny`)'"
        );
        needs_the_host(world, &line, "installed");
    });
}

#[test]
#[ignore = "slow: needs ip, openssl and pip"]
fn pip_installs() {
    in_lab(&["openssl", "pip"], |world, _| {
        let _site = start_site(world);
        world
            .write("~/wheel/tiny.py", "print('imported')")
            .mkdir("~/site/tiny");
        for (file, content) in [
            (
                "METADATA",
                "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n",
            ),
            (
                "WHEEL",
                "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            ),
            ("RECORD", ""),
        ] {
            world.write(format!("~/wheel/tiny-1.dist-info/{file}"), content);
        }
        world.setup("cd ~/wheel && python3 -m zipfile -c ../site/tiny/tiny-1-py3-none-any.whl *");
        let line =
            format!("pip install --retries 0 -i https://{HOST} -t lib tiny && python3 lib/tiny.py");
        needs_the_host(world, &line, "imported");
    });
}
