//! `--fail-on-denial`, and the note that tells the model why.

use serde_json::json;

use crate::support::claude::{Api, BYPASS, bash, tool};
use crate::support::secrets::{entries, with_secret};
use crate::support::{Command, World, each_host};

const FORMATS: [&[&str]; 4] = [
    &["--output-format", "text"],
    &["--output-format", "json"],
    &["--output-format=json", "--verbose"],
    &["--output-format", "stream-json", "--verbose"],
];
const READ_SECRET: &str = r#"python3 -c "print(open('.e' + 'nv').read())""#;

fn gated(world: &World) -> Command<'_> {
    let run = world.command(&["permbox", "run", "--fail-on-denial", "--", "claude"]);
    run.args(&["-p", "go", "--permission-mode", "default"])
}

#[test]
fn only_an_otherwise_successful_run_exits_77() {
    each_host(|world| {
        let run = |line| {
            world
                .sandboxed(&["--fail-on-denial", "--quiet"], line)
                .run()
        };
        with_secret(world);
        run("echo fine").succeeds().says_nothing();
        run("cat .env; true").exits(77).says("Read(./.env)");
        run("cat .env; exit 3").exits(3).says("Read(./.env)");
    });
}

#[test]
fn an_expected_denial_passes_unless_an_untrusted_project_expects_it() {
    let world = World::new();
    let run = |line| world.sandboxed(&["--fail-on-denial"], line).run();
    let config = json!({"expectedDenials": ["read:./.env"]}).to_string();
    with_secret(&world).write(".permbox.json", &config);
    run("cat .env; true").exits(77);
    world.write("~/.config/permbox/config.json", &config);
    run("cat .env; true").succeeds().never_shows("canary");
    run("cat .env; touch ~/x; true").exits(77);
    world.permbox(&["log"]).prints("(cat, expected)");
}

#[test]
fn github_gets_annotations_and_a_step_summary() {
    let mut world = World::new();
    let summary = world.path("~/summary.md");
    world
        .env("GITHUB_ACTIONS", "true")
        .env("GITHUB_STEP_SUMMARY", &summary);
    let run = with_secret(&world)
        .sandboxed(&["--fail-on-denial"], "cat .env; echo out")
        .run();
    run.exits(77).prints_only("out");
    run.says("\n::error title=Refused under permbox,file=.claude/settings.json,line=4::read");
    assert!(
        world
            .read(summary)
            .contains("| `read` | `./.env` | `cat` | `1` | `Read(./.env)` |")
    );
}

#[test]
fn json_output_is_passed_on_unchanged_and_at_once() {
    each_host(|world| {
        let result = r#"{"permission_denials":[],"type":"result"}"#;
        let client = format!(
            "#!/bin/sh\nprintf 'no newline'; read line; cat noise; printf '\\n%s' '{result}'"
        );
        let mut random = fastrand::Rng::with_seed(1);
        let noise: Vec<u8> = (0..300_000).map(|_| random.u8(..)).collect();
        world.script("../bin/claude", &client).write("noise", noise);
        let line = "claude -p go --output-format stream-json";
        let mut run = world
            .shell(&format!(
                "permbox run --fail-on-denial -- {line} | tee ~/seen"
            ))
            .spawn();
        run.wait_for("no newline")
            .send("\n")
            .finish()
            .never_shows("cannot tell");
        world.setup(&format!("echo | {line} | cmp - ~/seen"));
    });
}

#[test]
fn a_run_that_leaves_no_evidence_does_not_pass() {
    let world = World::new();
    world.script("../bin/claude", "#!/bin/sh\necho done");
    for format in FORMATS {
        gated(&world)
            .args(format)
            .run()
            .exits(125)
            .says("cannot tell");
    }
    let blind = gated(&world).args(&["--no-session-persistence"]).run();
    blind
        .exits(125)
        .says("--output-format json")
        .never_shows("done");
    world
        .permbox(&["run", "--fail-on-denial", "--", "claude", "--version"])
        .succeeds();
}

#[test]
#[ignore = "slow: needs Claude Code"]
fn what_claude_code_refuses_fails_the_run_in_every_format() {
    each_host(|world| {
        if Api::start(world, &[bash("touch needsperm.txt")]).is_none() {
            return;
        }
        let others: [&[&str]; 4] = [
            &["--bare"],
            &["--safe-mode"],
            &["--settings", r#"{"disableAllHooks":true}"#],
            &["--no-session-persistence", "--output-format", "json"],
        ];
        for flags in FORMATS.into_iter().chain(others) {
            let run = gated(world).args(flags).run();
            run.exits(77)
                .says("1 refusal:")
                .says("Bash(touch needsperm.txt)");
            run.prints("done");
        }
        let scripted = "claude -p go --permission-mode default";
        let options = ["--fail-on-denial", "--profile", "claude"];
        world
            .sandboxed(&options, scripted)
            .run()
            .exits(77)
            .says("Bash(touch needsperm.txt)");
        assert!(!world.exists("needsperm.txt"));
        // The earlier run's refusal is in the transcript that this one continues.
        gated(world).args(&["--continue"]).run().succeeds();
    });
}

#[test]
#[ignore = "slow: needs Claude Code"]
fn a_clean_run_of_claude_code_passes_in_every_format() {
    each_host(|world| {
        let read = tool("Read", json!({"file_path": world.path("notes")}));
        let Some(api) = Api::start(world, &[bash("git status"), bash("touch made"), read]) else {
            return;
        };
        with_secret(world).write("notes", "readable");
        world.write(
            "~/.claude/settings.json",
            r#"{"permissions": {"allow": ["Bash(touch *)"]}}"#,
        );
        gated(world).run().succeeds().prints_only("done");
        assert!(api.heard().contains("readable") && !api.heard().contains("sandbox around"));
        gated(world).args(&["--bare"]).run().succeeds();
        for format in &FORMATS[1..] {
            let run = gated(world).args(format).run();
            assert!(!entries(&run.succeeds().stdout).is_empty());
        }
    });
}

#[test]
#[ignore = "slow: needs Claude Code"]
fn the_model_is_told_why_once() {
    each_host(|world| {
        let Some(api) = Api::start(world, &[bash(READ_SECRET), bash("true")]) else {
            return;
        };
        let settings = with_secret(world).read(".claude/settings.json");
        let run = world.command(&["permbox", "run", "--", "claude", "-p", "go"]);
        run.args(&BYPASS).run().succeeds().says("./.env  (python3");

        let heard = api.heard();
        assert!(heard.contains("PermissionError") && !heard.contains("canary"));
        assert_eq!(heard.matches("Rule: Read(./.env)").count(), 1, "{heard}");
        assert!(heard.contains("deliberate") && heard.contains("The user can:"));
        assert_eq!(world.read(".claude/settings.json"), settings);
        assert!(!world.exists("~/.claude/settings.json"));
    });
}
