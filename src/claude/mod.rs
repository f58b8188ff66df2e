//! All knowledge of Claude Code: its settings, rule syntax and command line.

mod bash_pattern;
pub mod commands;
mod decision;
mod editor;
pub mod flags;
pub mod hook;
mod invocation;
pub mod json;
mod keys;
pub mod known_keys;
mod managed;
mod path_pattern;
mod prepare;
mod read_only;
mod repository;
pub mod results;
mod rule;
pub mod schema;
mod settings;
pub mod shell;
mod source;
pub mod transcript;

pub use bash_pattern::{BashKind, BashPattern, base_name, global_options, matches_pieces};
pub use decision::{Decision, decide, names_tool};
pub use editor::SettingsFile;
pub use invocation::Invocation;
pub use keys::ignored_keys;
pub use managed::{MANAGED_DIR, Managed};
pub use path_pattern::{Anchor, Glob, PathPattern, Segment, fold};
pub use prepare::{Prepared, literal_pattern, prepare};
pub use read_only::{after_phrase, is_read_only};
pub use repository::Repository;
pub use rule::{Effect, FileTool, Form, Origin, Rule, Scope, host_of, split_rule};
pub use settings::{LOCAL_FILE, PROJECT_FILE, Settings};
pub use source::{Damage, Entry, Remark, SandboxPath, Source, resolve};

#[cfg(test)]
mod tests;
