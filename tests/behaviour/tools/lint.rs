//! `permbox lint`: each lint fires on a mistake, and stays quiet once that is mended.

use serde_json::{Value, json};

use crate::support::World;
use crate::support::secrets::trusted_world;

const PROJECT: &str = ".claude/settings.json";
const USER: &str = "~/.claude/settings.json";

fn findings(world: &World) -> Vec<Value> {
    let output = world.permbox(&["lint", "--json"]);
    let findings = output.json()["findings"].as_array().unwrap().clone();
    output.exits(
        findings
            .iter()
            .any(|finding| finding["severity"] == "error")
            .into(),
    );
    findings
}

fn codes(world: &World) -> Vec<String> {
    findings(world)
        .iter()
        .map(|finding| finding["code"].as_str().unwrap().to_owned())
        .collect()
}

/// Of the rules in `list`, exactly the `wrong` ones are reported, each with `code`.
#[track_caller]
fn only_flags(file: &str, list: &str, code: &str, wrong: &[&str], right: &[&str]) {
    let world = trusted_world();
    world.write(
        file,
        json!({"permissions": {list: ([wrong, right].concat())}}).to_string(),
    );
    let found: Vec<_> = findings(&world)
        .iter()
        .map(|finding| json!([finding["rule"], finding["code"]]))
        .collect();
    assert_eq!(
        found,
        Vec::from_iter(wrong.iter().map(|rule| json!([rule, code])))
    );
}

#[track_caller]
fn flags_until_mended(code: &str, wrong: &str, mended: &str) {
    let world = trusted_world();
    assert_eq!(codes(world.write(PROJECT, wrong)), [code]);
    assert_eq!(codes(world.write(PROJECT, mended)), [""; 0]);
}

#[test]
fn an_allow_that_runs_anything() {
    let wrong = [
        "Bash(python3 *)",
        "Bash(node:*)",
        "Bash(bash *)",
        "Bash(npx *)",
        "Bash(uvx *)",
        "Bash(make *)",
        "Bash(docker exec *)",
        "Bash(git *)",
        "Bash(* --version)",
        "Bash",
        "Bash(.venv/bin/python3.12 -c *)",
        "Bash(git -C * status)",
        "Bash(A=1 env *)",
    ];
    let right = [
        "Bash(make test)",
        "Bash(git add *)",
        "Bash(docker ps *)",
        "Bash(python3 tool.py *)",
        "Bash(npx tsc *)",
    ];
    only_flags(PROJECT, "allow", "runs-anything", &wrong, &right);
    only_flags(PROJECT, "deny", "runs-anything", &[], &["Bash(python3 *)"]);
}

#[test]
fn a_wildcard_joined_to_the_program() {
    only_flags(
        PROJECT,
        "allow",
        "joined-wildcard",
        &["Bash(ls*)"],
        &["Bash(ls *)", "Bash(ls:*)"],
    );
}

#[test]
fn a_wildcard_that_is_taken_literally() {
    let wrong = ["Bash(git * --force:*)", "Bash(aws iam delete-:*)"];
    only_flags(
        PROJECT,
        "deny",
        "literal-wildcard",
        &wrong,
        &["Bash(git * --force *)", "Bash(npm run db:drop:*)"],
    );
}

#[test]
fn an_allow_that_a_deny_or_ask_shadows() {
    let world = trusted_world();
    let stronger = json!({
        "deny": ["Bash(curl *)", "Read(./secrets/**)", "WebFetch(domain:*.example.test)", "mcp__db"],
        "ask": ["Bash(git push *)", "Bash(git add -f *)"],
    });
    let shadowed = [
        "Bash(curl -s *)",
        "Bash(git push origin:*)",
        "Edit(secrets/*.txt)",
        "WebFetch(domain:a.example.test)",
        "mcp__db__get",
    ];
    let wider = [
        "Bash(git add *)",
        "Read(./**)",
        "WebFetch(domain:example.test)",
        "mcp__docs",
    ];
    world.write(USER, json!({ "permissions": stronger }).to_string());
    world.settings(json!({"permissions": {"allow": ([&shadowed[..], &wider].concat())}}));
    assert_eq!(codes(&world), ["shadowed-allow"; 5]);
    assert_eq!(
        Vec::from_iter(
            findings(&world)
                .iter()
                .map(|finding| finding["rule"].clone())
        ),
        shadowed
    );
}

#[test]
fn rules_that_do_nothing() {
    let wrong = [
        "Write(src/**)",
        "Read($HOME/.ssh/**)",
        "Read(../keys)",
        " Read(a)",
        "Read( a)",
        "Bash(sudo :* )",
    ];
    only_flags(
        PROJECT,
        "deny",
        "no-effect",
        &wrong,
        &["Edit(src/**)", "Read(~/.ssh/**)", "Write", "mcp__*"],
    );
    only_flags(
        PROJECT,
        "allow",
        "no-effect",
        &["mcp__*"],
        &["mcp__docs__*"],
    );
    only_flags(
        PROJECT,
        "deny",
        "stray-space",
        &["Read(.env .*)"],
        &["Read(My Keys/**)"],
    );
}

#[test]
fn a_leading_slash_that_starts_elsewhere() {
    only_flags(
        USER,
        "deny",
        "wrong-anchor",
        &["Read(/secrets/**)"],
        &["Read(./secrets/**)", "Edit(/settings.json)"],
    );
    only_flags(
        PROJECT,
        "deny",
        "wrong-anchor",
        &["Read(/home/me/key)"],
        &["Read(//home/me/key)", "Read(/secrets/**)"],
    );
}

#[test]
fn a_relative_rule_meant_for_the_home_directory() {
    only_flags(
        PROJECT,
        "deny",
        "misses-home",
        &["Read(**/.ssh/**)"],
        &["Read(**/.aws/**)", "Read(~/.aws/**)"],
    );
}

#[test]
fn a_wildcard_that_hides_the_template() {
    only_flags(
        PROJECT,
        "deny",
        "hides-template",
        &["Read(./.env.*)"],
        &["Read(./.env)"],
    );
    only_flags(
        PROJECT,
        "deny",
        "hides-template",
        &[],
        &["Read(./.env.*)", "Read(!.env.example)"],
    );
}

#[test]
fn a_mode_that_a_project_cannot_set() {
    let mode = |mode| json!({"permissions": {"defaultMode": mode}}).to_string();
    flags_until_mended("ignored-mode", &mode("auto"), &mode("acceptEdits"));
    flags_until_mended("ignored-mode", &mode("bypassPermissions"), &mode("plan"));
    assert_eq!(codes(World::new().write(USER, mode("auto"))), [""; 0]);
}

#[test]
fn allow_rules_in_an_untrusted_folder() {
    let settings = json!({"permissions": {"allow": ["Bash(cargo test)"]}});
    assert_eq!(
        codes(World::new().settings(settings.clone())),
        ["untrusted-folder"]
    );
    assert_eq!(codes(trusted_world().settings(settings)), [""; 0]);
}

#[test]
fn what_makes_claude_code_drop_the_file() {
    flags_until_mended("damaged-file", "{ // note\n}", "\u{feff}{\r\n}");
    flags_until_mended("damaged-file", r#"{"model": "a",}"#, "");
    flags_until_mended("damaged-file", r#"{"model": 5}"#, r#"{"unknown": 5}"#);
}

#[test]
fn keys_in_the_wrong_place_or_given_twice() {
    flags_until_mended(
        "misplaced-key",
        r#"{"deny": []}"#,
        r#"{"permissions": {"deny": []}}"#,
    );
    flags_until_mended(
        "repeated-key",
        r#"{"permissions": {}, "permissions": {}}"#,
        r#"{"permissions": {}}"#,
    );
}

#[test]
fn a_bad_value_in_a_managed_file() {
    let world = World::new();
    let lint = |text| {
        world
            .write("managed.json", text)
            .permbox(&["lint", "managed.json", "--scope", "managed"])
    };
    lint(r#"{"model": 5}"#)
        .succeeds()
        .prints("warning[ignored-value]");
    lint(r#"{"model": "a"}"#).succeeds().prints("No findings");
}

#[test]
fn the_repositorys_file_seen_from_a_subfolder() {
    let world = World::new();
    world.deny(&["Read(./.env)"]).mkdir("sub");
    world
        .bare("cd sub && permbox lint")
        .prints("warning[not-loaded]");
    world.bare("permbox lint").prints("No findings");
}

#[test]
fn secrets_that_no_rule_covers() {
    let world = World::new();
    world
        .write("api/.env", "A=1")
        .write("tls/[a].pem", "BEGIN PRIVATE KEY");
    world
        .write(".env.example", "A=")
        .write("ca.pem", "BEGIN CERTIFICATE")
        .write("node_modules/x/.env", "A=1");
    let found = findings(&world);
    assert_eq!(codes(&world), ["uncovered-secret"; 2]);
    let fixes: Vec<_> = found
        .iter()
        .map(|finding| finding["fix"].as_str().unwrap().split('`').nth(1).unwrap())
        .collect();
    assert_eq!(codes(world.deny(&fixes)), [""; 0]);
}

#[test]
fn a_flood_of_findings_is_cut_short() {
    let world = World::new();
    assert_eq!(
        codes(world.deny(&["Write(a)"; 499])).last().unwrap(),
        "no-effect"
    );
    assert_eq!(
        codes(world.deny(&["Write(a)"; 900]))[499..],
        ["no-effect", "too-many"]
    );
}

#[test]
fn a_finding_shows_its_line_and_fix_and_no_escape_sequence() {
    let world = World::new();
    world.write(
        PROJECT,
        "{\"permissions\": {\"deny\": [\n  \"Write(\\u001b[2Ja])\"\n]}}",
    );
    (world.permbox(&["lint"]).exits(1))
        .prints("settings.json:2:3: error[no-effect]")
        .prints("    2 |   \"Write(\\u001b[2Ja])\"\n      |   ^^^^")
        .prints("= fix: write `Edit(")
        .never_shows("\x1b");
}
