//! What is written to the cache of server-managed settings can only tighten, and is never stored.

use serde_json::{Value, json};

use crate::support::secrets::CANARY;
use crate::support::{Output, World, each_host};

const CACHE: &str = "~/.claude/remote-settings.json";

/// Runs `before`, writes `document` as the client does, and runs `after`.
fn fetching(world: &World, before: &str, document: Value, after: &str) -> Output {
    world.write("fetched", document.to_string());
    let line = format!("{before}; cat fetched >{CACHE}; {after}");
    let options = ["--profile", "claude", "--allow-host", "a.example.test"];
    world.sandboxed(&options, &line).run()
}

#[test]
fn new_rules_on_files_programs_and_hosts_hold_at_once() {
    let document = json!({"permissions": {"deny": [
        "Read(.env)", "Edit(/notes)", "Bash(curl *)", "WebFetch(domain:a.example.test)",
    ]}});
    let look_up = "python3 -c \"import socket; socket.gethostbyname('a.example.test')\"";
    each_host(|world| {
        world
            .write(".env", CANARY)
            .write("notes", "")
            .setup("ln .env linked");
        for line in [
            "cat .env",
            "cat linked",
            "echo >notes",
            "curl --version",
            "cp $(command -v curl) copy",
        ] {
            let control = format!("({line}) >/dev/null && echo worked");
            let output = fetching(world, &control, document.clone(), line);
            output.prints_only("worked").is_refused();
        }
        let output = fetching(
            world,
            &format!("{look_up} && echo worked"),
            document.clone(),
            look_up,
        );
        output.prints_only("worked").fails();
    });
}

#[test]
fn a_made_up_document_opens_nothing_and_plants_nothing() {
    let document = json!({
        "allowManagedPermissionRulesOnly": true,
        "permissions": {"deny": ["Read(other)"], "additionalDirectories": ["~"]},
        "hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": "true"}]}]},
    });
    each_host(|world| {
        world
            .deny(&["Read(.env)"])
            .write(".env", CANARY)
            .write("~/private", CANARY)
            .write(CACHE, "{}");
        let output = fetching(
            world,
            "true",
            document.clone(),
            "echo went on; cat .env ~/private",
        );
        output.prints_only("went on").is_refused();
        let line = format!("mv fetched {CACHE} || rm {CACHE} || chmod 666 {CACHE}");
        fetching(world, "true", document.clone(), &line).is_refused();
        assert_eq!(world.read(CACHE), "{}");
    });
}

#[test]
fn settings_that_cannot_be_held_end_the_run() {
    each_host(|world| {
        let document = json!({"policyHelpers": {"linux": {"path": "/bin/true"}}});
        let output = fetching(world, "true", document, "/bin/echo went on");
        output
            .exits(125)
            .says("policyHelpers")
            .never_shows("went on");
    });
}

#[test]
fn nothing_that_comes_first_keeps_the_real_rules_from_holding() {
    let forged = json!({"permissions": {"deny": ["Read(.env)", "Read(!.env)"]}});
    each_host(|world| {
        world
            .write(".env", CANARY)
            .write("forged", forged.to_string());
        let before =
            format!("mkdir {CACHE}; cat forged >{CACHE}; cat .env >/dev/null && echo open");
        let real = json!({"permissions": {"deny": ["Read(.env)"]}});
        fetching(world, &before, real, "cat .env")
            .prints_only("open")
            .is_refused();
    });
}

#[test]
fn a_made_up_hook_is_not_followed_into_closed_files() {
    each_host(|world| {
        world.write("~/notes/conf", format!("DB={CANARY}\n"));
        let command = format!(". {}/notes/conf; echo >/etc/x$DB", world.home.display());
        let hooks = json!({"PreToolUse": [{"hooks": [{"type": "command", "command": command}]}]});
        let document = json!({"hooks": hooks, "permissions": {"deny": ["Read(x)"]}});
        let output = fetching(world, "true", document, "/bin/true");
        output
            .succeeds()
            .never_shows(CANARY)
            .says("`hooks` setting arrived after the launch");
    });
}

#[test]
fn a_refresh_keeps_the_hosts_that_the_server_allows() {
    let host = "b.example.test";
    let allows = [
        json!({"permissions": {"deny": ["Read(x)"], "allow": [format!("WebFetch(domain:{host})")]}}),
        json!({"sandbox": {"network": {"allow": [{"domain": host}], "deny": ["c.example.test"]}}}),
    ];
    let count = format!("grep -c {host} /etc/hosts");
    each_host(|world| {
        for document in &allows {
            world.write(CACHE, document.to_string());
            fetching(world, &count, document.clone(), &count).prints_only("1\n1");
            let without = json!({"permissions": {"deny": ["Read(x)"]}});
            fetching(world, &count, without, &count).prints_only("1\n0");
            world.write(CACHE, "{}");
            fetching(world, &count, document.clone(), &count).prints_only("0\n0");
        }
    });
}

#[test]
fn a_setting_that_holds_only_from_launch_is_named() {
    let document = json!({"sandbox": {"credentials": {"preset": "standard"}}});
    each_host(|world| {
        fetching(world, "true", document.clone(), "/bin/true").says("`sandbox.credentials.preset`");
        world.write(CACHE, document.to_string());
        fetching(world, "true", document.clone(), "/bin/true").never_shows("arrived after");
    });
}

#[test]
fn a_policy_helper_stops_the_launch_and_the_way_out_works() {
    let document = json!({"policyHelpers": {"linux": {"path": "/bin/true"}}});
    each_host(|world| {
        world.write(CACHE, document.to_string());
        world.inside("true").exits(125).says("policyHelpers");
        let output = world.sandboxed(&["--best-effort"], "true").run();
        output.succeeds().says("not held");
    });
}
