//! Claude Code's settings, rule syntax and command line.

pub mod commands;
pub mod editor;
pub mod flags;
pub mod hook;
pub mod hosts;
pub mod invocation;
pub mod keys;
pub mod known_keys;
pub mod managed;
pub mod prepare;
pub mod providers;
pub mod results;
pub mod rule;
pub mod schema;
pub mod settings;
pub mod settings_changes;
pub mod source;
pub mod state_file;
#[cfg(test)]
mod tests;
pub mod transcripts;
