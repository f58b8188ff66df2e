//! Every format that permbox stores.

pub mod config;
pub mod hosts;
pub mod leftovers;
pub mod log;
pub mod removed_files;
pub mod temp_ownership;

use crate::base::environment::Environment;
use crate::base::files::digest;
use std::path::{Path, PathBuf};

/// The state folder of the project whose workspace is `root`. It may not exist yet.
pub fn project_dir(environment: &Environment, root: &Path) -> PathBuf {
    let digest = digest(root.as_os_str().as_encoded_bytes());
    environment.state_dir().join("projects").join(&digest[..24])
}
