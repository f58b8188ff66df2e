use super::{random_text, words};
use crate::claude::rule::Form;
use crate::policy::command_pattern::{BashKind, BashPattern};
use crate::policy::path_pattern::{Anchor, PathPattern, Segment, fold, literal_pattern};
use crate::policy::rule::Effect;

fn path(rule: &str) -> PathPattern {
    match Form::parse(rule, Effect::Deny) {
        Form::Path { pattern, .. } => pattern,
        other => panic!("{rule} is {other:?}"),
    }
}

fn bash(pattern: &str) -> BashPattern {
    match Form::parse(&format!("Bash({pattern})"), Effect::Deny) {
        Form::Bash(pattern) => pattern,
        other => panic!("{pattern} is {other:?}"),
    }
}

fn name_matches(pattern: &str, name: &str) -> bool {
    match path(&format!("Read(/{pattern})")).segments.last().unwrap() {
        Segment::Name(plain) => *plain == fold(name),
        Segment::Glob(glob) => glob.matches(&fold(name)),
        Segment::AnyDepth => panic!("{pattern} ends in `**`"),
    }
}

#[test]
fn only_a_slash_inside_anchors_a_relative_path() {
    let any_depth = |rule| path(rule).segments[0] == Segment::AnyDepth;
    assert_eq!(
        [
            "Read(./.env)",
            "Read(secrets/**)",
            "Read(secrets/)",
            "Read(**)"
        ]
        .map(any_depth),
        [true; 4]
    );
    assert_eq!(
        ["Read(a/b)", "Read(secrets/*)", "Read(/a)", "Read(!/a)"].map(any_depth),
        [false; 4]
    );
    let pattern = path("Read(~/Keys/Work/*.pem)");
    assert_eq!(
        (pattern.anchor, pattern.literal),
        (Anchor::Home, "Keys/Work".into())
    );
}

#[test]
fn dead_rules_come_with_the_spelling_that_works() {
    for (rule, expected) in [
        ("Write(src/**)", Some("Edit(src/**)")),
        (" write ($HOME/x) ", Some("Edit(~/x)")),
        ("Read( ** /*token*)", Some("Read(**/*token*)")),
        ("Read(~)", Some("Read(~/**)")),
        ("Read(c/./d)", Some("Read(c/d)")),
        ("Read(!./x)", Some("Read(!x)")),
        ("Read(un[closed)", Some(r"Read(un\[closed)")),
        ("Read(b", Some("Read(b)")),
        ("Bash(sudo :* )", Some("Bash(sudo *)")),
        (
            "WebFetch(https://example.test:8443/x)",
            Some("WebFetch(domain:example.test)"),
        ),
        ("Read(../x)", None),
        ("R*(x)", None),
        ("", None),
    ] {
        let Form::NoEffect { spelling, .. } = Form::parse(rule, Effect::Deny) else {
            panic!("{rule} works")
        };
        assert_eq!(spelling.as_deref(), expected, "{rule}");
    }
}

#[test]
fn globs_agree_with_a_naive_matcher() {
    fn naive(pattern: &[char], name: &[char]) -> bool {
        match (pattern, name) {
            ([], _) => name.is_empty(),
            (['*', rest @ ..], _) => (0..=name.len()).any(|skip| naive(rest, &name[skip..])),
            ([wanted, rest @ ..], [next, more @ ..]) => {
                (*wanted == '?' || wanted == next) && naive(rest, more)
            }
            (_, []) => false,
        }
    }
    let lower = |text: &str| text.to_lowercase().chars().collect::<Vec<_>>();
    let mut random = fastrand::Rng::with_seed(2);
    for _ in 0..20_000 {
        let pattern = random_text(&mut random, &["a", "B", "Ñ", "*", "?"], 6);
        let name = random_text(&mut random, &["A", "b", "ñ"], 6);
        if !pattern.is_empty() {
            assert_eq!(
                name_matches(&pattern, &name),
                naive(&lower(&pattern), &lower(&name)),
                "{pattern} {name}"
            );
        }
    }
}

#[test]
fn classes_ignore_case_and_cannot_be_negated() {
    assert!(name_matches("[A-C]x[0-9]", "bX7") && !name_matches("[A-C]", "d"));
    assert!(name_matches("m[^a]", "ma") && !name_matches("m[^a]", "mb"));
}

#[test]
fn any_rule_parses_and_an_escaped_name_matches_itself() {
    let pieces = [
        "a", "ñ", "*", "?", "[", "]", "(", ")", "\\", "!", "-", "~", "\"", " a", ":",
    ];
    let mut random = fastrand::Rng::with_seed(3);
    for _ in 0..10_000 {
        let name = random_text(&mut random, &pieces, 6) + "z";
        assert!(name_matches(&literal_pattern(&name), &name), "{name}");
        let argument = random_text(&mut random, &[&pieces[..], &["/", ".", " "]].concat(), 6);
        for tool in ["Read", "Bash", "WebFetch", "Write"] {
            if let Form::NoEffect {
                spelling: Some(fixed),
                ..
            } = Form::parse(&format!("{tool}({argument})"), Effect::Deny)
            {
                assert!(
                    !matches!(Form::parse(&fixed, Effect::Deny), Form::NoEffect { .. }),
                    "{fixed}"
                );
            }
        }
    }
}

#[test]
fn bash_rules_are_sorted_by_what_an_exec_shows() {
    let kind = |pattern| bash(pattern).kind();
    assert_eq!(
        ["curl *", "curl:*", "/usr/bin/curl *", "mkfs*"].map(kind),
        [BashKind::Program; 4]
    );
    assert_eq!(
        ["curl", "git push *", "rm -rf /*"].map(kind),
        [BashKind::Arguments; 3]
    );
    for pattern in ["*curl*", "curl * | sh", "eval *", "HUSKY=0:*", "> /dev:*"] {
        assert!(matches!(kind(pattern), BashKind::Text(_)), "{pattern}");
    }
}

#[test]
fn an_argument_vector_is_matched_past_global_options() {
    let matches = |pattern, command: &[&str]| {
        bash(pattern).matches_argv(command[0].as_ref(), &words(&command[1..]))
    };
    assert!(matches("git push *", &["git", "push"]));
    assert!(matches(
        "git push *",
        &[
            "git",
            "-C",
            "x",
            "--no-pager",
            "-c",
            "a=b",
            "push",
            "origin"
        ]
    ));
    assert!(matches(
        "/usr/bin/git push * --force",
        &["git", "push", "origin", "--force"]
    ));
    assert!(matches("mkfs*", &["mkfs.ext4", "disk"]));
    assert!(!matches("git push *", &["git", "-C", "push", "status"]));
    assert!(!matches("git push *", &["git", "pushy"]));
    assert!(!matches("curl *", &["curlie", "x"]));
}
