//! What every part shares: paths, files, JSON, text, and the relay of bytes between sockets.

pub mod denial;
pub mod domain;
pub mod environment;
pub mod file_stat;
pub mod files;
pub mod json;
pub mod path;
pub mod procfs;
pub mod relay;
pub mod remove;
pub mod resolve;
pub mod shell;
pub mod text;
