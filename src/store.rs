//! Where permbox keeps what it remembers about a project, and how a file is saved.

use std::fs::{DirBuilder, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use crate::environment::Environment;

/// The policy seals names that start like this, so that no sandbox can write to a file being saved.
pub const SAVE_PREFIX: &str = ".permbox-save-";

/// The state folder of the project whose workspace is `root`. It may not exist yet.
pub fn project_dir(environment: &Environment, root: &Path) -> PathBuf {
    let digest = digest(root.as_os_str().as_encoded_bytes());
    environment.state_dir().join("projects").join(&digest[..24])
}

/// SHA-256, in hexadecimal.
pub fn digest(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// Creates `path` and its parents, closed to other users.
pub fn create_private_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Replaces `path` in one step. A symlink is written through, and an existing file keeps its mode.
pub fn save(path: &Path, content: &[u8], new_file_mode: u32) -> io::Result<()> {
    let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let mut file = tempfile::Builder::new()
        .prefix(SAVE_PREFIX)
        .permissions(Permissions::from_mode(new_file_mode))
        .tempfile_in(path.parent().ok_or(io::ErrorKind::InvalidInput)?)?;
    if let Ok(existing) = path.metadata() {
        file.as_file().set_permissions(existing.permissions())?;
    }
    file.write_all(content)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(())
}
