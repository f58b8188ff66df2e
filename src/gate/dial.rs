//! Opens the connection to a judged host: only to addresses that were judged too, or by the user's proxy.

use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::task::Poll;
use std::time::Duration;

use super::event_loop::within;
use super::message::{LONGEST_HEAD, Response};
use super::socket::Socket;
use super::upstream::Proxy;
use super::{Failure, Shared, Target};
use crate::policy::hosts::{Grant, Host, LOCALHOST};

const CONNECT_LIMIT: Duration = Duration::from_secs(30);
/// How long an address has to itself before the next one is tried as well.
const HEAD_START: Duration = Duration::from_millis(250);
/// Behind a proxy, the local resolver may know no outside name, or never answer.
const LOOKUP_LIMIT_BEHIND_PROXY: Duration = Duration::from_secs(2);

impl Shared {
    /// Judges `target` and returns a connection that carries bytes straight to it.
    pub(super) async fn open_tunnel(&self, target: &Target) -> Result<Socket, Failure> {
        let grant = self.judge(target)?;
        let upstream = self.upstream.for_tunnel(target);
        let server = self.dial(target, grant, upstream).await?;
        let Some(proxy) = upstream else {
            return Ok(server);
        };
        let request = format!(
            "CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{}\r\n",
            proxy.login
        );
        let answer = async {
            server.write_all(request.as_bytes()).await?;
            server.parse(LONGEST_HEAD, Response::parse_for_tunnel).await
        };
        match within(CONNECT_LIMIT, answer).await {
            Ok(Response {
                status: 200..300, ..
            }) => Ok(server),
            Ok(Response { status, .. }) => Err(proxy.failure(&format!("answered {status}"))),
            Err(error) => Err(proxy.failure(&format!("did not answer ({error})"))),
        }
    }

    /// Connects to `target`, or to the `upstream` proxy that is to be asked for it.
    pub(super) async fn dial(
        &self,
        target: &Target,
        grant: Grant,
        upstream: Option<&Proxy>,
    ) -> Result<Socket, Failure> {
        if let Some(proxy) = upstream {
            self.judge_for_proxy(target, grant).await?;
            let connection =
                async { connect(&self.addresses(&proxy.at.host).await?, proxy.at.port).await };
            return connection
                .await
                .map_err(|error| proxy.failure(&format!("cannot be reached ({error})")));
        }
        let mut addresses = self.addresses(&target.host).await?;
        let mut refusal = None;
        addresses.retain(|address| {
            let verdict = self.judge_address(target, grant, *address);
            verdict.map_err(|cause| refusal = Some(cause)).is_ok()
        });
        match refusal {
            Some(cause) if addresses.is_empty() => Err(cause.into()),
            _ => Ok(connect(&addresses, target.port).await?),
        }
    }

    /// The proxy picks the address, so every one that is known here has to pass.
    async fn judge_for_proxy(&self, target: &Target, grant: Grant) -> Result<(), Failure> {
        let addresses = match &target.host {
            Host::Address(address) => vec![*address],
            Host::Name(name) => {
                let lookup = self.resolver.look_up(name)?;
                let patience = LOOKUP_LIMIT_BEHIND_PROXY.saturating_sub(lookup.started.elapsed());
                within(patience, lookup.addresses())
                    .await
                    .unwrap_or_default()
            }
        };
        let mut addresses = addresses.into_iter();
        Ok(addresses.try_for_each(|address| self.judge_address(target, grant, address))?)
    }

    async fn addresses(&self, host: &Host) -> io::Result<Vec<IpAddr>> {
        match host {
            Host::Address(address) => Ok(vec![*address]),
            Host::Name(_) if host.is_localhost() => Ok(LOCALHOST.to_vec()),
            Host::Name(name) => self.resolver.look_up(name)?.addresses().await,
        }
    }
}

/// The first of `addresses` to answer. A dead one, such as broken IPv6, delays the next only briefly.
pub(super) async fn connect(addresses: &[IpAddr], port: u16) -> io::Result<Socket> {
    let mut attempts = Vec::new();
    let mut outcome = Err(ErrorKind::AddrNotAvailable.into());
    for (index, address) in addresses.iter().enumerate() {
        match Socket::dial(SocketAddr::new(*address, port)) {
            Ok(socket) => attempts.push(socket),
            Err(error) => outcome = Err(error),
        }
        if !attempts.is_empty() {
            let is_last = index + 1 == addresses.len();
            let patience = if is_last { CONNECT_LIMIT } else { HEAD_START };
            outcome = within(patience, first_connected(&mut attempts)).await;
        }
        if outcome.is_ok() {
            break;
        }
    }
    outcome
}

/// Fails once every attempt has.
async fn first_connected(attempts: &mut Vec<Socket>) -> io::Result<Socket> {
    poll_fn(|_| {
        for index in (0..attempts.len()).rev() {
            match attempts[index].is_connected() {
                Ok(false) => {}
                Ok(true) => return Poll::Ready(Ok(attempts.remove(index))),
                Err(error) => {
                    attempts.remove(index);
                    if attempts.is_empty() {
                        return Poll::Ready(Err(error));
                    }
                }
            }
        }
        Poll::Pending
    })
    .await
}
