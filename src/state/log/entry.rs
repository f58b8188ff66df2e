//! One line of the denial log.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::base::denial::Denial;
use crate::state::VERSION;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    /// When it first happened.
    pub time: Timestamp,
    #[serde(flatten)]
    pub denial: Denial,
    /// How often. It stays 1 in the file until the run ends.
    pub count: u64,
    pub class: Class,
    pub version: u32,
}

/// How much attention an entry deserves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Class {
    /// Reported, and fails `--fail-on-denial`.
    Denied,
    /// Listed in `expected_denials`.
    Expected,
    /// A known probe whose refusal changes nothing.
    Harmless,
    /// No refusal: a deny rule that was added during the run and needs a restart.
    Pending,
}

impl Entry {
    pub fn now(denial: Denial, class: Class) -> Self {
        Self {
            time: Timestamp::now(),
            denial,
            count: 1,
            class,
            version: VERSION,
        }
    }

    /// The entry as it is stored, with its line ending.
    pub fn line(&self) -> String {
        let json = serde_json::to_string(self).expect("an entry holds only text and numbers");
        json + "\n"
    }
}

#[cfg(test)]
pub fn sample(kind: crate::base::denial::Kind, target: &str) -> Denial {
    Denial {
        kind,
        target: target.to_owned(),
        program: "cat".to_owned(),
        cause: crate::base::denial::Cause::built_in("a rule", "a fix"),
    }
}
