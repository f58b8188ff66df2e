//! Git objects, each checked against its name before it is used.

use std::io::{BufRead, Read};

use anyhow::{Context, Result, ensure};
use sha1::Sha1;
use sha2::{Digest, Sha256};

use super::reader::{Conversation, Reader};

const MAX_OBJECT_BYTES: usize = 32 << 20;

/// An object's name, in lower-case hexadecimal.
pub type Id = String;

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Sha1,
    Sha256,
}

impl Format {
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
    Commit { tree: Id, parents: Vec<Id> },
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

pub struct Objects {
    git: Conversation,
    format: Format,
}

impl Objects {
    pub fn open(reader: &Reader) -> Result<Self> {
        Ok(Self {
            git: reader.start(&["cat-file", "--batch"])?,
            format: reader.format,
        })
    }

    /// None for an object that is missing, as in a shallow clone.
    pub fn read(&mut self, id: &Id) -> Result<Option<Object>> {
        self.git.say(id)?;
        let mut header = String::new();
        (&mut self.git.output)
            .take(200)
            .read_line(&mut header)
            .context("git does not answer")?;
        let (kind, size) = match header.split_whitespace().collect::<Vec<_>>()[..] {
            [_, "missing"] => return Ok(None),
            [_, kind, size] => (kind, size.parse::<usize>()?),
            _ => anyhow::bail!("git cannot read object {id}"),
        };
        ensure!(
            size <= MAX_OBJECT_BYTES,
            "object {id} is larger than 32 MiB"
        );
        let mut body = vec![0; size + 1];
        let read = self.git.output.read_exact(&mut body);
        read.with_context(|| format!("git cannot read object {id}"))?;
        body.pop();
        ensure!(
            self.format.id_of(kind, &body) == *id,
            "object {id} does not match its hash"
        );
        Ok(self.parse(kind, body))
    }

    fn parse(&self, kind: &str, body: Vec<u8>) -> Option<Object> {
        let format = self.format;
        let field = |name: &'static [u8]| {
            let header = body
                .split(|&byte| byte == b'\n')
                .take_while(|line| !line.is_empty());
            header.filter_map(move |line| format.parse_id(line.strip_prefix(name)?))
        };
        Some(match kind {
            "tree" => Object::Tree(Tree { body, format }),
            "commit" => Object::Commit {
                tree: field(b"tree ").next()?,
                parents: field(b"parent ").collect(),
            },
            "tag" => Object::Tag(field(b"object ").next()?),
            _ => Object::Blob,
        })
    }
}
