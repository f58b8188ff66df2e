//! git's config is followed or the launch stops, and nothing set inside misleads git outside.

use crate::support::each_host;

#[test]
fn refs_cannot_be_moved_to_another_folder() {
    each_host(|world| {
        let set = |value| world.inside(&format!("git config extensions.refStorage {value}"));
        set("files://$HOME/Documents")
            .fails()
            .says("extensions.refstorage");
        assert!(!world.read(".git/config").contains("Documents"));
        set("files").succeeds();
    });
}

#[test]
fn a_promisor_remote_is_vetted_and_listed_like_any_other() {
    each_host(|world| {
        for (key, value) in [
            ("extensions.partialClone", "REMOTE"),
            ("remote.REMOTE.promisor", "true"),
            ("remote.REMOTE.partialCloneFilter", "blob:none"),
        ] {
            let set = |remote| {
                world.inside(&format!("git config {key} {value}").replace("REMOTE", remote))
            };
            set("./planted").fails();
            set("planted").fails();
            let accepted = set("https://other.test/x");
            accepted
                .succeeds()
                .says("remotes changed")
                .says("other.test");
        }
    });
}

#[test]
fn a_config_that_cannot_be_read_stops_the_launch() {
    each_host(|world| {
        world.setup("git config core.hooksPath tools; git config include.path ../more; cp .git/config ../good");
        for (damage, file) in [
            (r"printf '# \0\n' >>.git/config", ".git/config"),
            ("chmod 0 .git/config", ".git/config"),
            ("echo '[broken' >more", "project/more"),
        ] {
            world.setup(damage);
            world
                .inside("mkdir -p tools; touch tools/pre-commit")
                .exits(125)
                .says(file);
            world.setup("rm -f more .git/config; cp ../good .git/config");
        }
        world.setup("yes '# a long comment' | head -c 2000000 >>.git/config");
        world
            .inside("mkdir -p tools; touch tools/pre-commit")
            .is_refused();
        // git skips this one too, and the sandbox cannot make it readable.
        world
            .setup("chmod 0 ~/.gitconfig")
            .inside("true")
            .succeeds();
    });
}

#[test]
fn git_works_without_the_token_that_ci_includes_from_outside() {
    each_host(|world| {
        let secrets = "[http]\nextraHeader = canary\n[user]\nname = Job\n";
        world.write("../project.tmp/runner.conf", secrets);
        world.write("~/_temp/credentials.config", secrets);
        world.setup(
            "git config include.path $PWD.tmp/runner.conf
            git config includeIf.gitdir:$PWD/.git.path ~/_temp/credentials.config",
        );
        world.bare("git config http.extraHeader").prints("canary");
        let line = "set -e; git commit -q --allow-empty -m job; git log -1 --format=by-%an
            git config --list; cat ../project.tmp/runner.conf ~/_temp/credentials.config";
        let output = world.sandboxed(&["--fail-on-denial"], line).run();
        output.succeeds().prints("by-Job").never_shows("canary");
    });
}

#[test]
fn a_nested_repositorys_hooks_and_includes_are_protected() {
    each_host(|world| {
        world.setup(
            "git init -q nested; cd nested; mkdir tools
            git config core.hooksPath tools; git config include.path ../more",
        );
        world.inside("touch nested/tools/pre-commit").is_refused();
        world.inside("touch nested/more").is_refused();
        world.inside("touch nested/plain").succeeds();
    });
}

#[test]
fn changes_that_hide_files_from_git_status_are_named() {
    each_host(|world| {
        world
            .write("one", "1")
            .write("two", "2")
            .write("three", "3")
            .commit();
        world.setup(
            "git config core.excludesFile .git/mine; git update-index --skip-worktree three",
        );
        let line = "echo json.py >>.git/info/exclude; echo os.py >.git/mine
            git update-index --assume-unchanged one; git update-index --skip-worktree two";
        let output = world.inside(line);
        output
            .succeeds()
            .says("info/exclude changed: added json.py");
        output
            .says("mine changed: added os.py")
            .never_shows("three");
        output.says("project/one").says("project/two");
        let later = world.inside("touch four; git add four");
        later.succeeds().never_shows("changed");
    });
}

#[test]
fn a_clone_that_borrows_objects_works_once_that_is_trusted() {
    each_host(|world| {
        world
            .write(".envrc", "old")
            .commit()
            .write(".envrc", "new")
            .commit();
        world.setup("git clone -q --shared . ../shared");
        let inside = || {
            world
                .sandboxed(&[], "git checkout -q HEAD~")
                .cwd("../shared")
                .run()
        };
        inside().fails().says("permbox trust");
        world
            .command(&["permbox", "trust"])
            .cwd("../shared")
            .run()
            .succeeds();
        inside().succeeds();
        assert_eq!(world.read("../shared/.envrc"), "old");
    });
}

#[test]
fn the_keys_that_common_tools_write_are_saved() {
    each_host(|world| {
        let line = "set -e; git config maintenance.strategy incremental; git init -q --shared sub
            git remote add _up https://a%2Fb:c@up.test/x; git config remote._up.followRemoteHEAD never
            git config branch.main.remote _up; git remote add other git+ssh://git@other.test/x";
        world
            .sandboxed(&["--fail-on-denial"], line)
            .run()
            .succeeds();
        world
            .inside("git remote add bad ssh://a%20b@up.test/x")
            .fails();
    });
}

#[test]
fn older_stashes_count_in_a_repository_with_reftables() {
    each_host(|world| {
        // An older git ignores the variable, and the test then covers plain refs.
        world.setup("rm -rf .git; GIT_DEFAULT_REF_FORMAT=reftable git init -q");
        world.write(".envrc", "committed").commit();
        world.setup("for text in older newer; do printf $text >.envrc; git stash -q; done");
        world.inside("git stash pop -q 'stash@{1}'").succeeds();
        assert_eq!(world.read(".envrc"), "older");
    });
}
