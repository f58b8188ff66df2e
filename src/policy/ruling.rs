//! What becomes of one rule: its status, the reason, and what it applies to.

use std::borrow::Cow;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::command_pattern::BashPattern;
use super::path_pattern::Segment;
use super::rule::{Effect, FileTool, Origin};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    Enforced,
    /// Matched against the arguments of every program that starts: a guard rail, not a boundary.
    AtExec,
    ClaudeOnly,
    NoEffect,
}

impl Status {
    pub fn is_held(self) -> bool {
        matches!(self, Status::Enforced | Status::AtExec)
    }
}

/// The list of the settings that a rule stands in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "camelCase")]
#[strum(serialize_all = "camelCase")]
pub enum List {
    Deny,
    Ask,
    Allow,
    DenyRead,
    DenyWrite,
    AllowRead,
    AllowWrite,
    DeniedDomains,
    AllowedDomains,
    ExcludedCommands,
}

impl List {
    pub fn denies(self) -> bool {
        matches!(
            self,
            Self::Deny | Self::DenyRead | Self::DenyWrite | Self::DeniedDomains
        )
    }
}

impl From<Effect> for List {
    fn from(effect: Effect) -> Self {
        match effect {
            Effect::Deny => Self::Deny,
            Effect::Ask => Self::Ask,
            Effect::Allow => Self::Allow,
        }
    }
}

/// What a held rule applies to.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Subject {
    None,
    /// Each path that `segments` match below one of `roots`, and all that is in it.
    Paths {
        tool: FileTool,
        roots: Vec<PathBuf>,
        segments: Vec<Segment>,
        dirs_only: bool,
    },
    Program(BashPattern),
    /// A host pattern that is denied.
    Host(String),
}

impl Subject {
    pub fn file_tool(&self) -> Option<FileTool> {
        match self {
            Self::Paths { tool, .. } => Some(*tool),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ruling {
    /// As it was written.
    pub rule: String,
    pub origin: Origin,
    pub list: List,
    pub status: Status,
    pub reason: Cow<'static, str>,
    pub subject: Subject,
}

impl Ruling {
    pub fn new(
        rule: &str,
        origin: &Origin,
        list: List,
        status: Status,
        reason: impl Into<Cow<'static, str>>,
    ) -> Self {
        Self {
            rule: rule.to_owned(),
            origin: origin.clone(),
            list,
            status,
            reason: reason.into(),
            subject: Subject::None,
        }
    }
}
