//! JSON that remembers where each value stands, for line numbers and for edits that keep every other byte.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;
use std::path::Path;

use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::files::read_bounded;

const MAX_FILE_BYTES: u64 = 2 << 20;
const MAX_NESTING: usize = 64;
const BYTE_ORDER_MARK: char = '\u{feff}';

/// Reads a settings file as text; `None` if there is none.
pub fn read(path: &Path) -> Result<Option<String>, Flaw> {
    let bytes = read_bounded(path, MAX_FILE_BYTES)
        .map_err(|error| Flaw::of_file(format!("cannot read the file: {error}")))?;
    bytes.map(decode).transpose()
}

fn decode(bytes: Vec<u8>) -> Result<String, Flaw> {
    if bytes.starts_with(b"\xff\xfe") || bytes.iter().take(4).any(|&byte| byte == 0) {
        return Err(Flaw::at("", 0, "the file is UTF-16; save it as UTF-8"));
    }
    String::from_utf8(bytes).map_err(|error| {
        let valid = error.utf8_error().valid_up_to();
        let text = String::from_utf8_lossy(error.as_bytes());
        Flaw::at(
            &text,
            valid,
            "this character is not UTF-8; save the file as UTF-8",
        )
    })
}

/// A line and a column in characters, both counted from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    pub line: u32,
    pub column: u32,
}

/// What is wrong with a document, and where.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Flaw {
    pub position: Option<Position>,
    pub cause: String,
}

impl Flaw {
    pub fn of_file(cause: impl Into<String>) -> Self {
        let (position, cause) = (None, cause.into());
        Self { position, cause }
    }

    /// `file:line:column: cause`
    pub fn describe(&self, file: &str) -> String {
        match self.position {
            Some(Position { line, column }) => format!("{file}:{line}:{column}: {}", self.cause),
            None => format!("{file}: {}", self.cause),
        }
    }

    pub fn at(text: &str, offset: usize, cause: impl Into<String>) -> Self {
        let before = &text[..text.floor_char_boundary(offset)];
        let last_line = before.rsplit('\n').next().unwrap_or_default();
        let position = Position {
            line: Lines::new(text).line_at(before.len()),
            column: last_line
                .trim_start_matches(BYTE_ORDER_MARK)
                .chars()
                .count() as u32
                + 1,
        };
        Self {
            position: Some(position),
            cause: cause.into(),
        }
    }
}

/// Finds line numbers without counting from the top each time.
pub struct Lines(Vec<usize>);

impl Lines {
    pub fn new(text: &str) -> Self {
        Self(memchr::memchr_iter(b'\n', text.as_bytes()).collect())
    }

    pub fn line_at(&self, offset: usize) -> u32 {
        self.0.partition_point(|&line_end| line_end < offset) as u32 + 1
    }
}

/// One value of a well-formed document.
#[derive(Clone, Copy, Debug)]
pub struct Node<'a> {
    document: &'a str,
    text: &'a str,
}

/// The top-level object; `None` for a blank document.
pub fn parse(document: &str) -> Result<Option<Node<'_>>, Flaw> {
    let body = document.trim_start_matches(BYTE_ORDER_MARK);
    if body.trim().is_empty() {
        return Ok(None);
    }
    let raw: &RawValue =
        serde_json::from_str(body).map_err(|error| syntax_flaw(document, body, &error))?;
    let root = Node {
        document,
        text: raw.get(),
    };
    if !root.is_object() {
        return Err(root.flaw("the settings must be one JSON object, in { }"));
    }
    match too_deep_at(document) {
        Some(offset) => {
            let cause = format!("values are nested more than {MAX_NESTING} deep");
            Err(Flaw::at(document, offset, cause))
        }
        None => Ok(Some(root)),
    }
}

/// As [`parse`], and `None` for a damaged document too.
pub fn root(document: &str) -> Option<Node<'_>> {
    parse(document).ok().flatten()
}

fn too_deep_at(document: &str) -> Option<usize> {
    let (mut depth, mut in_string, mut escaped) = (0, false, false);
    document.bytes().position(|byte| {
        match byte {
            _ if escaped => escaped = false,
            b'\\' => escaped = true,
            b'"' => in_string = !in_string,
            b'[' | b'{' if !in_string => depth += 1,
            b']' | b'}' if !in_string => depth -= 1,
            _ => {}
        }
        depth > MAX_NESTING
    })
}

/// Names the slips that people make by hand, and otherwise repeats the parser.
fn syntax_flaw(document: &str, body: &str, error: &serde_json::Error) -> Flaw {
    if error.is_eof() {
        let cause = "the file ends before a closing quote, ] or }";
        return Flaw::at(document, document.trim_end().len(), cause);
    }
    let earlier_lines = body
        .split_inclusive('\n')
        .take(error.line().saturating_sub(1));
    let offset = earlier_lines.map(str::len).sum::<usize>() + error.column().saturating_sub(1);
    let offset = document.floor_char_boundary(document.len() - body.len() + offset);
    let (before, after) = document.split_at(offset);
    let before = before.trim_end();
    let message = error.to_string();
    let cause = match after.chars().next() {
        Some(']' | '}') if before.ends_with(',') => {
            return Flaw::at(document, before.len() - 1, "JSON allows no trailing comma");
        }
        Some('/' | '#') if !message.contains("escape") => "JSON allows no comments",
        Some('\'' | '“' | '”' | '‘' | '’') => "JSON strings need straight double quotes",
        Some('`') => "a Markdown code fence is not JSON",
        Some(space) if space.is_whitespace() && !space.is_ascii() => {
            "this is a non-breaking or other special space; use a plain one"
        }
        _ => message.split(" at line ").next().unwrap_or(&message),
    };
    Flaw::at(document, offset, cause)
}

impl<'a> Node<'a> {
    /// The value as it is written.
    pub fn text(self) -> &'a str {
        self.text
    }

    /// The value's bytes within the document.
    pub fn span(self) -> Range<usize> {
        let start = self.text.as_ptr().addr() - self.document.as_ptr().addr();
        start..start + self.text.len()
    }

    pub fn flaw(self, cause: impl Into<String>) -> Flaw {
        Flaw::at(self.document, self.span().start, cause)
    }

    pub fn is_object(self) -> bool {
        self.text.starts_with('{')
    }

    pub fn is_array(self) -> bool {
        self.text.starts_with('[')
    }

    pub fn as_str(self) -> Option<Cow<'a, str>> {
        let inner = self.text.strip_prefix('"')?.strip_suffix('"')?;
        if inner.contains('\\') {
            return serde_json::from_str(self.text).ok().map(Cow::Owned);
        }
        Some(Cow::Borrowed(inner))
    }

    /// The elements of an array; none for any other value.
    pub fn items(self) -> Vec<Node<'a>> {
        let items: Vec<&RawValue> = serde_json::from_str(self.text).unwrap_or_default();
        items.into_iter().map(|raw| self.child(raw)).collect()
    }

    /// The keys and values of an object as written, repeated keys included; none for any other value.
    pub fn pairs(self) -> Vec<(Node<'a>, Node<'a>)> {
        let pairs = serde_json::Deserializer::from_str(self.text).deserialize_map(Pairs);
        let children = |(key, value)| (self.child(key), self.child(value));
        pairs
            .unwrap_or_default()
            .into_iter()
            .map(children)
            .collect()
    }

    /// The members of an object. Of a repeated key the last counts, as in JavaScript.
    pub fn members(self) -> Vec<(Cow<'a, str>, Node<'a>)> {
        let mut seen = rustc_hash::FxHashSet::default();
        let named = |(key, value): (Node<'a>, _)| Some((key.as_str()?, value));
        let mut members: Vec<_> = self.pairs().into_iter().rev().filter_map(named).collect();
        members.retain(|(key, _)| seen.insert(key.clone()));
        members.reverse();
        members
    }

    pub fn get(self, key: &str) -> Option<Node<'a>> {
        let is_key = |(name, _): &(Node, Node)| name.as_str().is_some_and(|name| name == key);
        self.pairs()
            .into_iter()
            .rfind(is_key)
            .map(|(_, value)| value)
    }

    /// The value that a chain of keys leads to.
    pub fn at(self, keys: &[&str]) -> Option<Node<'a>> {
        keys.iter().try_fold(self, |node, key| node.get(key))
    }

    fn child(self, raw: &'a RawValue) -> Node<'a> {
        Node {
            document: self.document,
            text: raw.get(),
        }
    }
}

struct Pairs;

impl<'a> Visitor<'a> for Pairs {
    type Value = Vec<(&'a RawValue, &'a RawValue)>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(self, mut map: M) -> Result<Self::Value, M::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect()
    }
}
