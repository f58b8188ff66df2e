//! `permbox init`

use serde_json::{Value, json};

use crate::support::World;
use crate::support::claude::{Api, bash, tool};
use crate::support::secrets::trusted_world;

const FILE: &str = ".claude/settings.json";

fn rules(world: &World, list: &str) -> Vec<String> {
    let settings: Value = serde_json::from_str(&world.read(FILE)).unwrap();
    serde_json::from_value(settings["permissions"][list].clone()).unwrap()
}

#[test]
fn each_language_gets_its_commands_and_the_result_lints_clean() {
    let scripts = r#"{"scripts": {"test": "x", "lint": "y", "deploy": "z"}}"#;
    let projects: [(&[_], _, _); 6] = [
        (
            &[("package.json", scripts)],
            "Bash(npm run lint)",
            "Bash(npm install *)",
        ),
        (
            &[("package.json", scripts), ("pnpm-lock.yaml", "")],
            "Bash(pnpm test)",
            "Bash(pnpm add *)",
        ),
        (
            &[("pyproject.toml", "[tool.ruff]"), ("uv.lock", "")],
            "Bash(uv run ruff check)",
            "Bash(uv add *)",
        ),
        (
            &[("requirements.txt", "")],
            "Bash(pytest)",
            "Bash(pip install *)",
        ),
        (
            &[("Cargo.toml", "")],
            "Bash(cargo test)",
            "Bash(cargo install *)",
        ),
        (&[("go.mod", "")], "Bash(go test ./...)", "Bash(go get *)"),
    ];
    for (files, allowed, asked) in projects {
        let world = trusted_world();
        for (name, content) in [
            (".env", "A=1"),
            (".env.local", "A=1"),
            (".env.example", "A="),
        ]
        .iter()
        .chain(files)
        {
            world.write(name, content);
        }
        world.permbox(&["init"]).succeeds();
        assert!(
            rules(&world, "allow").contains(&allowed.into())
                && rules(&world, "ask").contains(&asked.into())
        );
        assert_eq!(
            world.read(FILE).contains("cargo"),
            files[0].0 == "Cargo.toml"
        );
        assert!(!world.read(FILE).contains("deploy"));
        assert_eq!(
            world.permbox(&["lint", "--json"]).succeeds().json()["findings"],
            json!([])
        );
    }
}

#[test]
fn an_existing_file_is_merged_and_never_loosened() {
    let world = World::new();
    let start = "{\n\t\"n\": 1.50,\n\t\"permissions\": {\n\t\t\"deny\": [\n\t\t\t\"Read(.env*)\",\n\t\t\t\"Bash(git commit:*)\"";
    world
        .write(FILE, format!("{start}\n\t\t]\n\t}}\n}}"))
        .mkdir("sub");
    world
        .bare("cd sub && permbox init")
        .succeeds()
        .prints("overrules them: Bash(git commit *)");
    let merged = world.read(FILE);
    assert!(
        merged.starts_with(start) && !merged.contains("Read(!"),
        "{merged}"
    );
    assert_eq!(rules(&world, "allow"), ["Bash(git add *)"]);
    assert_eq!(
        world.permbox(&["init", "--json"]).succeeds().json()["added"],
        json!([])
    );
    assert_eq!(world.read(FILE), merged);
}

#[test]
fn a_damaged_file_and_the_home_directory_are_refused() {
    let world = World::new();
    world
        .write(FILE, "{,}")
        .permbox(&["init"])
        .exits(125)
        .says("settings.json:1:2");
    assert_eq!(world.read(FILE), "{,}");
    world
        .bare("cd && permbox init")
        .exits(125)
        .says("not a project");
}

#[test]
fn the_user_flag_turns_off_bypass_mode() {
    let world = World::new();
    world.write(
        "~/.claude/settings.json",
        r#"{"permissions": {"allow": []}}"#,
    );
    world.permbox(&["init", "--user"]).succeeds();
    let expected = r#"{"permissions": {"allow": [], "disableBypassPermissionsMode": "disable"}}"#;
    assert_eq!(world.read("~/.claude/settings.json"), expected);
    assert!(!world.exists(FILE));
}

#[test]
#[ignore = "slow: needs Claude Code"]
fn the_real_client_obeys_the_result() {
    let mut world = trusted_world();
    let read = |name| tool("Read", json!({"file_path": world.path(name)}));
    let calls = [
        read(".env.local"),
        read(".env.example"),
        bash("git commit --allow-empty -m allowed"),
        bash("touch prompted"),
    ];
    let Some(api) = Api::start(&mut world, &calls) else {
        return;
    };
    world
        .write(".env.local", "canary")
        .write(".env.example", "sample-value");
    world.bare("permbox init && permbox init --user").succeeds();
    world
        .bare("claude -p go --permission-mode bypassPermissions")
        .succeeds();
    assert!(api.heard().contains("sample-value") && !api.heard().contains("canary"));
    world.bare("git log --oneline").prints("allowed");
    assert!(!world.exists("prompted"));
}
