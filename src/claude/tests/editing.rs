use serde_json::{Value, json};

use super::{Scratch, random_text};
use crate::claude::editor::SettingsFile;
use crate::policy::rule::Effect;

fn with_rule(before: &str) -> String {
    let scratch = Scratch::new();
    let path = scratch.write("settings.json", before);
    let mut file = SettingsFile::open(&path).unwrap();
    assert!(file.add_rule(Effect::Allow, "New"));
    assert!(!file.add_rule(Effect::Allow, "New"));
    file.save().unwrap();
    std::fs::read_to_string(path).unwrap()
}

#[test]
fn a_rule_is_laid_out_like_its_neighbours() {
    for (before, after) in [
        (
            "",
            "{\n  \"permissions\": {\n    \"allow\": [\n      \"New\"\n    ]\n  }\n}\n",
        ),
        (
            r#"{"permissions":{"allow":["A"]},"n":1.0}"#,
            r#"{"permissions":{"allow":["A", "New"]},"n":1.0}"#,
        ),
        (
            "\u{feff}{\r\n\t\"permissions\": {\r\n\t\t\"deny\": []\r\n\t}\r\n}",
            "\u{feff}{\r\n\t\"permissions\": {\r\n\t\t\"deny\": [],\r\n\t\t\"allow\": [\r\n\t\t\t\"New\"\r\n\t\t]\r\n\t}\r\n}",
        ),
    ] {
        assert_eq!(with_rule(before), after);
    }
}

#[test]
fn whatever_the_spacing_an_edit_only_inserts() {
    let shapes = [
        "_{_}_",
        r#"{_"a"_:_"}]\""_}"#,
        r#"{_"permissions"_:_{_}_}"#,
        r#"{"permissions":{_"allow":_[_]_}_,_"ñ":[]}"#,
        r#"{"permissions":{},"permissions":{"allow":[_"A"_,_"B"_]}}"#,
    ];
    let mut random = fastrand::Rng::with_seed(4);
    for shape in shapes.repeat(10) {
        let spaced = |piece: &str| {
            piece.to_owned() + &random_text(&mut random, &[" ", "\t", "\n", "\r\n"], 2)
        };
        let before: String = shape.split('_').map(spaced).collect();
        let after = with_rule(&before);
        let same_start = before
            .bytes()
            .zip(after.bytes())
            .take_while(|(old, new)| old == new)
            .count();
        assert!(
            after.ends_with(&before[same_start..]),
            "{before:?} became {after:?}"
        );
        let parsed: Value = serde_json::from_str(&after).unwrap();
        assert_eq!(
            parsed["permissions"]["allow"].as_array().unwrap().last(),
            Some(&json!("New"))
        );
    }
}

#[test]
fn a_damaged_or_meanwhile_changed_file_is_left_alone() {
    let scratch = Scratch::new();
    let path = scratch.write("settings.json", "{}");
    let mut file = SettingsFile::open(&path).unwrap();
    file.add_rule(Effect::Deny, "New");
    scratch.write("settings.json", "{,}");
    assert!(file.save().is_err() && SettingsFile::open(&path).is_err());
    assert_eq!(std::fs::read_to_string(path).unwrap(), "{,}");
}

#[test]
fn the_diff_shows_the_new_lines_and_is_empty_without_any() {
    let scratch = Scratch::new();
    let before = "{\n  \"permissions\": {\n    \"deny\": [\n      \"Old\"\n    ]\n  }\n}\n";
    let path = scratch.write("settings.json", before);
    let mut file = SettingsFile::open(&path).unwrap();
    assert_eq!(file.diff(), "");
    file.add_rule(Effect::Deny, "New");
    let diff = file.diff();
    let changed: Vec<_> = diff
        .lines()
        .filter(|line| line.starts_with(['+', '-']))
        .collect();
    let [from, to] = ["---", "+++"].map(|side| format!("{side} {}", path.display()));
    assert_eq!(
        changed,
        [
            &from,
            &to,
            "-      \"Old\"",
            "+      \"Old\",",
            "+      \"New\""
        ]
    );
}
