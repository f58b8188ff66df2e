//! The automaton against a plain backtracking matcher, on random rules and paths.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use fastrand::Rng;
use serde_json::{Value, json};

use super::Fixture;
use crate::claude::rule::Form;
use crate::policy::access::PathAccess;
use crate::policy::path_pattern::{PathPattern, Segment, fold};
use crate::policy::rule::Effect;

const NAMES: [&str; 11] = [
    "abAbab", "xaba.x", "a", "b", "ab", "A", "ba.x", "a.x", "ñ", "Ñb", ".x",
];
const GLOBS: [&str; 14] = [
    "*aba*", "?Bab*", "*ba.*x", "*", "**", "a*", "*b", "*.x", "?", "*a*", "[ab]", "a*x", "ñ*",
    "b?.*",
];

fn random_path(random: &mut Rng, pieces: &[&'static str]) -> Vec<&'static str> {
    (0..random.usize(1..=4))
        .map(|_| pieces[random.usize(..pieces.len())])
        .collect()
}

fn random_rules(random: &mut Rng) -> Vec<String> {
    let pieces = [&NAMES[..], &GLOBS].concat();
    let rule = |random: &mut Rng| {
        let start = ["", "", "./", "/", "!"][random.usize(..5)];
        let end = ["", "", "/", "/**"][random.usize(..4)];
        format!(
            "Read({start}{}{end})",
            random_path(random, &pieces).join("/")
        )
    };
    (0..random.usize(1..6)).map(|_| rule(random)).collect()
}

fn matches(segments: &[Segment], names: &[&str]) -> bool {
    match (segments, names) {
        ([], rest) => rest.is_empty(),
        ([Segment::AnyDepth, rest @ ..], _) => {
            (0..=names.len()).any(|skip| matches(rest, &names[skip..]))
        }
        ([Segment::Name(wanted), rest @ ..], [name, below @ ..]) => {
            *wanted == fold(name) && matches(rest, below)
        }
        ([Segment::Glob(glob), rest @ ..], [name, below @ ..]) => {
            glob.matches(&fold(name)) && matches(rest, below)
        }
        _ => false,
    }
}

/// gitignore's rule: the last match decides about each name, and nothing reopens below a match.
fn is_hidden(patterns: &[PathPattern], names: &[&str], is_dir: bool) -> bool {
    (1..=names.len()).any(|depth| {
        let fits = |pattern: &&PathPattern| {
            (is_dir || depth < names.len() || !pattern.dirs_only)
                && matches(&pattern.segments, &names[..depth])
        };
        let (relative, anchored): (Vec<_>, Vec<_>) = patterns
            .iter()
            .filter(fits)
            .partition(|pattern| pattern.anchor == crate::policy::path_pattern::Anchor::Relative);
        !anchored.is_empty() || relative.last().is_some_and(|last| !last.negated)
    })
}

fn with_random_rules(flags: Value, test: impl Fn(&mut Rng, &super::Loaded, &[String])) {
    let (fixture, mut random) = (Fixture::new(), Rng::with_seed(1));
    for _ in 0..150 {
        let rules = random_rules(&mut random);
        fixture.deny(&rules.iter().map(String::as_str).collect::<Vec<_>>());
        test(&mut random, &fixture.with(flags.clone()), &rules);
    }
}

#[test]
fn the_automaton_agrees_with_backtracking() {
    let hits = std::cell::Cell::new(0);
    with_random_rules(json!({"noExemptions": true}), |random, loaded, rules| {
        let patterns = rules
            .iter()
            .filter_map(|rule| match Form::parse(rule, Effect::Deny) {
                Form::Path { pattern, .. } => Some(pattern),
                _ => None,
            });
        let patterns: Vec<_> = patterns.collect();
        for _ in 0..40 {
            let (names, is_dir) = (random_path(random, &NAMES), random.bool());
            let path = names.join("/") + if is_dir { "/" } else { "" };
            let expected = is_hidden(&patterns, &names, is_dir);
            assert_eq!(
                loaded.access(&path).read_denied,
                expected,
                "{path} under {rules:?}"
            );
            hits.set(hits.get() + usize::from(expected));
        }
    });
    assert!((500..5500).contains(&hits.get()), "too one-sided: {hits:?}");
}

#[test]
fn folders_that_are_alike_stand_alike_below() {
    let alike = std::cell::Cell::new(0);
    let pieces = [
        &NAMES[..],
        &[".claude", "node_modules", ".git", "hooks", "settings.json"],
    ]
    .concat();
    with_random_rules(json!({}), |random, loaded, rules| {
        for _ in 0..10 {
            let [a, b] = [(); 2].map(|()| random_path(random, &pieces).join("/"));
            let [in_a, in_b] = [&a, &b].map(|folder| loaded.fixture.path(folder));
            let (is_alike, may_restrict) = (
                loaded.policy.same_rules_below(&in_a, &in_b),
                loaded.policy.may_restrict_below(&in_a),
            );
            alike.set(alike.get() + usize::from(is_alike && a != b));
            for _ in 0..10 {
                let below = random_path(random, &pieces).join("/");
                let [x, y] = [&a, &b].map(|folder| loaded.access(&format!("{folder}/{below}")));
                assert!(
                    !is_alike || x == y,
                    "{a} and {b} at {below} under {rules:?}"
                );
                let PathAccess {
                    read_denied: hidden,
                    protected,
                    ..
                } = x;
                assert!(
                    may_restrict || !hidden && protected.is_none(),
                    "{a} at {below}"
                );
            }
        }
    });
    assert!(
        alike.get() > 100,
        "hardly any folders were alike: {alike:?}"
    );
}

#[test]
fn a_thousand_rules_each_keep_their_own_match() {
    let rule = |n: usize| {
        format!(
            "Read({})",
            [
                format!("name{n}"),
                format!("*.ext{n}"),
                format!("start{n}-*")
            ][n % 3]
        )
    };
    let rules: Vec<_> = (0..1000).map(rule).collect();
    let fixture = Fixture::new();
    fixture.deny(&rules.iter().map(String::as_str).collect::<Vec<_>>());
    let loaded = fixture.load();
    loaded.hides("name0 x/name999 a.ext1 a.ext997 start2- x/start998-y");
    loaded.shows("name1 name1002 a.ext0 a.ext9977 start2 start999-y");
}

#[test]
fn a_name_need_not_be_text() {
    let fixture = Fixture::new();
    let loaded = fixture.deny(&["Read(*.pem)"]).load();
    let hidden = |name: &[u8]| {
        loaded
            .policy
            .access(&fixture.path("").join(OsStr::from_bytes(name)), false)
            .read_denied
    };
    assert!(hidden(b"\xff.PEM") && hidden(b"\xff/\xfe.pem") && !hidden(b"\xff.txt"));
}

#[test]
fn rules_that_share_a_glob_or_a_name_do_not_displace_one_another() {
    let fixture = Fixture::new();
    for padding in 0..4 {
        let mut rules: Vec<_> = (0..padding)
            .map(|number| format!("Edit(/pad/{number})"))
            .collect();
        rules.extend(
            [
                "Edit(/a/b)",
                "Read(/a/*key*)",
                "Read(/a/b/*key*)",
                "Edit(/a/src)",
            ]
            .map(String::from),
        );
        fixture.deny(&rules.iter().map(String::as_str).collect::<Vec<_>>());
        let loaded = fixture.with(json!({}));
        for (path, hidden) in [
            ("a/mykey", true),
            ("a/b/mykey", true),
            ("a/c/mykey", false),
            ("a/src", false),
            ("a/b/src", false),
        ] {
            assert_eq!(
                loaded.access(path).read_denied,
                hidden,
                "{path} under {rules:?}"
            );
        }
    }
}
