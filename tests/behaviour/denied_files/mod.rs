//! A denied file stays denied, by name, for the whole run.

mod concurrent_runs;
mod descriptors;
mod exemptions;
mod hard_links;
mod paths;
mod programs;
mod races;
mod rule_sources;
mod server_settings;
