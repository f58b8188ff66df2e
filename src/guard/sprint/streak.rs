//! Tells when a caller would gain from a sprint.

use std::time::Instant;

use libc::*;

use super::LAP;
use crate::guard::calls::FCHMODAT2;
use crate::sys::listener::Notification;

/// A sprint begins after this many calls in a row within one [`LAP`].
const PACE: u32 = 8;

#[derive(Default)]
pub struct Streak {
    thread: i32,
    calls: u32,
    processor: usize,
    /// How many of the calls came on another processor than the one before.
    hops: u32,
    since: Option<Instant>,
    pub not_before: Option<Instant>,
}

impl Streak {
    pub fn is_due(
        &mut self,
        call: Notification,
        processor: usize,
        now: impl Fn() -> Instant,
    ) -> bool {
        if call.thread != self.thread || !is_brief(call.number) {
            (self.thread, self.calls, self.since) = (call.thread, 0, None);
            return false;
        }
        self.hops += u32::from(std::mem::replace(&mut self.processor, processor) != processor);
        self.calls = (self.calls + 1) % PACE;
        if self.calls != 1 {
            return false;
        }
        let (now, hops) = (now(), std::mem::take(&mut self.hops));
        self.since.replace(now).is_some_and(|then| now - then < LAP)
            && hops >= PACE / 4
            && self.not_before.is_none_or(|rested| now >= rested)
    }
}

/// Whether the handler of this call neither walks a tree, nor waits for a peer, nor starts a thread.
#[allow(non_upper_case_globals)]
pub fn is_brief(number: c_long) -> bool {
    #[cfg(target_arch = "x86_64")]
    if let SYS_open | SYS_creat | SYS_mkdir | SYS_unlink | SYS_rmdir | SYS_symlink | SYS_chmod
    | SYS_chown | SYS_lchown = number
    {
        return true;
    }
    matches!(
        number,
        SYS_openat
            | SYS_mkdirat
            | SYS_unlinkat
            | SYS_symlinkat
            | SYS_utimensat
            | SYS_fchmod
            | SYS_fchmodat
            | FCHMODAT2
            | SYS_fchown
            | SYS_fchownat
            | SYS_fsetxattr
    )
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// How many of 100 calls, `gap` apart, ask for a sprint. `nth` gives each one's thread, number and processor.
    fn sprints(mut streak: Streak, gap: Duration, nth: impl Fn(u32) -> (i32, i64, u32)) -> usize {
        let start = Instant::now();
        let is_due = |&id: &u32| {
            let (thread, number, processor) = nth(id);
            let call = Notification {
                id: id.into(),
                thread,
                number,
                arguments: [0; 6],
            };
            streak.is_due(call, processor as usize, || start + gap * id)
        };
        (0..100).filter(is_due).count()
    }

    #[test]
    fn only_a_quick_lone_caller_that_changes_processors_gets_a_sprint() {
        let (quick, open) = (LAP / PACE / 2, SYS_openat);
        let fresh = Streak::default;
        let hopping = |call| (7, open, call % 2);
        assert!(sprints(fresh(), quick, hopping) > 0);

        assert_eq!(sprints(fresh(), quick * 4, hopping), 0, "slow");
        assert_eq!(sprints(fresh(), quick, |_| (7, open, 0)), 0, "busy machine");
        let in_turn = |call: u32| (7 + (call / 5 % 2).cast_signed(), open, call % 2);
        assert_eq!(sprints(fresh(), quick, in_turn), 0, "two callers");
        let connecting = |call| (7, SYS_connect, call % 2);
        assert_eq!(sprints(fresh(), quick, connecting), 0, "not brief");
        let resting = Streak {
            not_before: Some(Instant::now() + Duration::from_secs(3600)),
            ..fresh()
        };
        assert_eq!(sprints(resting, quick, hopping), 0, "after a poor sprint");
    }
}
