//! What Claude Code runs or loads by itself: hooks, helpers, the status line, MCP servers and plugins.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::invocation::Invocation;
use super::settings::Settings;
use crate::base::files;
use crate::base::json::{self, Node};
use crate::base::text::listed;
use crate::policy::rule::Scope;

const MAX_BYTES: u64 = 32 << 20;

/// Settings that hold a shell line, by themselves or under `command`.
const HELPERS: &str = "apiKeyHelper awsAuthRefresh awsCredentialExport gcpAuthRefresh otelHeadersHelper \
    proxyAuthHelper processWrapper statusLine subagentStatusLine fileSuggestion";
/// Variables that name a program or a script that Claude Code's shells run.
const SCRIPT_VARIABLES: [&str; 3] = ["BASH_ENV", "CLAUDE_CODE_SHELL", "CLAUDE_CODE_SHELL_PREFIX"];
/// If a hook on one of these events fails to run, what it would have blocked goes ahead.
const BLOCKING_EVENTS: &str = "PreToolUse PermissionRequest UserPromptSubmit ConfigChange";
const PLUGIN_PARTS: &str =
    ".claude-plugin agents bin commands hooks output-styles skills .mcp.json .lsp.json";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    Shell(String),
    /// A program and its arguments.
    Exec(Vec<String>),
    /// A hook that is an HTTP request.
    Request(String),
    /// A file or folder that Claude Code obeys.
    Load(PathBuf),
    Log(PathBuf),
}

/// Where a command is configured.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Author {
    /// A file's path, or a flag.
    pub name: Arc<str>,
    /// Whether a cloned repository could have supplied it.
    pub is_project: bool,
    /// False if this session will not run it. Another session may.
    pub is_active: bool,
    /// Given on the command line, which `permbox trust` does not see.
    pub is_flag: bool,
    pub variables: Vec<(String, String)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Command {
    /// Such as "the PreToolUse hook".
    pub title: String,
    pub author: Author,
    pub blocks: bool,
    pub action: Action,
}

impl Author {
    fn user(name: impl Into<Arc<str>>) -> Self {
        Self {
            name: name.into(),
            is_project: false,
            is_active: true,
            is_flag: false,
            variables: Vec::new(),
        }
    }

    fn only_if(&self, is_active: bool) -> Self {
        Self {
            is_active: self.is_active && is_active,
            ..self.clone()
        }
    }
}

pub fn configured(settings: &Settings, invocation: Option<&Invocation>) -> Vec<Command> {
    let disabled = settings.value(&["disableAllHooks"]);
    let mut list = List {
        settings,
        runs_hooks: disabled.is_none_or(|(_, value)| value.text() != "true")
            && invocation.is_none_or(|invocation| !invocation.skips_hooks),
        starts_servers: invocation.is_none_or(|invocation| !invocation.strict_mcp_config),
        disabled_servers: Vec::new(),
        commands: Vec::new(),
    };
    list.state_file();
    list.settings_files();
    list.server_files();
    list.enabled_plugins();
    let from_files = list.commands.len();
    for (flag, value) in invocation.iter().flat_map(|found| &found.file_flags) {
        list.flag(flag, &value.to_string_lossy());
    }
    for command in &mut list.commands[from_files..] {
        command.author.is_flag = true;
    }
    list.commands
}

/// A file that Claude Code cannot parse configures nothing.
fn with_json(path: &Path, visit: impl FnOnce(Node)) {
    if let Ok(Some(bytes)) = files::read_bounded(path, MAX_BYTES)
        && let Ok(Some(root)) = json::parse(&String::from_utf8_lossy_owned(bytes))
    {
        visit(root);
    }
}

fn text(node: Option<Node>) -> Option<String> {
    Some(node?.as_str()?.into_owned())
}

fn items(node: Option<Node>) -> Vec<Node> {
    match node {
        Some(list) if list.is_array() => list.items(),
        other => other.into_iter().collect(),
    }
}

fn texts(node: Option<Node>) -> impl Iterator<Item = String> {
    items(node).into_iter().filter_map(|item| text(Some(item)))
}

fn words(entry: Node) -> Option<Action> {
    let program = text(entry.get("command"))?;
    let words = [program].into_iter().chain(texts(entry.get("args")));
    Some(Action::Exec(words.collect()))
}

struct List<'a> {
    settings: &'a Settings,
    runs_hooks: bool,
    starts_servers: bool,
    disabled_servers: Vec<String>,
    commands: Vec<Command>,
}

impl List<'_> {
    fn add(&mut self, title: String, author: &Author, action: Option<Action>) {
        self.commands.extend(action.map(|action| Command {
            title,
            author: author.clone(),
            blocks: false,
            action,
        }));
    }

    fn state_file(&mut self) {
        let settings = self.settings;
        let author = Author::user(settings.state_file.to_string_lossy());
        let author = author.only_if(self.starts_servers);
        with_json(&settings.state_file, |root| {
            let projects = root.get("projects").map_or_default(Node::members);
            let own = projects
                .into_iter()
                .filter(|(folder, _)| settings.start_dir.starts_with(&**folder));
            for entry in own.map(|(_, project)| project).chain([root]) {
                self.disabled_servers
                    .extend(texts(entry.get("disabledMcpServers")));
                self.servers(entry.get("mcpServers"), &author);
            }
        });
    }

    fn settings_files(&mut self) {
        // The client drops the hooks and helpers of a source that may only restrict.
        let sources = self.settings.sources.iter();
        for source in sources.filter(|source| !source.only_restricts) {
            let Ok(Some(root)) = json::parse(&source.document) else {
                continue;
            };
            let author = Author {
                is_project: source.scope.is_project(),
                is_active: source.loaded_by_claude,
                is_flag: source.scope == Scope::Flag,
                ..Author::user(source.name.clone())
            };
            for (key, value) in root.members() {
                if key == "hooks" {
                    // Only managed settings can turn managed hooks off.
                    let runs = self.runs_hooks || source.scope == Scope::Managed;
                    self.hooks(value, &author.only_if(runs));
                } else if listed(HELPERS, &key) {
                    let line = text(value.get("command").or(Some(value)));
                    self.add(format!("the {key}"), &author, line.map(Action::Shell));
                }
            }
            for (name, value) in &source.env {
                if SCRIPT_VARIABLES.contains(&&**name) {
                    self.add(name.clone(), &author, Some(Action::Shell(value.clone())));
                }
            }
        }
    }

    fn server_files(&mut self) {
        let settings = self.settings;
        let managed = Path::new(super::managed::MANAGED_DIR).join("managed-mcp.json");
        let own = [settings.home.join(".mcp.json"), managed.clone()];
        let folders = settings.project_dir.ancestors();
        for file in folders.map(|at| at.join(".mcp.json")).chain([managed]) {
            with_json(&file, |root| {
                let author = Author {
                    is_project: !own.contains(&file),
                    is_active: self.starts_servers,
                    ..Author::user(file.to_string_lossy())
                };
                self.servers(root.get("mcpServers"), &author);
            });
        }
    }

    fn hooks(&mut self, events: Node, author: &Author) {
        for (event, groups) in events.members() {
            let groups = groups.items().into_iter();
            for hook in groups.flat_map(|group| items(group.get("hooks"))) {
                let action = match (hook.get("args"), hook.get("url")) {
                    (Some(_), _) => words(hook),
                    (_, url @ Some(_)) => text(url).map(Action::Request),
                    _ => text(hook.get("command")).map(Action::Shell),
                };
                self.commands.extend(action.map(|action| Command {
                    title: format!("the {event} hook"),
                    author: author.clone(),
                    blocks: listed(BLOCKING_EVENTS, &event),
                    action,
                }));
            }
        }
    }

    fn servers(&mut self, servers: Option<Node>, author: &Author) {
        for (name, server) in servers.map_or_default(Node::members) {
            let mut author = author.only_if(!self.disabled_servers.iter().any(|off| *off == name));
            let variables = server.get("env").map_or_default(Node::members).into_iter();
            author.variables.extend(
                variables.filter_map(|(name, value)| Some((name.into(), text(Some(value))?))),
            );
            let helper = text(server.get("headersHelper")).map(Action::Shell);
            for action in [words(server), helper] {
                self.add(format!("the server {name:?}"), &author, action);
            }
        }
    }

    fn enabled_plugins(&mut self) {
        let settings = self.settings;
        let lists = settings.loaded();
        let lists = lists.filter_map(|source| source.value(&["enabledPlugins"]));
        let mut plugins: Vec<_> = lists.flat_map(Node::members).collect();
        // The sort is stable, so the source with the highest precedence decides.
        plugins.sort_by(|a, b| a.0.cmp(&b.0));
        plugins.dedup_by(|a, b| a.0 == b.0);
        plugins.retain(|(_, enabled)| enabled.text() != "false");
        if plugins.is_empty() {
            return;
        }
        let folder = settings.config_dir.join("plugins");
        with_json(&folder.join("installed_plugins.json"), |root| {
            for (id, _) in &plugins {
                let installs = items(root.at(&["plugins", id])).into_iter();
                for path in installs.filter_map(|install| text(install.get("installPath"))) {
                    self.plugin(&folder.join(path));
                }
            }
        });
        with_json(&folder.join("known_marketplaces.json"), |root| {
            for (name, market) in plugins.iter().filter_map(|(id, _)| id.split_once('@')) {
                let location = text(root.at(&[market, "installLocation"])).map(PathBuf::from);
                if let Some(location) = location.filter(|at| !at.starts_with(&folder)) {
                    self.local_marketplace(&folder.join(location), name);
                }
            }
        });
    }

    /// The plugins of a marketplace that is a local folder can load from where they lie.
    fn local_marketplace(&mut self, folder: &Path, plugin: &str) {
        let catalogue = folder.join(".claude-plugin/marketplace.json");
        with_json(&catalogue, |root| {
            let author = Author::user(folder.to_string_lossy());
            let action = Action::Load(catalogue.clone());
            self.add("the marketplace".into(), &author, Some(action));
            let entries = items(root.get("plugins")).into_iter();
            let named = entries.filter(|entry| text(entry.get("name")).as_deref() == Some(plugin));
            for source in named.filter_map(|entry| text(entry.get("source"))) {
                self.plugin(&folder.join(source));
            }
        });
    }

    fn plugin(&mut self, folder: &Path) {
        let mut author = Author::user(folder.to_string_lossy());
        let root = ("CLAUDE_PLUGIN_ROOT".to_owned(), author.name.to_string());
        author.variables.push(root);
        let mut parts: Vec<_> = PLUGIN_PARTS.split(' ').map(str::to_owned).collect();
        parts.push("hooks/hooks.json".to_owned());
        with_json(&folder.join(".claude-plugin/plugin.json"), |manifest| {
            self.plugin_file(manifest, &author);
            let values = manifest.members().into_iter();
            let values = values.flat_map(|(_, value)| texts(Some(value)));
            parts.extend(values.filter(|path| path.starts_with("./") && !path.contains("..")));
        });
        for part in parts {
            let path = folder.join(&part);
            if part.ends_with(".json") {
                with_json(&path, |root| self.plugin_file(root, &author));
            }
            self.add("the plugin".into(), &author, Some(Action::Load(path)));
        }
    }

    fn plugin_file(&mut self, root: Node, author: &Author) {
        if let Some(hooks) = root.get("hooks") {
            let events = hooks.get("hooks").unwrap_or(hooks);
            self.hooks(events, &author.only_if(self.runs_hooks));
        }
        // A plugin may list its servers at the top of a file.
        let author = author.only_if(self.starts_servers);
        self.servers(root.get("mcpServers").or(Some(root)), &author);
        self.servers(root.get("lspServers"), &author);
    }

    fn flag(&mut self, flag: &str, value: &str) {
        let (author, path) = (Author::user(flag), self.settings.start_dir.join(value));
        let action = match (flag, json::parse(value)) {
            ("--plugin-dir" | "--plugin-dir-no-mcp", _) if path.is_dir() => {
                return self.plugin(&path);
            }
            ("--debug-file", _) => Action::Log(path),
            (_, Ok(Some(root))) if root.is_object() => {
                return self.servers(root.get("mcpServers"), &author);
            }
            ("--mcp-config", _) => {
                let author = Author::user(path.to_string_lossy());
                with_json(&path, |root| self.servers(root.get("mcpServers"), &author));
                Action::Load(path)
            }
            _ => Action::Load(path),
        };
        self.add("the file".into(), &author, Some(action));
    }
}
