//! Changes to a file other than through `write`: its mode, owner, times, size and extended
//! attributes. Landlock sees none of them but the size, and that only from ABI 3.

use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use rustix::fs::{
    self, AtFlags, FileType, Gid, Mode, OFlags, Timespec, Timestamps, Uid, XattrFlags,
};
use rustix::io::Errno;

use super::held;
use super::judge::judge;
use super::locate::{self, Follow};
use crate::base::denial::Kind;
use crate::base::file_stat::FileStat;
use crate::base::path::{is_within, path_of};
use crate::guard::caller::{Caller, DONE, Name, Outcome, Reply};
use crate::policy::decide::Operation;
use crate::sys::Result;

const XATTR_NAME_LIMIT: usize = 256;
const XATTR_VALUE_LIMIT: u64 = 65536;

/// How a call names its file.
pub enum Subject {
    Descriptor(i32),
    /// Following a final symlink.
    Target(Name),
    /// Not following one.
    Link(Name),
    /// With `AT_` flags.
    Named(Name, i32),
}

impl Subject {
    /// A descriptor at `index` and a path after it, where a null path means the descriptor itself.
    pub fn optional_name(caller: &Caller, index: usize) -> Result<Self> {
        if caller.argument(index + 1) == 0 && caller.int(index) != libc::AT_FDCWD {
            return Ok(Self::Descriptor(caller.int(index)));
        }
        caller.name_at(index).map(Self::Target)
    }
}

/// What a change would do to the file.
#[derive(Clone, Copy, PartialEq)]
enum Effect {
    Content,
    Mode(u32),
    /// Could change who may read it.
    Access,
    Times,
    Harmless,
    None,
}

fn change(
    caller: &Caller,
    subject: Subject,
    effect: impl FnOnce(&FileStat) -> Effect,
    apply: impl FnOnce(BorrowedFd, &FileStat) -> Result<()>,
) -> Outcome {
    let guard = caller.guard;
    let (place, _lock) = locate::changing(caller, || match &subject {
        Subject::Descriptor(..0) => Err(Errno::BADF),
        Subject::Descriptor(descriptor) => locate::descriptor(caller, *descriptor),
        Subject::Target(name) => locate::locate(caller, name, Follow::Always),
        Subject::Link(name) => locate::locate(caller, name, Follow::BeforeSlash),
        Subject::Named(name, flags) => locate::locate_with(caller, name, *flags),
    })?;
    let found = place.existing()?;
    let (facts, effect) = (&found.facts, effect(&found.facts));
    let is_own_and_nameless = !place.named && {
        let held = held::rights(caller, &place, found);
        held.write || (held.read && facts.links == 0 && effect != Effect::Content)
    };
    if !is_own_and_nameless && !guard.files.terminals.is_own(facts) {
        // They are granted for their content alone, and root owns them even without capabilities.
        if matches!(
            facts.kind,
            FileType::CharacterDevice | FileType::BlockDevice
        ) || is_within(&place.path, "/proc".as_ref())
        {
            return match effect {
                Effect::Content => Err(Errno::INVAL),
                // Scripts touch their log file, which may be /dev/null.
                Effect::Times if place.path == Path::new("/dev/null") => DONE,
                _ => Err(Errno::PERM),
            };
        }
        let judged = judge(caller, &place);
        judged.require_name(Kind::Write)?;
        judged.permit(match effect {
            Effect::Content => Operation::Truncate,
            Effect::Mode(new) => Operation::SetMode {
                old: facts.permissions,
                new,
            },
            Effect::Access => Operation::SetAccess,
            Effect::Times | Effect::Harmless | Effect::None => Operation::SetMetadata,
        })?;
        judged.check_other_names(facts, Kind::Write)?;
        if effect != Effect::None && guard.files.unshare.is_needed(&judged, facts) {
            // The copy would be the caller's own, so the kernel's check on the original comes first.
            match effect {
                _ if effect != Effect::Content && facts.owner == guard.uid => {}
                Effect::Mode(_) | Effect::Access => return Err(Errno::PERM),
                _ => fs::access(path_of(found.file()), fs::Access::WRITE_OK)?,
            }
            return match guard.files.unshare.copy(&judged, true)? {
                Some(copy) => apply(copy.as_fd(), facts).and(DONE),
                None => Ok(Reply::Again),
            };
        }
    }
    caller.still_waiting()?;
    guard.files.hard_links.expect_change(facts, 0);
    apply(found.file(), facts).and(DONE)
}

pub fn chmod(caller: &Caller, subject: Subject, mode: u32) -> Outcome {
    change(
        caller,
        subject,
        |facts| match mode & 0o7777 == facts.permissions {
            true => Effect::None,
            false => Effect::Mode(mode),
        },
        |file, facts| {
            if facts.is_symlink() {
                return Err(Errno::OPNOTSUPP);
            }
            fs::chmod(path_of(file), Mode::from_raw_mode(mode & 0o7777))
        },
    )
}

/// The user and group are at `index` and after it.
pub fn chown(caller: &Caller, subject: Subject, index: usize) -> Outcome {
    let [user, group] =
        [index, index + 1].map(|index| Some(caller.mode(index)).filter(|&id| id != u32::MAX));
    let effect = |facts: &FileStat| {
        // Any chown clears the set-ID bits.
        match group.is_none_or(|group| group == facts.group) {
            true if facts.permissions & 0o6000 == 0 => Effect::None,
            true => Effect::Harmless,
            false => Effect::Access,
        }
    };
    change(caller, subject, effect, |file, _| {
        match fs::chownat(
            file,
            c"",
            user.map(Uid::from_raw),
            group.map(Gid::from_raw),
            AtFlags::EMPTY_PATH,
        ) {
            // A user namespace says this of IDs that it does not map; tools expect the other.
            Err(Errno::INVAL) => Err(Errno::PERM),
            result => result,
        }
    })
}

pub fn truncate(caller: &Caller, subject: Subject) -> Outcome {
    let length = u64::try_from(caller.argument(1).cast_signed()).map_err(|_| Errno::INVAL)?;
    change(
        caller,
        subject,
        |_| Effect::Content,
        |file, facts| match facts.kind {
            FileType::RegularFile => fs::ftruncate(
                caller
                    .guard
                    .proc
                    .reopen(file, OFlags::WRONLY | OFlags::NONBLOCK)?,
                length,
            ),
            FileType::Directory => Err(Errno::ISDIR),
            _ => Err(Errno::INVAL),
        },
    )
}

pub fn utimensat(caller: &Caller) -> Outcome {
    let times = read_times(caller, 2, 1)?;
    if times.iter().all(|time| time.tv_nsec == fs::UTIME_OMIT) {
        return DONE;
    }
    let subject = match (Subject::optional_name(caller, 0)?, caller.int(3)) {
        (Subject::Target(name), flags) => Subject::Named(name, flags),
        (descriptor, 0) => descriptor,
        _ => return Err(Errno::INVAL),
    };
    set_times(caller, subject, times)
}

/// With two `timeval`s at `index`.
#[cfg(target_arch = "x86_64")]
pub fn utimes(caller: &Caller, subject: Subject, index: usize) -> Outcome {
    set_times(caller, subject, read_times(caller, index, 1000)?)
}

#[cfg(target_arch = "x86_64")]
pub fn utime(caller: &Caller) -> Outcome {
    let times = match caller.argument(1) {
        0 => [NOW; 2],
        address => caller
            .words(address)?
            .map(|tv_sec| Timespec { tv_sec, tv_nsec: 0 }),
    };
    set_times(caller, Subject::Target(caller.name(0)?), times)
}

const NOW: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: fs::UTIME_NOW,
};

/// Two pairs of seconds and fractions, each fraction being `unit` nanoseconds.
fn read_times(caller: &Caller, index: usize, unit: i64) -> Result<[Timespec; 2]> {
    let time = |tv_sec, fraction: i64| Timespec {
        tv_sec,
        tv_nsec: fraction.saturating_mul(unit),
    };
    Ok(match caller.argument(index) {
        0 => [NOW; 2],
        address => caller
            .words(address)
            .map(|[a, b, c, d]| [time(a, b), time(c, d)])?,
    })
}

fn set_times(
    caller: &Caller,
    subject: Subject,
    [last_access, last_modification]: [Timespec; 2],
) -> Outcome {
    let times = Timestamps {
        last_access,
        last_modification,
    };
    change(
        caller,
        subject,
        |_| Effect::Times,
        |file, _| fs::utimensat(file, c"", &times, AtFlags::EMPTY_PATH),
    )
}

pub fn set_xattr(caller: &Caller, subject: Subject) -> Outcome {
    let name = xattr_name(caller)?;
    if caller.argument(3) > XATTR_VALUE_LIMIT {
        return Err(Errno::TOOBIG);
    }
    let mut value = vec![0; caller.argument(3) as usize];
    caller.read(caller.argument(2), &mut value)?;
    let flags = XattrFlags::from_bits_retain(caller.mode(4));
    change(
        caller,
        subject,
        |_| xattr_effect(&name, &value),
        |file, _| fs::setxattr(path_of(file), &name, &value, flags),
    )
}

pub fn remove_xattr(caller: &Caller, subject: Subject) -> Outcome {
    let name = xattr_name(caller)?;
    change(
        caller,
        subject,
        |_| Effect::Harmless,
        |file, _| fs::removexattr(path_of(file), &name),
    )
}

fn xattr_name(caller: &Caller) -> Result<Vec<u8>> {
    let name = caller.string(caller.argument(1), XATTR_NAME_LIMIT);
    name.map_err(|error| {
        if error == Errno::NAMETOOLONG {
            Errno::RANGE
        } else {
            error
        }
    })
}

/// An access control list sets the mode too. After its version comes the owner's entry: a tag,
/// then the permissions.
fn xattr_effect(name: &[u8], value: &[u8]) -> Effect {
    match (name, value.get(6)) {
        (b"system.posix_acl_access", Some(&owner)) => Effect::Mode(u32::from(owner) << 6),
        _ if name.starts_with(b"user.") => Effect::Harmless,
        _ => Effect::Access,
    }
}
