//! The paths in `Read(…)` and `Edit(…)` rules: gitignore syntax with Claude Code's anchors and quirks.

use std::borrow::Cow;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::rule::{Effect, Unusable};

/// The folder that a pattern starts from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Anchor {
    /// `x` or `./x`: the start directory and every additional directory.
    Relative,
    /// `/x`: the `anchor` of the rule's source.
    Source,
    /// `~/x`
    Home,
    /// `//x`
    Root,
}

/// A pattern matches a path whose names its segments match, and everything below that path.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PathPattern {
    pub anchor: Anchor,
    /// `!x`. Always relative: it reopens what earlier relative rules of the same source and tool matched.
    pub negated: bool,
    pub dirs_only: bool,
    /// Never empty, and never ends in `AnyDepth`. A pattern that matches at any depth starts with it.
    pub segments: Vec<Segment>,
    /// The leading `Name` segments in the letter case in which they were written.
    pub literal: PathBuf,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Segment {
    /// Zero or more folders.
    AnyDepth,
    /// One name, folded with [`fold`].
    Name(String),
    Glob(Glob),
}

/// Folds letter case, one character for one, as Claude Code does even on Linux.
pub fn fold(name: &str) -> Cow<'_, str> {
    if name
        .bytes()
        .all(|byte| byte.is_ascii() && !byte.is_ascii_uppercase())
    {
        return Cow::Borrowed(name);
    }
    Cow::Owned(name.chars().map(fold_char).collect())
}

fn fold_char(character: char) -> char {
    let mut lower = character.to_lowercase();
    match (lower.next(), lower.next()) {
        (Some(single), None) => single,
        _ => character,
    }
}

impl PathPattern {
    pub fn parse(written: &str, effect: Effect) -> Result<Self, Unusable> {
        let text = written.trim_end();
        reject_misspelling(text)?;
        let (negated, text) = text
            .strip_prefix('!')
            .map_or((false, text), |rest| (true, rest));
        let (anchor, rest) = split_anchor(text);
        if negated && (text.starts_with("./") || matches!(anchor, Anchor::Home | Anchor::Root)) {
            let reason = "`!` reopens only relative paths, written without `./`";
            return Err(Unusable::new(
                reason,
                text.strip_prefix("./").map(|rest| format!("!{rest}")),
            ));
        }
        let mut names: Vec<_> = rest.split('/').filter(|name| !name.is_empty()).collect();
        if names.is_empty() || names == ["."] || text == "~" {
            let everything = format!("{}/**", text.trim_suffix('/'));
            return Err(Unusable::new(
                "a folder's contents are matched by `**`",
                Some(everything),
            ));
        }
        if names.contains(&"..") {
            let reason = "a path with `..` matches nothing; start it with `//` or `~/`";
            return Err(Unusable::new(reason, None));
        }
        if names.contains(&".") {
            let spelling = text.replace("/./", "/").trim_end_matches("/.").to_owned();
            return Err(Unusable::new(
                "a `.` inside a path matches nothing",
                Some(spelling),
            ));
        }

        let dirs_only = rest.ends_with('/');
        let names_contents = !dirs_only && names.len() > 1 && names.last() == Some(&"**");
        if names_contents {
            names.pop();
        }
        let any_depth = anchor == Anchor::Relative
            && names.len() == 1
            && !(names_contents && effect == Effect::Allow);
        if any_depth {
            names.insert(0, "**");
        }
        let (segments, literal) = parse_segments(&names).ok_or_else(|| {
            Unusable::new("a `[` is never closed", Some(text.replace('[', r"\[")))
        })?;
        let anchor = if negated { Anchor::Relative } else { anchor };
        Ok(Self {
            anchor,
            negated,
            dirs_only,
            segments,
            literal,
        })
    }
}

fn split_anchor(text: &str) -> (Anchor, &str) {
    [
        ("//", Anchor::Root),
        ("~/", Anchor::Home),
        ("/", Anchor::Source),
        ("./", Anchor::Relative),
    ]
    .into_iter()
    .find_map(|(prefix, anchor)| Some((anchor, text.strip_prefix(prefix)?)))
    .unwrap_or((Anchor::Relative, text))
}

/// Spellings that Claude Code takes as an odd file name, which is never what was meant.
fn reject_misspelling(text: &str) -> Result<(), Unusable> {
    let fail = |reason, spelling: Option<String>| Err(Unusable::new(reason, spelling));
    if text.is_empty() {
        return fail("the path is empty", None);
    }
    if text.starts_with(char::is_whitespace) {
        return fail(
            "the path starts with a space",
            Some(text.split_whitespace().collect()),
        );
    }
    if let Some(rest) = ["$HOME/", "${HOME}/"]
        .iter()
        .find_map(|home| text.strip_prefix(home))
    {
        return fail(
            "variables are not expanded in rules",
            Some(format!("~/{rest}")),
        );
    }
    if let Some(rest) =
        (text.strip_prefix("file_path")).and_then(|rest| rest.strip_prefix([':', '=']))
    {
        return fail(
            "the path is written without `file_path`",
            Some(rest.to_owned()),
        );
    }
    if text.len() > 2
        && ['"', '\'']
            .iter()
            .any(|&q| text.starts_with(q) && text.ends_with(q))
    {
        return fail(
            "quotes count as part of the name",
            Some(text[1..text.len() - 1].to_owned()),
        );
    }
    match text.strip_prefix('~').and_then(|rest| rest.split_once('/')) {
        Some((user, rest)) if !user.is_empty() && !user.contains(['*', '$']) => fail(
            "`~name` is not expanded in rules",
            Some(format!("~/{rest}")),
        ),
        _ => Ok(()),
    }
}

/// The segments for `names`, and the leading names that have no wildcard. `None` for an unclosed `[`.
pub fn parse_segments(names: &[&str]) -> Option<(Vec<Segment>, PathBuf)> {
    let mut segments = Vec::with_capacity(names.len() + 1);
    let mut literal = PathBuf::new();
    let mut all_literal = true;
    for &name in names {
        if name == "**" {
            all_literal = false;
            if segments.last() != Some(&Segment::AnyDepth) {
                segments.push(Segment::AnyDepth);
            }
            continue;
        }
        let tokens = tokenize(name)?;
        if let Some(plain) = tokens
            .iter()
            .map(Token::literal)
            .collect::<Option<String>>()
        {
            segments.push(Segment::Name(fold(&plain).into_owned()));
            if all_literal {
                literal.push(plain);
            }
        } else {
            all_literal = false;
            segments.push(Segment::Glob(Glob::new(tokens)));
        }
    }
    if segments.last() == Some(&Segment::AnyDepth) {
        segments.push(Segment::Glob(Glob::new(vec![Token::Star])));
    }
    Some((segments, literal))
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
enum Token {
    Char(char),
    AnyChar,
    Star,
    Class(Vec<(char, char)>),
}

impl Token {
    fn literal(&self) -> Option<char> {
        match self {
            Token::Char(character) => Some(*character),
            _ => None,
        }
    }

    fn accepts(&self, folded: char) -> bool {
        match self {
            Token::Char(character) => *character == folded,
            Token::AnyChar | Token::Star => true,
            Token::Class(ranges) => std::iter::once(folded)
                .chain(folded.to_uppercase().take(1))
                .any(|case| {
                    ranges
                        .iter()
                        .any(|&(low, high)| (low..=high).contains(&case))
                }),
        }
    }
}

fn tokenize(name: &str) -> Option<Vec<Token>> {
    let mut tokens = Vec::with_capacity(name.len());
    let mut rest = name.chars();
    while let Some(character) = rest.next() {
        let token = match character {
            // Claude Code takes `\*` as a wildcard all the same.
            '\\' if rest.as_str().starts_with('*') => continue,
            '\\' => Token::Char(rest.next().unwrap_or('\\')),
            '*' if tokens.last() == Some(&Token::Star) => continue,
            '*' => Token::Star,
            '?' => Token::AnyChar,
            '[' => {
                let (members, after) = rest.as_str().split_once(']')?;
                rest = after.chars();
                Token::Class(class_ranges(members))
            }
            _ => Token::Char(character),
        };
        tokens.push(token);
    }
    Some(tokens)
}

/// `!` and `^` are ordinary members: Claude Code has no negated classes.
fn class_ranges(members: &str) -> Vec<(char, char)> {
    let members: Vec<_> = members.chars().filter(|&member| member != '\\').collect();
    let mut rest = members.as_slice();
    let mut ranges = Vec::new();
    while let &[low, '-', high, ref after @ ..] | &[low @ high, ref after @ ..] = rest {
        ranges.push((low, high));
        rest = after;
    }
    ranges
}

/// One name with `*`, `?` or a class in it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Glob {
    prefix: String,
    middle: Vec<Token>,
    suffix: String,
}

impl Glob {
    fn new(mut middle: Vec<Token>) -> Self {
        for token in &mut middle {
            if let Token::Char(character) = token {
                *character = fold_char(*character);
            }
        }
        let is_wild = |token: &Token| token.literal().is_none();
        let end = middle.iter().rposition(is_wild).map_or(0, |last| last + 1);
        let suffix = middle
            .drain(end..)
            .filter_map(|token| token.literal())
            .collect();
        let start = middle.iter().position(is_wild).unwrap_or(0);
        let prefix = middle
            .drain(..start)
            .filter_map(|token| token.literal())
            .collect();
        Self {
            prefix,
            middle,
            suffix,
        }
    }

    /// A name in which only `*` is special.
    pub fn of_stars(name: &str) -> Self {
        let token = |character| match character {
            '*' => Token::Star,
            _ => Token::Char(character),
        };
        Self::new(name.chars().map(token).collect())
    }

    /// What every matching name starts with, folded.
    pub fn prefix(&self) -> &str {
        &self.prefix
    }

    /// What every matching name ends with, folded.
    pub fn suffix(&self) -> &str {
        &self.suffix
    }

    /// Runs of `N` ASCII characters that every matching name has between its prefix and suffix.
    pub fn pieces<const N: usize>(&self) -> impl Iterator<Item = [u8; N]> {
        let byte = |token: &Token| {
            token
                .literal()
                .filter(char::is_ascii)
                .map(|letter| letter as u8)
        };
        self.middle.windows(N).filter_map(move |tokens| {
            tokens
                .iter()
                .map(byte)
                .collect::<Option<Vec<_>>>()?
                .try_into()
                .ok()
        })
    }

    /// `name` is folded with [`fold`]. Does not allocate.
    pub fn matches(&self, name: &str) -> bool {
        let middle = name
            .strip_prefix(&self.prefix)
            .and_then(|rest| rest.strip_suffix(&self.suffix));
        let Some(middle) = middle else { return false };
        let (mut tokens, mut text) = (self.middle.as_slice(), middle.chars());
        // Only the latest star ever needs another try, which keeps this quadratic at worst.
        let mut retry = None;
        loop {
            match tokens {
                [Token::Star] => return true,
                [Token::Star, rest @ ..] => {
                    tokens = rest;
                    retry = Some((rest, text.clone()));
                    continue;
                }
                [token, rest @ ..] if text.next().is_some_and(|next| token.accepts(next)) => {
                    tokens = rest;
                    continue;
                }
                [] if text.as_str().is_empty() => return true,
                _ => {}
            }
            let Some((after_star, from)) = &mut retry else {
                return false;
            };
            if from.next().is_none() {
                return false;
            }
            (tokens, text) = (after_star, from.clone());
        }
    }
}

/// A path as it must be written in a rule to match only itself.
pub fn literal_pattern(path: &str) -> String {
    let escaped = |character| match character {
        '*' | '?' => format!("[{character}]"),
        '[' | ']' | '(' | ')' => format!("\\{character}"),
        '\\' => "?".to_owned(),
        _ => character.to_string(),
    };
    path.chars().map(escaped).collect()
}
