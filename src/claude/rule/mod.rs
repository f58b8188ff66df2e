//! One permission rule: what it says, where it was written, and whether Claude Code can use it.

mod mistake;

use crate::base::text::{listed, split_url};
use crate::policy::command_pattern::BashPattern;
use crate::policy::path_pattern::PathPattern;
use crate::policy::rule::{Effect, FileTool, Origin, Unusable};
use crate::policy::ruling::{Ruling, Status};

const MAX_RULE_BYTES: usize = 64 << 10;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Form {
    Path {
        tool: FileTool,
        pattern: PathPattern,
    },
    Bash(BashPattern),
    /// The host pattern of `WebFetch(domain:…)`, in lower case and without a final dot. `*` can stand anywhere.
    Domain(String),
    /// A whole tool (the name may hold `*`), or a use of one that only Claude Code can judge.
    Tool {
        name: String,
        argument: Option<String>,
    },
    /// Claude Code ignores the rule. `spelling` is a whole rule that does what was meant.
    NoEffect {
        reason: &'static str,
        spelling: Option<String>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rule {
    pub text: String,
    pub origin: Origin,
    pub form: Form,
}

impl Rule {
    /// For a rule that no wall takes up: it is Claude Code's to apply, unless Claude Code ignores it.
    pub fn left_to_claude(&self, effect: Effect) -> Ruling {
        let (status, reason) = match (&self.form, effect) {
            (Form::NoEffect { reason, spelling }, _) => {
                let advice = spelling
                    .iter()
                    .map(|spelling| format!("; write {spelling}"));
                let reason = format!("{reason}{}", advice.collect::<String>());
                (Status::NoEffect, std::borrow::Cow::Owned(reason))
            }
            (_, Effect::Ask) => (Status::ClaudeOnly, "only Claude Code can ask".into()),
            (_, Effect::Allow) => (
                Status::ClaudeOnly,
                "it spares a prompt and opens nothing".into(),
            ),
            (_, Effect::Deny) => (
                Status::ClaudeOnly,
                "only Claude Code sees calls of a tool".into(),
            ),
        };
        Ruling::new(&self.text, &self.origin, effect.into(), status, reason)
    }

    pub fn parse(text: &str, effect: Effect, origin: Origin) -> Self {
        Self {
            text: text.to_owned(),
            origin,
            form: Form::parse(text, effect),
        }
    }
}

/// Tools whose names people mistype, and for those that take a path, the tool whose rules govern them.
const TOOLS: [(&str, Option<&str>); 12] = [
    ("Bash", None),
    ("Read", None),
    ("Edit", None),
    ("WebFetch", None),
    ("WebSearch", None),
    ("Write", Some("Edit")),
    ("MultiEdit", Some("Edit")),
    ("NotebookEdit", Some("Edit")),
    ("Delete", Some("Edit")),
    ("Grep", Some("Read")),
    ("Glob", Some("Read")),
    ("LS", Some("Read")),
];

/// Inputs of the Bash tool, which deny and ask rules can match as `name:value`.
const BASH_PARAMETERS: &str = "run_in_background dangerouslyDisableSandbox timeout \
    description";

impl Form {
    pub fn parse(text: &str, effect: Effect) -> Self {
        let Unusable {
            reason,
            mut spelling,
        } = match parse_rule(text, effect) {
            Ok(form) => return form,
            Err(unusable) => unusable,
        };
        // One rule can have several slips; offer only a spelling that works.
        for _ in 0..8 {
            match spelling.as_deref().map(|text| parse_rule(text, effect)) {
                Some(Err(next)) => spelling = next.spelling,
                _ => return Form::NoEffect { reason, spelling },
            }
        }
        Form::NoEffect {
            reason,
            spelling: None,
        }
    }
}

/// The tool's name and what is in the parentheses, if the rule has that shape.
pub fn split_rule(text: &str) -> Option<(&str, Option<&str>)> {
    match text.split_once('(') {
        Some((name, rest)) => Some((name, Some(rest.strip_suffix(')')?))),
        None => (!text.contains(')')).then_some((text, None)),
    }
}

fn parse_rule(text: &str, effect: Effect) -> Result<Form, Unusable> {
    if text.len() > MAX_RULE_BYTES {
        return Err(Unusable::new("the rule is longer than 64 KiB", None));
    }
    if text.trim() != text {
        return Err(Unusable::new(
            "the rule has spaces around it",
            Some(text.trim().to_owned()),
        ));
    }
    let Some((name, argument)) = split_rule(text) else {
        let spelling = (!text.contains(')')).then(|| format!("{text})"));
        return Err(Unusable::new(
            "the parentheses do not enclose the end of the rule",
            spelling,
        ));
    };
    check_name(name, &text[name.len()..], effect)?;
    let tool = |argument: Option<&str>| Form::Tool {
        name: name.to_owned(),
        argument: argument.map(str::to_owned),
    };
    let argument = match argument {
        None | Some("*") => return Ok(tool(None)),
        Some("") => {
            return Err(Unusable::new(
                "the parentheses are empty",
                Some(name.to_owned()),
            ));
        }
        Some(argument) => unescape(argument),
    };
    let path =
        |tool| PathPattern::parse(&argument, effect).map(|pattern| Form::Path { tool, pattern });
    let form = match name {
        "Read" => path(FileTool::Read),
        "Edit" => path(FileTool::Edit),
        "Bash" if effect != Effect::Allow && names_bash_parameter(&argument) => {
            Ok(tool(Some(&argument)))
        }
        "Bash" => BashPattern::parse(&argument).map(Form::Bash),
        "WebFetch" => parse_domain(&argument).map(Form::Domain),
        _ => return check_takes_argument(name, &argument).map(|()| tool(Some(&argument))),
    };
    form.map_err(|unusable| unusable.within(name))
}

fn check_name(name: &str, rest: &str, effect: Effect) -> Result<(), Unusable> {
    let respelled = |reason, name: &str| Err(Unusable::new(reason, Some(format!("{name}{rest}"))));
    if name.is_empty() {
        return Err(Unusable::new("the rule names no tool", None));
    }
    if name.trim_end() != name {
        return respelled("there is a space before the parenthesis", name.trim_end());
    }
    if let Some((known, _)) = TOOLS
        .iter()
        .find(|(known, _)| known.eq_ignore_ascii_case(name))
        && *known != name
    {
        return respelled("tool names are case-sensitive", known);
    }
    if !name.starts_with("mcp__") && !name.starts_with(|c: char| c.is_ascii_uppercase() || c == '*')
        || name.contains(char::is_whitespace)
    {
        return Err(Unusable::new(
            "a rule starts with a tool's name, such as Bash or Read",
            None,
        ));
    }
    let fixed = name.split('*').next().unwrap_or(name);
    let names_server = fixed
        .strip_prefix("mcp__")
        .is_some_and(|rest| rest.contains("__"));
    if effect == Effect::Allow && name.contains('*') && !names_server {
        let reason = "an allow rule takes `*` in a tool's name only after `mcp__SERVER__`";
        return Err(Unusable::new(reason, None));
    }
    Ok(())
}

fn check_takes_argument(name: &str, argument: &str) -> Result<(), Unusable> {
    if let Some((_, Some(governing))) = TOOLS.iter().find(|(known, _)| *known == name) {
        let reason = "paths are checked only against Read and Edit rules";
        return Err(Unusable::new(
            reason,
            Some(format!("{governing}({argument})")),
        ));
    }
    if name.contains('*') {
        return Err(Unusable::new(
            "a tool name with `*` takes no parentheses",
            None,
        ));
    }
    Ok(())
}

fn unescape(argument: &str) -> String {
    if !argument.contains('\\') {
        return argument.to_owned();
    }
    argument
        .replace(r"\(", "(")
        .replace(r"\)", ")")
        .replace(r"\\", r"\")
}

fn names_bash_parameter(argument: &str) -> bool {
    // `timeout:*` is also the older way to write the program `timeout` with any arguments.
    argument != "timeout:*"
        && argument
            .split_once(':')
            .is_some_and(|(name, _)| listed(BASH_PARAMETERS, name))
}

fn parse_domain(argument: &str) -> Result<String, Unusable> {
    let written = argument.strip_prefix("domain:");
    let host = host_of(written.unwrap_or(argument).trim());
    if host.is_empty() {
        return Err(Unusable::new("the rule names no host", None));
    }
    if written != Some(host) {
        let reason = "WebFetch rules take `domain:` and a host, with no scheme, port or path";
        return Err(Unusable::new(reason, Some(format!("domain:{host}"))));
    }
    Ok(host.trim_end_matches('.').to_lowercase())
}

/// The host of a URL, whose scheme may be missing. An IPv6 address keeps its brackets.
pub fn host_of(url: &str) -> &str {
    let (_, host, _) = split_url(url.split_once("://").map_or(url, |(_, rest)| rest));
    match host.find(']') {
        Some(end) => &host[..=end],
        None => host.split(':').next().unwrap_or(host),
    }
}
