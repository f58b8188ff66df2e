//! What a launch puts on disk, and takes away again.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::{FlockOperation, OFlags, flock};

use super::plan::Plan;
use crate::environment::Environment;
use crate::pinned::{open_canonical, path_of};

pub struct Scratch {
    run_dir: PathBuf,
    /// Folders that had to exist for Landlock to grant them, parents first.
    stand_ins: Vec<PathBuf>,
    /// Shared locks that keep another run from removing a stand-in which this one was granted.
    in_use: Vec<File>,
}

impl Scratch {
    pub fn create(environment: &Environment) -> Result<Self> {
        let temp = environment
            .path_var("TMPDIR")
            .and_then(|temp| temp.canonicalize().ok())
            .unwrap_or_else(|| "/tmp".into());
        let run_dir = tempfile::Builder::new()
            .prefix("permbox-")
            .permissions(fs::Permissions::from_mode(0o700))
            .tempdir_in(&temp);
        let run_dir = run_dir.with_context(|| {
            format!(
                "cannot make a temp folder in {}; set TMPDIR to a writable one",
                temp.display()
            )
        })?;
        Ok(Self {
            run_dir: run_dir.keep(),
            stand_ins: Vec::new(),
            in_use: Vec::new(),
        })
    }

    pub fn run_dir(&self) -> &Path {
        &self.run_dir
    }

    pub fn furnish(&mut self, plan: &Plan) -> Result<()> {
        for (path, content) in &plan.files {
            let written = fs::create_dir_all(path.parent().unwrap_or(path))
                .and_then(|()| fs::write(path, content));
            written.with_context(|| format!("cannot write {}", path.display()))?;
        }
        for tree in plan.policy.floor().iter().filter(|tree| tree.create) {
            // A cache that cannot be made is simply not granted.
            let _ = self.make_stand_in(&tree.path);
        }
        Ok(())
    }

    fn make_stand_in(&mut self, path: &Path) -> std::io::Result<()> {
        let missing: Vec<_> = path
            .ancestors()
            .take_while(|folder| folder.symlink_metadata().is_err())
            .collect();
        for folder in missing.into_iter().rev() {
            fs::create_dir(folder)?;
            self.stand_ins.push(folder.to_owned());
        }
        let folder = File::open(path)?;
        flock(&folder, FlockOperation::NonBlockingLockShared)?;
        self.in_use.push(folder);
        Ok(())
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        remove_tree(&self.run_dir);
        // Unlocked rather than closed, because the guard has copies.
        for folder in &self.in_use {
            let _ = flock(folder, FlockOperation::Unlock);
        }
        for path in self.stand_ins.iter().rev() {
            if let Ok(folder) = File::open(path)
                && flock(&folder, FlockOperation::NonBlockingLockExclusive).is_ok()
            {
                // This fails, as it should, once a tool has put something there.
                let _ = fs::remove_dir(path);
            }
        }
    }
}

/// Removes what the sandbox left at the canonical `path`, following no symlink.
pub fn remove_tree(path: &Path) {
    if fs::remove_dir(path).is_ok()
        || fs::remove_file(path).is_ok()
        || fs::remove_dir_all(path).is_ok()
    {
        return;
    }
    // Go's module cache, for one, is made of read-only folders.
    let mut folders = vec![path.to_owned()];
    while let Some(folder) = folders.pop() {
        if let Ok(pinned) = open_canonical(&folder, OFlags::PATH | OFlags::DIRECTORY, 0)
            && fs::set_permissions(path_of(&pinned), fs::Permissions::from_mode(0o700)).is_ok()
        {
            let entries = fs::read_dir(path_of(&pinned))
                .into_iter()
                .flatten()
                .flatten();
            folders.extend(entries.map(|entry| folder.join(entry.file_name())));
        }
    }
    let _ = fs::remove_dir_all(path);
}
