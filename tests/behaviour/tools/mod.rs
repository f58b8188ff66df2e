//! The subcommands that report and advise.

mod explain;
mod init;
mod lint;
mod transcripts;
mod verify;
