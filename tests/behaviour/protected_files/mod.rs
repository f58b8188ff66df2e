//! No hook or setting is planted without the user's yes.

mod git_config;
mod git_history;
mod hooks;
mod planting;
