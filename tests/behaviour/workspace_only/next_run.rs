//! Nothing that a sandbox leaves behind opens more to the run after it.

use crate::support::{World, each_host};

fn with_secret(world: &World) {
    world.write(".gitignore", ".env\n").commit();
    world.deny(&["Read(.env)"]).commit();
    world.write(".env", "canary").write("sub/.env", "canary");
}

#[test]
fn a_deny_rule_that_git_takes_away_holds_until_the_user_agrees() {
    each_host(|world| {
        with_secret(world);
        let there_and_back = "git checkout -q HEAD~ && git checkout -q main";
        world.inside(there_and_back).succeeds();
        world.inside("true").never_shows("permbox trust");
        for _ in 0..2 {
            world.inside("git rm -q .claude/settings.json").succeeds();
            world
                .inside("cat .env")
                .is_refused()
                .says("removing Read(.env)");
            world.permbox(&["trust"]).succeeds().prints("Read(.env)");
            world.inside("cat .env").prints_only("canary");
            world.setup("git reset -q --hard");
        }
    });
}

#[test]
fn so_does_what_the_projects_own_config_forbade() {
    each_host(|world| {
        world
            .write("secret", "canary")
            .write(".permbox.json", "{}")
            .commit();
        world
            .write(".permbox.json", r#"{"deny": ["Read(/secret)"]}"#)
            .commit();
        world.inside("git checkout HEAD~ .permbox.json").succeeds();
        assert_eq!(world.read(".permbox.json"), "{}");
        world
            .inside("cat secret")
            .is_refused()
            .says("permbox trust");
        world.permbox(&["trust"]).succeeds();
        world.inside("cat secret").prints_only("canary");
    });
}

#[test]
fn a_new_repository_in_a_subfolder_keeps_the_outer_rules() {
    each_host(|world| {
        with_secret(world);
        world
            .write("sub/plain", "plain")
            .inside("git init -q sub")
            .succeeds();
        let read = world.sandboxed(&[], "cat plain .env").cwd("sub").run();
        read.is_refused().prints_only("plain");
    });
}

#[test]
fn a_broken_repository_does_not_widen_the_workspace_to_the_one_around_it() {
    each_host(|world| {
        world.setup("git init -q inner");
        let inside = |line| world.sandboxed(&[], line).cwd("inner").run();
        inside("rm .git/HEAD").succeeds();
        inside("touch own ../outer").is_refused();
        assert!(world.exists("inner/own") && !world.exists("outer"));
    });
}
