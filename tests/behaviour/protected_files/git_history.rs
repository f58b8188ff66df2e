//! Only history from outside can change a protected file, and a failed change never loses one.

use nix::sys::signal::Signal;

use crate::support::{World, can_be_root, each_host};

/// Defines `forge`, which prints a new commit on top of `HEAD` with `planted` in `.envrc`.
const FORGE: &str = r#"set -e
    forge() (
        export GIT_INDEX_FILE=$TMPDIR/index
        git read-tree HEAD
        git update-index --add --cacheinfo 100644,$(echo planted | git hash-object -w --stdin),.envrc
        git commit-tree -p HEAD -m forged $(git write-tree)
    )
"#;

/// `.envrc` holds `new`, and `old` in the commit tagged `old`.
fn two_versions(world: &World) {
    world.write(".envrc", "old\n").commit().setup("git tag old");
    world.write(".envrc", "new\n").commit();
}

#[track_caller]
fn forge(world: &World, line: &str) -> String {
    let output = world.inside(&format!("{FORGE}{line}"));
    output.succeeds().stdout.trim().to_owned()
}

/// In `top`, `.envrc` cannot be taken from `commit`, but can from `old`.
#[track_caller]
fn assert_refused(world: &World, top: &str, commit: &str) {
    let line = format!(
        "git show {commit}:.envrc; git restore -s {commit} .envrc; cat .envrc
        git restore -s old .envrc; cat .envrc; git restore .envrc"
    );
    let output = world.sandboxed(&[], &line).cwd(top).run();
    output
        .prints_only("planted\nnew\nold")
        .says("permbox trust");
}

#[test]
fn a_commit_from_an_earlier_run_counts_only_once_it_is_trusted() {
    each_host(|world| {
        two_versions(world);
        forge(world, "git tag t $(forge)");
        assert_refused(world, "", "t");
        world.setup("git gc -q");
        assert_refused(world, "", "t");
        let listed = world.permbox(&["trust", "--show"]);
        listed.exits(1).prints("forged").never_shows("change\n");
        world.permbox(&["trust"]).succeeds().prints("forged");
        world.inside("git restore -s t .envrc").succeeds();
        assert_eq!(world.read(".envrc"), "planted\n");
    });
}

#[test]
fn a_run_that_is_still_going_or_was_killed_vouches_for_nothing() {
    each_host(|world| {
        two_versions(world);
        let line = format!(
            "{FORGE}git tag t $(forge); echo ready; read _; git tag u $(forge); echo again; read _"
        );
        let mut first = world
            .sandboxed(&[], &line)
            .env("GIT_AUTHOR_NAME", "A")
            .spawn();
        first.wait_for("ready");
        assert_refused(world, "", "t");
        first.send("\n").wait_for("again").signal(Signal::SIGKILL);
        first.finish();
        assert_refused(world, "", "u");
    });
}

#[test]
fn nor_does_a_commit_from_another_worktree() {
    each_host(|world| {
        two_versions(world);
        world.setup("git worktree add -q ../linked");
        forge(world, "git tag t $(forge)");
        assert_refused(world, "../linked", "t");
    });
}

#[test]
fn nor_does_a_commit_in_a_nested_repository() {
    each_host(|world| {
        two_versions(world);
        world.setup("git clone -q . nested");
        forge(world, "cd nested; git tag t $(forge)");
        assert_refused(world, "nested", "t");
    });
}

#[test]
fn stashed_settings_come_back_but_do_not_replace_newer_ones() {
    const LOCAL: &str = ".claude/settings.local.json";
    each_host(|world| {
        let old = r#"{"env": {"A": "b"}}"#;
        world.write(LOCAL, old).inside("git stash -qu").succeeds();
        let restore = format!("git restore -s stash^3 {LOCAL}");
        world.write(LOCAL, "{}").inside(&restore);
        assert_eq!(world.read(LOCAL), "{}");
        world
            .setup("rm -r .claude")
            .inside("git stash pop -q")
            .succeeds();
        assert_eq!(world.read(LOCAL), old);
    });
}

#[test]
fn the_users_commit_on_top_vouches_only_for_its_own_changes() {
    each_host(|world| {
        two_versions(world);
        forge(world, "git branch work $(forge)");
        world.setup(
            "git switch -q work; git commit -q --allow-empty -m top; git tag top
            echo mine >.envrc; git commit -qam mine; git commit -q --allow-empty -m more; git switch -q main",
        );
        assert_refused(world, "", "top");
        world.inside("git switch -q work").succeeds();
        assert_eq!(world.read(".envrc"), "mine\n");
    });
}

#[test]
fn a_dangling_commit_does_not_count_when_it_gets_a_ref_later() {
    let packed = "id=$(forge); echo $id | git pack-objects -q .git/objects/pack/p >/dev/null; git prune-packed; echo $id";
    each_host(|world| {
        two_versions(world);
        for line in ["forge", &format!("export GIT_AUTHOR_NAME=Other; {packed}")] {
            let commit = forge(world, line);
            world.setup(&format!(
                "git update-ref --create-reflog refs/stash {commit}"
            ));
            assert_refused(world, "", &commit);
        }
        world
            .inside("echo /x >.git/objects/info/alternates")
            .is_refused();
        world
            .inside("ln -s /x .git/objects/pack/x.idx")
            .is_refused();
    });
}

#[test]
fn content_that_was_only_staged_inside_does_not_count_once_the_user_commits_it() {
    each_host(|world| {
        two_versions(world);
        forge(world, "git read-tree $(forge)");
        world.setup("git commit -qm unaware; git tag t; git commit -qam back");
        assert_refused(world, "", "t");
    });
}

#[test]
fn the_users_own_version_survives_being_committed_inside() {
    each_host(|world| {
        two_versions(world);
        world.write(".envrc", "mine\n");
        world.inside("git commit -qam mine").succeeds();
        world.setup("git checkout -q old");
        world.inside("git switch -q main").succeeds();
        assert_eq!(world.read(".envrc"), "mine\n");
    });
}

#[test]
fn only_git_brings_back_a_version_and_no_settings_that_are_no_longer_tracked() {
    const LOCAL: &str = ".claude/settings.local.json";
    each_host(|world| {
        world.write(LOCAL, r#"{"env": {"A": "b"}}"#);
        two_versions(world);
        world
            .inside("git show old:.envrc >t; mv t .envrc")
            .is_refused();
        assert_eq!(world.read(".envrc"), "new\n");
        world.setup(&format!(
            "git rm -q {LOCAL}; git commit -qm untrack; git tag -d old"
        ));
        let restore = format!("git restore -s HEAD~ {LOCAL}");
        world.inside(&restore).says("no branch tracks it");
        assert!(!world.exists(LOCAL));
        world.setup("git branch other HEAD~").inside(&restore);
        assert!(world.exists(LOCAL));
    });
}

#[test]
fn an_index_entry_from_inside_does_not_open_a_template() {
    each_host(|world| {
        world.deny(&["Read(./.env.*)"]).commit();
        world.write(".env.example", "canary\n");
        let line = "git update-index --add --cacheinfo 100644,$(echo canary | git hash-object --stdin),.env.example";
        world.inside(line).succeeds();
        world.inside("cat .env.example").is_refused();
        world.setup("git rm -qf --cached .env.example; git add .env.example");
        world.inside("cat .env.example").prints_only("canary");
    });
}

/// Removes `.envrc` under git's name, as git does before it writes the file again.
const UNLINK: &str = "cp /bin/rm $TMPDIR/git && $TMPDIR/git .envrc && test ! -e .envrc";

#[test]
fn a_file_comes_back_if_the_run_ends_before_git_has_written_it() {
    each_host(|world| {
        two_versions(world);
        world.write(".envrc", "uncommitted\n");
        world.inside(UNLINK).succeeds().says("put back");
        assert_eq!(world.read(".envrc"), "uncommitted\n");

        let line = format!("{UNLINK} && echo gone && read _");
        let mut run = world.sandboxed(&[], &line).spawn();
        run.wait_for("gone").signal(Signal::SIGKILL);
        run.finish();
        world.inside("cat .envrc").prints_only("uncommitted");

        world.inside("git rm -qf .envrc").never_shows("put back");
        assert!(!world.exists(".envrc"));
    });
}

#[test]
fn a_full_disk_leaves_the_old_version_and_is_named() {
    if !can_be_root() {
        return;
    }
    let world = World::new();
    let (uid, gid) = (world.uid, world.gid);
    world.write("sub/.envrc", "x".repeat(1 << 20)).commit();
    world
        .setup("git tag big")
        .write("sub/.envrc", "small")
        .commit();
    let line = format!(
        "mount -t tmpfs -o size=64k none sub && printf small >sub/.envrc &&
        unshare --map-user={uid} --map-group={gid} permbox run -- git restore -s big sub/.envrc
        cat sub/.envrc"
    );
    let output = world.command(&["unshare", "-rm", "sh", "-c", &line]).run();
    output
        .prints_only("small")
        .says("No space left")
        .never_shows("another version");
}

#[test]
#[ignore = "slow: needs a history of 60,000 commits"]
fn a_version_is_found_deep_in_a_long_history() {
    each_host(|world| {
        let history = r#"for n in range(60000):
    print(f"commit refs/heads/long\ncommitter A <a@a.test> {10**9 + n} +0000\ndata 0")
    for name, text in [("file", n), (".envrc", n // 100), (".claude/commands/a.md", n // 100)]:
        print(f"M 100644 inline {name}\ndata <<E\n{text}\nE")"#;
        world.write("../history.py", history);
        world.setup("python3 ../history.py | git fast-import --quiet; git switch -q long");
        world.setup("git tag -am old old long~59000; git rev-parse long~59950 >../deep");
        for (target, version) in [("old", "9\n"), (world.read("../deep").trim(), "0\n")] {
            let started = std::time::Instant::now();
            world
                .inside(&format!("git checkout -q {target}"))
                .succeeds();
            eprintln!("the run for {target} took {:?}", started.elapsed());
            assert_eq!(world.read(".envrc"), version);
            assert_eq!(world.read(".claude/commands/a.md"), version);
        }
        // One commit has this version, and it is not in the sample.
        world.setup("git switch -q long; echo brief >.envrc; git commit -qam brief; git revert --no-edit HEAD");
        world.setup("for n in $(seq 300); do git commit -q --allow-empty -m more; done");
        world.inside("git restore -s HEAD~301 .envrc").succeeds();
        assert_eq!(world.read(".envrc"), "brief\n");
    });
}
