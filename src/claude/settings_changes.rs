//! Which changes to Claude Code's settings are harmless: preferences, and rules that tighten.
//!
//! Values are checked too. One of the wrong type makes Claude Code drop the file with its deny rules.

use std::collections::{BTreeMap, BTreeSet};

use crate::base::json::{self, Node};
use crate::base::text::listed;

const MAX_BYTES: usize = 1 << 20;
const MAX_TEXT_BYTES: usize = 4096;

#[derive(Clone, Copy)]
pub enum Values {
    Flag,
    Text,
    OneOf(&'static str),
}

/// The keys that may be set or removed.
pub const PREFERENCES: [(&str, Values); 23] = [
    ("advisorModel", Values::Text),
    ("alwaysThinkingEnabled", Values::Flag),
    ("autoCompactEnabled", Values::Flag),
    ("editorMode", Values::OneOf("normal vim")),
    ("effortLevel", Values::OneOf("low medium high xhigh")),
    ("fastMode", Values::Flag),
    ("includeCoAuthoredBy", Values::Flag),
    ("language", Values::Text),
    ("model", Values::Text),
    ("outputStyle", Values::Text),
    ("prefersReducedMotion", Values::Flag),
    ("promptSuggestionEnabled", Values::Flag),
    ("showThinkingSummaries", Values::Flag),
    ("showTurnDuration", Values::Flag),
    ("skipAutoPermissionPrompt", Values::Flag),
    ("skipDangerousModePermissionPrompt", Values::Flag),
    ("spinnerTipsEnabled", Values::Flag),
    ("syntaxHighlightingDisabled", Values::Flag),
    ("terminalProgressBarEnabled", Values::Flag),
    (
        "theme",
        Values::OneOf("auto dark dark-ansi dark-daltonized light light-ansi light-daltonized"),
    ),
    ("tui", Values::OneOf("default fullscreen")),
    ("verbose", Values::Flag),
    ("viewMode", Values::OneOf("default focus verbose")),
];

pub struct Objection {
    pub reason: String,
    /// What "don't ask again" wanted to save.
    pub added_allow_rules: Vec<String>,
}

pub type Members<'a> = BTreeMap<String, Node<'a>>;

pub fn validate(current: &[u8], candidate: &[u8]) -> Result<(), Objection> {
    let objection = |reason| Objection {
        reason,
        added_allow_rules: Vec::new(),
    };
    if candidate.len() > MAX_BYTES.max(current.len()) {
        return Err(objection("it is larger than 1 MiB".into()));
    }
    let before = members(document(current).map_err(objection)?);
    let after = members(document(candidate).map_err(objection)?);
    let permissions = [&before, &after].map(|all| members(all.get("permissions").copied()));
    let culprit = changed(&before, &after).find_map(|(key, new)| match key {
        "permissions" if new.is_none_or(Node::is_object) => {
            loosened(&permissions[0], &permissions[1]).map(|list| format!("permissions.{list}"))
        }
        _ => (!is_preference(key, new)).then(|| key.to_owned()),
    });
    let Some(key) = culprit else {
        return Ok(());
    };
    let [old, new] = permissions.map(|lists| rules(lists.get("allow").copied()));
    let old: BTreeSet<_> = old.into_iter().collect();
    let added = new.into_iter().filter(|rule| !old.contains(rule));
    Err(Objection {
        reason: format!("this change to `{key}` is not known to be harmless"),
        added_allow_rules: added.filter(|rule| rule.len() <= MAX_TEXT_BYTES).collect(),
    })
}

/// The top-level object; None for a blank file.
pub fn document(content: &[u8]) -> Result<Option<Node<'_>>, String> {
    let text = str::from_utf8(content).map_err(|_| "it is not UTF-8")?;
    if text.starts_with("\u{feff}\u{feff}") {
        return Err("it starts with two byte order marks".into());
    }
    json::parse(text).map_err(|flaw| flaw.cause)
}

pub fn members(object: Option<Node>) -> Members {
    let pairs = object.map(Node::members).unwrap_or_default().into_iter();
    pairs
        .map(|(key, value)| (key.into_owned(), value))
        .collect()
}

/// The keys whose values differ, each with its new value.
pub fn changed<'a, 'b>(
    before: &'a Members,
    after: &'a Members<'b>,
) -> impl Iterator<Item = (&'a str, Option<Node<'b>>)> {
    let gone = before.keys().filter(|key| !after.contains_key(*key));
    let is_new =
        |(key, new): &(&String, &Node)| !before.get(*key).is_some_and(|old| same(*old, **new));
    let set = after.iter().filter(is_new);
    let set = set.map(|(key, new)| (key.as_str(), Some(*new)));
    set.chain(gone.map(|key| (key.as_str(), None)))
}

/// Whether two values mean the same, however they are spaced, escaped or ordered.
fn same(a: Node, b: Node) -> bool {
    if a.text() == b.text() {
        true
    } else if a.is_object() && b.is_object() {
        changed(&members(Some(a)), &members(Some(b)))
            .next()
            .is_none()
    } else if a.is_array() && b.is_array() {
        let (a, b) = (a.items(), b.items());
        a.len() == b.len() && a.into_iter().zip(b).all(|(a, b)| same(a, b))
    } else if let (Ok(a), Ok(b)) = (a.text().parse::<f64>(), b.text().parse::<f64>()) {
        a == b
    } else {
        a.as_str().is_some_and(|a| Some(a) == b.as_str())
    }
}

/// Whether `key` is a preference that may take `value`, or be removed.
fn is_preference(key: &str, value: Option<Node>) -> bool {
    let Some((_, values)) = PREFERENCES.iter().find(|(name, _)| *name == key) else {
        return key == "modelSettings" && value.is_none_or(is_effort_by_model);
    };
    value.is_none_or(|value| match values {
        Values::Flag => matches!(value.text(), "true" | "false"),
        Values::Text => value
            .as_str()
            .is_some_and(|text| text.len() <= MAX_TEXT_BYTES),
        Values::OneOf(choices) => value.as_str().is_some_and(|text| listed(choices, &text)),
    })
}

fn is_effort_by_model(models: Node) -> bool {
    let is_effort =
        |(key, level): (String, Node)| key == "effortLevel" && is_preference(&key, Some(level));
    let holds_effort =
        |model: Node| model.is_object() && members(Some(model)).into_iter().all(is_effort);
    models.is_object() && members(Some(models)).into_values().all(holds_effort)
}

/// The first key under `permissions` whose change could allow more.
fn loosened<'a>(before: &'a Members, after: &'a Members) -> Option<&'a str> {
    let loosens = |(key, new): &(&str, Option<Node>)| {
        let is_rule_list =
            |list: Node| list.is_array() && list.items().iter().all(|rule| rule.as_str().is_some());
        let (old_rules, new_rules) = (rules(before.get(*key).copied()), rules(*new));
        let tightens = match *key {
            "deny" | "ask" => only_adds(&old_rules, &new_rules),
            "allow" => only_adds(&new_rules, &old_rules),
            _ => false,
        };
        !(tightens && new.is_none_or(is_rule_list))
    };
    changed(before, after).find(loosens).map(|(key, _)| key)
}

fn rules(list: Option<Node>) -> Vec<String> {
    let items = list.map(Node::items).unwrap_or_default().into_iter();
    items
        .filter_map(|rule| Some(rule.as_str()?.into_owned()))
        .collect()
}

/// Whether `longer` is `shorter`, in order, plus rules that are no negations. Those reopen what precedes them.
fn only_adds(shorter: &[String], longer: &[String]) -> bool {
    let negates = |rule: &str| {
        rule.split_once('(')
            .is_some_and(|(_, pattern)| pattern.trim_start().starts_with('!'))
    };
    let mut kept = shorter.iter().peekable();
    let mut added = longer.iter().filter(|rule| kept.next_if_eq(rule).is_none());
    !added.any(|rule| negates(rule)) && kept.next().is_none()
}
