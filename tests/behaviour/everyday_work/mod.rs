//! Everyday work is unchanged, with no flags.

mod api_host;
mod client;
mod client_settings;
mod faults;
mod git;
mod launcher;
mod same_results;
mod stalls;
mod toolchains;
