use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};

use super::{Scratch, words};
use crate::claude::invocation::Invocation;
use crate::claude::prepare::{Prepared, prepare};

const OVERLAY: &str = "/run-dir/.permbox/settings.json";

fn parse(line: &str) -> Option<Invocation> {
    Invocation::parse(&words(&line.split(' ').collect::<Vec<_>>()))
}

fn prepared(scratch: &Scratch, command: &[&str]) -> Result<Prepared> {
    let invocation = Invocation::parse(&words(command)).unwrap();
    let forced = [("HTTPS_PROXY".to_owned(), "http://gate".to_owned())];
    prepare(
        &invocation,
        &scratch.settings(command),
        &words(command),
        &forced,
        Path::new("/run-dir"),
    )
}

fn overlay(prepared: &Prepared) -> Value {
    assert_eq!(prepared.files[0].0, Path::new(OVERLAY));
    serde_json::from_slice(&prepared.files[0].1).unwrap()
}

#[test]
fn claude_is_recognised_by_path_and_behind_launchers() {
    for (line, program) in [
        ("/opt/bin/claude -p", Some(0)),
        ("/h/.local/share/claude/versions/2.1.0", Some(0)),
        ("npx -y @anthropic-ai/claude-code@latest", Some(2)),
        ("npx -p @anthropic-ai/claude-code claude", Some(3)),
        ("npm exec claude -- -p", Some(3)),
        (
            "env A=1 timeout 5m pnpm dlx @anthropic-ai/claude-code",
            Some(6),
        ),
        (
            "node node_modules/@anthropic-ai/claude-code/cli.js",
            Some(1),
        ),
        ("echo claude", None),
        ("npx eslint claude", None),
        ("npm run claude", None),
        ("npx @anthropic-ai/claude-code-other", None),
    ] {
        assert_eq!(
            parse(line).map(|invocation| invocation.program),
            program,
            "{line}"
        );
    }
}

#[test]
fn a_value_is_never_taken_for_a_flag_or_a_subcommand() {
    let invocation =
        parse("claude --append-system-prompt --settings --add-dir a update -p -- --bare").unwrap();
    assert_eq!(invocation.add_dirs, [Path::new("a"), Path::new("update")]);
    assert!(invocation.print && invocation.starts_session);
    assert!(invocation.settings.is_none() && !invocation.skips_hooks);
    assert!(!parse("claude --verbose mcp list").unwrap().starts_session);
}

#[test]
fn short_flags_can_share_a_word() {
    for (line, print, starts_session) in [
        ("claude -pw update", true, true),
        ("claude -cp update", true, false),
        ("claude -nupdate-p", false, true),
        ("claude -wp", false, true),
        ("claude --advisor update", false, true),
    ] {
        let invocation = parse(line).unwrap();
        assert_eq!(
            (invocation.print, invocation.starts_session),
            (print, starts_session),
            "{line}"
        );
    }
}

#[test]
fn any_command_line_can_be_parsed_and_its_settings_replaced() {
    let pieces = [
        " ",
        " ",
        "-",
        "--",
        "p",
        "w",
        "n",
        "é",
        "=",
        "--settings",
        "--add-dir",
        "daemon",
    ];
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..5000 {
        let line = format!("claude {}", super::random_text(&mut random, &pieces, 10));
        let words: Vec<_> = line.split(' ').collect();
        if let Some(range) = parse(&line).unwrap().settings_words {
            assert!(words[range][0].starts_with("--settings"), "{line}");
        }
    }
}

#[test]
fn only_plain_management_commands_count_as_such() {
    let manages = |line| parse(line).unwrap().manages_installation();
    assert_eq!(
        ["claude update", "claude mcp add x y"].map(manages),
        [true; 2]
    );
    assert_eq!(
        [
            "claude -p update",
            "claude mcp list",
            "claude mcp serve",
            "npx claude update"
        ]
        .map(manages),
        [false; 4]
    );
}

#[test]
fn the_command_is_untouched_when_nothing_is_in_the_way() {
    let prepared = prepared(&Scratch::new(), &["claude", "-p", "hello"]).unwrap();
    assert_eq!(prepared.command, words(&["claude", "-p", "hello"]));
    assert!(prepared.files.is_empty() && prepared.notes.is_empty());
}

#[test]
fn the_built_in_sandbox_and_env_blocks_are_overruled() {
    let scratch = Scratch::new();
    scratch.project_settings(
        &json!({"sandbox": {"enabled": true}, "env": {"HTTPS_PROXY": "x", "OTHER": "y"}}),
    );
    let prepared = prepared(&scratch, &["claude", "-p"]).unwrap();
    assert_eq!(
        prepared.command,
        words(&["claude", "--settings", OVERLAY, "-p"])
    );
    assert_eq!(
        overlay(&prepared),
        json!({"sandbox": {"enabled": false}, "env": {"HTTPS_PROXY": "http://gate"}})
    );
    assert!(prepared.notes[0].contains("built-in sandbox"));
}

#[test]
fn the_users_own_settings_keep_their_content_and_anchors() {
    let scratch = Scratch::new();
    let own =
        json!({"model": "m", "permissions": {"deny": [5, "Read(/s)", "Read(!/t)", "Edit(./r)"]}});
    scratch.write("project/[ci]/own.json", own.to_string());
    let inline_anchor = format!("/tmp/claude-{}", scratch.environment.uid);
    let file_anchor = format!(r"{}/project/\[ci\]", scratch.base.display());
    for (value, anchor) in [
        ("[ci]/own.json", file_anchor),
        (&own.to_string(), inline_anchor),
    ] {
        let prepared = prepared(
            &scratch,
            &["claude", "--add-dir", "a", "--settings", value, "hello"],
        )
        .unwrap();
        assert_eq!(
            prepared.command,
            words(&["claude", "--add-dir", "a", "--settings", OVERLAY, "hello"])
        );
        let overlay = overlay(&prepared);
        assert_eq!(overlay["model"], "m");
        assert_eq!(
            overlay["permissions"]["deny"],
            json!([5, format!("Read(/{anchor}/s)"), "Read(!/t)", "Edit(./r)"])
        );
    }
}

#[test]
fn a_managed_built_in_sandbox_stops_the_launch() {
    let scratch = Scratch::new();
    scratch.write(
        "managed/managed-settings.json",
        r#"{"sandbox": {"enabled": true}}"#,
    );
    assert!(
        prepared(&scratch, &["claude"])
            .unwrap_err()
            .to_string()
            .contains("managed-settings.json")
    );
}
