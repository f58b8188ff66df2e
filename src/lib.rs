//! The internals of the `permbox` command. The command line is the supported interface; this API is not.

mod base;
mod claude;
pub mod cli;
mod gate;
mod git;
mod guard;
mod launch;
mod plan;
mod policy;
mod protocol;
mod rules;
mod state;
mod supervisor;
mod sys;
mod tools;

/// The tables that the behaviour tests compare with the real client.
#[doc(hidden)]
pub mod for_tests {
    pub use crate::base::text::shell_word;
    pub use crate::claude::{flags, known_keys, settings_changes};
}

#[cfg(fuzzing)]
pub mod fuzz;
