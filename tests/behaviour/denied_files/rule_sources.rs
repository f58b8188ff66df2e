//! Every source of deny rules that Claude Code obeys is held, named at launch, or stops the launch.

mod drift;

use std::io::{Read, Write};
use std::net::TcpListener;

use serde_json::{Value, json};

use crate::support::claude::{Api, BYPASS, bash, tool};
use crate::support::{Output, World, each_host};

const USER: &str = "~/.claude/settings.json";
const SERVER: &str = "~/.claude/remote-settings.json";

/// Starts a web server that answers "hello", and returns its host and port.
fn web_server() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let host = format!("localhost:{}", listener.local_addr().unwrap().port());
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let _ = client.read(&mut [0; 4096]);
            let _ = client.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nhello");
        }
    });
    host
}

fn fetch(world: &World, host: &str) -> Output {
    world.inside(&format!("curl -sS --fail --noproxy '' http://{host}/api"))
}

fn sandbox(sandbox: Value) -> String {
    json!({"sandbox": sandbox}).to_string()
}

fn denying(rule: &str) -> String {
    json!({"permissions": {"deny": [rule]}}).to_string()
}

/// Installs a stand-in for Claude Code that runs `line`.
fn stand_in(world: &World, line: &str) {
    world.script("../bin/claude", &format!("#!/bin/sh\n{line}\n"));
}

#[test]
fn the_sandboxs_path_rules_hold() {
    each_host(|world| {
        world
            .write("denied", "canary")
            .write("asked", "canary")
            .write("frozen", "plain");
        world
            .write("tree/open", "reopened")
            .mkdir("~/out")
            .mkdir("~/narrow");
        world.settings(json!({"sandbox": {"filesystem": {
            "deny": [world.path("denied"), {"path": ["./frozen"], "access": "write"}, "./tree"],
            "ask": [{"path": "./asked", "reason": "why"}],
            "allowRead": ["./tree/open"],
        }}}));
        let allow = json!(["~/out", {"path": "~/narrow", "access": "read"}]);
        world.write(USER, sandbox(json!({"filesystem": {"allow": allow}})));
        for line in [
            "cat denied",
            "cat asked",
            "echo >frozen",
            "echo >tree/open",
            "echo >~/narrow/x",
        ] {
            world.inside(line).is_refused().never_shows("canary");
        }
        let run = world.inside("cat frozen tree/open && echo >~/out/x");
        run.succeeds()
            .prints("plainreopened")
            .says("closed outright")
            .says("./asked");
    });
}

#[test]
fn the_sandboxs_host_rules_hold_or_close_the_whole_host() {
    let host = web_server();
    each_host(|world| {
        let with = |network: Value| {
            world.write(USER, sandbox(json!({"network": network})));
            fetch(world, &host)
        };
        let part = json!({"domain": [host], "path": "/other"});
        with(json!({"allowedDomains": [host], "deny": [host]}))
            .fails()
            .never_shows("closed outright");
        for (list, rule) in [
            ("ask", &json!(host)),
            ("ask", &part),
            ("deny", &part),
            ("allow", &part),
        ] {
            with(json!({"allowedDomains": [host], list: [rule]}))
                .fails()
                .says("closed outright");
        }
        with(json!({"allow": [part]})).fails();
        with(json!({"allow": [part, {"domain": host}]})).prints("hello");
        with(json!({"allow": [host], "deny": ["h.test/admin"]}))
            .prints("hello")
            .says("h.test/admin is not closed");

        world
            .write(USER, "{}")
            .settings(json!({"sandbox": {"network": {"allow": [host]}}}));
        fetch(world, &host).fails().says("permbox trust");
    });
}

#[test]
fn the_newer_lists_outlive_their_file_and_reach_into_inner_repositories() {
    each_host(|world| {
        world
            .settings(json!({"sandbox": {"filesystem": {"deny": ["./inner/key"]}}}))
            .commit();
        world
            .write("inner/key", "canary")
            .write("inner/plain", "plain")
            .setup("git init -q inner");
        let inner = || {
            world
                .sandboxed(&[], "cat plain key")
                .cwd(world.path("inner"))
                .run()
        };
        inner().prints("plain").is_refused().never_shows("canary");
        world.inside("git rm -q .claude/settings.json").succeeds();
        world
            .inside("cat inner/plain inner/key")
            .prints("plain")
            .is_refused()
            .never_shows("canary");
    });
}

#[test]
fn the_credential_preset_keeps_stores_closed_in_a_granted_home() {
    each_host(|world| {
        world
            .write("~/.aws/credentials", "canary")
            .write("~/notes", "plain");
        let read = |granted: &str| {
            world
                .sandboxed(&["--read", granted], "cat ~/notes ~/.aws/credentials")
                .run()
        };
        for settings in [
            json!({"credentials": {"preset": "standard"}}),
            json!({"enabled": true}),
        ] {
            world.write(USER, sandbox(settings));
            read("~").prints("plain").is_refused().never_shows("canary");
        }
        read("~/.aws").prints("canary");
        world.settings(json!({"sandbox": {"credentials": {"preset": "none"}}}));
        read("~").never_shows("canary");
        world.write(
            USER,
            sandbox(json!({"enabled": true, "credentials": {"preset": "none"}})),
        );
        read("~").prints("canary");
    });
}

#[test]
fn a_block_on_reads_outside_is_named() {
    let world = World::new();
    let key = "blockReadsOutsideWorkingDirectories";
    world.settings(json!({"permissions": {key: true}}));
    world.inside("true").succeeds().says(key);
    world.settings(json!({"permissions": {key: false}}));
    world.inside("true").succeeds().never_shows(key);
}

#[test]
fn a_strict_allowlist_leaves_out_a_trusted_projects_hosts() {
    let host = web_server();
    each_host(|world| {
        world.settings(json!({"sandbox": {"network": {"allowedDomains": [host]}}}));
        let line = format!("curl -sS --fail --noproxy '' http://{host}");
        let fetch = || world.sandboxed(&["--trust-project"], &line).run();
        fetch().prints("hello");
        world.write(USER, sandbox(json!({"network": {"strictAllowlist": true}})));
        fetch().fails();
    });
}

#[test]
fn server_managed_settings_count_as_they_do_for_the_client() {
    let (theirs, mine) = (web_server(), web_server());
    each_host(|world| {
        world.write(
            USER,
            sandbox(json!({"network": {"allowedDomains": [mine]}})),
        );
        let network = json!({"allowedDomains": [theirs], "allowManagedDomainsOnly": true});
        world.write(
            SERVER,
            sandbox(json!({"network": network, "enabled": true})),
        );
        fetch(world, &theirs).prints("hello");
        fetch(world, &mine).fails();
        stand_in(world, "echo started");
        world
            .client(&[])
            .run()
            .exits(125)
            .says("remote-settings.json turns on sandbox.enabled");

        // The client reads no cache for another provider.
        world.env("CLAUDE_CODE_USE_BEDROCK", "1");
        world.client(&[]).run().succeeds().prints("started");
        fetch(world, &theirs).fails();
        fetch(world, &mine).prints("hello");
    });
}

#[test]
fn the_managed_settings_flag_only_tightens() {
    each_host(|world| {
        world
            .write(".env", "canary")
            .write("~/notes", "canary")
            .write("plain", "plain");
        stand_in(world, "cat plain .env ~/notes");
        let settings =
            json!({"permissions": {"deny": ["Read(.env)"], "additionalDirectories": ["~"]}});
        let run = world
            .client(&["--managed-settings", &settings.to_string()])
            .run();
        run.prints("plain").is_refused().never_shows("canary");
        world.client(&[]).run().prints("canary");
    });
}

#[test]
fn arguments_from_the_environment_are_read_and_stay_there() {
    each_host(|world| {
        world.write(".env", "canary");
        stand_in(world, r#"echo "[$*] $CLAUDE_CODE_ARGS_FROM_ENV"; cat .env"#);
        let with = |arguments: Value| {
            let client = world.client(&["--args-from-env"]);
            client
                .env("CLAUDE_CODE_ARGS_FROM_ENV", arguments.to_string())
                .run()
        };
        let run = with(json!(["-p", "--settings", denying("Read(.env)")]));
        run.is_refused().never_shows("canary");
        run.prints(r#"[--args-from-env] ["-p","--settings","/"#);
        with(json!(["-p"])).prints("canary");
        with(json!("-p")).exits(125).says("a JSON list");
    });
}

#[test]
fn rules_that_come_on_stdin_stop_the_launch() {
    let world = World::new();
    stand_in(&world, "echo started");
    let with = |flag| world.client(&["--await-initialize", flag]).run();
    with("--initialize-fields=additionalDirectories,settings")
        .exits(125)
        .says("settingsDelivery");
    with("--initialize-fields=disallowedTools").exits(125);
    with("--managed-settings-in-initialize")
        .exits(125)
        .says("managedSettingsDelivery");
    with("--initialize-fields=additionalDirectories")
        .succeeds()
        .prints("started");
}

#[test]
fn the_rules_of_a_project_config_root_hold() {
    each_host(|world| {
        let root = world.path("~/trusted");
        let root = root.to_str().unwrap();
        world.write("~/trusted/.claude/settings.json", denying("Read(.env)"));
        world.write(".env", "canary").write("plain", "plain");
        stand_in(world, "cat plain .env");
        let flags = ["--project-config-root", root];
        world
            .client(&flags)
            .run()
            .exits(125)
            .says(&format!("add --read {root}"));
        let run = world
            .command(&["permbox", "run", "--read", root, "--", "claude"])
            .args(&flags)
            .run();
        run.prints("plain").is_refused().never_shows("canary");
    });
}

#[test]
#[ignore = "slow: needs Claude Code"]
fn what_the_client_denies_by_hidden_flags_no_program_can_read() {
    each_host(|world| {
        let names = ["relative", "anchored", "managed", "~/trusted/anchored"];
        let mut calls: Vec<_> = (names.iter())
            .map(|name| tool("Read", json!({"file_path": world.path(name)})))
            .collect();
        calls.push(bash(
            "python3 -c 'import os; os.system(\"cat plain rel* anch* man* ~/trusted/anch*\")'",
        ));
        let Some(api) = Api::start(world, &calls) else {
            return;
        };
        for name in names {
            world.write(name, format!("<{name}>"));
        }
        let rules = json!({"permissions": {"deny": ["Read(./relative)", "Read(/anchored)"]}});
        world
            .write("plain", "<plain>")
            .write("~/trusted/.claude/settings.json", rules.to_string());
        let (root, managed) = (world.path("~/trusted"), denying("Read(./managed)"));
        let root = root.to_str().unwrap();
        let flags = [
            "-p",
            "go",
            "--project-config-root",
            root,
            "--managed-settings",
            &managed,
        ];

        world.bare_client(&flags).args(&BYPASS).run().succeeds();
        let is_denied = |turn: &usize| {
            api.result(*turn)
                .contains("denied by your permission settings")
        };
        let denied: Vec<_> = (0..names.len())
            .filter(is_denied)
            .map(|turn| names[turn])
            .collect();
        assert_eq!(denied, ["relative", "anchored", "managed"]);

        let launcher = world.command(&["permbox", "run", "--read", root, "--", "claude"]);
        launcher.args(&flags).args(&BYPASS).run().succeeds();
        let printed = api.result(names.len());
        assert!(printed.contains("<plain>"), "{printed}");
        for name in denied {
            assert!(!printed.contains(&format!("<{name}>")), "{printed}");
        }
    });
}

#[test]
fn an_unknown_key_is_named_at_launch_and_fails_verify() {
    each_host(|world| {
        world.settings(json!({"permissions": {"// why": "", "defaultMode": "plan"}, "novel": 1}));
        world.inside("true").succeeds().never_shows("does not know");
        world.permbox(&["verify"]).succeeds();
        for (settings, name) in [
            (json!({"permissions": {"block": []}}), "`permissions.block`"),
            (
                json!({"sandbox": {"network": {"deny": [{"domain": "h.test", "port": 1}]}}}),
                "`sandbox.network.deny.port`",
            ),
            (
                json!({"sandbox": {"filesystem": {"deny": ".env"}}}),
                "that is no list",
            ),
            (
                json!({"sandbox": {"filesystem": {"deny": [{"path": 1}]}}}),
                "`path` is no string",
            ),
        ] {
            world.settings(settings);
            world
                .inside("true")
                .succeeds()
                .says("settings.json:")
                .says(name);
            world.permbox(&["verify"]).exits(1).prints(name);
        }
    });
}

#[test]
fn a_subcommand_that_must_come_first_stays_first() {
    let world = World::new();
    world.settings(json!({"sandbox": {"enabled": true}}));
    stand_in(&world, r#"echo "[$*]""#);
    world
        .client(&["daemon", "status"])
        .run()
        .prints("[daemon status]")
        .says("cannot override");
    world.client(&["-p", "daemon"]).run().prints("[--settings ");
}

#[test]
fn aliases_of_the_management_subcommands_run_outside() {
    let world = World::new();
    stand_in(&world, "echo inside=$PERMBOX.");
    for words in [
        ["plugins", "marketplace"],
        ["plugin", "i"],
        ["auto-mode", "reset"],
    ] {
        world.client(&words).run().prints("inside=.");
    }
    world.client(&["plugin", "eval"]).run().prints("inside=1.");
}

#[test]
fn output_to_a_pipe_counts_as_print_mode() {
    let world = World::new();
    let result = json!({"type": "result", "permission_denials": [{"tool_name": "Read", "tool_use_id": "1", "tool_input": {}}]});
    stand_in(&world, &format!("echo '{result}'"));
    let launcher = world.command(&["permbox", "run", "--fail-on-denial", "--", "claude", "go"]);
    launcher
        .args(&["--no-session-persistence", "--output-format", "json"])
        .run()
        .exits(77);
}
