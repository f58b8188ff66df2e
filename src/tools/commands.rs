//! Sorts one command or MCP call into the group that an allow rule would cover, or says why there is none.

use super::catalogue::{
    CHANGING_WORDS, CHECKERS, FIXING_OPTIONS, MCP_CHANGING, MCP_READING, PROJECT_CODE_WORDS,
    READING, READING_PROGRAMS, RUNNERS, RUNNING_PHRASES, SOMETIMES_BUILT_IN, WITH_SUBCOMMANDS,
};
use super::secrets::holds_token;
use super::simulate::read_only::leading_phrase;
use crate::base::path::base_name;
use crate::base::shell::Command;
use crate::base::text::{listed, snake_case};
use crate::policy::command_pattern::global_options;
use crate::tools::simulate::read_only::{after_phrase, is_read_only};

/// Why a call is not offered as an allow rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Reason {
    BuiltIn,
    Decided,
    RunsAnything,
    Changes,
    RunsProjectCode,
    Unknown,
    Unmatchable,
    Credential,
    Rare,
    BeyondTop,
}

impl Reason {
    pub fn text(self) -> &'static str {
        match self {
            Reason::BuiltIn => "Claude Code allows it by itself",
            Reason::Decided => "a rule already decides it",
            Reason::RunsAnything => "it can run any code",
            Reason::Changes => "it changes something",
            Reason::RunsProjectCode => {
                "it runs the project's code (`permbox init` allows the usual commands)"
            }
            Reason::Unknown => "it is not known to be read-only",
            Reason::Unmatchable => "no narrow rule matches it as it was typed",
            Reason::Credential => "it may hold a credential",
            Reason::Rare => "it was seen too rarely",
            Reason::BeyondTop => "others were seen more often",
        }
    }
}

/// The group that a call belongs to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Group {
    /// Read-only calls, and the rule that allows them.
    Offer(String),
    /// A label that holds no argument, and so no secret.
    LeftOut(Reason, String),
}

/// `python3.12` and `/usr/bin/python3` are both `python`.
fn family(program: &str) -> &str {
    base_name(program).trim_end_matches(|last: char| last.is_ascii_digit() || last == '.')
}

/// A way to run arbitrary code that starts with `fixed`, the text before a rule's first wildcard.
pub fn runner_starting_with(fixed: &str) -> Option<&'static str> {
    let fixed = match fixed.split_once(' ') {
        Some((program, rest)) => format!("{} {rest}", family(program)),
        None if fixed.ends_with('/') => return None,
        None => family(fixed).to_owned(),
    };
    RUNNERS
        .split(' ')
        .chain(RUNNING_PHRASES.split(','))
        .find(|phrase| format!("{phrase} ").starts_with(&fixed))
}

/// `prompted`: the transcript shows that Claude Code asked about the call.
pub fn group_command(command: &Command, prompted: bool) -> Option<Group> {
    let start = command.plain_start();
    let words = &command.words[start.unwrap_or(0)..];
    let program = words.first()?;
    let left_out = |reason| Some(Group::LeftOut(reason, label(words)));
    if command.writes_a_file() {
        return Some(Group::LeftOut(
            Reason::Changes,
            format!("{} > FILE", label(words)),
        ));
    }
    if is_read_only(words) {
        return left_out(Reason::BuiltIn);
    }
    if listed(RUNNERS, family(program)) {
        return left_out(Reason::RunsAnything);
    }
    let sometimes_built_in = leading_phrase(words, SOMETIMES_BUILT_IN);
    if let Some(phrase) = sometimes_built_in.filter(|_| !prompted) {
        return Some(Group::LeftOut(Reason::BuiltIn, phrase.to_owned()));
    }
    let rule = match sometimes_built_in
        .map(str::to_owned)
        .or_else(|| reading_phrase(words))
    {
        Some(phrase) => Ok(format!("{phrase} *")),
        None => reads_as_typed(words).and_then(|()| exact(&command.written[start.unwrap_or(0)..])),
    };
    match rule {
        Ok(_) if start.is_none() => left_out(Reason::Unmatchable),
        Ok(pattern) => Some(Group::Offer(format!("Bash({pattern})"))),
        Err(reason) => left_out(reason),
    }
}

fn reading_phrase(words: &[String]) -> Option<String> {
    let (program, arguments) = words.split_first()?;
    if let [service, action, ..] = arguments
        && program == "aws"
        && (action.starts_with("describe-") || action.starts_with("list-"))
        && is_plain_name(service)
        && is_plain_name(action)
    {
        return Some(format!("aws {service} {action}"));
    }
    if listed(READING_PROGRAMS, program) {
        return Some(program.clone());
    }
    let (_, phrases) = READING.iter().find(|(name, _)| name == program)?;
    let phrase = leading_phrase(arguments, phrases)?;
    Some(format!("{program} {phrase}"))
}

fn reads_as_typed(words: &[String]) -> Result<(), Reason> {
    let unless_given = |options: &str| {
        let is_given = |option| words.iter().any(|word| word.starts_with(option));
        (!options.split(' ').any(is_given)).ok_or(Reason::Changes)
    };
    let skipped = global_options(&words[0], &words[1..]);
    let significant = || words[..1].iter().chain(words[1 + skipped..].iter().take(2));
    let has_word = |list| significant().any(|word| listed(list, base_name(word)));
    if words[0] == "curl" {
        only_fetches(&words[1..])
    } else if after_phrase(words, "gh api").is_some() {
        unless_given("-X --method -f -F --field --raw-field --input")
    } else if leading_phrase(words, CHECKERS).is_some() {
        unless_given(FIXING_OPTIONS)
    } else if has_word(CHANGING_WORDS) {
        Err(Reason::Changes)
    } else if skipped > 0 {
        Err(Reason::Unmatchable)
    } else if has_word(PROJECT_CODE_WORDS) && !listed("docker podman uv", &words[0]) {
        Err(Reason::RunsProjectCode)
    } else if leading_phrase(words, RUNNING_PHRASES).is_some() {
        Err(Reason::RunsAnything)
    } else {
        Err(Reason::Unknown)
    }
}

/// Whether curl's arguments make a plain GET that goes to the terminal.
fn only_fetches(arguments: &[String]) -> Result<(), Reason> {
    let mut arguments = arguments.iter().map(String::as_str);
    let mut verdict = Ok(());
    while let Some(word) = arguments.next() {
        let is_quiet = word
            .strip_prefix('-')
            .is_some_and(|letters| letters.chars().all(|letter| "sSLfiIv".contains(letter)));
        match word {
            "-m" | "--max-time" | "--connect-timeout" => _ = arguments.next(),
            "-X" | "--request" if arguments.next() == Some("GET") => {}
            "-H" | "--header" | "-u" | "--user" | "-b" | "--cookie" => {
                verdict = Err(Reason::Credential)
            }
            "--silent" | "--show-error" | "--location" | "--fail" | "--head" | "--include" => {}
            _ if is_quiet => {}
            _ if word.starts_with('-') => return Err(Reason::Changes),
            _ if word.starts_with("file:") => return Err(Reason::Unknown),
            _ => {}
        }
    }
    verdict
}

fn exact(written: &[&str]) -> Result<String, Reason> {
    let text = written.join(" ");
    let carries_value = |word: &&str| {
        word.contains("://") && word.contains(['@', '?']) || word.contains("uthorization")
    };
    if holds_token(&text) || written.iter().any(carries_value) {
        return Err(Reason::Credential);
    }
    let is_special = |next: char| "*$`\\()".contains(next) || next.is_control();
    if text.len() > 200 || text.contains(is_special) {
        Err(Reason::Unmatchable)
    } else {
        Ok(text)
    }
}

fn is_plain_name(word: &str) -> bool {
    let is_plain = |next: char| next.is_ascii_alphanumeric() || "-_.:[".contains(next);
    (1..=40).contains(&word.len())
        && word.chars().all(is_plain)
        && !word.starts_with('-')
        && !holds_token(word)
}

/// The program and its first subcommand.
pub fn label(words: &[String]) -> String {
    let program = words
        .first()
        .map(|program| base_name(program))
        .filter(|name| is_plain_name(name));
    let Some(program) = program else {
        return "other".to_owned();
    };
    let subcommand = words.get(1 + global_options(program, &words[1..]));
    match subcommand.filter(|word| listed(WITH_SUBCOMMANDS, program) && is_plain_name(word)) {
        Some(subcommand) => format!("{program} {subcommand}"),
        None => program.to_owned(),
    }
}

/// An MCP tool is judged by the words in its name, which is all there is to go by.
pub fn group_mcp_tool(tool: &str) -> Group {
    if tool.len() > 200
        || !tool
            .chars()
            .all(|next| next.is_ascii_alphanumeric() || "-_".contains(next))
    {
        return Group::LeftOut(Reason::Unmatchable, "other".to_owned());
    }
    let name = snake_case(tool.splitn(3, "__").nth(2).unwrap_or_default());
    let has_word = |list| name.split('_').any(|word| listed(list, word));
    let leads_with_run = name.trim_start_matches('_').starts_with("run");
    if has_word(CHANGING_WORDS) || has_word(MCP_CHANGING) || leads_with_run {
        Group::LeftOut(Reason::Changes, tool.to_owned())
    } else if has_word(MCP_READING) {
        Group::Offer(tool.to_owned())
    } else {
        Group::LeftOut(Reason::Unknown, tool.to_owned())
    }
}
