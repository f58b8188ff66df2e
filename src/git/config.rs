//! Reads a git configuration file as git's own parser does, so that both see the same keys.

use std::path::Path;

use anyhow::{Result, anyhow, ensure};

use crate::base::files::read_or_empty;

/// One variable. Bytes stay bytes: two values that differ must never compare equal.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Entry {
    /// `section.name` or `section.Subsection.name`, in the case that `git config --list` shows.
    pub key: Vec<u8>,
    /// None for a name without `=`, which git reads as true.
    pub value: Option<Vec<u8>>,
}

/// The largest file that permbox reads.
pub const MAX_FILE_BYTES: u64 = 16 << 20;

/// With this, a long section header cannot multiply the size of a file in memory.
const MAX_HEADER_BYTES: usize = 1024;

/// The variables of one file, in order. Includes are not followed.
pub fn parse(content: &[u8]) -> Result<Vec<Entry>> {
    // git would cut a name or a value short there.
    ensure!(!content.contains(&0), "it contains a NUL byte");
    let content = content.trim_prefix(b"\xef\xbb\xbf");
    let mut reader = Reader { rest: content };
    reader.entries().ok_or_else(|| {
        let read = &content[..(content.len() - reader.rest.len()).saturating_sub(1)];
        let line = 1 + read.iter().filter(|&&byte| byte == b'\n').count();
        anyhow!("line {line} is not valid")
    })
}

/// The variables in a git directory's `config`; none if it cannot be read or parsed.
pub fn of_repository(git_dir: &Path) -> Vec<Entry> {
    parse(&read_or_empty(&git_dir.join("config"), MAX_FILE_BYTES)).unwrap_or_default()
}

/// The value that git would use for `key`.
pub fn last_value<'a>(entries: &'a [Entry], key: &str) -> Option<&'a [u8]> {
    let entry = entries.iter().rfind(|entry| entry.key == key.as_bytes())?;
    entry.value.as_deref()
}

struct Reader<'a> {
    rest: &'a [u8],
}

impl Reader<'_> {
    /// Both CRLF and the end of the file read as a line feed.
    fn next(&mut self) -> u8 {
        let (byte, rest) = match self.rest {
            [b'\r', b'\n', rest @ ..] => (b'\n', rest),
            [byte, rest @ ..] => (*byte, rest),
            [] => (b'\n', self.rest),
        };
        self.rest = rest;
        byte
    }

    fn next_after(&mut self, mut byte: u8, skipped: &[u8]) -> u8 {
        while skipped.contains(&byte) {
            byte = self.next();
        }
        byte
    }

    fn skip_line(&mut self) {
        while self.next() != b'\n' {}
    }

    fn entries(&mut self) -> Option<Vec<Entry>> {
        let (mut entries, mut prefix) = (Vec::new(), Vec::new());
        while !self.rest.is_empty() {
            match self.next() {
                b' ' | b'\t' | b'\r' | b'\n' => {}
                b'#' | b';' => self.skip_line(),
                b'[' => {
                    prefix = self.header()?;
                    if !(1..=MAX_HEADER_BYTES).contains(&prefix.len()) {
                        return None;
                    }
                    prefix.push(b'.');
                }
                first if first.is_ascii_alphabetic() => entries.push(self.entry(&prefix, first)?),
                _ => return None,
            }
        }
        Some(entries)
    }

    fn header(&mut self) -> Option<Vec<u8>> {
        let mut name = Vec::new();
        loop {
            match self.next() {
                b']' => return Some(name),
                b' ' | b'\t' | b'\r' => return self.subsection(name),
                byte if is_name_byte(byte) || byte == b'.' => name.push(byte.to_ascii_lowercase()),
                _ => return None,
            }
        }
    }

    fn subsection(&mut self, mut name: Vec<u8>) -> Option<Vec<u8>> {
        if self.next_after(b' ', b" \t\r") != b'"' {
            return None;
        }
        name.push(b'.');
        loop {
            let byte = match self.next() {
                b'"' => return (self.next() == b']').then_some(name),
                b'\\' => self.next(),
                byte => byte,
            };
            if byte == b'\n' {
                return None;
            }
            name.push(byte);
        }
    }

    fn entry(&mut self, prefix: &[u8], mut byte: u8) -> Option<Entry> {
        let mut key = prefix.to_vec();
        while is_name_byte(byte) {
            key.push(byte.to_ascii_lowercase());
            byte = self.next();
        }
        let value = match self.next_after(byte, b" \t") {
            b'\n' => None,
            b'=' => Some(self.value()?),
            _ => return None,
        };
        Some(Entry { key, value })
    }

    /// White space within a value is kept as it is; before version 2.45, git made spaces of it.
    fn value(&mut self) -> Option<Vec<u8>> {
        let (mut value, mut gap, mut quoted) = (Vec::new(), Vec::new(), false);
        loop {
            match self.next() {
                b'\n' => return (!quoted).then_some(value),
                b' ' | b'\t' | b'\r' if !quoted && value.is_empty() => {}
                blank @ (b' ' | b'\t' | b'\r') if !quoted => gap.push(blank),
                b'#' | b';' if !quoted => {
                    self.skip_line();
                    return Some(value);
                }
                byte => {
                    value.append(&mut gap);
                    match byte {
                        b'"' => quoted = !quoted,
                        b'\\' => value.extend(self.escaped()?),
                        _ => value.push(byte),
                    }
                }
            }
        }
    }

    fn escaped(&mut self) -> Option<&'static [u8]> {
        Some(match self.next() {
            b'\n' => b"",
            b'n' => b"\n",
            b't' => b"\t",
            b'b' => b"\x08",
            b'\\' => b"\\",
            b'"' => b"\"",
            _ => return None,
        })
    }
}

fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'-'
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    /// What `git config --list --null` prints, with every blank as a space.
    fn listing(entries: &[Entry]) -> Vec<u8> {
        let line = |entry: &Entry| match &entry.value {
            Some(value) => [&entry.key[..], b"\n", value, b"\0"].concat(),
            None => [&entry.key[..], b"\0"].concat(),
        };
        plain_blanks(entries.iter().flat_map(line).collect())
    }

    fn plain_blanks(bytes: Vec<u8>) -> Vec<u8> {
        let plain = |byte| if b"\t\r".contains(&byte) { b' ' } else { byte };
        bytes.into_iter().map(plain).collect()
    }

    #[test]
    fn agrees_with_git_on_damaged_and_odd_files() {
        const LINES: [&str; 8] = [
            "[Core]\n",
            "[remote \"A.b\"]\n",
            "[a.B] c = d\n",
            "\tfsMonitor = x y ; z\n",
            "url = \"a # b\" \\\n c\r\n",
            "bare\n",
            "# [alias] \\\n",
            "k=\\\"\\t\\n\\\\\n",
        ];
        const NOISE: &[u8] = b"[]\"\\ \t\r\n#;=.-aZ1\x0b\x0c\xef";
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut random = fastrand::Rng::with_seed(1);
        let mut valid = 0;
        for _ in 0..600 {
            let mut content = Vec::from(["", "\u{feff}"][random.usize(..2)]);
            for _ in 0..random.usize(1..6) {
                content.extend(random.choice(LINES).unwrap().bytes());
            }
            for _ in 0..random.usize(..3) {
                let at = random.usize(..content.len());
                match random.bool() {
                    true => content.insert(at, *random.choice(NOISE).unwrap()),
                    false => drop(content.remove(at)),
                }
            }
            std::fs::write(&file, &content).unwrap();
            let mut git = Command::new("git");
            git.args(["config", "--list", "--null", "--file"]);
            let git = git.arg(file.path()).output().unwrap();
            let theirs = git.status.success().then(|| plain_blanks(git.stdout));
            let ours = parse(&content).ok().map(|entries| listing(&entries));
            assert_eq!(ours, theirs, "{}", content.escape_ascii());
            valid += usize::from(ours.is_some());
        }
        assert!((200..550).contains(&valid), "{valid} valid files");
    }

    #[test]
    fn an_error_names_its_line() {
        let error = parse(b"[a]\nb = \"c\nd = e\n").unwrap_err();
        assert_eq!(error.to_string(), "line 2 is not valid");
        assert!(parse(b"[a]\nb = c\0d\n").is_err());
    }
}
