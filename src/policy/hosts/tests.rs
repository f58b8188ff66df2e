use super::host::parse_authority;
use super::*;

fn hosts(net: Net, allowed: &[&str], denied: &[&str]) -> Hosts {
    let mut hosts = Hosts::new(net);
    for pattern in allowed {
        hosts.allow(pattern, pattern, "flag").unwrap();
    }
    for pattern in denied {
        hosts.deny(pattern, pattern, "file:1").unwrap();
    }
    hosts
}

fn judge(hosts: &Hosts, target: &str) -> Result<Grant, Cause> {
    let (host, port) = parse_authority(target).unwrap();
    hosts.judge(&host, port.unwrap())
}

fn dial(hosts: &Hosts, name: &str, address: &str, is_own: bool) -> Result<(), Cause> {
    let host = Host::parse(name).unwrap();
    let grant = hosts.judge(&host, 443).unwrap();
    hosts.judge_address(&host, 443, grant, address.parse().unwrap(), is_own)
}

#[test]
fn deny_wins_and_ports_narrow() {
    let hosts = hosts(
        Net::Gate,
        &["*.a.test", " B.test.:22 "],
        &["x.a.test", "y.a.test:25"],
    );
    assert_eq!(judge(&hosts, "y.a.test:443"), Ok(Grant::Wildcard));
    assert_eq!(judge(&hosts, "b.test:22"), Ok(Grant::Name));
    assert_eq!(judge(&hosts, "X.a.test.:443").unwrap_err().source, "file:1");
    assert_eq!(
        judge(&hosts, "y.a.test:25").unwrap_err().rule,
        "y.a.test:25"
    );
    assert_eq!(
        judge(&hosts, "b.test:23").unwrap_err().fix,
        "permbox allow b.test:23"
    );
    assert_eq!(
        judge(&hosts, "c.test:443").unwrap_err().fix,
        "permbox allow c.test"
    );
    let lookup = |name| hosts.judge_lookup(&Host::parse(name).unwrap()).is_ok();
    assert_eq!(
        ["y.a.test", "b.test", "x.a.test", "c.test"].map(lookup),
        [true, true, false, false]
    );
}

#[test]
fn the_grant_bounds_the_address() {
    let gate = hosts(Net::Gate, &["exact.test", "*.wild.test"], &["203.0.113.9"]);
    let open = hosts(Net::Open, &[], &["203.0.113.9"]);
    for (address, is_own, expected) in [
        ("203.0.113.1", false, [true, true, true]),
        ("10.0.0.1", false, [true, true, false]),
        ("203.0.113.1", true, [true, false, false]),
        ("127.0.0.1", false, [false; 3]),
        ("::ffff:169.254.169.254", false, [false; 3]),
        ("::ffff:203.0.113.9", false, [false; 3]),
    ] {
        let outcomes = [
            (&gate, "exact.test"),
            (&open, "any.test"),
            (&gate, "a.wild.test"),
        ]
        .map(|(hosts, name)| dial(hosts, name, address, is_own).is_ok());
        assert_eq!(outcomes, expected, "{address}");
    }
}

#[test]
fn the_offered_fix_opens_a_refused_address() {
    for address in ["10.0.0.1", "127.0.0.1", "fe80::1"] {
        let mut hosts = hosts(Net::Gate, &["*.wild.test"], &[]);
        let fix = dial(&hosts, "a.wild.test", address, false).unwrap_err().fix;
        let pattern = fix.trim_start_matches("permbox allow ").replace('\'', "");
        hosts.set_remembered(&[pattern]).unwrap();
        assert_eq!(dial(&hosts, "a.wild.test", address, false), Ok(()));
    }
}

#[test]
fn loopback_opens_only_by_its_own_name() {
    let hosts = hosts(Net::Open, &["*", "localhost:5432"], &[]);
    for host in [
        "localhost",
        "app.localhost",
        "127.1",
        "[::1]",
        "0.0.0.0",
        "[::ffff:127.0.0.1]",
    ] {
        assert_eq!(judge(&hosts, &format!("{host}:5432")), Ok(Grant::Address));
        let refusal = judge(&hosts, &format!("{host}:22")).unwrap_err();
        assert_eq!(refusal.fix, "permbox allow localhost:22");
    }
    assert!(judge(&hosts, "127.0.0.2:5432").is_err());
    assert!(judge(&hosts, "169.254.169.254:80").is_err());
}

#[test]
fn net_none_overrides_the_list() {
    assert!(judge(&hosts(Net::Gate, &["a.test"], &[]), "a.test:1").is_ok());
    assert!(judge(&hosts(Net::None, &["a.test"], &[]), "a.test:1").is_err());
}

#[test]
fn a_bad_pattern_is_named_with_its_cause() {
    for (pattern, cause) in [
        ("https://a.test", "leave out the scheme"),
        ("a.test:http", "port must be a number"),
        ("localhost", "localhost:PORT"),
        ("*..test", "each part"),
        ("", "empty"),
    ] {
        let error = Hosts::new(Net::Gate)
            .allow(pattern, "rule", "file:3")
            .unwrap_err();
        let message = format!("{error:#}");
        assert!(
            message.contains(cause) && message.contains("file:3"),
            "{message}"
        );
    }
}
