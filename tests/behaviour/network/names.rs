//! Hosts beyond this machine: what is judged, and what a resolver gets to see.

use std::net::UdpSocket;

use serde_json::json;

use super::servers::{Server, browse};
use super::{DIRECT, PROXIED, allowing, python};
use crate::support::lab::{OWN_ADDRESS, in_lab};

#[test]
fn an_allowed_host_answers_and_another_never_reaches_the_resolver() {
    in_lab(&[], |world, resolver| {
        let web = Server::web("[::]:80");
        let inside = |line: String| allowing(world, &["web.example.test"], &line);
        for client in [PROXIED, DIRECT] {
            inside(format!("{client} http://WEB.example.test./")).prints("served at 203.0.113.10");
            inside(format!("{client} http://other.example.test/"))
                .fails()
                .says("permbox allow other.example.test");
            for address in ["203.0.113.10", "0xcb.0.28938", "[::ffff:203.0.113.10]"] {
                inside(format!("{client} http://{address}/"))
                    .fails()
                    .says("203.0.113.10:80");
            }
        }
        inside(format!("{PROXIED} -p http://other.example.test/"))
            .fails()
            .says("403");
        inside(python("s.gethostbyname('secret.web.example.test')"))
            .fails()
            .says("not known");
        assert_eq!(resolver.queries(), ["web.example.test"]);
        assert_eq!(web.requests().len(), 2);
        world
            .bare(&format!("{DIRECT} http://other.example.test/"))
            .prints("served");
        assert_eq!(resolver.queries(), ["other.example.test"]);
    });
}

#[test]
fn a_kept_connection_is_no_way_to_another_host() {
    in_lab(&[], |world, _| {
        let web = Server::web("[::]:80");
        let urls = "web.example.test public.wild.test other.example.test";
        allowing(world, &["web.example.test", "*.wild.test"], &format!("{PROXIED} -w '%{{num_connects}} ' {urls}"))
            .prints("served at 203.0.113.10\n1 served at 203.0.113.20\n0 permbox: refused other.example.test:80");
        assert_eq!(web.requests().len(), 2);
    });
}

#[test]
fn the_resolved_address_is_judged() {
    in_lab(&[], |world, _| {
        let _web = Server::web("[::]:80");
        for (label, by_wildcard, by_name, when_open) in [
            ("public", true, true, true),
            ("private", false, true, true),
            ("own", false, true, false),
            ("loop", false, false, false),
            ("mapped", false, false, false),
        ] {
            let name = format!("{label}.wild.test");
            let line = format!("{PROXIED} {name} && echo proxied; {DIRECT} {name} && echo direct");
            world.bare(&line).prints("direct");
            for (options, is_reached) in [
                (["--allow-host", "*.wild.test"], by_wildcard),
                (["--allow-host", &name], by_name),
                (["--net", "open"], when_open),
            ] {
                let output = world.sandboxed(&options, &line).run();
                match is_reached {
                    true => output.prints("proxied").prints("direct"),
                    false => output.prints("the name leads to").never_shows("served"),
                };
            }
        }
    });
}

#[test]
fn ipv6_follows_the_same_rules() {
    in_lab(&[], |world, _| {
        let _web = Server::web("[::]:80");
        for client in [PROXIED, DIRECT] {
            let inside = |host| {
                allowing(
                    world,
                    &["six.example.test", "[2001:db8::1]:80"],
                    &format!("{client} {host}"),
                )
            };
            inside("six.example.test").prints("served at 2001:db8::10");
            inside("[2001:DB8:0::1]").prints("served at 2001:db8::1");
            inside("[2001:db8::10]").fails().says("[2001:db8::10]:80");
        }
    });
}

#[test]
fn udp_leaves_not_even_for_an_allowed_host() {
    in_lab(&[], |world, _| {
        let server = UdpSocket::bind("[::]:5353").unwrap();
        for (family, address) in [("AF_INET", "203.0.113.10"), ("AF_INET6", "2001:db8::10")] {
            let send = |word| {
                python(&format!(
                    "s.socket(s.{family}, s.SOCK_DGRAM).sendto(b'{word}', ('{address}', 5353))"
                ))
            };
            allowing(world, &[address], &send("in")).fails();
            world.bare(&send("out")).succeeds();
            let mut buffer = [0; 3];
            server.recv(&mut buffer).unwrap();
            assert_eq!(&buffer, b"out");
        }
    });
}

#[test]
fn a_name_keeps_working_through_failures_and_a_move() {
    in_lab(&[], |world, resolver| {
        let _web = Server::web("[::]:80");
        resolver.set("moving.example.test", "");
        let until = |address| {
            format!("until {DIRECT} moving.example.test | grep {address}; do sleep 0.2; done")
        };
        let line = format!(
            "{PROXIED} patchy.example.test moving.example.test; {}; {}",
            until("113.30"),
            until("113.31")
        );
        let mut sandbox = world
            .sandboxed(&["--allow-host", "*.example.test"], &line)
            .spawn();
        sandbox
            .wait_for("served at 203.0.113.12")
            .wait_for("cannot reach moving.example.test");
        for address in ["203.0.113.30", "203.0.113.31"] {
            resolver.set("moving.example.test", address);
            sandbox.wait_for(address);
        }
        sandbox.finish().succeeds();
    });
}

#[test]
fn a_deny_rule_wins_and_net_none_closes_everything() {
    in_lab(&[], |world, resolver| {
        let _web = Server::web("[::]:80");
        world.settings(json!({"permissions": {"deny": ["WebFetch(domain:other.example.test)"]}}));
        for client in [PROXIED, DIRECT] {
            let fetch = |net, host| {
                let options = ["--allow-host", "*.example.test", "--net", net];
                world.sandboxed(&options, &format!("{client} {host}")).run()
            };
            for net in ["gate", "open"] {
                fetch(net, "web.example.test").prints("served");
                fetch(net, "other.example.test")
                    .fails()
                    .says("WebFetch(domain:other.example.test)");
            }
            fetch("open", "203.0.113.99").prints("served");
            for own in [OWN_ADDRESS, "localhost"] {
                fetch("open", own).fails().never_shows("served");
            }
            assert!(
                !resolver
                    .queries()
                    .contains(&"other.example.test".to_owned())
            );
            fetch("none", "web.example.test").fails().says("--net none");
            assert!(resolver.queries().is_empty());
        }
    });
}

#[test]
fn only_a_published_port_is_reached_from_other_machines() {
    in_lab(&[], |world, _| {
        let line = "python3 -um http.server --bind 0.0.0.0 8000 & read done";
        for (options, is_exposed) in [(&[][..], false), (&["--publish", "8000"], true)] {
            let mut sandbox = world.sandboxed(options, line).spawn();
            sandbox.wait_for("Serving HTTP");
            assert!(browse("127.0.0.1:8000").unwrap().contains("200 OK"));
            let from_afar = browse(&format!("{OWN_ADDRESS}:8000"));
            assert_eq!(
                from_afar.is_ok_and(|page| page.contains("200 OK")),
                is_exposed
            );
            sandbox.send("\n").finish().succeeds();
        }
        let both_families = python(
            "v6 = s.socket(s.AF_INET6); v6.bind(('::1', 8001)); v6.listen(); s.create_server(('127.0.0.1', 8001))",
        );
        world
            .sandboxed(&["--publish", "8001"], &both_families)
            .run()
            .succeeds();
    });
}
