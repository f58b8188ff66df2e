//! Opens the connection to a judged host: only to addresses that were judged too, or by the user's proxy.

use std::io::{self};
use std::net::IpAddr;
use std::time::Duration;

use super::message::{LONGEST_HEAD, Response};
use super::upstream::Proxy;
use super::{Failure, Shared, Target};
use crate::base::relay::connect::{CONNECT_LIMIT, connect};
use crate::base::relay::event_loop::within;
use crate::base::relay::socket::Socket;
use crate::policy::hosts::Grant;
use crate::policy::hosts::host::{Host, LOCALHOST};

/// Behind a proxy, the local resolver may know no outside name, or never answer.
const LOOKUP_LIMIT_BEHIND_PROXY: Duration = Duration::from_secs(2);

impl Shared {
    /// Judges `target` and returns a connection that carries bytes straight to it.
    pub async fn open_tunnel(&self, target: &Target) -> Result<Socket, Failure> {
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
    pub async fn dial(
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
                let timeout = LOOKUP_LIMIT_BEHIND_PROXY.saturating_sub(lookup.started.elapsed());
                within(timeout, lookup.addresses())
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
