//! Compiles the table of system calls into two seccomp filters.
//!
//! seccompiler compiles the rows that always give `EPERM`. It has no user notification, one errno
//! a filter and no x32 check, so the other rows are assembled by hand.

use libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W,
    sock_filter,
};
use seccompiler::{BackendError, BpfProgram, SeccompAction, SeccompFilter};

use super::calls::{self, Action, Row};

#[cfg(target_arch = "x86_64")]
const NATIVE_ARCH: u32 = 0xc000_003e;
#[cfg(target_arch = "aarch64")]
const NATIVE_ARCH: u32 = 0xc000_00b7;

// Offsets into `struct seccomp_data`.
const NUMBER: u32 = 0;
const ARCH: u32 = 4;
const ARGUMENTS: u32 = 16;

/// A conditional jump skips at most 255 instructions. Some are left for the long jumps before it.
const REACH: usize = 250;

fn is_plain_denial(row: &Row) -> bool {
    row.tests.is_empty() && matches!(row.action, Action::Fail(libc::EPERM))
}

/// The filter for the rows that always give `EPERM`.
pub fn compile_denials(rows: &[Row]) -> Result<Vec<sock_filter>, BackendError> {
    let denied = rows.iter().filter(|row| is_plain_denial(row));
    let rules = denied.map(|row| (row.number, Vec::new())).collect();
    let (refusal, arch) = (
        SeccompAction::Errno(libc::EPERM as u32),
        std::env::consts::ARCH.try_into()?,
    );
    let program = BpfProgram::try_from(SeccompFilter::new(
        rules,
        SeccompAction::Allow,
        refusal,
        arch,
    )?)?;
    let convert = |seccompiler::sock_filter { code, jt, jf, k }| sock_filter { code, jt, jf, k };
    Ok(program.into_iter().map(convert).collect())
}

/// The filter for the other `rows`, which are sorted by number. The first row that applies wins.
///
/// Every launch waits for the kernel to compile it, so it is kept short.
pub fn compile(rows: &[Row]) -> Vec<sock_filter> {
    let mut code = Assembler::default();
    let search = code.search(&ranges(rows));
    code.fall_into(search);
    let native = code.load(NUMBER);
    let foreign = code.finish(libc::SECCOMP_RET_KILL_PROCESS);
    code.branch(BPF_JEQ, NATIVE_ARCH, native, foreign);
    code.load(ARCH);
    code.0.reverse();
    code.0
}

/// What becomes of the calls from some number up to the next range's.
#[derive(Clone, Copy)]
enum Fate<'a> {
    Always(u32),
    Depends(&'a [Row]),
}

fn ranges(rows: &[Row]) -> Vec<(u32, Fate<'_>)> {
    let allowed = Fate::Always(libc::SECCOMP_RET_ALLOW);
    let mut ranges = vec![(0, allowed)];
    let mut begin = |number, fate| {
        ranges.pop_if(|(start, _)| *start == number);
        match (ranges.last(), fate) {
            (Some(&(_, Fate::Always(before))), Fate::Always(now)) if before == now => {}
            _ => ranges.push((number, fate)),
        }
    };
    let calls = rows.chunk_by(|a, b| a.number == b.number);
    for rows in calls.filter(|rows| !is_plain_denial(&rows[0])) {
        let (first, number) = (&rows[0], rows[0].number as u32);
        match first.tests.is_empty() {
            true => begin(number, Fate::Always(verdict(first.action))),
            false => begin(number, Fate::Depends(rows)),
        }
        begin(number + 1, allowed);
    }
    // Also catches x32, whose numbers have bit 30 set. -1 is how a tracer skips a call.
    let missing = verdict(Action::Fail(libc::ENOSYS));
    begin(calls::FIRST_UNREVIEWED, Fate::Always(missing));
    ranges
}

fn verdict(action: Action) -> u32 {
    match action {
        Action::Fail(errno) => libc::SECCOMP_RET_ERRNO | errno as u32,
        Action::Trap(_) => libc::SECCOMP_RET_USER_NOTIF,
    }
}

/// Writes a program from its end to its start, so that each jump's target is known already.
#[derive(Default)]
struct Assembler(Vec<sock_filter>);

/// How many instructions come after the one that is meant.
type Label = usize;

impl Assembler {
    /// A binary search for the range of the number that is loaded.
    fn search(&mut self, ranges: &[(u32, Fate)]) -> Label {
        match *ranges {
            [(_, Fate::Always(verdict))] => self.finish(verdict),
            [(_, Fate::Depends(rows))] => {
                let allowed = self.finish(libc::SECCOMP_RET_ALLOW);
                (rows.iter()).rfold(allowed, |next, row| self.row(row, next))
            }
            _ => {
                let (low, high) = ranges.split_at(ranges.len() / 2);
                let (above, below) = (self.search(high), self.search(low));
                self.branch(BPF_JGE, high[0].0, above, below)
            }
        }
    }

    /// Returns the row's action if all its tests hold, and goes to `next` otherwise.
    fn row(&mut self, row: &Row, next: Label) -> Label {
        let taken = self.finish(verdict(row.action));
        row.tests.iter().rfold(taken, |rest, test| {
            let (equal, unequal) = if test.equal {
                (rest, next)
            } else {
                (next, rest)
            };
            self.branch(BPF_JEQ, test.value, equal, unequal);
            if test.mask != u32::MAX {
                self.emit(BPF_ALU | BPF_AND | BPF_K, test.mask, [0, 0]);
            }
            // Only the low half is tested: the kernel ignores the rest of an `int` argument.
            self.load(ARGUMENTS + 8 * test.argument)
        })
    }

    fn load(&mut self, offset: u32) -> Label {
        self.emit(BPF_LD | BPF_W | BPF_ABS, offset, [0, 0])
    }

    fn finish(&mut self, verdict: u32) -> Label {
        let code = BPF_RET | BPF_K;
        let known =
            (self.0.iter()).rposition(|known| (known.code.into(), known.k) == (code, verdict));
        known
            .filter(|&label| self.distance(label) < REACH / 2)
            .unwrap_or_else(|| self.emit(code, verdict, [0, 0]))
    }

    fn branch(&mut self, comparison: u32, k: u32, taken: Label, otherwise: Label) -> Label {
        let targets = [taken, otherwise].map(|label| match self.distance(label) {
            ..REACH => label,
            _ => self.fall_into(label),
        });
        let skips = targets.map(|label| self.distance(label) as u8);
        self.emit(BPF_JMP | comparison | BPF_K, k, skips)
    }

    /// Has the instruction that is written next lead to `target`.
    fn fall_into(&mut self, target: Label) -> Label {
        match self.distance(target) {
            0 => target,
            distance => self.emit(BPF_JMP | BPF_JA, distance as u32, [0, 0]),
        }
    }

    fn distance(&self, target: Label) -> usize {
        self.0.len() - 1 - target
    }

    fn emit(&mut self, code: u32, k: u32, [jt, jf]: [u8; 2]) -> Label {
        let code = code as u16;
        self.0.push(sock_filter { code, jt, jf, k });
        self.0.len() - 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::guard::calls::{self, Test};
    use crate::plan::walls::{Namespaces, Walls};

    fn interpret(program: &[sock_filter], arch: u32, number: u32, arguments: [u32; 6]) -> u32 {
        let (mut accumulator, mut next) = (0, 0);
        loop {
            let sock_filter { code, jt, jf, k } = program[next];
            let jump = |taken: bool| usize::from(if taken { jt } else { jf });
            next += 1;
            match u32::from(code) {
                code if code == BPF_RET | BPF_K => return k,
                code if code == BPF_LD | BPF_W | BPF_ABS => {
                    accumulator = match k {
                        NUMBER => number,
                        ARCH => arch,
                        _ => arguments[(k - ARGUMENTS) as usize / 8],
                    }
                }
                code if code == BPF_ALU | BPF_AND => accumulator &= k,
                code if code == BPF_JMP | BPF_JA => next += k as usize,
                code if code == BPF_JMP | BPF_JEQ => next += jump(accumulator == k),
                code if code == BPF_JMP | BPF_JGE => next += jump(accumulator >= k),
                code => panic!("unknown instruction {code:#x}"),
            }
        }
    }

    #[test]
    fn the_filter_does_what_the_table_says() {
        let mut random = fastrand::Rng::with_seed(1);
        for variant in 0..48 {
            let walls = Walls {
                guard: variant & 1 != 0,
                scoped_signals: variant & 2 != 0,
                scoped_sockets: variant & 4 != 0,
                borrows_sockets: variant & 8 != 0,
                namespaces: [Namespaces::None, Namespaces::Network, Namespaces::All][variant / 16],
            };
            let rows = calls::table(&walls);
            let programs = [compile(&rows), compile_denials(&rows).unwrap()];
            let tests = rows.iter().flat_map(|row| &row.tests);
            let values: Vec<u32> = tests.flat_map(|test| [test.value, test.mask, 0]).collect();
            for number in 0..calls::FIRST_UNREVIEWED {
                let own: Vec<_> = rows
                    .iter()
                    .filter(|row| row.number == i64::from(number))
                    .collect();
                for _ in 0..if own.is_empty() { 1 } else { 500 } {
                    let arguments = [(); 6].map(|()| values[random.usize(..values.len())]);
                    let holds = |test: &Test| {
                        (arguments[test.argument as usize] & test.mask == test.value) == test.equal
                    };
                    let expected = match own
                        .iter()
                        .find(|row| row.tests.iter().all(holds))
                        .map(|row| row.action)
                    {
                        None => libc::SECCOMP_RET_ALLOW,
                        Some(Action::Trap(_)) => libc::SECCOMP_RET_USER_NOTIF,
                        Some(Action::Fail(errno)) => libc::SECCOMP_RET_ERRNO | errno as u32,
                    };
                    // Of stacked filters, the kernel takes the lowest action.
                    let verdicts = programs
                        .iter()
                        .map(|program| interpret(program, NATIVE_ARCH, number, arguments));
                    assert_eq!(verdicts.min(), Some(expected), "call {number}");
                }
            }
        }
    }

    #[test]
    fn other_entry_points_and_newer_calls_are_closed() {
        let program = compile(&calls::table(&Walls::default()));
        let missing = libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32;
        let read = libc::SYS_read as u32;
        let verdict = |arch, number| interpret(&program, arch, number, [0; 6]);
        assert_eq!(verdict(NATIVE_ARCH, read), libc::SECCOMP_RET_ALLOW);
        assert_eq!(verdict(NATIVE_ARCH, read | 0x4000_0000), missing, "x32");
        assert_eq!(verdict(NATIVE_ARCH, calls::FIRST_UNREVIEWED), missing);
        assert_eq!(
            verdict(0x4000_0003, read),
            libc::SECCOMP_RET_KILL_PROCESS,
            "i386"
        );
    }
}
