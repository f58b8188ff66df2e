use serde_json::{Value, json};

use super::Scratch;
use crate::policy::rule::Effect;
use crate::tools::simulate::decision::decide;

fn effects<const N: usize>(
    permissions: Value,
    tool: &str,
    inputs: [&str; N],
) -> [Option<Effect>; N] {
    let settings = Scratch::new().project_settings(&json!({ "permissions": permissions }));
    inputs.map(|input| decide(&settings, tool, input).effect)
}

#[test]
fn bash_and_web_fetch_verdicts_match_the_recorded_ones() {
    let cases = include_str!("../../../tests/data/rule-cases.jsonl");
    let mut checked = 0;
    for line in cases.lines() {
        let case: Value = serde_json::from_str(line).unwrap();
        if case["scenario"] != "bash" && case["scenario"] != "webfetch" {
            continue;
        }
        let project = &case["settings"]["project"];
        let permissions = project
            .get("permissions")
            .cloned()
            .unwrap_or(json!({ "deny": project }));
        let target = case["target"].as_str().unwrap().replace("$B", "/base");
        let [effect] = effects(permissions, case["tool"].as_str().unwrap(), [&target]);
        assert_eq!(
            effect == Some(Effect::Deny),
            case["observed"] != "allowed",
            "{line}"
        );
        checked += 1;
    }
    assert_eq!(checked, 102);
}

#[test]
fn deny_rules_see_through_wrappers_quotes_and_structure() {
    let deny = json!({"deny": ["Bash(foo *)", "Bash(bar * | baz)", "Bash(A=0:*)", "Bash(baz q r)", "Bash(qux * z:*)"]});
    let denied = [
        "sudo foo",
        "exec foo",
        "flock a foo",
        "env -i A=1 nice -n 1 foo",
        "echo | xargs -n1 foo",
        "\"f\"oo",
        "if true; then foo; fi",
        "cat <<E\n$(foo)\nE",
        "f() { foo; }",
        "bar a | baz",
        "A=0 true",
        "baz \"q r\"",
    ];
    assert_eq!(
        effects(deny.clone(), "Bash", denied),
        [Some(Effect::Deny); 12]
    );
    let missed = ["eval foo", "find . -exec foo {} \\;", "qux y z 1", "bar a"];
    assert_eq!(effects(deny, "Bash", missed), [None; 4]);
}

#[test]
fn an_allow_needs_every_part_to_be_allowed() {
    let allow = json!({"allow": ["Bash(foo *)"]});
    let allowed = [
        "foo x && ls",
        "timeout 5 foo x",
        "NODE_ENV=t foo",
        "foo x >/dev/null 2>&1",
        "echo | xargs foo",
    ];
    assert_eq!(
        effects(allow.clone(), "Bash", allowed),
        [Some(Effect::Allow); 5]
    );
    let prompted = [
        "foo x && bar",
        "env foo",
        "A=1 foo",
        "/bin/foo",
        "foo $(foo)",
        "foo > o",
        "foo &",
        "(foo)",
        "echo | xargs -n1 foo",
        "foo 'unclosed",
    ];
    assert_eq!(effects(allow, "Bash", prompted), [None; 10]);
}

#[test]
fn reading_commands_need_no_rule_inside_the_project() {
    let reading = [
        "cat a | head -3",
        "git status",
        "git branch -a",
        "sed -n 1,5p a",
        "docker logs x",
    ];
    assert_eq!(
        effects(json!({}), "Bash", reading),
        [Some(Effect::Allow); 5]
    );
    let others = [
        "cat /etc/passwd",
        "cat ../a",
        "git branch x",
        "sed -i s/x/y/ a",
        "find . -delete",
        "sort -o b a",
    ];
    assert_eq!(effects(json!({}), "Bash", others), [None; 6]);
}

#[test]
fn deny_beats_ask_beats_allow() {
    let rules = json!({"allow": ["Bash(git *)"], "ask": ["Bash(git push *)"], "deny": ["Bash(git push -f *)"]});
    assert_eq!(
        effects(rules, "Bash", ["git push -f", "git push", "git add ."]),
        Effect::ALL.map(Some)
    );
}

#[test]
fn mcp_rules_name_a_server_or_a_tool() {
    let rules =
        json!({"allow": ["mcp__docs", "mcp__db__get*", "mcp__*"], "deny": ["mcp__*__drop"]});
    let of = |tool| effects(rules.clone(), tool, [""])[0];
    assert_eq!(
        ["mcp__docs__find", "mcp__db__get_row"].map(of),
        [Some(Effect::Allow); 2]
    );
    assert_eq!(["mcp__docs2__find", "mcp__db__put"].map(of), [None; 2]);
    assert_eq!(of("mcp__docs__drop"), Some(Effect::Deny));
}
