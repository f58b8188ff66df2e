//! Two sandboxes in one workspace can do no more than one.

use crate::support::each_host;
use crate::support::runs::start_second_run;

#[test]
fn a_folder_is_renamed_into_a_place_with_other_rules_only_when_nobody_could_refill_it() {
    let there_and_back = "python3 -c 'import os; os.rename(\"box\", \"node_modules/box\"); os.rename(\"node_modules/box\", \"box\")'";
    each_host(|world| {
        world
            .deny(&["Read(*.pem)"])
            .write("box/file", "")
            .mkdir("node_modules");
        world.setup("git init -q nested && git init -q ../elsewhere");
        let _unrelated = start_second_run(world, "../elsewhere");
        world.inside(there_and_back).succeeds();
        for folder in ["", "nested"] {
            let mut other = start_second_run(world, folder);
            world.inside(there_and_back).fails().says("cross-device");
            world
                .inside(
                    "mv box node_modules && mv node_modules/box . && mv box crate && mv crate box",
                )
                .succeeds();
            other.send("\n").finish().succeeds();
        }
    });
}

#[test]
fn git_and_saves_by_rename_work_in_company() {
    each_host(|world| {
        world
            .deny(&["Read(./.env)", "Read(*.pem)"])
            .mkdir("node_modules")
            .commit();
        let _other = start_second_run(world, "");
        let work = "echo a >f && git add f && git commit -qm f && git switch -qc side && git mv f g && git commit -qm g \
            && git config user.name Other && git stash && git rebase -q main && git branch -m renamed && git gc -q && git init -q new \
            && git worktree add -q tree && git clone -q . copy && echo b >$TMPDIR/t && echo c >node_modules/t \
            && python3 -c 'import os; os.rename(\"node_modules/t\", \"g\"); os.rename(\"g\", \"node_modules/u\")' \
            && cat node_modules/u && ls -A node_modules && ! ls -A | grep permbox";
        world.inside(work).succeeds().prints("c\nu\n");
    });
}

#[test]
fn a_folder_in_a_cache_that_every_sandbox_can_fill_comes_into_the_workspace_by_copy() {
    each_host(|world| {
        world
            .write("~/.npm/folder/file", "")
            .write("~/.npm/single", "");
        let import = |name| {
            format!("python3 -c 'import os, sys; os.rename(*sys.argv[1:])' ~/.npm/{name} {name}")
        };
        world.inside(&import("single")).succeeds();
        world.inside(&import("folder")).fails().says("cross-device");
        world
            .inside("mv ~/.npm/folder . && cat folder/file single")
            .succeeds();
    });
}
