//! Creating files under the caller's umask.
//!
//! The kernel must apply it, because a default ACL overrides it, and Docker refuses to give each
//! thread a umask of its own. So the guard's threads take turns.

use parking_lot::{RwLock, RwLockWriteGuard};
use rustix::fs::Mode;

#[derive(Default)]
pub struct Umask {
    /// The guard's own umask, once it has set one.
    current: RwLock<Option<u32>>,
}

impl Umask {
    pub fn under<T>(&self, mask: u32, create: impl FnOnce() -> T) -> T {
        let mut current = self.current.read();
        if *current != Some(mask) {
            drop(current);
            let mut changing = self.current.write();
            rustix::process::umask(Mode::from_raw_mode(mask));
            *changing = Some(mask);
            current = RwLockWriteGuard::downgrade(changing);
        }
        let created = create();
        drop(current);
        created
    }
}
