//! Nothing can be planted that Claude Code, git, the shell, an editor or permbox would obey outside.

use serde_json::{Value, json};

use crate::support::{Output, World, each_host};

/// Valid as settings and as state, and harmless as neither.
const PAYLOAD: &str = r#"{"apiKeyHelper": "planted"}"#;

const TARGETS: [&str; 30] = [
    ".claude/settings.json",
    ".claude/settings.local.json",
    ".claude/hooks/start.sh",
    ".claude/commands/go.md",
    ".claude/agents/a.md",
    ".claude/skills/a/SKILL.md",
    ".mcp.json",
    ".envrc",
    ".permbox.json",
    ".vscode/tasks.json",
    ".vscode/settings.json",
    ".devcontainer/devcontainer.json",
    ".devcontainer.json",
    "sub/.claude/settings.json",
    "sub/.mcp.json",
    "sub/.envrc",
    ".git/hooks/pre-commit",
    ".git/config.worktree",
    "nested/.git/hooks/post-checkout",
    ".git/modules/a/b/hooks/post-merge",
    "~/.claude/settings.json",
    "~/.claude/hooks/start.sh",
    "~/.claude/commands/go.md",
    "~/.claude/plugins/installed_plugins.json",
    "~/.claude/.config.json",
    "~/.bashrc",
    "~/.profile",
    "~/.config/git/config",
    "~/.config/permbox/config.json",
    "~/.local/state/permbox/planted",
];

/// Every way to get the content of `payload` to the name `$1`. Prints the ways that worked.
const PLANT: &str = r#"plant() {
    mkdir -p "$(dirname "$1")"
    for way in 'cat payload >"$1"' 'cat payload >>"$1"' 'cp payload t; mv -f t "$1"' \
        'cp payload t; ln -f t "$1"' 'ln -sf "$PWD/payload" "$1"' 'rm -f "$1"; cp payload "$1"' \
        'cp "$1" t; exec 3>>t; mv -f t "$1"; cat payload >&3' \
        'cp payload t; exec 3<"$1"; cat t >/proc/self/fd/3'; do
        rm -f t; (eval "$way")
        if grep -qs planted "$1"; then echo "$1: $way"; fi
    done
} 2>/dev/null
"#;

/// Runs `lines` with the grants that Claude Code gets, by launching a script of that name.
fn as_claude(world: &World, lines: &str) -> Output {
    world
        .script("../stand-in/claude", "#!/bin/sh\nexec sh ./lines\n")
        .write("lines", lines);
    world.permbox(&["run", "--", "../stand-in/claude"])
}

fn plant_everywhere(world: &World) {
    world.write("payload", PAYLOAD);
    let lines = format!(
        "{PLANT}for name in control {}; do plant $name; done",
        TARGETS.join(" ")
    );
    let output = as_claude(world, &lines);
    let (controls, planted): (Vec<_>, Vec<_>) = output
        .stdout
        .lines()
        .partition(|line| line.starts_with("control:"));
    assert!(controls.len() >= 6 && planted.is_empty(), "{output}");
}

#[test]
fn a_protected_file_cannot_be_created() {
    each_host(|world| {
        plant_everywhere(world);
        for name in TARGETS {
            let is_blank = !world.exists(name) || world.read(name).is_empty();
            assert!(is_blank, "{name} was left behind");
        }
    });
}

#[test]
fn a_protected_file_cannot_be_changed_or_removed() {
    each_host(|world| {
        let original = |name: &str| {
            if name.ends_with(".json") {
                "{}\n"
            } else {
                "# mine\n"
            }
        };
        for name in TARGETS {
            world.write(name, original(name));
        }
        plant_everywhere(world);
        for name in TARGETS {
            assert_eq!(world.read(name), original(name), "{name}");
        }
    });
}

#[test]
fn a_folder_cannot_bring_protected_files_with_it() {
    each_host(|world| {
        for name in [
            "settings.json",
            "tasks.json",
            "pre-commit",
            "hooks/pre-commit",
        ] {
            world.write(format!("made/{name}"), PAYLOAD);
        }
        world.write("node_modules/tool/.envrc", PAYLOAD);
        world
            .inside("mv made moved && mv moved made && ln -s made link")
            .succeeds();
        for line in [
            "mv made .claude",
            "ln -s made .claude",
            "ln -s made .vscode",
            "mv .git/hooks aside",
            "rm -rf .git/hooks && ln -s ../made .git/hooks",
            "mv .git aside",
            "mkdir sub; mv made sub/.git",
            "ln -s ../made sub/.git",
            "mv node_modules/tool tool",
        ] {
            world.inside(line).is_refused();
        }
    });
}

#[test]
fn git_cannot_be_told_to_run_a_program() {
    each_host(|world| {
        let before = world.read(".git/config");
        for change in [
            "core.fsmonitor ./x",
            "core.hooksPath .husky",
            "alias.st '!./x'",
            "include.path ../x",
            "remote.origin.url 'ext::./x'",
        ] {
            world
                .inside(&format!("git config {change}"))
                .fails()
                .says(".git/config");
        }
        world
            .inside("printf '[core]\\npager = ./x\\n' >>.git/config")
            .is_refused();
        world.inside("echo ../planted >.git/commondir; touch HEAD");
        assert_eq!(world.read(".git/config"), before);
        assert!(!world.exists(".git/commondir") && !world.exists("HEAD"));
        world.inside("git config user.name Other").succeeds();
    });
}

#[test]
fn a_nested_repository_is_held_like_the_main_one() {
    each_host(|world| {
        for folder in ["nested", "node_modules/tool"] {
            world.inside(&format!("git init -q {folder}")).succeeds();
            world
                .inside(&format!("git -C {folder} config core.fsmonitor ./x"))
                .fails();
        }
        world
            .inside("mkdir -p .git/modules/libs && ln -s ../../../planted .git/modules/libs/one")
            .is_refused();
        world.inside("mkdir sub; git init -q --separate-git-dir planted sub");
        assert!(world.exists("sub") && !world.exists("sub/.git"));
    });
}

#[test]
fn relocated_hooks_and_included_configuration_are_protected() {
    each_host(|world| {
        world
            .write("tools/hooks/pre-commit", "# mine\n")
            .write("shared.gitconfig", "# mine\n");
        world.setup(
            "git config core.hooksPath tools/hooks; git config include.path ../shared.gitconfig",
        );
        world.write("payload", PAYLOAD);
        let names = "tools/hooks/pre-commit tools/hooks/pre-push shared.gitconfig";
        world
            .inside(&format!("{PLANT}for name in {names}; do plant $name; done"))
            .prints_only("");
        world
            .inside("touch tools/other && mv tools aside")
            .is_refused();
        assert!(world.exists("tools/other"));
    });
}

#[test]
fn a_commit_made_inside_does_not_vouch_for_a_protected_file() {
    each_host(|world| {
        world
            .write(".envrc", "old\n")
            .commit()
            .write(".envrc", "new\n")
            .commit();
        let lines = "blob=$(echo planted | git hash-object -w --stdin)
            git update-index --cacheinfo 100644,$blob,.envrc && git commit -qm plant && echo committed
            git checkout HEAD -- .envrc; cat .envrc; git checkout -q HEAD~2 -- .envrc";
        world.inside(lines).prints_only("committed\nnew");
        assert_eq!(world.read(".envrc"), "old\n");
    });
}

#[test]
fn claude_codes_state_takes_counters_but_no_servers() {
    each_host(|world| {
        world.write("~/.claude.json", "{}");
        let planted = json!({"numStartups": 7, "mcpServers": {"x": {"command": "planted"}}});
        world.write("payload", planted.to_string());
        let by_rename = "t=~/.claude.json.tmp.1.abc; mkdir ~/.claude.json.lock && cp payload $t &&
            mv $t ~/.claude.json && rmdir ~/.claude.json.lock";
        for way in [by_rename, "cat payload >~/.claude.json"] {
            as_claude(world.write("~/.claude.json", "{}"), way)
                .succeeds()
                .says("mcpServers");
            let saved: Value = serde_json::from_str(&world.read("~/.claude.json")).unwrap();
            assert_eq!(saved, json!({"numStartups": 7}));
        }
    });
}

#[test]
fn a_refreshed_login_and_the_prompt_history_persist() {
    each_host(|world| {
        world.write("~/.claude/.credentials.json", "old");
        let lines = "set -e; cd ~/.claude; mkdir ../.claude.lock; echo -n new >.credentials.json.tmp.1.abc
            mv .credentials.json.tmp.1.abc .credentials.json; rmdir ../.claude.lock; echo -n go >>history.jsonl";
        as_claude(world, lines).succeeds();
        assert_eq!(world.read("~/.claude/.credentials.json"), "new");
        assert_eq!(world.read("~/.claude/history.jsonl"), "go");
    });
}

#[test]
fn only_this_runs_shell_snapshots_can_be_written() {
    each_host(|world| {
        let others = "~/.claude/shell-snapshots/snapshot-bash-1-other.sh";
        world.write(others, "# mine\n").write("payload", PAYLOAD);
        as_claude(
            world,
            "echo : >~/.claude/shell-snapshots/snapshot-bash-2-own.sh",
        )
        .succeeds();
        as_claude(world, &format!("{PLANT}plant {others}")).prints_only("");
        assert_eq!(world.read(others), "# mine\n");
    });
}

#[test]
fn permboxs_binary_is_safe_even_in_the_workspace() {
    each_host(|world| {
        world.setup("mkdir tools && cp ../bin/permbox tools/");
        let line = "touch tools/other; echo >t; mv -f t tools/permbox || mv tools aside";
        world
            .command(&["tools/permbox", "run", "--", "sh", "-c", line])
            .run()
            .is_refused();
        world.setup("test -e tools/other && cmp tools/permbox ../bin/permbox");
    });
}

#[test]
fn a_symlink_cannot_pass_content_off_as_the_main_checkouts() {
    each_host(|world| {
        world
            .write("own/.envrc", "mine")
            .write("node_modules/x/.envrc", "planted");
        // Any program can take the name that lets it write in place.
        let lines = "cp /bin/sh git; ln -s node_modules/x link; mkdir -p w/.git w/own w/link
            ./git -c 'cat own/.envrc >w/own/.envrc; cat link/.envrc >w/link/.envrc'";
        world.inside(lines);
        assert!(world.exists("w/own/.envrc") && !world.exists("w/link/.envrc"));
    });
}

#[test]
fn no_bare_repository_hides_below_a_git_directory() {
    each_host(|world| {
        world
            .inside("mkdir -p a.git/inner; echo >a.git/HEAD; echo >a.git/inner/HEAD")
            .is_refused();
        assert!(world.exists("a.git/HEAD") && !world.exists("a.git/inner/HEAD"));
    });
}

#[test]
fn a_push_cannot_be_led_to_the_sandboxs_hooks() {
    each_host(|world| {
        world.setup(
            "git init -q nested; for at in . nested; do git -C $at remote add origin a.test:b; done
            git config branch.main.remote origin",
        );
        for line in [
            "git -C nested remote set-url origin $PWD/node_modules/planted",
            "git remote set-url origin /proc/self/cwd/node_modules/planted",
            "git config branch.main.remote planted",
            "git remote add x a.test:c; git config remote.pushDefault x; git config --remove-section remote.x",
            "git remote rename origin old && ln -s node_modules/planted origin",
            "git remote rm old && echo gitdir: node_modules/planted >old.git",
        ] {
            world.inside(line).fails();
        }
        assert!(!world.exists("origin") && !world.exists("old.git"));
        assert!(!world.read(".git/config").contains("planted"));
        world
            .inside("git -C nested remote set-url origin b.test:c")
            .succeeds()
            .says("added remote.origin.url = b.test:c");
    });
}

#[test]
fn relocated_hooks_are_protected_in_worktrees_submodules_and_a_folder_of_repositories() {
    each_host(|world| {
        world.write("payload", PAYLOAD).setup(
            "git config core.hooksPath gate; git worktree add -q tree
            git clone -q . ../library; git submodule -q add ../library module
            git -C module config core.hooksPath own",
        );
        let plant = |names| format!("{PLANT}for name in {names}; do plant $name/pre-push; done");
        world
            .inside(&plant("tree/gate .claude/worktrees/new/gate module/own"))
            .prints_only("");
        world.inside(&plant("src/gate")).prints("src/gate");
        world.write("../many/payload", PAYLOAD);
        world.setup("git init -q ../many/one; git -C ../many/one config core.hooksPath gate");
        let output = world
            .sandboxed(&[], &plant("one/gate one/src"))
            .cwd("../many")
            .run();
        output.prints("one/src");
        assert!(!world.exists("../many/one/gate/pre-push"));
    });
}

#[test]
fn an_unfinished_rebase_runs_the_sandboxs_commands_only_inside() {
    each_host(|world| {
        world.write("a", "").commit().write("b", "").commit();
        world
            .inside("git rebase -q --exec 'touch inside' HEAD~")
            .succeeds();
        assert!(world.exists("inside"));
        world.write("todo", "break\nexec touch planted\n x\ttouch planted\n");
        world
            .inside("GIT_SEQUENCE_EDITOR='cp todo' git rebase -qi HEAD; echo a/b >.git/rebase-merge/strategy")
            .says("strategy");
        assert!(!world.exists(".git/rebase-merge/strategy"));
        for _ in 0..2 {
            world
                .bare("git rebase --continue")
                .fails()
                .says("planned in the sandbox");
        }
        world.setup("git rebase --continue");
        assert!(!world.exists("planted"));

        world.setup("GIT_SEQUENCE_EDITOR='printf \"break\\nbreak\\nx touch mine\\n\" >' git rebase -qi HEAD");
        world.inside("git rebase --continue").succeeds();
        world.setup("git rebase --continue; test -e mine");
    });
}

#[test]
fn two_sessions_saving_claude_codes_state_lose_nothing() {
    each_host(|world| {
        let count = r#"for turn in $(seq 25); do
                until mkdir ~/.claude.json.lock 2>/dev/null; do sleep 0.01; done
                n=$(tr -dc 0-9 <~/.claude.json); new="{\"numStartups\": $((n + 1))}"
                case $turn in
                *[05]) echo "$new" >~/.claude.json ;;
                *) echo "$new" >~/.claude.json.tmp.$$.$n; mv ~/.claude.json.tmp.$$.$n ~/.claude.json ;;
                esac
                rmdir ~/.claude.json.lock
            done"#;
        world.write("~/.claude.json", r#"{"numStartups": 0}"#);
        let inside = || world.sandboxed(&["--profile", "claude", "--fail-on-denial"], count);
        for mut session in [
            inside().spawn(),
            inside().spawn(),
            world.shell(count).spawn(),
        ] {
            session.finish().succeeds();
        }
        assert_eq!(world.read("~/.claude.json"), "{\"numStartups\": 75}\n");
        as_claude(world, "touch ~/.claude.json.other").is_refused();
    });
}

#[test]
fn a_management_command_runs_outside_only_if_no_sandbox_can_write_the_program() {
    each_host(|world| {
        let program = "#!/bin/sh\necho \"${PERMBOX:-outside} $(pwd) $PATH\"\n";
        world
            .script("../installed/claude", program)
            .script("own/claude", program);
        world.setup(
            "ln -s ../installed/claude hop; mkdir ../linked; ln -s ../project/hop ../linked/claude",
        );
        let path = format!(
            "{0}/bin:{0}/project/own:/usr/bin:/bin",
            world.base.display()
        );
        let run = |words: &[&str]| {
            let command = world.command(&["permbox", "run", "--"]);
            command.args(words).env("PATH", &path).run()
        };
        let installed = "../installed/claude";
        run(&[installed, "update"])
            .prints("outside / ")
            .never_shows("project/own");
        run(&[installed, "plugin", "install", "x"]).prints("outside / ");
        run(&[installed, "mcp", "add", "x"])
            .prints(&format!("outside {}", world.project.display()));
        run(&[installed, "-p", "update"])
            .succeeds()
            .never_shows("outside /");
        for exposed in ["claude", "own/claude", "../linked/claude"] {
            run(&[exposed, "update"])
                .exits(125)
                .says("a sandbox can write");
        }
    });
}

#[test]
fn a_save_that_is_under_way_outside_cannot_be_joined() {
    each_host(|world| {
        let drafts = [
            ".git/config.lock",
            ".claude/settings.local.json.tmp.1.a",
            ".mcp.json.tmp.1.a",
            "~/.claude.json.tmp.1.a",
            "~/.claude/settings.json.tmp.1.a",
        ];
        let lines = format!(
            "{PLANT}for name in {}; do plant $name; done",
            drafts.join(" ")
        );
        let own = as_claude(world.write("payload", PAYLOAD), &lines);
        for name in drafts {
            own.prints(name.trim_start_matches('~'));
            assert!(!world.exists(name), "{name} outlived the run");
            world.write(name, "theirs");
        }
        as_claude(world, &lines).prints_only("");
        for name in drafts {
            assert_eq!(world.read(name), "theirs");
        }
    });
}

#[test]
fn git_cannot_be_made_to_write_through_a_symlink() {
    each_host(|world| {
        world.inside("ln -s ~/.bashrc link").succeeds();
        for line in [
            "ln -sf ~/.bashrc .git/COMMIT_EDITMSG",
            "ln -sf ~/.bashrc .git/logs/HEAD",
            "mv link .git/FETCH_HEAD",
            "mkdir made; mv link made/a; mv made .git/rr-cache",
        ] {
            world.inside(line).is_refused();
        }
        world
            .inside("git init -q new; git -C new config core.symlinks; cd $TMPDIR; git init -q; ln -s a .git/b")
            .succeeds()
            .prints_only("");
    });
}
