//! What every kind of rule has: where it was written, and what it does.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::base::denial::Kind;

/// Where settings come from, highest precedence first.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename_all = "kebab-case")]
pub enum Scope {
    Managed,
    /// `--settings`
    Flag,
    /// `--disallowedTools`, `--allowedTools` and `--add-dir`
    CommandLine,
    Local,
    #[default]
    Project,
    User,
}

impl Scope {
    /// Whether a cloned repository could have supplied it.
    pub fn is_project(self) -> bool {
        matches!(self, Scope::Local | Scope::Project)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Origin {
    pub scope: Scope,
    /// A file's path, or a flag.
    pub source: Arc<str>,
    pub line: Option<u32>,
}

impl fmt::Display for Origin {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.source)?;
        self.line
            .map_or(Ok(()), |line| write!(formatter, ":{line}"))
    }
}

/// The list that a rule stands in, strongest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Effect {
    Deny,
    Ask,
    Allow,
}

impl Effect {
    pub const ALL: [Effect; 3] = [Effect::Deny, Effect::Ask, Effect::Allow];

    /// The list's key under `permissions`.
    pub fn key(self) -> &'static str {
        match self {
            Effect::Deny => "deny",
            Effect::Ask => "ask",
            Effect::Allow => "allow",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum FileTool {
    #[default]
    Read,
    Edit,
}

impl From<FileTool> for Kind {
    fn from(tool: FileTool) -> Self {
        match tool {
            FileTool::Read => Self::Read,
            FileTool::Edit => Self::Write,
        }
    }
}

/// Why a rule, or the part in its parentheses, does nothing.
pub struct Unusable {
    pub reason: &'static str,
    pub spelling: Option<String>,
}

impl Unusable {
    pub fn new(reason: &'static str, spelling: Option<String>) -> Self {
        Self { reason, spelling }
    }

    pub fn within(mut self, tool: &str) -> Self {
        self.spelling = self.spelling.map(|argument| format!("{tool}({argument})"));
        self
    }
}
