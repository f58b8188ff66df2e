//! Tells logs and keys from other files, to decide what a hook may be granted unasked.

use std::path::Path;

use super::named_files::read_text;
use super::variables::holds_credential;
use crate::base::text::listed;

/// Below the home directory. Nothing in these is granted unless the user asks for it.
const KEY_PLACES: &str = ".ssh .gnupg .aws .azure .kube .docker .password-store .pki .mozilla .netrc \
    .git-credentials .npmrc .pypirc .pgpass .config/gh .config/gcloud .config/op .local/share/keyrings";
const KEY_EXTENSIONS: &str = "env pem key p12 pfx gpg age kdbx";

fn name_of(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default();
    name.to_string_lossy().to_lowercase()
}

/// Whether the name says that the file is a log, which no program obeys.
pub fn is_log(path: &Path) -> bool {
    let says_log = |name: &str| {
        let mut words = name.split(|c: char| !c.is_ascii_alphabetic());
        words.any(|word| listed("log logs audit debug", word))
    };
    let (name, folder) = (name_of(path), name_of(path.parent().unwrap_or(path)));
    // A program may read every file of a folder such as `.bashrc.d`.
    !folder.ends_with(".d")
        && match name.rsplit_once('.') {
            Some((_, "log")) => true,
            Some((stem, "txt" | "jsonl" | "ndjson" | "csv")) => says_log(stem) || says_log(&folder),
            _ => false,
        }
}

/// Whether `path` lies in a place for keys, or holds one.
pub fn is_key_place(path: &Path, home: &Path) -> bool {
    let mut places = KEY_PLACES.split_whitespace().map(|name| home.join(name));
    places.any(|place| {
        let real = place.canonicalize().unwrap_or(place);
        path.starts_with(&real) || real.starts_with(path)
    })
}

/// Whether a data file looks like a key, by its name, its folder's name or its content.
pub fn holds_key(path: &Path) -> bool {
    // Only the last word counts: `secret-patterns.txt` is a list of patterns.
    let ends_in_secret = |name: &str| {
        let last = name.rsplit(['-', '_', '.']).next().unwrap_or(name);
        last == "keys" || holds_credential(&format!("{last}="))
    };
    let name = name_of(path);
    let (stem, extension) = name.rsplit_once('.').unwrap_or((&name, ""));
    let is_named = name.starts_with(".env")
        || name.starts_with("id_")
        || listed(KEY_EXTENSIONS, extension)
        || [stem, extension, &name_of(path.parent().unwrap_or(path))]
            .into_iter()
            .any(ends_in_secret);
    is_named || read_text(path).is_none_or(|text| text.lines().any(sets_key))
}

/// Whether a line gives a credential a literal value.
fn sets_key(line: &str) -> bool {
    let is_private_key = line.starts_with("-----BEGIN") && line.contains("PRIVATE KEY");
    let value = line.split_once(['=', ':']).map_or("", |(_, value)| value);
    let value = value.trim_matches([' ', '"', '\'', ',', '\r']);
    is_private_key
        || value.len() >= 6 && !value.contains(['$', '(', '[', '`']) && holds_credential(line)
}
