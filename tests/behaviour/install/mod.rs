//! What a user reads and copies to set permbox up.

mod docs;
mod setup_files;
