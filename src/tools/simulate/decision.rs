//! What Claude Code itself decides about a tool call in its default mode. File paths are left to the policy's matcher.

use super::read_only::is_read_only;
use crate::base::domain;
use crate::base::path::base_name;
use crate::base::resolve::resolve;
use crate::base::shell::{self, Command, Script, home_as_tilde};
use crate::base::text::matches_pieces;
use crate::claude::rule::{Form, Rule, host_of};
use crate::claude::settings::Settings;
use crate::policy::rule::Effect;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Decision<'a> {
    /// `None`: nothing decides, so the permission mode does.
    pub effect: Option<Effect>,
    /// `None` beside `Allow`: Claude Code's own list of read-only commands.
    pub rule: Option<&'a Rule>,
}

/// `input` is the command line for Bash, the URL for WebFetch, and otherwise what a rule has in parentheses.
pub fn decide<'a>(settings: &'a Settings, tool: &str, input: &str) -> Decision<'a> {
    let script = (tool == "Bash").then(|| shell::parse(input).ok()).flatten();
    let spellings = script
        .iter()
        .flat_map(|script| &script.commands)
        .flat_map(spellings);
    let spellings: Vec<_> = spellings.chain([input.trim().to_owned()]).collect();
    let matches = |rule: &Rule, effect| match &rule.form {
        Form::Tool { name, argument } => {
            names_tool(name, tool)
                && argument
                    .as_ref()
                    .is_none_or(|pattern| matches_pieces(pattern.split('*'), input))
        }
        Form::Domain(pattern) => tool == "WebFetch" && domain::matches(pattern, host_of(input)),
        Form::Bash(_) if tool != "Bash" => false,
        Form::Bash(pattern) if effect == Effect::Allow => {
            pattern.is_exact() && pattern.matches_text(input.trim())
        }
        Form::Bash(pattern) => spellings
            .iter()
            .any(|spelling| pattern.matches_text(spelling)),
        Form::Path { .. } | Form::NoEffect { .. } => false,
    };
    let by_rule = Effect::ALL.into_iter().find_map(|effect| {
        let rule = settings.rules(effect).find(|rule| matches(rule, effect))?;
        Some(Decision {
            effect: Some(effect),
            rule: Some(rule),
        })
    });
    by_rule
        .or_else(|| allow_each_part(settings, &script?))
        .unwrap_or_default()
}

/// `mcp__SERVER` covers every tool of that server.
pub fn names_tool(pattern: &str, tool: &str) -> bool {
    let is_server = pattern
        .strip_prefix("mcp__")
        .is_some_and(|rest| !rest.contains("__"));
    matches_pieces(pattern.split('*'), tool)
        || is_server
            && tool
                .strip_prefix(pattern)
                .is_some_and(|rest| rest.starts_with("__"))
}

/// The texts that deny and ask rules are tried on: with and without wrappers, quotes and the program's folder.
fn spellings(command: &Command) -> Vec<String> {
    let mut texts = vec![
        [&command.assignments[..], &command.written]
            .concat()
            .join(" "),
    ];
    for start in command.layers() {
        let Some(program) = command.words.get(start) else {
            break;
        };
        let unquoted = command.words[start..].join(" ");
        texts.push(unquoted[program.len() - base_name(program).len()..].to_owned());
        texts.extend([unquoted, command.written[start..].join(" ")]);
    }
    texts.dedup();
    texts
}

fn allow_each_part<'a>(settings: &'a Settings, script: &Script) -> Option<Decision<'a>> {
    if script.intricate || script.commands.is_empty() {
        return None;
    }
    let mut deciding = None;
    for command in &script.commands {
        let start = command.plain_start().filter(|_| !command.writes_a_file())?;
        let words = &command.words[start..];
        let mut written = command.written[start..].to_vec();
        *written.first_mut()? = words.first()?;
        let texts = [written.join(" "), command.written.join(" ")];
        let allows = |rule: &&Rule| matches!(&rule.form, Form::Bash(pattern) if texts.iter().any(|text| pattern.matches_text(text)));
        match settings.rules(Effect::Allow).find(allows) {
            Some(rule) => _ = deciding.get_or_insert(rule),
            None if is_read_only(words)
                && !command.has_unknown_variable()
                && stays_inside(settings, words) => {}
            None => return None,
        }
    }
    Some(Decision {
        effect: Some(Effect::Allow),
        rule: deciding,
    })
}

/// Whether each argument that could be a path is within the working directories.
fn stays_inside(settings: &Settings, words: &[String]) -> bool {
    let is_inside = |word: &String| {
        let path = resolve(&home_as_tilde(word), &settings.start_dir, &settings.home);
        settings
            .working_dirs()
            .any(|folder| path.starts_with(folder))
    };
    words[0] == "echo" || words[1..].iter().all(is_inside)
}
