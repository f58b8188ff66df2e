//! Claude Code's own settings under `permbox run`: damaged files, `--settings`, `env` blocks and its built-in sandbox.

use serde_json::json;

use crate::support::World;
use crate::support::claude::{Api, BYPASS, bash, tool};

#[test]
fn a_damaged_file_stops_the_launch_with_its_position() {
    let world = World::new();
    let local = ".claude/settings.local.json";
    world.write(local, "{\n  \"permissions\": {\"deny\": [\"Read(a)\",]}\n}");
    world
        .inside("echo ran")
        .exits(125)
        .says("settings.local.json:2:37: JSON allows no trailing comma")
        .never_shows("ran\n");
    world.setup(&format!("rm {local} && mkfifo {local}"));
    world
        .inside("echo ran")
        .exits(125)
        .says("not a regular file");
    world.setup(&format!("rm {local} && touch {local}"));
    world.inside("echo ran").succeeds().prints("ran");
}

#[test]
#[ignore = "slow: needs Claude Code"]
fn the_built_in_sandbox_and_env_blocks_give_way_and_own_settings_stay() {
    let mut world = World::new();
    let read = |name| tool("Read", json!({"file_path": world.path(name)}));
    let calls = [
        read("ci/key"),
        read("key"),
        bash("echo proxy=$HTTPS_PROXY other=$OTHER own=$OWN"),
    ];
    let Some(api) = Api::start(&mut world, &calls) else {
        return;
    };
    world.settings(json!({
        "sandbox": {"enabled": true, "failIfUnavailable": true},
        "env": {"HTTPS_PROXY": "http://127.0.0.1:1", "CLAUDE_CODE_SUBPROCESS_ENV_SCRUB": "1", "OTHER": "kept"},
    }));
    world.write("ci/key", "canary").write("key", "plain-text");
    let own = |rule| json!({"permissions": {"deny": [rule]}, "env": {"OWN": "kept"}}).to_string();
    world.write("ci/own.json", own("Read(/key)"));
    let proxy = world.inside("printf %s $HTTPS_PROXY").stdout;

    for settings in ["ci/own.json", &own("Read(ci/key)")] {
        let command = world.command(&[
            "permbox",
            "run",
            "--",
            "claude",
            "-p",
            "go",
            "--settings",
            settings,
        ]);
        command
            .args(&BYPASS)
            .run()
            .succeeds()
            .says("built-in sandbox");
        let heard = api.heard();
        assert!(
            heard.contains("denied by your permission settings") && !heard.contains("canary"),
            "{heard}"
        );
        assert!(
            heard.contains("plain-text")
                && heard.contains(&format!("proxy={proxy} other=kept own=kept")),
            "{heard}"
        );
    }
}

#[test]
fn a_null_port_costs_neither_the_launch_nor_the_files_rules() {
    let world = World::new();
    let with_port = |port| {
        let sandbox = json!({"network": {"httpProxyPort": port}});
        world.settings(json!({"permissions": {"deny": ["Read(.env)"]}, "sandbox": sandbox}));
        world.write(".env", "canary").inside("echo ran; cat .env")
    };
    let run = with_port(json!(null));
    run.prints("ran").is_refused().never_shows("canary");
    run.says("Claude Code ignores this file");
    with_port(json!("8080")).exits(125);
}
