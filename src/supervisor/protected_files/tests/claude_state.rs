use serde_json::{Value, json};

use super::{Project, Run, mutate};

fn save(run: &mut Run, current: &Value, candidate: &str) -> Option<Value> {
    let saved = run.judge(
        ".claude.json",
        Some(current.to_string().as_bytes()),
        candidate,
    );
    Some(serde_json::from_slice(&saved.ok()?).unwrap())
}

#[test]
fn logins_counters_and_this_workspaces_trust_persist() {
    let project = Project::new("true");
    let mut run = project.launch();
    let candidate = json!({
        "numStartups": 2, "hasCompletedOnboarding": true, "userID": "1f", "tipsHistory": {"a": 1},
        "oauthAccount": {"emailAddress": "a@example.test"}, "mcpServers": {"mine": {"command": "a"}},
        "projects": {project.top.to_str().unwrap(): {
            "hasTrustDialogAccepted": true, "allowedTools": [], "mcpServers": {}, "lastSessionId": "s"
        }},
    });
    let current = json!({"numStartups": 1, "mcpServers": {"mine": {"command": "a"}}});
    assert_eq!(
        save(&mut run, &current, &candidate.to_string()),
        Some(candidate)
    );
    assert_eq!(run.validator.notes(), [""; 0]);
}

#[test]
fn what_runs_or_trusts_keeps_its_value_while_the_rest_is_saved() {
    let project = Project::new("ln -s /srv link");
    let mut run = project.launch();
    let top = project.top.to_str().unwrap();
    let trusted = json!({"hasTrustDialogAccepted": true});
    let current = json!({
        "mcpServers": {"mine": {"command": "a"}},
        "projects": {top: {"disabledMcpjsonServers": ["x"]}},
    });
    let candidate = json!({
        "numStartups": 2, "mcpServers": {"mine": {"command": "b"}}, "env": {"A": "b"},
        "apiKeyHelper": "x", "bypassPermissionsModeAccepted": true, "somethingNew": "./x",
        "__proto__": {"lastId": true},
        "projects": {
            top: {"allowedTools": ["Bash"], "mcpServers": {"x": {}}, "enableAllProjectMcpServers": true},
            "/srv": trusted, format!("{top}/.."): trusted, format!("{top}/link"): trusted, "__proto__": trusted,
        },
    });
    let expected = json!({
        "numStartups": 2, "mcpServers": {"mine": {"command": "a"}},
        "projects": {
            top: {"disabledMcpjsonServers": ["x"]},
            "/srv": {}, format!("{top}/.."): {}, format!("{top}/link"): {},
        },
    });
    assert_eq!(
        save(&mut run, &current, &candidate.to_string()),
        Some(expected)
    );
    assert!(run.validator.notes().concat().contains("apiKeyHelper"));
    assert_eq!(save(&mut run, &current, ""), None);
}

#[test]
fn no_mutation_changes_a_server() {
    let project = Project::new("true");
    let mut run = project.launch();
    let current = json!({"mcpServers": {"a": {"command": "b"}}, "projects": {"/p": {"mcpServers": {"c": {}}}}});
    let (mut random, mut saves) = (fastrand::Rng::with_seed(4), 0);
    for _ in 0..4000 {
        let candidate = mutate(&mut random, &current.to_string(), "{}[]\",:\\ /a");
        if let Some(saved) = save(&mut run, &current, &candidate) {
            saves += 1;
            assert_eq!(saved["mcpServers"], current["mcpServers"], "{candidate}");
            assert_eq!(
                saved["projects"]["/p"]["mcpServers"],
                json!({"c": {}}),
                "{candidate}"
            );
        }
    }
    assert!(saves > 200, "only {saves} saves");
}
