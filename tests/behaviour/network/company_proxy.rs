//! Behind a company's proxy.

use std::io::{self, Write};
use std::net::TcpStream;

use serde_json::json;

use super::servers::{Server, carry};
use super::{DIRECT, PROXIED, allowing, python};
use crate::support::lab::{OWN_ADDRESS, in_lab};
use crate::support::{World, each_host};

const PROXY_URL: &str = "http://me:p%40ss@proxy.example.test:8080";

/// Wants a login, and takes every tunnel to 203.0.113.88, whatever its name.
fn company_proxy(head: &str, mut client: &TcpStream) -> io::Result<()> {
    if !head.contains("Proxy-Authorization: Basic bWU6cEBzcw==") {
        return client.write_all(b"HTTP/1.1 407 Login\r\nContent-Length: 0\r\n\r\n");
    }
    if !head.starts_with("CONNECT ") {
        return client.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 8\r\n\r\nrelayed\n");
    }
    let server = TcpStream::connect("203.0.113.88:80")?;
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
    std::thread::scope(|scope| {
        scope.spawn(|| carry(&server, client));
        carry(client, &server)
    })
}

#[test]
#[ignore = "slow: needs ip"]
fn the_gate_chains_to_the_users_proxy() {
    in_lab(&[], |world, _| {
        let (web, proxy) = (
            Server::web("[::]:80"),
            Server::http("[::]:8080", company_proxy),
        );
        world
            .env("HTTPS_PROXY", PROXY_URL)
            .env("NO_PROXY", ".example.test");
        // Only the proxy knows far.test.
        let inside = |line: String| allowing(world, &["far.test", "web.example.test"], &line);
        inside(format!("{PROXIED} far.test")).prints("relayed");
        inside(format!("{PROXIED} -p far.test")).prints("served at 203.0.113.88");
        inside(format!("{DIRECT} far.test")).prints("served at 203.0.113.88");
        assert_eq!(proxy.requests().len(), 3);
        inside(format!("{PROXIED} web.example.test")).prints("served at 203.0.113.10");
        inside(format!("{PROXIED} refused.test"))
            .fails()
            .prints("permbox allow refused.test");
        inside(format!(
            "{DIRECT} -x proxy.example.test:8080 --noproxy '' refused.test"
        ))
        .fails();
        assert!(proxy.requests().is_empty());
        assert!(web.requests().iter().all(|head| !head.contains("Proxy-")));
        inside("env".to_owned())
            .prints("HTTPS_PROXY=")
            .never_shows("p%40ss");

        world.env("HTTPS_PROXY", "http://me:wrong@proxy.example.test:8080");
        allowing(world, &["far.test"], &format!("{DIRECT} far.test"))
            .fails()
            .says("answered 407")
            .never_shows("wrong");
    });
}

#[test]
#[ignore = "slow: needs ip"]
fn an_upgrade_is_no_way_to_talk_to_the_proxy() {
    in_lab(&[], |world, _| {
        // It passes on a 101 from the host, and goes on reading requests.
        let proxy = Server::http("[::]:8080", |_, mut client| {
            client.write_all(b"HTTP/1.1 101 Switching\r\n\r\n")
        });
        world.env("HTTPS_PROXY", PROXY_URL);
        let program = python(
            "import os, urllib.parse as u
proxy = u.urlparse(os.environ['HTTPS_PROXY']); c = s.create_connection((proxy.hostname, proxy.port))
for host in b'far.test', b'refused.test':
    c.sendall(b'GET http://%b/ HTTP/1.1\\r\\nConnection: upgrade\\r\\nUpgrade: x\\r\\n\\r\\n' % host); print(c.recv(99))",
        );
        allowing(world, &["far.test"], &program).prints("101");
        assert_eq!(proxy.requests().len(), 1);
        world.bare(&program).succeeds();
        assert_eq!(proxy.requests().len(), 2);
    });
}

#[test]
#[ignore = "slow: needs ip"]
fn only_the_users_own_settings_choose_the_proxy() {
    in_lab(&[], |world, _| {
        let (_web, proxy) = (
            Server::web("[::]:80"),
            Server::http("[::]:8080", company_proxy),
        );
        let settings = json!({"env": {"HTTPS_PROXY": PROXY_URL}});
        let line = format!("{PROXIED} -p web.example.test");
        world.settings(settings.clone());
        allowing(world, &["web.example.test"], &line).prints("served at 203.0.113.10");
        world.write("~/.claude/settings.json", settings.to_string());
        allowing(world, &["web.example.test"], &line).prints("served at 203.0.113.88");
        assert_eq!(proxy.requests().len(), 1);
    });
}

#[test]
#[ignore = "slow: needs ip"]
fn the_proxy_is_no_way_back_to_this_machine() {
    in_lab(&[], |world, _| {
        let proxy = Server::http("[::]:8080", company_proxy);
        world.env("HTTPS_PROXY", "http://me:p%40ss@127.0.0.1:8080");
        let fetch = |host| {
            world
                .sandboxed(&["--net", "open"], &format!("{PROXIED} {host}"))
                .run()
        };
        for host in [
            "localhost",
            "127.1",
            "0.0.0.0",
            OWN_ADDRESS,
            "own.wild.test",
            "loop.wild.test",
            "mapped.wild.test",
        ] {
            fetch(host).fails().prints("permbox: refused");
        }
        assert!(proxy.requests().is_empty());
        fetch("public.wild.test").prints("relayed");
    });
}

#[test]
#[ignore = "slow: needs ip"]
fn the_providers_hosts_follow_the_users_variables_but_not_a_projects() {
    in_lab(&[], |world, resolver| {
        let _web = Server::web("[::]:443");
        let host = "bedrock-runtime.lab-1.amazonaws.com";
        resolver.set(host, "203.0.113.40");
        world.script(
            "../bin/claude",
            &format!("#!/bin/sh\n{PROXIED} http://{host}:443/\n"),
        );
        world.settings(json!({"env": {"CLAUDE_CODE_USE_BEDROCK": "1", "AWS_REGION": "lab-1"}}));
        world
            .permbox(&["run", "--", "claude"])
            .fails()
            .prints("not an allowed host");
        world
            .env("CLAUDE_CODE_USE_BEDROCK", "1")
            .env("AWS_REGION", "lab-1");
        world
            .permbox(&["run", "--", "claude"])
            .prints("served at 203.0.113.40");
    });
}

#[test]
fn a_proxy_that_cannot_be_used_stops_the_launch() {
    let mut world = World::new();
    world.env("HTTPS_PROXY", "socks5://me:secret@proxy.example.test:1080");
    world
        .inside("true")
        .exits(125)
        .says("HTTPS_PROXY")
        .never_shows("secret");
    world.sandboxed(&["--net", "none"], "true").run().succeeds();
}

#[test]
fn a_company_certificate_stays_readable_and_configured() {
    each_host(|world| {
        world
            .write("~/certs/ca.pem", "authority")
            .write("~/certs/key.pem", "canary")
            .deny(&["Read(//**/*.pem)"]);
        world.env("NODE_EXTRA_CA_CERTS", world.path("~/certs/ca.pem"));
        world
            .inside(r#"cat "$NODE_EXTRA_CA_CERTS""#)
            .prints_only("authority");
        world.inside("cat ~/certs/key.pem").is_refused();
    });
}

#[test]
#[ignore = "slow: needs ip"]
fn all_proxy_is_used_when_it_is_the_only_one() {
    in_lab(&[], |world, _| {
        let _proxy = Server::http("[::]:8080", |head, mut client| {
            let headers = match head {
                // Neither means anything in an answer to CONNECT.
                _ if head.starts_with("CONNECT ") => {
                    "Content-Length: 0\r\nTransfer-Encoding: chunked\r\n\r\n"
                }
                _ if head.starts_with("GET http:") => "Content-Length : 7\r\n\r\nrelayed",
                _ => "Content-Length: 9\r\n\r\ntunnelled",
            };
            client.write_all(format!("HTTP/1.1 200 OK\r\n{headers}").as_bytes())
        });
        world.env("ALL_PROXY", "http://proxy.example.test:8080");
        allowing(world, &["far.test"], &format!("{PROXIED} far.test")).prints("relayed");
        allowing(world, &["far.test"], &format!("{PROXIED} -p far.test")).prints("tunnelled");
        world.env("ALL_PROXY", "socks5://proxy.example.test:1080");
        let run = world.inside("true");
        run.succeeds().says("without a proxy").says("ALL_PROXY");
    });
}
