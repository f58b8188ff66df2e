//! What a launch puts on disk, and takes away again.

use std::fs::{self, DirBuilder};
use std::hash::{BuildHasher, RandomState};
use std::os::fd::OwnedFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use rustix::fs::{FlockOperation, OFlags, flock};

use crate::base::environment::Environment;
use crate::base::path::open_canonical;
use crate::plan::Plan;
use crate::state::leftovers::{self, Kind, Leftovers};

pub struct Scratch {
    run_dir: PathBuf,
    pub leftovers: Arc<Leftovers>,
    /// Shared locks that keep another run from removing a placeholder which this one was granted.
    in_use: Vec<OwnedFd>,
}

impl Scratch {
    pub fn create(environment: &Environment) -> Result<Self> {
        leftovers::remove_abandoned(environment);
        let leftovers = Leftovers::create(environment)
            .context("cannot start the list of this run's temporary files")?;
        let mut scratch = Self {
            run_dir: PathBuf::new(),
            leftovers: Arc::new(leftovers),
            in_use: Vec::new(),
        };
        let temp = environment
            .path_var("TMPDIR")
            .and_then(|temp| temp.canonicalize().ok())
            .unwrap_or_else(|| "/tmp".into());
        // The name is recorded before it is taken, so no other run may draw it. tempfile's
        // generator is seeded from the clock, and RandomState's by the kernel.
        let random = RandomState::new().hash_one(()) >> 16;
        scratch.run_dir = temp.join(format!("permbox-{random:012x}"));
        scratch.leftovers.note(&scratch.run_dir, Kind::Temp);
        let made = DirBuilder::new().mode(0o700).create(&scratch.run_dir);
        made.with_context(|| {
            let temp = temp.display();
            format!("cannot make a temp folder in {temp}; set TMPDIR to a writable one")
        })?;
        Ok(scratch)
    }

    pub fn run_dir(&self) -> &Path {
        &self.run_dir
    }

    pub fn write_files(&mut self, plan: &Plan) -> Result<()> {
        for (path, content) in &plan.files {
            let written = fs::create_dir_all(path.parent().unwrap_or(path))
                .and_then(|()| fs::write(path, content));
            written.with_context(|| format!("cannot write {}", path.display()))?;
        }
        for tree in plan.policy.floor.iter().filter(|tree| tree.create) {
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
            self.leftovers.note(folder, Kind::Placeholder);
            fs::create_dir(folder)?;
        }
        let folder = open_canonical(path, OFlags::DIRECTORY, 0)?;
        flock(&folder, FlockOperation::NonBlockingLockShared)?;
        self.in_use.push(folder);
        Ok(())
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // Unlocked rather than closed, because the guard has copies.
        for folder in &self.in_use {
            let _ = flock(folder, FlockOperation::Unlock);
        }
        self.leftovers.close();
    }
}
