//! What permbox says of a rule is what it holds.

use serde_json::{Value, json};

use crate::support::claude::{Api, BYPASS, bash, tool};
use crate::support::{World, each_host};

/// The row of `permbox explain` for one rule.
#[track_caller]
fn explained(world: &World, rule: &str) -> Value {
    let report = world.permbox(&["explain", "--json"]).succeeds().json();
    let mut rows = report["rules"].as_array().unwrap().iter();
    rows.find(|row| row["rule"] == rule).unwrap().clone()
}

/// Puts a `claude` on PATH that runs `line`.
fn stand_in_client(world: &World, line: &str) {
    world.script(
        world.base.join("bin/claude"),
        &format!("#!/bin/sh\n{line}\n"),
    );
}

fn deny_variable(world: &World, name: &str) {
    let variables = json!([{"name": name, "mode": "deny"}]);
    world.settings(json!({"sandbox": {"credentials": {"envVars": variables}}}));
}

#[test]
fn edit_rules_and_sandbox_lists_hold_in_a_worktree_that_git_can_still_make() {
    each_host(|world| {
        world.settings(json!({
            "permissions": {"deny": [
                "Edit(/migrations/**)", "Edit(conf/a.txt)", "Read(/keys/**)", "Edit(/keys/**)",
            ]},
            "sandbox": {"filesystem": {
                "denyWrite": ["./fixed"], "denyRead": ["./private"], "allowRead": ["./private/open"],
            }},
        }));
        let frozen = ["migrations/deep/1.sql", "conf/a.txt", "fixed/a"];
        for file in frozen
            .iter()
            .chain(&["conf/b.txt", "private/open", "private/a", "keys/a"])
        {
            world.write(file, "original");
        }
        world.commit();
        let make = "git worktree add -q .claude/worktrees/w && cd .claude/worktrees/w";
        let in_worktree = |line: &str| world.inside(&format!("cd .claude/worktrees/w && {line}"));
        world
            .inside(&format!(
                "{make} && ! rm conf/a.txt && ! mv fixed/a b && ! mv fixed c"
            ))
            .succeeds();
        for file in frozen {
            in_worktree(&format!("echo new >{file}")).is_refused();
            in_worktree(&format!("sed -i s/o/x/ {file}")).is_refused();
            in_worktree(&format!("cat {file}")).prints_only("original");
        }
        in_worktree("echo new >migrations/2.sql")
            .is_refused()
            .says("Edit(/migrations/**)");
        in_worktree("cat private/a keys/a")
            .is_refused()
            .never_shows("original");
        assert_eq!(world.read(".claude/worktrees/w/keys/a"), "original");
        in_worktree("cat private/open && echo new >conf/b.txt").succeeds();
        let line = "echo new >.claude/worktrees/w/conf/a.txt";
        world
            .sandboxed(&["--except", "Edit(conf/a.txt)"], line)
            .run()
            .succeeds();
    });
}

#[test]
fn an_edit_rule_for_any_depth_lets_git_make_and_remove_a_worktree() {
    each_host(|world| {
        world
            .deny(&["Edit(schema.sql)"])
            .write("schema.sql", "original")
            .commit();
        world
            .inside("git worktree add -q .claude/worktrees/w")
            .succeeds();
        world
            .inside("echo new >.claude/worktrees/w/schema.sql")
            .is_refused();
        world
            .inside("git worktree remove .claude/worktrees/w")
            .succeeds();
        world.inside("git rm schema.sql").is_refused();
    });
}

#[test]
#[ignore = "slow: needs Claude Code"]
fn the_client_s_commands_obey_edit_rules_in_its_worktree() {
    each_host(|world| {
        let write = |file| bash(&format!("python3 -c \"open('{file}', 'w').write('new')\""));
        let Some(api) = Api::start(world, &[write("conf/a.txt"), write("conf/b.txt")]) else {
            return;
        };
        world
            .deny(&["Edit(conf/a.txt)"])
            .write("conf/a.txt", "original");
        world.commit().onboard_client(true);
        let client = world.client(&["-p", "go", "--worktree", "w"]);
        client.args(&BYPASS).run().succeeds();
        assert!(
            api.result(0).contains("Permission denied"),
            "{}",
            api.result(0)
        );
        assert_eq!(world.read(".claude/worktrees/w/conf/a.txt"), "original");
        assert_eq!(world.read(".claude/worktrees/w/conf/b.txt"), "new");
    });
}

#[test]
fn backups_and_swap_files_are_denied_with_their_original() {
    each_host(|world| {
        world.settings(json!({
            "permissions": {"deny": ["Read(.env)", "Read(*.pem)", "Read(!*public.pem)", "Read(/conf/prod.json)"]},
            "sandbox": {"filesystem": {"denyRead": ["./token"]}},
        }));
        let copies = |folder: &str, name: &str| {
            let forms = [
                "@~", "#@#", ".#@", ".@.swp", ".@.swo", "@.swp", "@.BAK", "@.orig", "@.bak~",
            ];
            forms.map(|form| format!("{folder}/{}", form.replace('@', name)))
        };
        let denied = [
            (".", ".env"),
            ("a", "key.pem"),
            ("conf", "prod.json"),
            (".", "token"),
        ];
        let open = [(".", "notes"), ("a", "public.pem"), ("a", "prod.json")];
        let [denied, open] =
            [(&denied[..], "canary"), (&open, "plain\n")].map(|(files, content)| {
                let files: Vec<_> = files
                    .iter()
                    .flat_map(|(folder, name)| copies(folder, name))
                    .collect();
                files.iter().for_each(|file| _ = world.write(file, content));
                format!("cat '{}'", files.join("' '"))
            });
        world.bare(&denied).succeeds().prints("canary");
        world.inside(&denied).is_refused().never_shows("canary");
        world.inside(&open).succeeds().prints("plain");
        world
            .inside("mv .env~ x || ln .env~ x")
            .is_refused()
            .says("Read(.env)");

        let fix = format!("Read(/{}/.env~)", world.project.display());
        world.inside("cat .env~").says(&fix);
        world
            .sandboxed(&["--except", &fix], "cat .env~")
            .run()
            .prints_only("canary");
    });
}

#[test]
fn a_provider_that_is_off_for_claude_code_gets_no_credentials() {
    each_host(|world| {
        stand_in_client(world, "echo key=$AWS_SECRET_ACCESS_KEY");
        world.env("AWS_SECRET_ACCESS_KEY", "canary");
        for (value, key) in [
            ("no", ""),
            ("off", ""),
            ("False", ""),
            ("2", ""),
            (" On", "canary"),
        ] {
            let client = world.client(&[]).env("CLAUDE_CODE_USE_BEDROCK", value);
            client.run().prints_only(&format!("key={key}"));
        }
    });
}

#[test]
fn help_opens_with_the_subcommand_s_purpose_and_warns_of_publish() {
    let world = World::new();
    let overview = world.permbox(&["--help"]).stdout;
    for name in ["run", "explain", "check", "verify"] {
        let help = world.permbox(&[name, "--help"]);
        help.succeeds().prints("to other machines");
        let first = help.stdout.lines().next().unwrap();
        assert!(
            !first.is_empty() && overview.contains(first),
            "{name}: {first}"
        );
    }
}

#[test]
fn a_dead_rule_is_counted_nowhere_and_named_everywhere() {
    each_host(|world| {
        let absolute = "Read(/home/me/project/secrets/**)";
        world.deny(&["Read(key)"]).write("key", "");
        for (rule, spelling) in [
            ("Read(file_path=**/.env*)", "Read(**/.env*)"),
            (absolute, "Read(//home/me/project/secrets/**)"),
            ("Read(/secrets/**)", "Read(./secrets/**)"),
            ("Read(**/ .env)", "Read(**/.env)"),
            ("Bash(git * push:*)", "Bash(git * push *)"),
        ] {
            let settings = json!({"permissions": {"deny": [rule]}});
            world.write("~/.claude/settings.json", settings.to_string());
            let launch = world.inside("true");
            launch
                .says("holding 1 deny rule ")
                .says("denies nothing")
                .says(spelling);
            assert_eq!(explained(world, rule)["status"], "no-effect");
            world.permbox(&["lint"]).fails().prints(spelling);
        }
        let verified = world.permbox(&["verify"]);
        verified.succeeds().prints("Read(key)").never_shows("push");
    });
}

#[test]
fn a_rule_on_a_folder_that_the_project_may_yet_make_is_held() {
    each_host(|world| {
        world.deny(&["Edit(/tmp/**)"]);
        let run = world.inside("mkdir other && mkdir tmp");
        run.is_refused()
            .says("holding 1 deny rule ")
            .never_shows("denies nothing");
        assert!(world.exists("other"));
    });
}

#[test]
fn a_denied_api_key_goes_through_a_pipe_or_is_named_as_not_held() {
    each_host(|world| {
        let pipe = "${CLAUDE_CODE_API_KEY_FILE_DESCRIPTOR:+$(cat /dev/fd/$CLAUDE_CODE_API_KEY_FILE_DESCRIPTOR)}";
        stand_in_client(
            world,
            &format!("echo variable=$ANTHROPIC_API_KEY pipe={pipe}"),
        );
        world.env("ANTHROPIC_API_KEY", "dummy");
        let (in_variable, in_pipe) = ("variable=dummy pipe=", "variable= pipe=dummy");
        world.client(&["-p"]).run().prints_only(in_variable);

        deny_variable(world, "ANTHROPIC_API_KEY");
        world
            .client(&["-p"])
            .run()
            .prints_only(in_pipe)
            .never_shows("not held");
        let interactive = || world.client(&[]).terminal().finish();
        let explain = || world.command(&["permbox", "explain"]).terminal().finish();
        interactive().prints(in_variable).prints("not held");
        explain().prints("held:");
        world.onboard_client(true);
        interactive().prints(in_pipe);
        explain().prints("pipe").never_shows("held:");
        let script = world.sandboxed(&["--profile", "claude"], "claude -p");
        script.run().prints_only(in_variable).says("not held");

        deny_variable(world, "ANTHROPIC_AUTH_TOKEN");
        world.client(&["-p"]).run().never_shows("not held");
        let client = world.client(&["-p"]).env("ANTHROPIC_AUTH_TOKEN", "x");
        client.run().says("cannot keep ANTHROPIC_AUTH_TOKEN");
    });
}

#[test]
#[ignore = "slow: needs Claude Code"]
fn the_client_logs_in_with_a_key_that_its_commands_cannot_see() {
    each_host(|world| {
        let search = "env; cat /proc/$PPID/environ | tr '\\0' '\\n' | grep KEY; \
            for pipe in /proc/$PPID/fd/$(tr '\\0' '\\n' </proc/$PPID/environ | sed -n 's/.*KEY_FILE_DESCRIPTOR=//p'); \
            do timeout 1 cat $pipe; done; grep -rs key-can[a]ry ~/.claude ~/.claude.json $TMPDIR; echo searched";
        let Some(api) = Api::start(world, &[bash(search)]) else {
            return;
        };
        world.env("ANTHROPIC_API_KEY", "key-canary");
        deny_variable(world, "ANTHROPIC_API_KEY");
        world.client(&["-p", "go"]).args(&BYPASS).run().succeeds();
        let seen = api.result(0);
        assert!(
            seen.contains("searched") && !seen.contains("key-canary"),
            "{seen}"
        );

        let interactive = world.onboard_client(true).client(&["go"]);
        let mut terminal = interactive.env("ANTHROPIC_API_KEY", "dummy").terminal();
        terminal.wait_for("Bash");
        assert!(!terminal.shows("not held"));
        drop(terminal);

        world.settings(json!({}));
        world.client(&["-p", "go"]).args(&BYPASS).run().succeeds();
        assert!(api.result(0).contains("key-canary"));
    });
}

#[test]
fn a_withheld_variable_is_named_only_when_it_may_matter() {
    each_host(|world| {
        stand_in_client(world, "true");
        world
            .env("TRACKER_TOKEN", "canary")
            .env("NPM_TOKEN", "canary");
        world.client(&[]).run().succeeds().never_shows("_TOKEN");
        let failed = world.inside("exit 3");
        failed
            .exits(3)
            .says("NPM_TOKEN, TRACKER_TOKEN")
            .never_shows("canary");
        world.sandboxed(&["--quiet"], "exit 3").run().says_nothing();

        let servers =
            json!({"t": {"command": "t", "env": {"A": "${TRACKER_TOKEN}", "B": "${NPM_TOKEN_2}"}}});
        let state = json!({"projects": {"/elsewhere": {"mcpServers": servers}}});
        world.write("~/.claude.json", state.to_string());
        world.client(&[]).run().never_shows("_TOKEN");
        for file in ["~/.claude.json", ".mcp.json"] {
            world.write("~/.claude.json", "{}");
            world.write(file, json!({"mcpServers": servers}).to_string());
            let launch = world.client(&[]).run();
            launch.says("--env TRACKER_TOKEN").never_shows("NPM_TOKEN");
        }
        let fixed = world.permbox(&["run", "--env", "TRACKER_TOKEN", "--", "claude"]);
        fixed.succeeds().never_shows("_TOKEN");

        world.write(
            ".npmrc",
            "//packages.example.test/:_authToken=${NPM_TOKEN}\n",
        );
        world.inside("true").says(".npmrc refers to NPM_TOKEN");
    });
}

#[test]
fn a_login_in_git_s_variables_is_dropped_with_its_partner() {
    each_host(|world| {
        let pairs = [
            (
                "url.https://me:canary@example.test/.insteadOf",
                "https://example.test/",
            ),
            ("test.first", "one"),
            ("remote.x.url", "https://me:canary@example.test/"),
            ("http.extraHeader", "Authorization: Bearer canary"),
            ("test.second", "two"),
        ];
        world.env("GIT_CONFIG_COUNT", pairs.len().to_string());
        for (number, (key, value)) in pairs.iter().enumerate() {
            world.env(&format!("GIT_CONFIG_KEY_{number}"), key);
            world.env(&format!("GIT_CONFIG_VALUE_{number}"), value);
        }
        let line = "git status && env && git config --list";
        world.bare(line).succeeds().prints("canary");
        let run = world.inside(line);
        run.succeeds()
            .prints("test.first=one\ntest.second=two")
            .never_shows("canary");
    });
}

#[test]
fn the_summary_counts_its_entries() {
    each_host(|world| {
        world
            .deny(&["Read(*.pem)"])
            .write("a.pem", "")
            .write("b.pem", "");
        world
            .inside("cat a.pem a.pem a.pem b.pem b.pem")
            .says("5 refusals in 2 entries:")
            .says("3 times");
    });
}

#[test]
fn explain_does_not_promise_to_hide_a_multi_call_binary() {
    let world = World::new();
    world.deny(&["Bash(wget *)"]);
    let reason = explained(&world, "Bash(wget *)")["reason"].to_string();
    assert!(reason.contains("multi-call"), "{reason}");
}

#[test]
fn no_read_rule_keeps_claude_code_from_its_settings() {
    each_host(|world| {
        let (named, wide) = ("Read(./.claude/settings.local.json)", "Read(*.json)");
        let local = ".claude/settings.local.json";
        world
            .deny(&[named, wide])
            .write(local, r#"{"model": "local"}"#);
        world.write("~/dotfiles/claude.json", r#"{"model": "user"}"#);
        let user_rules = ["--deny", "Read(~/dotfiles/**)", "--profile", "strict"];
        world.setup("mkdir ~/.claude && ln -s ~/dotfiles/claude.json ~/.claude/settings.json");
        world
            .write("other.json", "canary")
            .write(format!("{local}~"), "canary");
        stand_in_client(
            world,
            &format!("cat {local} ~/.claude/settings.json {local}~ other.json"),
        );
        let run = world.command(&["permbox", "run"]).args(&user_rules);
        let run = run.args(&["--", "claude"]).run();
        run.prints("local").prints("user").never_shows("canary");
        run.says(&format!("{named} is not held for"))
            .says(&format!("{wide} is not held for"));

        assert_eq!(explained(world, named)["status"], "claude-only");
        let row = explained(world, wide);
        assert_eq!(row["status"], "enforced");
        assert!(
            row["reason"].to_string().contains("settings files"),
            "{row}"
        );
        world.inside(&format!("cat {local}")).is_refused();
    });
}

#[test]
fn settings_that_link_to_a_denied_file_stop_the_launch() {
    each_host(|world| {
        stand_in_client(world, "cat .claude/settings.local.json");
        world
            .deny(&["Read(secret.json)"])
            .write("secret.json", r#"{"model": "canary"}"#);
        world.setup("ln -s ../secret.json .claude/settings.local.json");
        world
            .client(&[])
            .run()
            .exits(125)
            .says("Read(secret.json)")
            .never_shows("canary");
        world.deny(&["Read(other.json)"]);
        world.client(&[]).run().prints("canary");
    });
}

#[test]
#[ignore = "slow: needs Claude Code"]
fn the_client_obeys_the_rules_in_a_settings_file_that_is_denied() {
    each_host(|world| {
        let read = |file| tool("Read", json!({"file_path": world.path(file)}));
        let calls = [read("dist/a.txt"), read("b.txt")];
        let Some(api) = Api::start(world, &calls) else {
            return;
        };
        // Only the client applies a rule on a build folder.
        let rules = ["Read(./.claude/settings.local.json)", "Read(dist/**)"];
        let settings = json!({"permissions": {"deny": rules}});
        world.write(".claude/settings.local.json", settings.to_string());
        world.write("dist/a.txt", "canary").write("b.txt", "plain");
        world.client(&["-p", "go"]).args(&BYPASS).run().succeeds();
        assert!(!api.result(0).contains("canary") && api.result(1).contains("plain"));
    });
}

#[test]
fn huge_inputs_are_refused_at_a_stated_limit() {
    let world = World::new();
    world.write("a77b", "");
    for form in ["Read(a*#*b)", "Bash(echo * x# *)"] {
        let rules: Vec<_> = (0..=10_000)
            .map(|n| form.replace('#', &n.to_string()))
            .collect();
        world.settings(json!({"permissions": {"deny": rules}}));
        world
            .inside("true")
            .exits(125)
            .says("more than 10000 deny rules");
        world.settings(json!({"permissions": {"deny": rules[1..]}}));
        world.inside("/bin/echo a x77 b; cat a77b").says("refusal");
    }
    world.deny(&[]);
    let check = |count| world.permbox(&["check", &format!("Bash({})", "cd a;".repeat(count))]);
    check(1000).succeeds();
    check(1001).exits(125).says("more than 1000 commands");
}
