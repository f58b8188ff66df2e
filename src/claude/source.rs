//! What one settings file, or one flag, says.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::keys::ignored_keys;
use super::known_keys::{self, Treatment};
use super::rule::{Form, Rule};
use super::schema::{self, Flaws};
use crate::base::json::{self, Flaw, Lines, Node};
use crate::base::resolve::resolve;
use crate::policy::path_pattern::{Segment, parse_segments};
use crate::policy::rule::{Effect, Origin, Scope};

/// How many keys or entries of one kind are named at launch. `permbox lint` and `permbox verify` list the rest.
const MAX_NAMED: usize = 3;

/// A string from a list in the settings.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub text: String,
    pub origin: Origin,
}

/// What permbox does not hold as it is written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Remark {
    /// A key, or an entry of a list, that permbox cannot read. It may be a rule.
    Unknown(Entry),
    /// A key that permbox never obeys.
    Refused(Entry),
    /// A key that is held only in part, with what is missing.
    Partial(Entry, &'static str),
    /// A path or host that is closed outright, since permbox can neither ask nor judge single requests.
    Closed(Entry),
}

/// A path from `sandbox.*` or `additionalDirectories`, where `/x` is absolute.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SandboxPath {
    pub text: String,
    pub origin: Origin,
    /// The part before any wildcard: absolute and normalised, with symlinks unresolved.
    pub base: PathBuf,
    /// What must match below `base`. Empty if there is no wildcard.
    pub segments: Vec<Segment>,
}

impl SandboxPath {
    /// A folder whose name is taken literally, as `--add-dir` and `additionalDirectories` are.
    pub fn folder(Entry { text, origin }: Entry, start: &Path, home: &Path) -> Self {
        let base = resolve(&text, start, home);
        Self {
            text,
            origin,
            base,
            segments: Vec::new(),
        }
    }

    fn pattern(Entry { text, origin }: Entry, start: &Path, home: &Path) -> Self {
        let written = text
            .strip_suffix("**")
            .filter(|rest| rest.ends_with('/'))
            .unwrap_or(&text);
        let plain_end = match written.find(['*', '?', '[']) {
            Some(wildcard) => written[..wildcard].rfind('/').map_or(0, |slash| slash + 1),
            None => written.len(),
        };
        let (plain, wild) = written.split_at(plain_end);
        let names: Vec<_> = wild
            .split('/')
            .filter(|name| !matches!(*name, "" | "."))
            .collect();
        let (plain, segments) =
            parse_segments(&names).map_or((written, Vec::new()), |(segments, _)| (plain, segments));
        let base = resolve(plain, start, home);
        Self {
            text,
            origin,
            base,
            segments,
        }
    }
}

/// A fault for which Claude Code would ignore a file, or refuse to start.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Damage {
    pub scope: Scope,
    pub source: Arc<str>,
    pub flaw: Flaw,
}

impl fmt::Display for Damage {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.flaw.describe(&self.source))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Source {
    pub scope: Scope,
    /// A file's path, or a flag.
    pub name: Arc<str>,
    /// Where `/x` starts.
    pub anchor: PathBuf,
    /// False for the repository's file when Claude Code starts in a subfolder and so never reads it.
    /// Its relative patterns then start at `anchor`, the top of the repository.
    pub loaded_by_claude: bool,
    /// Of its lists, only those that tighten are read.
    pub only_restricts: bool,
    /// The JSON as it was read.
    pub document: String,
    pub deny: Vec<Rule>,
    pub ask: Vec<Rule>,
    pub allow: Vec<Rule>,
    pub additional_directories: Vec<SandboxPath>,
    /// `denyRead`, `deny` and `ask` of `sandbox.filesystem`, and `sandbox.credentials.files`.
    pub deny_read: Vec<SandboxPath>,
    pub deny_write: Vec<SandboxPath>,
    pub allow_read: Vec<SandboxPath>,
    pub allow_write: Vec<SandboxPath>,
    pub allowed_domains: Vec<Entry>,
    pub denied_domains: Vec<Entry>,
    pub allowed_sockets: Vec<SandboxPath>,
    /// The names in `sandbox.credentials.envVars`.
    pub withheld_variables: Vec<Entry>,
    /// `sandbox.excludedCommands`, which no inherited sandbox can honour.
    pub excluded_commands: Vec<Entry>,
    pub env: Vec<(String, String)>,
    /// Keys that Claude Code passes over, and that may hold deny rules.
    pub lost_denials: Vec<Flaw>,
    pub remarks: Vec<Remark>,
}

impl Source {
    pub fn empty(scope: Scope, name: Arc<str>, anchor: &Path) -> Self {
        Self {
            scope,
            name,
            anchor: anchor.to_owned(),
            loaded_by_claude: true,
            ..Self::default()
        }
    }

    /// Whether it was read from the file that `name` is the path of.
    pub fn is_file(&self) -> bool {
        Path::new(&*self.name).is_absolute()
    }

    pub fn rules(&self, effect: Effect) -> &[Rule] {
        match effect {
            Effect::Deny => &self.deny,
            Effect::Ask => &self.ask,
            Effect::Allow => &self.allow,
        }
    }

    /// The value that a chain of keys leads to, for settings that have no field here.
    pub fn value(&self, keys: &[&str]) -> Option<Node<'_>> {
        // Most files do not mention the key at all, and this is asked at every launch.
        if !self.document.contains(keys.last()?) && !self.document.contains(r"\u") {
            return None;
        }
        json::root(&self.document)?.at(keys)
    }

    pub fn is_true(&self, keys: &[&str]) -> bool {
        self.value(keys).is_some_and(|value| value.text() == "true")
    }

    pub fn variable(&self, name: &str) -> Option<&str> {
        self.env
            .iter()
            .find(|(key, _)| key == name)
            .map(|(_, value)| value.as_str())
    }

    /// The keys and entries that permbox cannot read.
    pub fn unknown(&self) -> impl Iterator<Item = &Entry> {
        self.remarks.iter().filter_map(|remark| match remark {
            Remark::Unknown(entry) => Some(entry),
            _ => None,
        })
    }

    /// What must be said at launch: one line for each kind of remark.
    pub fn notes(&self) -> Vec<String> {
        let mut notes: Vec<_> = self
            .lost_denials
            .iter()
            .map(|flaw| flaw.describe(&self.name))
            .collect();
        let mut closed = Vec::new();
        for remark in &self.remarks {
            match remark {
                Remark::Partial(Entry { text, origin }, missing) => {
                    notes.push(format!(
                        "{origin}: `{text}` binds Claude Code's own tools; {missing}"
                    ));
                }
                Remark::Closed(entry) => closed.push(entry),
                Remark::Unknown(_) | Remark::Refused(_) => {}
            }
        }
        notes.extend(summary(&closed).map(|(origin, names)| {
            format!("{origin}: closed outright, since permbox can neither ask nor judge single requests: {names}")
        }));
        notes.extend(summary(&self.unknown().collect::<Vec<_>>()).map(|(origin, names)| {
            format!("{origin}: permbox does not know {names}, and holds no rule written there; correct it, or update permbox")
        }));
        notes
    }

    pub fn origin(&self, line: Option<u32>) -> Origin {
        Origin {
            scope: self.scope,
            source: self.name.clone(),
            line,
        }
    }

    /// Fills in what `document` says. Returns the values of the wrong type, which are passed over.
    pub fn read(&mut self, document: String, cwd: &Path, home: &Path) -> Result<Flaws, Flaw> {
        let Some(root) = json::parse(&document)? else {
            return Ok(Flaws::default());
        };
        let reader = Reader {
            lines: Lines::new(&document),
            origin: self.origin(None),
            home,
            only_restricts: self.only_restricts,
        };
        for (key, value) in root.members() {
            match &*key {
                "permissions" => self.read_permissions(&reader, value, cwd),
                "sandbox" => self.read_sandbox(&reader, value, cwd),
                "env" if !self.only_restricts => {
                    self.env = value.members().into_iter().map(variable).collect()
                }
                _ => {}
            }
        }
        let ignored = ignored_keys(root).into_iter();
        self.lost_denials = (ignored.filter(|key| key.may_hold_denials).take(MAX_NAMED))
            .map(|lost| lost.key.flaw(format!("{}; {}", lost.cause, lost.fix)))
            .collect();
        let flaws = schema::inspect(root);
        self.document = document;
        Ok(flaws)
    }

    fn read_permissions(&mut self, reader: &Reader, permissions: Node, cwd: &Path) {
        for (key, list) in permissions.members() {
            let items = || reader.items(&["permissions", &key], list);
            match &*key {
                "deny" => self.deny = reader.rules(items(), Effect::Deny),
                "ask" => self.ask = reader.rules(items(), Effect::Ask),
                "allow" => self.allow = reader.rules(items(), Effect::Allow),
                "additionalDirectories" => {
                    let start = if self.loaded_by_claude {
                        cwd
                    } else {
                        &self.anchor
                    };
                    let folder = |entry| SandboxPath::folder(entry, start, reader.home);
                    self.additional_directories =
                        reader.entries(items()).into_iter().map(folder).collect();
                }
                _ => {}
            }
        }
        self.review_keys(reader, "permissions", permissions);
    }

    fn read_sandbox(&mut self, reader: &Reader, sandbox: Node, cwd: &Path) {
        let is_inline = self.scope == Scope::Flag && !self.is_file();
        let start = &if is_inline { cwd } else { &self.anchor }.to_owned();
        let list = |keys: &[&str]| {
            let items = |list| reader.items(&[&["sandbox"], keys].concat(), list);
            sandbox.at(keys).map_or_default(items)
        };
        let paths = |keys: &[&str]| reader.paths(list(keys), start);
        let credentials = |kind, field| {
            list(&["credentials", kind])
                .iter()
                .filter_map(|item| item.get(field))
                .collect()
        };
        self.deny_read = paths(&["filesystem", "denyRead"]);
        self.deny_read
            .extend(reader.paths(credentials("files", "path"), start));
        self.deny_write = paths(&["filesystem", "denyWrite"]);
        self.allow_read = paths(&["filesystem", "allowRead"]);
        self.allow_write = paths(&["filesystem", "allowWrite"]);
        self.allowed_sockets = paths(&["network", "allowUnixSockets"]);
        self.allowed_domains = reader.entries(list(&["network", "allowedDomains"]));
        self.denied_domains = reader.entries(list(&["network", "deniedDomains"]));
        self.withheld_variables = reader.entries(credentials("envVars", "name"));
        self.excluded_commands = reader.entries(list(&["excludedCommands"]));
        for effect in Effect::ALL {
            for item in list(&["filesystem", effect.key()]) {
                self.read_path_rule(reader, effect, item, start);
            }
        }
        for effect in Effect::ALL {
            let mut items = list(&["network", effect.key()]);
            // Whole hosts first, so that a narrow allow can see them.
            items.sort_by_key(|item| known_keys::is_narrow(*item));
            let older = self.allowed_domains.len();
            for item in items {
                self.read_host_rule(reader, effect, item, older);
            }
        }
        self.review_keys(reader, "sandbox", sandbox);
    }

    /// An item of `sandbox.filesystem.allow`, `.ask` or `.deny`.
    fn read_path_rule(&mut self, reader: &Reader, effect: Effect, item: Node, start: &Path) {
        let access = item.get("access");
        for entry in self.subjects(reader, item, "path") {
            if effect == Effect::Ask {
                self.remarks.push(Remark::Closed(entry.clone()));
            }
            let path = SandboxPath::pattern(entry, start, reader.home);
            if effect != Effect::Allow {
                if access.and_then(Node::as_str).as_deref() != Some("write") {
                    self.deny_read.push(path.clone());
                }
                // Needed beside `deny_read` too, since `allowRead` reopens only reading.
                self.deny_write.push(path);
            } else if item.members().iter().all(|(key, _)| key == "path") {
                self.allow_write.push(path);
            }
        }
    }

    /// An item of `sandbox.network.allow`, `.ask` or `.deny`. The first `older` allowed hosts are from `allowedDomains`.
    fn read_host_rule(&mut self, reader: &Reader, effect: Effect, item: Node, older: usize) {
        let is_narrow = known_keys::is_narrow(item);
        for entry in self.subjects(reader, item, "domain") {
            let is_allowed_whole = || {
                self.allowed_domains[older..]
                    .iter()
                    .any(|whole| whole.text == entry.text)
            };
            match effect {
                Effect::Allow if !is_narrow => self.allowed_domains.push(entry),
                Effect::Allow if is_allowed_whole() => {}
                Effect::Deny if !is_narrow => self.denied_domains.push(entry),
                _ => {
                    self.remarks.push(Remark::Closed(entry.clone()));
                    self.denied_domains.push(entry);
                }
            }
        }
    }

    /// What a rule is about: the item itself if it is a string, or the one or more strings of its `field`.
    fn subjects(&mut self, reader: &Reader, item: Node, field: &str) -> Vec<Entry> {
        let value = item.get(field).unwrap_or(item);
        let values = if value.is_array() {
            value.items()
        } else {
            vec![value]
        };
        let (count, entries) = (values.len(), reader.entries(values));
        if entries.len() < count {
            self.remarks.push(Remark::Unknown(Entry {
                text: format!("an entry whose `{field}` is no string"),
                origin: reader.origin_of(item),
            }));
        }
        entries
    }

    fn review_keys(&mut self, reader: &Reader, parent: &str, node: Node) {
        let mut found = Vec::new();
        known_keys::find_below(parent, node, &mut found);
        for key in found {
            let is_off = matches!(key.value.text(), "false" | "null" | "[]");
            let entry = |text| Entry {
                text,
                origin: reader.origin_of(key.value),
            };
            self.remarks.push(match key.treatment {
                None => Remark::Unknown(entry(format!("`{}`", key.name))),
                Some(Treatment::Restriction) if !key.value.is_array() => {
                    Remark::Unknown(entry(format!("a `{}` that is no list", key.name)))
                }
                Some(Treatment::Named(missing)) if !is_off => {
                    Remark::Partial(entry(key.name), missing)
                }
                Some(Treatment::Refused) if !is_off => Remark::Refused(entry(key.name)),
                _ => continue,
            });
        }
    }
}

/// Where the first entry stands, and the first few of them by name.
fn summary<'a>(entries: &[&'a Entry]) -> Option<(&'a Origin, String)> {
    let named = entries
        .iter()
        .take(MAX_NAMED)
        .map(|entry| entry.text.as_str());
    let mut names = named.collect::<Vec<_>>().join(", ");
    if entries.len() > MAX_NAMED {
        names += &format!(" and {} more", entries.len() - MAX_NAMED);
    }
    Some((&entries.first()?.origin, names))
}

/// Claude Code turns a number or a boolean in `env` into text.
fn variable((name, value): (std::borrow::Cow<str>, Node)) -> (String, String) {
    (
        name.into_owned(),
        value.as_str().unwrap_or(value.text().into()).into_owned(),
    )
}

struct Reader<'a> {
    lines: Lines,
    origin: Origin,
    home: &'a Path,
    only_restricts: bool,
}

impl Reader<'_> {
    /// The items that count of `list`, which `keys` lead to.
    fn items<'a>(&self, keys: &[&str], list: Node<'a>) -> Vec<Node<'a>> {
        let mut items = list.items();
        items.retain(|item| !self.only_restricts || known_keys::restricts(keys, *item));
        items
    }

    fn origin_of(&self, node: Node) -> Origin {
        Origin {
            line: Some(self.lines.line_at(node.span().start)),
            ..self.origin.clone()
        }
    }

    fn rules(&self, items: Vec<Node>, effect: Effect) -> Vec<Rule> {
        let rule = |item: Node| match item.as_str() {
            Some(text) => Rule::parse(&text, effect, self.origin_of(item)),
            None => Rule {
                text: item.text().to_owned(),
                origin: self.origin_of(item),
                form: Form::NoEffect {
                    reason: "a rule must be a string",
                    spelling: None,
                },
            },
        };
        items.into_iter().map(rule).collect()
    }

    fn entries(&self, items: Vec<Node>) -> Vec<Entry> {
        let entry = |item: Node| {
            let text = item.as_str().filter(|text| !text.is_empty())?.into_owned();
            Some(Entry {
                text,
                origin: self.origin_of(item),
            })
        };
        items.into_iter().filter_map(entry).collect()
    }

    fn paths(&self, items: Vec<Node>, start: &Path) -> Vec<SandboxPath> {
        let path = |entry| SandboxPath::pattern(entry, start, self.home);
        self.entries(items).into_iter().map(path).collect()
    }
}
