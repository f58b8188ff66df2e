//! Lets what the sandbox sent just before it ended arrive, as the kernel would without a relay.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

const STALL_LIMIT: Duration = Duration::from_secs(1);
const TOTAL_LIMIT: Duration = Duration::from_secs(30);

static UNDELIVERED: Mutex<usize> = Mutex::new(0);
static ALL_DELIVERED: Condvar = Condvar::new();
static HAS_MOVED: AtomicBool = AtomicBool::new(false);

/// Held by a connection for as long as it may have bytes from the sandbox to pass on.
pub struct Delivery(());

impl Delivery {
    pub fn begin() -> Self {
        *UNDELIVERED.lock() += 1;
        Self(())
    }
}

impl Drop for Delivery {
    fn drop(&mut self) {
        let mut undelivered = UNDELIVERED.lock();
        *undelivered -= 1;
        if *undelivered == 0 {
            ALL_DELIVERED.notify_all();
        }
    }
}

pub fn note_progress() {
    HAS_MOVED.store(true, Ordering::Relaxed);
}

/// Waits for this process's deliveries while they make progress. Call it once the sandbox is dead.
pub fn drain() {
    let started = Instant::now();
    loop {
        HAS_MOVED.store(false, Ordering::Relaxed);
        let is_unfinished = ALL_DELIVERED
            .wait_while_for(&mut UNDELIVERED.lock(), |count| *count > 0, STALL_LIMIT)
            .timed_out();
        if !is_unfinished || !HAS_MOVED.load(Ordering::Relaxed) || started.elapsed() > TOTAL_LIMIT {
            return;
        }
    }
}
