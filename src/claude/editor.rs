//! Changes a settings file by splicing text in, so that every other byte stays as its owner wrote it.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::{Value, json};

use super::schema;
use crate::base::files;
use crate::base::json::{self, Flaw, Node};
use crate::policy::rule::Effect;

const DEFAULT_INDENT: &str = "  ";

/// A settings file and the changes not yet saved to it. The file need not exist.
pub struct SettingsFile {
    path: PathBuf,
    original: Option<String>,
    text: String,
}

impl SettingsFile {
    /// Refuses a damaged file: Claude Code would ignore whatever was added to it.
    pub fn open(path: &Path) -> Result<Self> {
        let damaged = |flaw: Flaw| {
            anyhow!(
                "cannot edit {}\nMend the file first.",
                flaw.describe(&path.to_string_lossy())
            )
        };
        let original = json::read(path).map_err(damaged)?;
        let text = original.clone().unwrap_or_default();
        let root = json::parse(&text).map_err(damaged)?;
        match root.and_then(|root| schema::check(root).into_iter().next()) {
            Some(flaw) => Err(damaged(flaw)),
            None => Ok(Self {
                path: path.to_owned(),
                original,
                text,
            }),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Appends a rule to its list. False if it is already there.
    pub fn add_rule(&mut self, effect: Effect, rule: &str) -> bool {
        let keys = ["permissions", effect.key()];
        let Some(list) = self.node(&keys) else {
            return self.set(&keys, &json!([rule]));
        };
        let is_new = !list
            .items()
            .iter()
            .any(|item| item.as_str().is_some_and(|text| text == rule));
        if is_new {
            self.text = append(&self.text, list, None, &json!(rule));
        }
        is_new
    }

    /// Sets the value that a chain of keys leads to. False if it already has that value.
    pub fn set(&mut self, keys: &[&str], value: &Value) -> bool {
        let Some((key, parents)) = keys.split_last() else {
            return false;
        };
        if self.node(&[]).is_none() {
            self.text += &format!("{{}}{}", line_end(&self.text));
        }
        if let Some(current) = self.node(keys) {
            let differs =
                serde_json::from_str::<Value>(current.text()).ok().as_ref() != Some(value);
            if differs {
                self.text.replace_range(current.span(), &value.to_string());
            }
            return differs;
        }
        match self.node(parents).filter(|parent| parent.is_object()) {
            Some(parent) => self.text = append(&self.text, parent, Some(key), value),
            None => return self.set(parents, &json!({ *key: value })),
        }
        true
    }

    /// The unsaved changes as a unified diff; empty if there are none.
    pub fn diff(&self) -> String {
        let name = self.path.to_string_lossy();
        let original = self.original.as_deref().unwrap_or_default();
        if original == self.text {
            return String::new();
        }
        let patch = diffy::DiffOptions::new()
            .set_original_filename(name.to_string())
            .set_modified_filename(name.to_string())
            .create_patch(original, &self.text);
        patch.to_string()
    }

    /// Replaces the file in one step, if anything changed.
    pub fn save(&self) -> Result<()> {
        if self.original.as_deref().unwrap_or_default() == self.text {
            return Ok(());
        }
        let name = self.path.display();
        let untouched = json::read(&self.path).is_ok_and(|now| now == self.original);
        ensure!(
            untouched,
            "{name} changed meanwhile, so nothing was saved; try again"
        );
        (self.path.parent().map_or(Ok(()), std::fs::create_dir_all))
            .and_then(|()| files::save(&self.path, self.text.as_bytes(), 0o666))
            .with_context(|| format!("cannot save {name}"))
    }

    fn node(&self, keys: &[&str]) -> Option<Node<'_>> {
        json::root(&self.text)?.at(keys)
    }
}

/// `text` with one more member at the end of `container`, laid out like its neighbours.
fn append(text: &str, container: Node, key: Option<&str>, value: &Value) -> String {
    let span = container.span();
    let inside = &text[span.start + 1..span.end - 1];
    let end_of_members = span.start + 1 + inside.trim_end().len();
    let label = key
        .map(|key| format!("{}: ", json!(key)))
        .unwrap_or_default();
    let last_start = match container.is_object() {
        true => container.pairs().last().map(|(key, _)| key.span().start),
        false => container.items().last().map(|item| item.span().start),
    };
    let (line_end, step) = (line_end(text), indent_step(text));
    let on_its_own_line = |indent: &str| {
        let lines: Vec<_> = format!("{label}{value:#}")
            .lines()
            .map(|line| reindent(line, step))
            .collect();
        lines
            .iter()
            .map(|line| format!("{line_end}{indent}{line}"))
            .collect::<String>()
    };
    let addition = match last_start {
        Some(start) if starts_line(text, start) => {
            format!(",{}", on_its_own_line(indent_at(text, start)))
        }
        Some(_) => format!(", {label}{value}"),
        None => {
            let outer = indent_at(text, span.start);
            let closing = if inside.contains('\n') {
                String::new()
            } else {
                format!("{line_end}{outer}")
            };
            on_its_own_line(&format!("{outer}{step}")) + &closing
        }
    };
    [&text[..end_of_members], &addition, &text[end_of_members..]].concat()
}

fn line_end(text: &str) -> &'static str {
    if text.contains("\r\n") { "\r\n" } else { "\n" }
}

fn leading_blanks(line: &str) -> &str {
    &line[..line.len() - line.trim_start_matches([' ', '\t']).len()]
}

fn indent_at(text: &str, offset: usize) -> &str {
    leading_blanks(text[..offset].rsplit('\n').next().unwrap_or_default())
}

fn starts_line(text: &str, offset: usize) -> bool {
    text[..offset].trim_end_matches([' ', '\t']).ends_with('\n')
}

/// One level of the file's indentation.
fn indent_step(text: &str) -> &str {
    let keyed = text
        .lines()
        .filter(|line| line.trim_start().starts_with('"'));
    keyed
        .map(leading_blanks)
        .find(|indent| !indent.is_empty())
        .unwrap_or(DEFAULT_INDENT)
}

fn reindent(line: &str, step: &str) -> String {
    step.repeat(leading_blanks(line).len() / DEFAULT_INDENT.len()) + line.trim_start()
}
