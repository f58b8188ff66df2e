//! Finds and reads every source of settings that Claude Code would, in its order of precedence.

use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::invocation::Invocation;
use super::managed::Managed;
use super::rule::Rule;
use super::source::{Damage, Entry, SandboxPath, Source};
use crate::base::environment::Environment;
use crate::base::json::{self, Flaw, Node};
use crate::git::repository::Repository;
use crate::policy::rule::{Effect, Scope};

pub const PROJECT_FILE: &str = ".claude/settings.json";
pub const LOCAL_FILE: &str = ".claude/settings.local.json";

#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// The sources that exist, highest precedence first.
    pub sources: Vec<Source>,
    pub start_dir: PathBuf,
    /// Where Claude Code takes the project's settings from: `--project-config-root`, or the start directory.
    pub project_dir: PathBuf,
    pub home: PathBuf,
    /// `$CLAUDE_CONFIG_DIR`, or `~/.claude`.
    pub config_dir: PathBuf,
    /// `.claude.json`: in the home directory, or in `$CLAUDE_CONFIG_DIR`.
    pub state_file: PathBuf,
    /// The sources of rules that Claude Code obeys and permbox cannot read.
    pub unread: Vec<String>,
    /// To say at launch: what Claude Code passes over, and what permbox does not hold as written.
    pub notes: Vec<String>,
}

impl Settings {
    /// Fails on a file that Claude Code would ignore, since its deny rules would be lost with it.
    pub fn load<'a>(
        environment: &Environment,
        invocation: Option<&Invocation>,
        repository: Option<&Repository>,
        managed: impl Into<Managed<'a>>,
    ) -> Result<Settings> {
        let mut loader = Loader::new(environment);
        loader.all(invocation, repository, managed.into());
        let Loader {
            mut settings,
            damage,
            mut unset_ports,
            ..
        } = loader;
        unset_ports.dedup_by(|a, b| a.source == b.source);
        settings.notes.extend(unset_ports.iter().map(|damage| {
            format!("{damage}. Until then Claude Code ignores this file, and only the rules that permbox enforces hold")
        }));
        if let Some(first) = damage.first() {
            bail!(
                "damaged Claude Code settings: {first}\n\
                 Claude Code would silently drop this file, deny rules included. Mend or remove it; \
                 `permbox lint` lists every fault."
            );
        }
        Ok(settings)
    }

    /// Reads all that can be read, and returns the faults beside it.
    pub fn survey<'a>(
        environment: &Environment,
        invocation: Option<&Invocation>,
        repository: Option<&Repository>,
        managed: impl Into<Managed<'a>>,
    ) -> (Settings, Vec<Damage>) {
        let mut loader = Loader::new(environment);
        loader.all(invocation, repository, managed.into());
        loader.finish()
    }

    /// Reads one file by itself, as if it were installed in `scope`.
    pub fn survey_file(
        environment: &Environment,
        path: &Path,
        scope: Scope,
    ) -> (Settings, Vec<Damage>) {
        let mut loader = Loader::new(environment);
        let anchor = if scope == Scope::User {
            &loader.settings.config_dir
        } else {
            &environment.cwd
        };
        let source = file_source(scope, path, anchor);
        loader.add(source, read_named(path));
        loader.finish()
    }

    /// What a file that Claude Code does not load forbids, and nothing else.
    pub fn restrictions_of(
        environment: &Environment,
        path: &Path,
        anchor: &Path,
    ) -> Result<Option<Source>> {
        let mut loader = Loader::new(environment);
        let source = Source {
            loaded_by_claude: false,
            only_restricts: true,
            ..file_source(Scope::Project, path, anchor)
        };
        loader.add(source, read_named(path));
        if let Some(first) = loader.damage.first() {
            bail!("damaged Claude Code settings: {first}\nMend or remove the file.");
        }
        Ok(loader.settings.sources.pop().map(|source| Source {
            document: String::new(),
            ..source
        }))
    }

    /// Where the user's files are, with nothing read yet.
    pub fn located(environment: &Environment) -> Settings {
        let chosen = environment
            .var("CLAUDE_CONFIG_DIR")
            .map(|dir| environment.cwd.join(dir));
        Settings {
            start_dir: environment.cwd.clone(),
            project_dir: environment.cwd.clone(),
            home: environment.home.clone(),
            state_file: chosen
                .as_ref()
                .unwrap_or(&environment.home)
                .join(".claude.json"),
            config_dir: chosen.unwrap_or_else(|| environment.home.join(".claude")),
            ..Settings::default()
        }
    }

    pub fn user_file(&self) -> PathBuf {
        self.config_dir.join("settings.json")
    }

    /// The sources that Claude Code itself reads.
    pub fn loaded(&self) -> impl DoubleEndedIterator<Item = &Source> {
        self.sources.iter().filter(|source| source.loaded_by_claude)
    }

    /// The start directory and the additional ones.
    pub fn working_dirs(&self) -> impl Iterator<Item = &Path> {
        let added = self
            .loaded()
            .flat_map(|source| &source.additional_directories);
        std::iter::once(&*self.start_dir).chain(added.map(|folder| &*folder.base))
    }

    /// The rules of one list that Claude Code itself reads.
    pub fn rules(&self, effect: Effect) -> impl Iterator<Item = &Rule> {
        self.loaded().flat_map(move |source| source.rules(effect))
    }

    /// The value that the `env` blocks give a variable, and the source that wins.
    pub fn variable(&self, name: &str) -> Option<(&Source, &str)> {
        self.loaded()
            .find_map(|source| Some((source, source.variable(name)?)))
    }

    /// The winning value of a setting that does not add up across sources.
    pub fn value(&self, keys: &[&str]) -> Option<(&Source, Node<'_>)> {
        self.loaded()
            .find_map(|source| Some((source, source.value(keys)?)))
    }

    /// A variable from an `env` block that the user or an administrator wrote, never a project.
    pub fn own_variable(&self, name: &str) -> Option<&str> {
        let mut own = self
            .sources
            .iter()
            .filter(|source| !source.scope.is_project());
        own.find_map(|source| source.variable(name))
    }

    /// As [`Self::value`], for a setting that a project cannot make.
    pub fn own_value(&self, keys: &[&str]) -> Option<(&Source, Node<'_>)> {
        let mut own = self.loaded().filter(|source| !source.scope.is_project());
        own.find_map(|source| Some((source, source.value(keys)?)))
    }

    /// The source that closes the known credential stores: by `credentials.preset`, or by
    /// turning on the built-in sandbox, whose default that is.
    pub fn credential_preset(&self) -> Option<&Source> {
        let (source, value) = match self.own_value(&["sandbox", "credentials", "preset"]) {
            Some(chosen) => chosen,
            None => self.value(&["sandbox", "enabled"])?,
        };
        (!matches!(value.text(), "false" | r#""none""#)).then_some(source)
    }
}

/// Whether the value of `--settings` is JSON rather than a file's path.
pub fn inline_json(value: &OsStr) -> Option<&str> {
    value
        .to_str()
        .map(str::trim)
        .filter(|text| text.starts_with('{'))
}

/// Where `/x` starts in `--settings JSON`.
pub fn inline_anchor(environment: &Environment) -> PathBuf {
    let temp = ["CLAUDE_CODE_TMPDIR", "TMPDIR"]
        .iter()
        .find_map(|name| environment.path_var(name));
    temp.unwrap_or(Path::new("/tmp"))
        .join(format!("claude-{}", environment.uid))
}

pub struct Loader<'a> {
    pub environment: &'a Environment,
    pub settings: Settings,
    damage: Vec<Damage>,
    /// Damage that does not stop a launch.
    unset_ports: Vec<Damage>,
}

impl<'a> Loader<'a> {
    pub fn new(environment: &'a Environment) -> Self {
        Self {
            environment,
            settings: Settings::located(environment),
            damage: Vec::new(),
            unset_ports: Vec::new(),
        }
    }

    fn finish(self) -> (Settings, Vec<Damage>) {
        (self.settings, [self.damage, self.unset_ports].concat())
    }

    fn all(
        &mut self,
        invocation: Option<&Invocation>,
        repository: Option<&Repository>,
        managed: Managed,
    ) {
        let loads = |scope| invocation.is_none_or(|invocation| invocation.loads(scope));
        self.managed(managed);
        if let Some(invocation) = invocation {
            self.flags(invocation);
        }
        let cwd = &self.environment.cwd;
        let root = self.settings.project_dir.clone();
        if root != *cwd {
            for (scope, name) in [(Scope::Local, LOCAL_FILE), (Scope::Project, PROJECT_FILE)] {
                if loads(scope) {
                    self.file(scope, &root.join(name), cwd);
                }
            }
        }
        let replaced = self.settings.sources.len();
        if loads(Scope::Local) {
            self.local(repository);
        }
        if loads(Scope::Project) {
            self.project(repository);
        }
        if root != *cwd {
            for source in &mut self.settings.sources[replaced..] {
                source.loaded_by_claude = false;
            }
        }
        if loads(Scope::User) {
            let (file, anchor) = (self.settings.user_file(), self.settings.config_dir.clone());
            self.file(Scope::User, &file, &anchor);
        }
        self.settings.apply_managed_locks();
    }

    fn flags(&mut self, invocation: &Invocation) {
        let Environment { cwd, home, .. } = self.environment;
        if let Some(root) = &invocation.project_config_root {
            let root = cwd.join(root);
            self.settings.project_dir = root.canonicalize().unwrap_or(root);
        }
        if let Some(document) = &invocation.managed_settings {
            self.managed_flag(document);
        }
        if let Some(value) = &invocation.settings {
            self.settings_flag(value);
        }
        let mut source = Source::empty(Scope::CommandLine, "the command line".into(), cwd);
        let origin = |flag: &str| crate::policy::rule::Origin {
            scope: Scope::CommandLine,
            source: flag.into(),
            line: None,
        };
        let rules = |texts: &[String], effect, flag| {
            texts
                .iter()
                .map(|text| Rule::parse(text, effect, origin(flag)))
                .collect()
        };
        source.deny = rules(
            &invocation.disallowed_tools,
            Effect::Deny,
            "--disallowedTools",
        );
        source.allow = rules(&invocation.allowed_tools, Effect::Allow, "--allowedTools");
        for folder in &invocation.add_dirs {
            let entry = Entry {
                text: folder.to_string_lossy().into_owned(),
                origin: origin("--add-dir"),
            };
            source
                .additional_directories
                .push(SandboxPath::folder(entry, cwd, home));
        }
        if source.deny.len() + source.allow.len() + source.additional_directories.len() > 0 {
            self.settings.sources.push(source);
        }
    }

    fn settings_flag(&mut self, value: &OsStr) {
        if let Some(document) = inline_json(value) {
            let source = Source::empty(
                Scope::Flag,
                "--settings".into(),
                &inline_anchor(self.environment),
            );
            return self.add(source, Ok(Some(document.to_owned())));
        }
        let path: PathBuf = self.environment.cwd.join(value).components().collect();
        let real = path.canonicalize().unwrap_or_else(|_| path.clone());
        let folder = real.parent().unwrap_or(&real);
        self.add(file_source(Scope::Flag, &path, folder), read_named(&path));
    }

    fn local(&mut self, repository: Option<&Repository>) {
        let Environment { cwd, home, uid, .. } = self.environment;
        let root = repository.map(|found| found.main_checkout.as_ref().unwrap_or(&found.top));
        let is_own = |root: &Path| root.metadata().is_ok_and(|folder| folder.uid() == *uid);
        if let Some(root) = root.filter(|root| *root != cwd && *root != home && is_own(root)) {
            self.file(Scope::Local, &root.join(LOCAL_FILE), cwd);
        }
        self.file(Scope::Local, &cwd.join(LOCAL_FILE), cwd);
    }

    fn project(&mut self, repository: Option<&Repository>) {
        let cwd = &self.environment.cwd;
        let top = repository.map(|found| &found.top).filter(|top| *top != cwd);
        for folder in std::iter::once(cwd).chain(top) {
            let path = folder.join(PROJECT_FILE);
            if path != self.settings.user_file() {
                let source = Source {
                    loaded_by_claude: folder == cwd,
                    ..file_source(Scope::Project, &path, folder)
                };
                self.add(source, json::read(&path));
            }
        }
    }

    pub fn file(&mut self, scope: Scope, path: &Path, anchor: &Path) {
        self.add(file_source(scope, path, anchor), json::read(path));
    }

    pub fn add(&mut self, mut source: Source, document: Result<Option<String>, Flaw>) {
        let Some(document) = document.transpose() else {
            return;
        };
        let Environment { cwd, home, .. } = self.environment;
        let outcome = document.and_then(|document| source.read(document, cwd, home));
        let damage = |flaw| Damage {
            scope: source.scope,
            source: source.name.clone(),
            flaw,
        };
        match outcome {
            Err(flaw) => return self.damage.push(damage(flaw)),
            // Of a managed file Claude Code drops only the bad value, and the user could not mend it.
            Ok(flaws) if source.scope == Scope::Managed => {
                let note = |flaw| format!("{}; Claude Code ignores this value", damage(flaw));
                let flaws = flaws.wrong_values.into_iter().chain(flaws.unset_ports);
                self.settings.notes.extend(flaws.map(note));
            }
            Ok(flaws) => {
                self.damage
                    .extend(flaws.wrong_values.into_iter().map(damage));
                self.unset_ports
                    .extend(flaws.unset_ports.into_iter().map(damage));
            }
        }
        self.settings.notes.extend(source.notes());
        self.settings.sources.push(source);
    }
}

/// Reads a file that the user named, and that must therefore exist.
fn read_named(path: &Path) -> Result<Option<String>, Flaw> {
    let missing = Flaw::of_file("the file does not exist");
    json::read(path)?.ok_or(missing).map(Some)
}

pub fn file_source(scope: Scope, path: &Path, anchor: &Path) -> Source {
    Source::empty(scope, path.to_string_lossy().into(), anchor)
}
