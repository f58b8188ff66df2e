use super::{Project, mutate};

const CONFIG: &str = "[core]\n\tbare = false\n\tpager = first\n[alias]\n\tx = !one\n\
    [include]\n\tpath = more\n[core]\n\tpager = last\n\
    [submodule \"s\"]\n\tupdate = !two\n\tupdate = checkout\n[user]\n\tname = A\n";

fn accepts(path: &str, addition: &str) -> bool {
    let project = Project::new("git init -q");
    let addition = addition.replace("TOP", project.top.to_str().unwrap());
    let candidate = format!("{CONFIG}{addition}\n");
    project
        .launch()
        .judge(path, Some(CONFIG.as_bytes()), &candidate)
        .is_ok()
}

#[test]
fn keys_that_run_programs_are_refused() {
    for addition in [
        "[core]fsmonitor = ./x",
        "[CORE]\nHooksPath = hooks",
        "[core]bare",
        "[core]worktree = TOP/sub",
        "[filter.a]clean = ./x",
        "[includeIf \"onbranch:main\"]path = x",
        "[branch \"main\"]mergeOptions = -s x",
        "[remote \"o\"]uploadpack = ./x",
        "[user \"a\"]name = B",
        "[user]signingKey = x",
        "[user]name = \"a\\\\\"\n[core]editor = x",
        "[submodule \"t\"]update = !x",
        "[submodule \"s\"]update = merge",
    ] {
        assert!(!accepts(".git/config", addition), "{addition}");
    }
    for addition in [
        "[user]name = \"a\\n[core]editor = x\"",
        "[core]fsmonitor = false",
        "# [a]b",
    ] {
        assert!(accepts(".git/config", addition), "{addition}");
    }
}

#[test]
fn a_remote_is_a_plain_address_out_of_the_sandboxs_reach() {
    let accepts_url = |path, url| accepts(path, &format!("[remote \"o\"]url = \"{url}\""));
    for url in [
        "https://user:token@example.test:8443/a/b.git",
        "git@example.test:a/b.git",
        "ssh://git@[::1]/a",
        "/srv/elsewhere.git",
        "TOP/.",
        "TOP/../elsewhere",
    ] {
        assert!(accepts_url(".git/config", url), "{url}");
    }
    for url in [
        "ext::sh -c x",
        "helper://x",
        "--upload-pack=x",
        "ssh://-oProxyCommand=x/a",
        "ssh://a@-oProxyCommand/a",
        "ssh://%2doProxyCommand/a",
        "ssh://`x`/a",
        "example.test:-x",
        "https://example.test/%0ahost=x",
    ] {
        assert!(!accepts_url(".git/config", url), "{url}");
        assert!(!accepts_url("clone/.git/config", url), "{url}");
    }
    for url in [
        "planted.git",
        "TOP/planted.git",
        "file://TOP/planted",
        "TOP/swapped/../../elsewhere",
    ] {
        assert!(!accepts_url(".git/config", url), "{url}");
        assert!(!accepts_url(".git/worktrees/w/config", url), "{url}");
        assert!(!accepts_url("clone/.git/config", url), "{url}");
    }
    let tracks = |remote| format!("[remote \"o\"]url = a.test:b\n[branch \"a\"]remote = {remote}");
    for (remote, is_accepted) in [("o", true), (".", true), ("planted", false), ("./o", false)] {
        assert_eq!(
            accepts(".git/config", &tracks(remote)),
            is_accepted,
            "{remote}"
        );
    }
}

#[test]
fn keys_that_run_programs_cannot_be_reordered_or_uncovered() {
    let project = Project::new("git init -q");
    let mut run = project.launch();
    let mut judge =
        |candidate: String| run.judge(".git/config", Some(CONFIG.as_bytes()), &candidate);
    assert!(judge(CONFIG.replace("name = A", "name = B")).is_ok());
    assert!(judge(CONFIG.replace('\n', "\r\n")).is_ok());
    let swapped = CONFIG
        .replace("first", "_")
        .replace("last", "first")
        .replace('_', "last");
    assert!(judge(swapped).unwrap_err().rule.contains("core.pager"));
    assert!(judge(CONFIG.replace("\tupdate = checkout\n", "")).is_err());
    assert!(
        judge(CONFIG.replace("[alias]\n\tx = !one\n", ""))
            .unwrap_err()
            .rule
            .contains("alias.x")
    );
    let include = "[include]\n\tpath = more\n";
    assert!(judge(CONFIG.replace(include, "") + include).is_err());
}

#[test]
fn git_sees_no_new_program_in_any_accepted_mutation() {
    let project = Project::new("git init -q");
    let mut run = project.launch();
    let programs = |content: &str| {
        std::fs::write(project.top.join("candidate"), content).unwrap();
        project.sh("git config -f candidate -l | grep -Ev '^(user.name|core.bare)(=|$)'")
    };
    let expected = programs(CONFIG);
    let bait = format!("{CONFIG}# [core] editor = x\n\tname = \"\\\n[core] editor = x\"\n");
    let (mut random, mut accepted) = (fastrand::Rng::with_seed(2), 0);
    for _ in 0..1500 {
        let candidate = mutate(&mut random, &bait, "[]\"\\ \r\n#;=.\0");
        if run
            .judge(".git/config", Some(CONFIG.as_bytes()), &candidate)
            .is_ok()
        {
            accepted += 1;
            assert_eq!(programs(&candidate), expected, "{candidate:?}");
        }
    }
    assert!(accepted > 50, "only {accepted} accepted");
}

#[test]
fn changed_remotes_are_noted_without_their_passwords() {
    let project = Project::new("git init -q; git remote add origin https://a.example.test/x");
    let mut run = project.launch();
    let config = project.sh("cat .git/config");
    let tracking = format!("{config}[branch \"b\"]remote = origin\n");
    run.write(".git/config", &tracking).unwrap();
    assert_eq!(run.validator.notes(), [""; 0]);
    run.write(
        ".git/config",
        &tracking.replace("a.example", "u:secret@b.example"),
    )
    .unwrap();
    let note = run.validator.notes().concat();
    assert!(
        note.contains("added remote.origin.url = https://…@b.example.test/x"),
        "{note}"
    );
}

#[test]
fn pointers_lead_only_to_guarded_git_directories() {
    let project =
        Project::new("git init -q; mkdir .git/modules; ln -s ../../planted .git/modules/link");
    let mut run = project.launch();
    let top = project.top.display().to_string();
    for (path, content, is_accepted) in [
        ("w/.git", "gitdir: TOP/.git/worktrees/w\n", true),
        ("a/b/.git", "gitdir: ../../.git/modules/a/b\n", true),
        ("clone/s/.git", "gitdir: ../.git/modules/s\n", true),
        (".git/worktrees/w/commondir", "../..\n", true),
        (".git/worktrees/w/gitdir", "TOP/w/.git\n", true),
        (
            ".git/modules/s/config",
            "[core]worktree = ../../../s\n",
            true,
        ),
        (
            ".git/modules/s/config",
            "[core]worktree = ../../../..\n",
            false,
        ),
        ("w/.git", "gitdir: ../.git/other.git\n", false),
        ("w/.git", "gitdir: ../planted\n", false),
        ("w/.git", "gitdir: ../clone/.git\n", false),
        ("w/.git", "gitdir: ../.git/objects/planted\n", false),
        ("w/.git", "gitdir: ../.git/modules/link\n", false),
        ("w/.git", "gitdir: ../x/../.git/modules/s\n", false),
        (
            "w/.git",
            "gitdir: ../.git/modules/s\n/../../../planted\n",
            false,
        ),
        (".git/commondir", "../planted\n", false),
        (".git/worktrees/w/commondir", "../../../planted\n", false),
        (".git/worktrees/w/gitdir", "/srv/other/.git\n", false),
    ] {
        let verdict = run.judge(path, None, &content.replace("TOP", &top));
        assert_eq!(verdict.is_ok(), is_accepted, "{path}: {content}");
    }
}

#[test]
fn only_another_repositorys_config_can_be_removed() {
    let project = Project::new("git init -q; git init -q nested");
    let mut run = project.launch();
    run.remove("nested/.git/config", false).unwrap();
    run.remove(".git/config", true).unwrap_err();
}
