//! Every key under `permissions` and `sandbox`, and what permbox does about it.
//! A slow test compares the table with the types of Anthropic's SDK.

use crate::base::json::Node;
use crate::base::text::listed;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Treatment {
    /// A list that only tightens. It is held even from a source that may open nothing.
    Restriction,
    Held,
    /// It restricts in a way that permbox cannot hold in full. The text is said at launch.
    Named(&'static str),
    /// It restricts no program, or Claude Code still applies it by itself.
    Harmless,
    /// It asks for an opening or a route that permbox never gives.
    Refused,
}

use Treatment::{Harmless, Held, Named, Refused, Restriction};

const NARROW_RULES: &str = "sandbox.network.ask sandbox.network.deny";

/// The parents, the keys in each of them, and their treatment. The objects in a list count as the list.
const KEYS: &[(&str, &str, Treatment)] = &[
    ("permissions", "deny", Restriction),
    ("permissions", "allow additionalDirectories", Held),
    (
        "permissions",
        "blockReadsOutsideWorkingDirectories",
        Named(
            "programs can still read the system, toolchains and whatever else `permbox explain` lists",
        ),
    ),
    (
        "permissions",
        "ask blockFileToolReadsOutsideWorkingDirectories blockReadsExemptPaths \
         blockWritesOutsideWorkingDirectories defaultMode denyInsteadOfPrompting disableAutoMode \
         disableBypassPermissionsMode webFetchAllowRulesSkipAsk workingDirectoriesAsGiven \
         workingDirectoriesExclude",
        Harmless,
    ),
    (
        "sandbox",
        "allowUnsandboxedCommands credentials enabled filesystem network",
        Held,
    ),
    (
        "sandbox",
        "allowAppleEvents allowManagedExcludedCommandsOnly allowNewRepositories autoAllowBashIfSandboxed \
         bwrapPath enableWeakerNestedSandbox enableWeakerNetworkIsolation failIfUnavailable ignoreViolations \
         limits ripgrep socatPath",
        Harmless,
    ),
    (
        "sandbox",
        "allowNestedUserNamespaces excludedCommands",
        Refused,
    ),
    ("sandbox.ripgrep", "args command", Harmless),
    (
        "sandbox.filesystem",
        "denyRead denyWrite deny ask",
        Restriction,
    ),
    (
        "sandbox.filesystem",
        "allow allowManagedReadPathsOnly allowRead allowWrite",
        Held,
    ),
    ("sandbox.filesystem", "disabled", Refused),
    ("sandbox.filesystem.allow", "path", Held),
    (
        "sandbox.filesystem.ask sandbox.filesystem.deny",
        "access path",
        Held,
    ),
    ("sandbox.filesystem.ask", "reason yesLasts", Harmless),
    // An entry of `allow` that names part of a host closes the rest; see `restricts`.
    (
        "sandbox.network",
        "deniedDomains deny ask allow",
        Restriction,
    ),
    (
        "sandbox.network",
        "allowedDomains allowManagedDomainsOnly allowUnixSockets strictAllowlist",
        Held,
    ),
    (
        "sandbox.network",
        "allowLocalBinding allowLocalPorts allowMachLookup covers tlsTerminate trustGitOverSsh",
        Harmless,
    ),
    (
        "sandbox.network",
        "allowAllUnixSockets httpProxyPort socksProxyPort",
        Refused,
    ),
    ("sandbox.network.allow", "access domain path when", Held),
    (NARROW_RULES, "access domain path unless when", Held),
    (NARROW_RULES, "reason yesCovers yesLasts", Harmless),
    (
        "sandbox.network.ask.unless sandbox.network.deny.unless",
        "domain mutations path when",
        Harmless,
    ),
    (
        "sandbox.network.tlsTerminate",
        "caCertPath caKeyPath excludeDomains extraCaCertPaths onlyWhereNeeded",
        Harmless,
    ),
    ("sandbox.credentials", "files envVars", Restriction),
    ("sandbox.credentials", "preset", Held),
    (
        "sandbox.credentials",
        "allowPlaintextInject awsPairs sigv4",
        Refused,
    ),
    ("sandbox.credentials.files", "path", Held),
    ("sandbox.credentials.files", "maskDuplicates", Harmless),
    ("sandbox.credentials.envVars", "name", Held),
    (
        "sandbox.credentials.files sandbox.credentials.envVars",
        "decode extract injectHosts maskClaims mode onExtractNoMatch",
        Harmless,
    ),
    (
        "sandbox.credentials.awsPairs",
        "accessKeyIdVar secretAccessKeyVar sessionTokenVar",
        Harmless,
    ),
    (
        "sandbox.credentials.sigv4",
        "presigned sigv4a streaming",
        Harmless,
    ),
];

/// JSON has no comments, so people write them as keys.
const COMMENT_STARTS: [&str; 4] = ["//", "#", "_", "$comment"];

fn rows_of(parent: &str) -> impl Iterator<Item = (&'static str, Treatment)> {
    let is_for = move |parents: &str| listed(parents, parent);
    let rows = KEYS.iter().filter(move |(parents, ..)| is_for(parents));
    rows.map(|&(_, keys, treatment)| (keys, treatment))
}

/// `parent` is a chain of keys with dots between them. `None` for a key that permbox does not know.
pub fn treatment(parent: &str, key: &str) -> Option<Treatment> {
    let row = rows_of(parent).find(|(keys, _)| listed(keys, key));
    row.map(|(_, treatment)| treatment)
}

/// The chain of keys that leads to each list which only tightens.
pub fn restrictions() -> impl Iterator<Item = Vec<&'static str>> {
    let rows = KEYS
        .iter()
        .filter(|(.., treatment)| *treatment == Restriction);
    rows.flat_map(|(parent, keys, _)| {
        keys.split(' ')
            .map(|key| parent.split('.').chain([key]).collect())
    })
}

/// Whether `item`, of the list that `keys` lead to, only tightens.
pub fn restricts(keys: &[&str], item: Node) -> bool {
    let opens = keys == ["sandbox", "network", "allow"] && !is_narrow(item);
    !opens && restrictions().any(|known| known == keys)
}

/// Whether a network rule covers only some requests. An unknown key may mean that too.
pub fn is_narrow(item: Node) -> bool {
    let narrows = |key: &str| !matches!(key, "domain" | "reason" | "yesLasts") && !is_comment(key);
    item.members().iter().any(|(key, _)| narrows(key))
}

fn is_comment(key: &str) -> bool {
    COMMENT_STARTS.iter().any(|start| key.starts_with(start))
}

pub struct FoundKey<'a> {
    /// With its parents, as in `sandbox.network.deny`.
    pub name: String,
    pub value: Node<'a>,
    pub treatment: Option<Treatment>,
}

/// Every key below `node`, which is the value of `parent`.
pub fn find_below<'a>(parent: &str, node: Node<'a>, found: &mut Vec<FoundKey<'a>>) {
    if rows_of(parent).next().is_none() {
        return;
    }
    let objects = if node.is_array() {
        node.items()
    } else {
        vec![node]
    };
    let members = objects.into_iter().flat_map(Node::members);
    for (key, value) in members.filter(|(key, _)| !is_comment(key)) {
        let (name, treatment) = (format!("{parent}.{key}"), treatment(parent, &key));
        if treatment.is_some() {
            find_below(&name, value, found);
        }
        found.push(FoundKey {
            name,
            value,
            treatment,
        });
    }
}
