//! The command's environment: everything but what looks like a credential.

mod audit;
mod git_pairs;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::layers::Layers;
use crate::base::environment::Environment;
use crate::base::text::listed;
use crate::claude::providers::{self, Lookup};
use crate::claude::settings::Settings;

/// A whole word of a name.
const SECRET_WORDS: &str = "auth authorization bearer cookie credentials creds dsn jwt pass \
    pat secrets webhook";
/// The end of a word, as in `PGPASSWORD` and `_authToken`.
const SECRET_ENDINGS: &str = "token secret password passwd passphrase credential apikey \
    accesskey privatekey secretkey";
/// A name that ends in one of these says where a credential is, or how it is used.
const POINTER_WORDS: &str = "file path dir home helper provider backend store type";

/// The reasons for which a variable is withheld on purpose, so that it needs no mention.
const LISTED: &str = "listed in sandbox.credentials.envVars";
const PROXY: &str = "permbox sets its own proxy";

/// A variable that the command does not get.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub struct Withheld {
    pub name: String,
    pub reason: &'static str,
}

fn names_credential(name: &str) -> bool {
    let words = || {
        name.split(|c: char| !c.is_ascii_alphanumeric())
            .filter(|word| !word.is_empty())
    };
    let is_among = |word: &str, list| listed(list, &word.to_ascii_lowercase());
    let is_secret = |word: &str| {
        let word = word.to_ascii_lowercase();
        listed(SECRET_WORDS, &word)
            || SECRET_ENDINGS
                .split(' ')
                .any(|ending| word.ends_with(ending))
    };
    let Some(last) = words().next_back() else {
        return false;
    };
    // `KEY` is too common a word to count anywhere: git reads `GIT_CONFIG_KEY_0`.
    let has_key = !name.starts_with("GIT_CONFIG_KEY_") && words().any(|word| is_among(word, "key"));
    let is_password = last.eq_ignore_ascii_case("pwd") && words().count() > 1;
    !is_among(last, POINTER_WORDS) && (has_key || is_password || words().any(is_secret))
}

/// Whether `text` has an address with a user or a token in it. An ssh user's name is no secret.
fn has_userinfo(text: &str) -> bool {
    text.match_indices("://").any(|(at, _)| {
        let authority = text[at + 3..]
            .split(['/', ' ', '"'])
            .next()
            .unwrap_or_default();
        let user = authority.rsplit_once('@').map(|(user, _)| user);
        user.is_some_and(|user| user.contains(':') || !text[..at].ends_with("ssh"))
    })
}

/// Whether one line of a tool's config file may hold a credential.
pub fn holds_credential(line: &str) -> bool {
    let mut names = line
        .rsplit_once(['=', '>', ':'])
        .map_or("", |(before, _)| before)
        .split(['=', '>', ':']);
    has_userinfo(line) || names.any(names_credential)
}

fn fits(pattern: &str, name: &str) -> bool {
    pattern
        .strip_suffix('*')
        .map_or(pattern == name, |start| name.starts_with(start))
}

/// The starts of the names that belong to Claude Code. `lookup` knows only what the user set.
pub fn agent_prefixes(lookup: Lookup) -> Vec<&'static str> {
    let of_providers = providers::selected(lookup).map(|provider| provider.prefix);
    ["ANTHROPIC_", "CLAUDE_"]
        .into_iter()
        .chain(of_providers)
        .collect()
}

pub struct Variables {
    pub passed: BTreeMap<OsString, OsString>,
    pub withheld: Vec<Withheld>,
}

impl Variables {
    pub fn new(
        environment: &Environment,
        settings: &Settings,
        layers: &Layers,
        agent_prefixes: &[&str],
        set: Vec<(String, PathBuf)>,
    ) -> Result<Self> {
        let listed = || {
            settings
                .sources
                .iter()
                .flat_map(|source| &source.withheld_variables)
        };
        let reason = |name: &str, value: &str| {
            if layers
                .items(|config| &config.env)
                .any(|(_, pattern)| fits(pattern, name))
                || agent_prefixes.iter().any(|prefix| name.starts_with(prefix))
            {
                None
            } else if listed().any(|entry| entry.text == name) {
                Some(LISTED)
            } else if name.ends_with("_PROXY") || name.ends_with("_proxy") {
                Some(PROXY)
            } else if names_credential(name) {
                Some("named like a credential")
            } else {
                let is_key = value.starts_with("-----BEGIN") && value.contains("PRIVATE KEY");
                let is_header = git_pairs::is_login_header(environment, name, value);
                (is_key || is_header || has_userinfo(value))
                    .then_some("its value holds a credential")
            }
        };
        let mut withheld = Vec::new();
        let mut passed = environment.vars.clone();
        passed.retain(|name, value| {
            let name = name.to_string_lossy();
            let reason = reason(&name, &value.to_string_lossy());
            withheld.extend(reason.map(|reason| Withheld {
                name: name.into_owned(),
                reason,
            }));
            reason.is_none()
        });
        passed.extend(
            set.into_iter()
                .map(|(name, path)| (name.into(), path.into())),
        );
        for (layer, item) in layers.items(|config| &config.env) {
            ensure!(
                !item.is_empty() && !item.starts_with('=') && !item.contains('\0'),
                "{}: {item:?} is neither NAME nor NAME=VALUE",
                layer.source("--env")
            );
            passed.extend(
                item.split_once('=')
                    .map(|(name, value)| (name.into(), value.into())),
            );
        }
        git_pairs::close_gaps(&mut passed, &withheld);
        Ok(Self { passed, withheld })
    }
}
