use serde_json::Value;

use super::{Project, mutate};

const FILE: &str = ".claude/settings.json";
const SETTINGS: &str = r#"{"model": "a", "hooks": {"Stop": [1.0]},
    "permissions": {"deny": ["Read(.env*)", "Read(!.env.ok)", "Bash(curl *)"], "allow": ["Bash(ls)"]}}"#;

#[test]
fn preferences_and_tighter_rules_are_saved_and_nothing_else() {
    let project = Project::new("git init -q");
    let mut run = project.launch();
    let hidden = format!(
        "{{\"$serde_json::private::RawValue\": {}}}",
        Value::from(SETTINGS)
    );
    for (from, to, is_accepted) in [
        (r#""model": "a""#, r#""model": "b", "theme": "light""#, true),
        (r#""model": "a","#, "", true),
        ("1.0", "1", true),
        (r#"{"model""#, "\u{feff}{\r\n\"mod\\u0065l\"", true),
        (
            r#""Bash(curl *)""#,
            r#""Bash(wget *)", "Bash(curl *)""#,
            true,
        ),
        (r#""allow": ["Bash(ls)"]"#, r#""ask": ["Edit"]"#, true),
        (r#""a""#, "5", false),
        (r#""model": "a""#, r#""theme": "unknown""#, false),
        (r#""model": "a""#, r#""apiKeyHelper": "x""#, false),
        (r#"{"model""#, "\u{feff}\u{feff}{\"model\"", false),
        ("1.0", "2", false),
        (r#", "Bash(curl *)""#, "", false),
        (
            r#""Bash(curl *)""#,
            r#""Bash(curl *)", "Read(!.env)""#,
            false,
        ),
        (
            r#""Read(.env*)", "Read(!.env.ok)""#,
            r#""Read(!.env.ok)", "Read(.env*)""#,
            false,
        ),
        (r#""allow": ["Bash(ls)"]"#, r#""ask": "Edit""#, false),
        (
            r#""allow": ["Bash(ls)"]"#,
            r#""defaultMode": "auto""#,
            false,
        ),
        ("]}}", r#"]}, "permissions": {}}"#, false),
        ("]}}", "]},}", false),
        (SETTINGS, "", false),
        (SETTINGS, &hidden, false),
    ] {
        let verdict = run.judge(FILE, Some(SETTINGS.as_bytes()), &SETTINGS.replace(from, to));
        assert_eq!(verdict.is_ok(), is_accepted, "{from} to {to}");
    }
}

#[test]
fn a_refused_allow_rule_is_offered() {
    let project = Project::new("git init -q");
    let mut run = project.launch();
    let candidate = SETTINGS.replace(r#""Bash(ls)""#, r#""Bash(ls)", "Bash(make *)""#);
    let refusal = run
        .judge(FILE, Some(SETTINGS.as_bytes()), &candidate)
        .unwrap_err();
    assert!(refusal.rule.contains("permissions.allow"));
    assert_eq!(
        run.validator.offered_rules(),
        [(project.top.join(FILE), "Bash(make *)".into())]
    );
}

#[test]
fn a_harmless_file_does_not_hide_that_git_removed_the_rules() {
    let project = Project::new(&format!("git init -q; save {FILE} '{SETTINGS}'"));
    let mut run = project.launch();
    run.remove(FILE, true).unwrap();
    run.write(FILE, "{}").unwrap_err();
    run.write(FILE, &SETTINGS.replace("\"a\"", "\"merged\""))
        .unwrap();
    assert_eq!(run.validator.notes(), [""; 0]);
}

#[test]
fn no_accepted_mutation_loses_a_rule_or_changes_a_hook() {
    let project = Project::new("true");
    let mut run = project.launch();
    let original: Value = serde_json::from_str(SETTINGS).unwrap();
    let (mut random, mut accepted) = (fastrand::Rng::with_seed(3), 0);
    for _ in 0..4000 {
        let candidate = mutate(&mut random, SETTINGS, "{}[]\",:\\ !/a");
        if run
            .judge(FILE, Some(SETTINGS.as_bytes()), &candidate)
            .is_ok()
        {
            accepted += 1;
            let saved: Value = serde_json::from_str(&candidate).unwrap();
            assert_eq!(saved["permissions"], original["permissions"], "{candidate}");
            assert_eq!(saved["hooks"]["Stop"][0].as_f64(), Some(1.0), "{candidate}");
        }
    }
    assert!(accepted > 50, "only {accepted} accepted");
}
