//! One line of a host list: `HOST`, `HOST:PORT`, or either with wildcards.

use std::fmt;

use anyhow::{Context, Result, ensure};

use super::host::{Host, canonical_name, parse_port, split_port};
use crate::base::domain;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pattern {
    hosts: Names,
    port: Port,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Names {
    Exact(Host),
    Wildcard(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Port {
    Unstated,
    Every,
    Only(u16),
}

impl Pattern {
    pub fn parse(text: &str) -> Result<Self> {
        Self::parse_trimmed(text.trim())
            .with_context(|| format!("cannot use {text:?} as HOST or HOST:PORT"))
    }

    /// Parses a pattern that is to open something.
    pub fn parse_allowed(text: &str) -> Result<Self> {
        let pattern = Self::parse(text)?;
        let named_localhost =
            pattern.exact_name().is_some() && pattern.exact().is_some_and(Host::is_localhost);
        ensure!(
            !named_localhost || pattern.port != Port::Unstated,
            "{pattern} would open every service on this machine; name one as localhost:PORT"
        );
        Ok(pattern)
    }

    fn parse_trimmed(text: &str) -> Result<Self> {
        ensure!(
            !text.contains('/'),
            "leave out the scheme, path or prefix length"
        );
        let (host, port) = split_port(text);
        let port = match port {
            None => Port::Unstated,
            Some("*") => Port::Every,
            Some(number) => Port::Only(parse_port(number)?),
        };
        let hosts = if host.contains('*') {
            canonical_name(&host.replace('*', "x"))?;
            Names::Wildcard(host.trim_end_matches('.').to_ascii_lowercase())
        } else {
            Names::Exact(Host::parse(host)?)
        };
        Ok(Self { hosts, port })
    }

    pub fn exact(&self) -> Option<&Host> {
        match &self.hosts {
            Names::Exact(host) => Some(host),
            Names::Wildcard(_) => None,
        }
    }

    pub fn exact_name(&self) -> Option<&str> {
        match self.exact()? {
            Host::Name(name) => Some(name),
            Host::Address(_) => None,
        }
    }

    pub fn covers(&self, host: &Host, port: u16) -> bool {
        (self.covers_every_port() || self.port == Port::Only(port)) && self.covers_host(host)
    }

    /// Whether one of the two names a host outright that the other covers, on a port of both.
    pub fn meets(&self, other: &Self) -> bool {
        let names = |a: &Self, b: &Self| a.exact().is_some_and(|host| b.covers_host(host));
        (self.covers_every_port() || other.covers_every_port() || self.port == other.port)
            && (names(self, other) || names(other, self) || self.hosts == other.hosts)
    }

    pub fn covers_every_port(&self) -> bool {
        !matches!(self.port, Port::Only(_))
    }

    pub fn covers_host(&self, host: &Host) -> bool {
        match (&self.hosts, host) {
            (Names::Exact(exact), _) => {
                exact == host || exact.is_localhost() && host.is_localhost()
            }
            (Names::Wildcard(pattern), Host::Name(name)) => domain::matches(pattern, name),
            (Names::Wildcard(pattern), Host::Address(_)) => {
                domain::matches(pattern, &host.to_string())
            }
        }
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.hosts {
            Names::Exact(host) => host.fmt(formatter)?,
            Names::Wildcard(pattern) => formatter.write_str(pattern)?,
        }
        match self.port {
            Port::Unstated => Ok(()),
            Port::Every => formatter.write_str(":*"),
            Port::Only(port) => write!(formatter, ":{port}"),
        }
    }
}
