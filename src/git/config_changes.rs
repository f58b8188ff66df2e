//! Which changes to a repository's git configuration are harmless.
//!
//! Git has too many keys that run a program to list those, so this lists the others.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustc_hash::FxHashSet;

use super::checkouts::{Places, resolve_plainly};
use super::config::{self, Entry};
use crate::base::text::listed;
use crate::policy::access::Protected;

const MAX_BYTES: usize = 1 << 20;

/// Keys that are harmless whatever their value, by section. `*` is any subsection.
const ANY_VALUE: [(&str, &str); 32] = [
    ("author", "name email"),
    (
        "blame",
        "ignorerevsfile markignoredlines markunblamablelines",
    ),
    ("branch", "autosetupmerge autosetuprebase sort"),
    (
        "branch.*",
        "description gh-merge-base github-pr-base-branch github-pr-owner-number gk-merge-base \
         merge rebase vscode-merge-base",
    ),
    ("color", "branch diff status ui"),
    ("commit", "gpgsign verbose"),
    ("committer", "name email"),
    (
        "core",
        "abbrev autocrlf eol filemode ignorecase logallrefupdates longpaths precomposeunicode \
         quotepath repositoryformatversion safecrlf sparsecheckout sparsecheckoutcone symlinks \
         untrackedcache whitespace",
    ),
    ("diff", "algorithm colormoved renamelimit renames"),
    (
        "extensions",
        "relativeworktrees submodulepathconfig worktreeconfig",
    ),
    ("fetch", "prune prunetags recursesubmodules"),
    ("gc", "auto autodetach"),
    ("git-town", "main-branch perennial-branches"),
    ("git-town-branch.*", "parent"),
    ("http", "lowspeedlimit lowspeedtime postbuffer version"),
    ("index", "sparse version"),
    ("init", "defaultbranch"),
    ("lfs", "repositoryformatversion"),
    ("lfs.*", "access locksverify"),
    ("log", "date decorate excludedecoration"),
    ("maintenance", "auto strategy"),
    ("merge", "conflictstyle ff renamelimit"),
    ("pull", "ff rebase"),
    ("push", "autosetupremote default followtags"),
    ("rebase", "autosquash autostash updaterefs"),
    (
        "remote.*",
        "fetch followremotehead gh-resolved glab-resolved prune tagopt",
    ),
    ("rerere", "autoupdate enabled"),
    ("status", "branch short submodulesummary"),
    ("submodule", "active recurse"),
    (
        "submodule.*",
        "active branch fetchrecursesubmodules ignore shallow",
    ),
    ("tag", "gpgsign sort"),
    ("user", "email name"),
];

const NETWORK_SCHEMES: [&str; 6] = ["https", "http", "ssh", "git", "git+ssh", "ssh+git"];

/// Where a repository fetches from and pushes to, as `key = value`.
pub type Routes = BTreeSet<String>;

/// Accepts `candidate` if it differs from `current` only in harmless keys. Gives the routes of both.
pub fn validate(
    places: &Places,
    path: &Path,
    current: &[u8],
    candidate: &[u8],
) -> Result<[Routes; 2], String> {
    let (before, after) = (read(current)?, read(candidate)?);
    let file = File {
        places,
        folder: path.parent().unwrap_or(path),
        is_own: places.is_own_config(path),
        is_throwaway: places.is_throwaway(path),
    };
    let mut undefined = (&dangling(&after) - &dangling(&before)).into_iter();
    if let Some(name) = undefined.find(|name| !file.may_dangle(name)) {
        let name = String::from_utf8_lossy(name);
        return Err(format!(
            "git would take `{name}`, a remote with no address, for a path"
        ));
    }
    // The last value of a key wins, so one harmful value fixes all of that key's values, in order.
    let harmful = before
        .iter()
        .chain(&after)
        .filter(|entry| !file.is_harmless(entry));
    let fixed: FxHashSet<_> = harmful.map(|entry| &entry.key).collect();
    let mut old = before.iter().filter(|entry| fixed.contains(&entry.key));
    let mut new = after.iter().filter(|entry| fixed.contains(&entry.key));
    loop {
        let culprit = match (old.next(), new.next()) {
            (None, None) => return Ok([routes(&before), routes(&after)]),
            (old, new) if old == new => continue,
            (Some(old), Some(new)) if before.contains(new) => old,
            (_, Some(entry)) | (Some(entry), None) => entry,
        };
        let key = String::from_utf8_lossy(&culprit.key);
        return Err(format!(
            "this change to `{key}` is not known to be harmless"
        ));
    }
}

fn read(content: &[u8]) -> Result<Vec<Entry>, String> {
    if content.len() > MAX_BYTES {
        return Err("it is larger than 1 MiB".into());
    }
    config::parse(content).map_err(|error| error.to_string())
}

/// A key's section, with `.*` for a subsection, and its name.
fn split(key: &[u8]) -> (String, String) {
    let key = String::from_utf8_lossy(key);
    let (front, name) = key.rsplit_once('.').unwrap_or(("", &key));
    match front.split_once('.') {
        Some((section, _)) => (format!("{section}.*"), name.to_owned()),
        None => (front.to_owned(), name.to_owned()),
    }
}

fn names_a_remote(section: &str, name: &str) -> bool {
    matches!(
        (section, name),
        ("branch.*", "remote" | "pushremote")
            | ("remote", "pushdefault")
            | ("extensions", "partialclone")
    )
}

/// The remote that this entry makes git fetch missing objects from, without being asked to.
fn promisor(entry: &Entry) -> Option<&[u8]> {
    let rest = entry.key.strip_prefix(b"remote.")?;
    let keys = [&b".promisor"[..], b".partialclonefilter"];
    keys.into_iter().find_map(|key| rest.strip_suffix(key))
}

/// The remote that an entry refers to: its name, or an address.
fn remote_in(entry: &Entry) -> Option<&[u8]> {
    let (section, name) = split(&entry.key);
    let value = entry.value.as_deref();
    promisor(entry).or(value.filter(|_| names_a_remote(&section, &name)))
}

fn routes(entries: &[Entry]) -> Routes {
    let route = |entry: &Entry| {
        let (section, name) = split(&entry.key);
        let value = entry.value.as_deref().unwrap_or(b"true");
        let is_url = section == "remote.*" && ["url", "pushurl"].contains(&&*name);
        let is_promisor = promisor(entry).is_some() || entry.key == b"extensions.partialclone";
        let is_address = remote_in(entry).is_some_and(|remote| !is_plain_name(remote));
        let is_route = is_url || is_promisor || is_address;
        is_route.then(|| String::from_utf8_lossy(&[&entry.key, &b" = "[..], value].concat()).into())
    };
    entries.iter().filter_map(route).collect()
}

/// The remotes that are named but have no address.
fn dangling(entries: &[Entry]) -> BTreeSet<&[u8]> {
    let keys: FxHashSet<_> = entries.iter().map(|entry| &entry.key).collect();
    let is_defined =
        |name: &[u8]| name == b"." || keys.contains(&[b"remote.", name, b".url"].concat());
    entries
        .iter()
        .filter_map(remote_in)
        .filter(|name| is_plain_name(name) && !is_defined(name))
        .collect()
}

struct File<'a> {
    places: &'a Places,
    folder: &'a Path,
    /// Whether this is the configuration of the workspace's own repository.
    is_own: bool,
    is_throwaway: bool,
}

impl File<'_> {
    fn is_harmless(&self, entry: &Entry) -> bool {
        let (section, name) = split(&entry.key);
        let value = entry.value.as_deref().unwrap_or(b"true");
        let is_listed = |(known, names): &(&str, &str)| *known == section && listed(names, &name);
        match (&*section, &*name) {
            ("advice", _) => true,
            ("core", "bare") => value == b"false" || !self.is_own,
            // Any other value can name a folder, in which git would then keep its refs.
            ("extensions", "refstorage") => matches!(value, b"files" | b"reftable"),
            // With another format, the commits that this run made could not be read when it ends.
            ("extensions", "objectformat") => !self.is_own,
            ("core", "sharedrepository") | ("receive", "denynonfastforwards") => !self.is_own,
            ("remote.*", "mirror") => !self.is_own,
            ("core", "fsmonitor") => value == b"false",
            ("core", "hookspath") => self.is_sealed_hooks_folder(value),
            ("core", "worktree") => !self.is_own && self.is_in_checkout(value),
            ("remote.*", "url" | "pushurl") => self.is_safe_to_push_to(value),
            ("submodule.*", "url") => is_network_address(value) || local_path(value).is_some(),
            ("submodule.*", "update") => {
                matches!(value, b"checkout" | b"merge" | b"none" | b"rebase")
            }
            _ if let Some(remote) = remote_in(entry) => {
                is_plain_name(remote) || self.is_safe_to_push_to(remote)
            }
            _ => ANY_VALUE.iter().any(is_listed),
        }
    }

    /// A push to a local repository runs that repository's hooks.
    fn is_safe_to_push_to(&self, address: &[u8]) -> bool {
        let is_safe = |path| self.is_throwaway || self.places.is_fixed_repository(path);
        is_network_address(address) || local_path(address).is_some_and(is_safe)
    }

    /// git takes the name of a remote that has no address for a path from the checkout's top.
    fn may_dangle(&self, name: &[u8]) -> bool {
        let own = self.places.repository.as_ref().filter(|_| self.is_own);
        let is_pinned = |top: &Path| {
            let path = top.join(OsStr::from_bytes(name));
            [path.with_added_extension("git"), path]
                .iter()
                .all(|path| self.places.protection(path) == Some(Protected::Parent))
        };
        // `git remote rename` passes through this state.
        self.is_throwaway || own.is_some_and(|own| is_pinned(&own.top))
    }

    fn is_in_checkout(&self, value: &[u8]) -> bool {
        resolve_plainly(self.folder, value).is_some_and(|tree| {
            self.places.is_writable(&tree) && self.places.access(&tree, true).protected.is_none()
        })
    }

    /// Claude Code names the repository's own hooks folder when it makes a worktree.
    fn is_sealed_hooks_folder(&self, value: &[u8]) -> bool {
        let own = self.places.repository.as_ref();
        own.map(|own| own.common_dir.join("hooks"))
            .is_some_and(|hooks| {
                hooks.as_os_str().as_encoded_bytes() == value
                    && self.places.protection(&hooks.join("pre-commit")) == Some(Protected::Sealed)
            })
    }
}

pub fn is_plain_name(name: &[u8]) -> bool {
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"._-".contains(byte);
    let starts_well = name.first().is_some_and(|first| !b".-".contains(first));
    name == b"." || starts_well && name.iter().all(is_plain)
}

/// A URL of a built-in transport, or `[user@]host:path`, with nothing that ssh or a shell could act on.
fn is_network_address(address: &[u8]) -> bool {
    let Ok(address) = str::from_utf8(address) else {
        return false;
    };
    let (authority, path) = match address.split_once("://") {
        Some((scheme, rest)) if NETWORK_SCHEMES.contains(&scheme) => {
            rest.split_once('/').unwrap_or((rest, ""))
        }
        Some(_) => return false,
        None => address.split_once(':').unwrap_or_default(),
    };
    // curl decodes a user name or password. ssh would get the decoded text as an argument.
    let authority = match authority.rsplit_once('@') {
        Some((user, host)) if address.starts_with("http://") || address.starts_with("https://") => {
            let escapes = ["%20", "%2B", "%2F", "%3D", "%40", "%2b", "%2f", "%3d"];
            let plain = |user: String, escape: &&str| user.replace(escape, "x");
            &format!("{}@{host}", escapes.iter().fold(user.to_owned(), plain))
        }
        _ => authority,
    };
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-:@[]".contains(c);
    let starts_well =
        |part: &str| part.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '[');
    authority.chars().all(is_plain)
        && authority.split('@').all(starts_well)
        && !authority.contains("[-")
        // A second colon would make the first part the name of a helper program.
        && !path.starts_with(['-', ':'])
        && !path.contains(char::is_control)
        && !path.to_ascii_lowercase().contains("%0")
}

fn local_path(address: &[u8]) -> Option<&[u8]> {
    let path = address.trim_prefix(b"file://");
    let is_odd = |byte: &u8| byte.is_ascii_control() || b":%".contains(byte);
    (!path.is_empty() && !path.starts_with(b"-") && !path.iter().any(is_odd)).then_some(path)
}
