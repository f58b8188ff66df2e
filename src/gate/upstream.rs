//! The user's own proxy, which the gate chains to, and the hosts that bypass it.

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ipnet::IpNet;
use percent_encoding::percent_decode_str;

use super::{Failure, Target};
use crate::base::denial::Cause;
use crate::base::text::say;
use crate::policy::hosts::ProxyVariables;
use crate::policy::hosts::host::{Host, Url, parse_authority};

#[derive(Default)]
pub struct Upstream {
    https: Option<Proxy>,
    http: Option<Proxy>,
    bypass: String,
}

pub struct Proxy {
    pub at: Target,
    /// A `Proxy-Authorization` line, or nothing.
    pub login: String,
    variable: &'static str,
}

impl Upstream {
    pub fn new(variables: &ProxyVariables) -> Result<Self> {
        let proxy = |setting: &Option<(&'static str, String)>| {
            let parsed = setting.as_ref().map(|(variable, url)| {
                Proxy::parse(variable, url.trim()).with_context(|| {
                    format!("cannot chain to the proxy in {variable}; set it to http://[USER:PASSWORD@]HOST:PORT, or unset it")
                })
            });
            parsed.transpose()
        };
        let (mut https, http) = (proxy(&variables.https)?, proxy(&variables.http)?);
        if https.is_none() && http.is_none() {
            // It often names a SOCKS proxy. Claude Code connects without that, so it stops no launch.
            https = proxy(&variables.all).unwrap_or_else(|error| {
                say(&format!("connecting without a proxy: {error:#}"));
                None
            });
        }
        Ok(Self {
            https,
            http,
            bypass: variables.bypass.clone().unwrap_or_default(),
        })
    }

    /// Either variable serves for both kinds of traffic when it is the only one, as in Claude Code.
    pub fn for_tunnel(&self, target: &Target) -> Option<&Proxy> {
        self.https
            .as_ref()
            .or(self.http.as_ref())
            .filter(|_| !self.is_bypassed(target))
    }

    pub fn for_plain(&self, target: &Target) -> Option<&Proxy> {
        self.http
            .as_ref()
            .or(self.https.as_ref())
            .filter(|_| !self.is_bypassed(target))
    }

    fn is_bypassed(&self, target: &Target) -> bool {
        let mut entries = self.bypass.split([',', ' ', '\t', '\r', '\n']);
        target.host.is_localhost()
            || matches!(target.host, Host::Address(address) if address.is_loopback())
            || entries.any(|entry| bypasses(entry, target))
    }
}

/// One entry of `NO_PROXY`: `*`, a network, or a host with its subdomains and an optional port.
fn bypasses(entry: &str, target: &Target) -> bool {
    if let (Ok(network), Host::Address(address)) = (entry.parse::<IpNet>(), &target.host) {
        return network.contains(address);
    }
    let Ok((host, port)) = parse_authority(entry.trim_start_matches(['*', '.'])) else {
        return entry == "*";
    };
    let is_below = |name: &str| name.ends_with(&format!(".{host}"));
    port.is_none_or(|port| port == target.port)
        && (host == target.host || matches!(&target.host, Host::Name(name) if is_below(name)))
}

impl Proxy {
    fn parse(variable: &'static str, text: &str) -> Result<Self> {
        let text = if text.contains("://") {
            text.to_owned()
        } else {
            format!("http://{text}")
        };
        let url = Url::parse(&text)?;
        ensure!(
            url.scheme == "http",
            "{}:// proxies are not supported",
            url.scheme
        );
        ensure!(
            !url.rest.contains('@'),
            "write /, ?, # and \\ in the password as %2F, %3F, %23 and %5C"
        );
        let login = url.credentials.map(|credentials| {
            let mut pair: Vec<u8> = percent_decode_str(credentials).collect();
            if !credentials.contains(':') {
                pair.push(b':');
            }
            format!("Proxy-Authorization: Basic {}\r\n", STANDARD.encode(pair))
        });
        Ok(Self {
            at: Target {
                host: url.host,
                port: url.port,
            },
            login: login.unwrap_or_default(),
            variable,
        })
    }

    pub fn failure(&self, what: &str) -> Failure {
        Failure::Upstream(Cause {
            rule: format!("your proxy at {} {what}", self.at),
            source: self.variable.to_owned(),
            fix: format!(
                "check the address and credentials in {}, or add the host to NO_PROXY",
                self.variable
            ),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn upstream(url: &str, bypass: &str) -> Result<Upstream> {
        Upstream::new(&ProxyVariables {
            https: Some(("HTTPS_PROXY", url.to_owned())),
            http: None,
            all: None,
            bypass: Some(bypass.to_owned()),
        })
    }

    #[test]
    fn no_proxy_is_read_as_people_write_it() {
        let upstream = upstream(
            "proxy.test:8080",
            "A.test, .b.test,*.c.test d.test:22,,10.0.0.0/8,2001:db8::1",
        )
        .unwrap();
        let is_direct = |text: &str| {
            let (host, port) = parse_authority(text).unwrap();
            upstream
                .for_tunnel(&Target {
                    host,
                    port: port.unwrap_or(443),
                })
                .is_none()
        };
        for direct in [
            "a.test",
            "x.a.test",
            "b.test",
            "x.c.test",
            "d.test:22",
            "10.1.1.1",
            "[2001:db8::1]",
            "localhost",
            "127.0.0.2",
        ] {
            assert!(is_direct(direct), "{direct}");
        }
        for proxied in ["xa.test", "d.test", "11.1.1.1", "a.test.e.test"] {
            assert!(!is_direct(proxied), "{proxied}");
        }
    }

    #[test]
    fn credentials_are_decoded_and_never_shown() {
        let proxy = upstream(" http://me:p%40ss@proxy.test:8080/\r\n", "")
            .unwrap()
            .https
            .unwrap();
        assert_eq!(proxy.login, "Proxy-Authorization: Basic bWU6cEBzcw==\r\n");
        for bad in [
            "socks5://me:secret@proxy.test:1080",
            "http://me:secret/@proxy.test",
            "http://me:1/secret@proxy.test",
        ] {
            let message = format!("{:#}", upstream(bad, "").err().unwrap());
            assert!(
                message.contains("HTTPS_PROXY") && !message.contains("secret"),
                "{message}"
            );
        }
    }
}
