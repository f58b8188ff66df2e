//! Splits a shell command line into the simple commands that it would run.

mod parser;
mod wrappers;

use std::borrow::Cow;

use anyhow::{Result, ensure};

const MAX_LINE_BYTES: usize = 1 << 20;
const MAX_COMMANDS: usize = 1000;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Script<'a> {
    /// Every simple command, those inside substitutions, groups, loops and functions included.
    pub commands: Vec<Command<'a>>,
    /// It has a substitution, a group, a control structure or `&`, which Claude Code never approves by pattern.
    pub intricate: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Command<'a> {
    /// Leading `NAME=value` words, as written.
    pub assignments: Vec<&'a str>,
    /// The program and its arguments without their quotes. Expansions are left as written.
    pub words: Vec<String>,
    /// The same words as written.
    pub written: Vec<&'a str>,
    pub redirects: Vec<Redirect>,
}

/// A redirection to or from a file. Here-documents and copies of descriptors are left out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Redirect {
    pub target: String,
    pub writes: bool,
}

pub fn parse(line: &str) -> Result<Script<'_>> {
    ensure!(
        line.len() <= MAX_LINE_BYTES,
        "the command line is longer than 1 MiB"
    );
    let script = parser::parse(line)?;
    ensure!(
        script.commands.len() <= MAX_COMMANDS,
        "the command line has more than {MAX_COMMANDS} commands"
    );
    Ok(script)
}

/// `word` with a leading `$HOME` written as `~`.
pub fn home_as_tilde(word: &str) -> Cow<'_, str> {
    let rest = (word.strip_prefix("$HOME")).or_else(|| word.strip_prefix("${HOME}"));
    match rest.filter(|rest| rest.is_empty() || rest.starts_with('/')) {
        Some(rest) => format!("~{rest}").into(),
        None => word.into(),
    }
}

impl Command<'_> {
    /// Whether a word uses a variable other than `HOME`, whose value only running the line would show.
    pub fn has_unknown_variable(&self) -> bool {
        let outside_quotes = self
            .written
            .iter()
            .flat_map(|word| word.split('\'').step_by(2));
        let mut names = outside_quotes.flat_map(|text| text.split('$').skip(1));
        names.any(|rest| {
            let is_in_name = |next: char| next.is_alphanumeric() || next == '_';
            let name = rest
                .trim_start_matches('{')
                .split(|next| !is_in_name(next))
                .next();
            !matches!(name, Some("" | "HOME"))
        })
    }

    /// The words of the program that finally runs, behind `env`, `timeout`, `sudo`, `xargs` and the like.
    pub fn unwrapped(&self) -> &[String] {
        &self.words[self.layers().last().unwrap_or(0)..]
    }

    /// Where each program starts in `words`: the first, then each one that a wrapper runs.
    pub fn layers(&self) -> impl Iterator<Item = usize> {
        let inner = |&start: &usize| Some(start + wrappers::wrapped_at(&self.words[start..])?);
        std::iter::successors(Some(0), inner).take(wrappers::MAX_LAYERS)
    }

    /// Where the program starts once the wrappers that change nothing about it are gone. Allow rules are matched
    /// from there. `None` if a variable is set that could change what runs.
    pub fn plain_start(&self) -> Option<usize> {
        let start = self
            .layers()
            .find(|&start| !wrappers::is_transparent(&self.words[start..]));
        start.filter(|_| {
            self.assignments
                .iter()
                .all(|word| wrappers::is_harmless_assignment(word))
        })
    }

    pub fn writes_a_file(&self) -> bool {
        self.redirects
            .iter()
            .any(|redirect| redirect.writes && redirect.target != "/dev/null")
    }
}
