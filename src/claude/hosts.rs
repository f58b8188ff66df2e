//! The hosts that Claude Code needs for its model and its login.

use super::providers::{self, Lookup, PROVIDERS};
use crate::policy::hosts::host::{Host, Url};

/// The API (which also checks `WebFetch`, on every provider), login and token refresh.
const ALWAYS: [&str; 4] = [
    "api.anthropic.com",
    "claude.ai",
    "claude.com",
    "platform.claude.com",
];

/// `HOST:PORT` patterns, free of wildcards. `lookup` must know only variables that the user set.
pub fn agent_hosts(lookup: Lookup) -> Vec<String> {
    let names = ALWAYS
        .map(String::from)
        .into_iter()
        .chain(providers::selected(lookup).flat_map(|provider| (provider.hosts)(lookup)));
    let names = names.filter_map(|name| Some(format!("{}:443", Host::parse(&name).ok()?)));
    let of_providers = PROVIDERS.iter().map(|provider| provider.base_url);
    let base_urls = ["ANTHROPIC_BASE_URL"]
        .into_iter()
        .chain(of_providers)
        .filter_map(|variable| {
            let text = lookup(variable)?;
            let url = Url::parse(text.trim()).ok()?;
            Some(format!("{}:{}", url.host, url.port))
        });
    let mut hosts = Vec::new();
    for host in names.chain(base_urls) {
        if !hosts.contains(&host) {
            hosts.push(host);
        }
    }
    hosts
}

#[cfg(test)]
mod tests {
    use super::*;

    fn added(variables: &str) -> Vec<String> {
        let lookup = |name: &str| {
            let mut pairs = variables.split(' ').filter_map(|pair| pair.split_once('='));
            pairs
                .find(|(key, _)| *key == name)
                .map(|(_, value)| value.to_owned())
        };
        agent_hosts(&lookup).split_off(ALWAYS.len())
    }

    #[test]
    fn hosts_follow_the_provider() {
        for (variables, host) in [
            (
                "ANTHROPIC_BASE_URL=http://localhost:4000/v1",
                "localhost:4000",
            ),
            (
                "CLAUDE_CODE_USE_BEDROCK=1 AWS_REGION=eu-west-1",
                "bedrock-runtime.eu-west-1.amazonaws.com:443",
            ),
            (
                "CLAUDE_CODE_USE_VERTEX=true CLOUD_ML_REGION=global",
                "aiplatform.googleapis.com:443",
            ),
            (
                "CLAUDE_CODE_USE_FOUNDRY=1 ANTHROPIC_FOUNDRY_RESOURCE=r",
                "r.services.ai.azure.com:443",
            ),
        ] {
            assert!(added(variables).contains(&host.to_owned()), "{variables}");
        }
    }

    #[test]
    fn an_unused_provider_or_a_wildcard_adds_nothing() {
        assert!(added("CLAUDE_CODE_USE_BEDROCK=0 AWS_REGION=eu-west-1").is_empty());
        assert!(
            added("CLAUDE_CODE_USE_BEDROCK=1 AWS_REGION=* ANTHROPIC_BASE_URL=https://*").is_empty()
        );
    }
}
