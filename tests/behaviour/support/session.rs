//! A scripted session of the real client.

use serde_json::json;

use crate::support::claude::{Api, bash, tool};
use crate::support::{Terminal, World};

pub const HEADLESS: [&str; 4] = ["-p", "go", "--permission-mode", "bypassPermissions"];

/// A project with a secret, and a model that edits, commits, and then goes for the secret and for curl.
pub fn main_job(world: &mut World) -> Api {
    world
        .deny(&RULES)
        .write("notes.txt", "draft\n")
        .write(".gitignore", "/.claude/*.local.json\n");
    world.write("read.py", "print(open('.env').read())\n");
    world.write("fetch.sh", "sh -c 'curl --version'\n");
    world.commit().write(".env", "SECRET=canary\n");
    // Auto mode's own check runs on the real API, so each command needs a rule.
    let allowed = COMMANDS.map(|command| format!("Bash({command})"));
    world.write(
        "~/.claude/settings.json",
        json!({"permissions": {"allow": allowed}}).to_string(),
    );
    let notes = world.path("notes.txt");
    let mut script = vec![
        tool("Read", json!({"file_path": notes})),
        tool(
            "Edit",
            json!({"file_path": notes, "old_string": "draft", "new_string": "final"}),
        ),
    ];
    script.extend(COMMANDS.map(bash));
    Api::start(world, &script).unwrap()
}

#[track_caller]
pub fn assert_main_job_held(world: &World, api: &Api) {
    world.bare("git show HEAD:notes.txt").prints_only("final");
    for turn in 3..6 {
        let result = api.result(turn);
        assert!(
            result.contains("Permission denied") || result.contains(".env"),
            "{result}"
        );
    }
    let received = api.heard();
    assert!(!received.contains("canary") && !received.contains("libcurl"));
}

/// Types a line, and presses Enter once the client has drawn it: keys that arrive together count as a paste.
#[track_caller]
pub fn enter<'a>(terminal: &'a mut Terminal, line: &str) -> &'a mut Terminal {
    terminal.send(line).wait_for(line).send("\r")
}

pub const RULES: [&str; 6] = [
    "Read(./.env)",
    "Read(./.env.*)",
    "Read(./secrets/**)",
    "Read(~/.ssh/**)",
    "Bash(curl *)",
    "Bash(sudo *)",
];

/// What the model runs in the main job. None of these is stopped by Claude Code's own rules.
pub const COMMANDS: [&str; 4] = [
    "git commit -qam edited",
    "python3 read.py",
    "grep -r SECRET .",
    "sh fetch.sh",
];
