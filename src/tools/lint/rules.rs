//! The lints that look at one permission rule.

use std::path::Path;

use super::Severity::{Error, Note, Warning};
use super::{Finding, MAX_FINDINGS};
use crate::base::json::Node;
use crate::base::text::listed;
use crate::claude::rule::{Form, Rule, split_rule};
use crate::claude::source::Source;
use crate::policy::path_pattern::{Anchor, Segment};
use crate::policy::rule::{Effect, FileTool};
use crate::tools::commands::runner_starting_with;
use crate::tools::rulebook::{Rulebook, with_spaced_wildcard};
use crate::tools::secrets::TEMPLATES;

const HOME_CREDENTIAL_FOLDERS: &str = ".aws .azure .gnupg .kube .ssh";

struct Subject<'a> {
    rulebook: &'a Rulebook<'a>,
    source: &'a Source,
    effect: Effect,
    rule: &'a Rule,
    tool: &'a str,
    /// What is in the parentheses.
    argument: &'a str,
}

/// At most one finding a rule: the first of these.
const LINTS: [fn(&Subject) -> Option<Finding>; 7] = [
    no_effect,
    shadowed_allow,
    runs_anything,
    joined_wildcard,
    mistake,
    misses_home,
    hides_template,
];

pub fn check(rulebook: &Rulebook, source: &Source) -> Vec<Finding> {
    let mut findings = Vec::new();
    for effect in Effect::ALL {
        let nodes = source
            .value(&["permissions", effect.key()])
            .map(Node::items)
            .unwrap_or_default();
        for (rule, node) in source.rules(effect).iter().zip(nodes) {
            if findings.len() == MAX_FINDINGS {
                let message =
                    format!("the rules after these {MAX_FINDINGS} findings were not checked");
                let stopped = Finding::new(
                    Error,
                    "too-many",
                    message,
                    "mend those, and run `permbox lint` again",
                );
                findings.push(stopped.at_node(source, node));
                return findings;
            }
            let (tool, argument) = split_rule(&rule.text).unwrap_or_default();
            let subject = Subject {
                rulebook,
                source,
                effect,
                rule,
                tool,
                argument: argument.unwrap_or_default(),
            };
            let finding = LINTS.iter().find_map(|lint| lint(&subject));
            findings.extend(finding.map(|finding| finding.about(rule).at_node(source, node)));
        }
    }
    findings
}

impl Subject<'_> {
    /// A deny rule that misses leaves a hole; any other only costs a prompt.
    fn misses(&self, code: &'static str, message: String, spelling: Option<&str>) -> Finding {
        let is_present = |spelling: &&str| {
            self.rulebook
                .settings
                .rules(self.effect)
                .any(|rule| rule.text == *spelling)
        };
        if let Some(working) = spelling.filter(is_present) {
            return Finding::new(
                Warning,
                code,
                message,
                format!("remove it; `{working}` is already there"),
            );
        }
        let fix = spelling.map_or("correct or remove it".to_owned(), |working| {
            format!("write `{working}`")
        });
        Finding::new(
            if self.effect == Effect::Deny {
                Error
            } else {
                Warning
            },
            code,
            message,
            fix,
        )
    }

    fn respelled(&self, argument: &str) -> String {
        format!("{}({argument})", self.tool)
    }
}

fn no_effect(subject: &Subject) -> Option<Finding> {
    let Form::NoEffect { reason, spelling } = &subject.rule.form else {
        return None;
    };
    let message = format!("Claude Code ignores this rule: {reason}");
    if subject.effect == Effect::Allow && subject.tool.starts_with("mcp__") {
        return Some(Finding::new(
            Warning,
            "no-effect",
            message,
            "name each server, as in `mcp__SERVER__*`",
        ));
    }
    Some(subject.misses("no-effect", message, spelling.as_deref()))
}

fn shadowed_allow(
    &Subject {
        rulebook,
        source,
        effect,
        rule,
        ..
    }: &Subject,
) -> Option<Finding> {
    let (stronger, other) = (effect == Effect::Allow)
        .then(|| rulebook.shadowing(source, rule))
        .flatten()?;
    let message = format!(
        "this allow never applies: the {} rule `{}` ({}) comes first",
        stronger.key(),
        other.text,
        other.origin
    );
    let fix = match rule.form {
        Form::Path { .. } => {
            "remove it; to make an exception, put a `!` rule after the other one, in the same list"
        }
        _ => "remove it, or narrow the other rule",
    };
    Some(Finding::new(Warning, "shadowed-allow", message, fix))
}

fn runs_anything(subject: &Subject) -> Option<Finding> {
    let how = match &subject.rule.form {
        _ if subject.effect != Effect::Allow => return None,
        Form::Tool {
            name,
            argument: None,
        } if name == "Bash" => "it covers every command".to_owned(),
        Form::Bash(pattern) if !pattern.is_exact() => {
            let spaced = with_spaced_wildcard(subject.argument);
            let fixed = spaced.split('*').next()?;
            let words = fixed.trim_start().split_inclusive(' ');
            match words
                .skip_while(|word| word.contains('='))
                .collect::<String>()
                .as_str()
            {
                "" => "the first `*` can stand for any program, `sh -c …` included".to_owned(),
                fixed => format!("it covers `{} …`", runner_starting_with(fixed)?),
            }
        }
        _ => return None,
    };
    let message = format!("this allow amounts to running anything without a prompt: {how}");
    Some(Finding::new(
        Error,
        "runs-anything",
        message,
        "allow the exact commands that you need; `permbox suggest` finds the read-only ones",
    ))
}

fn joined_wildcard(subject: &Subject) -> Option<Finding> {
    let program = subject
        .argument
        .strip_suffix('*')
        .filter(|_| subject.effect == Effect::Allow && subject.tool == "Bash")?;
    if !program
        .chars()
        .all(|next| next.is_alphanumeric() || next == '-')
        || !program.ends_with(char::is_alphanumeric)
    {
        return None;
    }
    let example = if program == "ls" {
        ", such as `lsof`"
    } else {
        ""
    };
    let message = format!(
        "with no space before `*`, this also allows every program whose name starts with `{program}`{example}"
    );
    Some(Finding::new(
        Warning,
        "joined-wildcard",
        message,
        format!("write `Bash({program} *)`"),
    ))
}

fn mistake(subject: &Subject) -> Option<Finding> {
    let mistake = subject.rule.mistake(&subject.source.anchor)?;
    Some(subject.misses(mistake.code, mistake.message, Some(&mistake.spelling)))
}

fn misses_home(subject: &Subject) -> Option<Finding> {
    let Form::Path { tool, pattern } = &subject.rule.form else {
        return None;
    };
    let [Segment::AnyDepth, Segment::Name(folder)] = &pattern.segments[..] else {
        return None;
    };
    let in_home = subject.rulebook.settings.home.join(folder).join("file");
    let misses = subject.effect == Effect::Deny
        && !pattern.negated
        && listed(HOME_CREDENTIAL_FOLDERS, folder)
        && subject
            .rulebook
            .covering(Effect::Deny, *tool, &in_home)
            .is_none();
    misses.then(|| {
        let message = format!(
            "a relative path matches only inside the project, so this does not cover ~/{folder}"
        );
        Finding::new(
            Warning,
            "misses-home",
            message,
            format!("add `{}`", subject.respelled(&format!("~/{folder}/**"))),
        )
    })
}

fn hides_template(
    &Subject {
        rulebook,
        effect,
        rule,
        argument,
        ..
    }: &Subject,
) -> Option<Finding> {
    let Form::Path {
        tool: FileTool::Read,
        pattern,
    } = &rule.form
    else {
        return None;
    };
    if effect != Effect::Deny || !argument.contains("env") || !argument.contains('*') {
        return None;
    }
    let path = |name: &str| rulebook.settings.start_dir.join(name);
    let is_hidden = |path: &Path| {
        rulebook
            .hiding(path)
            .is_some_and(|found| std::ptr::eq(found, rule))
    };
    let present = TEMPLATES
        .into_iter()
        .find(|name| path(name).exists() && is_hidden(&path(name)));
    let name = present.or(Some(TEMPLATES[0]).filter(|name| is_hidden(&path(name))))?;
    let fix = match pattern.anchor {
        Anchor::Relative => format!("add `Read(!{name})` after it"),
        _ => format!("write it as a relative path, and add `Read(!{name})` after it"),
    };
    let message =
        format!("this also hides `{name}`, a template that Claude needs and that holds no secret");
    Some(Finding::new(
        if present.is_some() { Warning } else { Note },
        "hides-template",
        message,
        fix,
    ))
}
