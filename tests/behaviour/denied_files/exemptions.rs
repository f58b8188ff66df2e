//! Deny rules that are used as an ignore list, and exceptions that the user makes.

use crate::support::each_host;

#[test]
fn an_ignore_list_leaves_tools_working_and_secrets_denied() {
    each_host(|world| {
        world.deny(&[
            "Read(node_modules/**)",
            "Read(.git/**)",
            "Read(**/*.pem)",
            "Read(.env)",
            "Bash(rm *)",
        ]);
        world.script("node_modules/.bin/tool", "#!/bin/sh\necho linted\n");
        world.write(".venv/lib/site-packages/certifi/cacert.pem", "bundle");
        world
            .write("key.pem", "canary")
            .write("node_modules/a/.env", "canary");
        let work = "node_modules/.bin/tool && cat .venv/lib/site-packages/certifi/cacert.pem \
            && git commit -q --allow-empty -m x && touch a && rm a";
        world.inside(work).succeeds().prints("linted\nbundle");
        for line in [
            "cat key.pem",
            "cat node_modules/a/.env",
            "mv key.pem node_modules/a",
        ] {
            world.inside(line).is_refused().never_shows("canary");
        }
        let enforced = world
            .sandboxed(&["--enforce", "Read(**/*.pem)"], work)
            .run();
        enforced.is_refused().prints("linted").never_shows("bundle");
    });
}

#[test]
fn a_template_is_readable_only_as_git_knows_it() {
    each_host(|world| {
        world
            .deny(&["Read(.env.*)"])
            .write(".env.example", "KEY=")
            .commit();
        world.write(".env.sample", "canary");
        world
            .inside("cat .env.example && cp .env.example .env.local")
            .prints_only("KEY=");
        world
            .permbox(&["check", "--json", "Read(.env.example)"])
            .prints(r#""kernel": "allow""#);
        world
            .inside("cat .env.sample")
            .is_refused()
            .never_shows("canary");
        world.write(".env.example", "KEY=canary");
        world
            .inside("cat .env.example")
            .is_refused()
            .never_shows("canary");
        world
            .permbox(&["check", "--json", "Read(.env.example)"])
            .prints(r#""kernel": "deny""#);
    });
}

#[test]
fn an_exception_lets_the_app_load_one_file() {
    each_host(|world| {
        world
            .deny(&["Read(./.env.*)"])
            .write(".env.test", "fixture")
            .write(".env.production", "canary");
        world.inside("cat .env.test").is_refused().says("--except");
        world.write(
            "~/.config/permbox/config.json",
            r#"{"except": ["Read(.env.test)"]}"#,
        );
        world
            .inside("cat .env.test .env.production")
            .is_refused()
            .prints("fixture")
            .never_shows("canary");
    });
}

#[test]
fn git_commits_under_the_users_name_when_its_config_is_denied() {
    each_host(|world| {
        world.deny(&["Read(~/.gitconfig)"]).setup("git config --global user.name 'Test Name' && git config --global http.extraHeader canary");
        let commit = "git commit -q --allow-empty -m x && git log -1 --format=%an && git config -l";
        world
            .inside(commit)
            .succeeds()
            .prints("Test Name")
            .never_shows("canary");
        world.inside("cat ~/.gitconfig").is_refused();
    });
}

#[test]
fn unprotect_lets_a_hook_be_installed() {
    each_host(|world| {
        let install = "echo true > .git/hooks/pre-commit";
        world.inside(install).is_refused().says("--unprotect");
        world
            .sandboxed(&["--unprotect", ".git/hooks"], install)
            .run()
            .succeeds();
    });
}
