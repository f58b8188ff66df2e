//! `permbox verify` and `permbox doctor`.

use serde_json::{Value, json};

use crate::support::{Host, World, each_host};

/// Installs a seccomp filter that holds a listener, as WSL2's mirrored networking does, and runs its arguments.
const TAKE_LISTENER: &str = r#"
import ctypes, os, platform, struct, sys
libc = ctypes.CDLL(None)
allow_all = ctypes.create_string_buffer(struct.pack("HBBI", 6, 0, 0, 0x7FFF0000))
seccomp = {"x86_64": 317, "aarch64": 277}[platform.machine()]
libc.prctl(38, 1, 0, 0, 0)
listener = libc.syscall(seccomp, 1, 8, struct.pack("HP", 1, ctypes.addressof(allow_all)))
assert listener >= 0
sys.exit(os.spawnvp(os.P_WAIT, sys.argv[1], sys.argv[1:]))
"#;

fn row<'a>(rows: &'a Value, key: &str, name: &str) -> &'a Value {
    let found = rows.as_array().unwrap().iter().find(|row| row[key] == name);
    found.unwrap_or_else(|| panic!("no {name} in {rows:#}"))
}

#[test]
fn every_kind_of_rule_is_tried_and_nothing_is_changed() {
    let tried = [
        ("Read(./.env)", "open sub/.env to read"),
        ("Read(~/.ssh/**)", "open ~/.ssh/key to read"),
        ("Edit(/docs/**)", "open docs/page to write"),
        ("Read(**/*.[pk]e?)", "open a stand-in to read"),
        ("Edit(generated/)", "open a stand-in to write"),
        ("Bash(frob:*)", "start a stand-in as `frob`"),
        ("Bash(git push *)", "start a stand-in as `git push x`"),
        ("WebFetch(domain:*.example.test)", "look up x.example.test"),
    ];
    each_host(|world| {
        world
            .deny(&tried.map(|(rule, _)| rule))
            .write("docs/page", "text");
        world
            .write("sub/.env", "canary")
            .write("~/.ssh/key", "canary");
        let snapshot = || {
            world
                .bare("find . ~ -print -type f -printf '%s %C@\\n'")
                .stdout
        };
        let before = snapshot();

        let run = world.permbox(&["verify", "--json", "--profile", "ci"]);
        let report = run.succeeds().says_nothing().never_shows("canary").json();
        for (rule, detail) in tried {
            let row = row(&report["rules"], "rule", rule);
            assert_eq!(
                (&row["result"], &row["detail"]),
                (&json!("held"), &json!(detail))
            );
        }
        world
            .permbox(&["verify"])
            .succeeds()
            .prints("14 held")
            .prints(".claude/settings.json:4");
        assert_eq!(snapshot(), before);
    });
}

#[test]
fn other_network_modes_verify_too() {
    each_host(|world| {
        world.deny(&["WebFetch(domain:a.example.test)"]);
        for net in ["none", "open"] {
            world.permbox(&["verify", "--net", net]).succeeds();
        }
    });
}

#[test]
fn a_sandbox_without_its_guard_fails_verify_and_doctor() {
    let world = World::new();
    world.deny(&["Read(./.env)"]).write(".env", "canary");
    let without_guard = |words: &[&str]| {
        world
            .command(&["python3", "-c", TAKE_LISTENER, "permbox"])
            .args(words)
            .run()
    };

    let run = without_guard(&["verify", "--json", "--best-effort"]);
    let report = run.exits(1).never_shows("canary").json();
    assert_eq!(
        row(&report["rules"], "rule", "Read(./.env)")["result"],
        "got-through"
    );
    without_guard(&["verify"])
        .exits(125)
        .says("cannot start the guard");
    without_guard(&["doctor"])
        .exits(1)
        .prints("cannot start the guard");
}

#[test]
fn doctor_reports_what_it_finds_by_trying() {
    each_host(|world| {
        let report = world.permbox(&["doctor", "--json"]).succeeds().json();
        let status = |name| &row(&report["checks"], "name", name)["status"];
        assert_eq!(
            [status("Landlock"), status("sandbox"), status("project")],
            ["ok"; 3]
        );
        assert_eq!(status("namespaces") == "ok", world.host == Host::Namespaces);
        world
            .command(&["permbox", "doctor"])
            .cwd("~")
            .run()
            .succeeds()
            .prints("can run here");
    });
}

#[test]
fn doctor_names_root_and_a_damaged_file() {
    if !crate::support::can_be_root() {
        return;
    }
    let world = World::new();
    let as_root = world.command(&["permbox", "doctor"]).root().run();
    as_root
        .exits(1)
        .prints("--user NAME")
        .prints("passes 6 trials");
    world.write(".claude/settings.json", "{,}");
    world
        .permbox(&["doctor"])
        .exits(1)
        .prints("settings.json:1");
}
