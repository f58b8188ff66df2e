//! HTTP/1 heads and body framing. Whatever two servers could read differently is refused.

use std::io::{self, ErrorKind};

use httparse::{EMPTY_HEADER, Header, ParserConfig, Status};

use super::Target;
use crate::base::relay::socket::{Parsed, malformed};
use crate::policy::hosts::host::{Url, parse_authority};

pub const LONGEST_HEAD: usize = 64 << 10;
pub const MOST_HEADERS: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Body {
    Length(u64),
    Chunked,
    UntilClose,
}

#[derive(Debug)]
pub enum Request {
    Connect(Target),
    Plain(PlainRequest),
}

#[derive(Debug)]
pub struct PlainRequest {
    pub target: Target,
    pub method: String,
    path: String,
    minor_version: u8,
    /// The header lines to pass on, and those that only the host itself may see.
    headers: Vec<u8>,
    connection_headers: Vec<u8>,
    pub body: Body,
    pub keeps_alive: bool,
    pub wants_upgrade: bool,
}

pub struct Response {
    pub status: u16,
    pub head: Vec<u8>,
    /// As the headers state it; a reply to `HEAD` has none whatever they say.
    pub body: Body,
    pub keeps_alive: bool,
}

impl Request {
    pub fn parse(bytes: &[u8]) -> Parsed<Self> {
        let mut headers = [EMPTY_HEADER; MOST_HEADERS];
        let mut head = httparse::Request::new(&mut headers);
        let (Status::Complete(length), Some(method), Some(location), Some(minor_version)) = (
            head.parse(bytes).map_err(syntax_error)?,
            head.method,
            head.path,
            head.version,
        ) else {
            return Ok(None);
        };
        let request = if method == "CONNECT" {
            let (host, port) = parse_authority(location).map_err(malformed)?;
            let port = port.ok_or_else(|| malformed("CONNECT needs HOST:PORT"))?;
            Self::Connect(Target { host, port })
        } else {
            Self::Plain(PlainRequest::new(
                method,
                location,
                minor_version,
                head.headers,
            )?)
        };
        Ok(Some((request, length)))
    }
}

impl PlainRequest {
    fn new(
        method: &str,
        location: &str,
        minor_version: u8,
        headers: &[Header],
    ) -> io::Result<Self> {
        let url = Url::parse(location).map_err(malformed)?;
        if url.scheme != "http" {
            return Err(malformed(
                "only http:// is forwarded; use CONNECT, or turn this client's proxy support off",
            ));
        }
        let body = stated_body(headers, minor_version)?.unwrap_or(Body::Length(0));
        // The next proxy would drop a header that `Connection` names.
        if ["content-length", "transfer-encoding", "host"]
            .iter()
            .any(|name| connection_lists(headers, name))
        {
            return Err(malformed("Connection names a header that must be kept"));
        }
        // A proxy answers it with the request as it arrived, and so with the user's password.
        if method.eq_ignore_ascii_case("TRACE") {
            return Err(malformed("TRACE is not forwarded"));
        }
        let is_one_of = |names: &[&str], header: &Header| {
            names
                .iter()
                .any(|name| header.name.eq_ignore_ascii_case(name))
        };
        // What `Connection` names is for the gate alone, unless it belongs to an upgrade.
        let wants_upgrade = connection_lists(headers, "upgrade");
        let is_listed = |header: &Header| connection_lists(headers, header.name);
        let (connection_headers, other_headers): (Vec<_>, Vec<_>) = headers
            .iter()
            .filter(|header| {
                !is_one_of(&["host", "proxy-authorization", "proxy-connection"], header)
                    && (wants_upgrade || !is_listed(header))
            })
            .partition(|header| is_one_of(&["connection", "upgrade"], header) || is_listed(header));
        let path = url.rest.split('#').next().unwrap_or_default();
        Ok(Self {
            path: format!("/{}", path.trim_prefix('/')),
            target: Target {
                host: url.host,
                port: url.port,
            },
            method: method.to_owned(),
            minor_version,
            headers: lines(other_headers.into_iter()),
            connection_headers: lines(connection_headers.into_iter()),
            body,
            keeps_alive: keeps_alive(headers, minor_version),
            wants_upgrade,
        })
    }

    /// The head to send on, naming only the host that was judged. `proxy_login` is the extra header
    /// lines for an upstream proxy, if the request goes to one.
    pub fn head(&self, proxy_login: Option<&str>) -> Vec<u8> {
        let Self {
            method,
            path,
            minor_version,
            target,
            ..
        } = self;
        let authority = match target.port {
            80 => target.host.to_string(),
            _ => target.to_string(),
        };
        let origin = proxy_login
            .map(|_| format!("http://{authority}"))
            .unwrap_or_default();
        let start =
            format!("{method} {origin}{path} HTTP/1.{minor_version}\r\nHost: {authority}\r\n");
        // A proxy that ignored a body or an upgrade would take what follows for a request that
        // nobody judged.
        let for_this_hop = match proxy_login {
            None => self.connection_headers.clone(),
            Some(login) if self.keeps_alive && self.body == Body::Length(0) => login.into(),
            Some(login) => format!("{login}Connection: close\r\n").into(),
        };
        [start.as_bytes(), &for_this_hop, &self.headers, b"\r\n"].concat()
    }
}

impl Response {
    pub fn parse(bytes: &[u8]) -> Parsed<Self> {
        Self::read(bytes, false)
    }

    /// An answer to CONNECT. What follows a success is the tunnel, whatever the headers say.
    pub fn parse_for_tunnel(bytes: &[u8]) -> Parsed<Self> {
        Self::read(bytes, true)
    }

    fn read(bytes: &[u8], is_for_tunnel: bool) -> Parsed<Self> {
        let mut headers = [EMPTY_HEADER; MOST_HEADERS];
        let mut head = httparse::Response::new(&mut headers);
        let parsed = ParserConfig::default()
            .allow_spaces_after_header_name_in_responses(true)
            .parse_response(&mut head, bytes);
        let (Status::Complete(length), Some(status), Some(minor_version)) =
            (parsed.map_err(syntax_error)?, head.code, head.version)
        else {
            return Ok(None);
        };
        let body = match status {
            _ if is_for_tunnel => Body::UntilClose,
            100..200 | 204 | 304 => Body::Length(0),
            _ => response_body(head.headers, minor_version)?,
        };
        let keeps_alive = body != Body::UntilClose && keeps_alive(head.headers, minor_version);
        // The headers are written anew, so that the client reads them as the gate did.
        let start = bytes
            .trim_ascii_start()
            .split_inclusive(|&byte| byte == b'\n')
            .next();
        let head = [
            start.unwrap_or_default(),
            &lines(head.headers.iter()),
            b"\r\n",
        ]
        .concat();
        Ok(Some((
            Self {
                status,
                head,
                body,
                keeps_alive,
            },
            length,
        )))
    }
}

/// Unlike a request, a response may have other codings. The last one decides where it ends.
fn response_body(headers: &[Header], minor_version: u8) -> io::Result<Body> {
    let codings =
        values(headers, "transfer-encoding").flat_map(|list| list.split(|&byte| byte == b','));
    match codings
        .map(<[u8]>::trim_ascii)
        .filter(|coding| !coding.is_empty())
        .last()
    {
        Some(last) if minor_version > 0 && values(headers, "content-length").next().is_none() => {
            Ok(match last.eq_ignore_ascii_case(b"chunked") {
                true => Body::Chunked,
                false => Body::UntilClose,
            })
        }
        _ => Ok(stated_body(headers, minor_version)?.unwrap_or(Body::UntilClose)),
    }
}

pub fn parse_chunk_size(bytes: &[u8]) -> Parsed<u64> {
    match httparse::parse_chunk_size(bytes) {
        Ok(Status::Complete((length, size))) => Ok(Some((size, length))),
        Ok(Status::Partial) => Ok(None),
        Err(error) => Err(malformed(error)),
    }
}

pub fn parse_chunk_end(bytes: &[u8]) -> Parsed<()> {
    match bytes {
        [b'\r', b'\n', ..] => Ok(Some(((), 2))),
        [] | [b'\r'] => Ok(None),
        _ => Err(malformed("a chunk is longer than it said")),
    }
}

/// The header lines after the last chunk.
pub fn parse_trailers(bytes: &[u8]) -> Parsed<Vec<u8>> {
    let mut headers = [EMPTY_HEADER; MOST_HEADERS];
    match httparse::parse_headers(bytes, &mut headers).map_err(syntax_error)? {
        Status::Complete((length, headers)) => Ok(Some((lines(headers.iter()), length))),
        Status::Partial => Ok(None),
    }
}

fn syntax_error(error: httparse::Error) -> io::Error {
    match error {
        httparse::Error::TooManyHeaders => ErrorKind::FileTooLarge.into(),
        other => malformed(other),
    }
}

fn lines<'a>(headers: impl Iterator<Item = &'a Header<'a>>) -> Vec<u8> {
    let pieces = headers.flat_map(|header| [header.name.as_bytes(), b": ", header.value, b"\r\n"]);
    pieces.flatten().copied().collect()
}

fn values<'a>(headers: &'a [Header], name: &'a str) -> impl Iterator<Item = &'a [u8]> {
    let named = headers
        .iter()
        .filter(move |header| header.name.eq_ignore_ascii_case(name));
    named.map(|header| header.value.trim_ascii())
}

fn connection_lists(headers: &[Header], option: &str) -> bool {
    values(headers, "connection")
        .flat_map(|value| value.split(|byte| *byte == b','))
        .any(|listed| listed.trim_ascii().eq_ignore_ascii_case(option.as_bytes()))
}

fn keeps_alive(headers: &[Header], minor_version: u8) -> bool {
    !connection_lists(headers, "close")
        && (minor_version > 0 || connection_lists(headers, "keep-alive"))
}

fn stated_body(headers: &[Header], minor_version: u8) -> io::Result<Option<Body>> {
    let mut lengths: Vec<_> = values(headers, "content-length").collect();
    lengths.dedup();
    let encodings: Vec<_> = values(headers, "transfer-encoding").collect();
    let body = match (&lengths[..], &encodings[..]) {
        ([], []) => return Ok(None),
        ([], [encoding]) if minor_version > 0 && encoding.eq_ignore_ascii_case(b"chunked") => {
            Some(Body::Chunked)
        }
        ([digits], []) if digits.iter().all(u8::is_ascii_digit) => String::from_utf8_lossy(digits)
            .parse()
            .ok()
            .map(Body::Length),
        _ => None,
    };
    body.map(Some)
        .ok_or_else(|| malformed("the length of the body is ambiguous"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plain(bytes: &[u8]) -> Option<PlainRequest> {
        match Request::parse(bytes) {
            Ok(Some((Request::Plain(request), _))) => Some(request),
            _ => None,
        }
    }

    #[test]
    fn the_forwarded_head_names_only_the_judged_host() {
        let sent = b"GET http://u@A.test.?q#f HTTP/1.1\nHost: b.test\nProxy-Authorization: x\nAccept: */*\n\n";
        let request = plain(sent).unwrap();
        assert_eq!(
            request.head(None),
            b"GET /?q HTTP/1.1\r\nHost: a.test\r\nAccept: */*\r\n\r\n"
        );
        assert!(
            request
                .head(Some(""))
                .starts_with(b"GET http://a.test/?q HTTP/1.1\r\n")
        );
    }

    #[test]
    fn an_upstream_proxy_is_asked_for_no_upgrade_and_no_trace() {
        let sent = "POST http://a.test/ HTTP/1.1\r\nConnection: keep-alive, upgrade\r\nUpgrade: x\r\nContent-Length: 1\r\n\r\n";
        let request = plain(sent.as_bytes()).unwrap();
        assert_eq!(
            request.head(Some("")),
            b"POST http://a.test/ HTTP/1.1\r\nHost: a.test\r\nConnection: close\r\nContent-Length: 1\r\n\r\n"
        );
        assert!(String::from_utf8_lossy(&request.head(None)).contains("Upgrade: x"));
        assert!(plain(sent.replace("POST", "Trace").as_bytes()).is_none());
    }

    #[test]
    fn a_header_that_connection_names_goes_on_only_with_an_upgrade() {
        let head = |options: &str, login| {
            let sent =
                format!("GET http://a.test/ HTTP/1.1\r\nConnection: {options}\r\nX-Hop: 1\r\n\r\n");
            String::from_utf8(plain(sent.as_bytes()).unwrap().head(login)).unwrap()
        };
        assert!(head("close", None).contains("X-Hop: 1"));
        assert!(!head("x-hop", None).contains("X-Hop: 1"));
        assert!(head("upgrade, x-hop", None).contains("X-Hop: 1"));
        assert!(!head("upgrade, x-hop", Some("")).contains("X-Hop: 1"));
    }

    #[test]
    fn a_response_may_have_other_codings_and_a_space_before_a_colon() {
        let head = |headers: &str| format!("HTTP/1.1 200 OK\r\n{headers}\r\n\r\n").into_bytes();
        let parse = |headers| Response::parse(&head(headers)).map(|parsed| parsed.unwrap().0);
        assert_eq!(
            parse("Transfer-Encoding: gzip, chunked").unwrap().body,
            Body::Chunked
        );
        assert_eq!(
            parse("Transfer-Encoding: chunked, gzip").unwrap().body,
            Body::UntilClose
        );
        let spaced = parse("Content-Length : 5").unwrap();
        assert_eq!(
            (spaced.body, spaced.head),
            (Body::Length(5), head("Content-Length: 5"))
        );

        let both = "Content-Length: 0\r\nTransfer-Encoding: chunked";
        assert!(parse(both).is_err());
        assert_eq!(
            Response::parse_for_tunnel(&head(both))
                .unwrap()
                .unwrap()
                .0
                .status,
            200
        );
    }

    #[test]
    fn ambiguous_framing_is_refused() {
        let body = |headers: &str| {
            let head = format!("POST http://a.test/ HTTP/1.1\r\n{headers}\r\n\r\n");
            plain(head.as_bytes()).map(|request| request.body)
        };
        assert_eq!(body("Content-Length: 5"), Some(Body::Length(5)));
        assert_eq!(body("Transfer-Encoding: Chunked"), Some(Body::Chunked));
        for headers in [
            "Content-Length: 5\r\nContent-Length: 6",
            "Content-Length: 5\r\nTransfer-Encoding: chunked",
            "Content-Length: +5",
            "Content-Length: 99999999999999999999",
            "Content-Length : 5",
            "Transfer-Encoding: chunked, identity",
            "Content-Length: 5\r\nConnection: x, content-length",
            "X: y\r\n Content-Length: 5",
        ] {
            assert_eq!(body(headers), None, "{headers}");
        }
    }

    #[test]
    fn whatever_is_forwarded_reads_back_the_same() {
        let sample = b"POST http://u:p@a.test:81/x?y HTTP/1.1\r\nHost: b.test\r\nContent-Length: 12\r\nX: y\r\n\r\n";
        let mut random = fastrand::Rng::with_seed(4);
        let mut forwarded = 0;
        for _ in 0..20_000 {
            if let Some(request) = plain(&crate::gate::tests::damaged(sample, &mut random)) {
                forwarded += 1;
                let again = plain(&request.head(Some(""))).unwrap();
                assert_eq!((again.target, again.body), (request.target, request.body));
            }
        }
        assert!(forwarded > 1_000);
    }

    #[test]
    fn no_parser_uses_more_than_it_was_given() {
        fn used<T>(parsed: Parsed<T>) -> usize {
            parsed.ok().flatten().map_or(0, |(_, used)| used)
        }
        let samples: [&[u8]; 4] = [
            b"CONNECT [::ffff:1.2.3.4]:443 HTTP/1.1\r\nHost: a.test\r\n\r\n",
            b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n",
            b"ffffffffffffffff;x=y\r\n",
            b"Sum: 1\r\n\r\n",
        ];
        let mut random = fastrand::Rng::with_seed(9);
        let mut accepted = [0; 4];
        for sample in samples.iter().cycle().take(20_000) {
            let bytes = crate::gate::tests::damaged(sample, &mut random);
            let lengths = [
                used(Request::parse(&bytes)),
                used(Response::parse(&bytes)),
                used(parse_chunk_size(&bytes)),
                used(parse_trailers(&bytes)),
            ];
            for (count, length) in accepted.iter_mut().zip(lengths) {
                assert!(length == 0 || bytes[length - 1] == b'\n');
                *count += usize::from(length > 0);
            }
        }
        assert!(accepted.iter().all(|count| *count > 200), "{accepted:?}");
    }
}
