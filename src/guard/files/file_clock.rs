//! A moment, as each file system's own clock tells it. A file server's clock may differ from this
//! machine's by any amount, so file times are only compared with other times of their file system.

use std::path::Path;
use std::time::Duration;

use rustc_hash::FxHashMap;
use rustix::fs::OFlags;
use rustix::time::{ClockId, clock_gettime};

use crate::base::file_stat::{FileStat, Time};
use crate::base::path::open_canonical;

/// Reading two clocks takes a moment, so a smaller step cannot be told from none.
const SMALLEST_STEP: Duration = Duration::from_millis(20);

#[derive(Clone, Default)]
pub struct FileClocks(FxHashMap<u64, Reading>);

#[derive(Clone, Copy)]
struct Reading {
    /// No later than the file system's time when this was read.
    time: Time,
    /// This machine's clock at boot, in nanoseconds. It moves when that clock is set.
    boot_time: i128,
}

impl FileClocks {
    /// Reads the clock of the file system that `file` is on, from a new file in one of `folders`.
    /// Where none can be made, the time of the file's last change must do.
    pub fn read<'a>(&mut self, file: &FileStat, folders: impl Iterator<Item = &'a Path>) {
        let (device, boot_time) = (file.identity.device, boot_time());
        let new_file = |folder| open_canonical(folder, OFlags::TMPFILE | OFlags::WRONLY, 0o600);
        let mut made = folders.filter_map(|folder| new_file(folder).and_then(FileStat::of).ok());
        let probe = made.find(|made| made.identity.device == device);
        let time = probe.map_or(file.changed, |probe| probe.changed);
        self.0.insert(device, Reading { time, boot_time });
    }

    /// Whether this moment is known to be later than `time`, which is one of `file`'s.
    pub fn is_after(&self, file: &FileStat, time: Time) -> bool {
        self.0.get(&file.identity.device).is_some_and(|reading| {
            let was_set_back =
                || reading.boot_time - boot_time() > SMALLEST_STEP.as_nanos() as i128;
            time < reading.time && !was_set_back()
        })
    }
}

fn boot_time() -> i128 {
    let nanoseconds = |clock| {
        let time = clock_gettime(clock);
        i128::from(time.tv_sec) * 1_000_000_000 + i128::from(time.tv_nsec)
    };
    nanoseconds(ClockId::Realtime) - nanoseconds(ClockId::Boottime)
}
