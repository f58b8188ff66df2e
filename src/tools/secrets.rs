//! What a secret looks like: by a file's name, and within text.

use std::path::{Path, PathBuf};

use crate::base::files::{self, read_bounded};
use crate::base::text::listed;
use crate::claude::rule::host_of;
use crate::policy::templates::is_template;

pub const TEMPLATES: [&str; 3] = [".env.example", ".env.sample", ".env.template"];

const SECRET_NAMES: &str = ".env .netrc .pgpass .pypirc .git-credentials .htpasswd id_rsa id_dsa id_ecdsa id_ed25519 \
    credentials.json master.key secrets.json secrets.yml secrets.yaml secrets.toml kubeconfig";
const SECRET_EXTENSIONS: &str = "env p12 pfx jks keystore tfstate";
const SECRET_FOLDERS: &str =
    ".ssh .aws .gnupg .kube .azure .docker .password-store gcloud keyrings";

/// Files that are secret only if they hold this text: many a `.pem` is a public certificate.
const SECRET_IF_HOLDING: [(&str, &str); 4] = [
    (".pem", "PRIVATE KEY"),
    (".key", "PRIVATE KEY"),
    (".npmrc", "_authToken=npm_"),
    ("service-account.json", "private_key"),
];

const NOT_THE_PROJECTS: &str =
    ".git node_modules site-packages .venv venv .tox target vendor __pycache__ worktrees";
const MAX_ENTRIES: usize = 200_000;
const MAX_PEEK_BYTES: u64 = 64 << 10;

const TOKEN_PREFIXES: &str = "sk- sk_ ghp_ gho_ github_pat_ glpat- xox AKIA eyJ";

/// Whether the name of a file, or of a folder that it is in, is that of a credential.
pub fn is_named_like_secret(path: &Path) -> bool {
    let name = path
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .to_lowercase();
    let has_secret_end = name
        .rsplit_once('.')
        .is_some_and(|(_, end)| listed(SECRET_EXTENSIONS, end));
    !is_template(name.as_bytes())
        && (listed(SECRET_NAMES, &name) || name.starts_with(".env.") || has_secret_end)
}

pub fn is_in_credential_folder(path: &Path) -> bool {
    path.iter()
        .any(|name| listed(SECRET_FOLDERS, &name.to_string_lossy()))
}

fn is_likely_secret(path: &Path) -> bool {
    let holds = |mark: &str| {
        let content = read_bounded(path, MAX_PEEK_BYTES).ok().flatten();
        content.is_some_and(|content| memchr::memmem::find(&content, mark.as_bytes()).is_some())
    };
    let name = path.as_os_str().as_encoded_bytes();
    is_named_like_secret(path)
        || SECRET_IF_HOLDING
            .iter()
            .any(|(end, mark)| name.ends_with(end.as_bytes()) && holds(mark))
}

/// The likely secrets below `folder`, sorted, and whether the search reached the end. Shallow files come first.
pub fn find(folder: &Path) -> (Vec<PathBuf>, bool) {
    let (mut found, mut seen) = (Vec::new(), 0);
    let mut queue = std::collections::VecDeque::from([folder.to_owned()]);
    while seen < MAX_ENTRIES
        && let Some(folder) = queue.pop_front()
    {
        for entry in files::entries(&folder) {
            seen += 1;
            if !entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                found.extend(Some(entry.path()).filter(|path| is_likely_secret(path)));
            } else if !listed(NOT_THE_PROJECTS, &entry.file_name().to_string_lossy()) {
                queue.push_back(entry.path());
            }
        }
    }
    found.sort();
    (found, queue.is_empty())
}

/// Whether `text` has a word that could be a token: one with a known prefix, or a long run of letters and digits.
pub fn holds_token(text: &str) -> bool {
    let is_random = |run: &str| {
        run.len() >= 24
            || run.len() >= 12
                && run.contains(|next: char| next.is_ascii_digit())
                && run.contains(char::is_alphabetic)
    };
    let is_token = |word: &str| {
        word.len() >= 12
            && TOKEN_PREFIXES
                .split(' ')
                .any(|prefix| word.starts_with(prefix))
            || word.split(['-', '_']).any(is_random)
    };
    text.split(|next: char| !next.is_ascii_alphanumeric() && next != '-' && next != '_')
        .any(is_token)
}

/// The hosts in a rule that tell a reader of a shared file something about a private network.
pub fn internal_hosts(rule: &str) -> Vec<String> {
    let is_internal = |host: &&str| match host.parse::<std::net::Ipv4Addr>() {
        Ok(address) => address.is_private(),
        Err(_) => {
            let private = "corp home int internal intra intranet lan local private staging svc vpn";
            *host != "localhost"
                && (!host.contains('.')
                    || host.split(['.', '-']).any(|label| listed(private, label)))
        }
    };
    let words = rule.split([' ', '(', ')', '"', '\'']);
    let is_address =
        |word: &&str| word.contains("://") || rule.starts_with("Bash(curl ") && word.contains('.');
    words
        .filter(is_address)
        .map(host_of)
        .filter(is_internal)
        .map(str::to_owned)
        .collect()
}
