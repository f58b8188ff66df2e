//! Statuses, exemptions and exceptions.

use std::ffi::OsString;

use serde_json::{Value, json};

use super::{Fixture, Loaded};
use crate::base::denial::Kind;
use crate::policy::ruling::Status::{self, AtExec, ClaudeOnly, Enforced, NoEffect};

fn statuses(flags: Value, rules: &[&str]) -> Vec<(String, Status)> {
    let fixture = Fixture::new();
    let rulings = fixture
        .deny(rules)
        .launching(flags, &["claude"])
        .policy
        .all_rulings();
    rulings
        .into_iter()
        .map(|ruling| (ruling.rule, ruling.status))
        .collect()
}

#[track_caller]
fn all_have(status: Status, flags: Value, rules: &str) {
    let rules: Vec<_> = rules.split(',').map(str::trim).collect();
    let expected: Vec<_> = rules
        .iter()
        .map(|rule| (rule.to_string(), status))
        .collect();
    assert_eq!(statuses(flags, &rules), expected);
}

const IGNORE_LIST: &str = "Read(**/node_modules/**), Read(web/node_modules/big/**), Read(./.venv/**), Read(**/dist/**),
    Edit(target/), Read(*.so), Read(*.py[cod]), Read(*.egg-info/), Read(.git/**), Edit(.git/**), Read(.git/config),
    Read(package-lock.json), Edit(**/*.lock), Read(~/.npm/**), Read(~/.cargo/**), Read(~/.claude/**),
    Edit(~/.claude.json), Read(~/.claude/.credentials.json), Bash(rm:*), Bash(git *), Bash(python3 *),
    Bash(env *), Bash(claude *), WebFetch(domain:*)";

#[test]
fn an_ignore_list_stays_with_claude_code_unless_strict() {
    all_have(ClaudeOnly, json!({}), IGNORE_LIST);
    all_have(Enforced, json!({"profile": ["strict"]}), IGNORE_LIST);
    all_have(
        ClaudeOnly,
        json!({}),
        "Bash(rm -rf *), Bash(sh -c *), Bash(rm -rf /*)",
    );
}

#[test]
fn the_exemptions_are_narrow() {
    let near_misses = "Read(build/secrets.json), Read(dist/**/*.pem), Read(node_modules/x/.env), Read(*.json), Edit(*.js),
        Read(.git/credentials), Edit(.git/config), Edit(.git/hooks/**), Read(*out*), Read(*b), Read(*lock*), Read(**), Read(~/build/**),
        Read(~/.cargo/credentials.toml), Read(~/.config/**), Read(~/**), Edit(~/.claude/settings.json),
        Read(~/.claude/notes.md), Bash(curl *), Bash(mkfs*), Bash(ssh:*), WebFetch(domain:example.test)";
    all_have(Enforced, json!({}), near_misses);
    all_have(
        AtExec,
        json!({}),
        "Bash(git push *), Bash(git * --force), Bash(rm -rf /), Bash(chmod 777 *), Bash(env)",
    );
}

#[test]
fn rules_that_no_wall_can_hold_say_so() {
    all_have(
        ClaudeOnly,
        json!({}),
        "WebFetch, mcp__server__tool, Bash(*secret*), Bash(curl * | sh), Bash(eval *)",
    );
    all_have(
        NoEffect,
        json!({}),
        "Write(.env), Read($HOME/x), Read(../x)",
    );
}

#[test]
fn wildcards_give_way_only_inside_dependencies() {
    let fixture = Fixture::new();
    fixture.deny(&[
        "Read(*.pem)",
        "Read(*token*)",
        "Read(.env)",
        "Read(//usr/lib/**/*.key)",
        "Read(//**/*.crt)",
    ]);
    let installed = "node_modules/a/ca.pem .venv/lib/site-packages/pygments/token.py node_modules/token-store/x";
    let loaded = fixture.load();
    loaded.shows(installed).shows("/etc/ssl/certs/a.crt");
    loaded.hides(
        "a.pem src/token.py node_modules/a/.env tokens/node_modules/x /usr/lib/x/a.key /etc/a.crt",
    );
    fixture
        .with(json!({"profile": ["strict"]}))
        .hides(installed);
    fixture
        .with(json!({"enforce": ["Read(./*.pem)"]}))
        .hides("node_modules/a/ca.pem")
        .shows("node_modules/token");
}

#[test]
fn a_template_is_one_that_only_a_wildcard_names() {
    let fixture = Fixture::new();
    fixture.deny(&[
        "Read(.env.*)",
        "Read(.env.sample)",
        "Read(secrets/*)",
        "Read(*.d)",
    ]);
    let loaded = fixture.load();
    loaded.expect(
        |access| access.template,
        true,
        ".env.example a/.env.local.template",
    );
    let others = ".env.production .env.sample secrets/db.example conf.d/.env.example";
    loaded
        .hides(others)
        .expect(|access| access.template, false, others);
    assert!(
        !fixture
            .with(json!({"noExemptions": true}))
            .access(".env.example")
            .template
    );
}

#[test]
fn an_exception_opens_only_what_it_names_and_never_a_managed_rule() {
    let fixture = Fixture::new();
    fixture.deny(&[
        "Read(.env.*)",
        "Edit(.env.*)",
        "Bash(curl *)",
        "Bash(wget *)",
    ]);
    fixture.write(
        "../managed/managed-settings.json",
        json!({"permissions": {"deny": ["Read(*.prod)"]}}),
    );
    let except = [
        "Read(.env.test)",
        "Read(.env.prod)",
        "Read(*.prod)",
        "Bash(curl:*)",
    ];
    let loaded = fixture.with(json!({ "except": except }));
    loaded
        .shows(".env.test a/.env.test")
        .hides(".env.local .env.prod");
    assert!(loaded.access(".env.test").write_denied);
    assert_eq!(
        loaded.policy.denied_programs().collect::<Vec<_>>(),
        ["wget"]
    );
    let cause = loaded
        .policy
        .file_cause(&fixture.path(".env.prod"), false, Kind::Read);
    assert!(cause.fix.contains("administrator"), "{cause:?}");
}

#[test]
fn the_suggested_exception_works_for_any_name() {
    let fixture = Fixture::new();
    fixture.deny(&["Read(*.pem)"]);
    let cause = fixture
        .load()
        .policy
        .file_cause(&fixture.path("a(1)[2]*.pem"), false, Kind::Read);
    assert!(
        cause.rule == "Read(*.pem)" && cause.source.ends_with("settings.json:1"),
        "{cause:?}"
    );
    let exception = cause.fix.split('\'').nth(1).unwrap();
    fixture
        .with(json!({"except": [exception]}))
        .shows("a(1)[2]*.pem")
        .hides("a(1)[2]x.pem");
}

#[test]
fn an_exception_does_not_follow_a_planted_symlink() {
    let fixture = Fixture::new();
    fixture.deny(&["Read(.env)"]).shell("ln -s .env .env.test");
    fixture
        .with(json!({"except": ["Read(/.env.test)"]}))
        .hides(".env");
}

#[test]
fn own_rules_that_cannot_be_held_stop_the_launch() {
    let fixture = Fixture::new();
    assert!(
        fixture
            .error(json!({"deny": ["Write(x)"]}))
            .contains("write Edit(x)")
    );
    assert!(
        fixture
            .error(json!({"deny": ["Bash(a | b)"]}))
            .contains("cannot enforce")
    );
    assert!(
        fixture
            .error(json!({"enforce": ["Read(x)"]}))
            .contains("there is no deny rule")
    );
    fixture
        .with(json!({"deny": ["Read(dist/**)"]}))
        .hides("dist/x");
}

#[test]
fn allow_read_reopens_within_deny_read_only() {
    let fixture = Fixture::new();
    let filesystem = json!({"denyRead": ["./data", "./**/*.db", "./shared"], "allowRead": ["./data/open", "./.env", "./mine"]});
    let settings =
        json!({"permissions": {"deny": ["Read(.env)"]}, "sandbox": {"filesystem": filesystem}});
    fixture.write(".claude/settings.json", settings);
    fixture.write(
        "~/.claude/settings.json",
        json!({"sandbox": {"filesystem": {"denyRead": [fixture.path("mine")]}}}),
    );
    fixture
        .load()
        .shows("data/open/x")
        .hides("data/x data/open/a.db .env mine/x");
    fixture
        .with(json!({"trustProject": true}))
        .shows("mine/x")
        .hides(".env");
}

#[test]
fn a_denied_home_leaves_claude_code_its_state() {
    let fixture = Fixture::new();
    fixture.deny(&["Read(~/**)"]);
    let loaded = fixture.launching(json!({}), &["claude"]);
    loaded
        .hides("~/.bashrc ~/.claude/notes.md")
        .shows("~/.claude.json ~/.claude/.credentials.json");
}

#[test]
fn relative_rules_hold_in_every_workspace_folder() {
    let mut fixture = Fixture::new();
    fixture
        .git_init()
        .deny(&["Read(conf/key)"])
        .shell("mkdir sub ../extra");
    fixture.environment.cwd.push("sub");
    let loaded = fixture.launching(json!({}), &["claude", "--add-dir", "../../extra"]);
    loaded
        .hides("conf/key sub/conf/key ../extra/conf/key .claude/worktrees/w/conf/key")
        .shows("a/conf/key");
    let leads = |path| {
        loaded
            .policy
            .leads_to_restriction(&fixture.path(path))
            .is_some()
    };
    assert!(
        leads("conf") && leads("sub/CONF") && !leads("a/conf") && !leads("conf/key") && !leads("a")
    );
}

#[test]
fn programs_are_judged_by_name_and_arguments() {
    let fixture = Fixture::new();
    fixture.deny(&["Bash(curl *)", "Bash(git push *)"]);
    let rule = |loaded: &Loaded, line: &str| {
        let words: Vec<_> = line.split(' ').map(OsString::from).collect();
        loaded
            .policy
            .exec_cause(&words[0], &words[1..])
            .map(|cause| cause.rule)
    };
    let loaded = fixture.load();
    assert_eq!(rule(&loaded, "curl").unwrap(), "Bash(curl *)");
    assert_eq!(rule(&loaded, "git -C x push").unwrap(), "Bash(git push *)");
    assert_eq!(
        (rule(&loaded, "curlie x"), rule(&loaded, "git pull")),
        (None, None)
    );
    let launched = fixture.launching(json!({}), &["/usr/bin/curl"]);
    assert!(rule(&launched, "curl").is_none() && launched.notes().contains("Bash(curl *)"));
}

#[test]
fn git_keeps_an_identity_when_its_config_is_denied() {
    let fixture = Fixture::new();
    fixture.write(
        "~/.gitconfig",
        "[user]\nname = \"A \\\"B\\\"\"\n[http]\nextraHeader = canary\n",
    );
    assert_eq!(fixture.load().policy.handed_files.clone(), []);
    let policy = fixture.deny(&["Read(~/.gitconfig)"]).load().policy;
    let [(path, content)] = &policy.handed_files.clone()[..] else {
        panic!("expected one file");
    };
    assert_eq!(content, b"[user]\n\tname = \"A \\\"B\\\"\"\n");
    assert_eq!(
        policy.variables.clone()[&OsString::from("GIT_CONFIG_GLOBAL")],
        *path
    );
}
