//! The hosts that a project is likely to need and cannot reach yet.

use anyhow::Result;

use super::tools;
use crate::base::denial::Kind;
use crate::base::environment::Environment;
use crate::git::config;
use crate::policy::hosts::host::{Host, Url, parse_authority};
use crate::policy::hosts::narrowest_pattern;
use crate::rules::loaded::LoadedPolicy;
use crate::state::log;

/// The sandbox chooses what is refused, so it must not be able to bury the other offers.
const MOST_REFUSED: usize = 20;

pub struct Offer {
    pub pattern: String,
    pub reasons: Vec<String>,
}

struct Offers<'a> {
    policy: &'a LoadedPolicy,
    list: Vec<Offer>,
}

pub fn gather(environment: &Environment, policy: &LoadedPolicy) -> Result<Vec<Offer>> {
    let mut offers = Offers {
        policy,
        list: Vec::new(),
    };
    for (name, url) in remotes(policy) {
        if let Some((host, port)) = git_destination(&url) {
            offers.add_destination(&host, port, format!("git remote {name}"));
        }
    }
    for (tool, url) in tools::registries(environment, policy) {
        if let Ok(url) = Url::parse(&url) {
            offers.add_destination(&url.host, url.port, format!("{tool} registry"));
        }
    }
    let most = offers.list.len() + MOST_REFUSED;
    let entries = log::denials(environment, &policy.workspace)?;
    for denial in entries.iter().rev().map(|entry| &entry.denial) {
        // Only where allowing is the way out: not after a deny rule, or a mismatched TLS name.
        if denial.kind == Kind::Connect
            && offers.list.len() < most
            && let Some(word) = denial.cause.fix.strip_prefix("permbox allow ")
            && let Ok((host, port)) = parse_authority(word.trim_matches('\''))
        {
            offers.add(&host, port, "refused recently".to_owned());
        }
    }
    Ok(offers.list)
}

impl Offers<'_> {
    fn add_destination(&mut self, host: &Host, port: u16, reason: String) {
        if self.policy.hosts.judge(host, port).is_err() {
            self.add(host, Some(port), reason);
        }
    }

    fn add(&mut self, host: &Host, port: Option<u16>, reason: String) {
        if self.policy.hosts.has_entry_for(host, port) {
            return;
        }
        let pattern = narrowest_pattern(host, port);
        match self.list.iter_mut().find(|offer| offer.pattern == pattern) {
            Some(offer) if offer.reasons.contains(&reason) => {}
            Some(offer) => offer.reasons.push(reason),
            None => self.list.push(Offer {
                pattern,
                reasons: vec![reason],
            }),
        }
    }
}

/// Each remote's name and URL. The file is read as text: git itself would obey it.
fn remotes(policy: &LoadedPolicy) -> Vec<(String, String)> {
    let entries = (policy.repository.iter()).flat_map(|own| config::of_repository(&own.common_dir));
    let remote = |entry: config::Entry| {
        let key = String::from_utf8(entry.key).ok()?;
        let (name, "url" | "pushurl") = key.strip_prefix("remote.")?.rsplit_once('.')? else {
            return None;
        };
        Some((name.to_owned(), String::from_utf8(entry.value?).ok()?))
    };
    entries.filter_map(remote).collect()
}

/// Where a remote's URL leads; `None` for a local path.
fn git_destination(url: &str) -> Option<(Host, u16)> {
    if url.contains("://") {
        return Url::parse(url).ok().map(|url| (url.host, url.port));
    }
    let (login, path) = url.split_once(':')?;
    let host = Host::parse(login.rsplit('@').next()?).ok()?;
    // `helper::address` names a program, not a host.
    (!login.contains('/') && !path.starts_with(':')).then_some((host, 22))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn remotes_lead_to_their_hosts() {
        let destination = |url| git_destination(url).map(|(host, port)| format!("{host}:{port}"));
        assert_eq!(destination("git@git.test:a/b.git").unwrap(), "git.test:22");
        assert_eq!(
            destination("ssh://git@git.test:2222/a").unwrap(),
            "git.test:2222"
        );
        assert_eq!(
            destination("https://me:token@git.test/a").unwrap(),
            "git.test:443"
        );
        for local in ["../a", "/a@b:c", "file:///a", "ext::sh -c x"] {
            assert_eq!(destination(local), None, "{local}");
        }
    }
}
