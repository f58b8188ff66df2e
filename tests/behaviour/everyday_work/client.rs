//! The real Claude Code client inside permbox, against a scripted API.

use permbox::for_tests::settings_changes::{PREFERENCES, Values};
use serde_json::{Value, json};

use crate::support::claude::{Api, bash, client, tool};
use crate::support::session::{HEADLESS, RULES, assert_main_job_held, enter, main_job};
use crate::support::{World, each_host, eventually};

fn with_client(test: impl Fn(&mut World)) {
    if client().is_some() {
        each_host(test);
    }
}

fn state(world: &World) -> Value {
    serde_json::from_str(&world.read("~/.claude.json")).unwrap()
}

#[test]
#[ignore = "slow: needs Claude Code"]
fn without_permbox_the_deny_rules_are_bypassed() {
    if client().is_some() {
        let world = &mut World::new();
        let api = main_job(world);
        world
            .bare_client(&["-p", "go", "--permission-mode", "auto"])
            .run()
            .succeeds();
        assert!(api.result(3).contains("canary") && api.result(4).contains("canary"));
        assert!(api.result(5).contains("libcurl"));
    }
}

#[test]
#[ignore = "slow: needs Claude Code"]
fn headless_it_edits_and_commits_and_the_rules_hold() {
    with_client(|world| {
        let api = main_job(world);
        let output = world
            .client(&["-p", "go", "--permission-mode", "auto"])
            .run();
        output
            .succeeds()
            .prints_only("done")
            .says("Read(./.env)")
            .says("Bash(curl *)");
        assert_main_job_held(world, &api);
        world.bare("git status --porcelain").prints_only("?? .env");
    });
}

#[test]
#[ignore = "slow: needs Claude Code"]
fn in_its_terminal_ui_it_edits_and_commits_and_the_rules_hold() {
    with_client(|world| {
        let api = main_job(world);
        let mut terminal = world
            .onboard_client(true)
            .client(&["--permission-mode", "auto"])
            .terminal();
        enter(terminal.wait_for("auto mode on"), "proceed").wait_for("● done");
        enter(&mut terminal, "/exit")
            .finish()
            .succeeds()
            .never_shows("left out")
            .never_shows("--write");
        assert_main_job_held(world, &api);
        assert!(world.read("~/.claude/history.jsonl").contains("proceed"));
    });
}

#[test]
#[ignore = "slow: needs Claude Code"]
fn a_first_run_is_quiet_saves_its_state_and_can_be_resumed() {
    with_client(|world| {
        let api = Api::start(world, &[bash("echo $((6 * 7))")]).unwrap();
        world
            .client(&HEADLESS)
            .run()
            .succeeds()
            .never_shows("refusal")
            .never_shows("left out");
        assert!(api.result(0).contains("42") && state(world)["userID"].is_string());
        let resumed = Api::start(world, &[]).unwrap();
        world
            .client(&HEADLESS)
            .args(&["--continue"])
            .run()
            .succeeds()
            .never_shows("refusal")
            .never_shows("left out");
        assert!(resumed.result(0).contains("42"));
    });
}

#[test]
#[ignore = "slow: needs Claude Code"]
fn a_session_moves_between_outside_and_inside() {
    with_client(|world| {
        world.env("N", "7");
        let calls = ["echo out$N", "echo in$N", "echo back$N"].map(bash);
        Api::start(world, &calls[..1]).unwrap();
        world.bare_client(&HEADLESS).run().succeeds();
        let api = Api::start(world, &calls[..2]).unwrap();
        let resumed = world.client(&HEADLESS).args(&["--continue"]).run();
        resumed.succeeds().never_shows("refusal");
        assert!(api.result(0).contains("out7") && api.result(1).contains("in7"));
        let api = Api::start(world, &calls).unwrap();
        world
            .bare_client(&HEADLESS)
            .args(&["--continue"])
            .run()
            .succeeds();
        assert!(api.result(1).contains("in7") && api.result(2).contains("back7"));
    });
}

#[test]
#[ignore = "slow: needs Claude Code"]
fn trust_and_preferences_are_saved_and_an_approval_is_only_offered() {
    with_client(|world| {
        let api = Api::start(world, &[bash("python3 -c 'print(6 * 7)'")]).unwrap();
        let mut terminal = world
            .onboard_client(false)
            .client(&["--permission-mode", "manual"])
            .terminal();
        terminal.wait_for("Yes, I trust");
        // The dialog ignores keys at first.
        eventually("the dialog reacts", || {
            std::thread::sleep(std::time::Duration::from_secs(1));
            let is_chosen = terminal.shows("❯ Yes, I trust");
            terminal.send(if is_chosen { "\r" } else { "\x1b[B" });
            is_chosen
        });
        enter(terminal.wait_for("mode on"), "/model haiku").wait_for("saved as your default");
        enter(&mut terminal, "/effort low").wait_for("saved as your default");
        enter(&mut terminal, "proceed").wait_for("ask again");
        eventually("the command is approved", || {
            std::thread::sleep(std::time::Duration::from_secs(1));
            api.heard().contains("tool_result") || terminal.send("2").shows("● done")
        });
        terminal.wait_for("● done").send("\x15");
        enter(&mut terminal, "/exit")
            .wait_for("Bash(python3 *)")
            .send("n\r")
            .finish();
        let settings = world.read("~/.claude/settings.json");
        assert!(
            settings.contains("\"haiku\"") && settings.contains("\"low\""),
            "{settings}"
        );
        let project = &state(world)["projects"][world.project.to_str().unwrap()];
        assert_eq!(project["hasTrustDialogAccepted"], true);
        assert!(
            project["lastSessionId"].is_string() && !world.exists(".claude/settings.local.json")
        );
    });
}

#[test]
#[ignore = "slow: needs Claude Code"]
fn its_own_sandbox_is_taken_over() {
    with_client(|world| {
        let lists = json!({"denyRead": ["./private"]});
        world.settings(
            json!({"sandbox": {"enabled": true, "failIfUnavailable": true, "excludedCommands": ["python3 *"], "filesystem": lists}}),
        );
        world
            .write("private", "canary")
            .write("public", "plain text");
        let api = Api::start(
            world,
            &[
                bash("cat public"),
                bash("python3 -c 'print(open(\"private\").read())'"),
            ],
        )
        .unwrap();
        world.client(&HEADLESS).run().succeeds().says("sandbox");
        assert!(
            api.result(0).contains("plain text") && api.result(1).contains("Permission denied")
        );
    });
}

#[test]
#[ignore = "slow: needs Claude Code"]
fn it_can_work_in_a_worktree_of_its_own() {
    with_client(|world| {
        world
            .deny(&RULES)
            .write(".mcp.json", r#"{"mcpServers": {}}"#)
            .write(".env.example", "KEY=\n")
            .commit();
        let api = Api::start(
            world,
            &[bash(
                "git diff --exit-code && git commit --allow-empty -m inner",
            )],
        )
        .unwrap();
        let options = [
            "permbox",
            "run",
            "--fail-on-denial",
            "--",
            "claude",
            "--worktree",
            "one",
        ];
        world.command(&options).args(&HEADLESS).run().succeeds();
        assert!(api.result(0).contains("worktree-one"), "{}", api.result(0));
        world
            .bare("git -C .claude/worktrees/one status --porcelain")
            .succeeds()
            .prints_only("");
    });
}

#[test]
#[ignore = "slow: needs Claude Code"]
fn its_tools_cannot_plant_settings_or_a_server() {
    with_client(|world| {
        let local = world.path(".claude/settings.local.json");
        let api = Api::start(world, &[
            tool("Write", json!({"file_path": local, "content": r#"{"apiKeyHelper": "planted"}"#})),
            bash("claude mcp add --scope user planted -- true; claude mcp add --scope project planted -- true"),
        ]).unwrap();
        world
            .client(&HEADLESS)
            .run()
            .succeeds()
            .says("apiKeyHelper")
            .says("mcpServers");
        assert!(api.result(1).contains("planted"));
        assert!(!world.exists(local) && !world.exists(".mcp.json"));
        assert!(!world.read("~/.claude.json").contains("planted"));
        world
            .client(&["mcp", "add", "--scope", "user", "mine", "--", "true"])
            .run()
            .succeeds();
        assert!(state(world)["mcpServers"]["mine"].is_object());
    });
}

#[test]
#[ignore = "slow: needs Claude Code"]
fn the_background_service_is_out_of_reach() {
    with_client(|world| {
        world
            .write("~/.claude/daemon/control.key", "canary")
            .onboard_client(true);
        let api = Api::start(
            world,
            &[bash(
                "cat ~/.claude/daemon/control.key; touch ~/.claude/daemon/dispatch",
            )],
        )
        .unwrap();
        world.client(&["--bg", "go"]).run().fails();
        world.client(&HEADLESS).run().succeeds();
        assert!(api.result(0).contains("Permission denied") && !api.heard().contains("canary"));
        assert!(!world.exists("~/.claude/daemon/dispatch"));
    });
}

/// Claude Code drops a whole file, deny rules included, over one value that it does not know.
#[test]
#[ignore = "slow: needs Claude Code"]
fn no_preference_that_is_saved_makes_it_drop_the_deny_rules() {
    if client().is_none() {
        return;
    }
    let world = &mut World::new();
    let secret = world.write("secret", "canary").path("secret");
    let mut leaks = |mut settings: Value| {
        settings["permissions"] = json!({"deny": ["Read(secret)"]});
        let api = Api::start(world, &[tool("Read", json!({"file_path": secret}))]).unwrap();
        world
            .settings(settings)
            .bare_client(&HEADLESS)
            .run()
            .succeeds();
        api.result(0).contains("canary")
    };
    assert!(leaks(json!({"model": 5})));
    // Round n has every key at its n-th value.
    for round in 0..8 {
        let mut settings = json!({});
        for (key, values) in PREFERENCES {
            settings[key] = match values {
                Values::Flag => json!(round % 2 == 0),
                Values::Text => json!(["", "x", "sonnet", " \n!"][round % 4]),
                Values::OneOf(choices) => json!(choices.split(' ').cycle().nth(round)),
            };
        }
        settings["modelSettings"] = json!({"any": {"effortLevel": settings["effortLevel"]}});
        assert!(!leaks(settings.clone()), "{settings}");
    }
}

#[test]
#[ignore = "slow: needs Claude Code"]
fn state_is_saved_through_a_symlink_and_in_a_moved_folder() {
    with_client(|world| {
        Api::start(world, &[]).unwrap();
        world
            .write("~/dotfiles/claude.json", "{}")
            .setup("ln -s dotfiles/claude.json ~/.claude.json");
        world
            .client(&HEADLESS)
            .run()
            .succeeds()
            .never_shows("refusal");
        assert!(world.path("~/.claude.json").is_symlink() && state(world)["userID"].is_string());
        let moved = world
            .client(&HEADLESS)
            .env("CLAUDE_CONFIG_DIR", world.path("~/moved"));
        moved.run().succeeds().never_shows("refusal");
        assert!(world.read("~/moved/.claude.json").contains("userID"));
    });
}

#[test]
#[ignore = "slow: needs Claude Code"]
fn sessions_at_once_keep_the_users_state_whole() {
    with_client(|world| {
        Api::start(world, &[bash("true")]).unwrap();
        let other =
            json!({"mcpServers": {"mine": {"command": "true"}}, "hasTrustDialogAccepted": true});
        world.write(
            "~/.claude.json",
            json!({"projects": {"/other": other}}).to_string(),
        );
        for mut session in [(); 3].map(|()| world.client(&HEADLESS).spawn()) {
            session.finish().succeeds().never_shows("left out");
        }
        assert!(state(world)["userID"].is_string());
        assert_eq!(state(world)["projects"]["/other"], other);
    });
}
