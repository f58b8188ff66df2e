//! The names of the Unix sockets that were bound inside.
//!
//! /proc/net/unix cannot say which of them are still open: a name with a line break forges a row,
//! and a row can be made to slip between two reads. An epoll set can, as it holds no reference to
//! its members and drops each as it closes.

use std::os::fd::{AsRawFd, OwnedFd};

use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::io::Errno;
use rustix::net::SocketType;

use super::inode;
use crate::base::file_stat::FileId;
use crate::sys::{Result, from_io};

const FIRST_PRUNE_AT: usize = 4096;

#[derive(PartialEq, Eq, Hash)]
pub enum Key {
    File(FileId),
    /// Each type of socket has its own set of names.
    Abstract(SocketType, Vec<u8>),
}

#[derive(Default)]
pub struct Bound(Mutex<Names>);

#[derive(Default)]
struct Names {
    /// The inode of the socket that was last bound to each.
    sockets: FxHashMap<Key, u64>,
    open: Option<OwnedFd>,
    alive_at_last_prune: usize,
}

impl Bound {
    pub fn add(&self, key: Key, socket: &OwnedFd) -> Result<()> {
        let (mut names, inode) = (self.0.lock(), inode(socket)?);
        if names.sockets.len() >= FIRST_PRUNE_AT.max(2 * names.alive_at_last_prune) {
            let open = names.open_sockets()?;
            names.sockets.retain(|_, inode| open.contains(inode));
            names.alive_at_last_prune = names.sockets.len();
        }
        let set = match &names.open {
            Some(set) => set,
            None => names.open.insert(epoll::create(CreateFlags::CLOEXEC)?),
        };
        match epoll::add(set, socket, EventData::new_u64(inode), EventFlags::empty()) {
            Ok(()) | Err(Errno::EXIST) => names.sockets.insert(key, inode),
            Err(error) => return Err(error),
        };
        Ok(())
    }

    /// A socket file never leads to a second socket, so it does not matter whether that is open.
    pub fn has_file(&self, file: FileId) -> bool {
        self.0.lock().sockets.contains_key(&Key::File(file))
    }

    /// Whether a socket inside has this name now, so that none outside can.
    pub fn is_held(&self, key: &Key) -> Result<bool> {
        let names = self.0.lock();
        match names.sockets.get(key) {
            Some(inode) => Ok(names.open_sockets()?.contains(inode)),
            None => Ok(false),
        }
    }
}

impl Names {
    fn open_sockets(&self) -> Result<FxHashSet<u64>> {
        let set = self.open.as_ref().ok_or(Errno::BADF)?.as_raw_fd();
        let members =
            std::fs::read_to_string(format!("/proc/self/fdinfo/{set}")).map_err(from_io)?;
        let data = |line: &str| {
            let word = line.split_once("data:")?.1.split_whitespace().next()?;
            u64::from_str_radix(word, 16).ok()
        };
        Ok(members.lines().filter_map(data).collect())
    }
}
