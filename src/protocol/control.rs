//! The messages about the command's start, signals, stops and end.

use std::io;

use anyhow::anyhow;
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

/// From the supervisor to the guard: a signal for the command.
#[derive(Serialize, Deserialize)]
pub struct Relay {
    pub signal: i32,
    /// How many of the command's stops the supervisor had heard of.
    pub stops_seen: u64,
}

/// From the guard to the supervisor.
#[derive(Serialize, Deserialize)]
pub enum Event {
    Failed(Failure),
    Started,
    Stopped(i32),
    Continued,
    /// Sent once nothing else is left running.
    Exited(u8),
}

#[derive(Serialize, Deserialize)]
pub enum Failure {
    Namespaces(Refusal),
    /// The guard cannot work on this host.
    Guard(String),
    Other(String),
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        Self::Other(format!("{:#}", explain(error)))
    }
}

/// A set-up that failed, and what is left to try.
#[derive(serde::Serialize, serde::Deserialize)]
pub struct Refusal {
    pub reason: String,
    pub network_works: bool,
}

/// The status when permbox itself refuses or fails.
pub const FAILED: u8 = 125;

/// Adds the way out to an error that a full process table has caused.
pub fn explain(error: anyhow::Error) -> anyhow::Error {
    let is_full = error.downcast_ref() == Some(&Errno::AGAIN)
        || error
            .downcast_ref::<io::Error>()
            .and_then(Errno::from_io_error)
            == Some(Errno::AGAIN);
    match is_full {
        true => anyhow!(
            "{error:#}; no more processes or threads can start, so end some, or raise `ulimit -u` or the container's limit"
        ),
        false => error,
    }
}
