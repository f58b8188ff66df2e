//! Git objects, each checked against its name before it is used.

use std::io::{BufRead, Read};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use sha1::Sha1;
use sha2::{Digest, Sha256};

use super::reader::{Conversation, Reader};
use crate::git::config;

const MAX_OBJECT_BYTES: usize = 32 << 20;

/// An object's name, in lower-case hexadecimal.
pub type Id = String;

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Sha1,
    Sha256,
}

impl Format {
    pub fn of(git_dir: &Path) -> Self {
        match config::last_value(&config::of_repository(git_dir), "extensions.objectformat") {
            Some(b"sha256") => Self::Sha256,
            _ => Self::Sha1,
        }
    }

    /// The object names in the first two words of each line, where refs, logs and listings have them.
    pub fn leading_ids(self, text: &[u8]) -> Vec<Id> {
        let lines = text.split(|&byte| byte == b'\n');
        let words = lines.flat_map(|line| line.split(|&byte| byte == b' ').take(2));
        let ids = words.filter_map(|word| self.parse_id(word));
        ids.filter(|id| id.contains(|digit| digit != '0')).collect()
    }

    fn hash_bytes(self) -> usize {
        match self {
            Self::Sha1 => 20,
            Self::Sha256 => 32,
        }
    }

    pub fn parse_id(self, word: &[u8]) -> Option<Id> {
        let is_digit = |byte: &u8| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
        let is_id = word.len() == 2 * self.hash_bytes() && word.iter().all(is_digit);
        is_id.then(|| String::from_utf8_lossy(word).into_owned())
    }

    fn id_of(self, kind: &str, body: &[u8]) -> Id {
        let header = format!("{kind} {}\0", body.len());
        match self {
            Self::Sha1 => hex::encode(Sha1::new_with_prefix(header).chain_update(body).finalize()),
            Self::Sha256 => hex::encode(
                Sha256::new_with_prefix(header)
                    .chain_update(body)
                    .finalize(),
            ),
        }
    }

    /// The blobs that git could check out as `content`: it may turn every LF into CRLF.
    pub fn blob_ids(self, content: &[u8]) -> Vec<Id> {
        let lines = content.split_inclusive(|&byte| byte == b'\n');
        let with_line_feed = |line: &[u8]| match line.ends_with(b"\n") {
            true => Some([line.strip_suffix(b"\r\n")?, b"\n"].concat()),
            false => Some(line.to_vec()),
        };
        let stored: Option<Vec<_>> = lines.map(with_line_feed).collect();
        let mut ids = vec![self.id_of("blob", content)];
        ids.extend(stored.map(|lines| self.id_of("blob", &lines.concat())));
        ids
    }
}

pub enum Object {
    Blob,
    Tree(Tree),
    Commit {
        tree: Id,
        parents: Vec<Id>,
        time: u64,
    },
    Tag(Id),
}

pub struct Tree {
    body: Vec<u8>,
    format: Format,
}

impl Tree {
    /// Whether the entry is a regular file, and its object.
    pub fn find(&self, name: &[u8]) -> Option<(bool, Id)> {
        let mut rest = &self.body[..];
        loop {
            let (label, after) = rest.split_at(memchr::memchr(0, rest)?);
            let (hash, after) = after[1..].split_at_checked(self.format.hash_bytes())?;
            let (mode, entry) = label.split_at(memchr::memchr(b' ', label)?);
            if &entry[1..] == name {
                return Some((mode.starts_with(b"100"), hex::encode(hash)));
            }
            rest = after;
        }
    }
}

pub struct Objects<'a> {
    pub reader: &'a Reader,
    /// Started by the first read.
    git: Option<Conversation>,
}

impl<'a> Objects<'a> {
    pub fn new(reader: &'a Reader) -> Self {
        Self { reader, git: None }
    }

    /// None for an object that is missing, as in a shallow clone.
    pub fn read(&mut self, id: &Id) -> Result<Option<Object>> {
        let git = match &mut self.git {
            Some(git) => git,
            none => none.insert(self.reader.start(&["cat-file", "--batch"], None)?),
        };
        git.say(id)?;
        let found = next_object(git, self.reader.format);
        match found.with_context(|| format!("git cannot read object {id}"))? {
            Some((hash, _)) if hash != *id => bail!("object {id} does not match its hash"),
            found => Ok(found.map(|(_, object)| object)),
        }
    }

    /// Up to `count` commits from `starts` backwards, each with its hash, in one stream.
    pub fn read_ahead(&self, starts: &[&str], count: usize) -> Result<Vec<(Id, Object)>> {
        let limit = format!("--max-count={count}");
        let list = ["rev-list", &limit, "--ignore-missing", "--stdin"];
        let names = self.reader.feed(&list, starts.join("\n").as_bytes())?;
        let names_output = names.output.get_ref().try_clone()?.into();
        let batch = ["cat-file", "--batch", "--buffer"];
        let mut git = self.reader.start(&batch, Some(names_output))?;
        // Whatever stops the stream shows again when that commit is read by itself.
        let next = || next_object(&mut git, self.reader.format).ok().flatten();
        let is_commit = |(_, object): &(Id, Object)| matches!(object, Object::Commit { .. });
        let commits = std::iter::from_fn(next).take_while(is_commit);
        Ok(commits.take(count).collect())
    }

    /// The regular file at `names` below `start`, through submodules too.
    pub fn file_at(&mut self, start: &Id, names: &[&[u8]]) -> Result<Found> {
        let (mut id, mut names) = (start.clone(), names);
        while let [name, rest @ ..] = names {
            match self.read(&id)? {
                Some(Object::Commit { tree, .. }) => id = tree,
                Some(Object::Tree(tree)) => match tree.find(name) {
                    Some((is_file, next)) if is_file == rest.is_empty() => {
                        (id, names) = (next, rest)
                    }
                    _ => return Ok(Found::Nothing),
                },
                Some(_) => return Ok(Found::Nothing),
                None => return Ok(Found::Unknown),
            }
        }
        Ok(Found::File(id))
    }
}

#[derive(Clone, PartialEq)]
pub enum Found {
    File(Id),
    Nothing,
    /// An object on the way is missing.
    Unknown,
}

/// The next answer of `cat-file --batch`, with the hash of what git really sent.
fn next_object(git: &mut Conversation, format: Format) -> Result<Option<(Id, Object)>> {
    let mut header = String::new();
    (&mut git.output).take(200).read_line(&mut header)?;
    let mut words = header.split_ascii_whitespace().skip(1);
    let (kind, size) = match (words.next(), words.next()) {
        (Some("missing"), None) => return Ok(None),
        (Some(kind), Some(size)) => (kind, size.parse::<usize>()?),
        _ => bail!("git ended early"),
    };
    ensure!(size <= MAX_OBJECT_BYTES, "it is larger than 32 MiB");
    let mut body = vec![0; size + 1];
    git.output.read_exact(&mut body)?;
    body.pop();
    let id = format.id_of(kind, &body);
    Ok(Some((
        id,
        parse(format, kind, body).unwrap_or(Object::Blob),
    )))
}

fn parse(format: Format, kind: &str, body: Vec<u8>) -> Option<Object> {
    if kind == "tree" {
        return Some(Object::Tree(Tree { body, format }));
    }
    let header = body.split(|&byte| byte == b'\n');
    let header: Vec<_> = header.take_while(|line| !line.is_empty()).collect();
    let field = |name: &'static [u8]| header.iter().filter_map(move |at| at.strip_prefix(name));
    let ids = |name| field(name).filter_map(|word| format.parse_id(word));
    let time = || {
        let mut words = field(b"committer ").next()?.rsplit(|&byte| byte == b' ');
        str::from_utf8(words.nth(1)?).ok()?.parse().ok()
    };
    match kind {
        "commit" => Some(Object::Commit {
            tree: ids(b"tree ").next()?,
            parents: ids(b"parent ").collect(),
            time: time().unwrap_or_default(),
        }),
        "tag" => ids(b"object ").next().map(Object::Tag),
        _ => None,
    }
}
