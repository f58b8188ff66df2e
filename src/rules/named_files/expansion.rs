//! Works out the shell expansions with which scripts usually build a path.

use std::path::Path;

use super::{Context, MAX_DEPTH, Scanner};
use crate::base::shell;

/// Stands for text that only running the line would show. No real path holds it.
pub const UNKNOWN: char = '\0';
const MAX_WORD_BYTES: usize = 1 << 16;

/// One word as written, without its quotes.
pub fn unquoted(written: &str) -> String {
    let line = format!(": {written}");
    let command = shell::parse(&line)
        .ok()
        .and_then(|mut all| all.commands.pop());
    command
        .and_then(|mut last| last.words.pop())
        .unwrap_or_default()
}

fn is_in_name(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

fn split_name(text: &str) -> (&str, &str) {
    text.split_at(text.find(|next| !is_in_name(next)).unwrap_or(text.len()))
}

/// Splits `text`, which follows an opening bracket, at the bracket that closes it.
fn split_closed(text: &str, open: char, close: char) -> Option<(&str, &str)> {
    let mut depth = 1;
    text.split_once(|next| {
        depth += i32::from(next == open) - i32::from(next == close);
        depth == 0
    })
}

fn dirname(path: &str) -> String {
    let parent = path.rsplit_once('/').map(|(parent, _)| parent);
    match parent {
        None if path.contains(UNKNOWN) => UNKNOWN.into(),
        parent => parent.unwrap_or(".").to_owned(),
    }
}

impl Scanner<'_, '_> {
    pub fn variable(&self, name: &str, context: &Context) -> Option<String> {
        let inherited = || match name {
            "PWD" => context.folders[0].to_str(),
            "HOME" => self.builder.environment.home.to_str(),
            _ => self.builder.environment.var(name),
        };
        let set = context.variables.get(name).map(String::as_str);
        set.or_else(inherited).map(str::to_owned)
    }

    pub fn assign(&self, assignment: &str, context: &mut Context) {
        if let Some((name, value)) = assignment.split_once('=') {
            let value = self.expand(value, context);
            context.variables.insert(name.to_owned(), value);
        }
    }

    /// Rewrites each `for NAME in WORD` as an assignment, since the parser drops a loop's words.
    pub fn with_loop_variables(text: &str) -> String {
        let rewrite = |line: &str| {
            let (name, rest) = line.trim_start().strip_prefix("for ")?.split_once(" in ")?;
            let first = rest.split([' ', ';', '\n']).next()?;
            let is_whole = first.matches('"').count() % 2 == 0 && !first.contains(['(', '\'', '`']);
            is_whole.then(|| format!("{name}={first}; {line}"))
        };
        let lines = text.split_inclusive('\n');
        lines
            .map(|line| rewrite(line).unwrap_or_else(|| line.to_owned()))
            .collect()
    }

    pub fn expand(&self, word: &str, context: &Context) -> String {
        self.expand_at(word, context, 0)
    }

    fn expand_at(&self, word: &str, context: &Context, depth: usize) -> String {
        let (mut text, mut rest) = match word.strip_prefix('~') {
            Some(rest) if rest.is_empty() || rest.starts_with('/') => {
                (self.variable("HOME", context).unwrap_or_default(), rest)
            }
            _ => (String::new(), word),
        };
        while let Some(start) = rest.find(['$', '`']) {
            text += &rest[..start];
            let next = self.next_expansion(&rest[start..], context, depth + 1);
            let Some((value, after)) = next.filter(|_| text.len() < MAX_WORD_BYTES) else {
                return UNKNOWN.into();
            };
            text += &value.unwrap_or(UNKNOWN.into());
            rest = after;
        }
        text + rest
    }

    /// The value of the expansion that starts `text`, if it is known, and what follows it.
    fn next_expansion<'t>(
        &self,
        text: &'t str,
        context: &Context,
        depth: usize,
    ) -> Option<(Option<String>, &'t str)> {
        (depth < MAX_DEPTH).then_some(())?;
        Some(if let Some(rest) = text.strip_prefix("$(") {
            let (line, after) = split_closed(rest, '(', ')')?;
            (self.output(line, context, depth), after)
        } else if let Some(rest) = text.strip_prefix('`') {
            let (line, after) = rest.split_once('`')?;
            (self.output(line, context, depth), after)
        } else if let Some(rest) = text.strip_prefix("${") {
            let (inside, after) = split_closed(rest, '{', '}')?;
            (self.parameter(inside, context, depth), after)
        } else {
            let (name, after) = split_name(&text[1..]);
            (self.variable(name, context), after)
        })
    }

    fn parameter(&self, inside: &str, context: &Context, depth: usize) -> Option<String> {
        let (name, operator) = split_name(inside);
        let value = self.variable(name, context);
        match operator.trim_prefix("[0]").trim_prefix(':') {
            "" => value,
            "%/*" => Some(dirname(&value?)),
            operator if operator.starts_with('?') => value,
            operator => {
                let default = operator.strip_prefix(['-', '='])?.replace('"', "");
                value.or_else(|| Some(self.expand_at(&default, context, depth)))
            }
        }
    }

    /// What a command substitution prints.
    fn output(&self, line: &str, context: &Context, depth: usize) -> Option<String> {
        let commands = shell::parse(line).ok()?.commands;
        let operand =
            |command: &shell::Command| Some(self.expand_at(command.words.last()?, context, depth));
        let last = commands.last()?;
        match last.words.first()?.as_str() {
            "dirname" => Some(dirname(&operand(last)?)),
            "realpath" | "readlink" => {
                let path = context.folders[0].join(operand(last)?);
                Some(path.canonicalize().ok()?.to_str()?.to_owned())
            }
            "pwd" => {
                let is_cd =
                    |command: &&shell::Command| command.words.first().is_some_and(|w| w == "cd");
                let entered = commands.iter().rfind(is_cd);
                entered.map_or_else(|| self.variable("PWD", context), operand)
            }
            "git" if last.words.last()? == "--show-toplevel" => {
                let mut folders = context.folders[0].ancestors();
                let top = folders.find(|folder| folder.join(".git").exists());
                top.and_then(Path::to_str).map(str::to_owned)
            }
            _ => None,
        }
    }
}
