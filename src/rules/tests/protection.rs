//! What programs outside would obey.

use serde_json::json;

use super::Fixture;
use crate::policy::access::Protected::{
    ClaudeState, GitConfig, GitPointer, Parent, Sealed, Settings, Tracked,
};
use crate::policy::access::Reach;

#[test]
fn names_are_protected_at_any_depth_and_in_any_case() {
    let fixture = Fixture::new();
    let loaded = fixture.load();
    loaded.protects(
        Settings,
        ".claude/settings.json a/.Claude/Settings.local.json /tmp/x/.claude/settings.json",
    );
    loaded.protects(Tracked, ".mcp.json a/.envrc .claude/hooks/a/b .vscode/tasks.json .permbox.json HEAD a/HEAD .husky/x.git/HEAD");
    loaded.protects(
        Parent,
        "./ .claude/ .vscode/ .git/ .git/hooks/ .git/modules/ .git/modules/a/",
    );
    loaded.protects(Sealed, ".git/hooks/pre-commit a/.git/hooks/x/y .git/modules/a/b/hooks/x .permbox-save-1 .git/remotes/x");
    loaded.protects(GitConfig, ".git/config r.git/config .git/modules/a/b/config .git/worktrees/w/config.worktree .git/worktrees/w/modules/a/config");
    loaded.protects(GitPointer, "a/.git .git/commondir .git/worktrees/w/gitdir");
    let ordinary = "CLAUDE.md .claude/worktrees/w/a .vscode/extensions.json head config hooks/x .git/HEAD .git/logs/HEAD
        .git/refs/heads/config .git/refs/remotes/origin/HEAD .git/hooks/a.sample r.git/HEAD .git/config.lock";
    loaded.protects(None, ordinary);
}

#[test]
fn among_dependencies_only_git_names_count() {
    let fixture = Fixture::new();
    let loaded = fixture.load();
    loaded.protects(
        None,
        "node_modules/a/.vscode/tasks.json ~/.npm/a/.git/config /tmp/permbox-run/.git/config",
    );
    loaded.protects(GitConfig, "node_modules/a/.git/config");
    loaded.protects(Tracked, ".claude/hooks/node_modules/a.js");
}

#[test]
fn relocated_hooks_and_included_config_are_protected() {
    let fixture = Fixture::new();
    fixture
        .git_init()
        .write("conf/one", "[include]\npath = two\n");
    fixture
        .load()
        .protects(None, "tools/hooks/pre-push conf/one scripts/check");
    fixture.shell("git config core.hooksPath tools/hooks; git config include.path ../conf/one");
    fixture.shell("ln -s ../../scripts/check .git/hooks/pre-commit");
    let loaded = fixture.load();
    loaded.protects(
        Tracked,
        "tools/hooks/pre-push conf/one conf/two scripts/check",
    );
    loaded
        .protects(Parent, "tools/ conf/ scripts/")
        .protects(None, "tools/other");
}

#[test]
fn what_a_protected_name_links_to_is_protected() {
    let fixture = Fixture::new();
    fixture
        .write("agent/shared.json", "{}")
        .write("dotfiles/bashrc", "")
        .write("ci.json", "{}");
    fixture.shell("ln -s agent .claude; ln -s shared.json agent/settings.json; ln -s env.sh .envrc; ln -s $PWD/dotfiles/bashrc ~/.bashrc");
    let loaded = fixture.launching(json!({}), &["claude", "--settings", "ci.json"]);
    loaded.protects(
        Settings,
        "agent/shared.json agent/settings.local.json ci.json",
    );
    loaded
        .protects(Tracked, "agent/hooks/x env.sh dotfiles/bashrc")
        .protects(None, "agent/notes.md");
}

#[test]
fn unprotect_releases_anything_but_permbox_itself() {
    let mut fixture = Fixture::new();
    fixture.set("XDG_CONFIG_HOME", fixture.path("conf"));
    fixture.set("XDG_STATE_HOME", fixture.path("state"));
    fixture.write("team.json", "{}");
    let loaded = fixture.with(json!({"unprotect": [".git/hooks", "conf", "team.json"], "profile": ["team.json"], "log": "out.log"}));
    loaded
        .protects(None, ".git/hooks/pre-commit conf/other")
        .protects(GitConfig, ".git/config");
    loaded
        .protects(Sealed, "conf/permbox/config.json team.json out.log")
        .protects(Parent, "conf/ state/");
    loaded.reaches(Reach::None, "state/permbox/projects/x");
}

#[test]
fn claude_code_changes_only_its_state() {
    let fixture = Fixture::new();
    fixture
        .load()
        .reaches(Reach::None, "~/.claude/.credentials.json ~/.claude.json");
    let loaded = fixture.launching(json!({}), &["claude"]);
    let slug = fixture
        .path("")
        .to_str()
        .unwrap()
        .replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    let own = format!(
        "~/.claude/projects/{slug}/a.jsonl ~/.claude/projects/{slug}--claude-worktrees-x/a"
    );
    let saved = "~/.claude/.credentials.json ~/.claude/.credentials.json.tmp.1 ~/.claude/.oauth_refresh.lock/ ~/.claude.lock/
        ~/.claude/history.jsonl ~/.claude.json.lock/";
    loaded
        .reaches(Reach::Write, &own)
        .reaches(Reach::Write, saved)
        .protects(None, saved);
    loaded
        .protects(ClaudeState, "~/.claude.json")
        .protects(Settings, "~/.claude/settings.json");
    loaded.reaches(
        Reach::Read,
        "~/.claude/hooks/x ~/.claude/plugins/x ~/.claude/CLAUDE.md ~/.claude/.config.json",
    );
    loaded.reaches(Reach::None, &format!("~/.claude/projects/{slug}-2/a ~/.claude/daemon/x ~/.claude/jobs/x ~/.claude/ide/1.lock ~/.claude.json.bak"));
    loaded
        .reaches(
            Reach::Own,
            "~/.claude/shell-snapshots/a ~/.claude/session-env/a/b ~/.claude.json.tmp.1.a ~/.claude/settings.json.tmp.1",
        )
        .reaches(Reach::Temp, "~/.claude/file-history/a/b");
    let entry = fixture.path("~/.claude/session-env/a/b");
    assert_eq!(loaded.policy.top_entry(&entry), entry.parent());
    let linkable = |path| loaded.policy.allows_symlink(&fixture.path(path));
    assert!(linkable("a") && linkable("~/.npm/a"));
    assert!(
        !linkable("~/.claude/history.jsonl")
            && !linkable("~/.claude.json.tmp.1")
            && !linkable("~/.cargo/.package-cache")
    );
}
