//! Everyday git works inside, also where it has to write protected files.

use serde_json::json;

use crate::support::{World, each_host};

const SETTINGS: &str = ".claude/settings.json";

/// A project with a tracked template, and a branch `other` that differs in every protected file.
fn two_branches(world: &World) {
    let rules = ["Read(./.env)", "Read(./.env.*)"];
    let hook = json!({"Stop": [{"hooks": [{"type": "command", "command": "true"}]}]});
    world
        .deny(&rules)
        .write(".gitignore", ".env\n")
        .write(".env", "canary");
    world.write(".env.example", "KEY=\n").write("file", "one\n");
    world.write(".mcp.json", "{}\n").commit();
    world.setup("git checkout -qb other && git rm -q .mcp.json");
    world.settings(json!({"permissions": {"deny": rules}, "hooks": hook}));
    world.script(".claude/hooks/check.sh", "#!/bin/sh\n");
    world
        .write(".vscode/tasks.json", "{}\n")
        .write(".env.example", "KEY=\nMORE=\n");
    world.commit().setup("git checkout -q main");
}

/// Runs lines inside. Each must succeed, and no refusal may hide behind a success.
#[track_caller]
fn work(world: &World, lines: &str) {
    let output = world
        .sandboxed(&["--fail-on-denial"], &format!("set -ex\n{lines}"))
        .run();
    output.succeeds().never_shows("Permission denied");
}

#[track_caller]
fn assert_clean(world: &World) {
    world
        .bare("git status --porcelain")
        .succeeds()
        .prints_only("");
}

#[test]
fn add_commit_and_status_work_beside_a_tracked_template() {
    each_host(|world| {
        two_branches(world);
        world.setup("touch .env.example; echo two >file; echo new >new");
        let outside = world
            .bare("git --no-optional-locks status --porcelain")
            .stdout;
        world
            .inside("git status --porcelain")
            .succeeds()
            .prints_only(&outside);
        work(
            world,
            "git diff; git add -A; git commit -qm more; git gc -q; git fsck",
        );
        assert_clean(world);
        world.inside("cat .env").is_refused().never_shows("canary");
    });
}

#[test]
fn switching_branches_carries_protected_files_along() {
    each_host(|world| {
        two_branches(world);
        work(
            world,
            "git switch -q other; test -x .claude/hooks/check.sh; git diff --exit-code",
        );
        assert!(world.read(SETTINGS).contains("hooks") && !world.exists(".mcp.json"));
        assert_clean(world);
        work(
            world,
            "git switch -q main; git switch -q other; git switch -q main",
        );
        assert!(!world.exists(".vscode") && !world.exists(".claude/hooks"));
        assert_clean(world);
    });
}

#[test]
fn a_lasting_change_of_settings_is_reported() {
    each_host(|world| {
        two_branches(world);
        world
            .inside("git switch -q other; git switch -q main")
            .succeeds()
            .never_shows(SETTINGS);
        world
            .inside("git switch -q other")
            .succeeds()
            .says(SETTINGS)
            .says(".mcp.json");
    });
}

#[test]
fn stash_and_pop_restore_the_users_uncommitted_settings() {
    each_host(|world| {
        two_branches(world);
        let edited = r#"{"mcpServers": {"mine": {"command": "true"}}}"#;
        world
            .write(".mcp.json", edited)
            .write(".envrc", "untracked")
            .write("file", "two\n");
        work(
            world,
            "git stash -qu; git diff --exit-code; test ! -e .envrc; git stash pop -q",
        );
        assert_eq!(
            [world.read(".mcp.json"), world.read(".envrc")],
            [edited, "untracked"]
        );
        work(world, "git stash -q");
        work(world, "git stash pop -q");
        assert_eq!(
            [world.read(".mcp.json"), world.read("file")],
            [edited, "two\n"]
        );
    });
}

#[test]
fn rebase_and_merge_cross_commits_that_change_settings() {
    each_host(|world| {
        two_branches(world);
        work(
            world,
            "echo two >file; git commit -qam two; git switch -q other; git rebase -q main
            git switch -q main; git merge -q --no-ff --no-edit other",
        );
        assert!(world.read(SETTINGS).contains("hooks"));
        assert_clean(world);
    });
}

#[test]
fn push_saves_its_upstream() {
    each_host(|world| {
        world.setup("git init -q --bare ../remote.git && git remote add origin ../remote.git");
        let remote = world.base.join("remote.git");
        let options = ["--fail-on-denial", "--write", remote.to_str().unwrap()];
        world
            .sandboxed(&options, "git push -qu origin main")
            .run()
            .succeeds();
        world
            .bare("git rev-parse --abbrev-ref @{upstream}")
            .prints_only("origin/main");
    });
}

#[test]
fn harmless_configuration_is_saved() {
    each_host(|world| {
        two_branches(world);
        work(
            world,
            "git config user.name Other; git config pull.rebase true
            git remote add fork git@example.test:a/b.git; git remote rename fork mine
            git branch -q --track topic main; git branch -m topic renamed; git branch -qD renamed
            git sparse-checkout set --no-cone '/*'; git sparse-checkout disable",
        );
        world
            .bare("git config user.name; git remote")
            .prints_only("Other\nmine");
    });
}

#[test]
fn repositories_can_be_made_cloned_and_removed() {
    each_host(|world| {
        two_branches(world);
        work(
            world,
            "git init -q fresh; git -C fresh commit -q --allow-empty -m first
            test $(git -C fresh config core.filemode) = true
            git clone -q -b other . copy; git -C copy diff --exit-code; test -f copy/.vscode/tasks.json
            git init -q --bare bare.git; git -C copy push -q ../bare.git other
            rm -rf fresh copy bare.git",
        );
        assert_clean(world);
    });
}

#[test]
fn a_clone_of_another_repository_gets_no_protected_files() {
    each_host(|world| {
        world
            .write("../foreign/.envrc", "foreign")
            .write("../foreign/file", "plain");
        world.setup("cd ../foreign && git init -q && git add . && git commit -qm first");
        let clone = world
            .sandboxed(&["--read", "../foreign"], "git clone -q ../foreign")
            .run();
        clone.says(".envrc");
        assert_eq!(world.read("foreign/file"), "plain");
        assert!(!world.exists("foreign/.envrc"));
    });
}

#[test]
fn linked_worktrees_can_be_added_used_and_removed() {
    each_host(|world| {
        two_branches(world);
        work(
            world,
            "git worktree add -q trees/one other; cd trees/one; git diff --exit-code
            echo two >file; git commit -qam two; cd ../..
            git worktree add -q trees/two; git worktree remove trees/two",
        );
        work(world, "git worktree remove trees/one; git worktree prune");
        assert!(!world.exists("trees/one") && !world.exists(".git/worktrees/one"));
    });
}

#[test]
fn a_linked_worktree_is_a_workspace() {
    each_host(|world| {
        two_branches(world);
        world.setup("git worktree add -q ../linked");
        let inside = |line| world.sandboxed(&[], line).cwd("../linked").run();
        inside("echo two >file && git commit -qam two && git switch -q other").succeeds();
        world
            .bare("git -C ../linked status --porcelain")
            .prints_only("");
        inside("echo 'gitdir: planted' >.git; rm .git").fails();
        world
            .bare("git -C ../linked branch --show-current")
            .prints_only("other");
    });
}

#[test]
fn submodules_are_checked_out_with_their_own_protected_files() {
    each_host(|world| {
        world
            .write("../library/.vscode/tasks.json", "{}")
            .write("../plain/file", "plain");
        world.setup(
            "for name in library plain; do (cd ../$name; git init -q; git add .; git commit -qm first); done
            git submodule -q add ../library libs/one && git commit -qm add
            git submodule -q deinit -f libs/one && rm -rf .git/modules",
        );
        let options = [
            "--fail-on-denial",
            "--read",
            "../library",
            "--read",
            "../plain",
        ];
        let lines = "set -ex; git submodule -q update --init; git submodule -q add ../plain two
            cd libs/one; touch new; git add new; git commit -qm new; cd ../..; git commit -qam update";
        world.sandboxed(&options, lines).run().succeeds();
        assert!(world.exists("libs/one/.vscode/tasks.json"));
        assert_clean(world);
        let line = "git commit -q --allow-empty -m inner && git config user.name Other";
        world.sandboxed(&[], line).cwd("libs/one").run().succeeds();
    });
}

#[test]
fn the_users_own_hooks_still_run() {
    each_host(|world| {
        world.script(".git/hooks/pre-commit", "#!/bin/sh\ntouch ran\n");
        work(world, "git commit -q --allow-empty -m hooked; test -e ran");
    });
}

#[test]
fn a_pull_leaves_new_protected_content_for_the_user_to_restore() {
    each_host(|world| {
        two_branches(world);
        world.setup("git clone -q . ../upstream && cd ../upstream && echo [] >.mcp.json && git commit -qam new");
        let pull = world.sandboxed(&["--read", "../upstream"], "git pull -q ../upstream main");
        pull.run().says("no commit had this content");
        assert_eq!(world.read(".mcp.json"), "{}\n");
        world
            .bare("git status --porcelain")
            .prints_only(" M .mcp.json");
    });
}

#[test]
fn a_separate_git_directory_works_once_it_is_trusted() {
    each_host(|world| {
        world
            .mkdir("sub")
            .setup("git init -q --separate-git-dir ../store");
        let inside = |line| world.sandboxed(&[], line).cwd("sub").run();
        let commit = "git commit -q --allow-empty -m inner";
        inside(commit).fails().says("permbox trust");
        world.permbox(&["trust"]).succeeds().prints("store");
        inside(commit).succeeds();
        inside("touch ../../store/hooks/pre-commit").is_refused();
        inside("git config core.fsmonitor ./x").fails();
    });
}

#[test]
fn a_worktree_of_a_bare_repository_is_a_workspace() {
    each_host(|world| {
        world.setup("git clone -q --bare . ../all.git; git -C ../all.git worktree add -q tree");
        let inside = |line| world.sandboxed(&[], line).cwd("../all.git/tree").run();
        inside("ln -s a b && git add b && git commit -qm link").succeeds();
        inside("touch HEAD").is_refused();
        inside("touch ../hooks/pre-commit").is_refused();
    });
}

#[test]
fn rebases_picks_and_patches_can_be_stopped_and_continued() {
    each_host(|world| {
        world.write("a", "a").commit().write("b", "b").commit();
        work(
            world,
            "GIT_SEQUENCE_EDITOR='sed -i 1s/pick/edit/' git rebase -qi -s ort HEAD~2
            git rebase --continue; git tag top; git format-patch -qo .git/mail -2
            git reset -q --hard HEAD~2; git cherry-pick --strategy=ort HEAD..top
            git reset -q --hard HEAD~2; git am -q --whitespace=fix .git/mail/*
            git bisect start HEAD HEAD~2; git bisect reset; git diff --exit-code top",
        );
        assert_clean(world);
    });
}
