//! Carries a connection to an allowed host, once its TLS server name is seen to agree with that host.

use std::io::ErrorKind;

use super::hello::{ACCESS_DENIED, LONGEST_HELLO, server_name};
use super::{Connection, Failure, Target};
use crate::base::denial::Cause;
use crate::base::relay::event_loop::within;
use crate::base::relay::socket::{REQUEST_TIMEOUT, Socket};
use crate::base::relay::{Broken, both_ways, to_end};
use crate::policy::hosts::Net;
use crate::policy::hosts::host::Host;

impl Connection {
    /// Serves a client that connected straight to `target`'s address, knowing nothing of the proxy.
    pub async fn transparent(&self, client: &Socket, target: &Target) {
        match self.gate.open_tunnel(target).await {
            Ok(server) => return self.tunnel(client, &server, target).await,
            Err(Failure::Refused(cause) | Failure::Upstream(cause)) => self.report(target, cause),
            Err(Failure::Unreachable(_)) => {}
        }
        client.abort();
    }

    /// The server is heard from the start, since in many protocols it speaks first.
    pub async fn tunnel(&self, client: &Socket, server: &Socket, target: &Target) {
        let outward = async {
            if client.has_more().await.or(Err(Broken::Source))? {
                self.check_hello(client, target).await?;
            }
            let outcome = to_end(client, server).await;
            self.delivery.set(None);
            outcome
        };
        both_ways(client, server, outward).await;
    }

    async fn check_hello(&self, client: &Socket, target: &Target) -> Result<(), Broken> {
        let (refused, cause) =
            match within(REQUEST_TIMEOUT, client.parse(LONGEST_HELLO, server_name)).await {
                Ok(Some(host)) if host != target.host => {
                    let asked = Target {
                        host,
                        port: target.port,
                    };
                    match self.judge_other_name(&asked, target) {
                        Ok(()) => return Ok(()),
                        Err(cause) => (asked, cause),
                    }
                }
                Ok(_) => return Ok(()),
                Err(error) if error.kind() == ErrorKind::ConnectionReset => {
                    return Err(Broken::Source);
                }
                Err(error) => {
                    let rule = format!("the TLS hello cannot be read: {error}");
                    let fix = format!(
                        "send one whole hello, within {REQUEST_TIMEOUT:?} and {LONGEST_HELLO} bytes"
                    );
                    (target.clone(), Cause::built_in(rule, fix))
                }
            };
        self.report(&refused, cause);
        client.write_all(&ACCESS_DENIED).await.ok();
        Err(Broken::Source)
    }

    /// An address has no name to agree with, so there the name has to be allowed in its own right.
    fn judge_other_name(&self, asked: &Target, target: &Target) -> Result<(), Cause> {
        if matches!(target.host, Host::Address(_))
            || target.host.is_localhost()
            || self.gate.net == Net::Open
        {
            return self.gate.judge(asked).map(drop);
        }
        Err(Cause::built_in(
            format!(
                "the TLS server name differs from the tunnel's host, {}",
                target.host
            ),
            format!("connect to {} by its own name", asked.host),
        ))
    }
}
