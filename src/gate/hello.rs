//! Finds the server name in the first bytes of a connection, if they are a TLS ClientHello.

use std::io;

use crate::base::relay::socket::{Parsed, malformed};
use crate::policy::hosts::host::Host;

/// Room for a hello of 64 KiB, the most that servers take, cut into small records.
pub const LONGEST_HELLO: usize = 128 << 10;
/// A fatal `access_denied` alert.
pub const ACCESS_DENIED: [u8; 7] = [21, 3, 3, 0, 2, 2, 49];

const HANDSHAKE: u8 = 22;
const CLIENT_HELLO: u8 = 1;
const SERVER_NAME: &[u8] = &[0, 0];

/// The name asked for; `None` for another protocol or a hello without one. Uses up no bytes.
pub fn server_name(bytes: &[u8]) -> Parsed<Option<Host>> {
    match bytes {
        // Some servers skip other records before the hello, or ignore a record's version.
        [20..=23, 3, ..] | [HANDSHAKE, 0..16, _, _, _, CLIENT_HELLO, ..] => {}
        [] | [20..=23] => return Ok(None),
        [HANDSHAKE, 0..16, rest @ ..] if rest.len() < 4 => return Ok(None),
        _ => return Ok(Some((None, 0))),
    }
    let Some(hello) = reassemble(bytes)? else {
        return Ok(None);
    };
    let name = match names(&hello).as_deref() {
        None => return Err(malformed("its fields do not add up")),
        Some([]) => None,
        Some([name]) => Some(Host::parse(&String::from_utf8_lossy(name)).map_err(malformed)?),
        Some(_) => return Err(malformed("it names several servers")),
    };
    Ok(Some((name, 0)))
}

/// The body of the first handshake message, which may span many records.
fn reassemble(bytes: &[u8]) -> io::Result<Option<Vec<u8>>> {
    let mut records = Fields(bytes);
    let mut message = Vec::new();
    while let Some(header) = records.take(3) {
        if header[0] != HANDSHAKE {
            return Err(malformed("another record comes before its end"));
        }
        let Some(Fields(fragment)) = records.counted(2) else {
            break;
        };
        message.extend_from_slice(fragment);
        match message.split_first() {
            Some((&CLIENT_HELLO, rest)) => {
                if let Some(Fields(body)) = Fields(rest).counted(3) {
                    return Ok(Some(body.to_vec()));
                }
            }
            _ => return Err(malformed("the first message is not a hello")),
        }
    }
    Ok(None)
}

fn names(hello: &[u8]) -> Option<Vec<&[u8]>> {
    let mut hello = Fields(hello);
    // Version and random, then session, cipher suites and compression methods.
    hello.take(2 + 32)?;
    for width in [1, 2, 1] {
        hello.counted(width)?;
    }
    let mut names = Vec::new();
    if hello.0.is_empty() {
        return Some(names);
    }
    let mut extensions = hello.counted(2)?;
    while !extensions.0.is_empty() {
        let (kind, mut content) = (extensions.take(2)?, extensions.counted(2)?);
        if kind == SERVER_NAME {
            // Some servers ignore the list's own length, so every entry counts.
            content.take(2)?;
            while content.take(1).is_some() {
                names.push(content.counted(2)?.0);
            }
        }
    }
    hello.0.is_empty().then_some(names)
}

struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn take(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    /// A field that follows its own length, which is `width` bytes wide.
    fn counted(&mut self, width: usize) -> Option<Self> {
        let length = self
            .take(width)?
            .iter()
            .fold(0, |length, byte| length << 8 | usize::from(*byte));
        self.take(length).map(Self)
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    fn counted(width: usize, content: &[u8]) -> Vec<u8> {
        [
            &content.len().to_be_bytes()[size_of::<usize>() - width..],
            content,
        ]
        .concat()
    }

    /// A hello with one extension for each of `names`, in records of `record_size` bytes.
    pub fn hello(names: &[&str], record_size: usize) -> Vec<u8> {
        let mut extensions = [&[0, 21][..], &counted(2, &[0; 40])].concat();
        for name in names {
            let entry = [&[0][..], &counted(2, name.as_bytes())].concat();
            extensions.extend([SERVER_NAME, &counted(2, &counted(2, &entry))].concat());
        }
        let body = [
            &[3; 34][..],
            &[0, 0, 2, 0x13, 1, 1, 0],
            &counted(2, &extensions),
        ]
        .concat();
        let message = [&[CLIENT_HELLO][..], &counted(3, &body)].concat();
        let record = |fragment| [&[HANDSHAKE, 3, 1][..], &counted(2, fragment)].concat();
        message.chunks(record_size).flat_map(record).collect()
    }

    #[test]
    fn the_name_is_found_however_the_hello_is_cut() {
        for record_size in 1..130 {
            let bytes = hello(&["A.test."], record_size);
            for length in 0..bytes.len() {
                assert_eq!(server_name(&bytes[..length]).unwrap(), None);
            }
            let name = Host::Name("a.test".to_owned());
            assert_eq!(server_name(&bytes).unwrap(), Some((Some(name), 0)));
        }
    }

    #[test]
    fn other_protocols_and_nameless_hellos_have_no_name() {
        for bytes in [
            b"S",
            &b"GET /"[..],
            b"\0",
            b"\x16\x01\0\0\x07\0",
            &hello(&[], 999),
        ] {
            assert_eq!(server_name(bytes).unwrap(), Some((None, 0)));
        }
    }

    #[test]
    fn a_hello_that_servers_could_read_differently_is_malformed() {
        let after_an_alert = [&[21, 3, 1, 0, 2, 1, 90][..], &hello(&["a.test"], 999)].concat();
        for bytes in [
            hello(&["a.test", "b.test"], 999),
            hello(&["a.test\0b"], 999),
            after_an_alert,
        ] {
            assert!(server_name(&bytes).is_err());
        }
    }

    #[test]
    fn damage_never_yields_a_name_that_is_not_there() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..20_000 {
            let bytes = crate::gate::tests::damaged(&hello(&["example.test"], 999), &mut random);
            if let Ok(Some((Some(Host::Name(name)), _))) = server_name(&bytes) {
                assert!(
                    String::from_utf8_lossy(&bytes)
                        .to_lowercase()
                        .contains(&name)
                );
            }
        }
    }
}
