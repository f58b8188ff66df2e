//! `permbox allow`.

use super::servers::Server;
use super::{DIRECT, PROXIED};
use crate::support::{World, each_host, require};

#[test]
fn a_host_opens_and_closes_for_a_running_sandbox() {
    each_host(|world| {
        let server = Server::web("127.0.0.1:0");
        let host = format!("localhost:{}", server.port);
        let line = format!(
            "while read step; do {DIRECT} -o /dev/null {host}; a=$?; {PROXIED} -o /dev/null {host}; echo $step $a $?; done"
        );
        let mut sandbox = world.sandboxed(&[], &line).spawn();
        sandbox.send("before\n").wait_for("before 7 22");
        world.permbox(&["allow", &host]).succeeds();
        sandbox.send("allowed\n").wait_for("allowed 0 0");
        world.inside(&format!("{DIRECT} {host}")).prints("served");
        world.permbox(&["allow", "--undo", &host]).succeeds();
        sandbox.send("undone\n").finish().prints("undone 7 22");
    });
}

#[test]
fn the_list_is_canonical_and_belongs_to_one_project() {
    let world = World::new();
    world.mkdir("sub").setup("git init -q ../second");
    world
        .permbox(&[
            "allow",
            "A.example.test.",
            "*.example.test:22",
            "a.example.test",
        ])
        .succeeds();
    let list = |folder| {
        world
            .command(&["permbox", "allow", "--list"])
            .cwd(folder)
            .run()
    };
    list("sub").prints_only("a.example.test\n*.example.test:22");
    list("../second").succeeds().prints_only("");

    world
        .permbox(&["allow", "b.example.test", "https://c.example.test"])
        .exits(125)
        .says("leave out the scheme");
    world
        .permbox(&["allow", "localhost"])
        .exits(125)
        .says("localhost:PORT");
    world
        .permbox(&["allow", "--undo", "a.example.test", "b.example.test"])
        .exits(125)
        .says("b.example.test is not");
    world
        .permbox(&["allow", "--undo", "*.EXAMPLE.test:22"])
        .succeeds();
    list("").prints_only("a.example.test");
}

#[test]
fn allowing_a_denied_host_says_that_the_rule_wins() {
    let world = World::new();
    world.deny(&["WebFetch(domain:*.example.test)"]);
    world
        .permbox(&["allow", "a.example.test"])
        .says("WebFetch(domain:*.example.test)");
    world
        .permbox(&["allow", "example.test"])
        .succeeds()
        .says_nothing();
}

#[test]
fn it_cannot_be_used_from_inside() {
    each_host(|world| {
        world.permbox(&["allow", "kept.example.test"]).succeeds();
        world
            .inside("permbox allow a.example.test")
            .exits(125)
            .says("another terminal");
        world
            .inside("unset PERMBOX; permbox allow a.example.test")
            .exits(125)
            .says("Permission denied");
        world
            .permbox(&["allow", "--list"])
            .prints_only("kept.example.test");
    });
}

#[test]
fn remotes_and_refused_hosts_are_offered_until_they_are_allowed() {
    let world = World::new();
    world.setup("git remote add origin git@git.example.test:a.git && git remote add mirror https://me:token@mirror.example.test/a");
    world
        .inside(&format!("{PROXIED} https://refused.example.test"))
        .fails();
    let offers = || world.permbox(&["allow"]);
    offers()
        .succeeds()
        .prints("git.example.test:22 ")
        .prints("git remote mirror")
        .prints("refused.example.test")
        .never_shows("token");
    world.permbox(&["allow", "--list"]).prints_only("");

    let mut terminal = world.command(&["permbox", "allow"]).terminal();
    terminal.wait_for("Allow which?").send("1\n");
    terminal.finish().succeeds();
    world
        .permbox(&["allow", "--list"])
        .prints_only("git.example.test:22");
    offers()
        .prints("mirror.example.test")
        .never_shows("git.example.test");
}

#[test]
fn asking_the_tools_runs_nothing_from_the_project() {
    let mut world = World::new();
    let npm = |registry| {
        format!("#!/bin/sh\necho '\"registry\": \"https://{registry}.example.test/\"'\n")
    };
    world
        .script("node_modules/.bin/npm", &npm("planted"))
        .script("~/tools/npm", &npm("own"));
    world.setup("mkdir ~/links && ln -s \"$PWD/node_modules/.bin/npm\" ~/links/npm");
    world.setup("ln -s ~/tools hop && ln -s \"$PWD/hop\" ~/through");
    let run =
        |world: &World, folders: &str| world.bare(&format!("PATH={folders}:$PATH permbox allow"));
    run(&world, "~/through")
        .succeeds()
        .never_shows("own.example.test");
    run(
        &world,
        "node_modules/.bin:$PWD/node_modules/.bin:~/links:~/tools",
    )
    .prints("own.example.test")
    .never_shows("planted");

    let marker = world.path("ran");
    world.write("sitecustomize.py", format!("open({marker:?}, 'w')"));
    world.env("PYTHONPATH", world.project.clone());
    world.permbox(&["allow"]).succeeds();
    assert!(!world.exists("ran"));
    world.setup("python3 -c pass && test -e ran");
}

#[test]
#[ignore = "slow: needs npm and pip"]
fn the_users_own_registries_are_offered() {
    if !require("npm") || !require("pip") {
        return;
    }
    let world = World::new();
    world.write(
        "~/.npmrc",
        "registry=https://npm.example.test/\n@team:registry=https://team.example.test:8443/\n",
    );
    world.write(".npmrc", "registry=https://planted.example.test/\n");
    let pip = "[global]\nindex-url = https://me:token@pip.example.test/simple\nextra-index-url =\n  https://extra.example.test/\n";
    world.write("~/.config/pip/pip.conf", pip);
    let offers = world.permbox(&["allow"]);
    for host in [
        "npm.example.test",
        "team.example.test:8443",
        "pip.example.test",
        "extra.example.test",
    ] {
        offers.prints(host);
    }
    offers.never_shows("planted").never_shows("token");
}
