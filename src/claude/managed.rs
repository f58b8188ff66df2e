//! The settings of an administrator, and what they lock for the other sources.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::rule::{Form, Rule, host_of};
use super::settings::{Loader, Settings, file_source};
use super::source::Source;
use crate::base::environment::{Environment, is_truthy};
use crate::base::json::{self, Flaw};
use crate::policy::rule::Scope;

pub const MANAGED_DIR: &str = "/etc/claude-code";
/// Where WSL shows the managed settings of Windows.
const WINDOWS_DIR: &str = "/mnt/c/Program Files/ClaudeCode";
const MANAGED_FILE: &str = "managed-settings.json";
pub const SERVER_CACHE: &str = "remote-settings.json";

const PROVIDERS: [&str; 4] = [
    "CLAUDE_CODE_USE_BEDROCK",
    "CLAUDE_CODE_USE_FOUNDRY",
    "CLAUDE_CODE_USE_MANTLE",
    "CLAUDE_CODE_USE_VERTEX",
];

const RULES_LOCK: &[&str] = &["allowManagedPermissionRulesOnly"];
const DOMAINS_LOCK: &[&str] = &["sandbox", "network", "allowManagedDomainsOnly"];

/// Where managed settings come from.
#[derive(Clone, Copy, Debug)]
pub struct Managed<'a> {
    pub folder: &'a Path,
    pub windows_folder: &'a Path,
    /// The server-managed settings, to use in place of their cache.
    pub server_document: Option<&'a str>,
}

impl Default for Managed<'_> {
    fn default() -> Self {
        Self::from(MANAGED_DIR)
    }
}

impl<'a, P: AsRef<Path> + ?Sized> From<&'a P> for Managed<'a> {
    fn from(folder: &'a P) -> Self {
        Self {
            folder: folder.as_ref(),
            windows_folder: Path::new(WINDOWS_DIR),
            server_document: None,
        }
    }
}

impl Loader<'_> {
    pub fn managed(&mut self, managed: Managed) {
        self.server_managed(managed.server_document);
        self.managed_files(managed.folder);
        for source in &self.settings.sources {
            // Claude Code ignores the older key when a server sends it.
            let keys = ["policyHelpers", "policyHelper"];
            let keys = &keys[..if source.is_server_managed() { 1 } else { 2 }];
            if let Some(key) = keys
                .iter()
                .find(|key| source.value(&[key]).is_some_and(|value| value.is_object()))
            {
                self.settings.unread.push(format!(
                    "the managed settings that the program of `{key}` prints ({})",
                    source.name
                ));
            }
        }

        let mut windows = Loader::new(self.environment);
        windows.managed_files(managed.windows_folder);
        let mut sources = windows.settings.sources.iter();
        if let Some(source) = sources.find(|source| source.is_true(&["wslInheritsWindowsSettings"]))
        {
            self.settings.unread.push(format!(
                "the managed settings of Windows, which `wslInheritsWindowsSettings` turns on ({})",
                source.name
            ));
        }
    }

    /// No sandbox can write the cache, so it is believed wherever Claude Code believes it.
    fn server_managed(&mut self, given: Option<&str>) {
        let cache = self.settings.config_dir.join(SERVER_CACHE);
        let document = given.map_or_else(|| json::read(&cache), |given| Ok(Some(given.to_owned())));
        let source = Source {
            only_restricts: given.is_none() && uses_other_provider(self.environment),
            ..file_source(Scope::Managed, &cache, &self.environment.cwd)
        };
        self.add(source, document);
        if let Some(unused) = self
            .settings
            .sources
            .last_mut()
            .filter(|source| source.only_restricts)
        {
            unused.document.clear();
        }
    }

    fn managed_files(&mut self, folder: &Path) {
        let cwd = &self.environment.cwd;
        if folder
            .metadata()
            .is_err_and(|error| error.kind() == ErrorKind::NotFound)
        {
            return;
        }
        let drop_ins = folder.join("managed-settings.d");
        match drop_in_files(&drop_ins) {
            Ok(files) => files
                .iter()
                .rev()
                .for_each(|file| self.file(Scope::Managed, file, cwd)),
            Err(error) => {
                let flaw = Flaw::of_file(format!("cannot list the folder: {error}"));
                self.add(file_source(Scope::Managed, &drop_ins, cwd), Err(flaw));
            }
        }
        self.file(Scope::Managed, &folder.join(MANAGED_FILE), cwd);
    }

    /// `--managed-settings`, of which Claude Code takes only what tightens.
    pub fn managed_flag(&mut self, document: &str) {
        let source = Source {
            only_restricts: true,
            ..Source::empty(
                Scope::Managed,
                "--managed-settings".into(),
                &self.environment.cwd,
            )
        };
        self.add(source, Ok(Some(document.to_owned())));
    }
}

impl Source {
    pub fn is_server_managed(&self) -> bool {
        self.scope == Scope::Managed && Path::new(&*self.name).ends_with(SERVER_CACHE)
    }
}

impl Settings {
    /// Whether a lock is on in any of the three kinds of managed source. Among the files, the last decides.
    fn is_locked(&self, keys: &[&str]) -> bool {
        let mut others = self.managed_sources().filter(|source| !is_file(source));
        self.files_lock(keys) || others.any(|source| source.is_true(keys))
    }

    fn files_lock(&self, keys: &[&str]) -> bool {
        let mut files = self.managed_sources().filter(|source| is_file(source));
        files
            .find_map(|source| source.value(keys))
            .is_some_and(|value| value.text() == "true")
    }

    fn managed_sources(&self) -> impl Iterator<Item = &Source> {
        self.sources
            .iter()
            .filter(|source| source.scope == Scope::Managed)
    }

    /// Whether Claude Code surely ignores the deny rules of other sources. The server's settings
    /// replace the files, but only in sessions that fetch them, so the two must agree.
    fn drops_other_denials(&self) -> bool {
        let has_keys = |source: &Source| {
            let root = json::root(&source.document);
            root.is_some_and(|root| !root.pairs().is_empty())
        };
        let mut server = self
            .managed_sources()
            .filter(|source| source.is_server_managed());
        self.files_lock(RULES_LOCK)
            && server.all(|source| source.is_true(RULES_LOCK) || !has_keys(source))
    }

    /// Why a source of this scope may allow no host.
    pub fn host_lock(&self, scope: Scope) -> Option<&'static str> {
        let strict = self.own_value(&["sandbox", "network", "strictAllowlist"]);
        if scope != Scope::Managed && self.is_locked(DOMAINS_LOCK) {
            Some("managed settings have `allowManagedDomainsOnly`")
        } else if !scope.is_project() {
            None
        } else if strict.is_some_and(|(_, value)| value.text() == "true") {
            Some("`strictAllowlist` leaves out a project's hosts")
        } else {
            self.requires_sandbox()
                .then_some("`allowUnsandboxedCommands: false` leaves out a project's hosts")
        }
    }

    /// Whether an administrator or `--settings` keeps projects from widening the sandbox.
    fn requires_sandbox(&self) -> bool {
        let value = self.own_value(&["sandbox", "allowUnsandboxedCommands"]);
        value.is_some_and(|(source, value)| source.scope != Scope::User && value.text() == "false")
    }

    pub fn apply_managed_locks(&mut self) {
        let (rules, denials) = (self.is_locked(RULES_LOCK), self.drops_other_denials());
        let read_paths = self.is_locked(&["sandbox", "filesystem", "allowManagedReadPathsOnly"]);
        let projects = self.requires_sandbox() || self.is_locked(DOMAINS_LOCK);
        let ignore = |rule: &mut Rule| {
            rule.form = Form::NoEffect {
                reason: "managed settings have `allowManagedPermissionRulesOnly`",
                spelling: None,
            }
        };
        for source in self
            .sources
            .iter_mut()
            .filter(|source| source.scope != Scope::Managed)
        {
            if rules {
                source
                    .ask
                    .iter_mut()
                    .chain(&mut source.allow)
                    .for_each(ignore);
            }
            if denials && source.scope != Scope::CommandLine {
                source.deny.iter_mut().for_each(ignore);
            }
            if read_paths {
                source.allow_read.clear();
            }
            if projects && source.scope.is_project() {
                source.allow_write.clear();
                source.allowed_sockets.clear();
            }
        }
    }
}

/// Claude Code then neither fetches server-managed settings nor reads their cache.
fn uses_other_provider(environment: &Environment) -> bool {
    let is_on = |name| environment.var(name).is_some_and(is_truthy);
    let base_url = environment.var("ANTHROPIC_BASE_URL");
    base_url.is_some_and(|url| host_of(url) != "api.anthropic.com")
        || PROVIDERS.into_iter().any(is_on)
}

fn is_file(source: &Source) -> bool {
    !source.only_restricts && !source.is_server_managed()
}

/// The visible `*.json` files of a folder, sorted; later ones take precedence.
fn drop_in_files(folder: &Path) -> std::io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in crate::base::files::list(folder)? {
        let name = entry.file_name();
        let name = name.as_encoded_bytes();
        if name.ends_with(b".json") && !name.starts_with(b".") && !entry.file_type()?.is_dir() {
            files.push(entry.path());
        }
    }
    files.sort();
    Ok(files)
}
