//! What /proc says about the sandbox's processes, and about the guard's own descriptors.

use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::str::FromStr;

use parking_lot::Mutex;
use rustix::buffer::spare_capacity;
use rustix::fs::{self, AtFlags, Mode, OFlags};
use rustix::io::Errno;
use rustix::path::{Arg, DecInt};
use rustix::process::{Resource, getrlimit};

use super::path::PATH_MAX;
use crate::sys::Result;

/// How many threads' entries are kept open, and how many of the descriptor limit it takes to afford each.
const MOST_RECENT: u64 = 32;
const LIMIT_PER_RECENT: u64 = 32;

pub struct Proc {
    root: OwnedFd,
    own_descriptors: OwnedFd,
    /// Looking an entry up costs about as much as using it.
    recent: Vec<Mutex<Recent>>,
}

/// One thread's entries, in the order of [`Cached`]. They stay that thread's, and fail once it has
/// gone, even if another has its ID by then.
#[derive(Default)]
// A cache line each, since neighbours are often busy on different processors.
#[repr(align(64))]
struct Recent {
    thread: i32,
    entries: [Option<OwnedFd>; 4],
}

#[derive(Clone, Copy)]
enum Cached {
    Folder,
    Descriptors,
    Status,
    Name,
}

pub struct Status {
    /// Signals that wait for this thread, and for any thread of its process, and are not blocked.
    pub signals_for_thread: u64,
    pub signals_for_process: u64,
}

/// The fields of /proc/PID/stat that follow the name and state.
pub struct Lineage {
    pub parent: i32,
    pub group: i32,
    pub terminal: u64,
}

impl Proc {
    pub fn open() -> Result<Self> {
        let folder = |path| {
            fs::open(
                path,
                OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC,
                Mode::empty(),
            )
        };
        let limit = getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX);
        let slots = (limit / LIMIT_PER_RECENT).clamp(1, MOST_RECENT);
        Ok(Self {
            root: folder(c"/proc")?,
            own_descriptors: folder(c"/proc/self/fd")?,
            recent: (0..slots).map(|_| Mutex::default()).collect(),
        })
    }

    fn open_entry(&self, pid: i32, entry: &str, flags: OFlags) -> Result<OwnedFd> {
        let (path, flags) = (format!("{pid}/{entry}"), flags | OFlags::CLOEXEC);
        fs::openat(&self.root, path, flags, Mode::empty())
    }

    /// Runs `work` on one of a thread's entries. An error is always that of a fresh look.
    fn with<T>(
        &self,
        thread: i32,
        kept: Cached,
        work: impl Fn(&OwnedFd) -> Result<T>,
    ) -> Result<T> {
        let mut recent = self.recent[thread as usize % self.recent.len()].lock();
        if recent.thread != thread {
            *recent = Recent {
                thread,
                ..Recent::default()
            };
        }
        let entry = &mut recent.entries[kept as usize];
        if let Some(Ok(done)) = entry.as_ref().map(&work) {
            return Ok(done);
        }
        work(entry.insert(match kept {
            Cached::Folder => self.open_entry(thread, "", OFlags::PATH),
            Cached::Descriptors => self.open_entry(thread, "fd", OFlags::PATH),
            Cached::Name => self.open_entry(thread, "comm", OFlags::RDONLY),
            Cached::Status => self.open_entry(thread, "status", OFlags::RDONLY),
        }?))
    }

    /// Runs `work` on the nearest folder above `entry`, and the rest of its path.
    fn at<T>(
        &self,
        pid: i32,
        entry: &str,
        work: impl Fn(&OwnedFd, &str) -> Result<T>,
    ) -> Result<T> {
        match entry.strip_prefix("fd/") {
            Some(number) => self.with(pid, Cached::Descriptors, |folder| work(folder, number)),
            None => self.with(pid, Cached::Folder, |folder| work(folder, entry)),
        }
    }

    pub fn read(&self, pid: i32, entry: &str) -> Result<Vec<u8>> {
        read_whole(&self.open_entry(pid, entry, OFlags::RDONLY)?)
    }

    pub fn link(&self, pid: i32, entry: &str) -> Result<Vec<u8>> {
        self.at(pid, entry, |folder, name| read_link(folder, name))
    }

    /// An `O_PATH` descriptor for what a link such as `exe` or `fd/3` leads to.
    pub fn pin(&self, pid: i32, entry: &str) -> Result<OwnedFd> {
        self.at(pid, entry, |folder, name| {
            fs::openat(folder, name, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
        })
    }

    pub fn umask(&self, thread: i32) -> Result<u32> {
        let status = self.with(thread, Cached::Status, read_whole)?;
        Ok(field(&status, "Umask", 8)? as u32)
    }

    pub fn process_of(&self, thread: i32) -> Result<i32> {
        let status = self.with(thread, Cached::Status, read_whole)?;
        Ok(field(&status, "Tgid", 10)? as i32)
    }

    pub fn program_name(&self, process: i32) -> Result<Vec<u8>> {
        self.with(process, Cached::Name, read_whole)
    }

    pub fn status(&self, thread: i32) -> Result<Status> {
        let status = self.with(thread, Cached::Status, read_whole)?;
        let blocked = field(&status, "SigBlk", 16)?;
        Ok(Status {
            signals_for_thread: field(&status, "SigPnd", 16)? & !blocked,
            signals_for_process: field(&status, "ShdPnd", 16)? & !blocked,
        })
    }

    pub fn lineage(&self, pid: i32) -> Result<Lineage> {
        let stat = self.read(pid, "stat")?;
        // The name before it may hold anything, parentheses included.
        let name_end = memchr::memrchr(b')', &stat).ok_or(Errno::SRCH)?;
        let mut fields = stat[name_end + 1..]
            .split(|&byte| byte == b' ')
            .skip(2)
            .map(number::<i32>);
        let mut next = |skipped| fields.nth(skipped).flatten().ok_or(Errno::SRCH);
        let (parent, group, terminal) = (next(0)?, next(0)?, next(1)?);
        Ok(Lineage {
            parent,
            group,
            terminal: terminal.cast_unsigned().into(),
        })
    }

    /// The numbered entries of a folder such as `.` or `12/fd`.
    pub fn numbers(&self, folder: &str) -> Result<Vec<i32>> {
        let folder = fs::openat(
            &self.root,
            folder,
            OFlags::DIRECTORY | OFlags::CLOEXEC,
            Mode::empty(),
        )?;
        let entries = fs::Dir::new(folder)?.map_while(Result::ok);
        Ok(entries
            .filter_map(|entry| number(entry.file_name().to_bytes()))
            .collect())
    }

    pub fn is_own_thread(&self, thread: i32) -> bool {
        fs::statat(&self.root, format!("self/task/{thread}"), AtFlags::empty()).err()
            != Some(Errno::NOENT)
    }

    /// Whether `thread` runs in the sandbox. Fails if there is no such thread.
    ///
    /// Landlock lets the guard read these links only of processes in its own domain or below it.
    pub fn is_inside(&self, thread: i32) -> Result<bool> {
        match self.link(thread, "exe") {
            Ok(_) => Ok(!self.is_own_thread(thread)),
            // A zombie has no program, but passed the access check.
            Err(Errno::NOENT) => self.lineage(thread).map(|_| true).map_err(|_| Errno::SRCH),
            Err(_) => Ok(false),
        }
    }

    pub fn sandboxed_processes(&self) -> Result<impl Iterator<Item = i32>> {
        Ok(self
            .numbers(".")?
            .into_iter()
            .filter(|&pid| self.is_inside(pid) == Ok(true)))
    }

    /// The name that the kernel has for one of the guard's own descriptors.
    pub fn name_of(&self, file: BorrowedFd) -> Result<Vec<u8>> {
        read_link(&self.own_descriptors, DecInt::from_fd(file))
    }

    /// Opens the very file that `pinned` refers to, whatever has become of its name.
    pub fn reopen(&self, pinned: BorrowedFd, flags: OFlags) -> Result<OwnedFd> {
        let flags = flags.difference(OFlags::NOFOLLOW | OFlags::CREATE) | OFlags::CLOEXEC;
        fs::openat(
            &self.own_descriptors,
            DecInt::from_fd(pinned),
            flags,
            Mode::empty(),
        )
    }
}

fn read_whole(file: &OwnedFd) -> Result<Vec<u8>> {
    let mut content = Vec::with_capacity(2048);
    loop {
        let offset = content.len() as u64;
        rustix::io::pread(file, spare_capacity(&mut content), offset)?;
        // These files end at the first short read.
        if content.len() < content.capacity() {
            return Ok(content);
        }
        content.reserve(content.len());
    }
}

fn read_link(folder: &OwnedFd, name: impl Arg) -> Result<Vec<u8>> {
    let mut buffer = [MaybeUninit::uninit(); PATH_MAX];
    let (target, _) = fs::readlinkat_raw(folder, name, &mut buffer)?;
    // There is room for a relative path to follow.
    let mut link = Vec::with_capacity(target.len() + 128);
    link.extend_from_slice(target);
    Ok(link)
}

/// The value of a `Name:\tvalue` line, other than the first, in `status` or `fdinfo`.
pub fn field(text: &[u8], name: &str, radix: u32) -> Result<u64> {
    let mut lines = memchr::memchr_iter(b'\n', text).map(|end| &text[end + 1..]);
    let rest = lines.find_map(|line| line.strip_prefix(name.as_bytes())?.strip_prefix(b":\t"));
    let value = rest
        .ok_or(Errno::SRCH)?
        .split(|&byte| byte == b'\n')
        .next()
        .unwrap_or_default();
    let value = str::from_utf8(value).map_err(|_| Errno::SRCH)?;
    u64::from_str_radix(value, radix).map_err(|_| Errno::SRCH)
}

pub fn number<T: FromStr>(digits: &[u8]) -> Option<T> {
    str::from_utf8(digits).ok()?.parse().ok()
}
#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn kept_entries_follow_their_thread_and_end_with_it() {
        let mut shell = Command::new("sh");
        let shell = shell.stdin(Stdio::piped()).stdout(Stdio::piped());
        let (proc, mut shell) = (Proc::open().unwrap(), shell.spawn().unwrap());
        let pid = shell.id().cast_signed();
        for (mask, folder, file) in [(0o27, "/", "/dev/null"), (0o2, "/dev", "/dev/zero")] {
            let line =
                format!("umask {mask:o}; cd {folder}; exec 7<{file}; exec sh -c 'echo; exec sh'\n");
            shell
                .stdin
                .as_mut()
                .unwrap()
                .write_all(line.as_bytes())
                .unwrap();
            shell.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
            assert_eq!(proc.umask(pid), Ok(mask));
            assert_eq!(proc.link(pid, "cwd").unwrap(), folder.as_bytes());
            assert_eq!(proc.link(pid, "fd/7").unwrap(), file.as_bytes());
        }
        assert_eq!(proc.link(pid, "fd/99"), Err(Errno::NOENT));
        shell.wait().unwrap();
        assert!(proc.umask(pid).is_err() && proc.link(pid, "cwd").is_err());
    }
}
