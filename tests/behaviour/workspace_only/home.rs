//! The home directory: closed, but for toolchains, caches, harmless dotfiles and Claude Code's state.

use crate::support::{World, each_host, hosts};

fn is_closed_but_for_dotfiles(world: &World) {
    world
        .write("~/.ssh/id", "canary")
        .write("~/taxes.txt", "canary");
    world
        .write("~/dotfiles/bashrc", "echo started")
        .write("~/dotfiles/private", "canary");
    world.setup("ln -s dotfiles/bashrc ~/.bashrc");
    world
        .inside(". ~/.bashrc && git config user.name")
        .succeeds()
        .prints("started");
    for line in [
        "cat ~/.ssh/id",
        "cat ~/taxes.txt",
        "cat ~/dotfiles/private",
        "echo x >> ~/.bashrc",
        "touch ~/new",
        "mkdir ~/.config",
    ] {
        world.inside(line).is_refused().never_shows("canary");
        world.bare(line).succeeds();
    }
}

#[test]
fn it_is_closed_but_for_dotfiles() {
    each_host(|world| is_closed_but_for_dotfiles(world));
}

#[test]
fn it_stays_closed_in_temp_space() {
    hosts()
        .into_iter()
        .for_each(|host| is_closed_but_for_dotfiles(&World::in_tmp(host)));
}

#[test]
fn starting_there_is_refused() {
    let world = World::new();
    let started = |folder| world.sandboxed(&[], "true").cwd(folder).run();
    started("~/").exits(125).says("home directory");
    started("/").exits(125).says("project's folder");
    started("").succeeds();
}

#[test]
fn a_toolchain_on_path_runs_and_cannot_be_changed() {
    each_host(|world| {
        world.script("~/sdk/bin/tool", "#!/bin/sh\ncat \"${0%/*}/../lib/data\"\n");
        world.write("~/sdk/lib/data", "installed");
        world.inside("~/sdk/bin/tool").is_refused();
        let on_path = |line| {
            let folders = [
                world.path("~/sdk/bin"),
                world.base.join("bin"),
                "/bin".into(),
            ];
            let path = std::env::join_paths(folders).unwrap();
            world.sandboxed(&[], line).env("PATH", path).run()
        };
        on_path("tool").prints_only("installed");
        on_path("echo x >> ~/sdk/bin/tool").is_refused();
    });
}

#[test]
fn the_shims_of_version_managers_reach_their_installations() {
    each_host(|world| {
        for (on_path, installed) in [
            ("~/.pyenv/shims", "~/.pyenv/versions/3.13/bin"),
            ("~/.cargo/bin", "~/.rustup/toolchains/stable/bin"),
            (
                "~/.nvm/versions/node/v22/bin",
                "~/.nvm/versions/node/v20/bin",
            ),
            (
                "~/.local/share/mise/shims",
                "~/.local/share/mise/installs/go/1/bin",
            ),
            ("~/.local/bin", "~/.local/share/uv/python/cpython/bin"),
            ("~/miniforge3/condabin", "~/miniforge3/lib"),
        ] {
            world.script(format!("{installed}/real"), "#!/bin/sh\necho ran\n");
            world.script(
                format!("{on_path}/tool"),
                &format!("#!/bin/sh\nexec {installed}/real\n"),
            );
            world
                .bare(&format!("PATH={on_path}:$PATH permbox run -- sh -c tool"))
                .prints_only("ran");
            world
                .inside(&format!("echo >> {installed}/real"))
                .is_refused();
        }
    });
}

#[test]
fn a_denied_dotfile_that_links_into_a_store_of_programs_stays_denied() {
    each_host(|world| {
        world.script("../store/bin/tool", "#!/bin/sh\n. ~/.bashrc\n");
        world
            .write("../store/lib/bashrc", "echo started")
            .write("../store/lib/netrc", "canary");
        world.setup("cd && ln -s ../store .profile-dir && ln -s ../store/lib/bashrc .bashrc && ln -s ../store/lib/netrc .netrc");
        let run = |line: &str| {
            world.bare(&format!(
                "PATH=~/.profile-dir/bin:$PATH permbox run -- {line}"
            ))
        };
        run("cat ../store/lib/netrc").prints("canary");
        world.deny(&["Read(~/.netrc)"]);
        run("tool").prints_only("started");
        for path in ["~/.netrc", "../store/lib/netrc"] {
            run(&format!("cat {path}"))
                .is_refused()
                .never_shows("canary");
        }
    });
}

#[test]
fn a_cache_that_was_moved_is_writable() {
    each_host(|world| {
        for variable in [
            "npm_config_cache",
            "UV_CACHE_DIR",
            "GOMODCACHE",
            "PIP_CACHE_DIR",
        ] {
            let folder = format!("~/moved/{variable}");
            let line = format!("permbox run -- touch {folder}/entry");
            world.mkdir(&folder).bare(&line).is_refused();
            world
                .bare(&format!("{variable}={folder} {line}"))
                .succeeds();
        }
    });
}

#[test]
fn caches_are_writable_on_a_fresh_home_and_credentials_are_not_readable() {
    each_host(|world| {
        world.script(world.base.join("bin/cargo"), "#!/bin/sh\n");
        world.inside("true").succeeds();
        assert!(!world.exists("~/.cargo") && !world.exists("~/.cache"));
        let fill = "mkdir -p ~/.cargo/registry/a ~/.cargo/git/db ~/.cache/pip/a && touch ~/.cargo/.package-cache \
            && echo a > ~/.cache/pip/a/tmp && mv ~/.cache/pip/a/tmp ~/.cache/pip/a/b && cat ~/.cache/pip/a/b";
        world.inside(fill).succeeds();
        world
            .write("~/.cargo/credentials.toml", "canary")
            .mkdir("~/.cargo/bin");
        for line in [
            "cat ~/.cargo/credentials.toml",
            "touch ~/.cargo/config.toml",
            "touch ~/.cargo/bin/cc",
            "mkdir ~/.cache/other",
            "ln -s ~/.gitconfig ~/.cargo/.global-cache",
            "rmdir ~/.cache/uv; ln -sT ~/.ssh ~/.cache/uv",
        ] {
            world.inside(line).is_refused().never_shows("canary");
        }
    });
}

#[test]
fn npm_keeps_its_registry_and_loses_its_token() {
    each_host(|world| {
        world.write(
            "~/.npmrc",
            "registry=https://example.test/\n//example.test/:_authToken=canary\n",
        );
        let read = world.inside("cat $NPM_CONFIG_USERCONFIG; cat ~/.npmrc");
        read.prints("registry=https://example.test/")
            .never_shows("canary");
    });
}

#[test]
fn claude_codes_state_is_open_only_to_it_and_only_for_this_project() {
    each_host(|world| {
        world.write("~/.claude/.credentials.json", "login");
        world.write("~/.claude/projects/-other/a.jsonl", "canary");
        world.write("~/.claude/shell-snapshots/theirs.sh", "canary");
        world
            .write("~/.claude/daemon/control.key", "canary")
            .write("~/.claude/hooks/a.sh", "hook");
        world.inside("cat ~/.claude/.credentials.json").is_refused();
        let as_claude = |line: &str| {
            world
                .sandboxed(&["--profile", "claude"], &format!("cd ~/.claude && {line}"))
                .run()
        };
        let slug = world
            .project
            .to_str()
            .unwrap()
            .replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        as_claude(&format!(
            "mkdir .oauth_refresh.lock ~/.claude.lock && echo refreshed > .credentials.json.tmp.1 \
             && mv .credentials.json.tmp.1 .credentials.json && rmdir .oauth_refresh.lock ~/.claude.lock \
             && mkdir -p projects/{slug} session-env/a && echo said > projects/{slug}/a.jsonl \
             && echo planted > session-env/a/hook.sh && echo own > shell-snapshots/mine.sh \
             && cat hooks/a.sh shell-snapshots/mine.sh"
        ))
        .succeeds()
        .prints("hookown");
        assert_eq!(world.read("~/.claude/.credentials.json"), "refreshed\n");
        assert!(
            !world.exists("~/.claude/session-env/a")
                && !world.exists("~/.claude/shell-snapshots/mine.sh")
        );
        as_claude(&format!("cat projects/{slug}/a.jsonl")).prints("said");
        for line in [
            "cat projects/-other/a.jsonl",
            "cat daemon/control.key",
            "cat shell-snapshots/theirs.sh",
            "echo x >> shell-snapshots/theirs.sh",
            "echo x >> hooks/a.sh",
            "echo x > CLAUDE.md",
            "mv shell-snapshots statsig",
            "ln -s ~/.gitconfig history.jsonl",
        ] {
            as_claude(line).is_refused().never_shows("canary");
        }
    });
}

#[test]
fn a_cache_or_temp_folder_in_the_workspace_takes_no_repository_that_git_would_obey() {
    each_host(|world| {
        world.write("a", "text").commit();
        for (variable, folder) in [("PIP_CACHE_DIR", "$PIP_CACHE_DIR"), ("TMPDIR", "$TMPDIR")] {
            let run = |place: &str, line: &str| {
                let line = format!("git init -q {folder}/x && cd {folder}/x && {line}");
                let place = world.mkdir(place).path(place);
                world
                    .sandboxed(&["--write", "~/other"], &line)
                    .env(variable, place)
                    .run()
            };
            run("kept", "git config user.name me && touch .envrc").succeeds();
            for line in [
                "git config core.fsmonitor planted",
                "touch .git/hooks/post-index-change",
            ] {
                run("kept", line).is_refused();
                run("~/other/kept", line).is_refused();
                run("~/elsewhere", line).succeeds();
            }
        }
    });
}

#[test]
fn the_runtime_folder_is_the_runs_own_unless_something_in_it_is_granted() {
    each_host(|world| {
        let folder = world.base.join("runtime");
        world.env("XDG_RUNTIME_DIR", &folder);
        world.write(folder.join("file"), "granted");
        let line = "touch $XDG_RUNTIME_DIR/lock && [ $XDG_RUNTIME_DIR = $TMPDIR ]";
        world.inside(line).succeeds();
        world
            .sandboxed(&["--read", "../runtime/file"], "cat $XDG_RUNTIME_DIR/file")
            .run()
            .prints_only("granted");
    });
}
