//! Tests that drive the `permbox` binary as a user would. `support` explains the set-up.

mod support;

mod client;
mod client_settings;
mod configuration;
mod denials;
mod descriptors;
mod docs;
mod exemptions;
mod explain;
mod fail_on_denial;
mod faults;
mod fidelity;
mod files;
mod git;
mod harness;
mod history;
mod home;
mod homes;
mod init;
mod launcher;
mod lint;
mod network;
mod next_run;
mod planting;
mod programs;
mod races;
mod side_doors;
mod sprints;
mod together;
mod toolchains;
mod verify;
