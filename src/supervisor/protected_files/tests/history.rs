use super::Project;

const TWO_VERSIONS: &str = "save .mcp.json old; save other foreign; save .mcp.json new";

#[test]
fn only_content_committed_for_that_path_before_launch_is_accepted() {
    for layout in ["", "--object-format=sha256"] {
        for storage in ["true", "git gc -q"] {
            let project = Project::new(&format!("git init -q {layout}; {TWO_VERSIONS}; {storage}"));
            let mut run = project.launch();
            project.sh("save .mcp.json planted; git checkout -q HEAD~ .mcp.json");
            for refused in ["planted", "foreign", "unheard of"] {
                run.write(".mcp.json", refused).unwrap_err();
            }
            run.write("sub/.mcp.json", "old").unwrap_err();
            run.write(".mcp.json", "old").unwrap();
        }
    }
}

#[test]
fn reftables_are_read_where_git_knows_them() {
    // An older git ignores the variable, and the test then covers plain refs again.
    let project = Project::new(&format!(
        "GIT_DEFAULT_REF_FORMAT=reftable command git init -q; {TWO_VERSIONS}"
    ));
    let mut run = project.launch();
    project.sh("save .mcp.json planted; git checkout -q HEAD~ .mcp.json");
    run.write(".mcp.json", "planted").unwrap_err();
    run.write(".mcp.json", "old").unwrap();
}

#[test]
fn tags_stashes_and_converted_line_ends_count() {
    let project = Project::new(
        "git init -q; save .envrc 'a\nb\n'; save .envrc tagged; git tag -am t t; git reset -q --hard HEAD~
        printf older >.envrc; git stash -q; printf newer >.envrc; git stash -q",
    );
    let mut run = project.launch();
    run.write(".envrc", "a\r\nb\n").unwrap_err();
    for content in ["tagged", "older", "newer", "a\r\nb\r\n"] {
        run.write(".envrc", content).unwrap();
    }
}

#[test]
fn a_forged_object_vouches_for_nothing() {
    let project = Project::new(&format!("git init -q; {TWO_VERSIONS}"));
    let mut run = project.launch();
    project.sh(
        r#"file() { echo .git/objects/$(git rev-parse "$1" | sed 's|..|&/|'); }
        save .mcp.json planted; git checkout -q HEAD~ .mcp.json
        cp -f $(file HEAD^{tree}) $(file HEAD~^{tree})"#,
    );
    assert_eq!(
        project.sh("git cat-file -p HEAD~:.mcp.json || echo -n planted"),
        "planted"
    );
    let refusal = run.write(".mcp.json", "planted").unwrap_err();
    assert!(
        refusal.rule.contains("does not match its hash"),
        "{refusal:?}"
    );
}

#[test]
fn the_repositorys_configuration_is_never_obeyed() {
    let project = Project::new(&format!(
        "git init -q; {TWO_VERSIONS}; git config core.fsmonitor \"touch $PWD/ran; false\""
    ));
    assert!(
        project
            .launch()
            .validator
            .is_indexed(&project.top.join("other"), b"foreign")
    );
    project.sh("test ! -e ran; git status; test -e ran");
}

#[test]
fn worktrees_and_clones_share_the_history() {
    let project = Project::new(&format!(
        "git init -q; {TWO_VERSIONS}; save settings.json '{{\"hooks\":1}}'"
    ));
    let mut run = project.launch();
    project.sh("git worktree add -q --no-checkout w; git clone -qn . c; mkdir -p .claude/.git");
    run.write("w/.mcp.json", "old").unwrap();
    run.write("c/.mcp.json", "new").unwrap();
    run.write("c/.mcp.json", "foreign").unwrap_err();
    run.write(".claude/settings.json", "{\"hooks\":1}")
        .unwrap_err();
    run.remove("w/.mcp.json", false).unwrap();
    assert_eq!(run.validator.notes(), [""; 0]);
}

#[test]
fn a_submodules_history_counts_only_in_the_submodule() {
    let project = Project::new(
        "git init -q ../lib; (cd ../lib; save .envrc pinned; git checkout -qb next; save .envrc next; git checkout -q -)
        git init -q; git submodule -q add ../lib here; git submodule -q add ../lib later; git commit -qm add
        git submodule -q deinit -f later; rm -rf .git/modules/later here/.envrc",
    );
    let mut run = project.launch();
    project.sh("git submodule -q update --init later; rm later/.envrc");
    run.write("here/.envrc", "next").unwrap();
    run.write("later/.envrc", "next").unwrap_err();
    run.write("later/.envrc", "pinned").unwrap();
    run.write(".envrc", "pinned").unwrap_err();
}

#[test]
fn what_git_removed_may_come_back_and_what_lasts_is_noted() {
    let project = Project::new(&format!(
        "git init -q; {TWO_VERSIONS}; printf edited >.mcp.json"
    ));
    let mut run = project.launch();
    run.remove(".mcp.json", false).unwrap_err();
    run.remove(".mcp.json", true).unwrap();
    assert!(run.validator.notes().concat().starts_with("git removed"));
    run.write(".mcp.json", "new").unwrap();
    assert!(run.validator.notes().concat().contains("another version"));
    run.remove(".mcp.json", true).unwrap();
    run.write(".mcp.json", "edited").unwrap();
    assert_eq!(run.validator.notes(), [""; 0]);
}

#[test]
fn a_worktree_can_be_removed_in_any_order() {
    let project = Project::new(&format!(
        "git init -q; {TWO_VERSIONS}; git worktree add -q w"
    ));
    let mut run = project.launch();
    run.remove("w/.git", true).unwrap();
    assert!(
        run.validator
            .is_indexed(&project.top.join("w/.mcp.json"), b"new")
    );
    run.remove("w/.mcp.json", true).unwrap();
    assert!(run.validator.notes().concat().starts_with("git removed"));
    project.sh("rm -r w");
    assert_eq!(run.validator.notes(), [""; 0]);
}

#[test]
fn git_removes_nothing_outside_a_checkout() {
    let project = Project::new(
        "git init -q; git init -q ..; mkdir ../.claude; echo {} >../.claude/settings.json",
    );
    let settings = project.top.with_file_name(".claude").join("settings.json");
    project
        .launch()
        .remove(settings.to_str().unwrap(), true)
        .unwrap_err();
}

#[test]
fn a_template_is_known_by_the_index_at_launch() {
    for index in ["true", "git update-index --split-index --index-version 4"] {
        let project = Project::new(&format!(
            "git init -q; printf staged >.env.example; git add .; {index}"
        ));
        let mut run = project.launch();
        project.sh("printf secret >.env.example; git add .");
        let path = project.top.join(".env.example");
        assert!(run.validator.is_indexed(&path, b"staged"));
        assert!(!run.validator.is_indexed(&path, b"secret"));
    }
}
