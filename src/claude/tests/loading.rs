use std::path::Path;

use serde_json::json;

use super::Scratch;
use crate::claude::rule::Form;
use crate::claude::settings::Settings;
use crate::git::repository::Repository;
use crate::policy::rule::Effect;

const PROJECT: &str = "project/.claude/settings.json";

fn denying(name: &str) -> String {
    json!({"permissions": {"deny": [format!("Read({name})")]}}).to_string()
}

fn denied(settings: &Settings) -> String {
    let working = settings
        .rules(Effect::Deny)
        .filter(|rule| !matches!(rule.form, Form::NoEffect { .. }));
    working
        .map(|rule| &rule.text[5..rule.text.len() - 1])
        .collect::<Vec<_>>()
        .join(" ")
}

fn git(scratch: &Scratch, script: &str) {
    let prelude = "git() { command git -c user.name=t -c user.email=t@example.test -c protocol.file.allow=always \"$@\"; }";
    let mut shell = std::process::Command::new("sh");
    shell
        .env_clear()
        .env("PATH", std::env::var_os("PATH").unwrap())
        .current_dir(&scratch.base);
    let output = shell
        .args(["-ec", &format!("{prelude}\n{script}")])
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
}

#[test]
fn sources_load_in_order_and_flags_select_among_them() {
    let scratch = Scratch::new();
    for (file, name) in [
        ("managed/managed-settings.json", "managed"),
        ("managed/managed-settings.d/10.json", "ten"),
        ("managed/managed-settings.d/20.json", "twenty"),
        ("managed/managed-settings.d/.hidden.json", "hidden"),
        ("project/.claude/settings.local.json", "local"),
        (PROJECT, "project"),
        ("home/.claude/settings.json", "user"),
        ("project/flag.json", "flag"),
    ] {
        scratch.write(file, denying(name));
    }
    let with = |flags: &[&str]| denied(&scratch.settings(&[&["claude"], flags].concat()));
    let flags = [
        "--settings",
        &denying("first"),
        "--settings=flag.json",
        "--disallowedTools",
        "Read(a),Read(b c)",
        "Read(d)",
    ];
    assert_eq!(
        with(&flags),
        "twenty ten managed flag a b c d local project user"
    );
    assert_eq!(
        with(&["--setting-sources", "user,local"]),
        "twenty ten managed local user"
    );
    assert_eq!(with(&["--restricted"]), "twenty ten managed");
    scratch.write(
        "managed/managed-settings.json",
        r#"{"allowManagedPermissionRulesOnly": true}"#,
    );
    assert_eq!(with(&flags), "twenty ten a b c d");
}

#[test]
fn rules_keep_their_line_however_the_file_was_saved() {
    let scratch = Scratch::new();
    let text =
        "\u{feff}{\r\n\"new\": 1, \"permissions\": {\"deny\": [\r\n5,\r\n\"\\u0052ead(a)\"]}}";
    let file = scratch.write(PROJECT, text);
    let settings = scratch.settings(&["true"]);
    assert_eq!(denied(&settings), "a");
    assert_eq!(
        settings.sources[0].deny[1].origin.to_string(),
        format!("{}:4", file.display())
    );
    scratch.write(PROJECT, " \n");
    assert_eq!(denied(&scratch.settings(&["true"])), "");
}

#[test]
fn damage_is_reported_with_position_and_cause() {
    let scratch = Scratch::new();
    let deep = format!("{{\"a\":{}{}}}", "[".repeat(100_000), "]".repeat(100_000));
    for (text, expected) in [
        (&b"{\n  // note\n}"[..], ":2:3: JSON allows no comments"),
        (b"{\"a\": [1,\n]}", ":1:9: JSON allows no trailing comma"),
        (b"{\"a\": 1,}", ":1:8: JSON allows no trailing comma"),
        (b"{} x", ":1:4: trailing characters"),
        (b"{\"a\": [\n", ":1:8: the file ends before"),
        (b"[]", ":1:1: the settings must be one JSON object"),
        (b"\xff\xfe{\0}\0", "UTF-16"),
        (b"{\"\xe9\": 1}", ":1:3: this character is not UTF-8"),
        (
            b"{\"model\": 5}",
            ":1:11: the value of `model` must be a string",
        ),
        (
            b"{\"permissions\": {\"deny\": \"x\"}}",
            ":1:26: the value of `permissions.deny` must be a list",
        ),
        (
            b"{\"permissions\": {\"defaultMode\": \"x\"}}",
            "must be \"acceptEdits\" or",
        ),
        (
            b"{\"statusLine\": {\"type\": \"command\"}}",
            "`statusLine.command` is missing",
        ),
        (deep.as_bytes(), "nested more than 64 deep"),
        (&vec![b' '; 3 << 20], "larger than 2048 KiB"),
    ] {
        scratch.write(PROJECT, text);
        let message = scratch.survey(&["true"]).1[0].to_string();
        assert!(
            message.contains(PROJECT) && message.contains(expected),
            "{message}"
        );
    }
}

#[test]
fn a_fifo_a_device_and_a_missing_flag_file_are_damage() {
    let scratch = Scratch::new();
    nix::unistd::mkfifo(
        &scratch.base.join("project/fifo"),
        nix::sys::stat::Mode::S_IRWXU,
    )
    .unwrap();
    for (file, cause) in [
        ("fifo", "not a regular file"),
        ("/dev/zero", "not a regular file"),
        ("none", "not exist"),
    ] {
        assert!(
            scratch.survey(&["claude", "--settings", file]).1[0]
                .flaw
                .cause
                .contains(cause),
            "{file}"
        );
    }
}

#[test]
fn a_bad_managed_value_is_only_noted() {
    let scratch = Scratch::new();
    scratch.write(
        "managed/managed-settings.json",
        r#"{"model": 5, "permissions": {"deny": ["Read(a)"]}}"#,
    );
    let settings = scratch.settings(&["true"]);
    assert_eq!(denied(&settings), "a");
    assert!(settings.notes[0].contains("`model`"));
}

#[test]
fn other_deny_rules_are_dropped_only_if_the_server_and_the_files_agree() {
    let lock = json!({"allowManagedPermissionRulesOnly": true});
    let other = json!({"model": "m"});
    for (server, file, is_dropped) in [
        (&lock, &lock, true),
        (&json!({}), &lock, true),
        (&other, &lock, false),
        (&lock, &other, false),
    ] {
        let scratch = Scratch::new();
        scratch.write("home/.claude/remote-settings.json", server.to_string());
        scratch.write("managed/managed-settings.json", file.to_string());
        let settings = scratch
            .project_settings(&json!({"permissions": {"deny": ["Read(a)"], "allow": ["Read(b)"]}}));
        let project = settings.sources.last().unwrap();
        let is_dead = |rule: &crate::claude::rule::Rule| {
            matches!(rule.form, crate::claude::rule::Form::NoEffect { .. })
        };
        assert_eq!(is_dead(&project.deny[0]), is_dropped, "{server} {file}");
        assert!(is_dead(&project.allow[0]));
    }
}

#[test]
fn sandbox_paths_are_absolute_or_start_at_the_project() {
    let scratch = Scratch::new();
    let settings = scratch.project_settings(&json!({"sandbox": {
        "filesystem": {"denyRead": ["/a/**", "//b/", "~/", "../c", "/run/*/gnupg/", "*.key"]},
        "credentials": {"files": [{"path": "~/d", "mode": "mask"}], "envVars": [{"name": "KEY", "mode": "deny"}]},
    }}));
    let source = &settings.sources[0];
    let found: Vec<_> = source
        .deny_read
        .iter()
        .map(|path| (path.base.clone(), path.segments.len()))
        .collect();
    let expected = [
        ("/a", 0),
        ("/b", 0),
        ("home", 0),
        ("c", 0),
        ("/run", 2),
        ("project", 1),
        ("home/d", 0),
    ];
    assert_eq!(
        found,
        expected.map(|(base, wild)| (scratch.base.join(base), wild))
    );
    assert_eq!(source.withheld_variables[0].text, "KEY");
}

#[test]
fn from_a_subfolder_the_repository_file_is_kept_but_marked() {
    let mut scratch = Scratch::new();
    git(&scratch, "git init -q project; mkdir project/sub");
    scratch.write(PROJECT, denying("project"));
    scratch.write("project/.claude/settings.local.json", denying("local"));
    scratch.environment.cwd.push("sub");
    let settings = scratch.settings(&["claude"]);
    assert_eq!(denied(&settings), "local");
    assert_eq!(settings.sources[1].deny[0].text, "Read(project)");
    assert_eq!(settings.sources[1].anchor, scratch.base.join("project"));
}

#[test]
fn repositories_are_found_in_every_layout_and_planted_pointers_are_not() {
    let scratch = Scratch::new();
    git(&scratch, "git init -q main; git -C main commit -q --allow-empty -m start; git clone -q main library
        git -C main worktree add -q ../linked; git -C main submodule -q add ../library module; mkdir linked/sub
        git clone -q --bare library layout/.bare; echo 'gitdir: ./.bare' > layout/.git; git -C layout worktree add -q topic
        mkdir to-main to-linked to-module by-link
        echo 'gitdir: ../main/.git' > to-main/.git; cp linked/.git to-linked/; ln -s ../main/.git by-link/.git
        echo 'gitdir: ../main/.git/modules/module' > to-module/.git
        mkdir -p forged/own; cd forged; echo 'gitdir: own' > .git; touch own/HEAD
        echo ../../main/.git > own/commondir; echo ../.git > own/gitdir");
    let at = |path: &str| scratch.base.join(path);
    let found = |start| Repository::discover(&at(start));
    for (start, top, git_dir, common_dir, main) in [
        ("main", "main", "main/.git", "main/.git", None),
        (
            "linked/sub",
            "linked",
            "main/.git/worktrees/linked",
            "main/.git",
            Some("main"),
        ),
        (
            "main/module",
            "main/module",
            "main/.git/modules/module",
            "main/.git/modules/module",
            None,
        ),
        ("layout", "layout", "layout/.bare", "layout/.bare", None),
        (
            "layout/topic",
            "layout/topic",
            "layout/.bare/worktrees/topic",
            "layout/.bare",
            None,
        ),
    ] {
        let expected = Repository {
            top: at(top),
            git_dir: at(git_dir),
            common_dir: at(common_dir),
            main_checkout: main.map(at),
        };
        assert_eq!(found(start), Some(expected));
    }
    for planted in ["to-main", "to-linked", "to-module", "by-link", "forged"] {
        assert_eq!(found(planted), None, "{planted}");
    }
    assert_eq!(Repository::discover(Path::new("/proc")), None);
}
