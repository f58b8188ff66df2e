//! Only the workspace changes, and nothing that a run leaves is used outside.

mod cleanup;
mod home;
mod next_run;
mod system_calls;
