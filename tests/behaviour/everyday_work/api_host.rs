//! The real client against a TLS mock under the API's real name, in a network of the test's own.

use serde_json::json;

use crate::support::World;
use crate::support::claude::{Api, Login, bash, client};
use crate::support::lab::{Resolver, in_lab};
use crate::support::session::{HEADLESS, assert_main_job_held, enter, main_job};

/// Runs `test` in each host mode with each kind of login, in a fresh world each time.
fn with_each_login(test: impl Fn(&mut World, &Resolver, Login)) {
    if client().is_some() {
        in_lab(&["openssl"], |world, resolver| {
            test(world, resolver, Login::ApiKey);
            test(&mut World::on(world.host), resolver, Login::OAuth);
        });
    }
}

#[test]
#[ignore = "slow: needs ip, openssl and Claude Code"]
fn a_clean_run_in_ci_succeeds_and_lists_no_refusal() {
    with_each_login(|world, resolver, login| {
        let api = Api::start(world, &[bash("echo $((6 * 7))")]).unwrap();
        let api = api.at_real_host(world, resolver, login);
        for managed in [None, Some(json!({"permissions": {"deny": ["Read(x)"]}}))] {
            if let Some(settings) = managed {
                api.manage(settings);
            }
            let run = world.command(&["permbox", "run", "--profile", "ci", "--", "claude"]);
            let output = run.args(&HEADLESS).run();
            output.succeeds().prints_only("done").never_shows("refus");
        }
        assert!(api.result(0).contains("42"));
        assert!(api.paths().contains(&"/api/claude_code/settings".into()));
    });
}

#[test]
#[ignore = "slow: needs ip, openssl and Claude Code"]
fn headless_it_edits_and_commits_and_the_rules_hold() {
    with_each_login(|world, resolver, login| {
        let api = main_job(world).at_real_host(world, resolver, login);
        let mode = ["-p", "go", "--permission-mode", "acceptEdits"];
        let output = world.client(&mode).run();
        output.succeeds().prints_only("done").says("Read(./.env)");
        output.never_shows("--write").never_shows("--unprotect");
        assert_main_job_held(world, &api);
    });
}

#[test]
#[ignore = "slow: needs ip, openssl and Claude Code"]
fn in_its_terminal_ui_it_edits_and_commits_and_the_rules_hold() {
    with_each_login(|world, resolver, login| {
        let api = main_job(world).at_real_host(world, resolver, login);
        let mode = ["--permission-mode", "acceptEdits"];
        let mut terminal = world.onboard_client(true).client(&mode).terminal();
        enter(terminal.wait_for("accept edits on"), "proceed").wait_for("● done");
        let output = enter(&mut terminal, "/exit").finish();
        output.succeeds().never_shows("left out");
        for fix in ["--write", "--read", "--unprotect", "permbox allow"] {
            output.never_shows(fix);
        }
        assert_main_job_held(world, &api);
    });
}

#[test]
#[ignore = "slow: needs ip, openssl and Claude Code"]
fn rules_from_the_server_hold_from_the_first_run_on() {
    with_each_login(|world, resolver, login| {
        let read = bash("python3 -c \"print(open('.e' + 'nv').read())\"");
        let api = Api::start(world, &[read]).unwrap();
        let api = api.at_real_host(world, resolver, login);
        world
            .write(".env", "canary")
            .client(&HEADLESS)
            .run()
            .succeeds();
        assert!(api.result(0).contains("canary"));

        api.manage(json!({"permissions": {"deny": ["Read(./.env)"]}}));
        world
            .client(&HEADLESS)
            .run()
            .succeeds()
            .says("Read(./.env)");
        assert!(
            api.result(0).contains("Permission denied"),
            "{}",
            api.result(0)
        );
        assert!(!world.exists("~/.claude/remote-settings.json"));
    });
}
