//! The one canonical form of a host, so that what is judged is what is dialled.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use anyhow::{Context, Result, bail, ensure};

use crate::base::text::split_url;

const LONGEST_NAME: usize = 253;
const LONGEST_LABEL: usize = 63;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Host {
    /// Lower-case ASCII without a final dot, which no resolver would take for an address.
    Name(String),
    /// Never IPv4-mapped or unspecified.
    Address(IpAddr),
}

impl Host {
    pub fn parse(text: &str) -> Result<Self> {
        if text.contains([':', '[']) {
            let bare = text.strip_prefix('[').and_then(|t| t.strip_suffix(']'));
            let address: Ipv6Addr = bare
                .unwrap_or(text)
                .parse()
                .context("not a host name or an IPv6 address")?;
            return Ok(IpAddr::V6(address).into());
        }
        let name = canonical_name(text)?;
        if ends_in_number(&name) {
            let address = numeric_address(&name).context("not a valid IPv4 address")?;
            return Ok(IpAddr::V4(address).into());
        }
        Ok(Self::Name(name))
    }

    /// `localhost`, a name below it, `127.0.0.1` or `::1`: the lists treat them as one host.
    pub fn is_localhost(&self) -> bool {
        match self {
            Self::Name(name) => name == "localhost" || name.ends_with(".localhost"),
            Self::Address(address) => LOCALHOST.contains(address),
        }
    }
}

/// What `localhost` stands for, whatever the resolver says.
pub const LOCALHOST: [IpAddr; 2] = [
    IpAddr::V4(Ipv4Addr::LOCALHOST),
    IpAddr::V6(Ipv6Addr::LOCALHOST),
];

/// Where Linux takes a connection to `address`: a mapped one is IPv4, the unspecified one loopback.
pub fn canonical_address(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
        other => other,
    }
}

impl From<IpAddr> for Host {
    fn from(address: IpAddr) -> Self {
        Self::Address(canonical_address(address))
    }
}

impl fmt::Display for Host {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => formatter.write_str(name),
            Self::Address(IpAddr::V4(address)) => address.fmt(formatter),
            Self::Address(IpAddr::V6(address)) => write!(formatter, "[{address}]"),
        }
    }
}

/// Checks the spelling of a name, lowers its case and drops a final dot.
pub fn canonical_name(text: &str) -> Result<String> {
    let name = text.trim_suffix('.');
    ensure!(!name.is_empty(), "the host name is empty");
    ensure!(
        name.len() <= LONGEST_NAME,
        "the host name is longer than {LONGEST_NAME} bytes"
    );
    ensure!(
        !name.starts_with('-'),
        "a host name cannot start with a hyphen"
    );
    ensure!(
        name.is_ascii(),
        "the host name is not ASCII; use its xn-- spelling"
    );
    let plain = |c: &char| c.is_ascii_alphanumeric() || "-_.".contains(*c);
    if let Some(stray) = name.chars().find(|c| !plain(c)) {
        bail!("a host name cannot contain {stray:?}");
    }
    ensure!(
        name.split('.')
            .all(|label| (1..=LONGEST_LABEL).contains(&label.len())),
        "each part of a host name must have 1 to {LONGEST_LABEL} characters"
    );
    Ok(name.to_ascii_lowercase())
}

fn ends_in_number(name: &str) -> bool {
    let last = name.rsplit('.').next().unwrap_or(name);
    match last.strip_prefix("0x") {
        Some(digits) => digits.bytes().all(|byte| byte.is_ascii_hexdigit()),
        None => last.bytes().all(|byte| byte.is_ascii_digit()),
    }
}

/// Every spelling that `inet_aton` takes: `127.1`, `0x7f.1`, `0177.0.0.1`, `2130706433`.
fn numeric_address(name: &str) -> Option<Ipv4Addr> {
    let number = |part: &str| match part.strip_prefix("0x") {
        Some(digits) => u32::from_str_radix(digits, 16).ok(),
        None => u32::from_str_radix(part, if part.starts_with('0') { 8 } else { 10 }).ok(),
    };
    let parts: Vec<u32> = name.split('.').map(number).collect::<Option<_>>()?;
    let (last, leading) = parts.split_last().filter(|_| parts.len() <= 4)?;
    let mut octets = last.to_be_bytes();
    for (octet, part) in octets.iter_mut().zip(leading) {
        if *octet != 0 {
            return None;
        }
        *octet = u8::try_from(*part).ok()?;
    }
    Some(octets.into())
}

/// Splits `host:port`. An IPv6 address has a port only when it is in brackets.
pub fn split_port(text: &str) -> (&str, Option<&str>) {
    match text.rsplit_once(':') {
        Some((host, port)) if host.ends_with(']') || !host.contains(':') => (host, Some(port)),
        _ => (text, None),
    }
}

pub fn parse_port(text: &str) -> Result<u16> {
    let digits_only = text.bytes().all(|byte| byte.is_ascii_digit());
    let port = text.parse().ok().filter(|port| digits_only && *port != 0);
    port.context("the port must be a number from 1 to 65535")
}

/// Parses `host` or `host:port`.
pub fn parse_authority(text: &str) -> Result<(Host, Option<u16>)> {
    let (host, port) = split_port(text);
    Ok((Host::parse(host)?, port.map(parse_port).transpose()?))
}

/// The parts of a URL that say where it leads.
#[derive(Debug, PartialEq, Eq)]
pub struct Url<'a> {
    /// In lower case.
    pub scheme: String,
    /// `user:password`, still percent-encoded.
    pub credentials: Option<&'a str>,
    pub host: Host,
    /// As written, or the scheme's usual one.
    pub port: u16,
    /// The path and all that follows it. May be empty.
    pub rest: &'a str,
}

impl<'a> Url<'a> {
    /// Errors never quote `text`, which may hold a password.
    pub fn parse(text: &'a str) -> Result<Self> {
        let (scheme, after) = text
            .split_once("://")
            .filter(|(scheme, _)| {
                scheme
                    .bytes()
                    .all(|b| b.is_ascii_alphanumeric() || b == b'+')
            })
            .context("a URL must start with a scheme, such as https://")?;
        let (credentials, authority, rest) = split_url(after);
        let (host, port) = parse_authority(authority)?;
        let scheme = scheme.to_ascii_lowercase();
        let usual_port = match scheme.rsplit('+').next() {
            Some("http" | "ws") => Some(80),
            Some("https" | "wss") => Some(443),
            Some("ssh") => Some(22),
            Some("git") => Some(9418),
            _ => None,
        };
        let port = port
            .or(usual_port)
            .with_context(|| format!("{scheme}:// has no usual port"))?;
        Ok(Self {
            scheme,
            credentials,
            host,
            port,
            rest,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn canonical(text: &str) -> Option<String> {
        Host::parse(text).ok().map(|host| host.to_string())
    }

    #[test]
    fn spellings_of_one_host_become_one() {
        assert_eq!(canonical("Example.TEST.").unwrap(), "example.test");
        assert_eq!(canonical("2001:DB8:0::1").unwrap(), "[2001:db8::1]");
        for odd in [
            "127.1",
            "127.0.1",
            "0x7F.1",
            "0177.0.0.01",
            "2130706433",
            "0x7f000001",
            "127.0.0.1.",
            "0",
            "0.0.0.0",
            "[::ffff:127.0.0.1]",
            "::ffff:7f00:1",
            "[::ffff:0.0.0.0]",
        ] {
            assert_eq!(canonical(odd).unwrap(), "127.0.0.1", "{odd}");
        }
    }

    #[test]
    fn what_a_resolver_might_read_differently_is_refused() {
        let long = "a.".repeat(127) + "a";
        for bad in [
            "",
            ".",
            "a..test",
            "a.test..",
            "a.test\0.b.test",
            "a.test\r\n",
            "a b",
            "a%2eb",
            "ä.test",
            "1.2.3.4.5",
            "256.1.1.1",
            "1.2.65536",
            "08.1.1.1",
            "a.1",
            "0x",
            "4294967296",
            "[::1",
            "fe80::1%eth0",
            "[127.0.0.1]",
            "*.test",
            &long,
        ] {
            assert_eq!(canonical(bad), None, "{bad:?}");
        }
    }

    #[test]
    fn a_url_leads_where_a_client_would_go() {
        for (url, host, port) in [
            ("HTTPS://a.test", "a.test", 443),
            ("http://a.test:81@b.test/", "b.test", 80),
            ("http://a.test\\@b.test/", "a.test", 80),
            ("http://a.test?@b.test", "a.test", 80),
            ("sparse+https://[::1]:8/x", "[::1]", 8),
        ] {
            let url = Url::parse(url).unwrap();
            assert_eq!((url.host.to_string().as_str(), url.port), (host, port));
        }
        for bad in [
            "a.test",
            "http://",
            "http://a.test:0",
            "http://a.test:+1",
            "file:///x",
        ] {
            assert!(Url::parse(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn the_canonical_form_of_any_text_is_stable() {
        let pieces = [
            "0", "1", "0x", "7f", "255", ".", ".", ":", "::", "[", "]", "A", "-", "\0", "é",
        ];
        let mut random = fastrand::Rng::with_seed(2);
        let mut accepted = 0;
        for _ in 0..30_000 {
            let text: String = (0..random.usize(1..8))
                .map(|_| pieces[random.usize(..pieces.len())])
                .collect();
            if let Ok((host, _)) = parse_authority(&text) {
                accepted += 1;
                let again = parse_authority(&format!("{host}:1")).unwrap();
                assert_eq!(again, (host, Some(1)), "{text:?}");
            }
        }
        assert!(accepted > 1_000);
    }
}
