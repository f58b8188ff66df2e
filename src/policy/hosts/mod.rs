//! Which hosts the sandbox may reach, and at which addresses. Nothing here touches the network.

mod address;
pub mod host;
pub mod pattern;
#[cfg(test)]
mod tests;

use std::net::IpAddr;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use self::address::Zone;
use self::host::Host;
use self::pattern::Pattern;
use crate::base::denial::Cause;
use crate::base::text::shell_word;

const REMEMBERED_SOURCE: &str = "permbox allow";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Net {
    /// Only the allowed hosts
    #[default]
    Gate,
    /// No host at all
    None,
    /// Every host that is not denied, except this machine
    Open,
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub pattern: Pattern,
    pub allows: bool,
    /// The rule as it was written.
    pub rule: String,
    pub source: String,
}

/// How a host came to be allowed, which decides the addresses that it may have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Grant {
    /// Public addresses, other than this machine's own.
    Wildcard,
    /// Private ones too.
    Open,
    /// Anything but loopback and link-local.
    Name,
    /// The user named the address itself, or `localhost`.
    Address,
}

/// The user's own proxies, each with its variable's name. Not `Debug`: they may hold a password.
#[derive(Clone, Default)]
pub struct ProxyVariables {
    pub https: Option<(&'static str, String)>,
    pub http: Option<(&'static str, String)>,
    pub all: Option<(&'static str, String)>,
    pub bypass: Option<String>,
}

#[derive(Clone)]
pub struct Hosts {
    net: Net,
    configured: Vec<Entry>,
    remembered: Vec<Entry>,
    upstream: ProxyVariables,
}

impl Hosts {
    pub fn new(net: Net) -> Self {
        Self {
            net,
            configured: Vec::new(),
            remembered: Vec::new(),
            upstream: ProxyVariables::default(),
        }
    }

    pub fn allow(&mut self, pattern: &str, rule: &str, source: &str) -> Result<()> {
        self.configured.push(Entry::new(
            Pattern::parse_allowed(pattern),
            true,
            rule,
            source,
        )?);
        Ok(())
    }

    pub fn deny(&mut self, pattern: &str, rule: &str, source: &str) -> Result<()> {
        self.configured
            .push(Entry::new(Pattern::parse(pattern), false, rule, source)?);
        Ok(())
    }

    /// Replaces the hosts that came from `permbox allow`. After an error there are none.
    pub fn set_remembered(&mut self, patterns: &[String]) -> Result<()> {
        self.remembered.clear();
        let entry =
            |text: &String| Entry::new(Pattern::parse_allowed(text), true, text, REMEMBERED_SOURCE);
        self.remembered = patterns.iter().map(entry).collect::<Result<_>>()?;
        Ok(())
    }

    /// Takes over the deny entries of `later`, and drops the allow entries that it lacks.
    pub fn tighten(&mut self, later: &Hosts) {
        let is_in = |entry: &Entry, list: &[Entry]| {
            (list.iter())
                .any(|other| (other.allows, &other.pattern) == (entry.allows, &entry.pattern))
        };
        self.configured
            .retain(|entry| !entry.allows || is_in(entry, &later.configured));
        for entry in later.configured.iter().filter(|entry| !entry.allows) {
            if !is_in(entry, &self.configured) {
                self.configured.push(entry.clone());
            }
        }
    }

    /// Notes the proxy to chain to. `lookup` must know only variables that the user set.
    pub fn set_upstream(&mut self, lookup: &dyn Fn(&str) -> Option<String>) {
        let first = |names: [&'static str; 2]| {
            let value = |name| lookup(name).filter(|value| !value.trim().is_empty());
            names
                .into_iter()
                .find_map(|name| Some((name, value(name)?)))
        };
        self.upstream = ProxyVariables {
            https: first(["https_proxy", "HTTPS_PROXY"]),
            http: first(["http_proxy", "HTTP_PROXY"]),
            all: first(["all_proxy", "ALL_PROXY"]),
            bypass: first(["no_proxy", "NO_PROXY"]).map(|(_, list)| list),
        };
    }

    pub fn upstream(&self) -> &ProxyVariables {
        &self.upstream
    }

    pub fn net(&self) -> Net {
        self.net
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.configured.iter().chain(&self.remembered)
    }

    fn patterns(&self, allows: bool) -> impl Iterator<Item = &Pattern> {
        self.entries()
            .filter(move |entry| entry.allows == allows)
            .map(|entry| &entry.pattern)
    }

    /// The names that are allowed without a wildcard.
    pub fn exact_names(&self) -> impl Iterator<Item = &str> {
        self.patterns(true).filter_map(Pattern::exact_name)
    }

    /// Whether allowing `host` would change nothing: it is denied, or already allowed by name.
    pub fn has_entry_for(&self, host: &Host, port: Option<u16>) -> bool {
        let allowed = self
            .patterns(true)
            .filter(|pattern| pattern.exact().is_some());
        let mut settled = allowed.chain(self.patterns(false));
        settled.any(|pattern| pattern.covers(host, port.unwrap_or(443)))
    }

    /// May the sandbox connect to `host`? A name's addresses then go to [`Self::judge_address`].
    pub fn judge(&self, host: &Host, port: u16) -> Result<Grant, Cause> {
        self.refusal(|pattern| pattern.covers(host, port))?;
        let listed = self
            .patterns(true)
            .filter(|pattern| pattern.covers(host, port));
        let grants = listed.map(|pattern| match pattern.exact() {
            None => Grant::Wildcard,
            Some(Host::Name(_)) if !host.is_localhost() => Grant::Name,
            Some(_) => Grant::Address,
        });
        let grant = grants
            .chain((self.net == Net::Open).then_some(Grant::Open))
            .max();
        if host.is_localhost() && grant != Some(Grant::Address) {
            return Err(Cause::built_in(
                "this machine's own ports are closed",
                allow_command(host, Some(port)),
            ));
        }
        let grant = grant.ok_or_else(|| not_listed(host, Some(port)))?;
        if let Host::Address(address) = host {
            self.judge_address(host, port, grant, *address, false)?;
        }
        Ok(grant)
    }

    /// May the sandbox learn that `host` exists: is it allowed on some port?
    pub fn judge_lookup(&self, host: &Host) -> Result<(), Cause> {
        self.refusal(|pattern| pattern.covers_every_port() && pattern.covers_host(host))?;
        let listed =
            self.net == Net::Open || self.patterns(true).any(|pattern| pattern.covers_host(host));
        listed.ok_or_else(|| not_listed(host, None))
    }

    /// May `host`, allowed by `grant`, be dialled at `address`? `is_own`: this machine has that address.
    pub fn judge_address(
        &self,
        host: &Host,
        port: u16,
        grant: Grant,
        address: IpAddr,
        is_own: bool,
    ) -> Result<(), Cause> {
        let literal = Host::from(address);
        self.refusal(|pattern| pattern.exact().is_some() && pattern.covers(&literal, port))?;
        let zone = Zone::of(address);
        let needed = match zone {
            Zone::Loopback | Zone::LinkLocal => Grant::Address,
            _ if is_own => Grant::Name,
            Zone::Private => Grant::Open,
            Zone::Public => Grant::Wildcard,
        };
        let named = |pattern: &Pattern| pattern.exact().is_some() && pattern.covers(&literal, port);
        if grant >= needed || self.patterns(true).any(named) {
            return Ok(());
        }
        let place = if needed == Grant::Name {
            "this machine's own address"
        } else {
            zone.describe()
        };
        let rule = match host {
            Host::Name(_) => format!("the name leads to {literal}, {place}"),
            Host::Address(_) => format!("it is {place}"),
        };
        let to_allow = if needed == Grant::Address {
            &literal
        } else {
            host
        };
        Err(Cause::built_in(rule, allow_command(to_allow, Some(port))))
    }

    /// What no allow entry overrides: `--net none`, and the deny entries that `applies` picks.
    fn refusal(&self, applies: impl Fn(&Pattern) -> bool) -> Result<(), Cause> {
        if self.net == Net::None {
            return Err(Cause::built_in(
                "the network is off (--net none)",
                "run with --net gate",
            ));
        }
        match self
            .entries()
            .find(|entry| !entry.allows && applies(&entry.pattern))
        {
            None => Ok(()),
            Some(Entry { rule, source, .. }) => Err(Cause {
                rule: rule.clone(),
                source: source.clone(),
                fix: format!("remove {rule} from {source}"),
            }),
        }
    }
}

impl Entry {
    fn new(pattern: Result<Pattern>, allows: bool, rule: &str, source: &str) -> Result<Self> {
        Ok(Self {
            pattern: pattern.with_context(|| source.to_owned())?,
            allows,
            rule: rule.to_owned(),
            source: source.to_owned(),
        })
    }
}

fn not_listed(host: &Host, port: Option<u16>) -> Cause {
    Cause::built_in("not an allowed host", allow_command(host, port))
}

/// What to allow so that `host` is reached: a web host by its name, anything else with its port.
pub fn narrowest_pattern(host: &Host, port: Option<u16>) -> String {
    match (host, port) {
        (_, Some(port)) if host.is_localhost() => format!("localhost:{port}"),
        (Host::Name(_), Some(80 | 443)) | (_, None) => host.to_string(),
        (_, Some(port)) => format!("{host}:{port}"),
    }
}

fn allow_command(host: &Host, port: Option<u16>) -> String {
    format!(
        "permbox allow {}",
        shell_word(&narrowest_pattern(host, port))
    )
}
