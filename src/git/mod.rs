//! What permbox knows of git: repositories, configuration, history, and which changes are harmless.

pub mod checkouts;
pub mod config;
pub mod config_changes;
pub mod excludes;
pub mod history;
pub mod pointer;
pub mod repository;
pub mod steps;
