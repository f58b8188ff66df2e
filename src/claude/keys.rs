//! Keys that Claude Code passes over in silence, with whatever rules they hold.

use crate::base::json::Node;
use crate::base::text::listed;

/// Where a key is ignored (`*` is any object), the keys, and where they belong.
const MISPLACED: [(&[&str], &str, &str); 5] = [
    (
        &[],
        "allow ask deny defaultMode additionalDirectories disableBypassPermissionsMode",
        "move it inside `permissions`",
    ),
    (
        &["permissions"],
        "allowManagedPermissionRulesOnly allowManagedHooksOnly sandbox",
        "move it to the top level",
    ),
    (
        &["permissions", "*"],
        "allow ask deny",
        "move it directly inside `permissions`, and write each entry as a rule, such as `Read(path)`",
    ),
    (
        &["sandbox"],
        "denyRead denyWrite allowRead allowWrite",
        "move it inside `sandbox.filesystem`",
    ),
    (
        &["sandbox"],
        "allowedDomains deniedDomains",
        "move it inside `sandbox.network`",
    ),
];

pub struct IgnoredKey<'a> {
    pub key: Node<'a>,
    /// The name of its lint.
    pub code: &'static str,
    pub cause: String,
    pub fix: &'static str,
    pub may_hold_denials: bool,
}

pub fn ignored_keys(root: Node<'_>) -> Vec<IgnoredKey<'_>> {
    let mut ignored = Vec::new();
    let mut report = |key, name: &str, code, cause, fix| {
        ignored.push(IgnoredKey {
            key,
            code,
            cause,
            fix,
            may_hold_denials: name.starts_with("den") || ["permissions", "sandbox"].contains(&name),
        })
    };
    for (parents, names, fix) in MISPLACED {
        for (key, name) in objects_at(root, parents).into_iter().flat_map(keys_of) {
            if listed(names, &name) {
                let cause = format!("Claude Code ignores `{name}` here");
                report(key, &name, "misplaced-key", cause, fix);
            }
        }
    }
    for object in [root].into_iter().chain(root.get("permissions")) {
        let mut later = std::collections::HashSet::new();
        for (key, name) in keys_of(object).rev() {
            if !later.insert(name.clone()) {
                let cause =
                    format!("`{name}` comes again further on, and only the last one counts");
                report(key, &name, "repeated-key", cause, "merge the two");
            }
        }
    }
    ignored
}

fn objects_at<'a>(root: Node<'a>, parents: &[&str]) -> Vec<Node<'a>> {
    parents.iter().fold(vec![root], |objects, parent| {
        let members = objects.into_iter().flat_map(Node::members);
        let named = members.filter(|(name, _)| *parent == "*" || name == parent);
        named.map(|(_, value)| value).collect()
    })
}

fn keys_of(object: Node<'_>) -> impl DoubleEndedIterator<Item = (Node<'_>, String)> {
    let pairs = object.pairs().into_iter();
    pairs.filter_map(|(key, _)| Some((key, key.as_str()?.into_owned())))
}
