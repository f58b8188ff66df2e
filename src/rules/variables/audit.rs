//! What to tell the user about variables: denied ones that commands still get, and withheld ones
//! that something needs.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::{LISTED, PROXY, Withheld};
use crate::base::{files, json};
use crate::claude::source::Entry;
use crate::rules::loaded::LoadedPolicy;

const API_KEY: &str = "ANTHROPIC_API_KEY";
/// Claude Code reads a key from this descriptor, and passes neither on to what it starts.
const API_KEY_DESCRIPTOR: &str = "CLAUDE_CODE_API_KEY_FILE_DESCRIPTOR";
/// Any pipe takes this much without blocking.
const MAX_KEY_BYTES: usize = 4096;
/// Claude Code remembers an approved key by this many bytes of its end.
const APPROVED_BYTES: usize = 20;

/// Files in a project that fill in `${NAME}`.
const TOOL_CONFIGS: [&str; 4] = [".mcp.json", ".npmrc", ".yarnrc.yml", "bunfig.toml"];
const MAX_CONFIG_BYTES: u64 = 1 << 20;
const MAX_STATE_BYTES: u64 = 16 << 20;
const MAX_NAMES: usize = 8;

/// A credential that Claude Code gets through a pipe instead of its environment.
pub struct PipedVariable<'a> {
    pub name: &'static str,
    /// The variable that holds the pipe's number.
    pub descriptor_name: &'static str,
    pub value: &'a [u8],
}

impl LoadedPolicy {
    /// The API key, if the settings deny it to commands and Claude Code can do without the variable.
    pub fn piped_variable(&self) -> Option<PipedVariable<'_>> {
        self.denied_variables()
            .find(|entry| entry.text == API_KEY)?;
        let value = self.variables.get(OsStr::new(API_KEY))?.as_bytes();
        self.obstacle_to_pipe(value)
            .is_none()
            .then_some(PipedVariable {
                name: API_KEY,
                descriptor_name: API_KEY_DESCRIPTOR,
                value,
            })
    }

    /// All the variables that commands do not get.
    pub fn withheld_variables(&self) -> Vec<Withheld> {
        let piped = self.piped_variable().map(|piped| Withheld {
            name: piped.name.to_owned(),
            reason: "listed in sandbox.credentials.envVars; Claude Code gets it through a pipe",
        });
        self.withheld.iter().cloned().chain(piped).collect()
    }

    /// Lines for the launch and for `explain`.
    pub fn variable_notes(&self) -> Vec<String> {
        let mut notes: Vec<_> = (self.denied_variables())
            .filter_map(|entry| self.unheld_note(entry))
            .collect();
        notes.extend(self.reference_notes());
        notes
    }

    /// A line for the end of a run that failed, since a missing variable leaves no refusal behind.
    pub fn withheld_hint(&self, status: u8) -> Option<String> {
        // Above 125, the command never ran or was killed.
        let names: Vec<_> = self.unexpectedly_withheld().collect();
        ((1..=125).contains(&status) && !names.is_empty()).then(|| {
            format!(
                "the command did not get {}; if it needs one, run with --env NAME",
                listing(&names)
            )
        })
    }

    fn denied_variables(&self) -> impl Iterator<Item = &Entry> {
        (self.settings.sources.iter()).flat_map(|source| &source.withheld_variables)
    }

    fn unexpectedly_withheld(&self) -> impl Iterator<Item = &str> {
        let is_unexpected = |variable: &&Withheld| {
            ![LISTED, PROXY].contains(&variable.reason)
                && !self.variables.contains_key(OsStr::new(&variable.name))
                && self.env_block_with(&variable.name).is_none()
        };
        (self.withheld.iter().filter(is_unexpected)).map(|variable| variable.name.as_str())
    }

    /// The settings file from which Claude Code itself sets the variable.
    fn env_block_with(&self, name: &str) -> Option<&str> {
        let mut sources = self.settings.loaded().filter(|_| self.invocation.is_some());
        let source = sources.find(|source| source.env.iter().any(|(key, _)| key == name))?;
        Some(&source.name)
    }

    fn obstacle_to_pipe(&self, key: &[u8]) -> Option<&'static str> {
        // A wrapper such as npx closes the pipe, and a script shares it with all that it starts.
        let Some(invocation) = self.invocation.as_ref().filter(|found| found.program == 0) else {
            return Some("only `claude` itself, launched directly, can take it through a pipe");
        };
        if !(1..=MAX_KEY_BYTES).contains(&key.len()) {
            return Some("it is empty, or too long for a key");
        }
        // Through a pipe the key would be used, and billed, without Claude Code's usual question.
        (!invocation.print && !self.is_approved(key)).then_some(
            "Claude Code has no approval to use this key; give it, or unset the variable",
        )
    }

    fn is_approved(&self, key: &[u8]) -> bool {
        let key = key.trim_ascii();
        let end = &key[key.len().saturating_sub(APPROVED_BYTES)..];
        let state = read_text(&self.settings.state_file, MAX_STATE_BYTES);
        let root = json::root(&state);
        let approved = root.and_then(|root| root.at(&["customApiKeyResponses", "approved"]));
        (approved.map_or_default(json::Node::items).iter())
            .any(|item| item.as_str().is_some_and(|text| text.as_bytes() == end))
    }

    fn unheld_note(
        &self,
        Entry {
            text: name, origin, ..
        }: &Entry,
    ) -> Option<String> {
        let reason = match self.env_block_with(name) {
            Some(file) => format!("the `env` block of {file} sets it"),
            None => {
                let value = self.variables.get(OsStr::new(name))?;
                match name.as_str() {
                    API_KEY => self.obstacle_to_pipe(value.as_bytes())?.to_owned(),
                    _ => "Claude Code's login needs it, or --env passes it".to_owned(),
                }
            }
        };
        Some(format!(
            "{origin}: not held: permbox cannot keep {name} from commands: {reason}"
        ))
    }

    /// One line for each config that refers to a withheld variable.
    fn reference_notes(&self) -> Vec<String> {
        let names: Vec<_> = self.unexpectedly_withheld().collect();
        if names.is_empty() {
            return Vec::new();
        }
        let note = |(file, text): (String, String)| {
            let used: Vec<_> = (names.iter().copied())
                .filter(|name| refers_to(&text, name))
                .collect();
            Some(format!(
                "{file} refers to {}, which the command does not get; to pass one, run with --env {}",
                listing(&used),
                used.first()?
            ))
        };
        self.configs(&names).into_iter().filter_map(note).collect()
    }

    /// The name and text of each config that the launched command may fill in.
    fn configs(&self, names: &[&str]) -> Vec<(String, String)> {
        let is_claude = self.invocation.is_some();
        let mut folders = vec![&self.settings.start_dir, &self.workspace];
        folders.dedup();
        let files = (TOOL_CONFIGS.iter())
            .filter(|name| is_claude || **name != ".mcp.json")
            .flat_map(|name| folders.iter().map(move |folder| folder.join(name)));
        let mut configs: Vec<_> = files
            .map(|file| {
                (
                    file.display().to_string(),
                    read_text(&file, MAX_CONFIG_BYTES),
                )
            })
            .collect();
        if is_claude {
            let hooks = self.settings.loaded().filter_map(|source| {
                Some((
                    source.name.to_string(),
                    source.value(&["hooks"])?.text().to_owned(),
                ))
            });
            configs.extend(hooks.chain(self.user_servers(names)));
        }
        configs
    }

    /// The MCP servers in `~/.claude.json` that apply to this project.
    fn user_servers(&self, names: &[&str]) -> Option<(String, String)> {
        let file = &self.settings.state_file;
        let state = read_text(file, MAX_STATE_BYTES);
        // The file is large, so it is parsed only if it has one of the names.
        names.iter().find(|name| refers_to(&state, name))?;
        let root = json::root(&state)?;
        let of_project = [&self.settings.start_dir, &self.workspace]
            .map(|folder| root.at(&["projects", folder.to_str()?, "mcpServers"]));
        let servers = of_project
            .into_iter()
            .chain([root.get("mcpServers")])
            .flatten();
        Some((
            file.display().to_string(),
            servers.map(|node| node.text()).collect(),
        ))
    }
}

/// Empty if the file cannot be read: what is looked for here only adds a hint.
fn read_text(path: &Path, limit: u64) -> String {
    let bytes = files::read_bounded(path, limit).ok().flatten();
    String::from_utf8_lossy_owned(bytes.unwrap_or_default())
}

/// Whether `text` has `$NAME` or `${NAME…}`.
fn refers_to(text: &str, name: &str) -> bool {
    memchr::memmem::find_iter(text.as_bytes(), name).any(|at| {
        let continues = |next: char| next.is_ascii_alphanumeric() || next == '_';
        text[..at].trim_suffix('{').ends_with('$')
            && !text[at + name.len()..].starts_with(continues)
    })
}

fn listing(names: &[&str]) -> String {
    let shown = names[..names.len().min(MAX_NAMES)].join(", ");
    match names.len().saturating_sub(MAX_NAMES) {
        0 => shown,
        more => format!("{shown} and {more} more (see `permbox explain`)"),
    }
}
