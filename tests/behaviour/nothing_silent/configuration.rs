//! Trust, profiles and the command's environment.

use std::io::Write;
use std::os::unix::net::UnixListener;

use serde_json::json;

use crate::support::{World, each_host, eventually, require};

#[test]
fn a_project_widens_nothing_until_it_is_trusted() {
    each_host(|world| {
        world.env("DEPLOY_TOKEN", "token-canary");
        world
            .write("~/notes/a", "file-canary")
            .write("~/other/b", "later-canary");
        world.settings(json!({"permissions": {"additionalDirectories": ["~/notes"]}}));
        world.write(
            ".permbox.json",
            r#"{"env": ["DEPLOY_TOKEN"], "deny": ["Read(own)"]}"#,
        );
        world.write("own", "own-canary");
        let line = "echo $DEPLOY_TOKEN; cat own ~/notes/a ~/other/b";
        world
            .inside(line)
            .never_shows("canary")
            .says("permbox trust");
        world
            .permbox(&["trust", "--show"])
            .exits(1)
            .prints("DEPLOY_TOKEN");

        world.permbox(&["trust"]).succeeds().prints("notes");
        world.permbox(&["trust", "--show"]).succeeds();
        world.settings(json!({"permissions": {"additionalDirectories": ["~/notes", "~/other"]}}));
        let trusted = world.inside(line);
        trusted
            .prints("token-canary")
            .prints("file-canary")
            .never_shows("own-canary");
        trusted.never_shows("later-canary").says("permbox trust");

        world.permbox(&["trust", "--revoke"]).succeeds();
        world.inside(line).never_shows("canary");
        world
            .sandboxed(&["--trust-project"], line)
            .run()
            .prints("later-canary");
    });
}

#[test]
fn the_sandbox_cannot_trust_its_own_project() {
    each_host(|world| {
        world
            .write(".permbox.json", r#"{"read": ["~/secret"]}"#)
            .write("~/secret", "canary");
        world
            .sandboxed(&["--write", "~"], "touch ~/made && permbox trust")
            .run()
            .exits(125)
            .says("cannot save");
        assert!(world.exists("~/made"));
        world
            .inside("cat ~/secret")
            .is_refused()
            .never_shows("canary");
        world.permbox(&["trust"]).succeeds();
        world.inside("cat ~/secret").prints("canary");
    });
}

#[test]
fn credentials_are_withheld_unless_named() {
    each_host(|world| {
        world
            .env("GH_TOKEN", "gh-canary")
            .env("DATABASE_URL", "postgres://app:db-canary@example.test");
        world.env("EDITOR", "plain-value");
        let everywhere = "env; cat /proc/*/environ 2>/dev/null; true";
        world
            .inside(everywhere)
            .prints("plain-value")
            .never_shows("canary");
        let named = world
            .sandboxed(&["--env", "DATABASE_URL", "--env", "A=set"], "env")
            .run();
        named
            .prints("db-canary")
            .prints("A=set")
            .never_shows("gh-canary");
        world
            .sandboxed(&["--profile", "gh"], "env")
            .run()
            .prints("gh-canary")
            .never_shows("db-canary");
    });
}

#[test]
fn readonly_changes_neither_workspace_nor_caches() {
    each_host(|world| {
        world.write("a", "text").commit().mkdir("~/.cache/pip");
        let readonly = |line| world.sandboxed(&["--profile", "readonly"], line).run();
        readonly("git status --short && git log --oneline && cat a && touch $TMPDIR/x")
            .succeeds()
            .prints("text");
        for line in [
            "echo more >> a",
            "touch b",
            "touch ~/.cache/pip/x",
            "touch .git/x",
        ] {
            readonly(line).is_refused();
            world.inside(line).succeeds();
        }
    });
}

#[test]
fn strict_enforces_an_ignore_list_and_keeps_downloads_private() {
    each_host(|world| {
        world
            .deny(&["Read(dist/**)"])
            .write("dist/a.js", "built")
            .mkdir("~/.npm");
        world.inside("cat dist/a.js").prints("built");
        let strict = |line| world.sandboxed(&["--profile", "strict"], line).run();
        strict("cat dist/a.js").is_refused();
        strict("touch ~/.npm/x").is_refused();
        strict("mkdir -p $npm_config_cache && touch $npm_config_cache/x").succeeds();
    });
}

#[test]
fn ci_fails_on_a_denial_that_was_not_expected() {
    let world = World::new();
    world.deny(&["Read(.env)"]).write(".env", "canary");
    world
        .sandboxed(&["--profile", "ci"], "true")
        .run()
        .succeeds();
    world
        .sandboxed(&["--profile", "ci"], "cat .env; true")
        .run()
        .exits(77);
    world.write(
        "~/.config/permbox/config.json",
        r#"{"expectedDenials": ["read:*/.env"]}"#,
    );
    world
        .sandboxed(&["--profile", "ci"], "cat .env; true")
        .run()
        .succeeds();
}

#[test]
fn clipboard_opens_the_display_socket_and_no_other() {
    each_host(|world| {
        let folder = world.base.join("runtime");
        world.mkdir(&folder);
        world
            .env("XDG_RUNTIME_DIR", &folder)
            .env("WAYLAND_DISPLAY", "wayland-0");
        for name in ["wayland-0", "other"] {
            let listener = UnixListener::bind(folder.join(name)).unwrap();
            world.own(&folder.join(name));
            std::thread::spawn(move || listener.accept().unwrap().0.write_all(b"pasted"));
        }
        let read = |options: &[&str], name: &str| {
            let script = "import socket, sys; s = socket.socket(socket.AF_UNIX); s.connect(sys.argv[1]); print(s.recv(9))";
            world
                .sandboxed(
                    options,
                    &format!("python3 -c '{script}' $XDG_RUNTIME_DIR/{name}"),
                )
                .run()
        };
        read(&["--read", "../runtime"], "wayland-0").is_refused();
        read(&[], "wayland-0").fails().never_shows("pasted");
        read(&["--profile", "clipboard"], "other").is_refused();
        read(&["--profile", "clipboard"], "wayland-0").prints("pasted");
    });
}

#[test]
fn ide_opens_the_announced_port() {
    each_host(|world| {
        let editor = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let port = editor.local_addr().unwrap().port();
        std::thread::spawn(move || editor.accept().unwrap().0.write_all(b"editor"));
        world.write(format!("~/.claude/ide/{port}.lock"), "announced");
        let line = format!(
            "cat ~/.claude/ide/*; python3 -c 'import socket; print(socket.create_connection((\"127.0.0.1\", {port})).recv(9))'"
        );
        let with = |options: &[&str]| world.sandboxed(options, &line).run();
        with(&["--profile", "claude"])
            .fails()
            .never_shows("announced")
            .never_shows("b'editor'");
        with(&["--profile", "claude", "--profile", "ide"])
            .prints("announced")
            .prints("b'editor'");
    });
}

#[test]
#[ignore = "slow: needs ssh-agent"]
fn ssh_agent_signs_a_commit_while_the_key_stays_unreadable() {
    if !require("ssh-agent") {
        return;
    }
    each_host(|world| {
        world.env("SSH_AUTH_SOCK", world.base.join("agent"));
        let _agent = world.shell("exec ssh-agent -D -a $SSH_AUTH_SOCK").spawn();
        eventually("the agent listens", || {
            world.exists(world.base.join("agent"))
        });
        world.deny(&["Read(~/.ssh/**)"]).mkdir("~/.ssh").setup(
            "ssh-keygen -q -t ed25519 -N '' -f ~/.ssh/id && ssh-add -q ~/.ssh/id \
             && echo \"* $(cat ~/.ssh/id.pub)\" > ~/.ssh/allowed_signers \
             && git config gpg.format ssh && git config user.signingKey ~/.ssh/id.pub \
             && git config gpg.ssh.allowedSignersFile ~/.ssh/allowed_signers",
        );
        let sign = "git commit -qS --allow-empty -m signed";
        world.inside(sign).fails();
        let with_agent = |line| world.sandboxed(&["--profile", "ssh-agent"], line).run();
        with_agent(sign).succeeds();
        with_agent("cat ~/.ssh/id")
            .is_refused()
            .never_shows("PRIVATE");
        world.bare("git verify-commit HEAD").succeeds();
    });
}

#[test]
fn a_damaged_config_stops_the_launch() {
    let world = World::new();
    world.write(".permbox.json", "{\n  \"dney\": [\"Read(.env)\"]\n}");
    world
        .inside("touch ran")
        .exits(125)
        .says(".permbox.json:2:")
        .says("dney");
    assert!(!world.exists("ran"));
}
