//! `permbox suggest` and `permbox insights`, which read transcripts and the denial log.

use serde_json::{Value, json};

use crate::support::World;
use crate::support::claude::{Api, bash, tool};
use crate::support::secrets::trusted_world;

/// The lines of one call and its result, as Claude Code writes them.
fn exchange(mut call: Value, id: usize, decision: &Value) -> String {
    call["id"] = id.to_string().into();
    let asked = json!({"message": {"content": [call]}, "type": "assistant", "timestamp": "2026-03-04T05:06:07Z"});
    let result = json!({"tool_use_id": id.to_string(), "type": "tool_result", "content": "done"});
    format!(
        "{asked}\n{}\n",
        json!({"type": "user", "message": {"content": [result]}, "permissionDecision": decision})
    )
}

fn transcript(world: &World, name: &str, calls: &[(Value, usize)], decision: &Value) {
    let calls = calls
        .iter()
        .flat_map(|(call, times)| vec![call.clone(); *times]);
    let lines: String = calls
        .enumerate()
        .map(|(id, call)| exchange(call, id, decision))
        .collect();
    world.write(format!("~/.claude/projects/p/{name}.jsonl"), lines);
}

fn ran(world: &World, commands: &[(&str, usize)]) {
    let calls: Vec<_> = commands
        .iter()
        .map(|&(command, times)| (bash(command), times))
        .collect();
    transcript(
        world,
        "commands",
        &calls,
        &json!({"decision": "accept", "source": "config"}),
    );
}

fn suggestions(world: &World) -> Value {
    world.permbox(&["suggest", "--json"]).succeeds().json()
}

fn offered(world: &World) -> Value {
    let found = suggestions(world);
    found["rules"]
        .as_array()
        .unwrap()
        .iter()
        .map(|offer| json!([offer["rule"], offer["count"]]))
        .collect()
}

#[test]
fn frequent_read_only_calls_are_offered_with_their_counts() {
    let world = World::new();
    ran(
        &world,
        &[
            ("cd x && kubectl get pods | head", 3),
            ("timeout 5 kubectl get nodes", 2),
            ("npm ls", 3),
            ("pip list", 2),
        ],
    );
    let mcp = [
        "mcp__db__listTables",
        "mcp__db__get_or_create",
        "mcp__db__query",
    ]
    .map(|name| (tool(name, json!({"url": 5})), 4));
    transcript(&world, "mcp", &mcp, &Value::Null);
    assert_eq!(
        offered(&world),
        json!([
            ["Bash(kubectl get *)", 5],
            ["mcp__db__listTables", 4],
            ["Bash(npm ls *)", 3]
        ])
    );
    world
        .permbox(&["suggest"])
        .prints("5  Bash(kubectl get *)")
        .prints("seen too rarely: Bash(pip list *) (2)");
}

#[test]
fn everything_else_is_left_out_with_its_reason() {
    let world = World::new();
    world.settings(json!({"permissions": {"allow": ["Bash(npm ls *)"], "deny": ["Bash(pip *)"]}}));
    let cases = [
        (
            "by itself",
            &[
                "cat a",
                "ls",
                "git status",
                "gh pr view 1",
                "docker logs x",
                "lsof -i",
            ][..],
        ),
        (
            "changes",
            &[
                "rm a",
                "git push",
                "npm install",
                "cargo build",
                "curl -X POST a.example.test",
                "kill 1",
                "helm list > a",
            ],
        ),
        (
            "any code",
            &["python3 a.py", "bash a", "npx a", "sudo kubectl get pods"],
        ),
        ("already decides", &["npm ls", "pip list"]),
        ("not known", &["./tool"]),
    ];
    for (reason, commands) in cases {
        ran(
            &world,
            &Vec::from_iter(commands.iter().map(|&command| (command, 3))),
        );
        let found = suggestions(&world);
        let left_out = found["left_out"].as_array().unwrap();
        assert_eq!(
            (&found["rules"], left_out.len()),
            (&json!([]), commands.len()),
            "{found:#}"
        );
        assert!(
            left_out
                .iter()
                .all(|entry| entry["reason"].as_str().unwrap().contains(reason)),
            "{found:#}"
        );
    }
}

#[test]
fn only_the_top_twenty_from_the_newest_fifty_transcripts_count() {
    let world = World::new();
    ran(&world, &[("npm ls", 9)]);
    world.setup("touch -d 2020-01-01 ~/.claude/projects/p/commands.jsonl");
    for number in 0..50 {
        transcript(
            &world,
            &number.to_string(),
            &[(tool(&format!("mcp__s__get_{number}"), json!({})), 3)],
            &Value::Null,
        );
    }
    let found = suggestions(&world);
    assert_eq!(
        (
            found["rules"].as_array().unwrap().len(),
            &found["read"]["calls"]
        ),
        (20, &json!(150))
    );
}

#[test]
fn bad_lines_are_counted_and_a_resumed_copy_is_not() {
    let world = World::new();
    let call = |id: usize| {
        exchange(bash("npm ls"), id, &Value::Null).replacen(
            '{',
            &format!("{{\"uuid\": \"{id}\", "),
            1,
        )
    };
    let huge = format!("{{\"pad\":\"{}\"}}\n", "x".repeat(9 << 20));
    let lines = [
        &call(1),
        "{\"type\":\"new-kind\"}\n",
        "\0\0\n\n",
        &huge,
        &call(2).replace('\n', "\r\n"),
        &call(3),
        &call(4)[..70],
    ];
    world
        .write("~/.claude/projects/p/a.jsonl", lines.concat())
        .write("~/.claude/projects/p/resumed.jsonl", call(1));
    let read = &suggestions(&world)["read"];
    assert_eq!(
        [&read["calls"], &read["damaged_lines"], &read["other_lines"]],
        [3, 3, 1]
    );
}

#[test]
fn writing_adds_the_rules_names_internal_hosts_and_keeps_tokens_out() {
    let world = World::new();
    let with_secrets = [
        "curl -H 'Authorization: Bearer hunter2' https://example.test",
        "curl https://example.test/?key=hunter2",
        "curl https://me:hunter2@example.test",
        "curl https://example.test/hunter2hunter2hunter2",
        "login hunter2",
    ];
    let commands = with_secrets
        .into_iter()
        .chain(["curl -s https://ci.corp.example.test/health"]);
    ran(
        &world,
        &Vec::from_iter(commands.map(|command| (command, 3))),
    );
    let before = "{\r\n  \"permissions\": {\"allow\": [ \"Read\" ]} }";
    world.write(".claude/settings.json", before);
    world
        .permbox(&["suggest"])
        .succeeds()
        .prints("internal host ci.corp.example.test")
        .never_shows("hunter2");
    assert_eq!(world.read(".claude/settings.json"), before);

    let rule = "Bash(curl -s https://ci.corp.example.test/health)";
    world
        .permbox(&["suggest", "--write", "--local"])
        .succeeds()
        .prints(&format!("+      \"{rule}\""));
    assert_eq!(
        (offered(&world), world.read(".claude/settings.json")),
        (json!([]), before.to_owned())
    );
    world
        .setup("rm .claude/settings.local.json")
        .permbox(&["suggest", "--write"])
        .succeeds();
    assert_eq!(
        world.read(".claude/settings.json"),
        before.replace("\"Read\"", &format!("\"Read\", \"{rule}\""))
    );
}

#[test]
fn grants_come_from_the_log_and_never_undo_a_deny_rule() {
    let world = World::new();
    world.deny(&[
        "Read(./.env)",
        "Read(~/private/**)",
        "WebFetch(domain:bad.example.test)",
    ]);
    for file in [".env", "~/private/a", "~/notes/a", "~/.ssh/id_rsa"] {
        world
            .write(file, "text")
            .inside(&format!("cat {file}"))
            .is_refused();
    }
    world
        .inside("curl -sf http://bad.example.test; curl -sf http://good.example.test")
        .fails();
    world.inside("touch ~/.zlogin").is_refused();
    let targets = |list: &str| {
        let found = suggestions(&world);
        let name = |entry: &Value| {
            entry["target"]
                .as_str()
                .unwrap()
                .replace(world.base.to_str().unwrap(), "")
        };
        let mut targets: Vec<_> = found[list].as_array().unwrap().iter().map(name).collect();
        targets.sort();
        targets
    };
    assert_eq!(targets("grants"), ["/home/notes/a", "good.example.test:80"]);
    assert_eq!(
        targets("not_granted"),
        [
            "/home/.ssh/id_rsa",
            "/home/.zlogin",
            "/home/private/a",
            "/project/.env",
            "bad.example.test:80"
        ]
    );
    let allowing = json!({"permissions": {"allow": ["WebFetch(domain:good.example.test)"]}});
    world.write("~/.claude/settings.json", allowing.to_string());
    assert_eq!(targets("grants"), ["/home/notes/a"]);
}

#[test]
fn insights_name_the_friction_and_its_cure_on_an_inert_page() {
    let world = World::new();
    world.deny(&["Read(<script>)"]);
    let fetch = tool("WebFetch", json!({"url": "https://docs.example.test/a"}));
    let approved = [(bash("ls && kubectl get pods"), 4), (fetch, 2)];
    transcript(
        &world,
        "approved",
        &approved,
        &json!({"decision": "accept", "source": "user_temporary"}),
    );
    let read = tool("Read", json!({"file_path": world.path("<script>")}));
    transcript(
        &world,
        "denied",
        &[(read, 3)],
        &json!({"decision": "reject", "source": "config"}),
    );
    ran(&world, &[("npm ls", 5)]);

    let figures = world.permbox(&["insights", "--json"]).succeeds().json();
    assert_eq!(
        figures["days"],
        json!({"2026-03-04": {"prompts": 6, "denials": 3, "refusals": 0}})
    );
    assert_eq!(
        figures["commands"],
        json!([{"name": "kubectl get", "count": 4, "change": "It only reads: allow `Bash(kubectl get *)`."}])
    );
    let page = world.read(figures["page"].as_str().unwrap());
    assert!(
        page.contains("WebFetch(domain:docs.example.test)")
            && page.contains("Read(&lt;script&gt;)")
            && page.contains(r#"http-equiv="Content-Security-Policy" content="default-src 'none'"#)
    );
    assert!(
        ["<script", "src=", "href="]
            .iter()
            .all(|active| !page.contains(active))
    );
}

#[test]
fn with_no_history_both_say_so() {
    let world = World::new();
    world
        .permbox(&["suggest", "--write"])
        .succeeds()
        .prints("0 transcripts");
    world
        .permbox(&["insights", "--output", "page.html"])
        .succeeds();
    assert!(world.read("page.html").contains("No prompts or denials") && !world.exists(".claude"));
}

#[test]
#[ignore = "slow: needs Claude Code"]
fn a_rule_suggested_from_real_transcripts_removes_the_prompt() {
    let mut world = trusted_world();
    let calls = [1, 2, 3].map(|number| bash(&format!("git ls-tree -r HEAD folder{number}")));
    let Some(_api) = Api::start(&mut world, &calls) else {
        return;
    };
    let prompts_after_a_session = || {
        world
            .bare("claude -p go --permission-mode default")
            .succeeds();
        let figures = world.permbox(&["insights", "--json"]).json();
        json!([
            figures["read"]["calls"],
            figures["total"]["prompts"],
            figures["read"]["damaged_lines"]
        ])
    };
    assert_eq!(prompts_after_a_session(), json!([3, 3, 0]));
    assert_eq!(offered(&world), json!([["Bash(git ls-tree *)", 3]]));
    world.permbox(&["suggest", "--write"]).succeeds();
    assert_eq!(prompts_after_a_session(), json!([6, 3, 0]));
}
