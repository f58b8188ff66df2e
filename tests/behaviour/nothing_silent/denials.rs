//! The denial log, the exit summary and `permbox log`.

use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use crate::support::secrets::{entries, with_secret};
use crate::support::{World, each_host, eventually};

const LOGS: &str = "~/.local/state/permbox/projects/*/logs/*";

fn logged(world: &World) -> Vec<Value> {
    entries(&world.permbox(&["log", "--json"]).succeeds().stdout)
}

#[test]
fn a_refusal_is_recorded_once_with_its_rule_and_count() {
    each_host(|world| {
        let run = with_secret(world).inside("cat .env; cat .env; cat .env; echo out");
        run.succeeds().prints_only("out").says("3 refusals");
        run.says("./.env  (cat, 3 times)")
            .says("Read(./.env)  (./.claude/settings.json:4)");

        let [entry] = &logged(world)[..] else {
            panic!("expected one entry: {:?}", logged(world))
        };
        assert_eq!(entry["kind"], "read");
        assert_eq!(entry["target"], json!(world.path(".env")));
        assert_eq!(
            (&entry["program"], &entry["count"]),
            (&json!("cat"), &json!(3))
        );
        assert_eq!(entry["rule"], "Read(./.env)");
        assert!(
            ["time", "source", "fix"]
                .iter()
                .all(|key| entry[key].is_string())
        );
        world
            .permbox(&["log"])
            .succeeds()
            .prints("./.env  (cat, 3 times)");
    });
}

#[test]
fn writes_programs_and_hosts_are_recorded() {
    each_host(|world| {
        world.deny(&["Bash(frob *)"]).script("frob", "#!/bin/sh\n");
        world
            .inside("touch ~/new; ./frob; curl -s http://a.example.test; true")
            .succeeds();
        let kinds: Vec<_> = logged(world)
            .iter()
            .map(|entry| entry["kind"].clone())
            .collect();
        assert_eq!(kinds, ["write", "exec", "connect"]);
    });
}

#[test]
fn an_ordinary_error_is_not_blamed_on_permbox() {
    each_host(|world| {
        world.write("closed", "x").setup("chmod 0 closed");
        let run = world
            .sandboxed(
                &["--fail-on-denial"],
                "cat closed missing; git status; python3 -c 'import json'",
            )
            .run();
        run.succeeds()
            .says("Permission denied")
            .never_shows("refusal");
        assert_eq!(logged(world), [] as [Value; 0]);
    });
}

#[test]
fn a_clean_run_leaves_no_log_and_quiet_drops_the_summary() {
    let world = World::new();
    with_secret(&world).inside("true").succeeds();
    assert!(!world.exists("~/.local"));
    world.permbox(&["log"]).succeeds().says("no refusals");

    world
        .sandboxed(&["--quiet"], "cat .env 2>&-")
        .run()
        .fails()
        .says_nothing();
    assert_eq!(logged(&world).len(), 1);
}

#[test]
fn a_harmless_probe_is_recorded_but_kept_out_of_the_way() {
    let world = World::new();
    world.write("~/.bash_history", "canary");
    let run = world
        .sandboxed(&["--fail-on-denial"], "cat ~/.bash_history; true")
        .run();
    run.succeeds().never_shows("canary").never_shows("refusal");
    world.permbox(&["log"]).never_shows(".bash_history");
    world
        .permbox(&["log", "--probes"])
        .prints("~/.bash_history  (cat, harmless)");
}

#[test]
fn a_flood_is_counted_in_a_small_log() {
    let world = World::new();
    let flood = "import contextlib, os\nfor n in range(3000):\n  \
        with contextlib.suppress(PermissionError): open(os.path.expanduser(f'~/{n}'), 'w')";
    let run = world.write("flood.py", flood).inside("python3 flood.py");
    run.succeeds().says("3000 refusals");
    assert!(run.stderr.lines().count() < 25, "{run}");
    let entries = logged(&world);
    assert!(entries.len() < 700);
    assert_eq!(
        entries
            .iter()
            .map(|entry| entry["count"].as_u64().unwrap())
            .sum::<u64>(),
        3000
    );
}

#[test]
fn a_log_that_cannot_be_written_costs_neither_the_run_nor_the_verdict() {
    let world = World::new();
    with_secret(&world).mkdir("~/.local/state/permbox");
    // With no room for one byte, every write to a file fails as on a full disk.
    let full =
        "trap '' XFSZ; ulimit -f 0; permbox run --fail-on-denial -- sh -c 'cat .env; echo went on'";
    let run = world.bare(full);
    run.exits(77)
        .prints("went on")
        .says("./.env")
        .says("cannot save the denial log");
    world.permbox(&["log"]).succeeds();
}

#[test]
fn the_log_is_out_of_the_sandboxs_reach_and_a_newer_one_is_refused() {
    let world = World::new();
    with_secret(&world).inside("cat .env").is_refused();
    let log = world
        .bare(&format!("ls {LOGS}"))
        .succeeds()
        .stdout
        .trim()
        .to_owned();
    world.inside(&format!("echo >{log}")).is_refused();
    world.write(&log, "{\"version\":2}\n");
    world.permbox(&["log"]).exits(125).says("upgrade permbox");
}

#[test]
fn follow_shows_a_refusal_while_the_run_goes_on() {
    let world = World::new();
    let mut follower = with_secret(&world)
        .command(&["permbox", "log", "--follow"])
        .spawn();
    let mut run = world
        .sandboxed(&[], "cat .env; cat .env; read line; touch ~/late")
        .spawn();
    follower.wait_for("./.env");
    run.send("\n").finish().is_refused();
    follower.wait_for("~/late");
    assert_eq!(follower.stdout().matches("read    ./.env").count(), 1);
}

#[test]
fn a_chosen_log_in_the_workspace_cannot_be_forged_by_another_sandbox() {
    let forgeries = [
        "echo '{}' >out.jsonl",
        "rm out.jsonl",
        "chmod 0 out.jsonl",
        "rm out.jsonl && mkfifo out.jsonl",
        "ln -sf ~/victim out.jsonl",
        "ln -f kept out.jsonl",
    ];
    each_host(|world| {
        with_secret(world)
            .write("~/victim", "mine")
            .write("kept", "mine");
        for forgery in forgeries {
            let options = ["--fail-on-denial", "--log", "out.jsonl"];
            let mut run = world
                .sandboxed(&options, "cat .env; echo ready; read line")
                .spawn();
            run.wait_for("ready");
            world.inside(forgery).succeeds();
            run.send("\n").finish().exits(77);
            let log = entries(&world.read("out.jsonl"));
            assert_eq!(
                (log.len(), &log[0]["rule"]),
                (1, &json!("Read(./.env)")),
                "{forgery}"
            );
            assert_eq!(
                [world.read("~/victim"), world.read("kept")],
                ["mine", "mine"]
            );
        }
    });
}

#[test]
fn a_chosen_log_follows_no_link_that_a_sandbox_could_plant() {
    let world = World::new();
    let run = |log, line| {
        world
            .sandboxed(&["--fail-on-denial", "--log", log], line)
            .run()
    };
    with_secret(&world).write("~/logs/victim", "mine");
    symlink(world.path("~/logs/victim"), world.path("file")).unwrap();
    symlink(world.path("~/logs"), world.path("folder")).unwrap();
    run("file", "true").exits(125).says("is a symlink");
    run("folder/victim", "true").exits(125).says("is a symlink");
    world.mkdir("out");
    run("out/victim", "echo >out/victim").is_refused();
    let mut moved = world
        .sandboxed(
            &["--fail-on-denial", "--log", "out/victim"],
            "echo ready; read line",
        )
        .spawn();
    moved.wait_for("ready");
    world.setup("mv out old && ln -s ~/logs out");
    moved
        .send("\n")
        .finish()
        .exits(125)
        .says("do not rely on it");
    assert_eq!(world.read("~/logs/victim"), "mine");

    symlink("logs", world.path("~/own")).unwrap();
    run("../home/own/log", "cat .env; true").exits(77);
    assert_eq!(entries(&world.read("~/logs/log")).len(), 1);
    run("/dev/stderr", "cat .env; true")
        .exits(77)
        .says(r#""kind":"read""#);
}

#[test]
fn a_rule_added_during_a_run_is_said_to_need_a_restart_and_a_removed_one_holds() {
    each_host(|world| {
        let mut run = with_secret(world)
            .sandboxed(&[], "echo ready; read line; cat .env")
            .spawn();
        run.wait_for("ready");
        world.deny(&["Read(./late.key)", "WebSearch"]);
        eventually("the log says so while the run goes on", || {
            world.permbox(&["log"]).stdout.contains("late.key")
        });
        let output = run.send("\n").finish();
        output
            .is_refused()
            .never_shows("canary")
            .never_shows("WebSearch");
        output.says("restart").says("Read(./late.key)");
        world
            .permbox(&["log"])
            .prints("added   Read(./late.key)")
            .prints("restart");
    });
}
