//! Tests that drive the `permbox` binary as a user would, with one folder for each promise.
//! `support` explains the set-up.

mod support;

mod denied_files;
mod everyday_work;
mod harness;
mod install;
mod layers;
mod network;
mod nothing_silent;
mod protected_files;
mod tools;
mod workspace_only;
