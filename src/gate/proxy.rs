//! The HTTP proxy: `CONNECT` tunnels, and plain requests, each of which is judged by itself.

use std::cell::Cell;
use std::io::{self, ErrorKind};
use std::time::Duration;

use futures_lite::FutureExt;

use super::message::{self, Body, LONGEST_HEAD, MOST_HEADERS, PlainRequest, Request, Response};
use super::{Connection, Failure, Target};
use crate::base::relay::event_loop::within;
use crate::base::relay::socket::{REQUEST_TIMEOUT, Socket, malformed};
use crate::base::relay::{Broken, transfer};
use crate::base::text::printable;

/// How long a connection may wait for its next request.
const IDLE_LIMIT: Duration = Duration::from_secs(60);

/// What becomes of the client's connection after a response.
enum Then {
    NextRequest,
    Tunnel,
    Close,
}

impl Connection {
    pub async fn proxy(&self, client: &Socket) {
        let mut kept = None;
        while within(IDLE_LIMIT, client.has_more()).await.unwrap_or(false) {
            let request =
                match within(REQUEST_TIMEOUT, client.parse(LONGEST_HEAD, Request::parse)).await {
                    Ok(request) => request,
                    Err(error) => return client.close_after(&bad_request(&error)).await,
                };
            let (target, outcome) = match request {
                Request::Connect(target) => {
                    let outcome = self.connect(client, &target).await;
                    (target, outcome)
                }
                Request::Plain(request) => {
                    let outcome = self.forward(client, &request, &mut kept).await;
                    (request.target, outcome)
                }
            };
            match outcome {
                Ok(Then::NextRequest) => {}
                Ok(_) => return,
                Err(failure) => return client.close_after(&self.explain(&target, failure)).await,
            }
        }
    }

    async fn connect(&self, client: &Socket, target: &Target) -> Result<Then, Failure> {
        let server = self.gate.open_tunnel(target).await?;
        client
            .write_all(b"HTTP/1.1 200 Connection established\r\n\r\n")
            .await?;
        self.tunnel(client, &server, target).await;
        Ok(Then::Close)
    }

    /// `kept` is the connection of the previous request. It is reused only for the same host.
    async fn forward(
        &self,
        client: &Socket,
        request: &PlainRequest,
        kept: &mut Option<(Target, Socket)>,
    ) -> Result<Then, Failure> {
        let target = &request.target;
        let grant = self.gate.judge(target)?;
        let upstream = self.gate.upstream.for_plain(target);
        let reusable = kept
            .take()
            .filter(|(previous, server)| previous == target && server.is_quiet());
        let is_reused = reusable.is_some();
        let server = match reusable {
            Some((_, server)) => server,
            None => self.gate.dial(target, grant, upstream).await?,
        };
        let head = request.head(upstream.map(|proxy| proxy.login.as_str()));
        let has_answered = Cell::new(false);
        let then = match exchange(client, &server, request, &head, &has_answered).await {
            Ok(then) => then,
            Err(_) if has_answered.get() => {
                client.abort();
                Then::Close
            }
            // The server closed an idle connection just now. Clients retry when they see the same.
            Err(error) if is_reused && error.kind() != ErrorKind::InvalidData => Then::Close,
            Err(error) => return Err(error.into()),
        };
        match then {
            Then::NextRequest => *kept = Some((target.clone(), server)),
            // An upstream proxy was asked for no upgrade, and may still be reading requests.
            Then::Tunnel if upstream.is_none() => self.tunnel(client, &server, target).await,
            Then::Tunnel | Then::Close => client.close_after(b"").await,
        }
        Ok(then)
    }

    fn explain(&self, target: &Target, failure: Failure) -> Vec<u8> {
        match failure {
            Failure::Refused(cause) => {
                let text = format!(
                    "refused {target}: {}. To allow it, outside the sandbox: {}",
                    cause.rule, cause.fix
                );
                self.report(target, cause);
                reply(403, &text)
            }
            Failure::Upstream(cause) => {
                let text = format!("cannot reach {target}: {}; {}", cause.rule, cause.fix);
                self.report(target, cause);
                reply(502, &text)
            }
            Failure::Unreachable(error) => reply(502, &format!("cannot reach {target}: {error}")),
        }
    }
}

/// Sends one request and returns its response, both at once: a server may answer before the body.
async fn exchange(
    client: &Socket,
    server: &Socket,
    request: &PlainRequest,
    head: &[u8],
    has_answered: &Cell<bool>,
) -> io::Result<Then> {
    let is_sent = Cell::new(false);
    let send = async {
        server.write_all(head).await?;
        match pass_body(client, server, request.body).await {
            Ok(()) => is_sent.set(true),
            Err(Broken::Source) => {
                return Err(malformed("the request's body is malformed or cut short"));
            }
            Err(Broken::Destination) => {}
        }
        Err(client.gone().await)
    };
    let answer = async {
        let response = loop {
            let response = server.parse(LONGEST_HEAD, Response::parse).await?;
            has_answered.set(true);
            client.write_all(&response.head).await?;
            match response.status {
                101 if request.wants_upgrade && is_sent.get() => return Ok(Then::Tunnel),
                100 | 102..200 => {}
                101 => return Ok(Then::Close),
                _ => break response,
            }
        };
        if request.method != "HEAD" {
            pass_body(server, client, response.body)
                .await
                .or(Err(ErrorKind::BrokenPipe))?;
        }
        let goes_on = is_sent.get() && request.keeps_alive && response.keeps_alive;
        Ok(if goes_on {
            Then::NextRequest
        } else {
            Then::Close
        })
    };
    send.or(answer).await
}

async fn pass_body(from: &Socket, to: &Socket, body: Body) -> Result<(), Broken> {
    let pass_exactly = async |length| match transfer(from, to, length).await? {
        moved if moved == length => Ok(()),
        _ => Err(Broken::Source),
    };
    let write = async |bytes: &[u8]| to.write_all(bytes).await.or(Err(Broken::Destination));
    match body {
        Body::Length(length) => pass_exactly(length).await,
        Body::UntilClose => transfer(from, to, u64::MAX).await.map(drop),
        // The framing is written afresh, so the receiver cannot see other boundaries than the gate did.
        Body::Chunked => loop {
            let size = from
                .parse(LONGEST_HEAD, message::parse_chunk_size)
                .await
                .or(Err(Broken::Source))?;
            if size == 0 {
                let trailers = from
                    .parse(LONGEST_HEAD, message::parse_trailers)
                    .await
                    .or(Err(Broken::Source))?;
                return write(&[b"0\r\n", &trailers[..], b"\r\n"].concat()).await;
            }
            write(format!("{size:x}\r\n").as_bytes()).await?;
            pass_exactly(size).await?;
            from.parse(LONGEST_HEAD, message::parse_chunk_end)
                .await
                .or(Err(Broken::Source))?;
            write(b"\r\n").await?;
        },
    }
}

fn bad_request(error: &io::Error) -> Vec<u8> {
    match error.kind() {
        ErrorKind::TimedOut => reply(
            408,
            &format!("the request took more than {REQUEST_TIMEOUT:?} to arrive"),
        ),
        ErrorKind::FileTooLarge => reply(
            431,
            &format!(
                "the request has more than {LONGEST_HEAD} bytes or {MOST_HEADERS} lines of headers"
            ),
        ),
        _ => reply(400, &format!("malformed request: {error}")),
    }
}

/// The text is the reason phrase too, because that is all that most clients show of a refused tunnel.
pub fn reply(status: u16, text: &str) -> Vec<u8> {
    let text = format!("permbox: {}", printable(text));
    let reason = text.replace(|character: char| !character.is_ascii(), "?");
    format!(
        "HTTP/1.1 {status} {reason}\r\nContent-Type: text/plain; charset=utf-8\r\n\
         Content-Length: {}\r\nConnection: close\r\n\r\n{text}\n",
        text.len() + 1
    )
    .into_bytes()
}
