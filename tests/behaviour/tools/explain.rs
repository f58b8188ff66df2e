//! `permbox explain` and `permbox check`.

use std::fmt::Write;

use fastrand::Rng;
use serde_json::{Value, json};

use crate::support::{World, each_host};

fn world_with_rules() -> World {
    let mut world = World::new();
    world.env("NPM_TOKEN", "canary");
    let permissions = json!({
        "deny": ["Read(./.env)", "Bash(git push *)", "Read(dist/**)", "Write(x)", "Bash(curl *)",
                 "Edit(~/Docs/*.TXT)", "WebFetch(domain:bad.example.test)", "mcp__db", "Read(a\u{1b}[2J])"],
        "ask": ["Bash(npm publish *)"],
        "allow": ["Bash(npm test)", "Edit(src/**)"],
    });
    let settings = serde_json::to_string_pretty(&json!({ "permissions": permissions })).unwrap();
    world.write(".claude/settings.json", settings);
    world
}

#[test]
fn explain_gives_each_rule_its_place_status_and_reason() {
    let world = world_with_rules();
    let output = world.permbox(&[
        "explain",
        "--json",
        "--",
        "claude",
        "--disallowedTools",
        "Read(flag)",
    ]);
    let report = output.succeeds().never_shows("canary").json();
    let rules = report["rules"].as_array().unwrap();
    let rule = |text: &str| rules.iter().find(|row| row["rule"] == text).unwrap();
    assert_eq!(rules.len(), 13);
    for (text, line, status) in [
        ("Read(./.env)", 4, "enforced"),
        ("Bash(git push *)", 5, "at-exec"),
        ("Read(dist/**)", 6, "claude-only"),
        ("Write(x)", 7, "no-effect"),
    ] {
        assert_eq!(
            (&rule(text)["line"], &rule(text)["status"]),
            (&json!(line), &json!(status))
        );
        assert_eq!(
            rule(text)["source"],
            json!(world.path(".claude/settings.json"))
        );
    }
    assert!(
        rule("Write(x)")["reason"]
            .as_str()
            .unwrap()
            .contains("Edit(x)")
    );
    assert_eq!(
        rule("Read(./.env)")["paths"],
        json!([world.path("**/.env")])
    );
    assert_eq!(
        rule("Edit(~/Docs/*.TXT)")["paths"],
        json!([world.path("~/Docs/*.TXT")])
    );
    assert_eq!(rule("Read(flag)")["source"], "--disallowedTools");
    assert_eq!(report["withheld"][0]["name"], "NPM_TOKEN");
    assert_eq!(report["walls"][0]["available"], true);
}

#[test]
fn a_rule_that_does_nothing_is_not_passed_off_as_held() {
    let world = World::new();
    world.deny(&["Bash(chmod:777:*)"]);
    let explained = world.permbox(&["explain", "--json"]);
    assert_eq!(explained.json()["rules"][0]["status"], "no-effect");
    explained.prints("write Bash(chmod 777 *)");
    for (settings, advice) in [
        (
            r#"{"permissions": {"deny": ["Write(x)"]}}"#,
            "write Edit(x)",
        ),
        (
            r#"{"permissions": {"read": {"deny": ["x"]}}}"#,
            "`Read(path)`",
        ),
        (r#"{"deny": ["Read(x)"]}"#, "inside `permissions`"),
        (
            r#"{"permissions": {"deny": ["Read(x)"], "deny": []}}"#,
            "merge",
        ),
    ] {
        world.write(".claude/settings.json", settings);
        let run = world.inside("true");
        run.succeeds().says("settings.json:1:").says(advice);
    }
    world.deny(&["Write(x)", "Edit(x)"]);
    world.inside("true").succeeds().never_shows("settings.json");
}

#[test]
fn text_fits_the_terminal_and_is_coloured_only_on_one() {
    let world = world_with_rules();
    let explain = || world.command(&["permbox", "explain"]);
    let piped = explain().env("COLUMNS", "60").run();
    piped.prints("Read(./.env)").never_shows("\x1b");
    assert!(
        piped.stdout.lines().all(|line| line.chars().count() <= 60),
        "{}",
        piped.stdout
    );
    explain()
        .env("TERM", "xterm")
        .terminal()
        .wait_for("\x1b[32menforced");
}

#[test]
fn check_gives_both_verdicts() {
    let world = world_with_rules();
    world
        .write(".env", "")
        .write("dist/a", "")
        .write("~/private", "");
    for (call, claude, kernel) in [
        ("Read(.env)", "deny", "deny"),
        ("Read(dist/a)", "deny", "allow"),
        ("Read(README.md)", "allow", "allow"),
        ("Read(~/private)", "default", "deny"),
        ("Edit(src/a.rs)", "allow", "allow"),
        ("Edit(.git/hooks/pre-commit)", "default", "deny"),
        ("Bash(npm test)", "allow", "allow"),
        ("Bash(ls && npm publish --tag x)", "ask", "allow"),
        ("Bash(npm test && timeout 5 curl x)", "deny", "deny"),
        ("Bash(sh -c 'git -C . push')", "default", "deny"),
        ("Bash(cat sub/../.env)", "deny", "deny"),
        ("Bash(sort .env)", "deny", "deny"),
        ("Bash(cp .env /tmp)", "deny", "deny"),
        ("Bash(cp README.md . && mkdir -p . new)", "default", "allow"),
        ("Bash(cd dist && cat a)", "deny", "allow"),
        ("Bash(cd ~/Docs && touch a.txt)", "deny", "deny"),
        ("Bash(cat $HOME/private)", "default", "deny"),
        ("Bash(cat $UNKNOWN)", "default", "allow"),
        ("Bash(echo $HOME; grep 'a$b' README.md)", "allow", "allow"),
        ("Bash(echo x > /dev/stderr)", "default", "allow"),
        ("WebFetch(https://bad.example.test/a)", "deny", "deny"),
        ("WebFetch(https://other.example.test/a)", "default", "deny"),
        ("WebFetch(https://api.anthropic.com/)", "default", "allow"),
        ("mcp__db__drop", "deny", "allow"),
    ] {
        let output = world.permbox(&["check", "--json", call]);
        let verdict = output
            .exits(i32::from(claude == "deny" || kernel == "deny"))
            .json();
        assert_eq!(
            (&verdict["claude"], &verdict["kernel"]),
            (&json!(claude), &json!(kernel)),
            "{call}"
        );
    }
    world
        .permbox(&["check", "Read(.env)"])
        .prints(".claude/settings.json:4")
        .prints("--except");
    for call in ["Read(", "Read()", "cat .env", "Bash(echo 'a)"] {
        world.permbox(&["check", call]).exits(125);
    }
}

const FOLDERS: [&str; 7] = [
    "a",
    "B",
    "dist",
    "node_modules",
    ".claude",
    "keys.d",
    "link",
];
const FILES: [&str; 8] = [
    "x",
    ".env",
    ".ENV.local",
    "k.pem",
    "ñ.key",
    "settings.json",
    "yarn.lock",
    "alias",
];

fn pick<'a>(random: &mut Rng, items: &[&'a str]) -> &'a str {
    items[random.usize(..items.len())]
}

fn random_rule(random: &mut Rng) -> String {
    let tool = pick(random, &["Read", "Read", "Edit"]);
    let start = pick(
        random,
        &["", "", "./", "/", "**/", "!", "~/", "a/", "*/", "/link/"],
    );
    let names = [
        &FOLDERS[..4],
        &FILES[..5],
        &["*.pem", ".env*", "*.d", "?", "[a-c]", "*KEY*"],
    ]
    .concat();
    format!(
        "{tool}({start}{}{})",
        pick(random, &names),
        pick(random, &["", "", "", "/**", "/*", "/"])
    )
}

fn random_path(random: &mut Rng) -> String {
    let mut path = pick(
        random,
        &["", "", "", "", "", "~/", "~/.npm/", "../outside/"],
    )
    .to_owned();
    for _ in 0..random.usize(..3) {
        path += &format!("{}/", pick(random, &FOLDERS));
    }
    path + pick(random, &FILES)
}

/// Existing files are read and appended to; missing ones are created.
fn compare_with_sandbox(world: &World, random: &mut Rng) -> usize {
    let rules: Vec<_> = (0..random.usize(2..7))
        .map(|_| random_rule(random))
        .collect();
    world.deny(&rules.iter().map(String::as_str).collect::<Vec<_>>());
    let mut calls = Vec::new();
    let mut script = String::new();
    for _ in 0..12 {
        let path = world.path(random_path(random));
        let is_settings = path.ends_with(".claude/settings.json");
        if calls.iter().any(|(_, known)| *known == path) || is_settings {
            continue;
        }
        world.mkdir(path.parent().unwrap());
        if random.u8(..4) > 0 && !path.exists() {
            world.write(&path, "text");
        }
        let reads = path.exists().then_some(("Read", "<"));
        for (tool, operator) in reads.into_iter().chain([("Edit", ">>")]) {
            let attempt = format!("(true {operator} '{}') 2>/dev/null", path.display());
            writeln!(script, "{attempt} && echo allow || echo deny").unwrap();
            calls.push((tool, path.clone()));
        }
    }
    let calls: Vec<_> = calls
        .iter()
        .map(|(tool, path)| format!("{tool}({})", path.display()))
        .collect();
    let ask = |call: &String| {
        world.permbox(&["check", "--json", call, "--", "sh"]).json()["kernel"].take()
    };
    let predicted: Vec<Value> = calls.iter().map(ask).collect();
    let observed = world.inside(&script);
    let observed: Vec<_> = observed.succeeds().stdout.lines().collect();
    assert_eq!(observed.len(), calls.len());
    for ((call, predicted), observed) in calls.iter().zip(&predicted).zip(&observed) {
        assert_eq!(predicted, observed, "{call} under {rules:?}");
    }
    observed
        .iter()
        .filter(|verdict| **verdict == "allow")
        .count()
}

#[test]
fn check_and_the_sandbox_agree_on_random_rules_and_paths() {
    let rounds = std::env::var("PERMBOX_TEST_ROUNDS").map_or(8, |rounds| rounds.parse().unwrap());
    each_host(|world| {
        let mut random = Rng::with_seed(world.host as u64);
        world
            .write("B/k.pem", "text")
            .mkdir("~/.npm")
            .setup("ln -s B link && ln -s B/k.pem alias");
        let allowed: usize = (0..rounds)
            .map(|_| compare_with_sandbox(world, &mut random))
            .sum();
        assert!(
            (rounds * 2..rounds * 18).contains(&allowed),
            "too one-sided: {allowed}"
        );
    });
}
