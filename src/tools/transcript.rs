//! Streams the tool calls out of Claude Code's transcripts, in bounded memory.

use std::borrow::Cow;
use std::fs::File;
use std::hash::BuildHasher;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use jiff::civil::Date;
use memchr::memmem::{Finder, FinderRev};
use parking_lot::Mutex;
use rustc_hash::{FxBuildHasher, FxHashMap};
use serde::{Deserialize, Serialize};

use crate::base::resolve::real_path;
use crate::claude::transcripts;

const CHUNK_BYTES: usize = 128 << 10;
const MAX_LINE_BYTES: usize = 8 << 20;
const MAX_THREADS: usize = 4;
/// Calls that wait for their result. Beyond this they count as having none.
const MAX_PENDING: usize = 64;
/// Calls remembered so that a resumed session's copy of them is not counted again.
const MAX_REMEMBERED: usize = 400_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Call {
    pub tool: String,
    /// The command line, URL or file path; empty for other tools.
    pub input: String,
    /// In UTC.
    pub day: Option<Date>,
    pub outcome: Outcome,
    /// The same in every transcript that holds a copy of this call.
    identity: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// A rule or the mode let it through.
    Allowed,
    /// It needed the user's approval, given or not.
    Prompted,
    Denied,
    /// The transcript does not say.
    Unknown,
}

/// What was read, and what was skipped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Coverage {
    pub transcripts: u64,
    pub unreadable_transcripts: u64,
    pub calls: u64,
    /// Lines of a kind that holds no tool call or result, known or not.
    pub other_lines: u64,
    /// Lines that are cut off, not JSON, or longer than 8 MiB.
    pub damaged_lines: u64,
}

/// The `limit` newest transcripts under `config_dir`, those of subagents included.
pub fn newest(config_dir: &Path, limit: usize) -> Vec<PathBuf> {
    let mut found = transcripts::below(real_path(&config_dir.join("projects")));
    found.sort_by_key(|(path, file)| (file.modified().ok(), path.clone()));
    found
        .into_iter()
        .rev()
        .take(limit)
        .map(|(path, _)| path)
        .collect()
}

/// Hands every call in `files` to `take`, in no particular order. Each thread folds into a state of its own.
pub fn read<State: Default + Send>(
    files: &[PathBuf],
    take: impl Fn(&mut State, &Call) + Sync,
) -> (Vec<State>, Coverage) {
    let queue = Mutex::new(files.iter().enumerate());
    let first_seen_in = Mutex::new(FxHashMap::default());
    let is_copy = |identity, file| {
        let mut seen = first_seen_in.lock();
        match seen.len() < MAX_REMEMBERED {
            true => *seen.entry(identity).or_insert(file) != file,
            false => seen.get(&identity).is_some_and(|first| *first != file),
        }
    };
    let work = || {
        let (mut state, mut scanner, mut buffer) = (State::default(), Scanner::new(), Vec::new());
        let next = || queue.lock().next();
        while let Some((index, path)) = next() {
            let mut emit = |call: Call| {
                let is_new = !call
                    .identity
                    .is_some_and(|identity| is_copy(identity, index));
                is_new.then(|| take(&mut state, &call)).is_some()
            };
            let read = File::open(path).and_then(|file| {
                each_line(file, &mut buffer, |line| scanner.line(line, &mut emit))
            });
            scanner.flush(&mut emit);
            scanner.coverage.transcripts += u64::from(read.is_ok());
            scanner.coverage.unreadable_transcripts += u64::from(read.is_err());
        }
        (state, scanner.coverage)
    };
    let threads =
        std::thread::available_parallelism().map_or(1, |count| count.get().min(MAX_THREADS));
    let (states, parts): (_, Vec<_>) = std::thread::scope(|scope| {
        // Those that cannot start leave their share to this thread.
        let start = |_| {
            std::thread::Builder::new()
                .name("transcripts".to_owned())
                .spawn_scoped(scope, work)
        };
        let workers: Vec<_> = (1..threads).flat_map(start).collect();
        let own = work();
        let theirs = workers
            .into_iter()
            .map(|worker| worker.join().expect("no thread panics"));
        theirs.chain([own]).unzip()
    });
    let sum = |field: fn(&Coverage) -> u64| parts.iter().map(field).sum();
    let coverage = Coverage {
        transcripts: sum(|part| part.transcripts),
        unreadable_transcripts: sum(|part| part.unreadable_transcripts),
        calls: sum(|part| part.calls),
        other_lines: sum(|part| part.other_lines),
        damaged_lines: sum(|part| part.damaged_lines),
    };
    (states, coverage)
}

/// Calls `take` with each line, or with `None` for one that is too long to hold.
fn each_line(
    file: impl Read,
    line: &mut Vec<u8>,
    mut take: impl FnMut(Option<&[u8]>),
) -> io::Result<()> {
    let mut reader = BufReader::with_capacity(CHUNK_BYTES, file);
    loop {
        line.clear();
        match (&mut reader)
            .take(MAX_LINE_BYTES as u64)
            .read_until(b'\n', line)?
        {
            0 => return Ok(()),
            MAX_LINE_BYTES if !line.ends_with(b"\n") => {
                reader.skip_until(b'\n')?;
                take(None);
            }
            _ => take(Some(line)),
        }
    }
}

/// Most bytes are tool output and attachments, so only lines with a call are parsed as JSON. Searching for a
/// quoted key is sound, because inside a JSON string every quote is escaped.
struct Scanner {
    tool_use: Finder<'static>,
    decision: FinderRev<'static>,
    denial_kind: FinderRev<'static>,
    pending: Vec<(String, Call)>,
    coverage: Coverage,
}

#[derive(Deserialize)]
struct Line<'a> {
    #[serde(rename = "type")]
    kind: Option<&'a str>,
    uuid: Option<&'a str>,
    timestamp: Option<&'a str>,
    #[serde(borrow)]
    message: Option<Message<'a>>,
}

#[derive(Deserialize)]
struct Message<'a> {
    #[serde(borrow)]
    content: Vec<Block<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Block<'a> {
    #[serde(rename = "type")]
    kind: &'a str,
    id: String,
    name: String,
    #[serde(borrow)]
    input: Input<'a>,
}

/// Left raw, since an MCP tool may have inputs of these names and any type.
#[derive(Default, Deserialize)]
struct Input<'a> {
    #[serde(borrow)]
    command: Option<&'a serde_json::value::RawValue>,
    url: Option<&'a serde_json::value::RawValue>,
    file_path: Option<&'a serde_json::value::RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Decision<'a> {
    decision: &'a str,
    #[serde(borrow)]
    source: Cow<'a, str>,
}

impl Scanner {
    fn new() -> Self {
        Self {
            tool_use: Finder::new("\"tool_use"),
            decision: FinderRev::new("\"permissionDecision\""),
            denial_kind: FinderRev::new("\"toolDenialKind\""),
            pending: Vec::new(),
            coverage: Coverage::default(),
        }
    }

    /// `emit` says whether the call counted.
    fn line(&mut self, line: Option<&[u8]>, emit: &mut impl FnMut(Call) -> bool) {
        let line = line.map(|line| {
            line.strip_prefix(b"\xef\xbb\xbf")
                .unwrap_or(line)
                .trim_ascii()
        });
        let line = match line {
            Some([]) => return,
            Some(line @ [b'{', .., b'}']) => line,
            _ => return self.coverage.damaged_lines += 1,
        };
        let after_mark = self
            .tool_use
            .find(line)
            .map(|start| &line[start + self.tool_use.needle().len()..]);
        match after_mark.map(|rest| rest.strip_prefix(b"_id\"")) {
            None => self.coverage.other_lines += 1,
            Some(Some(after_key)) => self.result(after_key, line, emit),
            Some(None) => self.calls(line, emit),
        }
    }

    fn calls(&mut self, line: &[u8], emit: &mut impl FnMut(Call) -> bool) {
        let parsed = str::from_utf8(line)
            .ok()
            .and_then(|text| serde_json::from_str(text).ok());
        let (uuid, timestamp, message) = match parsed {
            Some(Line {
                kind: Some("assistant"),
                uuid,
                timestamp,
                message: Some(message),
            }) => (uuid, timestamp, message),
            Some(_) => return self.coverage.other_lines += 1,
            None => return self.coverage.damaged_lines += 1,
        };
        if self.pending.len() >= MAX_PENDING {
            self.flush(emit);
        }
        for Block {
            id, name, input, ..
        } in message
            .content
            .into_iter()
            .filter(|block| block.kind == "tool_use")
        {
            let raw = input.command.or(input.url).or(input.file_path);
            let call = Call {
                tool: name,
                input: raw
                    .and_then(|raw| serde_json::from_str(raw.get()).ok())
                    .unwrap_or_default(),
                day: timestamp.and_then(|time| time.get(..10)?.parse().ok()),
                outcome: Outcome::Unknown,
                identity: uuid.map(|uuid| FxBuildHasher.hash_one((uuid, timestamp, &id))),
            };
            self.pending.push((id, call));
        }
    }

    fn result(&mut self, after_key: &[u8], line: &[u8], emit: &mut impl FnMut(Call) -> bool) {
        let id: Option<&str> = value(after_key);
        let Some(index) = self
            .pending
            .iter()
            .position(|(pending, _)| Some(pending.as_str()) == id)
        else {
            return self.coverage.other_lines += 1;
        };
        let (_, call) = self.pending.swap_remove(index);
        let outcome = self.outcome(line);
        self.coverage.calls += u64::from(emit(Call { outcome, ..call }));
    }

    fn outcome(&self, line: &[u8]) -> Outcome {
        // These keys follow the tool's output, and only a few short ones follow them.
        let tail = &line[line.len().saturating_sub(2048)..];
        let after = |key: &FinderRev| Some(&tail[key.rfind(tail)? + key.needle().len()..]);
        let Decision { decision, source } =
            after(&self.decision).and_then(value).unwrap_or_default();
        if source.starts_with("user") {
            return Outcome::Prompted;
        }
        if decision == "accept" {
            return Outcome::Allowed;
        }
        match after(&self.denial_kind).and_then(value) {
            Some("user-rejected") => Outcome::Prompted,
            Some("permission-rule") => Outcome::Denied,
            _ if decision == "reject" => Outcome::Denied,
            _ => Outcome::Unknown,
        }
    }

    fn flush(&mut self, emit: &mut impl FnMut(Call) -> bool) {
        for (_, call) in self.pending.drain(..) {
            self.coverage.calls += u64::from(emit(call));
        }
    }
}

/// The value after a key, whatever follows it.
fn value<'a, T: Deserialize<'a>>(after_key: &'a [u8]) -> Option<T> {
    let text = after_key.trim_ascii_start().strip_prefix(b":")?;
    T::deserialize(&mut serde_json::Deserializer::from_slice(text)).ok()
}
