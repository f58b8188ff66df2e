//! A path that the sandbox may reach, and why.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::base::denial::BUILT_IN;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Purpose {
    Workspace,
    /// The git directory of a linked worktree or a submodule.
    Git,
    /// By a flag, a config file, a profile or Claude Code's settings.
    Requested,
    Claude,
    /// Named by a hook, a helper or an MCP server.
    Hook,
    Cache,
    Temp,
    Toolchain,
    Dotfile,
    Kernel,
    System,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Grant {
    #[serde(serialize_with = "lossy")]
    pub path: PathBuf,
    pub writable: bool,
    pub purpose: Purpose,
    /// A flag, a file or a profile; `None` for permbox's defaults.
    #[serde(
        serialize_with = "source_or_built_in",
        deserialize_with = "named_source"
    )]
    pub source: Option<Arc<str>>,
}

pub fn lossy<S: serde::Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&path.to_string_lossy())
}

pub fn source_or_built_in<S: serde::Serializer>(
    source: &Option<Arc<str>>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(source.as_deref().unwrap_or(BUILT_IN))
}

fn named_source<'de, D: serde::Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<Arc<str>>, D::Error> {
    Ok(Some(Arc::<str>::deserialize(deserializer)?).filter(|name| **name != *BUILT_IN))
}
