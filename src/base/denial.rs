//! One refusal, as the guard and the gate report it.

use serde::{Deserialize, Serialize};

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::AsRefStr,
)]
#[strum(serialize_all = "lowercase")]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Read,
    Write,
    Exec,
    Connect,
    Tool,
}

/// Why something is refused, and the narrowest way to allow it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Cause {
    /// The rule as it was written, or a few words naming the default that applied.
    pub rule: String,
    /// `file:line`, a flag, a profile, or [`BUILT_IN`].
    pub source: String,
    pub fix: String,
}

/// The source of a refusal that no setting asked for.
pub const BUILT_IN: &str = "permbox";

impl Cause {
    pub fn built_in(rule: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            rule: rule.into(),
            source: BUILT_IN.to_owned(),
            fix: fix.into(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Denial {
    pub kind: Kind,
    /// An absolute path, a command line, `host:port` or a socket's name. The sandbox chose it.
    pub target: String,
    /// The name of the program that was refused. The sandbox chose it.
    pub program: String,
    #[serde(flatten)]
    pub cause: Cause,
}
